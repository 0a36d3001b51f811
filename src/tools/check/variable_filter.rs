//! Selects the `declare target` variables that a launch has to scan.
//!
//! Every kernel can reach every variable. With many variables, neighbours on the host are compared as one group, so that
//! the cost of a launch does not grow with their number.

use super::bytes::get_bytes;
use super::host_index::ShadowKey;
use super::table::ShadowTable;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// Up to this count, each launch scans all variables.
pub const MAX_UNGROUPED_COUNT: usize = 64;
/// It is less than a page, so the bytes between two variables of a group are readable.
const MAX_GROUP_SIZE: usize = 1024;

struct VariableGroup {
    host_address: usize,
    snapshot: Vec<u8>,
    device_addresses: Vec<usize>,
}

#[derive(Default)]
struct DeviceVariables {
    groups: Vec<VariableGroup>,
    /// The variables that are scanned even if their group is unchanged.
    active: BTreeSet<usize>,
    /// The table's epoch at the last launch.
    epoch: u64,
}

#[derive(Default)]
pub struct VariableFilter {
    devices: FxHashMap<usize, DeviceVariables>,
}

impl VariableFilter {
    /// Must be called when variables are added or removed.
    pub fn clear(&mut self) {
        self.devices.clear();
    }

    /// The runtime is about to read or write the device address `key`.
    pub fn record_copy(&mut self, shadows: &ShadowTable, key: ShadowKey) {
        if let Some(variables) = self.devices.get_mut(&key.0) {
            variables.active.extend(shadows.variables.range((key.0, 0)..=key).next_back().map(|key| key.1));
        }
    }

    /// The device addresses of the variables to scan for a launch on `device`.
    pub fn select_variables(&mut self, shadows: &mut ShadowTable, device: usize) -> Vec<usize> {
        let list_all = |shadows: &ShadowTable| -> Vec<usize> {
            shadows.variables.range((device, 0)..(device + 1, 0)).map(|key| key.1).collect()
        };
        if shadows.variables.len() <= MAX_UNGROUPED_COUNT {
            return list_all(shadows);
        }
        let epoch = shadows.epoch;
        let Some(variables) = self.devices.get_mut(&device) else {
            let all = list_all(shadows);
            let groups = create_groups(shadows, device, &all);
            self.devices.insert(device, DeviceVariables { groups, active: all.iter().copied().collect(), epoch });
            return all;
        };
        let mut selected: Vec<_> = variables.active.iter().copied().collect();
        variables.active.retain(|&address| {
            shadows.get((device, address)).is_some_and(|shadow| {
                let has_pointers = !shadow.attached_pointers.is_empty() || !shadow.pointer_offsets.is_empty();
                has_pointers || shadow.size > MAX_GROUP_SIZE || shadow.is_selected || !shadow.stale.is_empty()
            })
        });
        for group in &mut variables.groups {
            // SAFETY: the group spans variables of a loaded object, and less than a page between them.
            let host_bytes = unsafe { get_bytes(group.host_address, group.snapshot.len()) };
            if *host_bytes != group.snapshot {
                group.snapshot.copy_from_slice(host_bytes);
                selected.extend(&group.device_addresses);
                variables.active.extend(&group.device_addresses);
            }
        }
        // The comparison of its group stood in for each scan that a variable missed.
        if std::mem::replace(&mut variables.epoch, epoch) == epoch {
            for &address in &selected {
                shadows.get_mut((device, address)).into_iter().for_each(|shadow| shadow.advance_epoch(epoch));
            }
        }
        selected
    }
}

fn create_groups(shadows: &ShadowTable, device: usize, device_addresses: &[usize]) -> Vec<VariableGroup> {
    let variables = device_addresses.iter().filter_map(|&address| shadows.get((device, address)));
    let variables = variables.filter(|shadow| shadow.size <= MAX_GROUP_SIZE);
    let mut variables: Vec<_> = variables.filter_map(|shadow| Some((shadow.host_address?, shadow))).collect();
    variables.sort_unstable_by_key(|&(host_address, _)| host_address);
    let mut groups = Vec::<VariableGroup>::new();
    for (host_address, shadow) in variables {
        if groups.last().is_none_or(|group| host_address + shadow.size - group.host_address > MAX_GROUP_SIZE) {
            groups.push(VariableGroup { host_address, snapshot: Vec::new(), device_addresses: Vec::new() });
        }
        let group = groups.last_mut().expect("a group was just added");
        let (known_size, size) = (group.snapshot.len(), host_address + shadow.size - group.host_address);
        // SAFETY: the group spans variables of a loaded object, and less than a page between them.
        group.snapshot.extend(unsafe { get_bytes(group.host_address + known_size, size.saturating_sub(known_size)) });
        group.device_addresses.push(shadow.device_address);
    }
    groups
}
