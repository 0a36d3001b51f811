//! Distinguishes struct padding from data: by the variable's DWARF type, or else by the offsets of the unwritten bytes.

use super::byte_set::ByteSet;
use super::dwarf::{ElementType, TypeIndex};
use super::problem::{Subject, strip_section};
use super::shadow::ShadowAllocation;
use crate::address::WORD_SIZE;
use crate::source::VariableName;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A shorter match with the poison may be a coincidence.
const MIN_POISON_BYTES: usize = 4;
/// From this size on, a copy needs a match of twice that length.
const LARGE_COPY_SIZE: usize = 1 << 20;
/// The largest alignment that padding is assumed to serve when the type is unknown.
const MAX_ALIGNMENT: usize = 64;

/// The unwritten `bytes` of one list item, which occupies `offsets` of its allocation.
pub struct UnwrittenBytes<'a> {
    pub shadow: &'a ShadowAllocation,
    pub bytes: &'a ByteSet,
    pub offsets: Range<usize>,
    pub item: Subject,
}

#[derive(Default)]
pub struct Layouts {
    type_index: TypeIndex,
    /// By the address of the name.
    element_types: FxHashMap<usize, Option<ElementType>>,
}

impl Layouts {
    fn load_element_type(&mut self, name: VariableName) {
        self.element_types
            .entry(name.as_ptr() as usize)
            .or_insert_with(|| self.type_index.find_element_type(name, &name.get_text()?));
    }

    /// Prepares [`Layouts::is_unwritten_data`], which runs in the fault handler and so cannot parse.
    pub fn load_element_types(&mut self, shadow: &ShadowAllocation) {
        shadow.members.iter().map(|&(_, name)| name).chain([shadow.name]).for_each(|name| self.load_element_type(name));
    }

    /// A name also labels the span of some members of a struct, which its type does not describe.
    fn get_element_type(&self, item: Subject) -> Option<&ElementType> {
        let element_type = self.element_types.get(&(item.name.as_ptr() as usize))?.as_ref();
        element_type.filter(|element_type| item.size.is_multiple_of(element_type.size))
    }

    /// The suffix of the variable's name, such as `[2].rows`, that selects the member at the offset of `subject`.
    pub fn get_member_path(&mut self, subject: Subject) -> Option<String> {
        self.load_element_type(subject.name);
        let (element_type, offset) = (self.get_element_type(subject)?, subject.offset as usize);
        let member = element_type.get_member_path(offset % element_type.size)?;
        let is_section = subject.size > element_type.size || subject.name.get_text()?.ends_with(']');
        Some(if is_section { format!("[{}]{member}", offset / element_type.size) } else { member })
    }

    /// Whether the elements of `item` are known to be single-precision numbers.
    pub fn is_float_array(&mut self, item: Subject) -> bool {
        self.load_element_type(item.name);
        self.get_element_type(item).is_some_and(ElementType::is_single_precision)
    }

    /// The name of the pointer at the offset of `subject`, if its type has one there.
    pub fn get_pointer_name(&mut self, subject: Subject) -> Option<String> {
        let (path, element_type) = (self.get_member_path(subject)?, self.get_element_type(subject)?);
        let is_pointer = element_type.is_pointer_at(subject.offset as usize % element_type.size);
        subject.name.get_text().filter(|_| is_pointer).map(|name| format!("{}{path}", strip_section(&name)))
    }

    /// For a list item such as `s.count` or `p->count`, the name of each pointer in that struct.
    pub fn list_sibling_pointers(&mut self, name: VariableName) -> Vec<String> {
        let item = name.get_text().unwrap_or_default();
        let Some((variable, path)) = item.find(['.', '-']).map(|end| item.split_at(end)) else { return Vec::new() };
        let (expression, operator) =
            if path.starts_with('.') { (variable.into(), ".") } else { (format!("{variable}[0]"), "->") };
        let Some(parent) = self.type_index.find_element_type(name, &expression) else { return Vec::new() };
        let offsets =
            (0..parent.size.min(LARGE_COPY_SIZE)).step_by(WORD_SIZE).filter(|&offset| parent.is_pointer_at(offset));
        let get_name =
            |offset| Some(format!("{variable}{operator}{}", parent.get_member_path(offset)?.strip_prefix('.')?));
        offsets.filter_map(get_name).collect()
    }

