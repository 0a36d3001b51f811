//! The device memory that is in use, as a listener can tell from the events.

use crate::address::DeviceAddr;
use crate::event::{Event, MappedRange};
use crate::source::VariableName;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Allocation {
    pub address: DeviceAddr,
    pub size: usize,
    pub name: VariableName,
}

/// The mappings and `omp_target_alloc` blocks of all devices.
#[derive(Default)]
pub struct AllocationTable(BTreeMap<(usize, DeviceAddr), Allocation>);

impl AllocationTable {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Returns the allocation that `event` frees, if any.
    pub fn apply_event(&mut self, device: usize, event: &Event) -> Option<Allocation> {
        let allocation = match *event {
            Event::Mapped(MappedRange { name, host, device: address }) => {
                Allocation { address, size: host.len(), name }
            }
            Event::Allocated { device: address, size } => Allocation { address, size, name: VariableName::default() },
            Event::Unmapping(MappedRange { device: address, .. }) | Event::Freed { device: address } => {
                return self.0.remove(&(device, address));
            }
            _ => return None,
        };
        self.0.insert((device, allocation.address), allocation);
        None
    }

    /// The allocation on `device` that contains `address`.
    pub fn find_allocation(&self, device: usize, address: DeviceAddr) -> Option<&Allocation> {
        let (_, allocation) = self.0.range((device, DeviceAddr(0))..=(device, address)).next_back()?;
        (address.0 < allocation.address.0 + allocation.size).then_some(allocation)
    }

    pub fn iter_allocations(&self, device: usize) -> impl Iterator<Item = &Allocation> {
        self.0.range((device, DeviceAddr(0))..(device + 1, DeviceAddr(0))).map(|(_, allocation)| allocation)
    }
}
