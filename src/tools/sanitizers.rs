//! Lets valgrind and the sanitizers see the CPU device's memory and the runtime's synchronization.

use crate::address::DeviceAddr;
use crate::device::Device;
use crate::event;
use crate::os::sync::SpinMutex;
use crate::os::{fork, sanitizers};
use std::collections::BTreeMap;

/// The start of the `malloc` block behind each device address.
static BLOCKS: SpinMutex<BTreeMap<DeviceAddr, usize>> = SpinMutex::new(BTreeMap::new());

pub fn connect_sanitizers() {
    if sanitizers::connect_thread_sanitizer() {
        event::add_listener(|_, _| sanitizers::order_with_other_threads());
    }
    if sanitizers::has_heap_checker() {
        fork::register_handler(|| {
            let blocks = BLOCKS.lock();
            Box::new(move |_| drop(blocks))
        });
        Device::set_allocator_hook(allocate_block, free_block);
    }
}

/// Each item ends where a `malloc` block does, so that the tool reports an overrun.
fn allocate_block(size: usize, alignment: usize, offset: usize) -> Option<DeviceAddr> {
    let mut start = std::ptr::null_mut();
    // SAFETY: `start` is writable.
    (unsafe { libc::posix_memalign(&mut start, alignment, offset + size) } == 0).then_some(())?;
    let address = DeviceAddr::of(start) + offset;
    BLOCKS.lock().insert(address, start as usize);
    Some(address)
}

fn free_block(address: DeviceAddr) -> bool {
    let start = BLOCKS.lock().remove(&address);
    // SAFETY: `allocate_block` got the block from `posix_memalign`, and it is freed once.
    start.inspect(|&start| unsafe { libc::free(start as *mut _) }).is_some()
}
