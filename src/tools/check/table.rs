//! The shadow allocations of all devices, by device address.

use super::host_index::{self, ShadowKey};
use super::shadow::{Origin, ShadowAllocation};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct ShadowTable {
    allocations: BTreeMap<ShadowKey, Box<ShadowAllocation>>,
    /// The keys of the `declare target` variables.
    pub variables: BTreeSet<ShadowKey>,
    /// Incremented by each launch that is not checked.
    pub epoch: u64,
    /// In a forked child, the ID of the parent's last construct. The parent reports the mappings up to it.
    pub last_inherited_id: u64,
}

impl ShadowTable {
    pub fn insert(&mut self, shadow: ShadowAllocation) {
        match shadow.host_address {
            Some(_) if shadow.origin == Origin::Variable => _ = self.variables.insert(shadow.get_key()),
            Some(host) => _ = host_index::lock_for_writing().insert((host, shadow.get_key())),
            None => {}
        }
        self.allocations.insert(shadow.get_key(), Box::new(shadow));
    }

    pub fn remove(&mut self, key: ShadowKey) -> Option<Box<ShadowAllocation>> {
        self.variables.remove(&key);
        self.allocations.remove(&key)
    }

    pub fn get(&self, key: ShadowKey) -> Option<&ShadowAllocation> {
        self.allocations.get(&key).map(Box::as_ref)
    }

    /// A library has received the device address `address`, and may pass it to a system call at any time.
    /// Returns whether that is new for its allocation.
    pub fn mark_exposed(&mut self, address: usize) -> bool {
        let last_device = self.allocations.last_key_value().map_or(0, |(key, _)| key.0);
        (0..=last_device).any(|device| {
            let mut shadows = self.iter_overlapping(device, address..address + 1);
            shadows.any(|shadow| !std::mem::replace(&mut shadow.is_exposed, true))
        })
    }

    pub fn get_mut(&mut self, key: ShadowKey) -> Option<&mut ShadowAllocation> {
        self.allocations.get_mut(&key).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = &ShadowAllocation> {
        self.allocations.values().map(Box::as_ref)
    }

    /// The allocations on `device` that contain any of `addresses`, in descending order.
    pub fn iter_overlapping(
        &mut self,
        device: usize,
        addresses: Range<usize>,
    ) -> impl Iterator<Item = &mut ShadowAllocation> {
        let candidates = self.allocations.range_mut((device, 0)..(device, addresses.end)).rev();
        candidates
            .map(|(_, shadow)| shadow.as_mut())
            .take_while(move |shadow| shadow.get_addresses().end > addresses.start)
    }

    /// The allocation on `device` that is nearest to `address`, and its distance, which is 0 if it contains `address`.
    pub fn find_nearest(&self, device: usize, address: usize) -> Option<(&ShadowAllocation, usize)> {
        let below = self.allocations.range((device, 0)..=(device, address)).next_back();
        let below = below.map(|(_, shadow)| (&**shadow, address.saturating_sub(shadow.get_addresses().end - 1)));
        if let Some((_, 0)) = below {
            return below;
        }
        let above = self.allocations.range((device, address)..(device + 1, 0)).next();
        let above = above.map(|(_, shadow)| (&**shadow, shadow.device_address - address));
        below.into_iter().chain(above).min_by_key(|&(_, distance)| distance)
    }
}
