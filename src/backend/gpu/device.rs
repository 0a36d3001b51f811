//! A started GPU: memory, streams and launches.

use super::api::{self, Handle, call};
use super::driver::{Driver, on_stream};
use super::kernel::{ArgumentPointers, SharedMemoryLimits};
use super::module::GpuModule;
use super::{Context, Vendor};
use crate::abi::CallingConvention;
use crate::address::{DeviceAddr, HostAddr, HostRange};
use crate::backend::fixed_address;
use crate::backend::{
    Backend, Feature, Function, LaunchConfig, LaunchDimensions, MemoryKind, Module, NativeStream, RpcHeapPolicy,
    Streams,
};
use crate::config;
use crate::error::Result;
use crate::image::{Image, Parameter};
use once_cell::race::OnceBool;
use parking_lot::Mutex;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct GpuDevice {
    pub(super) driver: Driver,
    memory_bytes: usize,
    peers: Mutex<Vec<Context>>,
    pub(super) shared_memory: Arc<SharedMemoryLimits>,
    features: [OnceBool; 3],
    /// An image calls CUDA's `vprintf`, whose output appears after a wait but not after a query.
    pub(super) uses_printf: AtomicBool,
}

impl GpuDevice {
    pub fn new(vendor: &'static dyn Vendor, device: c_int, memory_bytes: usize) -> Result<Self> {
        let driver = Driver { vendor, context: vendor.retain_context(device)? };
        let config = config::get_config();
        let heap_size = config.heap_size.filter(|_| vendor.get_properties().uses_driver_heap);
        for (limit, name, bytes) in [
            (api::LIMIT_STACK_SIZE, "LIBOMPTARGET_STACK_SIZE", config.stack_size),
            (api::LIMIT_HEAP_SIZE, "LIBOMPTARGET_HEAP_SIZE", heap_size),
        ] {
            if let Some(bytes) = bytes {
                let _context = driver.enter_context()?;
                // SAFETY: the call takes no pointers.
                let set = || unsafe { call!(vendor, driver.get_api().set_limit.require_symbol()?, limit, bytes) };
                set().map_err(|error| error.add_context(format_args!("applying {name}")))?;
            }
        }
        Ok(Self {
            driver,
            memory_bytes,
            peers: Mutex::default(),
            shared_memory: Arc::default(),
            features: Default::default(),
            uses_printf: false.into(),
        })
    }

    /// Passes the `bytes` at `buffer` if there are any, or else `arguments`, which may be null.
    ///
    /// # Safety
    /// Whichever of `buffer` and `arguments` is passed must hold parameters that suit `function`.
    #[inline(always)]
    unsafe fn launch_plain(
        &self,
        stream: NativeStream,
        function: &Function,
        dimensions: &LaunchDimensions,
        arguments: *mut Handle,
        (buffer, mut bytes): (*const usize, usize),
    ) -> Result<()> {
        let LaunchDimensions { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes: shared } = *dimensions;
        self.shared_memory.reserve_bytes(&self.driver, function, shared)?;
        let (kernel, end) = (function.handle as Handle, self.driver.vendor.get_properties().launch_end_marker);
        let mut extra = [1, buffer as usize, 2, &raw mut bytes as usize, end];
        let extra = if bytes == 0 { null_mut() } else { extra.as_mut_ptr().cast() };
        // SAFETY: the parameters suit `function`, and the driver copies them before it returns.
        unsafe {
            on_stream!(self.driver, launch, kernel, gx, gy, gz, bx, by, bz, shared, stream.as_ptr(), arguments, extra)
        }
        .map(drop)
    }

    /// Without peer access a copy still works, through the host, so a refusal is no error.
    pub(super) fn try_peer_access(&self, peer: Context) {
        let (Driver { vendor, context }, mut peers) = (self.driver, self.peers.lock());
        if peers.contains(&peer) {
            return;
        }
        peers.push(peer);
        let mut can_access = 0;
        let query = vendor.get_api().can_access_peer.require_symbol();
        // SAFETY: the driver writes one integer.
        if query.and_then(|query| unsafe { call!(vendor, query, &mut can_access, context.device, peer.device) }).is_ok()
            && can_access != 0
        {
            let _ = vendor.enable_peer(peer);
        }
    }
}

impl Backend for GpuDevice {
    fn get_alignment(&self) -> usize {
        256
    }

    fn allocate_memory(&self, kind: MemoryKind, size: usize) -> Result<DeviceAddr> {
        if let Some(address) = fixed_address::try_allocate(self, kind, size) {
            return Ok(address);
        }
        let _context = self.driver.enter_context()?;
        let (vendor, api, mut address) = (self.driver.vendor, self.driver.get_api(), 0);
        // SAFETY: the driver writes one address.
        unsafe {
            match kind {
                MemoryKind::Device => call!(vendor, api.allocate, &mut address, size),
                MemoryKind::Host => call!(vendor, api.allocate_host, &mut address, size, api::HOST_PORTABLE_AND_MAPPED),
                MemoryKind::Shared => {
                    call!(
                        vendor,
                        api.allocate_managed.require_symbol()?,
                        &mut address,
                        size,
                        api::MANAGED_ATTACH_GLOBAL
                    )
                }
            }?;
        }
        Ok(DeviceAddr(address))
    }

