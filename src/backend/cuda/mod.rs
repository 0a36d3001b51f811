//! NVIDIA GPUs, through the driver API and the primary context that cuBLAS and CUDA-aware MPI use too.

mod api;
mod constructors;
mod grid;
mod virtual_memory;

use super::gpu::api::{Api, GraphApi, Handle, Status, call, read_error_string};
use super::gpu::{AttributeIds, Context, ContextSwitch, LoadedModule, Vendor, VendorProperties, get_device_attribute};
use super::{
    DeviceAccess, EncodedTensorMap, Feature, GraphLimits, LaunchConfig, LaunchDimensions, Limits, Module, Platform,
    Rect, RpcHeapPolicy,
};
use crate::abi::TensorMap;
use crate::address::{DeviceAddr, Direction, HostAddr};
use crate::error::Result;
use crate::image::{Architecture, Image, NvidiaTarget};
use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUfunction_attribute, CUjit_option, CUmemorytype, CUpointer_attribute,
};
use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut};

const VENDOR_PROPERTIES: VendorProperties = VendorProperties {
    platform: Platform::Cuda,
    attributes: AttributeIds {
        warp_size: CU_DEVICE_ATTRIBUTE_WARP_SIZE as c_int,
        max_threads: CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK as c_int,
        max_teams: CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X as c_int,
        multiprocessors: CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT as c_int,
        threads_per_multiprocessor: CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR as c_int,
        shared_bytes: CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN as c_int,
        pageable_memory_access: CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS as c_int,
    },
    launch_end_marker: 0,
    takes_argument_pointers: true,
    uses_driver_heap: true,
    loads_kernels_lazily: true,
    // The size of CUDA's own heap for kernels.
    rpc_heap_policy: RpcHeapPolicy::Fixed { default_bytes: 8 << 20 },
};

struct Cuda {
    common_api: Api,
    vendor_api: api::CudaApi,
    graph_api: Option<GraphApi>,
}

pub(super) fn open_driver() -> Result<&'static dyn Vendor> {
    let (common_api, vendor_api, graph_api) = api::load_api()?;
    Ok(Box::leak(Box::new(Cuda { common_api, vendor_api, graph_api })))
}

impl Vendor for Cuda {
    fn get_api(&self) -> &Api {
        &self.common_api
    }

    fn get_properties(&self) -> &VendorProperties {
        &VENDOR_PROPERTIES
    }

    fn get_error_string(&self, status: Status) -> String {
        let (mut name, mut text) = (null(), null());
        // SAFETY: the driver writes a static string, or leaves null for a status it does not know.
        unsafe {
            (self.vendor_api.error_name.function)(status, &mut name);
            (self.vendor_api.error_text.function)(status, &mut text);
            format!("{}: {}", read_error_string(name), read_error_string(text))
        }
    }

    fn get_device_handle(&self, index: c_int) -> Result<c_int> {
        let mut device = 0;
        // SAFETY: the driver writes one handle.
        unsafe { call!(self, self.vendor_api.device, &mut device, index) }.map(|()| device)
    }

    fn get_architecture(&self, device: c_int) -> Result<Architecture> {
        let major = get_device_attribute(self, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as c_int)?;
        let minor = get_device_attribute(self, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as c_int)?;
        Ok(Architecture::Cubin(NvidiaTarget::new(major * 10 + minor)))
    }

    /// LLVM's defaults, to which programs have been tuned.
    fn set_default_limits(&self, _: c_int, limits: &mut Limits) {
        *limits = Limits { default_threads: 128, default_teams: 3200, clock_hertz: 1_000_000_000, ..*limits };
    }

