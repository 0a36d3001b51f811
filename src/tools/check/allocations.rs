//! Creates and removes shadow allocations, and checks their lifetimes.

use super::byte_set::ByteSet;
use super::bytes::{copy_bytes, copy_if_readable, get_bytes, split_range};
use super::device_memory::{find_device, is_cpu};
use super::hazards::{HazardKind, HostHazard, is_release_observable};
use super::host_index::ShadowKey;
use super::poison::{MAX_POISONED_SIZE, get_poison};
use super::problem::{Problem, Subject};
use super::redzones::{check_redzones, poison_new_allocations};
use super::shadow::{Origin, ShadowAllocation};
use super::source_lines::capture_backtrace;
use super::state::{Construct, ListItem, State};
use super::{arena, pointers, scope};
use crate::abi::MapType;
use crate::address::{DeviceAddr, PAGE_SIZE, WORD_SIZE};
use crate::event::{ConstructKind, MappedRange};
use crate::os::x86_64::simd::compare_bytes;
use offramp_formats::finding::Entry;
use std::borrow::Cow;

/// Larger results that are dropped get only a note, since watching the host copy needs a copy of it.
const MAX_DROPPED_RESULT_SIZE: usize = 512 << 20;

fn create_shadow(state: &mut State, device: usize, data: MappedRange, origin: Origin) -> Option<ShadowAllocation> {
    let mut shadow = ShadowAllocation::new(find_device(device)?, data.device.0, data.host.len(), origin);
    (shadow.host_address, shadow.name, shadow.epoch) = (Some(data.host.begin.0), data.name, state.shadows.epoch);
    shadow.synchronized_epoch = Some(shadow.epoch);
    if scope::has_selection() {
        let name = state.report.resolve_name(data.name);
        for pattern in scope::match_variable(name.as_deref().unwrap_or_default()) {
            state.report.append_unique_entry(Entry::Matched(pattern.into()));
            shadow.is_selected = true;
        }
    }
    // The initial contents of this memory are unknown, so they must not pass for results.
    if origin == Origin::Association || shadow.size > MAX_POISONED_SIZE {
        shadow.mark_host_written(0..shadow.size);
    }
    Some(shadow).filter(|shadow| shadow.size > 0)
}

/// Adds `item` to `construct`, and reports it if it copies more than its host allocation holds.
pub fn add_list_item(state: &mut State, construct: &mut Construct, mut item: ListItem) {
    if !construct.is_over_budget {
        state.report.record_list_item(item.name);
    }
    if !item.map_type.intersects(MapType::LITERAL | MapType::NON_CONTIG | MapType::ATTACH)
        && item.host.len() > 1
        && let Some(allocation) =
            state.host_allocations.find_exceeded(item.base.0, item.host, !construct.is_over_budget)
    {
        item.exceeded_allocation_end = Some(allocation.end);
        if item.map_type.intersects(MapType::TO | MapType::FROM) {
            let offset = (allocation.end - item.host.begin.0) as isize;
            let subject = Subject { name: item.name, size: item.host.len(), offset, ..Subject::default() };
            let problem = Problem::OversizedSection { allocation_size: allocation.len() };
            state.report.add_finding_with_backtrace(problem, construct.site, subject, &capture_backtrace());
        }
    }
    construct.items.push(item);
}

fn insert_uninitialized(state: &mut State, mut shadow: ShadowAllocation) {
    shadow.slot = arena::find_slot(shadow.device_address);
    if shadow.size <= MAX_POISONED_SIZE {
        shadow.unwritten.insert_range(0..shadow.size);
    }
    state.unpoisoned.push(shadow.get_key());
    state.shadows.insert(shadow);
}

