//! The kernels of one device, by the host address with which the program launches each.

use super::registry;
use crate::address::HostAddr;
use crate::device::{Kernel, Program};
use crate::error::{Error, Result};
use crate::os::fork::AfterFork;
use crate::os::sync::ShardedRwLock;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Few, since thread-local variables take their room from the stack of every thread of the program.
const CACHED_KERNEL_COUNT: usize = 16;

/// Libraries that instantiate the same template share a key, and any of their kernels will do.
pub struct KernelTable {
    kernels: ShardedRwLock<FxHashMap<HostAddr, SmallVec<Box<Kernel>, 1>>>,
    /// Changes when kernels are removed, and is never 0 or that of another table.
    version: AtomicU64,
}

/// A table's version, a key and its kernel.
type CachedKernel = (u64, HostAddr, *const Kernel);

thread_local! {
    /// This thread's recent lookups, by key. A hit takes no lock.
    static CACHED_KERNELS: [Cell<CachedKernel>; CACHED_KERNEL_COUNT] =
        const { [const { Cell::new((0, HostAddr(0), std::ptr::null())) }; _] };
}

fn allocate_version() -> u64 {
    static NEXT_VERSION: AtomicU64 = AtomicU64::new(1);
    NEXT_VERSION.fetch_add(1, Relaxed)
}

impl Default for KernelTable {
    fn default() -> Self {
        Self { kernels: Default::default(), version: allocate_version().into() }
    }
}

impl KernelTable {
    pub fn add_program(&self, program: &Arc<Program>) {
        let mut table = self.kernels.write();
        program.create_kernels().for_each(|(key, kernel)| table.entry(key).or_default().push(Box::new(kernel)));
    }

    pub fn remove_program(&self, program: &Arc<Program>) {
        let mut table = self.kernels.write();
        self.version.store(allocate_version(), Relaxed);
        table.retain(|_, kernels| {
            kernels.retain(|kernel| !Arc::ptr_eq(&kernel.program, program));
            !kernels.is_empty()
        });
    }

    /// # Safety
    /// The result must not be used after the library that registered `key` is unregistered.
    #[inline(always)]
    pub unsafe fn find_kernel(&self, key: HostAddr) -> Result<&'static Kernel> {
        // Keys are the addresses of adjacent bytes.
        let kernel = CACHED_KERNELS.with(|cache| {
            let slot = &cache[key.0 % CACHED_KERNEL_COUNT];
            match slot.get() {
                (version, cached_key, kernel) if cached_key == key && version == self.version.load(Relaxed) => {
                    Ok(kernel)
                }
                _ => self.search_table(key, slot),
            }
        })?;
        // SAFETY: kernels are boxed, and are freed only when their library is unregistered.
        Ok(unsafe { &*kernel })
    }

    #[inline(never)]
    fn search_table(&self, key: HostAddr, slot: &Cell<CachedKernel>) -> Result<*const Kernel> {
        let table = self.kernels.read();
        let Some(kernel) = table.get(&key).map(|kernels| &raw const *kernels[0]) else {
            drop(table);
            return Err(make_unknown_kernel_error(key));
        };
        slot.set((self.version.load(Relaxed), key, kernel));
        Ok(kernel)
    }

    pub fn lock_for_fork(&'static self) -> AfterFork {
        let table = self.kernels.write();
        Box::new(move |in_child| {
            if in_child {
                table.forget_readers();
            }
        })
    }
}

#[cold]
fn make_unknown_kernel_error(key: HostAddr) -> Error {
    match registry::find_binary_with_kernel(key) {
        Some(binary) => error!("the region was compiled only for {}", binary.format_architectures()),
        None => error!("the kernel {key} is unknown: no registered image lists it"),
    }
}
