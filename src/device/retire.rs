//! What remains to be done on the host once enqueued work has run, and which host memory that work concerns.

use super::pool::Block;
use super::strided::StridedCopy;
use crate::address::{Direction, HostAddr, HostRange, move_bytes};
use crate::backend::NativeEvent;
use crate::source::SourceLocation;
use std::ffi::CStr;

/// Past this many ranges a set keeps only their hull, so that comparing two sets takes constant time.
const MAX_EXACT_RANGES: usize = 32;

/// A superset of some host ranges.
#[derive(Default)]
pub struct RangeSet(smallvec::SmallVec<HostRange, 4>);

impl RangeSet {
    pub fn insert(&mut self, range: HostRange) {
        if self.0.len() == MAX_EXACT_RANGES {
            let join = |a: HostRange, b: HostRange| HostRange { begin: a.begin.min(b.begin), end: a.end.max(b.end) };
            let hull = self.0.drain(..).fold(range, join);
            self.0.push(hull);
        } else if !self.0.iter().any(|other| other.contains(range)) {
            self.0.push(range);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn overlaps_set(&self, other: &RangeSet) -> bool {
        self.0.iter().any(|range| other.0.iter().any(|other| !other.intersect(*range).is_empty()))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// The mappings that a piece of work uses. Work on other streams is ordered after it only where these conflict.
#[derive(Default)]
pub struct Footprint {
    pub used: RangeSet,
    /// Those of `used` that it creates, removes or attaches pointers in.
    pub changed: RangeSet,
}

impl Footprint {
    pub fn conflicts_with(&self, other: &Footprint) -> bool {
        self.changed.overlaps_set(&other.used) || other.changed.overlaps_set(&self.used)
    }
}

/// The construct that enqueued a piece of work, for the report of a fault that is found later.
#[derive(Clone, Copy)]
pub struct Origin {
    pub location: SourceLocation,
    /// `None` for a data construct.
    pub kernel: Option<&'static CStr>,
}

#[derive(Default)]
pub struct RetireActions {
    /// Copies out of staging: destination, source, length.
    pub downloads: Vec<(usize, usize, usize)>,
    pub strided_downloads: Vec<StridedCopy>,
    pub blocks: Vec<Block>,
    /// Staging buffers that the stream has filled and replaced.
    pub staging_buffers: Vec<HostAddr>,
}

impl RetireActions {
    /// # Safety
    /// The stream must have run the copies into staging, and each download's destination must be writable.
    pub unsafe fn complete_downloads(&mut self) {
        // SAFETY: the staging holds the downloaded bytes, and the destinations are writable.
        unsafe {
            self.downloads.drain(..).for_each(|(to, from, len)| move_bytes(to, from, len));
            self.strided_downloads.drain(..).for_each(|copy| copy.copy_in_process(Direction::FromDevice));
        }
    }

    pub fn discard_downloads(&mut self) {
        self.downloads.clear();
        self.strided_downloads.clear();
    }
}

/// A piece of work whose construct has not waited for it. Records are reused, so a steady state allocates nothing.
#[derive(Default)]
pub struct RetireRecord {
    pub fence_value: u64,
    /// Recorded after the work of a task. A deferred construct has none, and completes when its stream is idle.
    pub event: Option<NativeEvent>,
    pub origin: Option<Origin>,
    pub footprint: Footprint,
    /// The host bytes that its downloads have yet to write.
    pub host_writes: RangeSet,
    pub actions: RetireActions,
}

impl RetireRecord {
    pub fn clear_ranges(&mut self) {
        self.footprint.used.clear();
        self.footprint.changed.clear();
        self.host_writes.clear();
    }
}
