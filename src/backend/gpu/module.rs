//! An image loaded on a GPU.

use super::api::{self, Handle, call};
use super::driver::Driver;
use super::kernel::SharedMemoryLimits;
use crate::address::DeviceAddr;
use crate::backend::{DeviceAccess, Function, Global, Module};
use crate::error::{self, ErrorKind, Result};
use crate::image::{Architecture, Image, SymbolKind};
use std::ffi::CStr;
use std::sync::Arc;

pub struct GpuModule {
    pub driver: Driver,
    pub handle: usize,
    pub image: Arc<Image<'static>>,
    /// What the driver loaded in place of the image's bytes, and may go on reading.
    pub _patched_bytes: Option<Vec<u8>>,
    pub device_memory_bytes: usize,
    pub uses_printf: bool,
    pub shared_memory: Arc<SharedMemoryLimits>,
}

impl GpuModule {
    /// HIP aborts the process when asked for some kinds of missing symbol, so the image is asked first. PTX has no
    /// table, and CUDA answers for it.
    fn is_symbol_missing(&self, name: &CStr, kind: SymbolKind) -> bool {
        self.image
            .elf
            .as_ref()
            .is_some_and(|elf| elf.find_symbol(name.to_bytes()).is_none_or(|symbol| symbol.kind != kind))
    }

    fn check_lookup_status(&self, call: &CStr, status: api::Status) -> Result<bool> {
        match status {
            api::SUCCESS => Ok(true),
            api::NOT_FOUND => Ok(false),
            _ => Err(api::make_driver_error(call, status, &self.driver.vendor.get_error_string(status))),
        }
    }
}

impl Module for GpuModule {
    fn initialize_heap(&self, access: &dyn DeviceAccess) -> Result<()> {
        self.driver.vendor.initialize_heap(self, access, self.device_memory_bytes)
    }

    fn preload_function(&self, name: &CStr) -> Result<()> {
        if self.driver.vendor.get_properties().loads_kernels_lazily {
            self.find_function(name).map(drop)
        } else {
            Ok(())
        }
    }

    fn run_constructors(&self, access: &dyn DeviceAccess) -> Result<()> {
        self.driver.vendor.run_constructors(self, &self.image, access)
    }

    fn run_destructors(&self, access: &dyn DeviceAccess) -> Result<()> {
        self.driver.vendor.run_destructors(self, &self.image, access)
    }

    fn uses_printf(&self) -> bool {
        self.uses_printf
    }

    fn find_function(&self, name: &CStr) -> Result<Option<Function>> {
        let parameter_bytes = self.image.get_amd_parameter_bytes(name);
        let not_a_kernel = matches!(self.image.architecture, Architecture::Amd(_)) && parameter_bytes.is_none();
        if not_a_kernel || self.is_symbol_missing(name, SymbolKind::Function) {
            return Ok(None);
        }
        let (vendor, api, _context) = (self.driver.vendor, self.driver.get_api(), self.driver.enter_context()?);
        let (mut handle, mut max_threads, mut shared) = (std::ptr::null_mut(), 0, 0);
        // SAFETY: the module is loaded, and the driver writes one value each time.
        unsafe {
            let status = (api.module_function.function)(&mut handle, self.handle as Handle, name.as_ptr());
            if !self.check_lookup_status(api.module_function.name, status)? {
                return Ok(None);
            }
            call!(vendor, api.function_attribute, &mut max_threads, api::FUNCTION_MAX_THREADS, handle)?;
            call!(vendor, api.function_attribute, &mut shared, api::FUNCTION_SHARED_BYTES, handle)?;
        }
        // A function of an unloaded module may have had this handle.
        self.shared_memory.forget_function(handle);
        let (max_threads, static_shared_bytes) = (max_threads as u32, shared as u32);
        Ok(Some(Function { handle: handle as usize, max_threads, static_shared_bytes, parameter_bytes }))
    }

    fn find_global(&self, name: &CStr) -> Result<Option<Global>> {
        if self.is_symbol_missing(name, SymbolKind::Object) {
            return Ok(None);
        }
        let _context = self.driver.enter_context()?;
        let (get, mut address, mut size) = (self.driver.get_api().module_global, 0, 0);
        // SAFETY: the module is loaded, and the driver writes two values.
        let status = unsafe { (get.function)(&mut address, &mut size, self.handle as Handle, name.as_ptr()) };
        Ok(self.check_lookup_status(get.name, status)?.then_some(Global { address: DeviceAddr(address), size }))
    }
}

impl Drop for GpuModule {
    fn drop(&mut self) {
        let unload = || {
            let _context = self.driver.enter_context()?;
            // SAFETY: the module is loaded, and its owner is done with it.
            unsafe { call!(self.driver.vendor, self.driver.get_api().module_unload, self.handle as Handle) }
        };
        if let Err(error) = unload()
            && error.kind() != ErrorKind::ShutDown
        {
            error::report_error(&error.add_context("unloading an image"));
        }
    }
}
