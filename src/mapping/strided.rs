//! `target update` of a strided section, whose start and steps compilers describe only in part.

use super::DataEnvironment;
use super::construct::Construct;
use super::entry::{EntryRef, EntryState};
use super::host_memory::get_host_access;
use super::table::LookupResult;
use super::update::DIRECTIONS;
use crate::abi::{Argument, Arguments, MapType, Operand, Section, SectionSyntax, Triplet};
use crate::address::{HostAddr, HostRange};
use crate::device::{Axis, Queue, StridedCopy};
use crate::error::Result;
use crate::event::Event;
use crate::os::page_access::{self, Access};

impl Construct {
    /// # Safety
    /// `arguments` must meet the preconditions of [`Construct::update_data`], with a `NON_CONTIG` item at `index`.
    #[inline(never)]
    pub(super) unsafe fn update_section(
        &mut self,
        environment: &DataEnvironment,
        queue: &mut Queue,
        arguments: &Arguments,
        index: usize,
        has_byte_offsets: impl Fn() -> bool,
    ) -> Result<()> {
        let argument = arguments.get(index);
        // Clang 21 and earlier put a member's descriptor in its parent's `begin`, which then lies outside the struct.
        if argument.size == 0
            && let Some(parent) =
                argument.kind.get_parent_index().filter(|&parent| parent < index).map(|i| arguments.get(i))
            && let LookupResult::Inside(whole) =
                environment.table.read().find_entry(HostRange::new(HostAddr(parent.base), 0))
            && !(whole.host.begin..=whole.host.end).contains(&HostAddr(parent.begin))
        {
            bail!("this compiler loses a strided section of a struct member; use clang 22, or a pointer to the member");
        }
        // SAFETY: the name of each of `arguments` stays loaded until the construct ends.
        let syntax = SectionSyntax::parse_text(unsafe { argument.name.borrow_first_field() });
        // SAFETY: the `begin` of a `NON_CONTIG` item points at the descriptor that goes with its `size`.
        let Some(section) =
            (unsafe { Section::decode_descriptor(argument.begin as _, argument.size, &syntax, has_byte_offsets) })?
        else {
            return Ok(());
        };
        // SAFETY: under `PTR_AND_OBJ`, the `base` of each of `arguments` addresses a readable pointer.
        let start = unsafe { find_first_element(environment, arguments, index, &section, &syntax) }?;
        // SAFETY: the section at `start` is the one that `argument` lists.
        unsafe { self.copy_section(environment, queue, argument, start, &section) }
    }

    /// Updates an item that the compiler calls contiguous, although its text may have a step.
    ///
    /// # Safety
    /// `argument` must meet the preconditions of [`Construct::add_argument`].
    #[inline(never)]
    pub(super) unsafe fn update_named_section(
        &mut self,
        environment: &DataEnvironment,
        queue: &mut Queue,
        argument: Argument,
        has_byte_offsets: impl Fn() -> bool,
    ) -> Result<()> {
        // SAFETY: the name of `argument` stays loaded until the construct ends.
        let syntax = SectionSyntax::parse_text(unsafe { argument.name.borrow_first_field() });
        let range = argument.get_host_range()?;
        let is_absent = || matches!(environment.table.read().find_entry(range), LookupResult::NotFound);
        // SAFETY: `argument` is a valid item, and a section that begins at its `begin` is the one that it lists.
        unsafe {
            // The compilers that give offsets in bytes drop no step.
            if !syntax.has_step() || range.is_empty() || has_byte_offsets() || is_absent() {
                return self.add_argument(argument, None);
            }
            let section = Section::restore_step(&syntax, &argument)?;
            self.copy_section(environment, queue, argument, range.begin, &section)
        }
    }

    /// # Safety
    /// `section`, with its first element at `start`, must be the host memory that `argument` lists, and the name and the
    /// mapper of `argument` must meet the preconditions of [`Construct::add_argument`].
    #[inline]
    unsafe fn copy_section(
        &mut self,
        environment: &DataEnvironment,
        queue: &mut Queue,
        argument: Argument,
        start: HostAddr,
        section: &Section,
    ) -> Result<()> {
        let span = HostRange::new(start, section.get_span_bytes());
        let directions = DIRECTIONS.into_iter().filter(|&(bit, _)| argument.kind.contains(bit));
        let is_accessible = |(_, direction)| {
            let access = get_host_access(direction);
            self.access_cache.is_cached(span, access)
                || (!page_access::is_cached(span, Access::ReadOnly)
                    && page_access::query_memory_map(span, access).is_ok())
        };
        let whole = loop {
            let table = environment.table.read();
            let LookupResult::Inside(entry) = table.find_entry(span) else { break None };
            if !entry.load_state().is_busy() {
                break (!entry.load_state().has_any(EntryState::HAS_ATTACHMENTS))
                    .then(|| entry.get_mapped_range(argument.name, span));
            }
            drop(table);
            environment.wait_for_entry(entry);
        };
        if queue.may_conflict() {
            queue.order_after_conflicts([(span, false)].into_iter())?;
        }
        let copy = |to, from| {
            let axes = section.dimensions.iter().rev();
            let axes = axes.map(|d| Axis { count: d.count as usize, to: d.stride as usize, from: d.stride as usize });
            StridedCopy::new(to, from, section.element_size, axes)
        };
        let Some(data) = whole.filter(|_| argument.mapper.is_none() && directions.clone().all(is_accessible)) else {
            // Rows may lie in several mappings or in none, hold attached pointers, need a mapper or be read-only: each
            // becomes an item.
            let (rows, kind) =
                (copy(start.0, start.0), argument.kind & (MapType::TO | MapType::FROM | MapType::PRESENT));
            let row = |begin| Argument { base: begin, begin, size: rows.width as i64, kind, ..argument };
            // SAFETY: each row is part of the section.
            return rows.for_each_row(|begin, _| unsafe { self.add_argument(row(begin), None) });
        };
        for (_, direction) in directions {
            let (to, from) = direction.to_destination_and_source(start.0, data.device.0);
            let copy = copy(to, from);
            copy.emit_copy_event(environment.device.number, direction, argument.name);
            let timer = queue.begin_step()?;
            // SAFETY: the section lies inside the mapping.
            unsafe { queue.copy_strided(direction, &copy) }?;
            queue.end_step(timer, Event::Copied)?;
        }
        Ok(())
    }
}

