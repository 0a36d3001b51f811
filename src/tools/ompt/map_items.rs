//! Collects the list items of a construct for the `target_map` callback.

use crate::abi::MapType;
use crate::address::{HostAddr, HostRange};
use crate::event::{ConstructKind, Event, MappedRange};
use crate::runtime::devices;
use std::ffi::c_uint;

// From `ompt_target_map_flag_t`.
const ALLOC: c_uint = 0x4;
const RELEASE: c_uint = 0x8;
const FLAGS: [(MapType, c_uint); 4] =
    [(MapType::TO, 0x1), (MapType::FROM, 0x2), (MapType::DELETE, 0x10), (MapType::IMPLICIT, 0x20)];

/// The callback's arrays. An item without a device copy has the device address 0.
#[derive(Default)]
pub struct MapItems {
    pub host_addresses: Vec<usize>,
    pub device_addresses: Vec<usize>,
    pub sizes: Vec<usize>,
    pub flags: Vec<c_uint>,
}

impl MapItems {
    pub fn apply_event(&mut self, construct: ConstructKind, device: usize, event: &Event) {
        match *event {
            Event::Argument { begin, size, map_type, .. } if construct != ConstructKind::Update => {
                let map_type = MapType::from_bits_retain(map_type);
                if map_type.intersects(MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH | MapType::RETURN_PARAM) {
                    return;
                }
                let mut flags =
                    FLAGS.iter().filter(|(bit, _)| map_type.contains(*bit)).fold(0, |flags, (_, flag)| flags | flag);
                if !map_type.intersects(MapType::TO | MapType::FROM | MapType::DELETE) {
                    flags |= if construct == ConstructKind::ExitData { RELEASE } else { ALLOC };
                }
                let environment = devices::iter_devices().nth(device).and_then(|slot| slot.get_if_started());
                let present = environment.and_then(|environment| environment.translate_address(begin));
                self.host_addresses.push(begin.0);
                self.device_addresses.push(present.map_or(0, |address| address.0));
                self.sizes.push(size as usize);
                self.flags.push(flags);
            }
            Event::Mapped(MappedRange { host, device, .. }) => {
                for (&begin, address) in self.host_addresses.iter().zip(&mut self.device_addresses) {
                    if host.contains(HostRange::new(HostAddr(begin), 1)) {
                        *address = device.0 + (begin - host.begin.0);
                    }
                }
            }
            _ => {}
        }
    }
}
