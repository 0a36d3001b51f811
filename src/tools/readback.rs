//! Reads device memory on behalf of a tool.

use crate::address::{DeviceAddr, Direction, HostAddr};
use crate::device::{Device, Queue};
use crate::error::Result;
use crate::runtime::devices;

const CHUNK_BYTES: usize = 1 << 20;

/// The device that emitted an event.
pub fn find_started_device(number: usize) -> Option<&'static Device> {
    Some(&devices::iter_devices().nth(number)?.get_if_started()?.device)
}

/// Passes the `size` bytes at `start` to `consume`, in order and in chunks. Emits no event.
///
/// # Safety
/// The `size` bytes at `start` must stay allocated on `device` during the call.
pub unsafe fn read_device_memory(
    device: &'static Device,
    start: DeviceAddr,
    size: usize,
    consume: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    // The queue is dropped before the buffer, which completes a copy that an error left pending.
    let mut buffer = vec![0; size.min(CHUNK_BYTES)];
    let mut queue = Queue::new(device);
    (0..size).step_by(CHUNK_BYTES).try_for_each(|offset| {
        let chunk = &mut buffer[..CHUNK_BYTES.min(size - offset)];
        let destination = HostAddr::of(chunk.as_mut_ptr());
        // SAFETY: the source lies within `size` bytes of `start`, and `chunk` outlives the copy.
        unsafe { queue.copy_memory(Direction::FromDevice, destination, start + offset, chunk.len()) }?;
        queue.synchronize_stream()?;
        consume(chunk)
    })
}
