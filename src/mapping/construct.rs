//! One construct's list items, decoded, and the buffers that planning fills. It is reused, so nothing is allocated.

use super::entry::EntryRef;
use super::table::LookupCache;
use crate::abi::MapType;
use crate::address::{DeviceAddr, HostAddr, HostRange};
use crate::device::{AllocationRequest, Block, TransferBatch};
use crate::event::Event;
use crate::os::page_access::AccessCache;
use crate::source::{SourceLocation, VariableName};
use smallvec::SmallVec;

pub(super) const NO_INDEX: u32 = u32::MAX;
/// Buffers with room for more items or copies than this, about 15 MB in all, are not kept for the next construct.
pub(super) const MAX_RETAINED_CAPACITY: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct MapItem {
    pub range: HostRange,
    pub base: HostAddr,
    pub kind: MapType,
    pub name: VariableName,
    pub entry: Option<EntryRef>,
    /// While the item is absent: its index in `Construct::pending_mappings`.
    pub pending_index: u32,
    /// The index under which [`Construct::iter_outputs`] yields the translated base, or `NO_INDEX`.
    pub output: u32,
    /// It is only looked up, and neither creates nor counts a mapping.
    pub is_lookup_only: bool,
    /// It is no list item, but holds one's base pointer or spans several; see [`Construct::mark_pointer_storage`].
    pub is_pointer_storage: bool,
    /// This construct created its mapping.
    pub is_new_entry: bool,
}

impl MapItem {
    #[inline]
    pub fn new(range: HostRange, base: HostAddr, kind: MapType, name: VariableName, output: u32) -> Self {
        Self {
            range,
            base,
            kind,
            name,
            entry: None,
            pending_index: NO_INDEX,
            output,
            is_lookup_only: false,
            is_pointer_storage: false,
            is_new_entry: false,
        }
    }

    /// Whether it is an error for the item to be absent. A Fortran array of size zero has no storage to be present.
    #[inline]
    pub fn must_be_present(&self) -> bool {
        // SAFETY: `add_argument` requires the name to stay valid until the construct ends.
        self.kind.contains(MapType::PRESENT) && !(self.range.is_empty() && unsafe { self.name.is_from_fortran() })
    }

    /// The mapping, and the bytes of the item that it holds: for an implicit item that may be only a part.
    #[inline]
    pub fn get_mapped_part(&self) -> Option<(EntryRef, HostRange)> {
        let entry = self.entry?;
        Some((entry, self.range.intersect(entry.host))).filter(|(_, part)| !part.is_empty())
    }
}

/// A pointer to attach. Both ends are indexes of items.
#[derive(Clone, Copy)]
pub(super) struct PointerAttachment {
    /// The pointer, or a Fortran descriptor that begins with one.
    pub base_pointer: u32,
    pub pointee: u32,
    /// Attach even if neither end is newly mapped.
    pub always: bool,
}

/// Absent host bytes that need a mapping.
#[derive(Clone, Copy)]
pub(super) struct PendingMapping {
    pub range: HostRange,
    pub base: HostAddr,
    pub name: VariableName,
    pub is_pointer_storage: bool,
    pub align: u32,
    /// Its index in `Construct::groups`.
    pub group: u32,
}

#[derive(Default)]
pub struct Construct {
    pub location: SourceLocation,
    /// It is `target exit data`, or the end of `target data`.
    pub(super) is_exit: bool,
    /// Some pointee that is mapped through its pointer begins elsewhere than at the pointer's value.
    pub(super) has_offset_pointee: bool,
    /// The caller's own requests, which [`Construct::map_items`] allocates together with the mappings'.
    pub requests: Vec<AllocationRequest>,
    pub uploads: TransferBatch,
    pub downloads: TransferBatch,
    pub(super) lookup_cache: LookupCache,
    pub(super) access_cache: AccessCache,
    pub(super) items: Vec<MapItem>,
    pub(super) attachments: Vec<PointerAttachment>,
    pub(super) pending_mappings: Vec<PendingMapping>,
    pub(super) order: Vec<(HostAddr, u32)>,
    /// `pending_mappings` with the overlaps merged: one for each new mapping.
    pub(super) groups: Vec<PendingMapping>,
    /// The mappings that this construct is creating or removing.
    pub(super) transient: Vec<EntryRef>,
    /// Other mappings that it has made busy, to attach pointers in them.
    pub(super) patched: Vec<EntryRef>,
    /// The mappings whose reference counts it has incremented.
    pub(super) counted: Vec<EntryRef>,
    pub(super) freed: Vec<Block>,
    /// The union of the items' types, to skip passes that have nothing to do.
    pub(super) kinds: MapType,
    /// Events that wait for the table to be unlocked.
    pub(super) pending_events: Vec<Event<'static>>,
}

impl Construct {
    #[inline]
    pub fn begin_construct(&mut self, location: SourceLocation) {
        (self.location, self.kinds, self.is_exit) = (location, MapType::empty(), false);
        self.has_offset_pointee = false;
        self.items.clear();
        self.attachments.clear();
        self.requests.clear();
    }

    /// Call this when the construct is over. Its outputs stay available.
    #[inline(always)]
    pub(super) fn limit_buffers(&mut self) {
        if self.items.capacity() > MAX_RETAINED_CAPACITY {
            self.shrink_buffers();
        }
    }

    #[cold]
    fn shrink_buffers(&mut self) {
        self.items.retain(|item| item.output != NO_INDEX);
        self.items.shrink_to_fit();
        (self.attachments, self.pending_mappings, self.order, self.groups, self.requests) = Default::default();
        [&mut self.transient, &mut self.patched, &mut self.counted].into_iter().for_each(Vec::shrink_to_fit);
        self.freed.shrink_to_fit();
        self.pending_events.shrink_to_fit();
    }

    /// Call this before adding the items of a construct that will [`Construct::exit_data`].
    #[inline]
    pub fn expect_exit(&mut self) {
        self.is_exit = true;
    }

    /// After `map_items`: each output's address on the device. An unmapped pointer keeps its host value.
    #[inline]
    pub fn iter_outputs(&self) -> impl Iterator<Item = (usize, usize)> {
        self.items.iter().filter(|item| item.output != NO_INDEX).map(|item| {
            let address = match item.entry {
                Some(entry) => entry.translate_address(item.base).0,
                None if item.kind.contains(MapType::NULLIFY) => item.base - item.range.begin,
                None => item.base.0,
            };
            (item.output as usize, address)
        })
    }

    /// After `map_items`: the captures among these host bytes whose targets are mapped, as ascending offsets with their
    /// device values.
    pub fn collect_attached_values(&self, begin: HostAddr, size: usize) -> SmallVec<(usize, DeviceAddr), 16> {
        let get_value = |attachment: &PointerAttachment| {
            let (base_pointer, pointee) =
                (&self.items[attachment.base_pointer as usize], &self.items[attachment.pointee as usize]);
            let entry = pointee
                .entry
                .filter(|_| pointee.is_lookup_only && HostRange::new(begin, size).contains(base_pointer.range))?;
            Some((base_pointer.range.begin - begin, entry.translate_address(pointee.base)))
        };
        let mut values: SmallVec<_, _> = self.attachments.iter().filter_map(get_value).collect();
        values.sort_unstable();
        values
    }

    pub fn has_attachments(&self) -> bool {
        !self.attachments.is_empty()
    }
}
