//! Page-locks host memory at the program's request.

use super::deferral::expose_host_memory;
use super::device_memory::{check_span, get_device};
use crate::address::{DeviceAddr, HostAddr, HostRange};
use crate::backend::Streams;
use crate::device::Device;
use crate::error::Result;
use std::collections::BTreeMap;

/// By start address: the length, the lock count, and whether this library pinned the range.
static LOCKED_RANGES: parking_lot::Mutex<BTreeMap<HostAddr, (usize, usize, bool)>> =
    parking_lot::Mutex::new(BTreeMap::new());

/// Pins host memory for a GPU, and returns the address by which its kernels reach it. Locks nest.
pub fn lock_memory(host: HostAddr, size: usize, number: i32) -> Result<DeviceAddr> {
    let Some(device) = get_device(number)? else { return Ok(DeviceAddr(host.0)) };
    expose_host_memory(device, "llvm_omp_target_lock_mem pinned host memory")?;
    device.get_streams().map_or(Ok(()), |streams| pin_range(streams, host, size))?;
    device.get_backend().get_pinned_address(host).inspect_err(|_| _ = unlock_memory(host, number))
}

fn pin_range(streams: &dyn Streams, host: HostAddr, size: usize) -> Result<()> {
    let range = HostRange::new(HostAddr(check_span(host.0, 0, size)?), size);
    let mut locked = LOCKED_RANGES.lock();
    match locked.range_mut(..=host).next_back() {
        Some((&begin, (len, count, _))) if HostRange::new(begin, *len).contains(range) => *count += 1,
        _ => {
            let pins = !(streams.is_pinned(host) && streams.is_pinned(host + size.saturating_sub(1)));
            if pins {
                streams.pin_memory(host, size)?;
            }
            locked.insert(host, (size, 1, pins));
        }
    }
    Ok(())
}

pub fn unlock_memory(host: HostAddr, number: i32) -> Result<()> {
    let Some(streams) = get_device(number)?.and_then(Device::get_streams) else { return Ok(()) };
    let mut locked = LOCKED_RANGES.lock();
    let holds = |(begin, (len, ..)): &(&HostAddr, &mut (usize, usize, bool))| host - **begin < *len;
    let Some((&begin, (_, count, pinned))) = locked.range_mut(..=host).next_back().filter(holds) else {
        bail!("{host} is not locked");
    };
    *count -= 1;
    if let (0, pinned) = (*count, *pinned) {
        locked.remove(&begin);
        return if pinned { streams.unpin_memory(begin) } else { Ok(()) };
    }
    Ok(())
}
