//! Finds HIP's functions: in ROCm 5 or later at run time, or through `hip-sys` under the feature `hip-link`.

use crate::backend::gpu::api::{
    Api, DriverFunction, GraphApi, Handle, Status, function_table, load_optional, load_required,
};
use crate::error::Result;
use crate::os::loader::Library;
use std::ffi::{c_char, c_int, c_uint};

/// `hipDeviceProp_t` as ROCm 5 lays it out. ROCm 6 changed the struct, but kept this layout under the old function
/// name and gave the new one the suffix `R0600`.
#[repr(C, align(8))]
pub struct Properties {
    _before: [u8; 396],
    pub target_id: [u8; 256],
    _after: [u8; 140],
}

/// `hipKernelNodeParams`.
#[repr(C)]
pub struct KernelNodeParameters {
    pub block: [u32; 3],
    pub extra: *mut Handle,
    pub function: Handle,
    pub grid: [u32; 3],
    pub arguments: *mut Handle,
    pub shared_bytes: u32,
}

function_table! {
    /// The calls in which HIP differs from CUDA.
    HipApi {
        required {
            properties(*mut Properties, c_int);
            get_device(*mut c_int);
            set_device(c_int);
            module_load(*mut Handle, *const u8);
            copy_2d(usize, usize, usize, usize, usize, usize, c_int, Handle);
        }
        optional {
            peek_error();
            take_error();
            runtime_version(*mut c_int);
            get_limit(*mut usize, c_int);
            host_device_pointer(*mut usize, usize, c_uint);
            advise(usize, usize, c_int, c_int);
            range_attribute(*mut u32, usize, c_int, usize, usize);
            enable_peer(c_int, c_uint);
            copy_peer(usize, c_int, usize, c_int, usize, Handle);
            launch_cooperative(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Handle);
        }
    }
}

pub type GetErrorName = DriverFunction<unsafe extern "C" fn(Status) -> *const c_char>;

macro_rules! name {
    ($function:ident) => {
        const { std::ffi::CStr::from_bytes_with_nul_unchecked(concat!(stringify!($function), "\0").as_bytes()) }
    };
}

#[cfg(not(feature = "hip-link"))]
macro_rules! required {
    ($library:ident, $function:ident($($parameter:ty),*)) => {
        load_required($library, name!($function))?
    };
}

/// A function becomes a pointer only by a cast that says how many parameters it has.
#[cfg(feature = "hip-link")]
macro_rules! required {
    ($library:ident, $function:ident($($parameter:ty),*)) => {{
        let theirs = hip_sys::hiprt::$function as unsafe extern "C" fn($($parameter),*) -> _;
        DriverFunction { name: name!($function), function: linked::Binding::cast_function(theirs) }
    }};
}

fn load_graph_api(library: &'static Library) -> Result<GraphApi> {
    // SAFETY: the table's types follow `hip_runtime_api.h`, and the library stays open.
    unsafe {
        Ok(GraphApi {
            create: load_required(library, c"hipGraphCreate")?,
            add_kernel_node: load_required(library, c"hipGraphAddKernelNode")?,
            instantiate: load_required(library, c"hipGraphInstantiateWithFlags")?,
            update_kernel_node: load_required(library, c"hipGraphExecKernelNodeSetParams")?,
            launch: load_required(library, c"hipGraphLaunch")?,
            destroy_executable: load_required(library, c"hipGraphExecDestroy")?,
            destroy: load_required(library, c"hipGraphDestroy")?,
            set_node_enabled: load_optional(library, c"hipGraphNodeSetEnabled"),
        })
    }
}

