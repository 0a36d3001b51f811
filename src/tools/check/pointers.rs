//! Finds the words that may be addresses, and lists the host memory that kernels may use.

use super::arena;
use super::bytes::read_word;
use super::shadow::ShadowAllocation;
use crate::address::WORD_SIZE;
use crate::os::loader::find_object_extent;
use crate::os::x86_64::signal_context::USER_ADDRESS_LIMIT;
use crate::source::is_in_address_space;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

/// A scan ends after this many bytes without an address.
const MAX_SCAN_GAP_BYTES: usize = 64 << 10;
const MAX_POINTER_COUNT: usize = 1 << 16;
/// The assumed size of a block that a kernel allocated, as with `malloc`.
const KERNEL_ALLOCATION_SIZE: usize = 1 << 20;

/// The executable with its heap, and the area of libraries, stacks and `mmap`.
fn get_address_ranges() -> [Range<usize>; 2] {
    // SAFETY: `getauxval` only reads.
    static EXECUTABLE: LazyLock<usize> = LazyLock::new(|| unsafe { libc::getauxval(libc::AT_PHDR) } as usize);
    // SAFETY: an increment of 0 only reads.
    let heap_end = unsafe { libc::sbrk(0) } as usize;
    [*EXECUTABLE..heap_end, (&raw const EXECUTABLE as usize).saturating_sub(1 << 42)..USER_ADDRESS_LIMIT]
}

/// Whether `address` is in the executable, or in the heap that follows it.
pub fn is_in_main_heap(address: usize) -> bool {
    get_address_ranges()[0].contains(&address)
}

pub fn is_host_address(value: usize) -> bool {
    let [heap, mmap_area] = get_address_ranges();
    heap.contains(&value)
        || (mmap_area.contains(&value) && !arena::contains_address(value) && is_in_address_space(value))
}

/// The offsets and values of the words of `bytes` that may be addresses. `device_address` gives their alignment.
pub fn scan_for_addresses(device_address: usize, bytes: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    let ([heap, mmap_area], first_offset) =
        (get_address_ranges(), (device_address.wrapping_neg() % WORD_SIZE).min(bytes.len()));
    let arena = arena::get_bounds();
    let is_address = move |value| {
        value < USER_ADDRESS_LIMIT && (heap.contains(&value) || value >= mmap_area.start || arena.contains(&value))
    };
    let words = bytes[first_offset..].as_chunks::<WORD_SIZE>().0;
    let (mut next_index, mut match_index) = (0, 0);
    std::iter::from_fn(move || {
        let window = &words[next_index..words.len().min(match_index + MAX_SCAN_GAP_BYTES / WORD_SIZE)];
        match_index = next_index + window.iter().position(|&word| is_address(usize::from_ne_bytes(word)))?;
        next_index = match_index + 1;
        Some((first_offset + match_index * WORD_SIZE, usize::from_ne_bytes(words[match_index])))
    })
    .take(MAX_POINTER_COUNT)
}

/// `bytes` are about to be uploaded to offset `start` of `shadow`.
pub fn record_uploaded_pointers(shadow: &mut ShadowAllocation, start: usize, bytes: &[u8]) {
    let offsets = scan_for_addresses(shadow.device_address + start, bytes).map(|(offset, _)| start + offset);
    shadow.pointer_offsets.extend(offsets.filter(|offset| !shadow.attached_pointers.contains_key(offset)));
}

/// The host memory that kernels may use without a mapping.
#[derive(Default)]
pub struct AllowedHostMemory {
    /// The end of each range, by its start.
    ranges: BTreeMap<usize, usize>,
}

impl AllowedHostMemory {
    pub fn insert_range(&mut self, range: Range<usize>) {
        let end = self.ranges.range(..=range.start).next_back().map_or(0, |(_, &end)| end).max(range.end);
        self.ranges.insert(range.start, end);
    }

    pub fn contains_address(&self, address: usize) -> bool {
        self.ranges.range(..=address).next_back().is_some_and(|(_, &end)| address < end) || is_vtable(address)
    }

    /// On a CPU device a kernel allocates on the host heap. The host may download such an address and pass it back.
    ///
    /// # Safety
    /// As many bytes as `offsets` has must be readable at `destination`, unless that is in the arena.
    pub unsafe fn scan_download(&mut self, shadow: &ShadowAllocation, offsets: Range<usize>, destination: usize) {
        let bytes = shadow.read_device(offsets.clone());
        for (offset, value) in scan_for_addresses(shadow.device_address + offsets.start, &bytes) {
            // SAFETY: `destination` is readable outside the arena.
            let is_new = !arena::contains_address(destination) && unsafe { read_word(destination + offset) } != value;
            if is_new && !shadow.is_attached(offsets.start + offset) && !arena::contains_address(value) {
                self.insert_range(value..value + KERNEL_ALLOCATION_SIZE);
            }
        }
    }
}

/// Compilers translate virtual calls through the host's tables, which no clause can map.
fn is_vtable(address: usize) -> bool {
    let is_static = |address: usize| find_object_extent(address).is_some();
    // SAFETY: the word is aligned, and its page was found to be mapped inside a loaded object.
    let read_static =
        |address| (is_static(address) && is_in_address_space(address)).then(|| unsafe { read_word(address) });
    // The word before a table points to its type information.
    address.is_multiple_of(WORD_SIZE)
        && read_static(address).is_some_and(is_static)
        && read_static(address - WORD_SIZE).is_some_and(is_static)
}
