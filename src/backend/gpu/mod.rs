//! The back end that CUDA and HIP share. What differs between them is behind [`Vendor`].

pub(super) mod api;
mod device;
mod driver;
mod graph;
mod kernel;
mod module;
mod stream;

use super::{
    Backend, DeviceAccess, DeviceProperties, EncodedTensorMap, Feature, GraphLimits, LaunchConfig, LaunchDimensions,
    Limits, Module, PhysicalDevice, Platform, Rect, RpcHeapPolicy,
};
use crate::abi::{DeviceInfo, TensorMap};
use crate::address::{DeviceAddr, Direction, HostAddr, HostRange};
use crate::error::Result;
use crate::image::{Architecture, Image};
use api::{Api, GraphApi, Handle, Status, call};
use std::ffi::{CStr, CString, c_int, c_void};

/// One device of a vendor's driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context {
    pub device: c_int,
    /// CUDA's primary context. HIP has only the device.
    pub handle: usize,
}

/// What it took to make a context current.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ContextSwitch {
    Unneeded,
    /// The program had chosen no context, so the new one stays current.
    Permanent,
    /// The program had chosen this context, which must be restored.
    Temporary(Context),
}

/// A module handle, and the bytes that it was loaded from if those are not the image's own.
pub type LoadedModule = (Handle, Option<Vec<u8>>);

impl From<Context> for DeviceInfo {
    fn from(Context { device, handle }: Context) -> Self {
        DeviceInfo { context: handle as Handle, device: device as usize as Handle, platform: std::ptr::null_mut() }
    }
}

impl From<&DeviceInfo> for Context {
    fn from(info: &DeviceInfo) -> Self {
        Context { device: info.device as c_int, handle: info.context as usize }
    }
}

/// The numbers by which a vendor's `device_attribute` knows the limits.
pub struct AttributeIds {
    pub warp_size: c_int,
    pub max_threads: c_int,
    pub max_teams: c_int,
    pub multiprocessors: c_int,
    pub threads_per_multiprocessor: c_int,
    pub shared_bytes: c_int,
    pub pageable_memory_access: c_int,
}

pub struct VendorProperties {
    pub platform: Platform,
    pub attributes: AttributeIds,
    /// What ends the `extra` array of a launch.
    pub launch_end_marker: usize,
    /// Whether a grid kernel is passed a pointer to each argument. Only CUDA knows the offsets in compiled PTX.
    pub takes_argument_pointers: bool,
    /// Whether `malloc` in an OpenMP kernel uses the driver's heap.
    pub uses_driver_heap: bool,
    /// Whether the driver loads a kernel only when it is looked up, and may wait for running kernels then.
    pub loads_kernels_lazily: bool,
    pub rpc_heap_policy: RpcHeapPolicy,
}

/// One vendor's driver, and the rules that apply only to it.
pub trait Vendor: Send + Sync {
    fn get_api(&self) -> &Api;
    fn get_properties(&self) -> &VendorProperties;
    fn get_error_string(&self, status: Status) -> String;
    /// The handle of the device with this index.
    fn get_device_handle(&self, index: c_int) -> Result<c_int>;
    fn get_architecture(&self, device: c_int) -> Result<Architecture>;
    /// Fills in the limits that are the vendor's choice and not the device's.
    fn set_default_limits(&self, device: c_int, limits: &mut Limits);
    /// See [`PhysicalDevice::uses_zero_copy`]. It is asked only of a device that can use pageable memory.
    fn uses_zero_copy(&self, _device: c_int) -> bool {
        false
    }
    fn retain_context(&self, device: c_int) -> Result<Context>;
    /// Makes `context` this thread's current one, unless it is already.
    fn switch_context(&self, context: Context) -> Result<ContextSwitch>;
    fn set_current_context(&self, context: Context) -> Result<()>;
    /// Whether work on a stream either succeeds or is refused when another context is current.
    fn has_device_bound_streams(&self) -> bool;
    fn load_module(&self, device: c_int, image: &Image) -> Result<LoadedModule>;
    fn initialize_heap(&self, module: &dyn Module, access: &dyn DeviceAccess, device_memory_bytes: usize)
    -> Result<()>;
    fn run_constructors(&self, module: &dyn Module, image: &Image, access: &dyn DeviceAccess) -> Result<()>;
    fn run_destructors(&self, module: &dyn Module, image: &Image, access: &dyn DeviceAccess) -> Result<()>;
    fn get_pinned_address(&self, host: HostAddr) -> Result<DeviceAddr>;
    fn set_coarse_grained(&self, _device: c_int, _range: HostRange) -> Result<()> {
        Ok(())
    }
    fn is_coarse_grained(&self, _range: HostRange) -> bool {
        false
    }
    fn enable_peer(&self, peer: Context) -> Result<()>;
    fn is_pinned(&self, host: HostAddr) -> bool;
    fn allocate_at(&self, device: c_int, address: DeviceAddr, size: usize) -> Result<()>;
    /// # Safety
    /// `address` and `size` must be those of an `allocate_at` whose memory nothing uses any more.
    unsafe fn free_at(&self, address: DeviceAddr, size: usize) -> Result<()>;
    fn supports_feature(&self, device: c_int, feature: Feature) -> bool;
    fn encode_tensor_map(&self, map: &TensorMap, address: DeviceAddr) -> Result<EncodedTensorMap>;
    /// Launches a grid that is cooperative or has clusters, given a pointer to each argument.
    ///
    /// # Safety
    /// `stream` and `kernel` must be live handles, and `arguments` must suit `kernel`.
    unsafe fn launch_with_config(
        &self,
        stream: Handle,
        kernel: Handle,
        grid: &LaunchConfig,
        arguments: *mut Handle,
    ) -> Result<()>;
    fn get_graph_api(&self) -> Option<&GraphApi>;
    /// `None` unless the driver has graphs that can run a module's kernels.
    fn get_graph_limits(&self) -> Option<GraphLimits>;
    /// Calls `use_parameters` with the vendor's description of a kernel node, given a pointer to each argument.
    fn describe_kernel_node(
        &self,
        kernel: Handle,
        dimensions: &LaunchDimensions,
        arguments: *mut Handle,
        use_parameters: &mut dyn FnMut(*const c_void) -> Result<()>,
    ) -> Result<()>;
    /// Makes a kernel node cooperative or gives it clusters, as `config` says.
    ///
    /// # Safety
    /// `node` must be a kernel node of a live graph.
    unsafe fn set_node_attributes(&self, node: Handle, config: &LaunchConfig) -> Result<()>;
    /// Lets a kernel use more dynamic shared memory than the default limit.
    ///
    /// # Safety
    /// `function` must belong to a loaded module.
    unsafe fn set_max_dynamic_shared_bytes(&self, function: Handle, bytes: u32) -> Result<()>;
    /// # Safety
    /// `device` must be valid for `rect`, and `host` pinned and valid for its packed bytes, until `stream` drains.
    unsafe fn copy_rect(
        &self,
        stream: Handle,
        direction: Direction,
        host: HostAddr,
        device: DeviceAddr,
        rect: &Rect,
    ) -> Result<()>;
    /// # Safety
    /// `to` and `from` must be valid in their contexts for `len` bytes until `stream` drains.
    unsafe fn copy_peer(
        &self,
        stream: Handle,
        to: (Context, DeviceAddr),
        from: (Context, DeviceAddr),
        len: usize,
    ) -> Result<()>;
}

