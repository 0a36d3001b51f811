//! The end of a target region or of a data construct.

use super::DataEnvironment;
use super::construct::{Construct, MapItem};
use super::entry::{EntryRef, EntryState};
use super::messages::{make_not_present_error, make_overlap_error, warn_of_partial_exit};
use super::table::{LookupResult, PresentTable};
use crate::abi::MapType;
use crate::address::Direction;
use crate::device::{Block, Queue};
use crate::error::Result;
use crate::event::{self, Event};
use crate::os::sync::WriteGuard;
use std::sync::atomic::Ordering::Relaxed;

/// The state of a mapping that is being removed, until the table is unlocked.
const PENDING_REMOVAL: u64 = EntryState::BUSY | EntryState::TRANSIENT | EntryState::MARK;

impl Construct {
    /// `target exit data`, and the end of `target data`.
    pub fn exit_data(&mut self, environment: &DataEnvironment, queue: &mut Queue) -> Result<()> {
        self.mark_pointer_storage();
        let is_unified = environment.unified_memory.load(Relaxed);
        let mut table = loop {
            let table = environment.table.write();
            let Some(busy) = self.resolve_existing(&table, is_unified)? else { break table };
            drop(table);
            environment.wait_for_entry(busy);
        };
        if is_unified {
            super::unified::release_shared_ranges(&mut table.shared_ranges, &self.items);
        }
        for item in self.items.iter().filter(|item| item.counts_in_data_construct()) {
            let Some(entry) = item.entry else { continue };
            if entry.load_state().has_any(EntryState::INFINITE_REF_COUNT) {
                item.change_association_hold(&mut table, -1);
                continue;
            }
            let first = !entry.load_state().has_any(EntryState::MARK);
            let (holds, deletes) =
                (item.kind.contains(MapType::HOLD), item.kind.contains(MapType::DELETE) && !item.is_pointer_storage);
            if first || deletes {
                entry.update_state(|state| match state & EntryState::DATA_REF_COUNT_MASK {
                    _ if holds => state,
                    _ if deletes => state & !EntryState::DATA_REF_COUNT_MASK,
                    0 | EntryState::DATA_REF_COUNT_MASK => state,
                    _ => state - EntryState::DATA_REF_COUNT_UNIT,
                } | EntryState::MARK);
            }
            if first {
                self.counted.push(entry);
                if holds {
                    table.change_hold_count(entry, -1);
                }
            }
        }
        // Only the write lock's holder can drop a last reference, so a state without references is stable.
        for entry in self.counted.drain(..) {
            if entry.load_state().is_referenced() {
                entry.update_state(|state| state & !EntryState::MARK);
            } else {
                entry.store_state(entry.load_state().0 | PENDING_REMOVAL);
                self.transient.push(entry);
            }
        }
        self.plan_copies(&table, Direction::FromDevice, |item, entry| {
            item.kind.contains(MapType::ALWAYS) || entry.load_state().has_any(EntryState::MARK)
        });
        self.download_and_remove(environment, table, queue)
    }

    fn resolve_existing(&mut self, table: &PresentTable, is_unified: bool) -> Result<Option<EntryRef>> {
        let mut recent = None::<EntryRef>;
        for index in 0..self.items.len() {
            let item = &self.items[index];
            let found = match recent.filter(|entry| entry.host.contains(item.range)) {
                Some(entry) => LookupResult::Inside(entry),
                None if item.is_lookup_only && !item.kind.contains(MapType::PRESENT) => continue,
                None => table.find_entry(item.range),
            };
            let entry = match found {
                LookupResult::Inside(entry) | LookupResult::ExtendedRange(entry) => Some(entry),
                LookupResult::Overlapping(entry) if entry.load_state().is_busy() => Some(entry),
                LookupResult::Overlapping(entry) if item.is_lookup_only || item.kind.contains(MapType::IMPLICIT) => {
                    Some(entry)
                }
                // The span of a struct's listed members, which may have been mapped one by one.
                LookupResult::Overlapping(_) if self.is_span_of_members(index) => None,
                LookupResult::Overlapping(entry) if item.kind.contains(MapType::PRESENT) => {
                    return Err(make_overlap_error(item, entry));
                }
                LookupResult::NotFound if !is_unified && item.must_be_present() => {
                    return Err(make_not_present_error(item.name, item.range));
                }
                LookupResult::Overlapping(entry) => {
                    warn_of_partial_exit(item, entry, self.location);
                    None
                }
                LookupResult::NotFound => None,
            };
            if entry.is_some_and(|entry| entry.load_state().is_busy()) {
                return Ok(entry);
            }
            if !item.kind.contains(MapType::PTR_AND_OBJ) {
                recent = entry;
            }
            self.items[index].entry = entry;
        }
        Ok(None)
    }

    pub(super) fn is_span_of_members(&self, index: usize) -> bool {
        let is_member = |next: &MapItem| next.is_lookup_only || next.kind.intersects(MapType::MEMBER_OF);
        !self.items[index].kind.intersects(MapType::TO | MapType::FROM)
            && self.items.get(index + 1).is_some_and(is_member)
    }

    /// Ends a target region whose kernel is enqueued, and completes its work. `scratch` is freed along with the mappings.
    ///
    /// What is unpublished belongs to this region alone, so its copy back can follow the kernel at once. A shared
    /// mapping is released only after `Queue::complete_work`, so that no other thread copies it back or frees it early.
    #[inline(always)]
    pub fn end_region(&mut self, environment: &DataEnvironment, queue: &mut Queue, scratch: [Block; 2]) -> Result<()> {
        if self.has_unpublished() || self.kinds.contains(MapType::ALWAYS | MapType::FROM) {
            self.copy_back_early(environment, queue, false)?;
        }
        queue.complete_work()?;
        for block in scratch {
            if block.is_allocated() {
                self.freed.push(block);
            }
        }
        self.counted.retain(|entry| !entry.try_end_region());
        if !self.counted.is_empty() {
            return self.end_last_references(environment, queue);
        }
        self.release_freed_blocks(queue)
    }

