//! Which pages of this process may be read or written, found without touching a signal handler.
//!
//! The kernel is asked once for each page, and the answer is cached in bitmaps, so a repeated query makes no system
//! call. The program may later unmap or protect a page, so a cached answer can be stale.

use super::pages::{MemoryArea, parse_memory_area};
use crate::address::{HostAddr, HostRange, PAGE_SIZE};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};

/// Prefaulting more than this on one thread would take longer than reading the process's memory map.
const MAX_POPULATED_BYTES: usize = 16 << 20;
/// A kernel older than 5.14 has only the memory map, so one read of it answers for this much around a small range.
const NEIGHBORHOOD_BYTES: usize = 2 << 20;
const WORDS_PER_LEAF: usize = 1 << 14;
/// The cache covers the 47 bits that a process gets unless it asks for more.
const LEAF_COUNT: usize = (1 << 47) / PAGE_SIZE / 64 / WORDS_PER_LEAF;

/// A property of a page, and the index of its bitmap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Readable, and known not to be writable.
    ReadOnly,
}

/// The first address of a range that does not allow an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub address: HostAddr,
    /// The page exists, and its protection forbids the access.
    pub is_mapped: bool,
}

/// The three bitmaps of 4 GiB of addresses, interleaved by word.
type Leaf = [[AtomicU64; 3]; WORDS_PER_LEAF];

static LEAVES: [AtomicPtr<Leaf>; LEAF_COUNT] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

#[inline]
fn find_words(word_index: usize) -> Option<&'static [AtomicU64; 3]> {
    // SAFETY: a slot holds null or a zero-initialized leaf that is never freed.
    let leaf = unsafe { LEAVES.get(word_index / WORDS_PER_LEAF)?.load(Acquire).as_ref() }?;
    Some(&leaf[word_index % WORDS_PER_LEAF])
}

/// `None` for an address that the cache does not cover, or if memory has run out.
fn get_or_create_words(word_index: usize) -> Option<&'static [AtomicU64; 3]> {
    let slot = LEAVES.get(word_index / WORDS_PER_LEAF)?;
    if slot.load(Acquire).is_null() {
        // SAFETY: the layout is not empty, zeros are valid atomics, and a leaf that lost the race is not shared.
        unsafe {
            let leaf = alloc_zeroed(Layout::new::<Leaf>());
            if !leaf.is_null() && slot.compare_exchange(std::ptr::null_mut(), leaf.cast(), AcqRel, Acquire).is_err() {
                dealloc(leaf, Layout::new::<Leaf>());
            }
        }
    }
    find_words(word_index)
}

/// The index and the bit mask of each bitmap word that covers `addresses`, which must not be empty.
fn iter_masks(addresses: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let (first_page, last_page) = (addresses.start / PAGE_SIZE, (addresses.end - 1) / PAGE_SIZE);
    (first_page / 64..last_page / 64 + 1).map(move |word_index| {
        let lower_mask = if word_index == first_page / 64 { u64::MAX << (first_page % 64) } else { u64::MAX };
        let upper_mask = if word_index == last_page / 64 { u64::MAX >> (63 - last_page % 64) } else { u64::MAX };
        (word_index, lower_mask & upper_mask)
    })
}

/// Whether all of `range`, which must not be empty, allowed `access` when the kernel was last asked.
#[inline]
pub fn is_cached(range: HostRange, access: Access) -> bool {
    let page = range.begin.0 / PAGE_SIZE;
    if page != (range.end.0 - 1) / PAGE_SIZE {
        return are_pages_cached(range, access);
    }
    find_words(page / 64).is_some_and(|words| words[access as usize].load(Relaxed) >> (page % 64) & 1 != 0)
}

#[inline(never)]
fn are_pages_cached(range: HostRange, access: Access) -> bool {
    iter_masks(range.begin.0..range.end.0).all(|(word_index, mask)| {
        find_words(word_index).is_some_and(|words| words[access as usize].load(Relaxed) & mask == mask)
    })
}

/// For each kind of access, the pages of the last range for which [`is_cached`] held. The next range is often in them.
#[derive(Default)]
pub struct AccessCache([HostRange; 3]);

impl AccessCache {
    /// As [`is_cached`].
    #[inline(always)]
    pub fn is_cached(&mut self, range: HostRange, access: Access) -> bool {
        let pages = &mut self.0[access as usize];
        if pages.begin <= range.begin && range.end <= pages.end {
            return true;
        } else if !is_cached(range, access) {
            return false;
        }
        let begin = HostAddr(range.begin.0 & !(PAGE_SIZE - 1));
        *pages = HostRange { begin, end: HostAddr(range.end.0.next_multiple_of(PAGE_SIZE)) };
        true
    }
}