    fn retain_context(&self, device: c_int) -> Result<Context> {
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(self, self.vendor_api.retain_context, &mut handle, device) }?;
        Ok(Context { device, handle: handle as usize })
    }

    /// A thread that has chosen no context keeps the last one that it offloaded to, as with LLVM's runtime: CUDA
    /// libraries that are called after a construct rely on that.
    fn switch_context(&self, context: Context) -> Result<ContextSwitch> {
        thread_local!(static LEFT_CURRENT: Cell<usize> = const { Cell::new(0) });
        let mut current = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(self, self.vendor_api.get_context, &mut current) }?;
        let previous = Context { handle: current as usize, ..context };
        let is_program_choice = ![0, LEFT_CURRENT.get()].contains(&previous.handle);
        LEFT_CURRENT.set(if is_program_choice { 0 } else { context.handle });
        if previous == context {
            return Ok(ContextSwitch::Unneeded);
        }
        self.set_current_context(context)?;
        Ok(if is_program_choice { ContextSwitch::Temporary(previous) } else { ContextSwitch::Permanent })
    }

    fn set_current_context(&self, context: Context) -> Result<()> {
        // SAFETY: the context is retained for the process lifetime, or was current just before.
        unsafe { call!(self, self.vendor_api.set_context, context.handle as Handle) }
    }

    fn has_device_bound_streams(&self) -> bool {
        true
    }

    fn load_module(&self, _: c_int, image: &Image) -> Result<LoadedModule> {
        // PTX must end with a NUL.
        let bytes = if image.elf.is_some() { Cow::from(image.bytes) } else { [image.bytes, &[0]].concat().into() };
        let (mut module, mut log) = (null_mut(), [0u8; 2048]);
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr() as usize, log.len() - 1];
        // SAFETY: the image's bounds were checked when it was parsed, and the log has the size given.
        unsafe {
            call!(
                self,
                self.vendor_api.module_load,
                &mut module,
                bytes.as_ptr(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            )
        }
        .map_err(|error| {
            match CStr::from_bytes_until_nul(&log).expect("the last byte is zero").to_string_lossy() {
                log if log.is_empty() => error,
                log => error!("{error}: {}", log.trim()),
            }
        })?;
        Ok((module, None))
    }

    /// The image has the symbols of a memory pool, but its `malloc` is the driver's.
    fn initialize_heap(&self, _: &dyn Module, _: &dyn DeviceAccess, _: usize) -> Result<()> {
        Ok(())
    }

    fn run_constructors(&self, module: &dyn Module, image: &Image, access: &dyn DeviceAccess) -> Result<()> {
        constructors::run_function_array(module, image, access, "init")
    }

    fn run_destructors(&self, module: &dyn Module, image: &Image, access: &dyn DeviceAccess) -> Result<()> {
        constructors::run_function_array(module, image, access, "fini")
    }

    fn enable_peer(&self, peer: Context) -> Result<()> {
        // SAFETY: the peer's context is retained for the process lifetime.
        unsafe { call!(self, self.vendor_api.enable_peer.require_symbol()?, peer.handle as Handle, 0) }
    }

    fn is_pinned(&self, host: HostAddr) -> bool {
        let (attribute, mut memory_type) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE as c_int, 0u32);
        // SAFETY: the driver writes one integer, or fails for memory that it does not know.
        let query =
            |get: unsafe extern "C" fn(_, _, _) -> _| unsafe { get((&raw mut memory_type).cast(), attribute, host.0) };
        self.vendor_api.pointer_attribute.function.map(query) == Some(0) && memory_type != 0
    }

    fn get_pinned_address(&self, host: HostAddr) -> Result<DeviceAddr> {
        let (attribute, mut address) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER as c_int, 0usize);
        let query = self.vendor_api.pointer_attribute.require_symbol()?;
        // SAFETY: the driver writes one address.
        unsafe { call!(self, query, (&raw mut address).cast(), attribute, host.0) }.map(|()| DeviceAddr(address))
    }

    fn allocate_at(&self, device: c_int, address: DeviceAddr, size: usize) -> Result<()> {
        self.allocate_at_address(device, address, size)
    }

    unsafe fn free_at(&self, address: DeviceAddr, size: usize) -> Result<()> {
        // SAFETY: `address` and `size` are those of an unused `allocate_at`.
        unsafe { self.free_at_address(address, size) }
    }

    fn supports_feature(&self, device: c_int, feature: Feature) -> bool {
        self.has_feature(device, feature)
    }

    fn encode_tensor_map(&self, map: &TensorMap, address: DeviceAddr) -> Result<EncodedTensorMap> {
        self.encode_tiled_tensor_map(map, address)
    }

    unsafe fn launch_with_config(
        &self,
        stream: Handle,
        kernel: Handle,
        grid: &LaunchConfig,
        arguments: *mut Handle,
    ) -> Result<()> {
        // SAFETY: the handles are live, and `arguments` suit `kernel`.
        unsafe { self.launch_with_attributes(stream, kernel, grid, arguments) }
    }

    fn get_graph_api(&self) -> Option<&GraphApi> {
        self.graph_api.as_ref()
    }

    fn get_graph_limits(&self) -> Option<GraphLimits> {
        let can_disable_nodes = self.graph_api.as_ref()?.set_node_enabled.function.is_some();
        Some(GraphLimits { max_nodes: usize::MAX, max_updates: usize::MAX, can_disable_nodes })
    }

    fn describe_kernel_node(
        &self,
        kernel: Handle,
        &LaunchDimensions { grid, block, shared_bytes }: &LaunchDimensions,
        arguments: *mut Handle,
        use_parameters: &mut dyn FnMut(*const c_void) -> Result<()>,
    ) -> Result<()> {
        let parameters = CUDA_KERNEL_NODE_PARAMS {
            func: kernel.cast(),
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: shared_bytes,
            kernelParams: arguments,
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        use_parameters((&raw const parameters).cast())
    }

    unsafe fn set_node_attributes(&self, node: Handle, config: &LaunchConfig) -> Result<()> {
        // SAFETY: `node` is a live kernel node.
        unsafe { self.set_kernel_node_attributes(node, config) }
    }

    unsafe fn set_max_dynamic_shared_bytes(&self, function: Handle, bytes: u32) -> Result<()> {
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as c_int;
        // SAFETY: `function` belongs to a loaded module.
        unsafe {
            call!(self, self.vendor_api.set_function_attribute.require_symbol()?, function, attribute, bytes as c_int)
        }
    }

    unsafe fn copy_rect(
        &self,
        stream: Handle,
        direction: Direction,
        host: HostAddr,
        device: DeviceAddr,
        rect: &Rect,
    ) -> Result<()> {
        let host_side = (CUmemorytype::CU_MEMORYTYPE_HOST, host.as_ptr(), 0, rect.width, rect.rows);
        let height = rect.slice_pitch / rect.row_pitch;
        let device_side = (CUmemorytype::CU_MEMORYTYPE_DEVICE, null_mut(), device.0 as u64, rect.row_pitch, height);
        let (to, from) = direction.to_destination_and_source(host_side, device_side);
        let copy = CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: from.0,
            srcHost: from.1,
            srcDevice: from.2,
            srcArray: null_mut(),
            reserved0: null_mut(),
            srcPitch: from.3,
            srcHeight: from.4,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: to.0,
            dstHost: to.1,
            dstDevice: to.2,
            dstArray: null_mut(),
            reserved1: null_mut(),
            dstPitch: to.3,
            dstHeight: to.4,
            WidthInBytes: rect.width,
            Height: rect.rows,
            Depth: rect.slices,
        };
        // SAFETY: `host` and `device` are valid for `rect` until `stream` drains.
        unsafe { call!(self, self.vendor_api.copy_3d, &copy, stream) }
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
        unsafe { call!(self, copy, to.1.0, to.0.handle as Handle, from.1.0, from.0.handle as Handle, len, stream) }
    }
}
