//! Raw access to the program's memory, and ranges of addresses.

use crate::address::HostAddr;
use crate::os::pages::request_huge_pages;
use std::alloc::{Layout, alloc_zeroed};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static FAILED_ALLOCATION_SIZE: AtomicUsize = AtomicUsize::new(0);

/// A check has to be omitted, since `size` bytes were not available.
pub fn record_allocation_failure(size: usize) {
    FAILED_ALLOCATION_SIZE.store(size, Relaxed);
}

pub fn take_allocation_failure() -> Option<usize> {
    (FAILED_ALLOCATION_SIZE.load(Relaxed) != 0).then(|| FAILED_ALLOCATION_SIZE.swap(0, Relaxed))
}

/// Splits `range` at the multiples of `chunk_size`.
pub fn split_range(range: Range<usize>, chunk_size: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = if range.is_empty() { 0..0 } else { range.start / chunk_size * chunk_size..range.end };
    starts.step_by(chunk_size).map(move |start| start.max(range.start)..(start + chunk_size).min(range.end))
}

/// The offsets from `start` of those `addresses` that lie in the `size` bytes there.
pub fn clip_to_offsets(addresses: Range<usize>, start: usize, size: usize) -> Range<usize> {
    let to_offset = |address: usize| address.saturating_sub(start).min(size);
    to_offset(addresses.start)..to_offset(addresses.end)
}

/// A concurrent write by the program only gives a mix of old and new bytes.
///
/// # Safety
/// `size` bytes at `address` must be readable while the slice is in use.
pub unsafe fn get_bytes(address: usize, size: usize) -> &'static [u8] {
    // SAFETY: `size` bytes at `address` are readable.
    unsafe { std::slice::from_raw_parts(address as *const u8, size) }
}

/// # Safety
/// Eight bytes at `address` must be readable.
pub unsafe fn read_word(address: usize) -> usize {
    // SAFETY: eight bytes at `address` are readable.
    unsafe { HostAddr(address).read_pointer() }.0
}

/// Copies `size` bytes from `address`, or returns `None` if they are not readable.
pub fn copy_if_readable(address: usize, size: usize) -> Option<Vec<u8>> {
    /// Linux transfers less than 2 GiB in one call.
    const MAX_TRANSFER_SIZE: usize = 1 << 30;
    let mut copy = allocate_zeroed(size)?;
    let is_complete = split_range(0..size, MAX_TRANSFER_SIZE).all(|chunk| {
        let make_vector = |base: usize| libc::iovec { iov_base: (base + chunk.start) as _, iov_len: chunk.len() };
        let (destination, source) = (make_vector(copy.as_mut_ptr() as usize), make_vector(address));
        // SAFETY: the destination lies in `copy`, and Linux validates the source.
        unsafe { libc::process_vm_readv(libc::getpid(), &destination, 1, &source, 1, 0) == chunk.len() as isize }
    });
    is_complete.then_some(copy)
}

/// `None` if no memory is available.
pub fn copy_bytes(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut copy = allocate_zeroed(bytes.len())?;
    copy.copy_from_slice(bytes);
    Some(copy)
}

fn allocate_zeroed(size: usize) -> Option<Vec<u8>> {
    // SAFETY: the layout is not empty.
    let start = unsafe { alloc_zeroed(Layout::array::<u8>(size.max(1)).ok()?) };
    if start.is_null() {
        record_allocation_failure(size);
        return None;
    }
    // Without huge pages, a large copy costs more in page faults than in copying.
    request_huge_pages(start as usize..start as usize + size);
    // SAFETY: the global allocator has just returned that many zeroed bytes.
    Some(unsafe { Vec::from_raw_parts(start, size, size.max(1)) })
}
