//! The executables and libraries that have registered device code.

use crate::abi::*;
use crate::address::{HostAddr, HostRange};
use crate::device::ProgramSource;
use crate::error::Result;
use crate::image::{Architecture, Image};
use crate::os::sync::{RawSpinMutex, SpinMutex};
use crate::source::SourceLocation;
use parking_lot::lock_api::MutexGuard;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

/// One descriptor. Its images and names are the program's own memory, and are gone once it is unregistered.
pub struct Binary {
    pub(super) descriptor: usize,
    /// The memory of the executable or library. It is empty for a descriptor that the program built at run time.
    pub extent: HostRange,
    pub images: Vec<Arc<Image<'static>>>,
    pub source: Arc<ProgramSource>,
    pub registered: AtomicBool,
}

impl Binary {
    pub fn select_image(&self, device: &Architecture) -> Option<&Arc<Image<'static>>> {
        crate::image::select_image(self.images.iter().map(|image| &**image), device).map(|index| &self.images[index])
    }

    pub fn is_library(&self) -> bool {
        // SAFETY: `getauxval` only reads.
        let in_executable = HostAddr(unsafe { libc::getauxval(libc::AT_PHDR) } as usize);
        !self.extent.contains(HostRange::new(in_executable, 0))
    }

    pub fn format_architectures(&self) -> String {
        let names: Vec<_> = self.images.iter().map(|image| image.architecture.to_string()).collect();
        if names.is_empty() { "no device".into() } else { names.join(", ") }
    }
}

static BINARIES: SpinMutex<Vec<Arc<Binary>>> = SpinMutex::new(Vec::new());
/// Raised by each registration, so that a device can tell with one load whether it has images to load.
static GENERATION: AtomicU64 = AtomicU64::new(1);
/// The first `requires` bits that a translation unit reported.
static REQUIREMENTS: AtomicU32 = AtomicU32::new(0);

pub fn lock_binaries() -> MutexGuard<'static, RawSpinMutex, Vec<Arc<Binary>>> {
    BINARIES.lock()
}

pub fn list_binaries() -> Vec<Arc<Binary>> {
    lock_binaries().clone()
}

#[inline]
pub fn get_generation() -> u64 {
    GENERATION.load(SeqCst)
}

/// Ignores a descriptor that is registered already.
pub(super) fn add_binary(binary: Arc<Binary>) {
    let mut binaries = lock_binaries();
    if binaries.iter().all(|other| other.descriptor != binary.descriptor) {
        binaries.push(binary);
        GENERATION.fetch_add(1, SeqCst);
    }
}

pub(super) fn remove_binary(binary: &Arc<Binary>) {
    binary.registered.store(false, SeqCst);
    lock_binaries().retain(|other| !Arc::ptr_eq(other, binary));
}

pub fn add_requirements(bits: u32) -> Result<()> {
    match REQUIREMENTS.compare_exchange(0, bits, SeqCst, SeqCst) {
        Err(earlier) if bits != 0 && (earlier ^ bits) & OMPTARGET_REQUIRES_UNIFIED_SHARED_MEMORY != 0 => {
            bail!("'requires unified_shared_memory' must be in every file that offloads, or in none")
        }
        _ => Ok(()),
    }
}

pub fn requires_unified_memory() -> bool {
    REQUIREMENTS.load(SeqCst) & OMPTARGET_REQUIRES_UNIFIED_SHARED_MEMORY != 0
}

pub fn find_binary_with_kernel(key: HostAddr) -> Option<Arc<Binary>> {
    let is_requested_kernel = |entry: &Entry| entry.kind == EntryKind::Kernel && entry.address == key;
    list_binaries().into_iter().find(|binary| binary.source.entries.iter().any(is_requested_kernel))
}

/// Whether the compiler of the code at this location gives a section's offsets in bytes.
pub fn has_byte_section_offsets(location: SourceLocation) -> bool {
    let binaries = lock_binaries();
    let caller =
        binaries.iter().find(|binary| binary.extent.contains(HostRange::new(HostAddr(location.get_address()), 0)));
    caller.or(binaries.last()).is_some_and(|binary| binary.source.compiler_abi.has_byte_section_offsets())
}
