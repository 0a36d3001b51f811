//! The device memory routines of `omp.h`. A device number may also mean the host.

use super::{DeviceSlot, deferral, devices, registry};
use crate::address::{ADDRESS_LIMIT, DeviceAddr, HostAddr, HostRange};
use crate::backend::MemoryKind;
use crate::device::Device;
use crate::error::{ErrorKind, Result};
use crate::event::{self, Event, MappedRange};
use crate::mapping::DataEnvironment;
use crate::source::VariableName;

/// `None` for the host.
#[inline]
fn get_environment(number: i32) -> Result<Option<&'static DataEnvironment>> {
    devices::select_for_routine(number)?
        .map(|slot| slot.ensure_initialized().map_err(|error| error.add_context(slot)))
        .transpose()
}

#[inline]
pub(super) fn get_device(number: i32) -> Result<Option<&'static Device>> {
    Ok(get_environment(number)?.map(|environment| &environment.device))
}

pub(super) fn check_span(address: usize, offset: usize, len: usize) -> Result<usize> {
    if address == 0 {
        bail!("a pointer is null, with the size {len} and the offset {offset}");
    }
    // An offset may wrap, as a negative one does.
    let start = address.wrapping_add(offset);
    if len >= ADDRESS_LIMIT || start >= ADDRESS_LIMIT {
        bail!(
            "the size {} or the offset {} from {address:#x} exceeds the address limit {ADDRESS_LIMIT:#x}",
            len as isize,
            offset as isize
        );
    }
    Ok(start)
}

/// `omp_target_alloc`. Under `unified_shared_memory` the host must be able to use the memory too.
#[inline]
pub fn allocate_default_memory(size: usize, number: i32) -> Result<usize> {
    if !registry::requires_unified_memory() {
        return allocate_memory(MemoryKind::Device, size, number);
    }
    let address = allocate_memory(MemoryKind::Shared, size, number)?;
    // On an MI200, the hardware's floating-point atomics have no effect on fine-grained memory.
    set_coarse_grained(HostRange::new(HostAddr(address), size), number).map(|()| address).inspect_err(|_| {
        // SAFETY: the memory was just allocated on this device, and the program has not seen it.
        _ = unsafe { free_memory(MemoryKind::Shared, DeviceAddr(address), number) }
    })
}

pub fn set_coarse_grained(range: HostRange, number: i32) -> Result<()> {
    let device = get_device(number)?.filter(|_| !range.is_empty());
    device.map_or(Ok(()), |device| device.get_backend().set_coarse_grained(range))
}

pub fn is_coarse_grained(range: HostRange, number: i32) -> Result<bool> {
    Ok(get_device(number)?.is_some_and(|device| device.get_backend().is_coarse_grained(range)))
}

#[inline]
pub fn allocate_memory(kind: MemoryKind, size: usize, number: i32) -> Result<usize> {
    match get_environment(number)? {
        _ if size == 0 => Ok(0),
        Some(environment) => match event::time_setup(|| environment.device.allocate_for_program(kind, size)) {
            Ok(device) => {
                match kind {
                    MemoryKind::Device => deferral::note_program_allocation(),
                    _ => deferral::expose_host_memory(
                        &environment.device,
                        "the program allocated pinned or managed memory",
                    )?,
                }
                event::emit_event(environment.device.number, || Event::Allocated { device, size });
                Ok(device.0)
            }
            Err(error) if error.kind() != ErrorKind::OutOfMemory => Err(error),
            Err(error) => {
                Err(environment.make_out_of_memory_error(error, size, &format!("the program on device {number}")))
            }
        },
        // SAFETY: `malloc` takes any size.
        None => match unsafe { libc::malloc(size) } as usize {
            0 => bail!("out of memory: cannot allocate {size} bytes on the host"),
            address => Ok(address),
        },
    }
}