pub fn add_mapping(state: &mut State, construct: &Construct, device: usize, data: MappedRange) {
    let origin =
        if construct.kind == Some(ConstructKind::Target) { Origin::RegionMapping } else { Origin::DataMapping };
    let Some(mut shadow) = create_shadow(state, device, data, origin) else { return };
    let unmapped_types = MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH;
    let items =
        construct.items.iter().filter(|item| !item.map_type.intersects(unmapped_types) && !item.host.is_empty());
    let members = items.filter(|item| data.host.contains(item.host) && item.name.as_ptr() != data.name.as_ptr());
    let to_offset = |address| address - data.host.begin;
    shadow.members = members.map(|item| (to_offset(item.host.begin)..to_offset(item.host.end), item.name)).collect();
    (shadow.location, shadow.construct_id) = (construct.site.location, construct.id);
    for item in construct.items.iter().filter(|item| !item.host.is_empty() && data.host.contains(item.host)) {
        shadow.is_struct_part |= item.map_type.intersects(MapType::MEMBER_OF) && item.host != data.host;
        // The rest of the section is the memory of other allocations.
        shadow.host_address = shadow.host_address.filter(|_| item.exceeded_allocation_end.is_none());
    }
    insert_uninitialized(state, shadow);
}

/// On a GPU an allocation may be pinned host memory, which an upload cannot poison.
pub fn add_allocation(state: &mut State, device: usize, address: DeviceAddr, size: usize) {
    if let Some(device) = find_device(device).filter(|device| is_cpu(device)) {
        insert_uninitialized(state, ShadowAllocation::new(device, address.0, size, Origin::Allocation));
        poison_new_allocations(state);
    }
}

pub fn add_association(state: &mut State, device: usize, data: MappedRange) {
    let Some(shadow) = create_shadow(state, device, data, Origin::Association) else { return };
    let overlapping = state.shadows.iter_overlapping(device, shadow.get_addresses());
    let replaced_keys: Vec<_> = overlapping.map(|other| other.get_key()).collect();
    replaced_keys.into_iter().for_each(|key| remove_shadow(state, key));
    state.shadows.insert(shadow);
}

/// The host may have changed a variable before its image was loaded, so the first snapshot is the device copy.
pub fn add_variable(state: &mut State, device: usize, data: MappedRange) {
    let Some(mut shadow) = create_shadow(state, device, data, Origin::Variable) else { return };
    let mut snapshot = shadow.read_device(0..shadow.size).into_owned();
    // An address in an initializer differs between the host and the device.
    for (index, word) in snapshot.as_chunks_mut::<WORD_SIZE>().0.iter_mut().enumerate() {
        let value = usize::from_ne_bytes(*word);
        if (value >= 1 << 40 && !shadow.is_on_cpu()) || pointers::is_host_address(value) {
            shadow.mark_host_written(index * WORD_SIZE..(index + 1) * WORD_SIZE);
            // SAFETY: the word lies in the host variable.
            word.copy_from_slice(unsafe { get_bytes(data.host.begin.0 + index * WORD_SIZE, WORD_SIZE) });
        }
    }
    shadow.snapshot = snapshot;
    state.variable_filter.clear();
    state.shadows.insert(shadow);
}

pub fn remove_mapping(state: &mut State, construct: &Construct, key: ShadowKey) {
    if state.shadows.get_mut(key).is_some_and(|shadow| !shadow.launch_count.is_power_of_two()) {
        check_redzones(state, key, PAGE_SIZE, construct.site);
    }
    if let Some(shadow) = state.shadows.get(key).filter(|shadow| !construct.is_over_budget || shadow.is_selected) {
        if let Some(offset) = find_dropped_result(shadow) {
            state.report.add_finding(Problem::DroppedResults, construct.site, shadow.get_subject(offset as isize));
        }
        if shadow.may_have_new_results(state.shadows.epoch)
            && let Some(hazard) = create_dropped_result_hazard(shadow, construct)
        {
            state.hazards.insert(hazard);
        }
    }
    remove_shadow(state, key);
}

