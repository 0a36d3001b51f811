//! Reference counts of the host ranges that are mapped in place, under unified shared memory.

use crate::address::{HostAddr, HostRange};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
struct SharedRange {
    end: HostAddr,
    reference_count: u64,
    /// The last construct that changed the count, which changes once per construct.
    construct_number: u64,
}

/// The host ranges that data constructs have mapped in place, by first byte. Ranges that overlap are merged.
#[derive(Default)]
pub struct SharedRanges {
    ranges: BTreeMap<HostAddr, SharedRange>,
    construct_count: u64,
}

impl SharedRanges {
    pub fn find_overlap(&self, range: HostRange) -> Option<HostAddr> {
        let (&begin, last) = self.ranges.range(..range.end).next_back()?;
        (last.end > range.begin).then_some(begin)
    }

    pub fn increment_counts(&mut self, ranges: impl Iterator<Item = HostRange>) {
        self.construct_count += 1;
        let construct_number = self.construct_count;
        for mut range in ranges {
            let mut reference_count = 1;
            while let Some((begin, other)) = self.find_overlap(range).and_then(|key| self.ranges.remove_entry(&key)) {
                reference_count += other.reference_count - u64::from(other.construct_number == construct_number);
                range = range.join(HostRange { begin, end: other.end });
            }
            self.ranges.insert(range.begin, SharedRange { end: range.end, reference_count, construct_number });
        }
    }

    /// `ranges` has each range, and whether it is deleted.
    pub fn decrement_counts(&mut self, ranges: impl Iterator<Item = (HostRange, bool)>) {
        self.construct_count += 1;
        for (range, is_deleted) in ranges {
            let Some(begin) = self.find_overlap(range) else { continue };
            let shared = self.ranges.get_mut(&begin).expect("a listed key");
            shared.reference_count -= u64::from(shared.construct_number != self.construct_count);
            shared.construct_number = self.construct_count;
            if shared.reference_count == 0 || is_deleted {
                self.ranges.remove(&begin);
            }
        }
    }
}