pub fn load_api() -> Result<(Api, HipApi, Option<GraphApi>, GetErrorName)> {
    #[cfg(not(feature = "hip-link"))]
    let library = super::library::open_library()?;
    #[cfg(feature = "hip-link")]
    let library = Library::open(&linked::find_library_path().unwrap_or_default())?;
    let library = &*Box::leak(Box::new(library));
    // SAFETY: the tables' types follow `hip_runtime_api.h`, the names end with one NUL, and the library stays open.
    unsafe {
        let shared = Api {
            init: required!(library, hipInit(_)),
            device_count: required!(library, hipGetDeviceCount(_)),
            device_name: required!(library, hipDeviceGetName(_, _, _)),
            device_memory: required!(library, hipDeviceTotalMem(_, _)),
            device_attribute: required!(library, hipDeviceGetAttribute(_, _, _)),
            memory_info: required!(library, hipMemGetInfo(_, _)),
            allocate: required!(library, hipMalloc(_, _)),
            free: required!(library, hipFree(_)),
            allocate_host: required!(library, hipHostMalloc(_, _, _)),
            free_host: required!(library, hipHostFree(_)),
            copy_to_device: required!(library, hipMemcpyHtoDAsync(_, _, _, _)),
            copy_to_host: required!(library, hipMemcpyDtoHAsync(_, _, _, _)),
            copy_on_device: required!(library, hipMemcpyDtoDAsync(_, _, _, _)),
            fill: required!(library, hipMemsetD8Async(_, _, _, _)),
            stream_create: required!(library, hipStreamCreateWithFlags(_, _)),
            stream_query: required!(library, hipStreamQuery(_)),
            stream_synchronize: required!(library, hipStreamSynchronize(_)),
            event_create: required!(library, hipEventCreateWithFlags(_, _)),
            event_record: required!(library, hipEventRecord(_, _)),
            event_elapsed_time: required!(library, hipEventElapsedTime(_, _, _)),
            event_query: required!(library, hipEventQuery(_)),
            event_synchronize: required!(library, hipEventSynchronize(_)),
            module_unload: required!(library, hipModuleUnload(_)),
            module_function: required!(library, hipModuleGetFunction(_, _, _)),
            module_global: required!(library, hipModuleGetGlobal(_, _, _, _)),
            function_attribute: required!(library, hipFuncGetAttribute(_, _, _)),
            launch: required!(library, hipModuleLaunchKernel(_, _, _, _, _, _, _, _, _, _, _)),
            device_uuid: load_optional(library, c"hipDeviceGetUuid"),
            set_limit: load_optional(library, c"hipDeviceSetLimit"),
            can_access_peer: load_optional(library, c"hipDeviceCanAccessPeer"),
            allocate_managed: load_optional(library, c"hipMallocManaged"),
            pin: load_optional(library, c"hipHostRegister"),
            unpin: load_optional(library, c"hipHostUnregister"),
            stream_wait_event: load_optional(library, c"hipStreamWaitEvent"),
        };
        let vendor_api = HipApi {
            properties: required!(library, hipGetDeviceProperties(_, _)),
            get_device: required!(library, hipGetDevice(_)),
            set_device: required!(library, hipSetDevice(_)),
            module_load: required!(library, hipModuleLoadData(_, _)),
            copy_2d: required!(library, hipMemcpy2DAsync(_, _, _, _, _, _, _, _)),
            peek_error: load_optional(library, c"hipPeekAtLastError"),
            take_error: load_optional(library, c"hipGetLastError"),
            runtime_version: load_optional(library, c"hipRuntimeGetVersion"),
            get_limit: load_optional(library, c"hipDeviceGetLimit"),
            host_device_pointer: load_optional(library, c"hipHostGetDevicePointer"),
            advise: load_optional(library, c"hipMemAdvise"),
            range_attribute: load_optional(library, c"hipMemRangeGetAttribute"),
            enable_peer: load_optional(library, c"hipDeviceEnablePeerAccess"),
            copy_peer: load_optional(library, c"hipMemcpyPeerAsync"),
            launch_cooperative: load_optional(library, c"hipModuleLaunchCooperativeKernel"),
        };
        Ok((shared, vendor_api, load_graph_api(library).ok(), required!(library, hipGetErrorName(_))))
    }
}

#[cfg(feature = "hip-link")]
mod linked {
    use std::ffi::CString;
    use std::os::unix::ffi::OsStringExt;

    /// The file that `hip-sys` is bound to, in which to look for the optional functions.
    pub fn find_library_path() -> Option<CString> {
        let path = crate::os::loader::find_object_path(hip_sys::hiprt::hipInit as *const () as usize)?;
        CString::new(path.into_os_string().into_vec()).ok()
    }

    /// A table entry's type. It takes a `hip-sys` function only if each parameter has the size of its own.
    pub trait Binding<Theirs>: Sized {
        /// # Safety
        /// Each parameter of `theirs` must be an integer or a pointer.
        unsafe fn cast_function(theirs: Theirs) -> Self;
    }

    macro_rules! bindings {
        () => {};
        ($first_ours:ident $first_theirs:ident $($ours:ident $theirs:ident)*) => {
            impl<R, S, $first_ours, $first_theirs, $($ours, $theirs),*>
                Binding<unsafe extern "C" fn($first_theirs, $($theirs),*) -> S>
                for unsafe extern "C" fn($first_ours, $($ours),*) -> R
            {
                unsafe fn cast_function(theirs: unsafe extern "C" fn($first_theirs, $($theirs),*) -> S) -> Self {
                    const {
                        assert!(size_of::<R>() == size_of::<S>());
                        assert!(size_of::<$first_ours>() == size_of::<$first_theirs>());
                        $(assert!(size_of::<$ours>() == size_of::<$theirs>());)*
                    }
                    // SAFETY: every parameter is an integer or a pointer, and these of one size are passed alike.
                    unsafe { std::mem::transmute_copy(&theirs) }
                }
            }
            bindings!($($ours $theirs)*);
        };
    }
    bindings!(A0 B0 A1 B1 A2 B2 A3 B3 A4 B4 A5 B5 A6 B6 A7 B7 A8 B8 A9 B9 A10 B10);
}
