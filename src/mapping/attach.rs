//! Pointer attachment: makes the device copy of a pointer point at its pointee's device copy.

use super::construct::{Construct, MapItem, PointerAttachment};
use super::entry::{EntryRef, EntryState};
use super::table::PresentTable;
use crate::address::{DeviceAddr, Direction, HostRange, WORD_SIZE};
use crate::device::CopySegment;
use crate::event::{self, Event};

impl Construct {
    /// The mapping that holds an attachment's pointer and the value to give it, unless there is nothing to do.
    pub(super) fn get_attachment_update(
        &self,
        table: &PresentTable,
        attachment: &PointerAttachment,
        is_unified: bool,
    ) -> Option<(EntryRef, DeviceAddr)> {
        let (base_pointer, pointee) =
            (&self.items[attachment.base_pointer as usize], &self.items[attachment.pointee as usize]);
        let entry = base_pointer.entry.filter(|entry| entry.host.contains(base_pointer.range))?;
        // In unified memory a pointee may stay on the host, and each map of it then counts as its first.
        let host_value = is_unified.then_some(DeviceAddr(pointee.base.0));
        let value = pointee.entry.map(|entry| entry.translate_address(pointee.base)).or(host_value)?;
        let is_new_entry = base_pointer.is_new_entry || pointee.is_new_entry || pointee.entry.is_none();
        let changed =
            || base_pointer.range.len() > WORD_SIZE || table.get_attachment(base_pointer.range.begin) != Some(value);
        ((is_new_entry || attachment.always) && (base_pointer.is_new_entry || changed())).then_some((entry, value))
    }

    pub(super) fn attach_pointers(&mut self, table: &mut PresentTable, is_unified: bool) {
        for attachment in &self.attachments {
            let Some((entry, value)) = self.get_attachment_update(table, attachment, is_unified) else { continue };
            let MapItem { range, is_new_entry, name, .. } = self.items[attachment.base_pointer as usize];
            if event::has_listeners() {
                self.pending_events.push(Event::Attached { pointer: entry.get_mapped_range(name, range), value });
            }
            table.set_attachment(range.begin, value);
            let state = entry.load_state();
            if !state.is_busy() {
                self.patched.push(entry);
            }
            if !state.is_busy() || !state.has_any(EntryState::HAS_ATTACHMENTS) {
                entry.update_state(|state| state | EntryState::BUSY | EntryState::HAS_ATTACHMENTS);
            }
            let allocation_id = entry.block.get_allocation_id();
            self.uploads.push(CopySegment::from_word(
                entry.translate_address(range.begin),
                value.0,
                allocation_id,
                is_new_entry,
            ));
            if range.len() > WORD_SIZE {
                // The rest of a Fortran descriptor, with the bounds that go with the new pointer.
                let rest = HostRange { begin: range.begin + WORD_SIZE, ..range };
                table.plan_copy(&mut self.uploads, Direction::ToDevice, entry, rest, is_new_entry);
            }
        }
    }
}
