//! Turns the compiler's arguments into a construct's items and pointer attachments.

use super::construct::{Construct, MapItem, NO_INDEX, PointerAttachment};
use super::enter::Scope;
use super::messages::make_null_pointer_error;
use crate::abi::{Argument, MapType};
use crate::address::{HostAddr, HostRange, PAGE_SIZE, WORD_SIZE};
use crate::config;
use crate::error::Result;
use crate::source::VariableName;

impl Construct {
    /// Adds a list item. If `output` is given, [`Construct::iter_outputs`] yields the item's device base under it.
    ///
    /// # Safety
    /// Until the construct ends:
    /// - `argument.begin` must address `argument.size` bytes that no other thread frees or protects.
    /// - With `PTR_AND_OBJ` or `ATTACH`, `argument.base` must lie in the first page or address a readable pointer.
    /// - The string of `argument.name` must stay loaded.
    /// - `argument.mapper` must be the function that the compiler emitted for this item, if any.
    #[inline]
    pub unsafe fn add_argument(&mut self, argument: Argument, output: Option<usize>) -> Result<()> {
        let output = output.map_or(NO_INDEX, |index| index as u32);
        if argument.mapper.is_some() || argument.kind.intersects(MapType::PTR_AND_OBJ | MapType::ATTACH) {
            // SAFETY: `add_compound` has the same preconditions on `argument`.
            return unsafe { self.add_compound(argument, output) };
        }
        self.push_item(MapItem::new(
            argument.get_host_range()?,
            HostAddr(argument.base),
            argument.kind,
            argument.name,
            output,
        ));
        Ok(())
    }

    #[inline]
    fn push_item(&mut self, item: MapItem) -> u32 {
        self.kinds |= item.kind;
        self.items.push(item);
        self.items.len() as u32 - 1
    }

    fn push_lookup(&mut self, range: HostRange, base: HostAddr, name: VariableName, output: u32) -> u32 {
        self.push_item(MapItem { is_lookup_only: true, ..MapItem::new(range, base, MapType::empty(), name, output) })
    }

    /// Asks only for the device address of `base`, by way of the mapping that holds `begin`.
    pub fn add_lookup(&mut self, begin: HostAddr, base: HostAddr, output: usize) {
        self.push_lookup(HostRange::new(begin, 0), base, VariableName::default(), output as u32);
    }

    /// A lambda's by-reference capture: the closure's `field` holds `value`.
    ///
    /// # Safety
    /// `field` must address a readable pointer.
    pub unsafe fn add_capture(&mut self, field: HostAddr, value: HostAddr) {
        // For a captured `this`, clang gives the field's address in place of its value.
        // SAFETY: `field` addresses a readable pointer.
        let value = if value == field { unsafe { field.read_pointer() } } else { value };
        let base_pointer = self.push_lookup(HostRange::new(field, WORD_SIZE), field, VariableName::default(), NO_INDEX);
        let pointee = self.push_lookup(HostRange::new(value, 0), value, VariableName::default(), NO_INDEX);
        self.attachments.push(PointerAttachment { base_pointer, pointee, always: true });
    }

    /// Adds an item that has a mapper or a base pointer to attach.
    ///
    /// # Safety
    /// `argument` must meet the preconditions of [`Construct::add_argument`].
    #[inline(never)]
    unsafe fn add_compound(&mut self, argument: Argument, output: u32) -> Result<()> {
        let Argument { kind, name, .. } = argument;
        let range = argument.get_host_range()?;
        // `use_device_ptr` replaces the base with a device address, which the construct's end is then given. The
        // pointer's address is lost by then, but it matters only that a member's lies in its parent.
        let (loses_pointer, is_member) = (kind.contains(MapType::RETURN_PARAM), kind.intersects(MapType::MEMBER_OF));
        let pointer = match loses_pointer && self.is_exit {
            true => self.find_parent().filter(|_| is_member).map_or(range.begin, |parent| parent.range.begin),
            false => HostAddr(argument.base),
        };
        let through_pointer = kind.intersects(MapType::PTR_AND_OBJ | MapType::ATTACH);
        if through_pointer && pointer.0 < PAGE_SIZE {
            // `s->p[0:n]` with a null `s`: there is no pointer to read.
            return if range.is_empty() || kind.contains(MapType::ATTACH) {
                Ok(())
            } else {
                Err(make_null_pointer_error(name, range))
            };
        }
        // SAFETY: under these two flags `base` is the address of a pointer, which by the end may have been freed.
        let base = if through_pointer && !self.is_exit { unsafe { pointer.read_pointer() } } else { pointer };

        if kind.contains(MapType::ATTACH) {
            let base_pointer =
                self.push_lookup(HostRange::new(pointer, range.len().max(WORD_SIZE)), pointer, name, NO_INDEX);
            let pointee = self.push_lookup(HostRange::new(range.begin, 0), base, name, NO_INDEX);
            self.has_offset_pointee |= range.begin != base;
            let always = kind.contains(MapType::ALWAYS) || config::get_config().always_attach;
            self.attachments.push(PointerAttachment { base_pointer, pointee, always });
        } else if let Some(mapper) = argument.mapper.filter(|_| !range.is_empty()) {
            // The components replace the item, which still supplies the kernel's argument.
            let lookup_index = self.push_lookup(range, base, name, output);
            self.items[lookup_index as usize].kind = kind & MapType::PRESENT;
            // SAFETY: `mapper` is `argument.mapper`.
            return unsafe { self.expand_mapper(mapper, &Argument { base: pointer.0, ..argument }) };
        } else if through_pointer {
            // SAFETY: the name of `argument` stays loaded.
            if kind.contains(MapType::PRESENT) && unsafe { name.is_from_fortran() } {
                // Flang puts the modifier on an array's descriptor too, which for a dummy argument is a temporary.
                let is_descriptor = |item: &&mut MapItem| item.range.begin == pointer;
                self.items.iter_mut().rev().take_while(is_descriptor).for_each(|item| item.kind -= MapType::PRESENT);
            }
            // A member's pointer is mapped by its parent. Any other is mapped along with its pointee, if the end will
            // know where it is.
            let (is_lookup_only, is_pointer_storage) = (is_member || loses_pointer, is_member || !loses_pointer);
            let base_pointer =
                MapItem::new(HostRange::new(pointer, WORD_SIZE), pointer, kind & MapType::HOLD, name, NO_INDEX);
            let base_pointer = self.push_item(MapItem { is_lookup_only, is_pointer_storage, ..base_pointer });
            let pointee = self.push_item(MapItem::new(range, base, kind, name, output));
            self.has_offset_pointee |= range.begin != base;
            self.attachments.push(PointerAttachment { base_pointer, pointee, always: true });
        } else {
            self.push_item(MapItem::new(range, base, kind, name, output));
        }
        Ok(())
    }

