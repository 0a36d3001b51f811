//! Plans and enqueues a construct's copies, and reports them to the listeners.

use super::DataEnvironment;
use super::construct::{Construct, MAX_RETAINED_CAPACITY, MapItem};
use super::entry::EntryRef;
use super::table::PresentTable;
use crate::abi::MapType;
use crate::address::{Direction, HostRange};
use crate::device::Queue;
use crate::error::Result;
use crate::event::{self, Event, MappedRange};
use crate::source::VariableName;
use rustc_hash::FxHashMap;

impl Construct {
    #[inline]
    pub(super) fn record_copy_event(
        pending_events: &mut Vec<Event>,
        direction: Direction,
        name: VariableName,
        entry: EntryRef,
        part: HostRange,
    ) {
        if event::has_listeners() {
            pending_events.push(Event::Copy { direction, data: entry.get_mapped_range(name, part), rows: None });
        }
    }

    /// Plans a copy of each mapped item that has `direction`'s map type and for which `is_selected` is true.
    #[inline(always)]
    pub(super) fn plan_copies(
        &mut self,
        table: &PresentTable,
        direction: Direction,
        is_selected: impl Fn(&MapItem, EntryRef) -> bool,
    ) {
        let (batch, map_type) = direction
            .to_destination_and_source((&mut self.downloads, MapType::FROM), (&mut self.uploads, MapType::TO))
            .0;
        if !self.kinds.contains(map_type) {
            return;
        }
        let first_event_index = self.pending_events.len();
        let items = self
            .items
            .iter()
            .filter(|item| item.kind.contains(map_type) && item.entry.is_some_and(|entry| is_selected(item, entry)));
        let parts = items.filter_map(|item| {
            let (entry, part) = item.get_mapped_part()?;
            Self::record_copy_event(&mut self.pending_events, direction, item.name, entry, part);
            Some((entry, part, item.is_new_entry && direction == Direction::ToDevice))
        });
        table.plan_copies(batch, direction, parts);
        // Tools expect LLVM's order, which undoes the items last to first.
        if direction == Direction::FromDevice {
            self.pending_events[first_event_index..].reverse();
        }
    }

    /// For listeners: the mappings being created or removed, in the order of their first items.
    #[cold]
    pub(super) fn list_transient_ranges(&self) -> impl DoubleEndedIterator<Item = MappedRange> + use<> {
        let entries = self.items.iter().enumerate().rev().filter_map(|(index, item)| Some((item.entry?, index)));
        let first_items: FxHashMap<_, _> = entries.collect();
        let mut entries = self.transient.clone();
        entries.sort_by_key(|entry| first_items.get(entry));
        entries.into_iter().map(|entry| entry.get_mapped_range(entry.name, entry.host))
    }

    /// Enqueues the planned copies in `direction`. Listeners learn of them as one step.
    ///
    /// # Safety
    /// The mappings that `self` copies must not be removed until `queue` is next synchronized.
    #[inline(always)]
    pub unsafe fn enqueue_transfers(&mut self, queue: &mut Queue, direction: Direction) -> Result<()> {
        // SAFETY: `enqueue_batch` has the same precondition.
        unsafe {
            match direction {
                Direction::ToDevice if !self.uploads.is_empty() => self.enqueue_batch::<true>(queue),
                Direction::FromDevice if !self.downloads.is_empty() => self.enqueue_batch::<false>(queue),
                _ => Ok(()),
            }
        }
    }

    /// # Safety
    /// The mappings that `self` copies must not be removed until `queue` is next synchronized.
    #[inline(never)]
    unsafe fn enqueue_batch<const IS_UPLOAD: bool>(&mut self, queue: &mut Queue) -> Result<()> {
        let direction = if IS_UPLOAD { Direction::ToDevice } else { Direction::FromDevice };
        // SAFETY: the mappings stay until after the call.
        unsafe { self.validate_transfers(queue, direction) }?;
        let timer = queue.begin_step()?;
        let batch = direction.to_destination_and_source(&mut self.downloads, &mut self.uploads).0;
        // SAFETY: `add_argument` requires the host bytes to stay valid, and the mappings keep the device bytes.
        unsafe { queue.transfer_batch(direction, batch) }?;
        if batch.get_capacity() > MAX_RETAINED_CAPACITY {
            *batch = Default::default();
        }
        queue.end_step(timer, Event::Copied)
    }

    /// Orders `queue` after the running tasks that conflict with the planned construct. The table must be unlocked.
    #[inline]
    pub fn order_after_tasks(&self, queue: &mut Queue) -> Result<()> {
        if !queue.may_conflict() {
            return Ok(());
        }
        let used = self.counted.iter().map(|entry| entry.host).chain(self.items.iter().map(|item| item.range));
        let changed = self.transient.iter().chain(&self.patched).map(|entry| (entry.host, true));
        queue.order_after_conflicts(changed.chain(used.map(|range| (range, false))))
    }

    /// Call this with the table unlocked.
    #[inline]
    pub(super) fn emit_events(&mut self, environment: &DataEnvironment) {
        if !self.pending_events.is_empty() {
            self.pending_events.drain(..).for_each(|event| event::emit_event(environment.device.number, || event));
        }
    }
}
