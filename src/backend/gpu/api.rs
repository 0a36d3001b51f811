//! The calls that CUDA's driver API and HIP's module API have in common, as one table.

use crate::error::{Error, ErrorKind, Result};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

/// `CUresult` or `hipError_t`: an integer, since a newer driver may return a value that no enum of ours lists.
pub type Status = c_int;
pub type Handle = *mut c_void;

// Both vendors give these the same numbers.
pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const DEINITIALIZED: Status = 4;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const EVENT_BLOCKING_WITHOUT_TIMING: c_uint = 1 | 2;
pub const HOST_PORTABLE_AND_MAPPED: c_uint = 1 | 2;
pub const MANAGED_ATTACH_GLOBAL: c_uint = 1;
pub const LIMIT_STACK_SIZE: c_int = 0;
pub const LIMIT_HEAP_SIZE: c_int = 2;
pub const FUNCTION_MAX_THREADS: c_int = 0;
pub const FUNCTION_SHARED_BYTES: c_int = 1;

/// A driver function and its name, for messages.
#[derive(Clone, Copy)]
pub struct DriverFunction<F> {
    pub name: &'static CStr,
    pub function: F,
}

/// An optional function that the driver lacks is an error only when it is needed.
impl<F: Copy> DriverFunction<Option<F>> {
    pub fn require_symbol(&self) -> Result<DriverFunction<F>> {
        let function = self.function.ok_or_else(|| error!("the driver has no {}", self.name.to_string_lossy()))?;
        Ok(DriverFunction { name: self.name, function })
    }
}

/// Declares a struct of driver functions. Each vendor fills it in with [`load_required`] and [`load_optional`].
macro_rules! function_table {
    (
        $(#[$doc:meta])* $name:ident {
            required { $($required:ident($($parameter:ty),*);)* }
            optional { $($optional:ident($($optional_parameter:ty),*);)* }
        }
    ) => {
        $(#[$doc])*
        pub struct $name {
            $(pub $required: DriverFunction<unsafe extern "C" fn($($parameter),*) -> Status>,)*
            $(pub $optional: DriverFunction<Option<unsafe extern "C" fn($($optional_parameter),*) -> Status>>,)*
        }
    };
}
pub(in crate::backend) use function_table;

function_table! {
    /// Device addresses are `usize`: CUDA's integers and HIP's pointers are passed alike.
    Api {
        required {
            init(c_uint);
            device_count(*mut c_int);
            device_name(*mut c_char, c_int, c_int);
            device_memory(*mut usize, c_int);
            device_attribute(*mut c_int, c_int, c_int);
            memory_info(*mut usize, *mut usize);
            allocate(*mut usize, usize);
            free(usize);
            allocate_host(*mut usize, usize, c_uint);
            free_host(usize);
            copy_to_device(usize, usize, usize, Handle);
            copy_to_host(usize, usize, usize, Handle);
            copy_on_device(usize, usize, usize, Handle);
            fill(usize, u8, usize, Handle);
            stream_create(*mut Handle, c_uint);
            stream_query(Handle);
            stream_synchronize(Handle);
            event_create(*mut Handle, c_uint);
            event_record(Handle, Handle);
            event_query(Handle);
            event_elapsed_time(*mut f32, Handle, Handle);
            event_synchronize(Handle);
            module_unload(Handle);
            module_function(*mut Handle, Handle, *const c_char);
            module_global(*mut usize, *mut usize, Handle, *const c_char);
            function_attribute(*mut c_int, c_int, Handle);
            launch(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Handle, *mut Handle);
        }
        optional {
            device_uuid(*mut [u8; 16], c_int);
            set_limit(c_int, usize);
            can_access_peer(*mut c_int, c_int, c_int);
            allocate_managed(*mut usize, usize, c_uint);
            pin(usize, usize, c_uint);
            unpin(usize);
            stream_wait_event(Handle, Handle, c_uint);
        }
    }
}

function_table! {
    /// The struct of a kernel node's parameters is each vendor's own.
    GraphApi {
        required {
            create(*mut Handle, c_uint);
            add_kernel_node(*mut Handle, Handle, *const Handle, usize, *const c_void);
            instantiate(*mut Handle, Handle, u64);
            update_kernel_node(Handle, Handle, *const c_void);
            launch(Handle, Handle);
            destroy_executable(Handle);
            destroy(Handle);
        }
        optional {
            set_node_enabled(Handle, Handle, c_uint);
        }
    }
}

/// # Safety
/// `F` must be the type of the function `name`, and `library` must stay open.
pub unsafe fn load_optional<F: Copy>(
    library: &crate::os::loader::Library,
    name: &'static CStr,
) -> DriverFunction<Option<F>> {
    // SAFETY: `F` is the function's type, and the library stays open.
    DriverFunction { name, function: unsafe { library.find_function(name) } }
}

/// # Safety
/// `F` must be the type of the function `name`, and `library` must stay open.
pub unsafe fn load_required<F: Copy>(
    library: &crate::os::loader::Library,
    name: &'static CStr,
) -> Result<DriverFunction<F>> {
    // SAFETY: `F` is the function's type, and the library stays open.
    unsafe { load_optional(library, name) }.require_symbol()
}

#[cold]
pub fn make_driver_error(call: &CStr, status: Status, description: &str) -> Error {
    let kind = match status {
        OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        DEINITIALIZED => ErrorKind::ShutDown,
        _ => ErrorKind::Other,
    };
    Error::new(kind, format_args!("{} failed with {description} ({status})", call.to_string_lossy()))
}

/// Calls a table's function and turns its status into a `Result`. Needs an `unsafe` block around it.
macro_rules! call {
    ($vendor:expr, $call:expr $(, $argument:expr)* $(,)?) => {{
        let call = $call;
        match (call.function)($($argument),*) {
            $crate::backend::gpu::api::SUCCESS => Ok(()),
            status => Err($crate::backend::gpu::api::make_driver_error(call.name, status, &$vendor.get_error_string(status))),
        }
    }};
}
pub(in crate::backend) use call;

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn read_error_string(text: *const c_char) -> String {
    // SAFETY: `text` is read only if it is not null, and is then a C string.
    if text.is_null() { "an unknown error".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}