    /// For `map(s->p->a, s->p->c)`, clang lists two pointees of `s->p`: up to 21 always, and later if another item
    /// comes between them. One pointer can reach both only if they share a mapping, so this adds an item that spans them.
    #[inline(never)]
    pub(super) fn add_pointee_spans(&mut self, scope: Scope) {
        let mut order = std::mem::take(&mut self.order);
        order.clear();
        for &PointerAttachment { base_pointer, pointee, .. } in &self.attachments {
            // An `ATTACH` item only looks its pointee up, and follows the item that maps it.
            let index =
                if self.items[pointee as usize].is_lookup_only { base_pointer.saturating_sub(1) } else { pointee };
            let item = &self.items[index as usize];
            if !item.is_lookup_only && !item.range.is_empty() && item.base == self.items[pointee as usize].base {
                order.push((self.items[base_pointer as usize].range.begin, index));
            }
        }
        order.sort_unstable();
        for siblings in order.chunk_by(|a, b| a.0 == b.0).filter(|siblings| siblings.len() > 1) {
            let MapItem { range: first, base, kind, name, .. } = self.items[siblings[0].1 as usize];
            let span = siblings.iter().map(|&(_, index)| self.items[index as usize].range).fold(first, HostRange::join);
            if span != first {
                // A data construct may list pointees that were mapped one by one, and its end lists no span to uncount.
                let tolerance = if scope == Scope::Data { MapType::IMPLICIT } else { MapType::empty() };
                let modifiers = kind & (MapType::CLOSE | MapType::IMPLICIT) | tolerance;
                self.push_item(MapItem {
                    is_pointer_storage: true,
                    ..MapItem::new(span, base, modifiers, name, NO_INDEX)
                });
            }
        }
        self.order = order;
    }

    /// The struct whose members are being added.
    fn find_parent(&self) -> Option<&MapItem> {
        let is_part =
            |item: &MapItem| item.is_pointer_storage || item.kind.intersects(MapType::MEMBER_OF | MapType::PTR_AND_OBJ);
        self.items.iter().rfind(|item| !is_part(item) && !item.is_lookup_only)
    }

    /// For `map(s.p[0:n])` and `map(a[i][0:n])`, clang 21 and earlier also list the pointer's own storage. Programs
    /// rely on its being mapped if it is absent. But it is no list item, so it must not change the count of a mapping
    /// that the program made itself, or that mapping's last `from` would come too early or never.
    #[inline]
    pub(super) fn mark_pointer_storage(&mut self) {
        if !self.kinds.contains(MapType::PTR_AND_OBJ) {
            return;
        }
        for index in 0..self.items.len() {
            let (item, rest) = self.items[index..].split_first_mut().expect("in bounds");
            let Some(base_pointer) =
                rest.first().filter(|next| next.is_pointer_storage && item.range.contains(next.range))
            else {
                continue;
            };
            let mut members = rest.iter().take_while(|next| {
                next.is_pointer_storage || next.kind.intersects(MapType::MEMBER_OF | MapType::PTR_AND_OBJ)
            });
            item.is_pointer_storage |= !item.kind.intersects(MapType::MEMBER_OF | MapType::PTR_AND_OBJ)
                && if base_pointer.is_lookup_only {
                    members.all(|member| member.is_pointer_storage || member.kind.contains(MapType::PTR_AND_OBJ))
                } else {
                    item.range == base_pointer.range
                };
        }
    }
}
