//! A device's pool together with its driver: the part of a device that the idle timer and other devices may use.

use super::pool::{Chunk, Pool};
use crate::backend::{Backend, MemoryKind};
use crate::error::Result;
use crate::os::exit;
use crate::os::sync::{CachePadded, RawSpinMutex, SpinMutex};
use crate::os::thread::Thread;
use once_cell::race::OnceRef;
use parking_lot::lock_api::MutexGuard;
use std::time::Duration;

/// Memory that stays idle for one whole period is released at its end.
const TIMER_PERIOD: Duration = Duration::from_secs(1);

/// The list of the caches that hold host memory.
static FIRST_HOST_CACHE: OnceRef<'static, Cache> = OnceRef::new();

pub(super) type PoolGuard<'a> = MutexGuard<'a, RawSpinMutex, Pool>;

pub(super) struct Cache {
    pool: CachePadded<SpinMutex<Pool>>,
    backend: &'static dyn Backend,
    /// [`Backend::get_program_alignment`], without the call.
    pub program_alignment: usize,
    next_host_cache: OnceRef<'static, Cache>,
}

impl Cache {
    pub fn create_cache(backend: &'static dyn Backend, device_memory: usize) -> &'static Self {
        // Coalescing saves copies through a driver, which a device that shares the host's memory does not make.
        let pool = Pool::new(device_memory, backend.get_alignment(), !backend.has_single_memory_kind());
        let cache: &Self = Box::leak(Box::new(Self {
            pool: CachePadded(SpinMutex::new(pool)),
            backend,
            program_alignment: backend.get_program_alignment(),
            next_host_cache: OnceRef::new(),
        }));
        let mut link = &FIRST_HOST_CACHE;
        while backend.has_single_memory_kind() && link.set(cache).is_err() {
            link = &link.get().expect("already set").next_host_cache;
        }
        cache
    }

    #[inline]
    pub fn lock_pool(&self) -> PoolGuard<'_> {
        self.pool.0.lock()
    }

    pub fn empty_cache(&self) -> Result<()> {
        let mut pool = self.lock_pool();
        pool.trim_pool(0);
        self.free_pending_chunks(pool)
    }

    pub fn empty_host_caches() -> Result<()> {
        std::iter::successors(FIRST_HOST_CACHE.get(), |cache| cache.next_host_cache.get())
            .try_for_each(Self::empty_cache)
    }

    #[cold]
    pub fn free_pending_chunks(&self, mut pool: PoolGuard) -> Result<()> {
        let pending_frees = std::mem::take(&mut pool.pending_frees);
        drop(pool);
        // SAFETY: the pool releases only whole allocations with no block in use.
        let free_chunk =
            |chunk: &Chunk| unsafe { self.backend.free_memory(MemoryKind::Device, chunk.address, chunk.size) };
        pending_frees.iter().map(free_chunk).fold(Ok(()), Result::and)
    }

    /// Starts a thread that releases idle memory, and ends once little is left.
    #[cold]
    pub fn start_timer(&'static self) -> Result<()> {
        let run_timer = move || {
            loop {
                std::thread::sleep(TIMER_PERIOD);
                // A driver may be shutting down.
                if exit::is_exiting() {
                    return;
                }
                let mut pool = self.lock_pool();
                let has_idle_memory = pool.release_idle_memory();
                // A device that has failed reports that to the next construct, which can name itself.
                let _ = self.free_pending_chunks(pool);
                if !has_idle_memory {
                    return;
                }
            }
        };
        if Thread::spawn(c"offramp-cache", run_timer).map(Thread::detach).is_err() {
            self.lock_pool().has_timer = false;
            self.empty_cache()?;
        }
        Ok(())
    }
}
