//! The mappings of one device, and the pointers attached inside them.

use super::address_map::AddressMap;
use super::entry::{EntryRef, EntryState, Mapping};
use super::shared_ranges::SharedRanges;
use crate::address::{DeviceAddr, Direction, HostAddr, HostRange, WORD_SIZE};
use crate::device::{CopySegment, TransferBatch};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
pub enum LookupResult {
    Inside(EntryRef),
    /// An empty range between a mapping and the base it was mapped from, as `p` is after `map(p[10:5])`.
    ExtendedRange(EntryRef),
    Overlapping(EntryRef),
    NotFound,
}

const CACHED_ENTRY_COUNT: usize = 128;

/// The entries that one thread's recent lookups found, by a hash of the address. A hit needs no search.
pub struct LookupCache {
    /// The address of the table that `entries` belong to.
    table_address: usize,
    entries: Box<[Option<EntryRef>; CACHED_ENTRY_COUNT]>,
}

impl Default for LookupCache {
    fn default() -> Self {
        Self { table_address: 0, entries: Box::new([None; _]) }
    }
}

impl LookupCache {
    /// Puts this cache in front of `table`, which must not move or be dropped while the cache lives.
    #[inline(always)]
    pub fn bind_table<'a>(&'a mut self, table: &'a PresentTable) -> CachedTable<'a> {
        if std::mem::replace(&mut self.table_address, std::ptr::from_ref(table).addr())
            != std::ptr::from_ref(table).addr()
        {
            self.entries.fill(None);
        }
        CachedTable { table, entries: &mut self.entries }
    }
}

pub struct CachedTable<'a> {
    table: &'a PresentTable,
    entries: &'a mut [Option<EntryRef>; CACHED_ENTRY_COUNT],
}

impl CachedTable<'_> {
    #[inline(always)]
    pub fn find_entry(&mut self, range: HostRange) -> LookupResult {
        let hash = range.begin.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - CACHED_ENTRY_COUNT.ilog2());
        // An entry belongs to one table for ever, and its state is 0 while it is free.
        match self.entries[hash] {
            Some(entry) if entry.host.contains(range) && entry.load_state().0 != 0 => LookupResult::Inside(entry),
            _ => Self::search_table(self.table, &mut self.entries[hash], range),
        }
    }

    #[inline(never)]
    fn search_table(table: &PresentTable, slot: &mut Option<EntryRef>, range: HostRange) -> LookupResult {
        let result = table.find_entry(range);
        if let LookupResult::Inside(entry) = result {
            *slot = Some(entry);
        }
        result
    }
}

#[derive(Default)]
pub struct PresentTable {
    entries: AddressMap<Option<EntryRef>>,
    free_entries: Vec<EntryRef>,
    /// By a pointer's host address: the value of its device copy.
    attachments: AddressMap<DeviceAddr>,
    /// The `ompx_hold` counts, by a mapping's first byte. `delete` leaves them alone.
    hold_counts: FxHashMap<HostAddr, u64>,
    pub shared_ranges: SharedRanges,
}

impl PresentTable {
    #[inline(always)]
    pub fn find_entry(&self, range: HostRange) -> LookupResult {
        let cursor = self.entries.seek_after(range.begin.0);
        let previous = self.entries.get_previous(cursor).and_then(|(_, entry)| entry);
        if let Some(entry) = previous
            && range.begin < entry.host.end
        {
            return if range.end <= entry.host.end {
                LookupResult::Inside(entry)
            } else {
                LookupResult::Overlapping(entry)
            };
        }
        match (previous, self.entries.get_next(cursor)) {
            (_, Some((begin, Some(next)))) if begin < range.end.0 => LookupResult::Overlapping(next),
            _ if !range.is_empty() => LookupResult::NotFound,
            (_, Some((_, Some(next)))) if next.base <= range.begin => LookupResult::ExtendedRange(next),
            (Some(previous), _) if range.begin <= previous.base => LookupResult::ExtendedRange(previous),
            _ => LookupResult::NotFound,
        }
    }

    /// The mappings that begin at `address` or above, in order.
    pub fn iter_entries_from(&self, address: HostAddr) -> impl Iterator<Item = EntryRef> {
        self.entries.iter_from(address.0).filter_map(|(_, entry)| entry)
    }

    /// The mapping must overlap no other.
    #[inline]
    pub fn insert(&mut self, mapping: Mapping, state: u64) -> EntryRef {
        if self.free_entries.is_empty() {
            self.free_entries.extend(EntryRef::allocate_entries(128).rev());
        }
        let entry = self.free_entries.pop().expect("just filled");
        // SAFETY: free entries are in no table.
        unsafe { entry.set_mapping(mapping, state) };
        self.entries.insert(mapping.host.begin.0, Some(entry));
        entry
    }

    #[inline]
    pub fn remove(&mut self, entry: EntryRef) {
        let HostRange { begin, end } = entry.host;
        if entry.load_state().has_any(EntryState::HAS_ATTACHMENTS) {
            self.attachments.remove(begin.0, end.0 - 1);
        }
        self.entries.remove_key(begin.0);
        entry.store_state(0);
        self.free_entries.push(entry);
    }