/// # Safety
/// If `number` is the host, `address` must come from [`allocate_memory`]. On a device it is checked.
#[inline]
pub unsafe fn free_memory(kind: MemoryKind, address: DeviceAddr, number: i32) -> Result<()> {
    let device = get_device(number)?;
    let free_on = |device: &Device| {
        device.drain_deferred_work()?;
        device.free_for_program(address).inspect(|&freed| {
            if freed {
                event::emit_event(device.number, || Event::Freed { device: address });
            }
        })
    };
    if address.0 == 0 || device.map_or(Ok(false), free_on)? {
        return Ok(());
    }
    // libomp's allocators pass the default device, which may have changed since the allocation.
    for environment in devices::iter_devices().filter_map(DeviceSlot::get_if_started) {
        let owner = &environment.device;
        if kind == MemoryKind::Device && owner.is_program_allocation(address) {
            bail!("{address} was allocated on device {}, not on device {number}", owner.number);
        } else if kind != MemoryKind::Device && free_on(owner)? {
            return Ok(());
        }
    }
    if device.is_some() {
        bail!("{address} was not allocated on device {number}, or has already been freed");
    }
    // SAFETY: `number` is the host, where `allocate_memory` used `malloc`.
    unsafe { libc::free(address.as_ptr()) };
    Ok(())
}

#[inline]
pub fn get_mapped_address(host: HostAddr, number: i32) -> Result<Option<DeviceAddr>> {
    Ok(match get_environment(number)? {
        _ if host.0 == 0 => None,
        Some(environment) => environment.translate_address(host).or_else(|| get_zero_copy_address(host, number)),
        None => Some(DeviceAddr(host.0)),
    })
}

/// With automatic zero-copy a map leaves no entry, and the program must still find what it has mapped.
fn get_zero_copy_address(host: HostAddr, number: i32) -> Option<DeviceAddr> {
    devices::select_for_routine(number).ok()??.uses_zero_copy().then_some(DeviceAddr(host.0))
}

/// As [`get_mapped_address`], for a caller that hands the address to the program.
#[inline]
pub fn expose_mapped_address(host: HostAddr, number: i32) -> Result<Option<DeviceAddr>> {
    if let Some(environment) = get_environment(number)? {
        deferral::expose_memory(&environment.device, "omp_get_mapped_ptr returned a device address")?;
    }
    get_mapped_address(host, number)
}

pub fn is_accessible(host: HostAddr, size: usize, number: i32) -> Result<bool> {
    match devices::select_for_routine(number)? {
        _ if host.0 == 0 || size >= ADDRESS_LIMIT => Ok(false),
        Some(slot) if !slot.get_properties().has_pageable_memory_access => {
            let streams = slot.ensure_initialized()?.device.get_streams();
            Ok(streams
                .is_some_and(|streams| streams.is_pinned(host) && streams.is_pinned(host + size.saturating_sub(1))))
        }
        _ => Ok(true),
    }
}

pub fn associate_pointer(host: HostAddr, device: DeviceAddr, size: usize, offset: usize, number: i32) -> Result<()> {
    let Some(environment) = get_environment(number)? else {
        bail!("device {number} is the host, which has no mappings")
    };
    if size == 0 {
        bail!("the size to associate with {host} is zero");
    }
    let (host, device) = (HostAddr(check_span(host.0, 0, size)?), DeviceAddr(check_span(device.0, offset, size)?));
    deferral::expose_memory(&environment.device, "omp_target_associate_ptr mapped the program's device memory")?;
    environment.associate_pointer(MappedRange {
        name: VariableName::default(),
        host: HostRange::new(host, size),
        device,
    })
}

pub fn disassociate_pointer(host: HostAddr, number: i32) -> Result<()> {
    get_environment(number)?
        .ok_or_else(|| error!("device {number} is the host, which has no mappings"))?
        .disassociate_pointer(host)
}

/// `omp_pause_resource`: a soft pause empties the cache, and a hard one drops the mappings too.
pub fn pause_devices(hard: bool, number: Option<i32>) -> Result<()> {
    let selection = number.map(devices::select_for_routine).transpose()?.map(|slot| slot.map(|slot| slot.number));
    let selected = devices::iter_devices().filter(|slot| selection.is_none_or(|number| number == Some(slot.number)));
    selected.filter_map(DeviceSlot::get_if_started).try_for_each(|environment| {
        environment.device.drain_deferred_work()?;
        if hard {
            environment.unmap_within(&HostRange::new(HostAddr(0), usize::MAX))?;
        }
        environment.device.empty_cache()
    })
}
