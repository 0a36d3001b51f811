//! Finds the allocations and the host addresses that a kernel can reach.

use super::bytes::{get_bytes, read_word};
use super::host_index::{ShadowKey, find_mappings_from};
use super::kernel_dry_run::CandidatePointer;
use super::poison::MAX_POISONED_SIZE;
use super::problem::{Problem, Subject};
use super::report::SourceSite;
use super::shadow::{Origin, ShadowAllocation};
use super::state::{Construct, State};
use super::table::ShadowTable;
use super::{arena, pointers};
use crate::abi::MapType;
use crate::address::WORD_SIZE;
use crate::event::Launch;
use smallvec::SmallVec;

/// Each launch scans this prefix of an allocation for device addresses, and the rest only if the prefix has one.
const SCANNED_PREFIX_SIZE: usize = 256;

/// A host address that a kernel can reach, and the variable that contains it.
pub struct CandidatePointerInfo {
    pub pointer: CandidatePointer,
    pub subject: Subject,
    /// False if the variable is the pointer itself.
    pub is_member: bool,
}

#[derive(Default)]
struct Traversal {
    pending_addresses: SmallVec<usize, 32>,
    candidates: Vec<CandidatePointerInfo>,
}

/// Fills `construct.reachable`, scans those allocations for host changes, and returns the reachable host addresses.
/// Unless `is_admitted`, it covers only the allocations that are selected for a thorough check.
pub fn scan_reachable_memory(
    state: &mut State,
    construct: &mut Construct,
    launch: &Launch,
    is_cpu: bool,
    is_admitted: bool,
) -> Vec<CandidatePointerInfo> {
    let (mut traversal, device) = (Traversal::default(), construct.device);
    traversal.add_parameters(&mut state.shadows, construct, device, launch, is_cpu);
    traversal.pending_addresses.extend(state.variable_filter.select_variables(&mut state.shadows, device));
    let epoch = state.shadows.epoch;
    while let Some(address) = traversal.pending_addresses.pop() {
        let key = find_pointee(&state.shadows, device, address);
        let Some(shadow) = key.and_then(|key| state.shadows.get_mut(key)) else { continue };
        if std::mem::replace(&mut shadow.last_kernel_id, construct.id) == construct.id {
            continue;
        }
        traversal.pending_addresses.extend(shadow.attached_pointers.values().copied());
        shadow.is_selected |= construct.is_selected && shadow.origin != Origin::Variable;
        if shadow.is_selected {
            // Every launch that reaches it is scanned.
            shadow.advance_epoch(epoch);
            state.has_used_selection = true;
        } else if !is_admitted {
            continue;
        }
        construct.reachable.push(shadow.get_key());
        (shadow.launch_count, shadow.synchronized_epoch) = (shadow.launch_count + 1, None);
        if construct.needs_snapshot(shadow) && (shadow.was_uploaded || shadow.size <= MAX_POISONED_SIZE) {
            shadow.ensure_snapshot(epoch, &mut state.dirty_pages);
        }
        shadow.scan_all_host_changes(epoch, &mut state.dirty_pages);
        if is_cpu {
            traversal.add_stored_pointers(shadow);
        }
    }
    // The device copy of a variable lies in a loaded library, so its address looks like a host address.
    let is_variable = |value| state.shadows.find_nearest(device, value).is_some_and(|(_, distance)| distance == 0);
    let is_on_host = |value| pointers::is_host_address(value) && !is_variable(value);
    traversal.candidates.retain(|candidate| is_on_host(candidate.pointer.value));
    traversal.candidates
}

impl Traversal {
    fn add_candidate(&mut self, address: usize, value: usize, subject: Subject, is_member: bool) {
        self.candidates.push(CandidatePointerInfo { pointer: CandidatePointer { address, value }, subject, is_member });
    }

