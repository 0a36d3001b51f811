//! What the API routines and the loader ask of the table.

use super::DataEnvironment;
use super::entry::{EntryRef, EntryState, Mapping};
use super::table::{LookupResult, PresentTable};
use crate::address::{DeviceAddr, HostAddr, HostRange};
use crate::device::Block;
use crate::error::{Error, Result};
use crate::event::{self, Event, MappedRange};
use crate::os::sync::WriteGuard;
use crate::source::SourceLocation;
use std::fmt::Write;

/// One line of a dump of the table.
pub struct MappingInfo {
    pub data: MappedRange,
    pub location: SourceLocation,
    /// `None` for an infinite count.
    pub references: Option<u64>,
    /// One of `references` is an `ompx_hold`.
    pub is_held: bool,
    pub base: HostAddr,
}

fn get_mapping_info(entry: EntryRef) -> MappingInfo {
    let state = entry.load_state();
    let is_held = state.has_any(EntryState::HELD);
    let count = state.0 / EntryState::DATA_REF_COUNT_UNIT
        + (state.0 & EntryState::REGION_REF_COUNT_MASK) / EntryState::REGION_REF_COUNT_UNIT
        + u64::from(is_held);
    let references = (!state.has_any(EntryState::INFINITE_REF_COUNT)).then_some(count);
    let data = entry.get_mapped_range(entry.name, entry.host);
    MappingInfo { data, location: entry.location, references, is_held, base: entry.base }
}

fn make_permanent_mapping(MappedRange { name, host, device }: MappedRange) -> Mapping {
    Mapping { host, base: host.begin, block: Block::from_external(device), name, location: SourceLocation::default() }
}

impl DataEnvironment {
    /// The device address of the byte at `host`, if it is mapped.
    #[inline]
    pub fn translate_address(&self, host: HostAddr) -> Option<DeviceAddr> {
        loop {
            let table = self.table.read();
            let LookupResult::Inside(entry) = table.find_entry(HostRange::new(host, 0)) else { return None };
            if !entry.load_state().has_any(EntryState::TRANSIENT) {
                return Some(entry.translate_address(host));
            }
            drop(table);
            self.wait_for_entry(entry);
        }
    }

    /// Locks the table once the mapping that `range` overlaps, if any, is not busy.
    fn lock_when_idle(&self, range: HostRange) -> (WriteGuard<'_, PresentTable>, Option<EntryRef>) {
        loop {
            let table = self.table.write();
            let (LookupResult::Inside(entry) | LookupResult::Overlapping(entry)) = table.find_entry(range) else {
                return (table, None);
            };
            if !entry.load_state().is_busy() {
                return (table, Some(entry));
            }
            drop(table);
            self.wait_for_entry(entry);
        }
    }

    /// Maps a declare-target variable. If two libraries list the same one, the first keeps it.
    pub fn add_variable(&self, variable: MappedRange) {
        if let (mut table, None) = self.lock_when_idle(variable.host) {
            table.insert(make_permanent_mapping(variable), EntryState::INFINITE_REF_COUNT);
        }
    }

    pub fn remove_variable(&self, variable: MappedRange) {
        if let (mut table, Some(entry)) = self.lock_when_idle(variable.host)
            && entry.block.address == variable.device
        {
            table.remove(entry);
        }
    }

    pub fn associate_pointer(&self, data: MappedRange) -> Result<()> {
        match self.lock_when_idle(data.host) {
            (mut table, None) => {
                _ = table.insert(make_permanent_mapping(data), EntryState::INFINITE_REF_COUNT | EntryState::ASSOCIATED)
            }
            (_, Some(entry)) if (entry.host, entry.block.address) == (data.host, data.device) => return Ok(()),
            (_, Some(entry)) => bail!("{} overlaps the mapping of {} {}", data.host, entry.name, entry.host),
        }
        event::emit_event(self.device.number, || Event::Associated(data));
        Ok(())
    }

    pub fn disassociate_pointer(&self, host: HostAddr) -> Result<()> {
        let (mut table, entry) = self.lock_when_idle(HostRange::new(host, 0));
        let Some(entry) =
            entry.filter(|entry| entry.host.begin == host && entry.load_state().has_any(EntryState::ASSOCIATED))
        else {
            bail!("{host} is not a pointer that omp_target_associate_ptr associated");
        };
        if entry.load_state().has_any(EntryState::HELD) {
            bail!("{host} is held by a construct with the 'ompx_hold' modifier");
        }
        let data = entry.get_mapped_range(entry.name, entry.host);
        table.remove(entry);
        drop(table);
        event::emit_event(self.device.number, || Event::Disassociated(data));
        Ok(())
    }

    /// Drops the mappings in `range` that data constructs made, without copying them back.
    pub fn unmap_within(&self, range: &HostRange) -> Result<()> {
        let mut table = self.table.write();
        let is_idle = |entry: &EntryRef| {
            !entry.load_state().has_any(
                EntryState::INFINITE_REF_COUNT
                    | EntryState::BUSY
                    | EntryState::REGION_REF_COUNT_MASK
                    | EntryState::HELD,
            )
        };
        let entries: Vec<_> = table
            .iter_entries_from(range.begin)
            .take_while(|entry| entry.host.begin < range.end)
            .filter(is_idle)
            .collect();
        let mappings: Vec<Mapping> = entries.iter().map(|entry| **entry).collect();
        entries.into_iter().rev().for_each(|entry| table.remove(entry));
        drop(table);
        mappings.iter().for_each(|mapping| {
            event::emit_event(self.device.number, || {
                Event::Unmapping(mapping.get_mapped_range(mapping.name, mapping.host))
            })
        });
        self.device.release_blocks(mappings.iter().map(|mapping| mapping.block))
    }

    pub fn list_mappings(&self) -> Vec<MappingInfo> {
        self.table.read().iter_entries_from(HostAddr(0)).map(get_mapping_info).collect()
    }

    pub fn find_mapping(&self, host: HostRange) -> Option<MappingInfo> {
        match self.table.read().find_entry(host) {
            LookupResult::Inside(entry) | LookupResult::ExtendedRange(entry) | LookupResult::Overlapping(entry) => {
                Some(get_mapping_info(entry))
            }
            LookupResult::NotFound => None,
        }
    }

    /// Adds to a failed allocation's error what it was for, and the largest mappings that hold the memory.
    #[cold]
    pub fn make_out_of_memory_error(&self, error: Error, size: usize, purpose: &str) -> Error {
        let mut live = self.list_mappings();
        live.sort_unstable_by_key(|info| std::cmp::Reverse(info.data.host.len()));
        let total: usize = live.iter().map(|info| info.data.host.len()).sum();
        let mut text = format!("out of memory: cannot allocate {size} bytes for {purpose} ({error}); ");
        let _ = write!(text, "{} mappings hold {total} bytes", live.len());
        for (rank, MappingInfo { data, location, .. }) in live.iter().take(5).enumerate() {
            let prefix = if rank == 0 { ", the largest being" } else { "," };
            let _ = write!(text, "{prefix} {} ({} bytes{location})", data.name, data.host.len());
        }
        Error::new(error.kind(), format_args!("{text}"))
    }
}
