//! The tool's state for one device allocation.

use super::arena;
use super::byte_set::ByteSet;
use super::bytes::{clip_to_offsets, copy_if_readable, get_bytes, split_range};
use super::device_memory::{self, get_chunk_size, read_device_bytes};
use super::dirty::DirtyPageTracker;
use super::host_index::{self, ShadowKey};
use super::poison::get_poison;
use super::problem::Subject;
use super::report::SourceSite;
use crate::address::WORD_SIZE;
use crate::device::Device;
use crate::os::x86_64::simd::compare_bytes;
use crate::source::{SourceLocation, VariableName};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A `map` clause of a target region.
    RegionMapping,
    /// A `map` clause of a data construct.
    DataMapping,
    /// A `declare target` variable.
    Variable,
    /// `omp_target_alloc`.
    Allocation,
    /// `omp_target_associate_ptr`.
    Association,
}

/// Offsets count from `device_address`. The entry is removed before the device memory is freed.
pub struct ShadowAllocation {
    pub device: &'static Device,
    pub device_address: usize,
    pub size: usize,
    pub origin: Origin,
    /// `None` for [`Origin::Allocation`], and once the host memory is released.
    pub host_address: Option<usize>,
    pub name: VariableName,
    /// The other list items that share the allocation, such as the members of a struct.
    pub members: Vec<(Range<usize>, VariableName)>,
    pub location: SourceLocation,
    /// The ID of the construct that created it.
    pub construct_id: u64,
    /// The accessible addresses around it. Those outside the allocation are its redzones.
    pub slot: Option<Range<usize>>,
    /// The host bytes when they were last compared. Empty until it is needed.
    pub snapshot: Vec<u8>,
    /// The table's epoch at that time.
    pub epoch: u64,
    /// The bytes that the host has changed, and that the device has not written since.
    pub stale: ByteSet,
    /// The bytes with no known write. Those that no longer hold poison had an unobserved write.
    pub unwritten: ByteSet,
    /// The device value of each attached pointer, by offset.
    pub attached_pointers: BTreeMap<usize, usize>,
    /// The offsets of the uploaded words that may be addresses.
    pub pointer_offsets: BTreeSet<usize>,
    /// The indexes of the 64-byte chunks whose host copy may be newer than the device copy.
    host_written_chunks: ByteSet,
    /// The table's epoch when both copies were last made equal. `None` after a checked launch.
    pub synchronized_epoch: Option<u64>,
    /// It holds only some members of a struct, so a compiler may load the bytes around it.
    pub is_struct_part: bool,
    /// It is checked without a time budget.
    pub is_selected: bool,
    /// MPI has its device address, so its pages must stay accessible to system calls.
    pub is_exposed: bool,
    pub was_uploaded: bool,
    /// If set, a difference between the device and the snapshot need not come from a kernel.
    pub was_ever_stale: bool,
    pub launch_count: u64,
    /// The launches in which every access to it was observed.
    pub watched_launch_count: u64,
    /// The ID of the last construct whose kernel could reach it, or 0 after a download.
    pub last_kernel_id: u64,
}

impl ShadowAllocation {
    pub fn new(device: &'static Device, device_address: usize, size: usize, origin: Origin) -> Self {
        Self {
            device,
            device_address,
            size,
            origin,
            host_address: None,
            name: VariableName::default(),
            members: Vec::new(),
            location: SourceLocation::default(),
            construct_id: 0,
            slot: None,
            snapshot: Vec::new(),
            epoch: 0,
            stale: ByteSet::default(),
            unwritten: ByteSet::default(),
            attached_pointers: BTreeMap::new(),
            pointer_offsets: BTreeSet::new(),
            host_written_chunks: ByteSet::default(),
            synchronized_epoch: None,
            is_struct_part: false,
            is_selected: false,
            is_exposed: false,
            was_uploaded: false,
            was_ever_stale: false,
            launch_count: 0,
            watched_launch_count: 0,
            last_kernel_id: 0,
        }
    }

    pub fn get_key(&self) -> ShadowKey {
        (self.device.number, self.device_address)
    }

    pub fn get_addresses(&self) -> Range<usize> {
        self.device_address..self.device_address + self.size
    }

    pub fn is_on_cpu(&self) -> bool {
        device_memory::is_cpu(self.device)
    }

    pub fn is_mapping(&self) -> bool {
        matches!(self.origin, Origin::RegionMapping | Origin::DataMapping)
    }

    /// Whether the target region `construct_id` created it. The host thread cannot change it during that region.
    pub fn is_owned_by_region(&self, construct_id: u64) -> bool {
        self.origin == Origin::RegionMapping && self.construct_id == construct_id
    }

    pub fn is_attached(&self, offset: usize) -> bool {
        self.attached_pointers.range(offset.saturating_sub(WORD_SIZE - 1)..=offset).next().is_some()
    }

    /// The offsets of those device `addresses` that it contains.
    pub fn to_offsets(&self, addresses: Range<usize>) -> Range<usize> {
        clip_to_offsets(addresses, self.device_address, self.size)
    }

