//! AMD GPUs, through HIP's module API. This has run only on the simulated HIP library.

pub mod amd_compiler;
mod api;
mod heap;
#[cfg(not(feature = "hip-link"))]
mod library;
mod module;

use super::gpu::api::{Api, GraphApi, Handle, Status, call, read_error_string};
use super::gpu::{AttributeIds, Context, ContextSwitch, LoadedModule, Vendor, VendorProperties, get_device_attribute};
use super::{
    DeviceAccess, EncodedTensorMap, Feature, GraphLimits, LaunchConfig, LaunchDimensions, Limits, Module, Platform,
    Rect, RpcHeapPolicy,
};
use crate::abi::TensorMap;
use crate::address::{DeviceAddr, Direction, HostAddr, HostRange};
use crate::config;
use crate::error::Result;
use crate::image::{AmdTarget, Architecture, Image};
use std::ffi::{CStr, c_int, c_void};

/// `hipDeviceAttribute_t` has had these numbers since ROCm 5.
const VENDOR_PROPERTIES: VendorProperties = VendorProperties {
    platform: Platform::Hip,
    attributes: AttributeIds {
        warp_size: 87,
        max_threads: 56,
        max_teams: 29,
        multiprocessors: 63,
        threads_per_multiprocessor: 57,
        shared_bytes: 74,
        pageable_memory_access: 65,
    },
    launch_end_marker: 3,
    takes_argument_pointers: false,
    // HIP would allocate its heap all the same.
    uses_driver_heap: false,
    loads_kernels_lazily: false,
    rpc_heap_policy: RpcHeapPolicy::Growable { chunk_bytes: 32 << 20 },
};
/// In kilohertz. ROCm 5.2 lacks it.
const WALL_CLOCK_RATE: c_int = 10017;
const COOPERATIVE_LAUNCH: c_int = 10;
const INTEGRATED: c_int = 16;
const ADVISE_SET_COARSE_GRAIN: c_int = 100;
const RANGE_COHERENCY_MODE: c_int = 100;
const COHERENCY_COARSE_GRAIN: u32 = 1;
const ILLEGAL_STATE: Status = 401;
const HOST_TO_DEVICE: c_int = 1;
const DEVICE_TO_HOST: c_int = 2;
/// `hipRuntimeGetVersion` of ROCm 6.0. Not every earlier release takes a module's function for a kernel node.
const FIRST_VERSION_WITH_GRAPHS: c_int = 60_000_000;
/// HIP traverses a graph recursively on the caller's stack, and each update takes argument memory that only destroying
/// the graph frees. Its handling of disabled nodes differs from release to release.
const GRAPH_LIMITS: GraphLimits = GraphLimits { max_nodes: 4096, max_updates: 1 << 16, can_disable_nodes: false };

struct Hip {
    common_api: Api,
    vendor_api: api::HipApi,
    graph_api: Option<GraphApi>,
    error_name: api::GetErrorName,
}

pub(super) fn open_driver() -> Result<&'static dyn Vendor> {
    let (common_api, vendor_api, graph_api, error_name) = api::load_api()?;
    Ok(Box::leak(Box::new(Hip { common_api, vendor_api, graph_api, error_name })))
}

impl Hip {
    /// From ROCm 7 on a failure stays in the thread's last error, where the program's own checks would find it.
    fn clear_last_error(&self) {
        // SAFETY: the call takes no arguments.
        self.vendor_api.take_error.function.map(|take| unsafe { take() });
    }

    /// Makes a query that is expected to fail at times, and leaves the program's last error as it was.
    fn try_query(&self, query: impl FnOnce() -> Option<Status>) -> bool {
        // SAFETY: the call takes no arguments.
        if self.vendor_api.peek_error.function.is_some_and(|peek| unsafe { peek() } != 0) {
            return false;
        }
        let succeeded = query() == Some(0);
        if !succeeded {
            self.clear_last_error();
        }
        succeeded
    }
}

impl Vendor for Hip {
    fn get_api(&self) -> &Api {
        &self.common_api
    }

    fn get_properties(&self) -> &VendorProperties {
        &VENDOR_PROPERTIES
    }

    fn get_error_string(&self, status: Status) -> String {
        self.clear_last_error();
        // SAFETY: HIP returns a static string for any status.
        let name = unsafe { read_error_string((self.error_name.function)(status)) };
        if status != ILLEGAL_STATE {
            return name;
        }
        name + ", which for a launch usually means that the GPU's link lacks PCIe atomics: the kernel asks for a \
                hostcall buffer, and that needs them; AMD_LOG_LEVEL=1 confirms it"
    }

    fn get_device_handle(&self, index: c_int) -> Result<c_int> {
        Ok(index)
    }

