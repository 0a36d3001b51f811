//! The start of a target region or of a data construct.

use super::DataEnvironment;
use super::construct::{Construct, MapItem, NO_INDEX, PendingMapping};
use super::entry::{EntryRef, EntryState, Mapping};
use super::messages::{make_not_present_error, make_null_pointer_error, make_overlap_error};
use super::table::{LookupResult, PresentTable};
use crate::abi::MapType;
use crate::address::{Direction, PAGE_SIZE};
use crate::device::{AllocationRequest, Queue};
use crate::error::{Error, ErrorKind, Result};
use crate::event::{self, Event};
use crate::os::sync::WriteGuard;
use std::sync::atomic::Ordering::Relaxed;

/// A construct with more items than this does not use the lookup cache.
const MAX_CACHED_LOOKUPS: usize = 128;

/// Which of a mapping's reference counts a construct increments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// A target region, whose end is [`Construct::end_region`].
    Region,
    /// A data construct, whose end is another construct.
    Data,
}

/// The alignment that an item's device copy must keep, since the ABI does not give its type's: whatever its address
/// has, and what a kernel may assume of its base.
#[inline]
fn get_required_alignment(item: &MapItem) -> u32 {
    let get_alignment = |address: usize| 1u32 << (address | PAGE_SIZE).trailing_zeros();
    let max_base_alignment = if item.range.len() >= 4 * PAGE_SIZE { PAGE_SIZE as u32 } else { 64 };
    get_alignment(item.range.begin.0).max(get_alignment(item.base.0).min(max_base_alignment))
}

impl Construct {
    /// Creates and counts the mappings, and plans `uploads`. Once those complete, call `publish_mappings`.
    #[inline(always)]
    pub fn map_items(&mut self, environment: &DataEnvironment, scope: Scope) -> Result<()> {
        if self.items.is_empty() && self.requests.is_empty() {
            Ok(())
        } else {
            self.map_and_allocate(environment, scope)
        }
    }

    #[inline(never)]
    fn map_and_allocate(&mut self, environment: &DataEnvironment, scope: Scope) -> Result<()> {
        let caller_request_count = self.requests.len();
        if !self.items.is_empty() {
            if self.has_offset_pointee {
                self.add_pointee_spans(scope);
            }
            if self.kinds.contains(MapType::CLOSE) && environment.unified_memory.load(Relaxed) {
                self.drop_redundant_close_modifiers(environment);
            }
            self.plan_mappings(environment, scope, caller_request_count)?;
            self.emit_events(environment);
        }
        if self.requests[..caller_request_count].iter().any(|request| !request.block.is_allocated()) {
            environment
                .device
                .allocate_blocks(&mut self.requests)
                .map_err(|e| self.add_allocation_context(e, environment, caller_request_count))?;
        }
        Ok(())
    }

    /// `target enter data`, and the start of `target data`.
    pub fn enter_data(&mut self, environment: &DataEnvironment, queue: &mut Queue) -> Result<()> {
        self.mark_pointer_storage();
        self.map_items(environment, Scope::Data)?;
        self.order_after_tasks(queue)?;
        // SAFETY: the mappings are counted.
        unsafe { self.enqueue_transfers(queue, Direction::ToDevice) }?;
        queue.complete_work()?;
        self.publish_mappings(Scope::Data);
        if environment.unified_memory.load(Relaxed) {
            self.count_shared_ranges(environment);
        }
        self.limit_buffers();
        Ok(())
    }

    /// Whether this construct keeps some mapping busy.
    #[inline]
    pub fn has_unpublished(&self) -> bool {
        !self.transient.is_empty() || !self.patched.is_empty()
    }

    /// Lets other threads use the mappings, once their uploads have passed `Queue::complete_work`.
    #[inline]
    pub fn publish_mappings(&mut self, scope: Scope) {
        if scope == Scope::Region {
            self.counted.extend_from_slice(&self.transient);
        }
        self.transient
            .drain(..)
            .for_each(|entry| entry.store_state(entry.load_state().0 & !(EntryState::BUSY | EntryState::TRANSIENT)));
        self.patched.drain(..).for_each(|entry| _ = entry.update_state(|state| state & !EntryState::BUSY));
    }