    /// The smallest list item that contains `offset`, or else the whole allocation.
    pub fn get_subject(&self, offset: isize) -> Subject {
        let nearest_offset = offset.clamp(0, self.size as isize - 1) as usize;
        let members = self.members.iter().filter(|(range, _)| range.contains(&nearest_offset));
        let (range, name) = members.min_by_key(|(range, _)| range.len()).cloned().unwrap_or((0..self.size, self.name));
        Subject { name, size: range.len(), offset: offset - range.start as isize, map_location: self.location }
    }

    pub fn read_device(&self, offsets: Range<usize>) -> Cow<'_, [u8]> {
        assert!(offsets.end <= self.size, "offset {} exceeds the size {}", offsets.end, self.size);
        // SAFETY: `offsets` lies in the allocation, which is live while this entry exists.
        unsafe {
            read_device_bytes(self.device, self.device_address + offsets.start..self.device_address + offsets.end)
        }
    }

    /// The host address, if a snapshot exists. The snapshot shows that the host bytes are readable.
    pub fn get_tracked_host_address(&self) -> Option<usize> {
        self.host_address.filter(|_| !self.snapshot.is_empty())
    }

    fn read_tracked_host(&self, offsets: Range<usize>) -> Option<&'static [u8]> {
        // SAFETY: the bytes were readable for the snapshot, and the program has not released them.
        self.get_tracked_host_address().map(|host| unsafe { get_bytes(host + offsets.start, offsets.len()) })
    }

    pub fn get_map_site(&self) -> SourceSite {
        SourceSite::new(self.location)
    }

    /// Whether a kernel may have run since both copies were last equal. `epoch` is the table's.
    pub fn may_have_new_results(&self, epoch: u64) -> bool {
        self.origin == Origin::Variable || self.synchronized_epoch != Some(epoch)
    }

    /// Records that all launches up to `epoch` were observed, unless a copy was not.
    pub fn advance_epoch(&mut self, epoch: u64) {
        self.epoch = if self.epoch == u64::MAX { u64::MAX } else { epoch };
    }

    /// From now on, a difference between the copies in `offsets` does not mean that the host's is outdated.
    pub fn mark_host_written(&mut self, offsets: Range<usize>) {
        if !offsets.is_empty() {
            self.host_written_chunks.insert_range(offsets.start / 64..offsets.end.div_ceil(64));
        }
    }

    pub fn mark_uploaded(&mut self, offsets: Range<usize>) {
        if offsets.len() == self.size {
            self.unwritten = ByteSet::default();
        }
        self.unwritten.remove_range(offsets);
        self.was_uploaded = true;
    }

    /// A copy makes `offsets` equal on both sides. `epoch` is the table's.
    pub fn mark_copied(&mut self, offsets: Range<usize>, epoch: u64) {
        let end_chunk = if offsets.end == self.size { self.size.div_ceil(64) } else { offsets.end / 64 };
        self.host_written_chunks.remove_range(offsets.start.div_ceil(64)..end_chunk);
        if offsets.len() == self.size {
            self.synchronized_epoch = Some(epoch);
        }
    }

    /// For the 64-byte chunk `index`, a bit for each byte that a kernel has changed and the host has not.
    /// `host_bytes` and `device_bytes` are the whole copies.
    pub fn get_outdated_host_mask(&self, index: usize, host_bytes: &[u8], device_bytes: &[u8]) -> u64 {
        let chunk = index * 64..(index * 64 + 64).min(self.size);
        let (host_chunk, device_chunk) = (&host_bytes[chunk.clone()], &device_bytes[chunk.clone()]);
        let mut mask = compare_bytes(host_chunk, device_chunk);
        // A host write may leave some bytes as they were, so one changed byte stands for the whole chunk.
        if mask == 0
            || self.host_written_chunks.contains(index)
            || self.snapshot.get(chunk.clone()).is_some_and(|old| old != host_chunk)
        {
            return 0;
        }
        mask &= compare_bytes(device_chunk, get_poison(self.device_address + chunk.start, chunk.len()));
        // Each side has its own value for a pointer.
        for (word_index, &word) in device_chunk.as_chunks::<WORD_SIZE>().0.iter().enumerate() {
            mask &= if arena::contains_address(usize::from_ne_bytes(word)) {
                !(0xff << (WORD_SIZE * word_index))
            } else {
                !0
            };
        }
        for (&pointer, _) in self.attached_pointers.range(chunk.start.saturating_sub(WORD_SIZE - 1)..chunk.end) {
            mask &= !((0xff_u128 << (pointer + WORD_SIZE - chunk.start) >> WORD_SIZE) as u64);
        }
        mask
    }

    /// The first of `offsets` whose host copy is outdated. On a CPU device it does not allocate.
    pub fn find_outdated_host_byte(&self, offsets: Range<usize>) -> Option<usize> {
        let (host_bytes, device_bytes) = (self.read_tracked_host(0..self.size)?, self.read_device(0..self.size));
        split_range(offsets, 64).find_map(|part| {
            let mask = self.get_outdated_host_mask(part.start / 64, host_bytes, &device_bytes) >> (part.start % 64);
            Some(part.start + mask.trailing_zeros() as usize).filter(|&offset| offset < part.end)
        })
    }

    /// The bytes in `offsets` that were never written. `contents` is a copy of the device bytes there.
    pub fn find_unwritten_bytes(&self, offsets: Range<usize>, contents: &[u8]) -> ByteSet {
        let mut found = ByteSet::default();
        let Some(first) = self.unwritten.find_first(offsets.clone()) else { return found };
        let bytes = &contents[first - offsets.start..];
        for chunk in split_range(first..offsets.end, 64).filter(|chunk| self.unwritten.get_word(chunk.start / 64) != 0)
        {
            let poison = get_poison(self.device_address + chunk.start, chunk.len());
            let equal_mask = !compare_bytes(&bytes[chunk.start - first..chunk.end - first], poison);
            let equal_mask = (equal_mask & (u64::MAX >> (64 - chunk.len()))) << (chunk.start % 64);
            found.set_word(chunk.start / 64, equal_mask & self.unwritten.get_word(chunk.start / 64));
        }
        found
    }

    /// Whether `offsets` has an unwritten word of poison. A shorter match counts only if no more bytes remain.
    pub fn has_poison_word(&self, offsets: Range<usize>) -> bool {
        let Some(first) = self.unwritten.find_first(offsets.clone()) else { return false };
        let bytes = self.read_device(first..offsets.end);
        let poison = get_poison(self.device_address + first, bytes.len().min(4));
        bytes.chunks_exact(poison.len()).any(|word| word[0] == poison[0] && word == poison)
    }

    /// Takes the first snapshot. Host memory that is mapped with `alloc` need not be readable.
    pub fn ensure_snapshot(&mut self, epoch: u64, dirty_pages: &mut DirtyPageTracker) {
        let Some(host) = self.host_address.filter(|_| self.snapshot.is_empty()) else { return };
        match copy_if_readable(host, self.size) {
            Some(snapshot) => (self.snapshot, self.epoch) = (snapshot, epoch),
            None => self.detach_host(dirty_pages),
        }
    }

    /// Stops all access to the host memory.
    pub fn detach_host(&mut self, dirty_pages: &mut DirtyPageTracker) {
        if let Some(host) = self.host_address.take() {
            host_index::lock_for_writing().remove(&(host, self.get_key()));
            dirty_pages.untrack_range(self.device_address, host..host + self.size);
            (self.snapshot, self.stale) = Default::default();
        }
    }

    /// Records that the host and the device agree on `offsets`, or are about to.
    pub fn mark_synchronized(&mut self, offsets: Range<usize>) {
        if let Some(host_bytes) = self.read_tracked_host(offsets.clone()) {
            self.snapshot[offsets.clone()].copy_from_slice(host_bytes);
        }
        self.stale.remove_range(offsets);
    }

    /// Updates `stale` and the snapshot with all host writes.
    pub fn scan_all_host_changes(&mut self, epoch: u64, dirty_pages: &mut DirtyPageTracker) {
        let Some(host) = self.get_tracked_host_address() else { return };
        // Tracking is cheaper than comparing only for an allocation that is used repeatedly.
        let is_reused = self.launch_count > 2;
        match is_reused.then(|| dirty_pages.take_dirty_ranges(self.device_address, host..host + self.size)).flatten() {
            Some(ranges) => {
                ranges.iter().for_each(|range| self.scan_host_changes(range.start - host..range.end - host))
            }
            None => self.scan_host_changes(0..self.size),
        }
        // An unchecked kernel may have written after the host did.
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.stale.clear();
        }
    }

    pub fn scan_host_changes(&mut self, offsets: Range<usize>) {
        for block in split_range(offsets, get_chunk_size(self.device)) {
            let Some(host_bytes) = self.read_tracked_host(block.clone()) else { return };
            if *host_bytes == self.snapshot[block.clone()] {
                continue;
            }
            let addresses = self.device_address + block.start..self.device_address + block.end;
            // SAFETY: `block` lies in the allocation, which is live while this entry exists.
            let device_bytes = unsafe { read_device_bytes(self.device, addresses) };
            for chunk in split_range(block.clone(), 64) {
                let (in_block, word) = (chunk.start - block.start..chunk.end - block.start, chunk.start / 64);
                let changed = compare_bytes(&host_bytes[in_block.clone()], &self.snapshot[chunk.clone()]);
                let different = compare_bytes(&host_bytes[in_block.clone()], &device_bytes[in_block]);
                let (changed, different) = (changed << (chunk.start % 64), different << (chunk.start % 64));
                if changed != 0 && different != 0 {
                    self.host_written_chunks.insert_range(word..word + 1);
                }
                self.stale.set_word(word, self.stale.get_word(word) & !changed | changed & different);
            }
            self.was_ever_stale |= !self.stale.is_empty();
            self.snapshot[block.clone()].copy_from_slice(host_bytes);
            for (&pointer, _) in self.attached_pointers.range(block.start.saturating_sub(WORD_SIZE - 1)..block.end) {
                self.stale.remove_range(pointer..pointer + WORD_SIZE);
            }
        }
    }
}
