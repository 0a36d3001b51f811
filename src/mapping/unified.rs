//! Unified shared memory, under which a list item uses its host storage unless it is mapped `close`.
//!
//! Such an item has no entry in the present table, so that sections may overlap freely. But it is present, and a `close`
//! item that overlaps it must not get a copy of its own.

use super::DataEnvironment;
use super::construct::{Construct, MapItem};
use super::shared_ranges::SharedRanges;
use crate::abi::MapType;

pub(super) fn release_shared_ranges(shared_ranges: &mut SharedRanges, items: &[MapItem]) {
    let items = items.iter().filter(|item| item.is_mapped_in_place());
    shared_ranges.decrement_counts(items.map(|item| (item.range, item.kind.contains(MapType::DELETE))));
}

impl MapItem {
    fn is_mapped_in_place(&self) -> bool {
        self.entry.is_none() && !self.range.is_empty() && self.counts_in_data_construct()
    }
}

impl Construct {
    /// Drops the `close` modifier, which is a hint, of each item that overlaps one that is mapped in place.
    #[cold]
    pub(super) fn drop_redundant_close_modifiers(&mut self, environment: &DataEnvironment) {
        let is_explicit_without_close = |item: &&MapItem| {
            item.is_mapped_in_place()
                && item.kind.intersects(MapType::TO | MapType::FROM)
                && !item.kind.intersects(MapType::CLOSE | MapType::IMPLICIT)
        };
        let mut own_ranges = SharedRanges::default();
        own_ranges.increment_counts(self.items.iter().filter(is_explicit_without_close).map(|item| item.range));
        let table = environment.table.read();
        for item in &mut self.items {
            if own_ranges.find_overlap(item.range).or(table.shared_ranges.find_overlap(item.range)).is_some() {
                item.kind -= MapType::CLOSE;
            }
        }
    }

    /// Call this after a data construct has resolved its items.
    #[cold]
    pub(super) fn count_shared_ranges(&self, environment: &DataEnvironment) {
        let ranges = self.items.iter().filter(|item| item.is_mapped_in_place()).map(|item| item.range);
        environment.table.write().shared_ranges.increment_counts(ranges);
    }
}
