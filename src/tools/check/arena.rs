//! Allocates the memory of the CPU devices: each block lies between redzones, and the first blocks between guard pages.
//!
//! The arena is an unused range of addresses, and is not reserved. Only its slots are mapped, so guard pages are holes
//! that do not count towards `ulimit -v`.

use super::bytes::record_allocation_failure;
use crate::address::{DeviceAddr, PAGE_SIZE};
use crate::device::Device;
use crate::os::pages::{READ_WRITE, get_page_range, list_memory_areas, map_anonymous, request_huge_pages, unmap_pages};
use crate::os::sync::BlockingMutex;
use crate::os::x86_64::signal_context::USER_ADDRESS_LIMIT;
use rustc_hash::FxHashMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

const ARENA_SIZE: usize = 1 << 42;
/// A compiler may load from just outside a section, which must not fault.
pub const MIN_REDZONE_SIZE: usize = 64;
/// Each takes one of the 65,530 virtual memory areas that `vm.max_map_count` allows by default.
const MAX_GUARDED_SLOTS: usize = 8192;
const MAX_IDLE_BYTES: usize = 2 << 30;
const HUGE_PAGE_SIZE: usize = 2 << 20;

#[derive(Default)]
struct Arena {
    /// Guarded slots grow upwards from `unused.start`.
    unused: Range<usize>,
    /// Packed slots grow downwards from here, and share one virtual memory area.
    packed_start: usize,
    guarded_count: usize,
    /// By size, the start of each free slot and whether it is still mapped.
    free_slots: FxHashMap<usize, Vec<(usize, bool)>>,
    /// The size of the free slots that are still mapped, and its limit.
    idle_bytes: usize,
    max_idle_bytes: usize,
    /// By block address.
    slots: FxHashMap<usize, Range<usize>>,
}

static BOUNDS: OnceLock<Range<usize>> = OnceLock::new();
static GUARDED_START: AtomicUsize = AtomicUsize::new(usize::MAX);
static ARENA: LazyLock<BlockingMutex<Arena>> = LazyLock::new(Default::default);
/// The guard pages that were mapped so that a kernel could continue, and their count. The checker's lock guards both.
static OPEN_GUARD_PAGES: [AtomicUsize; 4096] = [const { AtomicUsize::new(0) }; _];
static OPEN_GUARD_PAGE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Uses the middle of the largest gap in the address space, which neither the heap nor `mmap` will reach.
pub fn install_allocator() -> io::Result<()> {
    let areas = list_memory_areas()?;
    let starts = areas.iter().map(|area| area.addresses.start).filter(|&start| start < USER_ADDRESS_LIMIT);
    let ends = [0].into_iter().chain(areas.iter().map(|area| area.addresses.end));
    let gap = ends.zip(starts).map(|(start, end)| start..end).max_by_key(Range::len).unwrap_or_default();
    if gap.len() < 2 * ARENA_SIZE {
        return Err(io::Error::other(format!(
            "the largest free range has {} bytes, and needs {}",
            gap.len(),
            2 * ARENA_SIZE
        )));
    }
    let start = (gap.start + (gap.len() - ARENA_SIZE) / 2).next_multiple_of(HUGE_PAGE_SIZE);
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `getrlimit` writes only to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    let (middle, max_idle_bytes) = (start + ARENA_SIZE / 4, MAX_IDLE_BYTES.min(limit.rlim_cur as usize / 64));
    *ARENA.lock() =
        Arena { unused: middle..start + ARENA_SIZE, packed_start: middle, max_idle_bytes, ..Arena::default() };
    BOUNDS.get_or_init(|| start..start + ARENA_SIZE);
    GUARDED_START.store(middle, Relaxed);
    Device::set_allocator_hook(allocate_block, free_block);
    Ok(())
}

pub fn get_bounds() -> Range<usize> {
    BOUNDS.get().cloned().unwrap_or_default()
}

pub fn contains_address(address: usize) -> bool {
    get_bounds().contains(&address)
}

/// The accessible addresses around `block`.
pub fn find_slot(block: usize) -> Option<Range<usize>> {
    ARENA.lock().slots.get(&block).cloned()
}

/// Whether `slot` has its own pages, between guard pages.
pub fn is_guarded(slot: &Range<usize>) -> bool {
    slot.start >= GUARDED_START.load(Relaxed)
}

/// The inaccessible addresses before and after `slot`.
pub fn get_guard_ranges(slot: &Range<usize>) -> [Range<usize>; 2] {
    [slot.start - get_guard_size(slot.len())..slot.start, slot.end..slot.end + get_guard_size(slot.len())]
}

fn get_guard_size(slot_size: usize) -> usize {
    (8 * slot_size).max(HUGE_PAGE_SIZE / 2)
}

