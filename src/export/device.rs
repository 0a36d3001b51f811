//! Device queries, and the diagnostic routines.

use super::{convert_to_status, unwrap_or_report};
use crate::device::Program;
use crate::runtime::{device_memory, devices};
use crate::tools::info;
use std::ffi::{CStr, c_char, c_void};

const HOST_UID: &CStr = c"HOST";
const INVALID_DEVICE: i32 = -2;
/// What libomp passes for `omp_pause_resource_all`.
const ALL_DEVICES: i32 = -11;

/// What libomp's `omp_get_num_devices` asks first.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_get_num_devices() -> i32 {
    devices::get_device_count() as i32
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_num_devices() -> i32 {
    devices::get_device_count() as i32
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_initial_device() -> i32 {
    devices::get_device_count() as i32
}

/// The host's number. Each device's copy of an image has a version of its own.
#[unsafe(no_mangle)]
pub extern "C" fn omp_get_device_num() -> i32 {
    devices::get_device_count() as i32
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_uid_from_device(device: i32) -> *const c_char {
    let uid = devices::select_for_routine(device)
        .map(|slot| slot.map_or(HOST_UID, |slot| &slot.get_properties().uid).as_ptr());
    unwrap_or_report("omp_get_uid_from_device", std::ptr::null(), uid)
}

/// # Safety
/// `uid` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_get_device_from_uid(uid: *const c_char) -> i32 {
    // SAFETY: `uid` is read only if it is not null, and is then a C string.
    unsafe {
        match (!uid.is_null()).then(|| CStr::from_ptr(uid)) {
            Some(uid) if uid == HOST_UID => devices::get_device_count() as i32,
            uid => devices::iter_devices()
                .find(|slot| Some(&*slot.get_properties().uid) == uid)
                .map_or(INVALID_DEVICE, |slot| slot.number as i32),
        }
    }
}

/// The most `groupprivate` bytes that a team can have. The CPU device has no such memory.
#[unsafe(no_mangle)]
pub extern "C" fn omp_get_gprivate_limit(device: i32, _access: i32) -> usize {
    let slot = unwrap_or_report("omp_get_gprivate_limit", None, devices::select_for_routine(device));
    slot.map_or(0, |slot| slot.get_properties().limits.shared_bytes as usize)
}

/// What libomp's `omp_pause_resource` calls for a device. Kind 1 is soft and 2 is hard.
#[unsafe(no_mangle)]
pub extern "C" fn tgt_pause_resource(kind: i32, device: i32) -> i32 {
    let result = match kind {
        1 | 2 => device_memory::pause_devices(kind == 2, Some(device).filter(|&device| device != ALL_DEVICES)),
        _ => Err(error!("the kind {kind} is neither omp_pause_soft (1) nor omp_pause_hard (2)")),
    };
    convert_to_status("omp_pause_resource", result)
}

/// Replaces the bits of `LIBOMPTARGET_INFO`.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_set_info_flag(flags: u32) {
    crate::tools::start_tools();
    info::set_flags(flags);
}

/// Describes a device on standard output. Returns 1 if it did.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_print_device_info(device: i64) -> i32 {
    let slot = devices::select_for_routine(i32::try_from(device).unwrap_or(i32::MAX));
    unwrap_or_report("__tgt_print_device_info", None, slot).map(info::print_device).is_some().into()
}

/// Lists each started device's mappings on standard output.
#[unsafe(no_mangle)]
pub extern "C" fn ompx_dump_mapping_tables() {
    devices::iter_devices().filter(|slot| slot.get_if_started().is_some()).for_each(info::print_table);
}

/// Adds a handler that sees each RPC request from a GPU kernel before offramp does. It is given LLVM 23's
/// `rpc::Server::Port` and the warp's width, and returns 0 if it served the request or 0x1001 to pass it on.
///
/// # Safety
/// `callback` must follow the RPC protocol, and stay loaded while kernels make requests.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_register_rpc_callback(callback: Option<unsafe extern "C" fn(*mut c_void, u32) -> u32>) {
    // SAFETY: `callback` follows the protocol and stays loaded.
    unsafe {
        match callback {
            Some(callback) => Program::add_rpc_callback(callback),
            None => unwrap_or_report("__tgt_register_rpc_callback", (), Err(error!("the callback is null"))),
        }
    }
}