pub fn get_device_attribute(vendor: &dyn Vendor, device: c_int, attribute: c_int) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the driver writes one integer.
    unsafe { call!(vendor, vendor.get_api().device_attribute, &mut value, attribute, device) }?;
    Ok(value as u32)
}

struct Gpu {
    vendor: &'static dyn Vendor,
    device: c_int,
    properties: DeviceProperties,
    uses_zero_copy: bool,
}

pub fn discover_devices(vendor: &'static dyn Vendor) -> Result<Vec<Box<dyn PhysicalDevice>>> {
    let mut count = 0;
    // SAFETY: the driver writes one integer.
    unsafe {
        call!(vendor, vendor.get_api().init, 0)?;
        call!(vendor, vendor.get_api().device_count, &mut count)?;
    }
    let physical_device = |index| {
        let device = vendor.get_device_handle(index)?;
        let properties = query_properties(vendor, device)?;
        let uses_zero_copy = properties.has_pageable_memory_access && vendor.uses_zero_copy(device);
        Ok(Box::new(Gpu { vendor, device, properties, uses_zero_copy }) as _)
    };
    (0..count).map(physical_device).collect()
}

fn query_properties(vendor: &dyn Vendor, device: c_int) -> Result<DeviceProperties> {
    let (api, VendorProperties { platform, attributes, .. }) = (vendor.get_api(), vendor.get_properties());
    let (mut name, mut memory, mut uuid) = ([0u8; 256], 0, [0; 16]);
    // SAFETY: each buffer has the size that the driver is told or documented to write.
    let has_uuid = unsafe {
        call!(vendor, api.device_name, name.as_mut_ptr().cast(), name.len() as c_int - 1, device)?;
        call!(vendor, api.device_memory, &mut memory, device)?;
        api.device_uuid.require_symbol().and_then(|get| call!(vendor, get, &mut uuid, device)).is_ok()
    };
    let id = if has_uuid { format!("{:032x}", u128::from_be_bytes(uuid)) } else { device.to_string() };

    let get = |attribute| get_device_attribute(vendor, device, attribute);
    let (warp, multiprocessors) = (get(attributes.warp_size)?.max(1), get(attributes.multiprocessors)?);
    let mut limits = Limits {
        warp_size: warp,
        multiprocessors,
        max_threads: get(attributes.max_threads)?,
        max_teams: get(attributes.max_teams)?,
        max_grid_threads: u64::MAX,
        default_threads: 0,
        default_teams: 0,
        resident_warps: multiprocessors * (get(attributes.threads_per_multiprocessor)? / warp),
        shared_bytes: get(attributes.shared_bytes)?,
        clock_hertz: 0,
    };
    vendor.set_default_limits(device, &mut limits);
    Ok(DeviceProperties {
        platform: *platform,
        name: CStr::from_bytes_until_nul(&name).expect("the last byte is zero").to_string_lossy().into(),
        uid: CString::new(format!("{platform:?}-{id}").to_lowercase()).expect("no NUL"),
        architecture: vendor.get_architecture(device)?,
        memory_bytes: memory,
        has_pageable_memory_access: get(attributes.pageable_memory_access)? != 0,
        limits,
    })
}

impl PhysicalDevice for Gpu {
    fn get_properties(&self) -> &DeviceProperties {
        &self.properties
    }

    fn uses_zero_copy(&self) -> bool {
        self.uses_zero_copy
    }

    fn create_backend(&self) -> Result<Box<dyn Backend>> {
        Ok(Box::new(device::GpuDevice::new(self.vendor, self.device, self.properties.memory_bytes)?))
    }
}
