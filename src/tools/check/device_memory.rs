//! Reads and poisons device memory without emitting events.

use super::bytes::{get_bytes, split_range};
use super::poison::get_poison;
use crate::address::{DeviceAddr, Direction, HostAddr, PAGE_SIZE};
use crate::device::{Device, Queue};
use crate::runtime::devices;
use std::borrow::Cow;
use std::ops::Range;

pub fn find_device(device_number: usize) -> Option<&'static Device> {
    Some(&devices::iter_devices().nth(device_number)?.get_if_started()?.device)
}

/// Whether the memory of `device` is in this process's address space.
pub fn is_cpu(device: &Device) -> bool {
    device.get_streams().is_none()
}

/// The size of the chunks in which the memory of `device` is best processed.
pub fn get_chunk_size(device: &Device) -> usize {
    if is_cpu(device) { PAGE_SIZE } else { 256 * PAGE_SIZE }
}

/// # Safety
/// `addresses` must be allocated on `device` while the result is in use.
pub unsafe fn read_device_bytes(device: &'static Device, addresses: Range<usize>) -> Cow<'static, [u8]> {
    if is_cpu(device) {
        // SAFETY: `addresses` is allocated, in this address space.
        return Cow::Borrowed(unsafe { get_bytes(addresses.start, addresses.len()) });
    }
    let mut bytes = vec![0; addresses.len()];
    // SAFETY: `addresses` is allocated, and `bytes` has the same length.
    unsafe { copy_and_wait(device, Direction::FromDevice, HostAddr::of(bytes.as_mut_ptr()), addresses) };
    Cow::Owned(bytes)
}

/// # Safety
/// `addresses` must be allocated on `device`.
pub unsafe fn write_poison(device: &'static Device, addresses: Range<usize>) {
    for chunk in split_range(addresses, get_chunk_size(device)) {
        let mut bytes = Cow::Borrowed(get_poison(chunk.start, chunk.len().min(PAGE_SIZE)));
        if chunk.len() > PAGE_SIZE {
            bytes = bytes.repeat(chunk.len().div_ceil(PAGE_SIZE)).into();
        }
        // SAFETY: `chunk` is allocated, and `bytes` is at least as long.
        unsafe { copy_and_wait(device, Direction::ToDevice, HostAddr::of(bytes.as_ptr()), chunk) };
    }
}

/// An error is ignored, since a failed device reports it to the program at its next construct.
///
/// # Safety
/// `addresses` must be allocated on `device`, and `buffer` must be valid for as many bytes.
unsafe fn copy_and_wait(device: &'static Device, direction: Direction, buffer: HostAddr, addresses: Range<usize>) {
    let mut queue = Queue::new(device);
    // SAFETY: `buffer` and `addresses` stay valid until the wait ends.
    _ = unsafe { queue.copy_memory(direction, buffer, DeviceAddr(addresses.start), addresses.len()) }
        .and_then(|()| queue.synchronize_stream());
}