    pub fn get_attachment(&self, pointer: HostAddr) -> Option<DeviceAddr> {
        self.attachments.get(pointer.0)
    }

    /// The state of the entry that contains `pointer` must get `HAS_ATTACHMENTS` too.
    pub fn set_attachment(&mut self, pointer: HostAddr, value: DeviceAddr) {
        self.attachments.insert(pointer.0, value);
    }

    /// Adds `delta` to a mapping's `ompx_hold` count.
    #[cold]
    pub fn change_hold_count(&mut self, entry: EntryRef, delta: i64) {
        let count = self.hold_counts.remove(&entry.host.begin).unwrap_or(0).saturating_add_signed(delta);
        if count > 0 {
            self.hold_counts.insert(entry.host.begin, count);
        }
        entry.update_state(|state| if count > 0 { state | EntryState::HELD } else { state & !EntryState::HELD });
    }

    /// Plans a copy of `range`, which lies inside `entry`. Attached pointers keep their values on both sides.
    #[inline(always)]
    pub fn plan_copy(
        &self,
        batch: &mut TransferBatch,
        direction: Direction,
        entry: EntryRef,
        range: HostRange,
        is_new_entry: bool,
    ) {
        if entry.load_state().has_any(EntryState::HAS_ATTACHMENTS) {
            self.plan_around_pointers(batch, direction, entry, range, is_new_entry);
        } else {
            batch.push(CopySegment::from_bytes(
                entry.translate_address(range.begin),
                range.begin,
                range.len(),
                entry.block.get_allocation_id(),
                is_new_entry,
            ));
        }
    }

    #[inline(never)]
    fn plan_around_pointers(
        &self,
        batch: &mut TransferBatch,
        direction: Direction,
        entry: EntryRef,
        range: HostRange,
        is_new_entry: bool,
    ) {
        let allocation_id = entry.block.get_allocation_id();
        let bytes = |from: HostAddr, to: HostAddr| {
            CopySegment::from_bytes(entry.translate_address(from), from, to - from, allocation_id, is_new_entry)
        };
        let mut next = range.begin;
        let first = range.begin.0.saturating_sub(WORD_SIZE - 1).max(entry.host.begin.0);
        for (pointer, value) in self.attachments.iter_from(first).take_while(|&(pointer, _)| pointer < range.end.0) {
            let pointer = HostAddr(pointer);
            if next < pointer {
                batch.push(bytes(next, pointer));
            }
            // Writing the value again closes the gap, so that a GPU gets the whole range in one copy.
            if direction == Direction::ToDevice {
                batch.push(CopySegment::from_word(
                    entry.translate_address(pointer),
                    value.0,
                    allocation_id,
                    is_new_entry,
                ));
            }
            next = pointer + WORD_SIZE;
        }
        if next < range.end {
            batch.push(bytes(next, range.end));
        }
    }

    /// Plans the copies of several parts of mappings. A mapper lists an array's elements one by one, between their
    /// pointees, so parts with pointers in them are merged before their pointers are looked up.
    #[inline]
    pub fn plan_copies(
        &self,
        batch: &mut TransferBatch,
        direction: Direction,
        parts: impl Iterator<Item = (EntryRef, HostRange, bool)>,
    ) {
        let mut merged = None::<(EntryRef, HostRange, bool)>;
        for (entry, part, is_new_entry) in parts {
            match &mut merged {
                Some((same, range, _)) if *same == entry && (range.begin..=range.end).contains(&part.begin) => {
                    range.end = range.end.max(part.end);
                }
                _ if !entry.load_state().has_any(EntryState::HAS_ATTACHMENTS) => {
                    self.plan_copy(batch, direction, entry, part, is_new_entry)
                }
                _ => {
                    if let Some((entry, range, is_new_entry)) = merged.replace((entry, part, is_new_entry)) {
                        self.plan_around_pointers(batch, direction, entry, range, is_new_entry);
                    }
                }
            }
        }
        if let Some((entry, range, is_new_entry)) = merged {
            self.plan_around_pointers(batch, direction, entry, range, is_new_entry);
        }
    }

    /// In a forked child: undoes what the parent's other threads had in progress. Their device memory is lost.
    pub fn discard_running_constructs(&mut self) {
        let in_use =
            |entry: &EntryRef| entry.load_state().has_any(EntryState::BUSY | EntryState::REGION_REF_COUNT_MASK);
        for entry in self.iter_entries_from(HostAddr(0)).filter(in_use).collect::<Vec<_>>() {
            let state = entry.update_state(|state| state & !(EntryState::BUSY | EntryState::REGION_REF_COUNT_MASK));
            if state.has_any(EntryState::TRANSIENT) || !state.is_referenced() {
                self.hold_counts.remove(&entry.host.begin);
                self.remove(entry);
            }
        }
    }
}