    #[inline(always)]
    fn plan_mappings(
        &mut self,
        environment: &DataEnvironment,
        scope: Scope,
        caller_request_count: usize,
    ) -> Result<()> {
        let is_unified = environment.unified_memory.load(Relaxed);
        let mut upgraded = None;
        if scope == Scope::Region {
            // A region whose data is present shares the table, so that threads launch concurrently.
            let table = environment.table.read();
            self.pending_mappings.clear();
            let resolved_count = self.resolve_present_items(&table);
            if resolved_count == self.items.len() || self.resolve_items(&table, resolved_count, is_unified)?.is_none() {
                if self.pending_mappings.is_empty()
                    && !self
                        .attachments
                        .iter()
                        .any(|attachment| self.get_attachment_update(&table, attachment, is_unified).is_some())
                {
                    self.increment_region_counts();
                    if event::has_listeners() {
                        self.record_mapping_events();
                    }
                    self.plan_uploads(&table);
                    return Ok(());
                }
                upgraded = table.upgrade();
            }
        }
        self.plan_exclusively(environment, scope, caller_request_count, upgraded)
    }

    /// Plans under the write lock. If that is `upgraded`, the items are already resolved.
    #[inline(never)]
    fn plan_exclusively<'a>(
        &mut self,
        environment: &'a DataEnvironment,
        scope: Scope,
        caller_request_count: usize,
        mut upgraded: Option<WriteGuard<'a, PresentTable>>,
    ) -> Result<()> {
        let is_unified = environment.unified_memory.load(Relaxed);
        loop {
            let mut table = match upgraded.take() {
                Some(table) => table,
                None => {
                    let table = environment.table.write();
                    if let Some(busy) = self.resolve_items(&table, 0, is_unified)? {
                        drop(table);
                        environment.wait_for_entry(busy);
                        continue;
                    }
                    table
                }
            };
            self.merge_pending_mappings();
            // Memory comes first, so that running out of it leaves the table as it was. If the driver has to be
            // asked, the table is unlocked meanwhile, and the plan is made again.
            if !self.request_memory(scope, caller_request_count) {
                drop(table);
                environment
                    .device
                    .release_blocks(self.requests.iter_mut().map(|request| std::mem::take(&mut request.block)))?;
                self.requests.truncate(caller_request_count);
                continue;
            }
            if !self.groups.is_empty() && !environment.device.allocate_cached(&mut self.requests) {
                drop(table);
                self.validate_pending_items()?;
                environment
                    .device
                    .allocate_blocks(&mut self.requests)
                    .map_err(|e| self.add_allocation_context(e, environment, caller_request_count))?;
                continue;
            }
            self.create_entries(&mut table, scope, caller_request_count);
            match scope {
                Scope::Region => self.increment_region_counts(),
                Scope::Data => self.increment_data_counts(&mut table),
            }
            if event::has_listeners() {
                self.record_mapping_events();
            }
            self.attach_pointers(&mut table, is_unified);
            self.plan_uploads(&table);
            return Ok(());
        }
    }

    /// Resolves the leading items that need nothing but a lookup, and returns their number.
    #[inline(always)]
    fn resolve_present_items(&mut self, table: &PresentTable) -> usize {
        // The components of a mapper would only evict each other.
        if self.items.len() > MAX_CACHED_LOOKUPS {
            return 0;
        }
        let mut table = self.lookup_cache.bind_table(table);
        for (index, item) in self.items.iter_mut().enumerate() {
            match table.find_entry(item.range) {
                LookupResult::Inside(entry) if !entry.load_state().is_busy() => item.entry = Some(entry),
                LookupResult::NotFound if item.is_lookup_only && !item.kind.contains(MapType::PRESENT) => {}
                _ => return index,
            }
        }
        self.items.len()
    }

    /// Finds the mapping of each item from index `first` on, or records that it needs one. Changes nothing, and stops at
    /// a busy mapping.
    #[inline]
    fn resolve_items(&mut self, table: &PresentTable, first: usize, is_unified: bool) -> Result<Option<EntryRef>> {
        self.pending_mappings.clear();
        // Members and a mapper's components lie inside a recent item, which saves most searches.
        let (mut enclosing, mut recent) = (usize::MAX, None::<EntryRef>);
        for item in &mut self.items[first..] {
            (item.entry, item.pending_index) = (None, NO_INDEX);
            if let Some(entry) = recent.filter(|entry| entry.host.contains(item.range)) {
                item.entry = Some(entry);
                continue;
            }
            let candidates = [enclosing, self.pending_mappings.len().wrapping_sub(1)];
            let contains_item = |index: &usize| {
                self.pending_mappings.get(*index).is_some_and(|pending| pending.range.contains(item.range))
            };
            if let Some(index) =
                candidates.into_iter().find(contains_item).filter(|_| !item.kind.contains(MapType::PRESENT))
            {
                (item.pending_index, enclosing) = (index as u32, index);
                let pending = &mut self.pending_mappings[index];
                pending.align = pending.align.max(get_required_alignment(item));
                continue;
            }
            let entry = match table.find_entry(item.range) {
                LookupResult::Inside(entry) | LookupResult::ExtendedRange(entry) => entry,
                LookupResult::Overlapping(entry) if entry.load_state().is_busy() => entry,
                // Of a variable that is mapped implicitly, only the part that is already present counts.
                LookupResult::Overlapping(entry) if item.is_lookup_only || item.kind.contains(MapType::IMPLICIT) => {
                    entry
                }
                LookupResult::Overlapping(entry) => return Err(make_overlap_error(item, entry)),
                LookupResult::NotFound if is_unified && !item.kind.contains(MapType::CLOSE) => continue,
                LookupResult::NotFound if item.must_be_present() => {
                    return Err(make_not_present_error(item.name, item.range));
                }
                LookupResult::NotFound if item.is_lookup_only || item.range.is_empty() => continue,
                LookupResult::NotFound if item.range.begin.0 < PAGE_SIZE => {
                    match item.kind.intersects(MapType::TO | MapType::FROM) {
                        true => return Err(make_null_pointer_error(item.name, item.range)),
                        false => continue,
                    }
                }
                LookupResult::NotFound => {
                    item.pending_index = self.pending_mappings.len() as u32;
                    let MapItem { range, base, name, is_pointer_storage, .. } = *item;
                    self.pending_mappings.push(PendingMapping {
                        range,
                        base,
                        name,
                        is_pointer_storage,
                        align: get_required_alignment(item),
                        group: NO_INDEX,
                    });
                    continue;
                }
            };
            if entry.load_state().is_busy() {
                return Ok(Some(entry));
            }
            item.entry = Some(entry);
            if !item.kind.contains(MapType::PTR_AND_OBJ) {
                recent = Some(entry);
            }
        }
        Ok(None)
    }

    /// Merges the absent ranges that overlap.
    fn merge_pending_mappings(&mut self) {
        self.groups.clear();
        self.order.clear();
        self.order.extend(self.pending_mappings.iter().zip(0..).map(|(pending, index)| (pending.range.begin, index)));
        // The merging sort is linear on the long runs that a mapper yields, but allocates.
        if self.order.len() > 200 {
            self.order.sort()
        } else {
            self.order.sort_unstable()
        }
        for &(_, index) in &self.order {
            let pending = &mut self.pending_mappings[index as usize];
            match self.groups.last_mut() {
                Some(group) if pending.range.begin < group.range.end => {
                    group.range.end = group.range.end.max(pending.range.end);
                    group.is_pointer_storage &= pending.is_pointer_storage;
                    (group.base, group.align) = (group.base.min(pending.base), group.align.max(pending.align));
                }
                _ => self.groups.push(*pending),
            }
            pending.group = self.groups.len() as u32 - 1;
        }
    }

    /// Lists the memory that the groups need. Returns false if an earlier attempt listed something else.
    fn request_memory(&mut self, scope: Scope, caller_request_count: usize) -> bool {
        let request = |group: &PendingMapping| {
            let request =
                AllocationRequest::with_host_alignment(group.range.begin.0, group.range.len(), group.align as usize);
            if scope == Scope::Data { request.with_independent_lifetime() } else { request }
        };
        let earlier = &self.requests[caller_request_count..];
        if earlier.is_empty() {
            self.requests.extend(self.groups.iter().map(request));
            return true;
        }
        earlier.len() == self.groups.len()
            && earlier.iter().zip(&self.groups).all(|(a, b)| a.has_same_layout(&request(b)))
    }

    fn create_entries(&mut self, table: &mut PresentTable, scope: Scope, caller_request_count: usize) {
        if self.groups.is_empty() {
            return;
        }
        let state = EntryState::BUSY
            | EntryState::TRANSIENT
            | if scope == Scope::Region { EntryState::REGION_REF_COUNT_UNIT } else { EntryState::DATA_REF_COUNT_UNIT };
        for (group, request) in self.groups.iter().zip(&self.requests[caller_request_count..]) {
            let PendingMapping { range: host, base, name, is_pointer_storage, .. } = *group;
            let state = if is_pointer_storage { state | EntryState::POINTER_STORAGE } else { state };
            self.transient
                .push(table.insert(Mapping { host, base, block: request.block, name, location: self.location }, state));
        }
        for item in &mut self.items {
            if let Some(pending) = self.pending_mappings.get(item.pending_index as usize) {
                (item.entry, item.is_new_entry) = (Some(self.transient[pending.group as usize]), true);
            } else if !item.entry.is_some_and(|entry| entry.host.contains(item.range))
                && (item.is_lookup_only || item.range.is_empty() || item.entry.is_none())
                && let LookupResult::Inside(entry)
                | LookupResult::ExtendedRange(entry)
                | LookupResult::Overlapping(entry) = table.find_entry(item.range)
                && self.transient.binary_search_by_key(&entry.host.begin, |own| own.host.begin).is_ok()
            {
                // An item that creates nothing itself may refer to what a later one created.
                (item.entry, item.is_new_entry) = (Some(entry), true);
            }
        }
    }

    #[inline(always)]
    fn increment_region_counts(&mut self) {
        // Counting a mapping twice is harmless, so only the repeats that members and pointees cause are skipped.
        let mut recent_entries = [None; 2];
        for item in &self.items {
            if let Some(entry) = item.entry
                && !(item.is_new_entry
                    || item.is_lookup_only
                    || entry.load_state().has_any(EntryState::INFINITE_REF_COUNT))
                && item.entry != recent_entries[0]
                && item.entry != recent_entries[1]
            {
                recent_entries = [item.entry, recent_entries[0]];
                entry.add_region();
                self.counted.push(entry);
            }
        }
    }

    fn increment_data_counts(&mut self, table: &mut PresentTable) {
        for item in self.items.iter().filter(|item| item.counts_in_data_construct()) {
            let holds = item.kind.contains(MapType::HOLD);
            let Some(entry) = item.entry.filter(|_| holds || !item.is_new_entry) else { continue };
            if entry.load_state().has_any(EntryState::MARK | EntryState::INFINITE_REF_COUNT) {
                item.change_association_hold(table, 1);
                continue;
            }
            entry.update_state(|state| match (holds, item.is_new_entry) {
                (true, true) => state - EntryState::DATA_REF_COUNT_UNIT,
                (false, _) if state < EntryState::DATA_REF_COUNT_MASK => state + EntryState::DATA_REF_COUNT_UNIT,
                _ => state,
            } | EntryState::MARK);
            if holds {
                table.change_hold_count(entry, 1);
            }
            self.counted.push(entry);
        }
        self.counted.drain(..).for_each(|entry| _ = entry.update_state(|state| state & !EntryState::MARK));
    }

    #[inline(always)]
    fn plan_uploads(&mut self, table: &PresentTable) {
        if !self.transient.is_empty() || self.kinds.contains(MapType::ALWAYS) {
            self.plan_required_uploads(table);
        }
    }

    #[inline(never)]
    fn plan_required_uploads(&mut self, table: &PresentTable) {
        self.plan_copies(table, Direction::ToDevice, |item, _| {
            item.is_new_entry || item.kind.contains(MapType::ALWAYS)
        });
    }

    #[cold]
    fn record_mapping_events(&mut self) {
        self.pending_events.extend(self.list_transient_ranges().map(Event::Mapped));
        let existing = self.items.iter().filter(|item| !item.is_lookup_only && !item.is_new_entry);
        self.pending_events.extend(existing.map(|item| match item.entry {
            Some(entry) => Event::AlreadyMapped(entry.get_mapped_range(item.name, item.range)),
            None => Event::Absent { name: item.name },
        }));
    }

    /// Adds the purpose of the failed request, and the largest mappings, to an out-of-memory error.
    #[cold]
    fn add_allocation_context(
        &self,
        error: Error,
        environment: &DataEnvironment,
        caller_request_count: usize,
    ) -> Error {
        let failed = self.requests.iter().position(|request| !request.block.is_allocated());
        let (ErrorKind::OutOfMemory, Some(failed)) = (error.kind(), failed) else { return error };
        let purpose = match failed.checked_sub(caller_request_count) {
            Some(group) => self.groups[group].name.to_string(),
            None => "the region's private copies and scratch".into(),
        };
        environment.make_out_of_memory_error(error, self.requests[failed].size, &purpose)
    }
}

impl MapItem {
    /// An association has no count, but `ompx_hold` keeps it from being undone.
    #[inline]
    pub(super) fn change_association_hold(&self, table: &mut PresentTable, delta: i64) {
        if self.kind.contains(MapType::HOLD)
            && let Some(entry) = self.entry.filter(|entry| entry.load_state().has_any(EntryState::ASSOCIATED))
        {
            table.change_hold_count(entry, delta);
        }
    }

    /// `use_device_ptr` is only a lookup. It must not count, or its end could release what was mapped inside the construct.
    #[inline]
    pub(super) fn counts_in_data_construct(&self) -> bool {
        let is_lookup_only =
            self.is_lookup_only || (self.range.is_empty() && self.kind.contains(MapType::RETURN_PARAM));
        !is_lookup_only
            && (!self.is_pointer_storage
                || self.entry.is_some_and(|entry| entry.load_state().has_any(EntryState::POINTER_STORAGE)))
    }
}
