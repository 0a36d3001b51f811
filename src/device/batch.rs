//! A construct's transfers in one direction, and how they coalesce into the fewest copies.

use crate::address::{DeviceAddr, HostAddr, HostRange, WORD_SIZE, move_bytes};
use crate::os::page_access::{Access, AccessCache};

/// Moving this many bytes of padding costs less than another driver call.
const MAX_GAP_BYTES: usize = 64 << 10;

/// Device bytes, and the host bytes that they come from or go to.
#[derive(Clone, Copy, Debug)]
pub struct CopySegment {
    pub device: DeviceAddr,
    pub len: usize,
    /// An address, or if `is_word`, the value to store.
    source: usize,
    /// Only segments of one allocation may be coalesced.
    allocation_id: usize,
    is_word: bool,
    /// Nothing else in the allocation holds data yet, so an upload may overwrite the gaps.
    is_new_allocation: bool,
}

impl CopySegment {
    #[inline]
    pub fn from_bytes(
        device: DeviceAddr,
        host: HostAddr,
        len: usize,
        allocation_id: usize,
        is_new_allocation: bool,
    ) -> Self {
        Self { device, len, source: host.0, allocation_id, is_word: false, is_new_allocation }
    }

    /// A pointer to store on the device.
    #[inline]
    pub fn from_word(device: DeviceAddr, value: usize, allocation_id: usize, is_new_allocation: bool) -> Self {
        Self { device, len: WORD_SIZE, source: value, allocation_id, is_word: true, is_new_allocation }
    }

    /// Absorbs `next`, which is no word, if it begins inside this segment or at its end on both sides.
    #[inline(always)]
    fn try_extend(&mut self, next: &CopySegment) -> bool {
        let offset = next.device - self.device;
        let is_continued = offset <= self.len
            && self.source.wrapping_add(offset) == next.source
            && self.allocation_id == next.allocation_id
            && !self.is_word;
        if is_continued {
            self.len = self.len.max(offset + next.len);
        }
        is_continued
    }

    fn get_end(&self) -> DeviceAddr {
        self.device + self.len
    }

    pub(super) fn get_host_address(&self) -> Option<HostAddr> {
        (!self.is_word).then_some(HostAddr(self.source))
    }

    /// `None` for a word, and for an empty segment.
    #[inline]
    fn get_host_range(&self) -> Option<HostRange> {
        (!self.is_word && self.len > 0).then(|| HostRange::new(HostAddr(self.source), self.len))
    }

    /// Where the host's side of the segment is, for as long as the segment stays where it is.
    #[inline]
    pub(super) fn get_data_address(&self) -> usize {
        if self.is_word { &raw const self.source as usize } else { self.source }
    }
}

/// Segments may overlap, provided that they agree about the bytes they share.
#[derive(Default)]
pub struct TransferBatch {
    pub(super) segments: Vec<CopySegment>,
}

impl TransferBatch {
    #[inline(always)]
    pub fn push(&mut self, segment: CopySegment) {
        // Struct members and a mapper's elements mostly continue one of the last two segments.
        if !segment.is_word
            && let [earlier @ .., last] = &mut self.segments[..]
        {
            if last.try_extend(&segment) {
                return;
            } else if let [.., second_last] = earlier
                && second_last.try_extend(&segment)
            {
                return std::mem::swap(second_last, last);
            }
        }
        self.segments.push(segment);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    #[inline]
    pub fn get_capacity(&self) -> usize {
        self.segments.capacity()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.segments.clear();
    }

    /// Whether all host bytes are known to allow `access`.
    #[inline(always)]
    pub fn is_accessible(&self, cache: &mut AccessCache, access: Access) -> bool {
        for segment in &self.segments {
            if let Some(range) = segment.get_host_range()
                && !cache.is_cached(range, access)
            {
                return false;
            }
        }
        true
    }

    /// The program's bytes that the segments copy.
    #[inline]
    pub fn iter_host_ranges(&self) -> impl Iterator<Item = HostRange> {
        self.segments.iter().filter_map(CopySegment::get_host_range)
    }

    /// Removes the segments whose host bytes `is_selected` accepts, and returns those with their device addresses.
    pub fn extract_segments(&mut self, is_selected: impl Fn(HostRange) -> bool) -> Vec<(HostRange, DeviceAddr)> {
        let extracted = self.segments.extract_if(.., |segment| segment.get_host_range().is_some_and(&is_selected));
        extracted.filter_map(|segment| Some((segment.get_host_range()?, segment.device))).collect()
    }

    /// Sorts the segments, drops what is repeated, and yields the ranges of device memory to copy.
    pub(super) fn coalesce_segments(&mut self, is_download: bool) -> impl Iterator<Item = CoalescedCopy<'_>> {
        self.segments.sort_unstable_by_key(|segment| (segment.device, std::cmp::Reverse(segment.len)));
        let mut covered = DeviceAddr(0);
        self.segments.retain(|segment| {
            let adds = segment.get_end() > covered;
            covered = covered.max(segment.get_end());
            adds
        });
        let can_coalesce = move |a: &CopySegment, b: &CopySegment| {
            let gap = if is_download || (a.is_new_allocation && b.is_new_allocation) { MAX_GAP_BYTES } else { 0 };
            a.allocation_id == b.allocation_id && b.device <= a.get_end() + gap
        };
        self.segments.chunk_by(can_coalesce).map(|segments| {
            let device = segments[0].device;
            CoalescedCopy { segments, device, len: segments[segments.len() - 1].get_end() - device }
        })
    }
}

/// One range of device memory and the segments that touch it, whose starts and ends both ascend.
#[derive(Clone, Copy)]
pub(super) struct CoalescedCopy<'a> {
    segments: &'a [CopySegment],
    pub device: DeviceAddr,
    pub len: usize,
}

impl<'a> CoalescedCopy<'a> {
    /// The host address, if the copy is one contiguous segment of host memory.
    pub fn get_host_address(&self) -> Option<HostAddr> {
        if let [only] = self.segments { Some(only.get_host_address()? + (self.device - only.device)) } else { None }
    }

    /// At most `len` bytes of the copy, from `offset` on.
    pub fn get_subrange(&self, offset: usize, len: usize) -> CoalescedCopy<'a> {
        let (device, len) = (self.device + offset, len.min(self.len - offset));
        let first = self.segments.partition_point(|segment| segment.get_end() <= device);
        let count = self.segments[first..].partition_point(|segment| segment.device < device + len);
        CoalescedCopy { segments: &self.segments[first..first + count], device, len }
    }

    /// For each segment: its offset in the copy, the address of its host bytes, and their number.
    pub fn iter_spans(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        self.segments.iter().map(|segment| {
            let (begin, end) = (segment.device.max(self.device), segment.get_end().min(self.device + self.len));
            (begin - self.device, segment.get_data_address() + (begin - segment.device), end - begin)
        })
    }

    /// # Safety
    /// The host bytes of the segments of `self` must be readable, and `self.len` bytes at `staging` writable.
    pub unsafe fn pack_into(&self, staging: HostAddr) {
        // SAFETY: each span is readable host memory, and ends at most `self.len` bytes after `staging`.
        self.iter_spans().for_each(|(offset, host, len)| unsafe { move_bytes(staging.0 + offset, host, len) });
    }
}
