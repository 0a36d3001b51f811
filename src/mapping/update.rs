//! `target update`.

use super::DataEnvironment;
use super::construct::Construct;
use super::entry::{EntryRef, EntryState};
use super::host_memory::get_host_access;
use super::messages::make_not_present_error;
use super::table::{LookupResult, PresentTable};
use crate::abi::{Argument, Arguments, MapType, SectionSyntax};
use crate::address::{Direction, HostAddr, HostRange};
use crate::device::{CopySegment, Queue};
use crate::error::Result;
use crate::event::{self, Event};
use std::sync::atomic::Ordering::Relaxed;

pub(super) const DIRECTIONS: [(MapType, Direction); 2] =
    [(MapType::TO, Direction::ToDevice), (MapType::FROM, Direction::FromDevice)];

impl Construct {
    /// `has_byte_offsets` says whether the caller's compiler gives a section's offsets in bytes.
    ///
    /// # Safety
    /// Each of `arguments` must meet the preconditions of [`Construct::add_argument`], except that the `begin` of a
    /// `NON_CONTIG` item must point at the section descriptor that the compiler emitted with its `size`.
    #[inline(always)]
    pub unsafe fn update_data(
        &mut self,
        environment: &DataEnvironment,
        queue: &mut Queue,
        arguments: &Arguments,
        has_byte_offsets: impl Fn() -> bool,
    ) -> Result<()> {
        // SAFETY: `arguments` are valid, and OpenMP forbids unmapping data during its update.
        unsafe {
            if event::has_listeners() || queue.may_conflict() || !self.try_plan_plain_update(environment, arguments) {
                self.uploads.clear();
                self.downloads.clear();
                return self.update_items(environment, queue, arguments, has_byte_offsets);
            }
            if !self.uploads.is_empty() {
                queue.transfer_batch(Direction::ToDevice, &mut self.uploads)?;
            }
            if !self.downloads.is_empty() {
                queue.transfer_batch(Direction::FromDevice, &mut self.downloads)?;
            }
        }
        queue.complete_work()
    }

    /// Plans the common update, whose arguments each move one way and are contiguous, accessible, and inside an idle
    /// mapping without attached pointers. Returns false at any other argument.
    ///
    /// # Safety
    /// The names of `arguments` must stay loaded during the call.
    #[inline(always)]
    unsafe fn try_plan_plain_update(&mut self, environment: &DataEnvironment, arguments: &Arguments) -> bool {
        let table = environment.table.read();
        let mut table = self.lookup_cache.bind_table(&table);
        for index in 0..arguments.len() {
            let Argument { begin, size, kind, name, mapper, .. } = arguments.get(index);
            let (direction, batch) = match kind - MapType::PRESENT - MapType::TARGET_PARAM {
                MapType::TO => (Direction::ToDevice, &mut self.uploads),
                MapType::FROM => (Direction::FromDevice, &mut self.downloads),
                _ => return false,
            };
            let range = HostRange::new(HostAddr(begin), size as usize);
            // SAFETY: `name` stays loaded.
            let text = unsafe { name.borrow_first_field() };
            if range.is_empty() || mapper.is_some() || SectionSyntax::may_have_step(text) {
                return false;
            }
            let LookupResult::Inside(entry) = table.find_entry(range) else { return false };
            if entry.load_state().has_any(EntryState::BUSY | EntryState::HAS_ATTACHMENTS)
                || !self.access_cache.is_cached(range, get_host_access(direction))
            {
                return false;
            }
            let (device, allocation_id) = (entry.translate_address(range.begin), entry.block.get_allocation_id());
            batch.push(CopySegment::from_bytes(device, range.begin, range.len(), allocation_id, false));
        }
        true
    }

    /// # Safety
    /// `arguments` must meet the preconditions of [`Construct::update_data`].
    #[inline(never)]
    unsafe fn update_items(
        &mut self,
        environment: &DataEnvironment,
        queue: &mut Queue,
        arguments: &Arguments,
        has_byte_offsets: impl Fn() -> bool,
    ) -> Result<()> {
        for (index, argument) in arguments.iter().enumerate() {
            // SAFETY: `argument` is one of `arguments`, and each call gets the kind of item that it requires.
            unsafe {
                if argument.kind.contains(MapType::NON_CONTIG) {
                    self.update_section(environment, queue, arguments, index, &has_byte_offsets)
                        .map_err(|error| error.add_context(argument.name))?;
                } else if argument.kind.intersects(MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH) {
                    continue;
                } else if SectionSyntax::may_have_step(argument.name.borrow_first_field()) {
                    self.update_named_section(environment, queue, arguments.get(index), &has_byte_offsets)
                        .map_err(|error| error.add_context(argument.name))?;
                } else {
                    self.add_argument(argument, None)?;
                }
            }
        }
        while let Some(busy) = { self.plan_update(&environment.table.read(), environment)? } {
            (self.uploads, self.downloads, self.pending_events) = Default::default();
            environment.wait_for_entry(busy);
        }
        self.emit_events(environment);
        self.order_after_tasks(queue)?;
        // SAFETY: OpenMP forbids unmapping data during its update.
        unsafe {
            self.enqueue_transfers(queue, Direction::ToDevice)?;
            self.enqueue_transfers(queue, Direction::FromDevice)?;
        }
        self.limit_buffers();
        queue.complete_work()
    }

    /// Plans a copy of whatever part of each item is mapped. Stops at a busy mapping.
    #[inline]
    fn plan_update(&mut self, table: &PresentTable, environment: &DataEnvironment) -> Result<Option<EntryRef>> {
        for index in 0..self.items.len() {
            let item = self.items[index];
            if !item.kind.intersects(MapType::TO | MapType::FROM | MapType::PRESENT) {
                continue;
            }
            let found = table.find_entry(item.range);
            let is_present = match found {
                LookupResult::Inside(_) | LookupResult::ExtendedRange(_) => true,
                LookupResult::Overlapping(_) => self.is_span_of_members(index),
                LookupResult::NotFound => false,
            };
            if !is_present && item.must_be_present() && !environment.unified_memory.load(Relaxed) {
                return Err(make_not_present_error(item.name, item.range));
            }
            let mut copy = |entry: EntryRef| {
                let part = item.range.intersect(entry.host);
                for (_, direction) in
                    DIRECTIONS.into_iter().filter(|&(bit, _)| item.kind.contains(bit) && !part.is_empty())
                {
                    table.plan_copy(
                        direction.to_destination_and_source(&mut self.downloads, &mut self.uploads).0,
                        direction,
                        entry,
                        part,
                        false,
                    );
                    Self::record_copy_event(&mut self.pending_events, direction, item.name, entry, part);
                }
                Some(entry).filter(|entry| entry.load_state().is_busy())
            };
            let busy = match found {
                LookupResult::Inside(entry) => copy(entry),
                LookupResult::Overlapping(first) => table
                    .iter_entries_from(first.host.begin)
                    .take_while(|entry| entry.host.begin < item.range.end)
                    .find_map(copy),
                LookupResult::ExtendedRange(_) | LookupResult::NotFound => {
                    if event::has_listeners() {
                        self.pending_events.push(Event::Absent { name: item.name });
                    }
                    None
                }
            };
            if busy.is_some() {
                return Ok(busy);
            }
        }
        Ok(None)
    }
}
