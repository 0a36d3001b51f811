//! Target regions. A result of zero means that the region ran on a device; any other asks for its host version.

use super::{FAILURE, SUCCESS, convert_to_status, unwrap_or_abort};
use crate::abi::*;
use crate::address::HostAddr;
use crate::error::{self, Result};
use crate::event::ConstructKind;
use crate::launch::{Launch, LaunchRequest, SharedFallback};
use crate::runtime::constructs;
use crate::runtime::kernel_language::{self, Parameters};
use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::ptr::null;

/// For a region with no `teams` construct.
const NO_TEAMS: i32 = -1;

thread_local!(static PUSHED_TRIP_COUNT: Cell<u64> = const { Cell::new(0) });

/// Runs the region that `key` identifies. Device -1 is the default one. `teams` is -1 without a `teams` construct;
/// otherwise, like `threads`, 0 leaves the choice to the runtime.
///
/// # Safety
/// `location` must be null or valid. `arguments` must be null, or a struct of its `version` whose arrays have
/// `num_args` elements that suit the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_kernel(
    location: *const Ident,
    device: i64,
    teams: i32,
    threads: i32,
    key: *const c_void,
    arguments: *const KernelArgs,
) -> i32 {
    // SAFETY: `location` is null or valid, and `arguments` is null or a struct of its version, which is checked first.
    unsafe {
        let location = Ident::get_location(location);
        let abort_with_context = |error| -> ! {
            error::abort_with_error(&constructs::add_construct_context(error, ConstructKind::Target, location, None))
        };
        let (request, flags) =
            decode_request(teams, threads, arguments).unwrap_or_else(|error| abort_with_context(error));
        if flags & (OMPTARGET_KERNEL_IS_CUDA | OMPTARGET_KERNEL_IS_PTR_ARGS) != 0 {
            return launch_kernel_language(device, key, request, &*arguments)
                .unwrap_or_else(|error| abort_with_context(error));
        }
        let launch = Launch {
            location,
            arguments: decode_arguments(arguments),
            request,
            version: (*arguments).version,
            nowait: flags & OMPTARGET_KERNEL_NOWAIT != 0,
        };
        launch.arguments.validate_arrays().unwrap_or_else(|error| abort_with_context(error));
        match constructs::launch_region(device, HostAddr::of(key), &launch) {
            Ok(true) => SUCCESS,
            Ok(false) => FAILURE,
            Err(error) => error::abort_with_error(&error),
        }
    }
}

/// # Safety
/// `raw.pointers` must hold the parameters of the kernel `key`, in the form that `raw.flags` gives.
#[cold]
#[inline(never)]
unsafe fn launch_kernel_language(
    device: i64,
    key: *const c_void,
    mut request: LaunchRequest,
    raw: &KernelArgs,
) -> Result<i32> {
    // SAFETY: `raw.pointers` holds the kernel's parameters in the form that the flags give.
    unsafe {
        // There is no teams construct here, and the grid's first size counts all the same.
        request.teams[0] = if raw.num_teams[0] as i32 > 0 { raw.num_teams[0] } else { request.teams[0] };
        let parameters = match raw.flags & OMPTARGET_KERNEL_IS_PTR_ARGS {
            0 => Parameters::Block(raw.pointers.cast()),
            _ => Parameters::Pointers(raw.pointers, raw.num_args),
        };
        let ran = kernel_language::launch_kernel(device, HostAddr::of(key), &request, parameters, None)?;
        Ok(if ran { SUCCESS } else { FAILURE })
    }
}

