//! The requested size of the program's heap blocks, by start address.
//!
//! The table is lock-free and lossy: when two blocks have the same index, it keeps the larger.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const INDEX_BITS: u32 = 18;
/// The rest of an entry is the 26 bits of an aligned address that the index does not determine.
const SIZE_BITS: u32 = 38;

static ENTRIES: [AtomicUsize; 1 << INDEX_BITS] = [const { AtomicUsize::new(0) }; _];

/// The entry for `start`, and the tag that identifies `start` in it.
fn find_entry(start: usize) -> (&'static AtomicUsize, usize) {
    let (key, tag) = (start >> 3, start >> (3 + INDEX_BITS));
    (&ENTRIES[(key ^ tag ^ tag >> INDEX_BITS) % ENTRIES.len()], tag)
}

pub fn insert_block(start: usize, size: usize) {
    let (entry, tag) = find_entry(start);
    let previous = entry.load(Relaxed);
    let replaces = previous >> SIZE_BITS == tag || size >= previous % (1 << SIZE_BITS);
    if start != 0 && size < 1 << SIZE_BITS && replaces {
        entry.store(tag << SIZE_BITS | size, Relaxed);
    }
}

pub fn remove_block(start: usize) {
    if find_block_size(start).is_some() {
        find_entry(start).0.store(0, Relaxed);
    }
}

pub fn find_block_size(start: usize) -> Option<usize> {
    let (entry, tag) = find_entry(start);
    let value = entry.load(Relaxed);
    (value != 0 && start.is_multiple_of(8) && value >> SIZE_BITS == tag).then_some(value % (1 << SIZE_BITS))
}
