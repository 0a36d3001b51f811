//! Device memory at chosen addresses, so that another process can have the same ones.
//!
//! Where a driver or `mmap` puts memory, a new process may have its libraries. So a program that is being recorded gets
//! its device memory from a range that nothing else uses.

use super::{Backend, MemoryKind};
use crate::address::DeviceAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A fixed-address allocation starts and ends at multiples of this, CUDA's granularity.
pub const ALLOCATION_GRANULARITY: usize = 2 << 20;
/// Above the sanitizers' shadow memory, and below executables and libraries.
const RESERVED_RANGE: Range<usize> = 0x2000_0000_0000..0x4000_0000_0000;

/// Zero unless fixed addresses are enabled.
static NEXT_ADDRESS: AtomicUsize = AtomicUsize::new(0);

pub fn enable_fixed_addresses() {
    NEXT_ADDRESS.store(RESERVED_RANGE.start, Relaxed);
}

/// `None` leaves the allocation to the driver, which then reports any lack of memory.
pub(super) fn try_allocate(backend: &dyn Backend, kind: MemoryKind, size: usize) -> Option<DeviceAddr> {
    if kind != MemoryKind::Device || NEXT_ADDRESS.load(Relaxed) == 0 {
        return None;
    }
    let size = size.next_multiple_of(ALLOCATION_GRANULARITY);
    let start = NEXT_ADDRESS
        .try_update(Relaxed, Relaxed, |next| Some(next + size).filter(|&end| end <= RESERVED_RANGE.end))
        .ok()?;
    backend.allocate_at(DeviceAddr(start), size).ok().map(|()| DeviceAddr(start))
}

/// Whether [`try_allocate`] made this allocation.
pub(super) fn contains_address(address: DeviceAddr) -> bool {
    (RESERVED_RANGE.start..NEXT_ADDRESS.load(Relaxed)).contains(&address.0)
}