/// The requested dimensions and the flags. Reads field by field, since a version 1 struct is shorter than ours.
///
/// # Safety
/// `raw` must be null or a struct of its `version`.
#[inline(always)]
unsafe fn decode_request(teams: i32, threads: i32, raw: *const KernelArgs) -> Result<(LaunchRequest, u64)> {
    // SAFETY: `raw` is checked for null, and only the fields that its version has are read.
    unsafe {
        if raw.is_null() {
            bail!("the kernel arguments are null");
        }
        let mut request = LaunchRequest { trip_count: (*raw).trip_count, ..LaunchRequest::default() };
        let mut flags = 0;
        if CompilerAbi::has_full_kernel_args((*raw).version)? {
            // The caller has only just stored these one by one, and a wider load would have to wait for the stores to retire.
            let sizes = |array: *const [u32; 3]| [0, 1, 2].map(|index| array.cast::<u32>().add(index).read_volatile());
            (flags, request.teams, request.threads) =
                ((*raw).flags, sizes(&raw const (*raw).num_teams), sizes(&raw const (*raw).thread_limit));
            request.shared_bytes = (*raw).dynamic_shared_bytes;
        } else {
            (request.teams[0], request.threads[0]) = (teams as u32, threads as u32);
        }
        request.teams[0] = if teams == NO_TEAMS { 1 } else { (request.teams[0] as i32).max(0) as u32 };
        request.threads[0] = (request.threads[0] as i32).max(0) as u32;
        if flags & !OMPTARGET_KERNEL_NOWAIT != 0 {
            request.strict_teams = flags & OMPTARGET_KERNEL_STRICT_BLOCKS != 0;
            request.strict_threads = flags & OMPTARGET_KERNEL_STRICT_THREADS != 0;
            request.cooperative = flags & OMPTARGET_KERNEL_COOPERATIVE != 0;
            request.shared_fallback = match flags & OMPTARGET_KERNEL_SHARED_FALLBACK_MASK {
                OMPTARGET_KERNEL_SHARED_FALLBACK_NULL => SharedFallback::Null,
                OMPTARGET_KERNEL_SHARED_FALLBACK_GLOBAL => SharedFallback::GlobalMemory,
                _ => SharedFallback::Fail,
            };
        }
        Ok((request, flags))
    }
}

/// # Safety
/// `raw` must be valid, and each of its arrays null or `num_args` long for `'a`.
#[inline(always)]
unsafe fn decode_arguments<'a>(raw: *const KernelArgs) -> Arguments<'a> {
    // SAFETY: every version of `raw` has these fields, and the arrays have `num_args` elements.
    unsafe {
        Arguments::new(
            (*raw).num_args as i32,
            (*raw).base_pointers,
            (*raw).pointers,
            (*raw).sizes,
            (*raw).types,
            (*raw).names,
            (*raw).mappers,
        )
    }
}

/// # Safety
/// `location` must be null or valid. `arguments` must be null, or a struct of its `version` whose arrays have
/// `num_args` elements that suit the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_kernel_nowait(
    location: *const Ident,
    device: i64,
    teams: i32,
    threads: i32,
    key: *const c_void,
    arguments: *const KernelArgs,
) -> i32 {
    // SAFETY: `location` and `arguments` have the same preconditions in `__tgt_target_kernel`.
    unsafe { __tgt_target_kernel(location, device, teams, threads, key, arguments) }
}

/// libomp calls this only for a task whose async handle is set, which this library never does.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_target_nowait_query(handle: *mut *mut c_void) {
    let error = error!("the handle at {handle:p} is null or does not belong to a running nowait region");
    unwrap_or_abort("__tgt_target_nowait_query", Err(error))
}

/// The form of `__tgt_target_kernel` that older compilers use. Its kernel takes no launch environment.
///
/// # Safety
/// `location` must be null or valid. Each array must be null or have `count` elements that suit the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_teams_mapper(
    location: *const Ident,
    device: i64,
    key: *const c_void,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const *const c_void,
    teams: i32,
    threads: i32,
) -> i32 {
    // SAFETY: `location` is null or valid, and the arrays have `count` elements.
    unsafe {
        let arguments = KernelArgs {
            version: 1,
            num_args: count as u32,
            base_pointers,
            pointers,
            sizes,
            types,
            names,
            mappers,
            trip_count: PUSHED_TRIP_COUNT.take(),
            flags: 0,
            num_teams: [0; 3],
            thread_limit: [0; 3],
            dynamic_shared_bytes: 0,
        };
        __tgt_target_kernel(location, device, teams, threads, key, &arguments)
    }
}