    fn add_parameters(
        &mut self,
        shadows: &mut ShadowTable,
        construct: &Construct,
        device: usize,
        launch: &Launch,
        is_cpu: bool,
    ) {
        let items = construct.items.iter().filter(|item| item.map_type.contains(MapType::TARGET_PARAM));
        // Some compilers pass the launch environment first, without a list item.
        let first_index = launch.parameters.len().saturating_sub(items.clone().count());
        for (item, parameter) in items.zip(&launch.parameters[first_index..]) {
            let (value, size, map_type) = (parameter.get(), item.host.len(), item.map_type);
            let get_subject = |offset| Subject { name: item.name, size, offset, map_location: Default::default() };
            let first_byte = value.wrapping_add(item.host.begin - item.base);
            if map_type.contains(MapType::PRIVATE) {
                let is_initialized = is_cpu && map_type.intersects(MapType::TO | MapType::ATTACH);
                let private_copy = if map_type.contains(MapType::ATTACH) { value } else { first_byte };
                // SAFETY: the runtime has just created the private copy, in this address space.
                let bytes = if is_initialized { unsafe { get_bytes(private_copy, size) } } else { &[] };
                for (offset, value) in pointers::scan_for_addresses(private_copy, bytes) {
                    self.pending_addresses.push(value);
                    self.add_candidate(private_copy + offset, value, get_subject(offset as isize), true);
                }
            } else if !map_type.contains(MapType::LITERAL) || size == 0 || size == WORD_SIZE {
                let section = (size == 0).then(|| find_section_by_base(shadows, device, item.base.0, value)).flatten();
                let pointee = if map_type.contains(MapType::PTR_AND_OBJ) { value } else { first_byte };
                self.pending_addresses.push(section.unwrap_or(pointee));
                if is_cpu && value == item.base.0 {
                    self.add_candidate(parameter.as_ptr() as usize, value, get_subject(0), false);
                }
            }
        }
    }

    /// `shadow` is on a CPU device.
    fn add_stored_pointers(&mut self, shadow: &ShadowAllocation) {
        let prefix = shadow.read_device(0..shadow.size.min(SCANNED_PREFIX_SIZE));
        let scan_values = |bytes| pointers::scan_for_addresses(shadow.device_address, bytes).map(|(_, value)| value);
        let contents = shadow.read_device(0..shadow.size);
        if shadow.size <= SCANNED_PREFIX_SIZE || scan_values(&prefix).any(arena::contains_address) {
            self.pending_addresses.extend(scan_values(&contents));
        }
        for &offset in &shadow.pointer_offsets {
            // SAFETY: the word lies in the allocation, which is in this address space.
            let value = unsafe { read_word(shadow.device_address + offset) };
            self.pending_addresses.push(value);
            // SAFETY: an upload has read this host word, and the program has not released it.
            let is_host_value = shadow.host_address.is_some_and(|host| unsafe { read_word(host + offset) } == value);
            if is_host_value && !arena::contains_address(value) {
                self.add_candidate(shadow.device_address + offset, value, shadow.get_subject(offset as isize), true);
            }
        }
    }
}

/// After `map(p[1000:10])`, the `device_base` that a kernel gets for `p` lies far outside the section.
fn find_section_by_base(
    shadows: &mut ShadowTable,
    device: usize,
    host_base: usize,
    device_base: usize,
) -> Option<usize> {
    if host_base == device_base || shadows.find_nearest(device, device_base)?.0.device_address == device_base {
        return None;
    }
    let sections = find_mappings_from(host_base).into_iter().filter(|key| key.0 == device);
    sections.map(|key| key.1).find(|&device_address| {
        let host_address = shadows.get_mut((device, device_address)).and_then(|shadow| shadow.host_address);
        host_address.is_some_and(|host| device_address.wrapping_sub(host) == device_base.wrapping_sub(host_base))
    })
}

/// The base of a section may precede the allocation, and a pointer may be just past its end.
fn find_pointee(shadows: &ShadowTable, device: usize, address: usize) -> Option<ShadowKey> {
    let (shadow, distance) = shadows.find_nearest(device, address)?;
    let is_near = || arena::contains_address(address) || (!shadow.is_on_cpu() && distance < shadow.size);
    (distance == 0 || is_near()).then(|| shadow.get_key())
}

pub fn report_dereference(
    state: &mut State,
    device: usize,
    site: SourceSite,
    candidate: &CandidatePointerInfo,
    is_write: bool,
) {
    let value = candidate.pointer.value;
    if state.allowed_host_memory.contains_address(value) {
        return;
    }
    let is_pointee_mapped = state.shadows.iter().any(|shadow| {
        shadow.device.number == device
            && shadow.host_address.is_some_and(|host| (host..host + shadow.size).contains(&value))
    });
    let problem = match candidate.is_member {
        true => Problem::UnmappedMember {
            path: state.layouts.get_member_path(candidate.subject),
            is_pointee_mapped,
            is_write,
        },
        false => Problem::UnmappedPointer { is_write },
    };
    state.report.add_finding(problem, site, candidate.subject);
}
