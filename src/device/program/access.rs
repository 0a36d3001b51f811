//! Blocking copies, allocations and launches for setting an image up and tearing it down.

use super::Program;
use crate::abi::CallingConvention;
use crate::address::{DeviceAddr, Direction, HostAddr};
use crate::backend::{DeviceAccess, Global, LaunchDimensions, MemoryKind};
use crate::device::{Device, Queue};
use crate::error::{self, Result};
use crate::os::sync::SpinMutex;
use std::ffi::CStr;

/// Tables that an image's device runtime points at.
pub struct Allocations {
    device: &'static Device,
    addresses: SpinMutex<Vec<DeviceAddr>>,
}

impl Allocations {
    pub fn new(device: &'static Device) -> Self {
        Self { device, addresses: SpinMutex::default() }
    }
}

impl Drop for Allocations {
    fn drop(&mut self) {
        for &address in self.addresses.get_mut().iter() {
            if let Err(error) = self.device.free_for_program(address) {
                error::report_error(&error.add_context("unloading an image"));
            }
        }
    }
}

impl Program {
    pub(super) fn as_access(&self) -> &dyn DeviceAccess {
        self
    }

    /// Copies at most `len` bytes between `host` and `global`.
    ///
    /// # Safety
    /// `host` must be valid for `len` bytes, and writable if `direction` leads to it.
    pub(super) unsafe fn copy_and_wait(
        &self,
        direction: Direction,
        host: HostAddr,
        global: Global,
        len: usize,
    ) -> Result<()> {
        let mut queue = Queue::new(self.device);
        // SAFETY: the length fits both sides, and the wait follows.
        unsafe { queue.copy_memory(direction, host, global.address, len.min(global.size)) }?;
        queue.synchronize_stream()
    }
}

impl DeviceAccess for Program {
    fn allocate_table(&self, size: usize) -> Result<Global> {
        let address = self.device.allocate_for_program(MemoryKind::Device, size)?;
        self.allocations.addresses.lock().push(address);
        Ok(Global { address, size })
    }

    fn write_bytes(&self, global: Global, bytes: &[u8]) -> Result<()> {
        // SAFETY: `bytes` is readable for its length.
        unsafe { self.copy_and_wait(Direction::ToDevice, HostAddr::of(bytes.as_ptr()), global, bytes.len()) }
    }

    fn read_bytes(&self, global: Global, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `bytes` is writable for its length.
        unsafe { self.copy_and_wait(Direction::FromDevice, HostAddr::of(bytes.as_mut_ptr()), global, bytes.len()) }
    }

    fn run_kernel(&self, name: &CStr) -> Result<()> {
        let function =
            self.module.find_function(name)?.ok_or_else(|| error!("kernel {name:?} not found in the image"))?;
        let mut queue = Queue::new(self.device);
        // SAFETY: constructors and destructors take no arguments.
        unsafe { queue.launch_kernel(&function, &LaunchDimensions::SINGLE, &mut [], CallingConvention::NO_ENVIRONMENT) }
            .and_then(|()| queue.synchronize_stream())
            .map_err(|error| error.add_context(format_args!("running {name:?}")))
    }
}
