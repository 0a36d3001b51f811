//! One mapping, and the word that holds its counts.

use crate::address::{DeviceAddr, HostAddr, HostRange};
use crate::device::Block;
use crate::event::MappedRange;
use crate::os::sync::atomic::AtomicU64;
use crate::source::{SourceLocation, VariableName};
use std::cell::UnsafeCell;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// Flags and two counts. OpenMP's reference count is their sum, but target regions are counted apart from data
/// constructs: `delete` then cannot free memory under a running kernel, and a forked child can drop the regions of
/// threads that it does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryState(pub u64);

impl EntryState {
    /// Some construct is moving the mapping's bytes with the table unlocked, and others must wait.
    pub const BUSY: u64 = 1;
    /// Busy, and not yet or no longer valid.
    pub const TRANSIENT: u64 = 1 << 1;
    /// An infinite count: a declare-target variable, or an association.
    pub const INFINITE_REF_COUNT: u64 = 1 << 2;
    pub const ASSOCIATED: u64 = 1 << 3;
    pub const HAS_ATTACHMENTS: u64 = 1 << 4;
    /// The table has an `ompx_hold` count for it.
    pub const HELD: u64 = 1 << 5;
    /// Scratch for whoever has the table's write lock.
    pub const MARK: u64 = 1 << 6;
    /// Made only to hold a pointer.
    pub const POINTER_STORAGE: u64 = 1 << 7;
    pub const REGION_REF_COUNT_UNIT: u64 = 1 << 8;
    pub const REGION_REF_COUNT_MASK: u64 = Self::DATA_REF_COUNT_UNIT - Self::REGION_REF_COUNT_UNIT;
    pub const DATA_REF_COUNT_UNIT: u64 = 1 << 32;
    /// A count that reaches this stays there, until `delete`.
    pub const DATA_REF_COUNT_MASK: u64 = !(Self::DATA_REF_COUNT_UNIT - 1);

    #[inline]
    pub fn has_any(self, bits: u64) -> bool {
        self.0 & bits != 0
    }

    #[inline]
    pub fn is_busy(self) -> bool {
        self.has_any(Self::BUSY)
    }

    #[inline]
    pub fn is_referenced(self) -> bool {
        self.has_any(Self::REGION_REF_COUNT_MASK | Self::DATA_REF_COUNT_MASK | Self::HELD | Self::INFINITE_REF_COUNT)
    }
}

/// What does not change during a mapping's life.
#[derive(Clone, Copy, Default)]
pub struct Mapping {
    pub host: HostRange,
    /// The base of the array or struct that `host` is part of. A pointer to it finds this mapping.
    pub base: HostAddr,
    pub block: Block,
    pub name: VariableName,
    pub location: SourceLocation,
}

impl Mapping {
    /// `host` may lie outside the mapping.
    #[inline]
    pub fn translate_address(&self, host: HostAddr) -> DeviceAddr {
        self.block.address + (host - self.host.begin)
    }

    pub fn get_mapped_range(&self, name: VariableName, host: HostRange) -> MappedRange {
        MappedRange { name, host, device: self.translate_address(host.begin) }
    }
}

/// One cache line, so that threads counting different mappings do not disturb each other.
#[repr(align(64))]
#[derive(Default)]
pub struct MapEntry {
    state: AtomicU64,
    mapping: UnsafeCell<Mapping>,
}

/// Entries are reused but never freed, so the state can always be read. The mapping can be read under the table's
/// lock, or by whoever counts it or made it busy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EntryRef(NonNull<MapEntry>);

// SAFETY: the state is atomic, and the mapping is written only while no one may read it.
unsafe impl Send for EntryRef {}
// SAFETY: shared references read only the atomic state, or a mapping that the table's lock or a count keeps constant.
unsafe impl Sync for EntryRef {}

impl EntryRef {
    pub fn allocate_entries(count: usize) -> impl DoubleEndedIterator<Item = EntryRef> {
        let entries: &[MapEntry] = Box::leak((0..count).map(|_| MapEntry::default()).collect());
        entries.iter().map(|entry| EntryRef(entry.into()))
    }

    #[inline]
    fn get_entry(self) -> &'static MapEntry {
        // SAFETY: entries are never freed.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    /// `self` must be in no table, and no reference to its previous mapping may be live.
    #[inline]
    pub unsafe fn set_mapping(self, mapping: Mapping, state: u64) {
        // SAFETY: nobody reads the mapping of an entry that is in no table.
        unsafe { *self.get_entry().mapping.get() = mapping };
        self.store_state(state);
    }

    #[inline]
    pub fn load_state(self) -> EntryState {
        EntryState(self.get_entry().state.load(Acquire))
    }

    /// Only for an entry that no other thread counts, which is what makes a plain store safe.
    #[inline]
    pub fn store_state(self, state: u64) {
        self.get_entry().state.store(state, Release);
    }

    /// Regions end without the table's lock, so every other change must be atomic. Returns the new state.
    #[inline]
    pub fn update_state(self, change: impl Fn(u64) -> u64) -> EntryState {
        let state = &self.get_entry().state;
        EntryState(change(state.try_update(AcqRel, Acquire, |old| Some(change(old))).unwrap_or_else(|old| old)))
    }

    #[inline]
    pub fn add_region(self) {
        self.get_entry().state.fetch_add(EntryState::REGION_REF_COUNT_UNIT, AcqRel);
    }

    /// Ends a region's reference unless it is the last one, for which the table must be locked.
    #[inline]
    pub fn try_end_region(self) -> bool {
        let lower =
            |old: u64| Some(old - EntryState::REGION_REF_COUNT_UNIT).filter(|&new| EntryState(new).is_referenced());
        self.get_entry().state.try_update(AcqRel, Acquire, lower).is_ok()
    }
}

impl Deref for EntryRef {
    type Target = Mapping;
    #[inline]
    fn deref(&self) -> &Mapping {
        // SAFETY: `set_mapping`, the only writer, requires that the entry is in no table and unreferenced.
        unsafe { &*self.get_entry().mapping.get() }
    }
}