    unsafe fn free_memory(&self, kind: MemoryKind, address: DeviceAddr, size: usize) -> Result<()> {
        if fixed_address::contains_address(address) {
            // SAFETY: `try_allocate` made this unused allocation with `allocate_at`, of the rounded size.
            return unsafe { self.free_at(address, size.next_multiple_of(fixed_address::ALLOCATION_GRANULARITY)) };
        }
        let (api, _context) = (self.driver.get_api(), self.driver.enter_context()?);
        // SAFETY: `address` is an unused allocation of this `kind`.
        unsafe { call!(self.driver.vendor, if kind == MemoryKind::Host { api.free_host } else { api.free }, address.0) }
    }

    fn allocate_at(&self, address: DeviceAddr, size: usize) -> Result<()> {
        let _context = self.driver.enter_context()?;
        self.driver.vendor.allocate_at(self.driver.context.device, address, size)
    }

    unsafe fn free_at(&self, address: DeviceAddr, size: usize) -> Result<()> {
        let _context = self.driver.enter_context()?;
        // SAFETY: `address` and `size` are those of an unused `allocate_at`.
        unsafe { self.driver.vendor.free_at(address, size) }
    }

    fn load_module(&self, image: &Arc<Image<'static>>, _: usize) -> Result<Box<dyn Module>> {
        let _context = self.driver.enter_context()?;
        let (handle, patched_bytes) = self.driver.vendor.load_module(self.driver.context.device, image)?;
        let uses_printf = match &image.elf {
            Some(elf) => elf.imports.iter().any(|import| import.name == b"vprintf"),
            None => !image.find_names_with_prefix("vprintf").is_empty(),
        };
        self.uses_printf.fetch_or(uses_printf, Relaxed);
        Ok(Box::new(GpuModule {
            driver: self.driver,
            handle: handle as usize,
            _patched_bytes: patched_bytes,
            image: image.clone(),
            device_memory_bytes: self.memory_bytes,
            uses_printf,
            shared_memory: self.shared_memory.clone(),
        }))
    }

    unsafe fn launch_kernel(
        &self,
        stream: NativeStream,
        function: &Function,
        dimensions: &LaunchDimensions,
        parameters: &mut [usize],
        _: CallingConvention,
    ) -> Result<()> {
        // SAFETY: `parameters` suit `function`, and outlive the call.
        unsafe {
            self.launch_plain(stream, function, dimensions, null_mut(), (parameters.as_ptr(), size_of_val(parameters)))
        }
    }

    unsafe fn launch_grid(
        &self,
        stream: NativeStream,
        function: &Function,
        grid: &LaunchConfig,
        parameters: &[usize],
        layout: &[Parameter],
    ) -> Result<()> {
        let (vendor, buffer) = (self.driver.vendor, parameters.as_ptr());
        let needs_config = grid.has_attributes();
        if !(needs_config || vendor.get_properties().takes_argument_pointers) {
            let bytes = layout.last().map_or(0, |last| last.get_end_offset());
            // SAFETY: `parameters` suit `function`, and outlive the call.
            return unsafe { self.launch_plain(stream, function, &grid.dimensions, null_mut(), (buffer, bytes)) };
        }
        let mut pointers = ArgumentPointers::new(parameters, layout);
        let arguments = pointers.as_mut_ptr();
        if !needs_config {
            // SAFETY: `parameters` suit `function`, and outlive the call.
            return unsafe { self.launch_plain(stream, function, &grid.dimensions, arguments, (buffer, 0)) };
        }
        self.shared_memory.reserve_bytes(&self.driver, function, grid.dimensions.shared_bytes)?;
        let _context = self.driver.enter_context()?;
        // SAFETY: `parameters` suit `function`, and outlive the call.
        unsafe { vendor.launch_with_config(stream.as_ptr(), function.handle as Handle, grid, arguments) }
    }

    fn supports_feature(&self, feature: Feature) -> bool {
        self.features[feature as usize]
            .get_or_init(|| self.driver.vendor.supports_feature(self.driver.context.device, feature))
    }

    fn get_pinned_address(&self, host: HostAddr) -> Result<DeviceAddr> {
        let _context = self.driver.enter_context()?;
        self.driver.vendor.get_pinned_address(host)
    }

    fn set_coarse_grained(&self, range: HostRange) -> Result<()> {
        self.driver.vendor.set_coarse_grained(self.driver.context.device, range)
    }

    fn is_coarse_grained(&self, range: HostRange) -> bool {
        self.driver.vendor.is_coarse_grained(range)
    }

    fn get_rpc_heap_policy(&self) -> Option<RpcHeapPolicy> {
        Some(self.driver.vendor.get_properties().rpc_heap_policy)
    }

    fn get_streams(&self) -> Option<&dyn Streams> {
        Some(self)
    }
}
