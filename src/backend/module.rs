//! An image on a device, and what it needs from the layer above in order to set itself up.

use crate::address::DeviceAddr;
use crate::error::Result;
use bytemuck::{AnyBitPattern, NoUninit};
use std::ffi::CStr;

#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub handle: usize,
    /// The most threads in a block. A CPU region sizes its own teams, so its launch lowers this to its `thread_limit`.
    pub max_threads: u32,
    pub static_shared_bytes: u32,
    /// Known where the driver would not check it.
    pub parameter_bytes: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Global {
    pub address: DeviceAddr,
    pub size: usize,
}

/// Dropping it unloads the image. The defaults suit an image that the dynamic loader sets up.
pub trait Module: Send + Sync {
    /// Completes a load that needs the dynamic loader. Call it with no lock held; several threads may.
    fn link_module(&self) -> Result<()> {
        Ok(())
    }
    /// Whether its kernels print through the driver.
    fn uses_printf(&self) -> bool {
        false
    }
    fn find_function(&self, name: &CStr) -> Result<Option<Function>>;
    fn find_global(&self, name: &CStr) -> Result<Option<Global>>;
    /// Provides the memory behind the device runtime's `malloc`.
    fn initialize_heap(&self, _access: &dyn DeviceAccess) -> Result<()> {
        Ok(())
    }
    /// Loads a kernel now if the driver would otherwise do so at its first launch, and wait for running kernels then.
    fn preload_function(&self, _name: &CStr) -> Result<()> {
        Ok(())
    }
    fn run_constructors(&self, _access: &dyn DeviceAccess) -> Result<()> {
        Ok(())
    }
    fn run_destructors(&self, _access: &dyn DeviceAccess) -> Result<()> {
        Ok(())
    }
}

/// Blocking operations on one module's device.
pub trait DeviceAccess {
    /// Device memory that lasts until the module is unloaded.
    fn allocate_table(&self, size: usize) -> Result<Global>;
    /// Writes as much of `bytes` as `global` holds, since device runtimes differ in their structs' lengths.
    fn write_bytes(&self, global: Global, bytes: &[u8]) -> Result<()>;
    /// Fills as much of `bytes` as `global` holds.
    fn read_bytes(&self, global: Global, bytes: &mut [u8]) -> Result<()>;
    /// Runs a kernel without parameters on one thread.
    fn run_kernel(&self, name: &CStr) -> Result<()>;
}

impl dyn DeviceAccess + '_ {
    /// What `global` is too short for is zero.
    pub fn read_global<T: AnyBitPattern>(&self, global: Global) -> Result<T> {
        let mut bytes = vec![0; size_of::<T>()];
        self.read_bytes(global, &mut bytes).map(|()| bytemuck::pod_read_unaligned(&bytes))
    }

    /// Copies `table` to the device, and returns its address there.
    pub fn upload_table<T: NoUninit>(&self, table: &[T]) -> Result<DeviceAddr> {
        if table.is_empty() {
            return Ok(DeviceAddr(0));
        }
        let global = self.allocate_table(size_of_val(table))?;
        self.write_bytes(global, bytemuck::cast_slice(table)).map(|()| global.address)
    }
}