/// # Safety
/// `location` must be null or valid. Each array must be null or have `count` elements that suit the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_teams_nowait_mapper(
    location: *const Ident,
    device: i64,
    key: *const c_void,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const *const c_void,
    teams: i32,
    threads: i32,
) -> i32 {
    // SAFETY: `location` is null or valid, and the arrays have `count` elements.
    unsafe {
        __tgt_target_teams_mapper(
            location,
            device,
            key,
            count,
            base_pointers,
            pointers,
            sizes,
            types,
            names,
            mappers,
            teams,
            threads,
        )
    }
}

/// # Safety
/// Each array must be null or have `count` elements that suit the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_teams(
    device: i64,
    key: *const c_void,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    teams: i32,
    threads: i32,
) -> i32 {
    // SAFETY: the arrays have `count` elements, and the location, names and mappers may be null.
    unsafe {
        __tgt_target_teams_mapper(
            null(),
            device,
            key,
            count,
            base_pointers,
            pointers,
            sizes,
            types,
            null(),
            null(),
            teams,
            threads,
        )
    }
}

/// # Safety
/// Each array must be null or have `count` elements that suit the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_teams_nowait(
    device: i64,
    key: *const c_void,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    teams: i32,
    threads: i32,
) -> i32 {
    // SAFETY: the arrays have `count` elements, and the location, names and mappers may be null.
    unsafe {
        __tgt_target_teams_mapper(
            null(),
            device,
            key,
            count,
            base_pointers,
            pointers,
            sizes,
            types,
            null(),
            null(),
            teams,
            threads,
        )
    }
}

/// # Safety
/// `location` must be null or valid. Each array must be null or have `count` elements that suit the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_mapper(
    location: *const Ident,
    device: i64,
    key: *const c_void,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const *const c_void,
) -> i32 {
    // SAFETY: `location` is null or valid, and the arrays have `count` elements.
    unsafe {
        __tgt_target_teams_mapper(
            location,
            device,
            key,
            count,
            base_pointers,
            pointers,
            sizes,
            types,
            names,
            mappers,
            NO_TEAMS,
            0,
        )
    }
}

/// # Safety
/// `location` must be null or valid. Each array must be null or have `count` elements that suit the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_nowait_mapper(
    location: *const Ident,
    device: i64,
    key: *const c_void,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const *const c_void,
) -> i32 {
    // SAFETY: `location` is null or valid, and the arrays have `count` elements.
    unsafe {
        __tgt_target_teams_mapper(
            location,
            device,
            key,
            count,
            base_pointers,
            pointers,
            sizes,
            types,
            names,
            mappers,
            NO_TEAMS,
            0,
        )
    }
}

/// # Safety
/// Each array must be null or have `count` elements that suit the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target(
    device: i64,
    key: *const c_void,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
) -> i32 {
    // SAFETY: the arrays have `count` elements, and the location, names and mappers may be null.
    unsafe {
        __tgt_target_teams_mapper(
            null(),
            device,
            key,
            count,
            base_pointers,
            pointers,
            sizes,
            types,
            null(),
            null(),
            NO_TEAMS,
            0,
        )
    }
}

/// # Safety
/// Each array must be null or have `count` elements that suit the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_nowait(
    device: i64,
    key: *const c_void,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
) -> i32 {
    // SAFETY: the arrays have `count` elements, and the location, names and mappers may be null.
    unsafe {
        __tgt_target_teams_mapper(
            null(),
            device,
            key,
            count,
            base_pointers,
            pointers,
            sizes,
            types,
            null(),
            null(),
            NO_TEAMS,
            0,
        )
    }
}

/// Gives the trip count of this thread's next launch through one of the older forms.
#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_push_target_tripcount_mapper(_location: *const Ident, _device: i64, trip_count: u64) {
    PUSHED_TRIP_COUNT.set(trip_count);
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_push_target_tripcount(device: i64, trip_count: u64) {
    __kmpc_push_target_tripcount_mapper(null(), device, trip_count);
}

/// Always fails. Only LLVM's replay program calls it, with a signature that changes from release to release.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_activate_record_replay() -> i32 {
    convert_to_status("__tgt_activate_record_replay", Err(error!("LLVM's record and replay is not supported")))
}

/// Always fails, as `__tgt_activate_record_replay` does.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_target_kernel_replay() -> i32 {
    convert_to_status("__tgt_target_kernel_replay", Err(error!("LLVM's record and replay is not supported")))
}