    /// The runs of unwritten bytes that are not padding.
    pub fn find_unwritten_data(&mut self, unwritten: UnwrittenBytes) -> Vec<Range<usize>> {
        let UnwrittenBytes { shadow, bytes, offsets, item } = unwritten;
        let is_significant = |run: &Range<usize>| {
            let is_at_edge = run.start == offsets.start || run.end == offsets.end;
            let first_word = (shadow.device_address + run.start).next_multiple_of(MIN_POISON_BYTES);
            let has_aligned_word = first_word + MIN_POISON_BYTES <= shadow.device_address + run.end;
            let is_certain = offsets.len() >= MIN_POISON_BYTES || shadow.watched_launch_count == shadow.launch_count;
            (run.len() == offsets.len() && is_certain)
                || (has_aligned_word
                    && (offsets.len() < LARGE_COPY_SIZE || is_at_edge || run.len() >= 2 * MIN_POISON_BYTES))
        };
        let iter_runs = || bytes.iter_runs(offsets.clone()).filter(is_significant);
        if iter_runs().next().is_none() {
            return Vec::new();
        }
        let to_item_offsets = |run: &Range<usize>| {
            let start = run.start - offsets.start + item.offset as usize;
            start..start + run.len()
        };

        self.load_element_type(item.name);
        if let Some(element_type) = self.get_element_type(item) {
            return iter_runs().filter(|run| element_type.has_data_in(to_item_offsets(run))).collect();
        }
        // An array of structs has padding in each element, so a single run in a section is not padding.
        let is_section = || item.name.get_text().is_some_and(|name| name.ends_with(']') && !name.ends_with(":1]"));
        let is_single_run = iter_runs().nth(1).is_none() && offsets.len() > 4 * MAX_ALIGNMENT && is_section();
        let address = shadow.host_address.unwrap_or(shadow.device_address) + offsets.start - item.offset as usize;
        let is_data =
            |run: &Range<usize>| is_single_run || !could_be_padding(to_item_offsets(run), address | item.size);
        iter_runs().filter(is_data).collect()
    }

    /// Whether all of `read` is unwritten and is not padding. `is_unwritten` is valid for the offsets `on_page`.
    pub fn is_unwritten_data(
        &self,
        shadow: &ShadowAllocation,
        read: &Range<usize>,
        on_page: &Range<usize>,
        is_unwritten: impl Fn(usize) -> bool,
    ) -> bool {
        let is_unwritten = |offset: &usize| on_page.contains(offset) && is_unwritten(*offset);
        if !(read.start..read.end.min(on_page.end)).all(|offset| is_unwritten(&offset)) {
            return false;
        }
        let run_size = (0..read.start).rev().take(MAX_ALIGNMENT).take_while(is_unwritten).count()
            + (read.start..).take(2 * MAX_ALIGNMENT).take_while(is_unwritten).count();
        let item = shadow.get_subject(read.start as isize);
        let offset = item.offset.max(0) as usize;
        match self.get_element_type(item) {
            _ if run_size == shadow.size => {
                shadow.size >= MIN_POISON_BYTES || shadow.watched_launch_count + 1 == shadow.launch_count
            }
            // Copying a struct also reads the members that were never set.
            Some(element_type) => {
                run_size >= MIN_POISON_BYTES.max(element_type.size)
                    && element_type.has_data_in(offset..offset + read.len())
            }
            None => run_size >= MAX_ALIGNMENT,
        }
    }
}

/// Padding follows a member, and ends at a multiple of an alignment that also divides `item_alignment`.
fn could_be_padding(run: Range<usize>, item_alignment: usize) -> bool {
    run.start > 0 && run.len() < 1 << (run.end | item_alignment | MAX_ALIGNMENT).trailing_zeros()
}