    fn get_architecture(&self, device: c_int) -> Result<Architecture> {
        // SAFETY: the struct is plain bytes, of the size that HIP writes.
        let properties = unsafe {
            let mut properties: api::Properties = std::mem::zeroed();
            call!(self, self.vendor_api.properties, &mut properties, device)?;
            properties
        };
        let id = CStr::from_bytes_until_nul(&properties.target_id).unwrap_or_default();
        Ok(Architecture::Amd(AmdTarget::from_target_id(&id.to_string_lossy())))
    }

    /// LLVM's defaults, to which programs have been tuned. A dispatch counts its threads in 32 bits.
    fn set_default_limits(&self, device: c_int, limits: &mut Limits) {
        // On RDNA, whose wavefronts have 32 lanes, HIP counts pairs of compute units unless it is told not to.
        let counts_pairs =
            limits.warp_size == 32 && std::env::var_os("GPU_ENABLE_WGP_MODE").is_none_or(|mode| mode != "0");
        let multiprocessors = limits.multiprocessors << u32::from(counts_pairs);
        *limits = Limits {
            multiprocessors,
            default_threads: 256,
            default_teams: 4 * multiprocessors,
            max_grid_threads: u32::MAX.into(),
            clock_hertz: get_device_attribute(self, device, WALL_CLOCK_RATE)
                .map_or(100_000_000, |rate| u64::from(rate) * 1000),
            ..*limits
        };
    }

    /// An APU such as the MI300A has one memory, in which a copy would only double each array.
    fn uses_zero_copy(&self, device: c_int) -> bool {
        let is_apu = || get_device_attribute(self, device, INTEGRATED).is_ok_and(|value| value != 0);
        config::get_config().apu_maps.unwrap_or_else(is_apu)
    }

    fn switch_context(&self, context: Context) -> Result<ContextSwitch> {
        let mut previous = context;
        // SAFETY: HIP writes one integer.
        unsafe { call!(self, self.vendor_api.get_device, &mut previous.device) }?;
        if previous == context {
            return Ok(ContextSwitch::Unneeded);
        }
        self.set_current_context(context).map(|()| ContextSwitch::Temporary(previous))
    }

    fn retain_context(&self, device: c_int) -> Result<Context> {
        Ok(Context { device, handle: 0 })
    }

    fn set_current_context(&self, context: Context) -> Result<()> {
        // SAFETY: the call takes no pointers.
        unsafe { call!(self, self.vendor_api.set_device, context.device) }
    }

    /// A launch looks its kernel up for the current device, and aborts if that is another.
    fn has_device_bound_streams(&self) -> bool {
        false
    }

    fn load_module(&self, device: c_int, image: &Image) -> Result<LoadedModule> {
        self.load_code_object(device, image)
    }

    fn initialize_heap(
        &self,
        module: &dyn Module,
        access: &dyn DeviceAccess,
        device_memory_bytes: usize,
    ) -> Result<()> {
        heap::initialize_heap(module, access, device_memory_bytes)
    }

    fn run_constructors(&self, module: &dyn Module, _: &Image, access: &dyn DeviceAccess) -> Result<()> {
        module::run_if_present(module, access, c"amdgcn.device.init")
    }

    fn run_destructors(&self, module: &dyn Module, _: &Image, access: &dyn DeviceAccess) -> Result<()> {
        module::run_if_present(module, access, c"amdgcn.device.fini")
    }

    fn enable_peer(&self, peer: Context) -> Result<()> {
        // SAFETY: the call takes no pointers.
        unsafe { call!(self, self.vendor_api.enable_peer.require_symbol()?, peer.device, 0) }
    }

    /// `hipHostGetFlags` fails for registered memory, and ROCm 6 changed the struct of `hipPointerGetAttributes`.
    fn is_pinned(&self, host: HostAddr) -> bool {
        // SAFETY: HIP writes one address, or fails for memory that it does not know.
        self.try_query(|| self.vendor_api.host_device_pointer.function.map(|get| unsafe { get(&mut 0, host.0, 0) }))
    }

    fn get_pinned_address(&self, host: HostAddr) -> Result<DeviceAddr> {
        let (query, mut address) = (self.vendor_api.host_device_pointer.require_symbol()?, 0);
        // SAFETY: HIP writes one address.
        unsafe { call!(self, query, &mut address, host.0, 0) }.map(|()| DeviceAddr(address))
    }

    fn set_coarse_grained(&self, device: c_int, range: HostRange) -> Result<()> {
        let advise = self.vendor_api.advise.require_symbol()?;
        // SAFETY: HIP checks the range.
        unsafe { call!(self, advise, range.begin.0, range.len(), ADVISE_SET_COARSE_GRAIN, device) }
    }

