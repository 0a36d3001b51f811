//! Host bytes that the program must not use, other than the outdated bytes of live mappings.

use super::byte_set::ByteSet;
use super::bytes::{clip_to_offsets, get_bytes, split_range};
use super::heap_blocks::find_block_size;
use super::host_index::{self, HAZARD_KEY};
use super::pointers::is_in_main_heap;
use super::poison::get_poison;
use super::problem::Subject;
use super::report::SourceSite;
use crate::os::loader::find_object_extent;
use std::ops::Range;

const MAX_HAZARD_COUNT: usize = 64;
/// A dropped result holds a copy of the host bytes, so it is discarded after this many constructs.
const MAX_DROPPED_RESULT_AGE: u64 = 256;

pub enum HazardKind {
    /// A kernel changed the device copy, which was then unmapped. It holds the host bytes at that time.
    DroppedResult(Vec<u8>),
    /// A download wrote poison. It holds the device address, which gives the phase of the pattern.
    Uninitialized(usize),
    /// A target task of this thread downloaded the bytes, and the thread has not waited for it.
    PendingDownload(libc::pthread_t),
}

pub struct HostHazard {
    pub kind: HazardKind,
    pub host: Range<usize>,
    /// The affected offsets in `host`.
    pub bytes: ByteSet,
    /// Its offset is that of `host.start`.
    pub subject: Subject,
    pub site: SourceSite,
    pub construct_id: u64,
    /// It may become invalid unnoticed, as on the stack, so it lasts only until the next host dry run.
    pub is_transient: bool,
}

/// Whether the hooks see the release of the memory at `address`, or it is never released.
pub fn is_release_observable(address: usize) -> bool {
    find_block_size(address).is_some() || is_in_main_heap(address) || find_object_extent(address).is_some()
}

impl HostHazard {
    /// The first of `addresses` that is affected, and that the host has not overwritten since. It does not allocate.
    ///
    /// # Safety
    /// `self.host` must be readable.
    pub unsafe fn find_first(&self, addresses: Range<usize>) -> Option<usize> {
        let offsets = clip_to_offsets(addresses, self.host.start, self.host.len());
        let found = split_range(offsets, 64).find_map(|part| {
            let first = self.bytes.find_first(part.clone())?;
            let chunk = first / 64 * 64..(first / 64 * 64 + 64).min(self.host.len());
            // SAFETY: `chunk` lies in `self.host`, which is readable.
            let host_bytes = unsafe { get_bytes(self.host.start + chunk.start, chunk.len()) };
            match &self.kind {
                HazardKind::DroppedResult(original) => (original[chunk] == *host_bytes).then_some(first),
                HazardKind::PendingDownload(_) => Some(first),
                // Arithmetic changes the sign and the quiet bit, so only the low half of a word is compared.
                HazardKind::Uninitialized(device_address) => (first..part.end).find(|&offset| {
                    let low_half = offset.saturating_sub((device_address + offset) % 4).max(chunk.start);
                    let low_half = low_half..(low_half + 2).min(chunk.end);
                    let poison = get_poison(device_address + low_half.start, low_half.len());
                    self.bytes.contains(offset) && host_bytes[low_half.start - chunk.start..][..poison.len()] == *poison
                }),
            }
        });
        found.map(|offset| self.host.start + offset)
    }
}

#[derive(Default)]
pub struct HostHazards(Vec<HostHazard>);

impl HostHazards {
    pub fn as_slice(&self) -> &[HostHazard] {
        &self.0
    }

    pub fn get_mut(&mut self, index: usize) -> &mut HostHazard {
        &mut self.0[index]
    }

    /// Replaces the hazard of the same kind and range, or else the oldest if the list is full.
    pub fn insert(&mut self, hazard: HostHazard) {
        let kind = std::mem::discriminant(&hazard.kind);
        let mut excess_count = (self.0.len() + 1).saturating_sub(MAX_HAZARD_COUNT);
        self.remove_if(|other| {
            std::mem::take(&mut excess_count) > 0
                || (other.host == hazard.host && std::mem::discriminant(&other.kind) == kind)
        });
        host_index::lock_for_writing().insert((hazard.host.start, HAZARD_KEY));
        self.0.push(hazard);
    }

    pub fn remove_if(&mut self, mut is_removed: impl FnMut(&HostHazard) -> bool) {
        let removed: Vec<_> =
            self.0.extract_if(.., |hazard| is_removed(hazard)).map(|hazard| hazard.host.start).collect();
        for start in removed.into_iter().filter(|&start| self.0.iter().all(|hazard| hazard.host.start != start)) {
            host_index::lock_for_writing().remove(&(start, HAZARD_KEY));
        }
    }

    /// Removes the dropped results that are too old at `construct_id`, or that a download to `host` replaces.
    pub fn expire_dropped_results(&mut self, construct_id: u64, host: Range<usize>) {
        self.remove_if(|hazard| {
            let is_replaced = hazard.host.start < host.end && host.start < hazard.host.end;
            matches!(hazard.kind, HazardKind::DroppedResult(_))
                && (is_replaced || construct_id > hazard.construct_id + MAX_DROPPED_RESULT_AGE)
        });
    }
}
