//! Anonymous mappings and page protection.

use crate::address::PAGE_SIZE;
use std::ffi::c_int;
use std::io;
use std::ops::Range;

pub const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

pub fn get_page_start(address: usize) -> usize {
    address & !(PAGE_SIZE - 1)
}

/// The page that contains `address`.
pub fn get_page_range(address: usize) -> Range<usize> {
    get_page_start(address)..get_page_start(address) + PAGE_SIZE
}

/// Maps `size` zeroed bytes and returns their address. `flags` selects private or shared, and never `MAP_FIXED`.
pub fn map_anonymous(address_hint: usize, size: usize, protection: c_int, flags: c_int) -> io::Result<usize> {
    assert_eq!(flags & libc::MAP_FIXED, 0, "MAP_FIXED would replace existing pages");
    // SAFETY: without `MAP_FIXED` the kernel uses only addresses that nothing else occupies.
    let start = unsafe { libc::mmap(address_hint as *mut _, size, protection, flags | libc::MAP_ANONYMOUS, -1, 0) };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start as usize) }
}

/// # Safety
/// Nothing may use `pages` afterwards.
pub unsafe fn unmap_pages(pages: Range<usize>) {
    // SAFETY: `pages` is unused from now on.
    unsafe { libc::munmap(pages.start as *mut _, pages.len()) };
}

/// Returns whether the protection was changed.
///
/// # Safety
/// Until it is changed again, each access to `pages` that `protection` forbids must be resolved by a fault handler.
pub unsafe fn protect_pages(pages: Range<usize>, protection: c_int) -> bool {
    // SAFETY: forbidden accesses to `pages` are handled, and the contents do not change.
    unsafe { libc::mprotect(pages.start as *mut _, pages.len(), protection) == 0 }
}

/// Makes `pages` readable and writable, and returns whether that succeeded.
pub fn unprotect_pages(pages: Range<usize>) -> bool {
    // SAFETY: no data access is forbidden afterwards.
    unsafe { protect_pages(pages, READ_WRITE) }
}

/// Requests transparent huge pages for `addresses`, if it spans at least two.
pub fn request_huge_pages(addresses: Range<usize>) {
    if addresses.len() >= 4 << 20 {
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(get_page_start(addresses.start) as *mut _, addresses.len(), libc::MADV_HUGEPAGE) };
    }
}

/// A virtual memory area of this process.
pub struct MemoryArea {
    pub addresses: Range<usize>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_shared: bool,
}

/// Parses a line of `/proc/self/maps`.
pub fn parse_memory_area(line: &[u8]) -> Option<MemoryArea> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let addresses = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    let &[read, write, _, sharing] = fields.next()? else { return None };
    // The processor has no write-only pages.
    let is_writable = write == b'w';
    Some(MemoryArea { addresses, is_readable: read == b'r' || is_writable, is_writable, is_shared: sharing == b's' })
}

/// In ascending order.
pub fn list_memory_areas() -> io::Result<Vec<MemoryArea>> {
    Ok(std::fs::read("/proc/thread-self/maps")?.split(|&byte| byte == b'\n').filter_map(parse_memory_area).collect())
}