/// Where a section begins on the host.
///
/// # Safety
/// If the item of `arguments` at `index` has `PTR_AND_OBJ`, its `base` must address a readable pointer.
unsafe fn find_first_element(
    environment: &DataEnvironment,
    arguments: &Arguments,
    index: usize,
    section: &Section,
    syntax: &SectionSyntax,
) -> Result<HostAddr> {
    let argument = arguments.get(index);
    let mut base = HostAddr(argument.base);
    if argument.kind.contains(MapType::PTR_AND_OBJ) {
        // SAFETY: under this flag `base` is the address of a pointer.
        base = unsafe { base.read_pointer() };
    } else if let Some(parent) = argument.kind.get_parent_index().filter(|&parent| parent < index)
        && arguments.get(parent).base == argument.base
    {
        return find_first_element_of_member(arguments, index, parent, section.element_size);
    }
    let table = environment.table.read();
    let find_mapping = |address| match table.find_entry(HostRange::new(address, 0)) {
        LookupResult::Inside(entry) | LookupResult::ExtendedRange(entry) => Some(entry),
        _ => None,
    };
    let (estimate, array) = (base + section.find_start_offset(usize::MAX, false)?, find_mapping(base));
    if let Some(array) = array {
        check_leading_subscripts(syntax, array, base)?;
    }
    let offset = match (array, find_mapping(estimate)) {
        (None, None) => return Ok(estimate),
        (Some(array), other) if array.host.end > base && other.is_none_or(|other| other == array) => {
            section.find_start_offset(array.host.end - base, true)?
        }
        _ => section.find_start_offset(usize::MAX, true)?,
    };
    Ok(base + offset)
}

/// For `f[1][1:2][2:3]` clang drops the subscript, and nothing gives the size of `f[0]`. But if `f[1]` is a pointer, `base`
/// is its value, which the name of the mapping at `base` shows.
fn check_leading_subscripts(syntax: &SectionSyntax, mapping: EntryRef, base: HostAddr) -> Result<()> {
    let is_zero = |triplet: &Triplet| triplet.lower_bound == Operand::Constant(0);
    let subscripts = syntax.get_leading_subscripts();
    if subscripts.iter().all(is_zero) {
        return Ok(());
    }
    let mapping_text = mapping.name.get_text().unwrap_or_default();
    let mapped = SectionSyntax::parse_text(mapping_text.as_bytes());
    let is_pointee = mapped.get_dimensions().first().is_some_and(|first| mapping.host.begin == base || !is_zero(first));
    let applied_count = if is_pointee { mapped.get_leading_subscripts().len() } else { 0 };
    if let Some(index) = subscripts.iter().skip(applied_count).position(|subscript| !is_zero(subscript)) {
        bail!(
            "clang drops the subscript in dimension {} before a strided section; write [i:1] in place of [i]",
            applied_count + index
        );
    }
    Ok(())
}

/// For `s.a[1:3:2]` clang gives the struct's address as the base, and not the member's. But the parent item spans the
/// listed members, taking a section as its first element, so a section at either end of that span can be located.
fn find_first_element_of_member(
    arguments: &Arguments,
    index: usize,
    parent: usize,
    element_size: usize,
) -> Result<HostAddr> {
    let span = arguments.get(parent).get_host_range()?;
    let (mut first_is_known, mut last_is_known, mut sections) = (false, false, 1);
    for (_, sibling) in
        arguments.iter().enumerate().filter(|(i, a)| *i != index && a.kind.get_parent_index() == Some(parent))
    {
        if sibling.kind.contains(MapType::NON_CONTIG) {
            sections += 1;
            continue;
        }
        let begin = if sibling.kind.contains(MapType::PTR_AND_OBJ) { sibling.base } else { sibling.begin };
        first_is_known |= begin == span.begin.0;
        last_is_known |= begin.saturating_add(sibling.size as usize) >= span.end.0;
    }
    match (sections, first_is_known, last_is_known) {
        (1, false, _) => Ok(span.begin),
        (1, true, false) => Ok(HostAddr(span.end.0 - element_size)),
        _ => bail!(
            "clang does not say where this strided member lies among the struct's other listed members; \
             update it in a directive of its own"
        ),
    }
}