/// `None` if the host copy has all that kernels wrote to `shadow`.
fn create_dropped_result_hazard(shadow: &ShadowAllocation, construct: &Construct) -> Option<HostHazard> {
    // Without a snapshot, only the thread's own region shows that the host has not changed the data.
    let is_tracked = !shadow.snapshot.is_empty() || !construct.needs_snapshot(shadow);
    let host = shadow.host_address.filter(|_| is_tracked && shadow.size <= MAX_DROPPED_RESULT_SIZE)?;
    let host_bytes = match !shadow.snapshot.is_empty() || (shadow.was_uploaded && shadow.unwritten.is_empty()) {
        // SAFETY: the bytes were readable for the snapshot or the upload, and the program has not released them.
        true => Cow::Borrowed(unsafe { get_bytes(host, shadow.size) }),
        false => Cow::Owned(copy_if_readable(host, shadow.size)?),
    };
    let (device_bytes, mut bytes) = (shadow.read_device(0..shadow.size), ByteSet::default());
    for page in
        split_range(0..shadow.size, PAGE_SIZE).filter(|page| host_bytes[page.clone()] != device_bytes[page.clone()])
    {
        for index in page.start / 64..page.end.div_ceil(64) {
            bytes.set_word(index, shadow.get_outdated_host_mask(index, &host_bytes, &device_bytes));
        }
    }
    let subject = shadow.get_subject(bytes.find_first(0..shadow.size)? as isize);
    let first_offset = bytes.find_first(0..shadow.size)? as isize;
    Some(HostHazard {
        kind: HazardKind::DroppedResult(if let Cow::Owned(copy) = host_bytes {
            copy
        } else {
            copy_bytes(&host_bytes)?
        }),
        host: host..host + shadow.size,
        bytes,
        subject: Subject { offset: subject.offset - first_offset, ..subject },
        site: construct.site,
        construct_id: construct.id,
        is_transient: !is_release_observable(host),
    })
}

pub fn remove_shadow(state: &mut State, key: ShadowKey) {
    if let Some(mut shadow) = state.shadows.remove(key) {
        if shadow.origin == Origin::Variable {
            state.variable_filter.clear();
        }
        shadow.detach_host(&mut state.dirty_pages);
    }
}

/// The program is about to release the host memory of `key` through `function`, in the code that `frames` leads to.
pub fn release_host_memory(state: &mut State, key: ShadowKey, function: &'static str, frames: &[usize]) {
    let last_inherited_id = state.shadows.last_inherited_id;
    let Some(shadow) = state.shadows.get_mut(key) else { return };
    if shadow.is_mapping() && shadow.construct_id > last_inherited_id {
        let problem = Problem::FreedWhileMapped { function };
        state.report.add_finding_with_backtrace(problem, shadow.get_map_site(), shadow.get_subject(0), frames);
    }
    shadow.detach_host(&mut state.dirty_pages);
}

pub fn report_live_mappings(state: &mut State) {
    let own = state.shadows.iter().filter(|shadow| shadow.construct_id > state.shadows.last_inherited_id);
    for shadow in own.filter(|shadow| shadow.is_mapping() && shadow.host_address.is_some()) {
        state.report.add_finding(Problem::MappedAtExit, shadow.get_map_site(), shadow.get_subject(0));
    }
}

/// Memory with no upload counts as scratch space if several kernels used it, or the region that mapped it.
fn find_dropped_result(shadow: &ShadowAllocation) -> Option<usize> {
    let is_scratch =
        !shadow.was_uploaded && (shadow.launch_count > 1 || shadow.is_owned_by_region(shadow.last_kernel_id));
    let host = shadow.host_address.filter(|_| shadow.last_kernel_id != 0 && !is_scratch && !shadow.was_ever_stale)?;
    let original = match shadow.snapshot.is_empty() {
        // SAFETY: the construct that owns the mapping has just uploaded these bytes.
        true if shadow.unwritten.is_empty() && shadow.was_uploaded => unsafe { get_bytes(host, shadow.size) },
        true => return None,
        false => &shadow.snapshot,
    };
    let current = shadow.read_device(0..shadow.size);
    let changed_pages =
        split_range(0..shadow.size, PAGE_SIZE).filter(|page| current[page.clone()] != original[page.clone()]);
    changed_pages.flat_map(|page| split_range(page, 64)).find_map(|chunk| {
        let mask = compare_bytes(&current[chunk.clone()], &original[chunk.clone()])
            & compare_bytes(&current[chunk.clone()], get_poison(shadow.device_address + chunk.start, chunk.len()));
        let mut offsets = chunk.clone().filter(|offset| mask >> (offset - chunk.start) & 1 != 0);
        (mask != 0).then(|| offsets.find(|&offset| !shadow.is_attached(offset)))?
    })
}
