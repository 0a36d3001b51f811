//! The extensions of AMD's runtime that code from AMD's compilers calls.

use super::{convert_to_status, unwrap_or_abort, unwrap_or_report};
use crate::address::{HostAddr, HostRange};
use crate::backend::MemoryKind;
use crate::runtime::{device_memory, devices, libomp, registry};
use std::ffi::c_void;

/// The device's compute units. The code for a cross-team reduction sizes its buffers for that many teams.
#[unsafe(no_mangle)]
pub extern "C" fn ompx_get_team_procs(device: i32) -> i32 {
    let slot = unwrap_or_abort("ompx_get_team_procs", devices::select_for_routine(device));
    slot.map_or(1, |slot| slot.get_properties().limits.multiprocessors.max(1) as i32)
}

/// Memory that the host and all of `devices` can use. Free it with `omp_target_free` on the first of them.
///
/// # Safety
/// `devices` must be null or point to `device_count` numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llvm_omp_target_alloc_multi_devices(
    size: usize,
    device_count: i32,
    devices: *const i32,
) -> *mut c_void {
    // SAFETY: `devices` has a first element if it is not null and `device_count` is positive.
    let allocated = match unsafe { devices.as_ref() }.filter(|_| device_count > 0) {
        Some(&first) => device_memory::allocate_memory(MemoryKind::Shared, size, first),
        None => Err(error!("devices is {devices:p} and device_count is {device_count}, but one device is needed")),
    };
    unwrap_or_report("llvm_omp_target_alloc_multi_devices", 0, allocated) as *mut c_void
}

/// Under `unified_shared_memory`, makes a range coherent only between kernels on the default device.
#[unsafe(no_mangle)]
pub extern "C" fn omp_register_coarse_grain_mem(pointer: *mut c_void, size: usize, _set_attribute: i32) {
    if registry::requires_unified_memory() {
        let range = HostRange::new(HostAddr::of(pointer), size);
        let result = device_memory::set_coarse_grained(range, libomp::get_default_device());
        convert_to_status("omp_register_coarse_grain_mem", result);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_is_coarse_grain_mem_region(pointer: *mut c_void, size: usize) -> i32 {
    let range = HostRange::new(HostAddr::of(pointer), size);
    let result = device_memory::is_coarse_grained(range, libomp::get_default_device());
    unwrap_or_report("omp_is_coarse_grain_mem_region", false, result).into()
}

/// The host has no dynamic shared memory.
#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_get_dynamic_shared() -> *mut c_void {
    std::ptr::null_mut()
}

/// AMD's plugins look these up for OMPT's trace records, which are unsupported. Each reports that and returns 0,
/// which is `ompt_set_error` or failure. They ignore their arguments.
macro_rules! refuse_tracing {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> i32 {
            unwrap_or_report(stringify!($name), 0, Err(error!("OMPT device tracing is unsupported")))
        }
    )*};
}

refuse_tracing! {
    libomptarget_ompt_set_trace_ompt libomptarget_ompt_start_trace libomptarget_ompt_flush_trace
    libomptarget_ompt_stop_trace libomptarget_ompt_set_granted_teams libomptarget_ompt_set_timestamp
    libomptarget_ompt_advance_buffer_cursor libomptarget_ompt_get_record_type
}
