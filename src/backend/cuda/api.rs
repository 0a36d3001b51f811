//! Finds the CUDA driver's functions.
//!
//! cudarc supplies the types and constants. Its loader is not used: it panics on a missing symbol, prefers
//! `libcuda.so`, which may be a toolkit's stub, and returns statuses as an enum that a newer driver can overflow.

use crate::backend::EncodedTensorMap;
use crate::backend::gpu::api::{
    Api, DriverFunction, GraphApi, Handle, Status, function_table, load_optional, load_required,
};
use crate::error::Result;
use crate::os::loader::Library;
use cudarc::driver::sys::{
    CUDA_MEMCPY3D, CUjit_option, CUlaunchAttributeValue, CUlaunchConfig, CUmemAccessDesc, CUmemAllocationProp,
};
use std::ffi::{c_char, c_int, c_uint, c_void};

function_table! {
    /// The calls in which CUDA differs from HIP.
    CudaApi {
        required {
            error_name(Status, *mut *const c_char);
            error_text(Status, *mut *const c_char);
            device(*mut c_int, c_int);
            retain_context(*mut Handle, c_int);
            get_context(*mut Handle);
            set_context(Handle);
            module_load(*mut Handle, *const u8, c_uint, *mut CUjit_option, *mut usize);
            copy_3d(*const CUDA_MEMCPY3D, Handle);
        }
        optional {
            set_function_attribute(Handle, c_int, c_int);
            pointer_attribute(*mut c_void, c_int, usize);
            enable_peer(Handle, c_uint);
            copy_peer(usize, Handle, usize, Handle, usize, Handle);
            reserve_addresses(*mut usize, usize, usize, usize, u64);
            free_addresses(usize, usize);
            create_memory(*mut u64, usize, *const CUmemAllocationProp, u64);
            release_memory(u64);
            map(usize, usize, usize, u64, u64);
            unmap(usize, usize);
            set_access(usize, usize, *const CUmemAccessDesc, usize);
            launch_with_attributes(*const CUlaunchConfig, Handle, *mut Handle, *mut Handle);
            set_node_attribute(Handle, c_int, *const CUlaunchAttributeValue);
            encode_tensor_map(
                *mut EncodedTensorMap, u32, u32, usize, *const u64, *const u64, *const u32, *const u32, u32, u32, u32, u32
            );
        }
    }
}

/// CUDA 12 and later have these.
fn load_graph_api(library: &'static Library) -> Result<GraphApi> {
    // SAFETY: the table's types follow `cuda.h`, and the library is never closed.
    unsafe {
        Ok(GraphApi {
            create: load_required(library, c"cuGraphCreate")?,
            add_kernel_node: load_required(library, c"cuGraphAddKernelNode_v2")?,
            instantiate: load_required(library, c"cuGraphInstantiateWithFlags")?,
            update_kernel_node: load_required(library, c"cuGraphExecKernelNodeSetParams_v2")?,
            launch: load_required(library, c"cuGraphLaunch")?,
            destroy_executable: load_required(library, c"cuGraphExecDestroy")?,
            destroy: load_required(library, c"cuGraphDestroy")?,
            set_node_enabled: load_optional(library, c"cuGraphNodeSetEnabled"),
        })
    }
}