    /// Makes [`Construct::end_region`] copy back each `from` item whose mapping only regions hold, even if another region
    /// outlasts this one. Returns whether there is such an item.
    pub fn force_temporary_downloads(&mut self) -> bool {
        const PERSISTENT: u64 = EntryState::DATA_REF_COUNT_MASK | EntryState::HELD | EntryState::INFINITE_REF_COUNT;
        for item in self.items.iter_mut().filter(|item| item.kind.contains(MapType::FROM)) {
            if item.entry.is_some_and(|entry| !entry.load_state().has_any(PERSISTENT)) {
                item.kind |= MapType::ALWAYS;
                self.kinds |= MapType::ALWAYS;
            }
        }
        self.kinds.contains(MapType::ALWAYS)
    }

    /// If `is_repeat`, listeners have been told of these downloads already.
    #[inline(never)]
    fn copy_back_early(&mut self, environment: &DataEnvironment, queue: &mut Queue, is_repeat: bool) -> Result<()> {
        let private = !self.transient.is_empty();
        self.plan_copies(&environment.table.read(), Direction::FromDevice, |item, _| {
            item.kind.contains(MapType::ALWAYS) || (private && item.is_new_entry)
        });
        if is_repeat {
            self.pending_events.clear();
        }
        if self.has_unpublished() && !self.try_download_unpublished(environment, queue)? {
            // Another thread may want the mappings, perhaps for an update that the kernel is polling for.
            queue.cancel_downloads()?;
            self.downloads = Default::default();
            self.publish_mappings(super::Scope::Region);
            queue.complete_work()?;
            let is_repeat = std::mem::take(&mut self.pending_events).is_empty();
            return self.copy_back_early(environment, queue, is_repeat);
        }
        self.emit_events(environment);
        // SAFETY: the mappings are counted.
        unsafe { self.enqueue_transfers(queue, Direction::FromDevice) }?;
        queue.complete_work()?;
        if private {
            self.remove_transient(&mut environment.table.write());
            self.items.retain(|item| !item.is_new_entry);
            self.emit_events(environment);
        }
        self.publish_mappings(super::Scope::Region);
        Ok(())
    }

    /// Waits briefly for the kernel, and for the planned downloads if they can follow it without a wait in between.
    /// Returns false if the kernel is still running.
    fn try_download_unpublished(&mut self, environment: &DataEnvironment, queue: &mut Queue) -> Result<bool> {
        if !queue.has_marked_uploads() {
            return Ok(true);
        }
        if queue.can_stage_downloads(&mut self.downloads) {
            self.emit_events(environment);
            // SAFETY: the mappings are counted.
            unsafe { self.enqueue_transfers(queue, Direction::FromDevice) }?;
        }
        queue.try_complete_work()
    }

    #[inline(never)]
    fn end_last_references(&mut self, environment: &DataEnvironment, queue: &mut Queue) -> Result<()> {
        let table = loop {
            let table = environment.table.write();
            let Some(&busy) = self.counted.iter().find(|entry| entry.load_state().is_busy()) else { break table };
            drop(table);
            environment.wait_for_entry(busy);
        };
        for entry in self.counted.drain(..) {
            if !entry.try_end_region() {
                entry.store_state((entry.load_state().0 - EntryState::REGION_REF_COUNT_UNIT) | PENDING_REMOVAL);
                self.transient.push(entry);
            }
        }
        self.plan_copies(&table, Direction::FromDevice, |item, entry| {
            !item.kind.contains(MapType::ALWAYS) && entry.load_state().has_any(EntryState::MARK)
        });
        self.download_and_remove(environment, table, queue)
    }

    /// Does the planned downloads with the table unlocked, then removes the unreferenced mappings.
    #[inline]
    fn download_and_remove<'a>(
        &mut self,
        environment: &'a DataEnvironment,
        mut table: WriteGuard<'a, PresentTable>,
        queue: &mut Queue,
    ) -> Result<()> {
        if !self.downloads.is_empty() || queue.may_conflict() {
            self.transient.iter().for_each(|entry| entry.store_state(entry.load_state().0 & !EntryState::MARK));
            drop(table);
            self.emit_events(environment);
            self.order_after_tasks(queue)?;
            // SAFETY: the mappings are removed only below.
            unsafe { self.enqueue_transfers(queue, Direction::FromDevice) }?;
            queue.complete_work()?;
            if self.transient.is_empty() {
                return self.release_freed_blocks(queue);
            }
            table = environment.table.write();
        }
        self.remove_transient(&mut table);
        drop(table);
        self.emit_events(environment);
        self.release_freed_blocks(queue)
    }

    #[inline]
    fn remove_transient(&mut self, table: &mut PresentTable) {
        if event::has_listeners() {
            self.pending_events.extend(self.list_transient_ranges().rev().map(Event::Unmapping));
        }
        // Backwards, so that few table keys shift, and the next construct gets the same blocks in the same order.
        for entry in self.transient.drain(..).rev() {
            self.freed.push(entry.block);
            table.remove(entry);
        }
    }

    #[inline(always)]
    fn release_freed_blocks(&mut self, queue: &mut Queue) -> Result<()> {
        if !self.freed.is_empty() {
            queue.release_blocks(&mut self.freed)?;
        }
        self.limit_buffers();
        Ok(())
    }
}