/// Makes the guard page at `address` accessible until [`close_guard_pages`]. It does not allocate.
pub fn open_guard_page(address: usize) -> bool {
    match map_pages(get_page_range(address)) {
        Ok(()) => {
            OPEN_GUARD_PAGES
                .get(OPEN_GUARD_PAGE_COUNT.fetch_add(1, Relaxed))
                .inspect(|page| page.store(address, Relaxed));
            true
        }
        Err(error) => error.raw_os_error() == Some(libc::EEXIST),
    }
}

pub fn close_guard_pages() {
    for page in OPEN_GUARD_PAGES.iter().take(OPEN_GUARD_PAGE_COUNT.swap(0, Relaxed)) {
        // SAFETY: the fault handler maps a guard page again when a kernel accesses it.
        unsafe { unmap_pages(get_page_range(page.load(Relaxed))) };
    }
}

/// The block's address is `offset` more than a multiple of `alignment`.
fn allocate_block(size: usize, alignment: usize, offset: usize) -> Option<DeviceAddr> {
    // SAFETY: `sysconf` only reads.
    if size >= 1 << 30 && size > unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize * PAGE_SIZE {
        return None;
    }
    let mut arena = ARENA.lock();
    let required_size = size + alignment + 2 * MIN_REDZONE_SIZE;
    let round_to_pages = |size: usize| size.next_multiple_of((size.next_power_of_two() / 16).max(PAGE_SIZE));
    let guarded_size = round_to_pages(required_size + PAGE_SIZE);
    let packed_size = round_to_pages(required_size).min(required_size.next_power_of_two());
    let slot = arena.reuse_slot(guarded_size).or_else(|| arena.create_guarded_slot(guarded_size));
    // As few bytes as possible lie on the last page, so that watching the redzone there takes few steps.
    let last_page_end =
        slot.as_ref().map(|slot| slot.end - (PAGE_SIZE + 1).saturating_sub(alignment).max(MIN_REDZONE_SIZE));
    let Some(slot) = slot.or_else(|| arena.reuse_slot(packed_size)).or_else(|| arena.create_packed_slot(packed_size))
    else {
        record_allocation_failure(size);
        return None;
    };
    let max_end = last_page_end.unwrap_or(slot.end - MIN_REDZONE_SIZE);
    let block = ((max_end - size - offset) & !(alignment - 1)) + offset;
    arena.slots.insert(block, slot);
    Some(DeviceAddr(block))
}

/// Returns false for a block that is not from the arena.
fn free_block(block: DeviceAddr) -> bool {
    let mut arena = ARENA.lock();
    let Some(slot) = arena.slots.remove(&block.0) else { return false };
    let stays_mapped = !is_guarded(&slot) || arena.idle_bytes + slot.len() <= arena.max_idle_bytes;
    arena.free_slots.entry(slot.len()).or_default().push((slot.start, stays_mapped));
    if stays_mapped {
        arena.idle_bytes += slot.len();
    } else {
        // SAFETY: nothing uses the slot, and its pages are its own.
        unsafe { unmap_pages(slot) };
    }
    true
}

impl Arena {
    fn reuse_slot(&mut self, size: usize) -> Option<Range<usize>> {
        let free_slots = self.free_slots.get_mut(&size)?;
        let &(start, is_mapped) = free_slots.last()?;
        if is_mapped {
            self.idle_bytes -= size
        } else {
            map_pages(start..start + size).ok()?
        }
        free_slots.pop();
        Some(start..start + size)
    }

    fn create_guarded_slot(&mut self, size: usize) -> Option<Range<usize>> {
        let start = self.unused.start + get_guard_size(size);
        let guard_end = start + size + get_guard_size(size);
        if self.guarded_count == MAX_GUARDED_SLOTS || guard_end > self.unused.end {
            return None;
        }
        map_pages(start..start + size).ok()?;
        (self.unused.start, self.guarded_count) = (guard_end, self.guarded_count + 1);
        Some(start..start + size)
    }

    fn create_packed_slot(&mut self, size: usize) -> Option<Range<usize>> {
        let start = self.packed_start.checked_sub(size).filter(|&start| contains_address(start))?;
        let new_pages = start & !(HUGE_PAGE_SIZE - 1)..self.packed_start & !(HUGE_PAGE_SIZE - 1);
        if !new_pages.is_empty() {
            map_pages(new_pages).ok()?;
        }
        self.packed_start = start;
        Some(start..start + size)
    }
}

fn map_pages(pages: Range<usize>) -> io::Result<()> {
    let flags = libc::MAP_PRIVATE | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    map_anonymous(pages.start, pages.len(), READ_WRITE, flags).map(|_| request_huge_pages(pages))
}