/// Records that `addresses` are readable, and whether they are writable if that is known.
fn cache_protection(addresses: Range<usize>, is_writable: Option<bool>) {
    for (word_index, mask) in iter_masks(addresses) {
        let Some([readable, writable, read_only]) = get_or_create_words(word_index) else { return };
        readable.fetch_or(mask, Relaxed);
        if let Some(is_writable) = is_writable {
            let (set, cleared) = if is_writable { (writable, read_only) } else { (read_only, writable) };
            set.fetch_or(mask, Relaxed);
            cleared.fetch_and(!mask, Relaxed);
        }
    }
}

/// Asks the kernel whether all of `range`, which must not be empty, allows `access`. This may fault its pages in.
#[cold]
pub fn query_access(range: HostRange, access: Access) -> Result<(), Fault> {
    let (start, is_write) = (range.begin.0 & !(PAGE_SIZE - 1), access == Access::Write);
    let advice = if is_write { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    // SAFETY: this advice changes neither the contents nor the protection of any page.
    if range.len() <= MAX_POPULATED_BYTES && unsafe { libc::madvise(start as _, range.end.0 - start, advice) } == 0 {
        cache_protection(range.begin.0..range.end.0, is_write.then_some(true));
        return Ok(());
    }
    query_memory_map(range, access)
}

/// As [`query_access`], but slower for a small `range`, and faults nothing in. Without `/proc`, allows every access.
#[cold]
pub fn query_memory_map(range: HostRange, access: Access) -> Result<(), Fault> {
    let Ok(file) = File::open("/proc/self/maps") else {
        cache_protection(range.begin.0..range.end.0, Some(true));
        return Ok(());
    };
    let neighborhood = range.begin.0 & !(NEIGHBORHOOD_BYTES - 1)..(range.end.0 - 1) | (NEIGHBORHOOD_BYTES - 1);
    let mut next_address = range.begin.0;
    for line in BufReader::new(file).split(b'\n').map_while(Result::ok) {
        let Some(MemoryArea { addresses, is_readable, is_writable, .. }) = parse_memory_area(&line) else { continue };
        if addresses.end <= next_address {
            continue;
        } else if addresses.start > next_address {
            break;
        }
        if is_readable {
            let known = addresses.start.max(neighborhood.start)..addresses.end.min(neighborhood.end);
            cache_protection(known, Some(is_writable));
        }
        if !is_readable || (access == Access::Write && !is_writable) {
            return Err(Fault { address: HostAddr(next_address), is_mapped: true });
        } else if addresses.end >= range.end.0 {
            return Ok(());
        }
        next_address = addresses.end;
    }
    Err(Fault { address: HostAddr(next_address), is_mapped: false })
}

/// The address of the process's handler for `SIGSEGV`, if it has one.
pub fn find_fault_handler() -> Option<usize> {
    // SAFETY: the struct is plain data, and a null action only queries.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGSEGV, std::ptr::null(), &mut action);
        action
    };
    Some(action.sa_sigaction).filter(|handler| ![libc::SIG_DFL, libc::SIG_IGN].contains(handler))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_queries_find_the_first_page_that_forbids_an_access() {
        for query in [query_access, query_memory_map] {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: the pages are new, and only this test uses them.
            let start = unsafe {
                let start = libc::mmap(std::ptr::null_mut(), 200 * PAGE_SIZE, libc::PROT_NONE, flags, -1, 0);
                libc::mprotect(start, 150 * PAGE_SIZE, libc::PROT_READ);
                libc::mprotect(start, 100 * PAGE_SIZE, libc::PROT_READ | libc::PROT_WRITE);
                HostAddr::of(start)
            };
            let get_range = |first: usize, end: usize| HostRange {
                begin: start + (first * PAGE_SIZE + 8),
                end: start + end * PAGE_SIZE,
            };
            let make_fault = |page: usize| Err(Fault { address: start + page * PAGE_SIZE, is_mapped: true });
            assert_eq!(query(get_range(0, 100), Access::Write), Ok(()));
            assert_eq!(query(get_range(0, 101), Access::Write), make_fault(100));
            assert_eq!(query(get_range(90, 150), Access::Read), Ok(()));
            assert_eq!(query(get_range(90, 151), Access::Read), make_fault(150));
            assert!(is_cached(get_range(0, 100), Access::Write) && !is_cached(get_range(0, 101), Access::Write));
            assert!(is_cached(get_range(0, 150), Access::Read) && !is_cached(get_range(150, 151), Access::Read));
            assert!(
                is_cached(get_range(100, 101), Access::ReadOnly) && !is_cached(get_range(99, 101), Access::ReadOnly)
            );
            let address = HostAddr(PAGE_SIZE);
            assert_eq!(query(HostRange::new(address, 8), Access::Read), Err(Fault { address, is_mapped: false }));
        }
    }
}