    fn is_coarse_grained(&self, range: HostRange) -> bool {
        let (query, mut mode) = (self.vendor_api.range_attribute.function, 0);
        self.try_query(|| {
            // SAFETY: HIP checks the range, and writes the four bytes that it is told of.
            query.map(|get| unsafe { get(&mut mode, 4, RANGE_COHERENCY_MODE, range.begin.0, range.len()) })
        }) && mode == COHERENCY_COARSE_GRAIN
    }

    fn allocate_at(&self, _: c_int, _: DeviceAddr, _: usize) -> Result<()> {
        bail!("choosing an address is unsupported on AMD GPUs")
    }

    unsafe fn free_at(&self, address: DeviceAddr, _: usize) -> Result<()> {
        // SAFETY: `address` is an unused allocation.
        unsafe { call!(self, self.common_api.free, address.0) }
    }

    fn supports_feature(&self, device: c_int, feature: Feature) -> bool {
        feature == Feature::CooperativeLaunch
            && self.vendor_api.launch_cooperative.function.is_some()
            && get_device_attribute(self, device, COOPERATIVE_LAUNCH).is_ok_and(|value| value != 0)
    }

    fn encode_tensor_map(&self, _: &TensorMap, _: DeviceAddr) -> Result<EncodedTensorMap> {
        bail!("AMD GPUs have no tensor maps")
    }

    unsafe fn launch_with_config(
        &self,
        stream: Handle,
        kernel: Handle,
        grid: &LaunchConfig,
        arguments: *mut Handle,
    ) -> Result<()> {
        let LaunchDimensions { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes } = grid.dimensions;
        let launch = self.vendor_api.launch_cooperative.require_symbol()?;
        // SAFETY: the handles are live, and `arguments` suit `kernel`.
        unsafe { call!(self, launch, kernel, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments) }
    }

    fn get_graph_api(&self) -> Option<&GraphApi> {
        self.graph_api.as_ref()
    }

    fn get_graph_limits(&self) -> Option<GraphLimits> {
        let mut version = 0;
        // SAFETY: HIP writes one integer.
        self.vendor_api.runtime_version.function.map(|get| unsafe { get(&mut version) });
        (self.graph_api.is_some() && version >= FIRST_VERSION_WITH_GRAPHS).then_some(GRAPH_LIMITS)
    }

    fn describe_kernel_node(
        &self,
        function: Handle,
        &LaunchDimensions { grid, block, shared_bytes }: &LaunchDimensions,
        arguments: *mut Handle,
        use_parameters: &mut dyn FnMut(*const c_void) -> Result<()>,
    ) -> Result<()> {
        let extra = std::ptr::null_mut();
        let parameters = api::KernelNodeParameters { block, extra, function, grid, arguments, shared_bytes };
        use_parameters((&raw const parameters).cast())
    }

    /// HIP stores a node's cooperative attribute, but launches the kernel without it.
    unsafe fn set_node_attributes(&self, _: Handle, _: &LaunchConfig) -> Result<()> {
        bail!(Unsupported: "a HIP graph cannot have a cooperative kernel")
    }

    /// AMD kernels may use all of the device's shared memory without asking.
    unsafe fn set_max_dynamic_shared_bytes(&self, _: Handle, _: u32) -> Result<()> {
        Ok(())
    }

    unsafe fn copy_rect(
        &self,
        stream: Handle,
        direction: Direction,
        host: HostAddr,
        device: DeviceAddr,
        rect: &Rect,
    ) -> Result<()> {
        let kind = if direction == Direction::ToDevice { HOST_TO_DEVICE } else { DEVICE_TO_HOST };
        (0..rect.slices).try_for_each(|slice| {
            let host_side = (host.0 + slice * rect.rows * rect.width, rect.width);
            let (to, from) =
                direction.to_destination_and_source(host_side, (device.0 + slice * rect.slice_pitch, rect.row_pitch));
            // SAFETY: `host` and `device` are valid for `rect`, of which this is one slice, until `stream` drains.
            unsafe {
                call!(self, self.vendor_api.copy_2d, to.0, to.1, from.0, from.1, rect.width, rect.rows, kind, stream)
            }
        })
    }

    unsafe fn copy_peer(
        &self,
        stream: Handle,
        to: (Context, DeviceAddr),
        from: (Context, DeviceAddr),
        len: usize,
    ) -> Result<()> {
        let copy = self.vendor_api.copy_peer.require_symbol()?;
        // SAFETY: `to` and `from` are valid for `len` bytes until `stream` drains.
        unsafe { call!(self, copy, to.1.0, to.0.device, from.1.0, from.0.device, len, stream) }
    }
}
