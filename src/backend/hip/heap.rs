//! The memory pool behind `malloc` in LLVM 19's AMD device runtime.

use crate::backend::{DeviceAccess, Module};
use crate::config;
use crate::error::Result;

/// Unless the device is small or the user sets another size.
const DEFAULT_HEAP_BYTES: usize = 512 << 20;

pub fn initialize_heap(module: &dyn Module, access: &dyn DeviceAccess, device_memory_bytes: usize) -> Result<()> {
    if let Some(pool) = module.find_global(c"__omp_rtl_device_memory_pool")? {
        let size = config::get_config().heap_size.unwrap_or(DEFAULT_HEAP_BYTES.min(device_memory_bytes / 32));
        access.write_bytes(pool, bytemuck::bytes_of(&[access.allocate_table(size)?.address.0, size]))?;
    }
    let tracker = module.find_global(c"__omp_rtl_device_memory_pool_tracker")?;
    tracker.map_or(Ok(()), |tracker| access.write_bytes(tracker, &[0; 32]))
}