pub fn load_api() -> Result<(Api, CudaApi, Option<GraphApi>)> {
    let library = &*Box::leak(Box::new(Library::open_any(&[c"libcuda.so.1", c"libcuda.so"])?));
    // SAFETY: the tables' types follow `cuda.h`, and the library is never closed.
    unsafe {
        let shared = Api {
            init: load_required(library, c"cuInit")?,
            device_count: load_required(library, c"cuDeviceGetCount")?,
            device_name: load_required(library, c"cuDeviceGetName")?,
            device_memory: load_required(library, c"cuDeviceTotalMem_v2")?,
            device_attribute: load_required(library, c"cuDeviceGetAttribute")?,
            memory_info: load_required(library, c"cuMemGetInfo_v2")?,
            allocate: load_required(library, c"cuMemAlloc_v2")?,
            free: load_required(library, c"cuMemFree_v2")?,
            allocate_host: load_required(library, c"cuMemHostAlloc")?,
            free_host: load_required(library, c"cuMemFreeHost")?,
            copy_to_device: load_required(library, c"cuMemcpyHtoDAsync_v2")?,
            copy_to_host: load_required(library, c"cuMemcpyDtoHAsync_v2")?,
            copy_on_device: load_required(library, c"cuMemcpyDtoDAsync_v2")?,
            fill: load_required(library, c"cuMemsetD8Async")?,
            stream_create: load_required(library, c"cuStreamCreate")?,
            stream_query: load_required(library, c"cuStreamQuery")?,
            stream_synchronize: load_required(library, c"cuStreamSynchronize")?,
            event_create: load_required(library, c"cuEventCreate")?,
            event_record: load_required(library, c"cuEventRecord")?,
            event_elapsed_time: load_required(library, c"cuEventElapsedTime")?,
            event_query: load_required(library, c"cuEventQuery")?,
            event_synchronize: load_required(library, c"cuEventSynchronize")?,
            module_unload: load_required(library, c"cuModuleUnload")?,
            module_function: load_required(library, c"cuModuleGetFunction")?,
            module_global: load_required(library, c"cuModuleGetGlobal_v2")?,
            function_attribute: load_required(library, c"cuFuncGetAttribute")?,
            launch: load_required(library, c"cuLaunchKernel")?,
            // The older call gives every MIG instance the UUID of the whole GPU.
            device_uuid: Some(load_optional(library, c"cuDeviceGetUuid_v2"))
                .filter(|newer| newer.function.is_some())
                .unwrap_or_else(|| load_optional(library, c"cuDeviceGetUuid")),
            set_limit: load_optional(library, c"cuCtxSetLimit"),
            can_access_peer: load_optional(library, c"cuDeviceCanAccessPeer"),
            allocate_managed: load_optional(library, c"cuMemAllocManaged"),
            pin: load_optional(library, c"cuMemHostRegister_v2"),
            unpin: load_optional(library, c"cuMemHostUnregister"),
            stream_wait_event: load_optional(library, c"cuStreamWaitEvent"),
        };
        let vendor_api = CudaApi {
            error_name: load_required(library, c"cuGetErrorName")?,
            error_text: load_required(library, c"cuGetErrorString")?,
            device: load_required(library, c"cuDeviceGet")?,
            retain_context: load_required(library, c"cuDevicePrimaryCtxRetain")?,
            get_context: load_required(library, c"cuCtxGetCurrent")?,
            set_context: load_required(library, c"cuCtxSetCurrent")?,
            module_load: load_required(library, c"cuModuleLoadDataEx")?,
            copy_3d: load_required(library, c"cuMemcpy3DAsync_v2")?,
            set_function_attribute: load_optional(library, c"cuFuncSetAttribute"),
            pointer_attribute: load_optional(library, c"cuPointerGetAttribute"),
            enable_peer: load_optional(library, c"cuCtxEnablePeerAccess"),
            copy_peer: load_optional(library, c"cuMemcpyPeerAsync"),
            reserve_addresses: load_optional(library, c"cuMemAddressReserve"),
            free_addresses: load_optional(library, c"cuMemAddressFree"),
            create_memory: load_optional(library, c"cuMemCreate"),
            release_memory: load_optional(library, c"cuMemRelease"),
            map: load_optional(library, c"cuMemMap"),
            unmap: load_optional(library, c"cuMemUnmap"),
            set_access: load_optional(library, c"cuMemSetAccess"),
            launch_with_attributes: load_optional(library, c"cuLaunchKernelEx"),
            set_node_attribute: load_optional(library, c"cuGraphKernelNodeSetAttribute"),
            encode_tensor_map: load_optional(library, c"cuTensorMapEncodeTiled"),
        };
        Ok((shared, vendor_api, load_graph_api(library).ok()))
    }
}
