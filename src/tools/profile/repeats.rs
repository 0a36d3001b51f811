//! Finds copies that change nothing, by comparing their source with what their destination really held.
//!
//! Sending the same bytes twice is not enough: a kernel may have changed the device's copy in between, as happens to
//! every sum that starts from zero. So the device's bytes are read, before the upload or before they were unmapped.

use super::contents::{Hasher, compute_fingerprint};
use super::file::{ProfileFile, Row};
use super::format::{Counter, RepeatCandidates};
use crate::address::{Direction, HostAddr, HostRange};
use crate::event::MappedRange;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const MAX_HISTORIES: usize = 1 << 16;

/// The last copy of one host range to or from one device.
struct History {
    fingerprint: u64,
    /// The direction of the last copy that changed anything.
    origin: Direction,
    row: Row,
    /// False once an upload has shown that the range changes, until another suggests otherwise.
    may_be_constant: bool,
    /// The hash of the device's bytes when they were last unmapped.
    hash_at_unmap: Option<u64>,
    /// The construct that mapped it most recently.
    mapped_by: u64,
}

/// What a copy is about to overwrite.
#[derive(Clone, Copy)]
pub struct DestinationState {
    /// If the copy looks like a repeat, the direction in which these bytes were first copied.
    repeated_direction: Option<Direction>,
    host_fingerprint: u64,
    hash: Option<u64>,
}

/// One contiguous copy of a construct.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub device: usize,
    pub construct: u64,
    pub direction: Direction,
    pub data: MappedRange,
    pub row: Row,
}

/// The comparisons granted to each row's uploads (true) and downloads, so that neither starves the other.
type ComparisonCounts = FxHashMap<(Row, bool), u64>;
type Key = (usize, HostAddr, HostAddr);

pub struct Repeats {
    histories: BTreeMap<Key, History>,
    hasher: Hasher,
    comparison_counts: ComparisonCounts,
}

fn make_key(device: usize, range: HostRange) -> Key {
    (device, range.begin, range.end)
}

fn make_key_range(device: usize, range: HostRange) -> std::ops::Range<Key> {
    (device, range.begin, HostAddr(0))..(device, range.end, HostAddr(0))
}

fn reserve_comparison(
    counts: &mut ComparisonCounts,
    hasher: &Hasher,
    (row, direction): (Row, Direction),
    device: usize,
    len: usize,
) -> bool {
    let counts = counts.entry((row, direction == Direction::ToDevice)).or_default();
    let granted = hasher.is_within_budget(device, len, *counts);
    *counts += u64::from(granted);
    granted
}

impl Repeats {
    pub fn new() -> Self {
        Self { histories: BTreeMap::new(), hasher: Hasher::new(), comparison_counts: FxHashMap::default() }
    }

    pub fn add_mapping(&mut self, device: usize, range: HostRange, construct: u64) {
        self.histories.range_mut(make_key_range(device, range)).for_each(|(_, history)| history.mapped_by = construct);
    }

    /// # Safety
    /// The device memory of `mapping` must still be allocated.
    pub unsafe fn remove_mapping(&mut self, device: usize, mapping: &MappedRange) {
        for (&(_, begin, end), history) in self.histories.range_mut(make_key_range(device, mapping.host)) {
            let (start, len) = (mapping.device + (begin - mapping.host.begin), end - begin);
            let should_hash = history.may_be_constant
                && end <= mapping.host.end
                && reserve_comparison(
                    &mut self.comparison_counts,
                    &self.hasher,
                    (history.row, Direction::ToDevice),
                    device,
                    len,
                );
            // SAFETY: the bytes lie inside the mapping.
            history.hash_at_unmap =
                should_hash.then(|| unsafe { self.hasher.hash_device_memory(device, start, len) }).flatten();
        }
    }

    /// Forgets the copies within `range`, whose device bytes cannot be read yet.
    pub fn forget_range(&mut self, device: usize, range: HostRange) {
        self.histories.extract_if(make_key_range(device, range), |_, _| true).for_each(drop);
    }

    /// Forgets an upload that is reported as unused, so that its repeat is not reported as well.
    pub fn forget_upload(&mut self, device: usize, range: HostRange) {
        self.histories.remove(&make_key(device, range));
    }

    /// # Safety
    /// The host and device ranges of `transfer` must be readable.
    pub unsafe fn begin_transfer(
        &mut self,
        &Transfer { device, construct, direction, data, row }: &Transfer,
    ) -> DestinationState {
        // SAFETY: the host range of `transfer` is readable.
        let host_fingerprint = unsafe { compute_fingerprint(data.host) };
        let history = self.histories.get(&make_key(device, data.host));
        let history = history.filter(|history| history.fingerprint == host_fingerprint);
        let hash = history.and_then(|history| match direction {
            Direction::ToDevice if history.mapped_by == construct => history.hash_at_unmap,
            _ if !reserve_comparison(
                &mut self.comparison_counts,
                &self.hasher,
                (row, direction),
                device,
                data.host.len(),
            ) =>
            {
                None
            }
            // SAFETY: the device range of `transfer` is allocated.
            Direction::ToDevice => unsafe { self.hasher.hash_device_memory(device, data.device, data.host.len()) },
            // SAFETY: the host range of `transfer` is readable.
            Direction::FromDevice => Some(unsafe { self.hasher.hash_host_memory(data.host) }),
        });
        DestinationState { repeated_direction: history.map(|history| history.origin), host_fingerprint, hash }
    }

    /// # Safety
    /// The host range of `transfer` must be readable.
    pub unsafe fn end_transfer(&mut self, file: &mut ProfileFile, transfer: &Transfer, before: DestinationState) {
        let &Transfer { device, direction, data, row, .. } = transfer;
        let uploads = direction == Direction::ToDevice;
        // SAFETY: the host range of `transfer` is readable.
        let fingerprint = if uploads { before.host_fingerprint } else { unsafe { compute_fingerprint(data.host) } };
        let mut repeats = before.repeated_direction.filter(|_| fingerprint == before.host_fingerprint);
        if let Some(origin) = repeats {
            let counters = file.get_counters(row);
            let candidates: &mut RepeatCandidates = match origin {
                _ if !uploads => &mut counters.redundant_downloads,
                Direction::ToDevice => &mut counters.duplicate_uploads,
                Direction::FromDevice => &mut counters.round_trip_uploads,
            };
            candidates.counter.add(Counter::from_operation(data.host.len(), 0));
            // SAFETY: the host range of `transfer` is readable.
            match before.hash.map(|hash| hash == unsafe { self.hasher.hash_host_memory(data.host) }) {
                Some(true) => candidates.confirmed += 1,
                Some(false) => {
                    candidates.refuted += 1;
                    repeats = None;
                }
                None => {}
            }
        }
        if self.histories.len() >= MAX_HISTORIES {
            self.histories.clear();
        }
        let origin = repeats.unwrap_or(direction);
        let update = |history: &mut History| {
            (history.fingerprint, history.origin) = (fingerprint, origin);
            if uploads {
                (history.row, history.may_be_constant) = (row, repeats.is_some());
            }
        };
        let first = History { fingerprint, origin, row, may_be_constant: true, hash_at_unmap: None, mapped_by: 0 };
        self.histories.entry(make_key(device, data.host)).and_modify(update).or_insert(first);
    }
}
