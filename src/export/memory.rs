//! The device memory routines of `omp.h`, and the allocators behind libomp's.

use super::{convert_to_status, unwrap_or_abort, unwrap_or_report};
use crate::abi::Dependence;
use crate::address::{DeviceAddr, HostAddr};
use crate::backend::MemoryKind;
use crate::runtime::transfer::{CopyEndpoint, Transfer};
use crate::runtime::{device_memory, pinning};
use std::ffi::c_void;
use std::ptr::null_mut;

#[inline(always)]
fn allocate_or_null(routine: &str, kind: MemoryKind, size: usize, device: i32) -> *mut c_void {
    unwrap_or_report(routine, 0, device_memory::allocate_memory(kind, size, device)) as *mut c_void
}

fn make_endpoint(address: *const c_void, device: i32) -> CopyEndpoint {
    CopyEndpoint { address: address as usize, device }
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_alloc(size: usize, device: i32) -> *mut c_void {
    unwrap_or_report("omp_target_alloc", 0, device_memory::allocate_default_memory(size, device)) as *mut c_void
}

/// # Safety
/// Nothing may use `pointer` afterwards. If `device` is the host, `pointer` must be null or allocated there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_free(pointer: *mut c_void, device: i32) {
    // SAFETY: `pointer` is no longer used, and is checked unless it is the host's.
    unsafe {
        unwrap_or_abort(
            "omp_target_free",
            device_memory::free_memory(MemoryKind::Device, DeviceAddr::of(pointer), device),
        );
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_alloc_device(size: usize, device: i32) -> *mut c_void {
    allocate_or_null("llvm_omp_target_alloc_device", MemoryKind::Device, size, device)
}

/// # Safety
/// Nothing may use `pointer` afterwards. If `device` is the host, `pointer` must be null or allocated there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llvm_omp_target_free_device(pointer: *mut c_void, device: i32) {
    // SAFETY: `pointer` is no longer used, and is checked unless it is the host's.
    unsafe {
        unwrap_or_abort(
            "llvm_omp_target_free_device",
            device_memory::free_memory(MemoryKind::Device, DeviceAddr::of(pointer), device),
        );
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_alloc_host(size: usize, device: i32) -> *mut c_void {
    allocate_or_null("llvm_omp_target_alloc_host", MemoryKind::Host, size, device)
}

/// # Safety
/// Nothing may use `pointer` afterwards. If `device` is the host, `pointer` must be null or allocated there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llvm_omp_target_free_host(pointer: *mut c_void, device: i32) {
    // SAFETY: `pointer` is no longer used, and is checked unless it is the host's.
    unsafe {
        unwrap_or_abort(
            "llvm_omp_target_free_host",
            device_memory::free_memory(MemoryKind::Host, DeviceAddr::of(pointer), device),
        );
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_alloc_shared(size: usize, device: i32) -> *mut c_void {
    allocate_or_null("llvm_omp_target_alloc_shared", MemoryKind::Shared, size, device)
}

/// # Safety
/// Nothing may use `pointer` afterwards. If `device` is the host, `pointer` must be null or allocated there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llvm_omp_target_free_shared(pointer: *mut c_void, device: i32) {
    // SAFETY: `pointer` is no longer used, and is checked unless it is the host's.
    unsafe {
        unwrap_or_abort(
            "llvm_omp_target_free_shared",
            device_memory::free_memory(MemoryKind::Shared, DeviceAddr::of(pointer), device),
        );
    }
}

/// Null: only a GPU kernel has dynamic shared memory, and its image has its own version of this routine.
#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_dynamic_shared_alloc() -> *mut c_void {
    null_mut()
}

/// Pins host memory, and returns the address by which the device reaches it.
#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_lock_mem(pointer: *mut c_void, size: usize, device: i32) -> *mut c_void {
    let locked = pinning::lock_memory(HostAddr::of(pointer), size, device);
    unwrap_or_report("llvm_omp_target_lock_mem", null_mut(), locked.map(DeviceAddr::as_ptr))
}

#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_unlock_mem(pointer: *mut c_void, device: i32) {
    unwrap_or_abort("llvm_omp_target_unlock_mem", pinning::unlock_memory(HostAddr::of(pointer), device));
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_is_present(pointer: *const c_void, device: i32) -> i32 {
    unwrap_or_report("omp_target_is_present", None, device_memory::get_mapped_address(HostAddr::of(pointer), device))
        .is_some()
        .into()
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_mapped_ptr(pointer: *const c_void, device: i32) -> *mut c_void {
    let address = unwrap_or_report(
        "omp_get_mapped_ptr",
        None,
        device_memory::expose_mapped_address(HostAddr::of(pointer), device),
    );
    address.unwrap_or_default().as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_is_accessible(pointer: *const c_void, size: usize, device: i32) -> i32 {
    unwrap_or_report(
        "omp_target_is_accessible",
        false,
        device_memory::is_accessible(HostAddr::of(pointer), size, device),
    )
    .into()
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_associate_ptr(
    host: *const c_void,
    device_pointer: *const c_void,
    size: usize,
    offset: usize,
    device: i32,
) -> i32 {
    let result =
        device_memory::associate_pointer(HostAddr::of(host), DeviceAddr::of(device_pointer), size, offset, device);
    convert_to_status("omp_target_associate_ptr", result)
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_disassociate_ptr(host: *const c_void, device: i32) -> i32 {
    convert_to_status("omp_target_disassociate_ptr", device_memory::disassociate_pointer(HostAddr::of(host), device))
}

/// # Safety
/// The addresses in `transfer` must be valid on their devices.
#[inline(always)]
unsafe fn run_transfer(routine: &'static str, transfer: crate::error::Result<Transfer>) -> i32 {
    // SAFETY: the addresses in `transfer` are valid on their devices.
    unsafe { convert_to_status(routine, transfer.and_then(|transfer| transfer.run_transfer())) }
}

/// # Safety
/// The addresses in `transfer` must be valid until it ends, and `objects` must be null or `count` depend objects.
unsafe fn enqueue_transfer(
    routine: &'static str,
    transfer: crate::error::Result<Transfer>,
    count: i32,
    objects: *mut *mut c_void,
) -> i32 {
    // SAFETY: the addresses outlive the task, and `objects` is null or has `count` elements.
    unsafe {
        convert_to_status(
            routine,
            transfer.and_then(|transfer| transfer.defer_transfer(routine, count, objects.cast::<*const Dependence>())),
        )
    }
}

/// # Safety
/// `to` and `from` must be valid on their devices for `length` bytes after their offsets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy(
    to: *mut c_void,
    from: *const c_void,
    length: usize,
    to_offset: usize,
    from_offset: usize,
    to_device: i32,
    from_device: i32,
) -> i32 {
    // SAFETY: both sides are valid for `length` bytes.
    unsafe {
        let transfer = Transfer::from_linear_copy(
            make_endpoint(to, to_device),
            make_endpoint(from, from_device),
            length,
            to_offset,
            from_offset,
        );
        run_transfer("omp_target_memcpy", transfer)
    }
}

/// # Safety
/// `to` and `from` must be valid on their devices for `length` bytes after their offsets, until the task ends.
/// `depend_objects` must be null or have `depend_count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy_async(
    to: *mut c_void,
    from: *const c_void,
    length: usize,
    to_offset: usize,
    from_offset: usize,
    to_device: i32,
    from_device: i32,
    depend_count: i32,
    depend_objects: *mut *mut c_void,
) -> i32 {
    // SAFETY: both sides are valid for `length` bytes until the task ends.
    unsafe {
        let transfer = Transfer::from_linear_copy(
            make_endpoint(to, to_device),
            make_endpoint(from, from_device),
            length,
            to_offset,
            from_offset,
        );
        enqueue_transfer("omp_target_memcpy_async", transfer, depend_count, depend_objects)
    }
}

/// With two null pointers, returns the most dimensions supported.
///
/// # Safety
/// Each array must be null or have `rank` elements. `to` and `from` must be valid on their devices for the volume.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy_rect(
    to: *mut c_void,
    from: *const c_void,
    element_size: usize,
    rank: i32,
    volume: *const usize,
    to_offsets: *const usize,
    from_offsets: *const usize,
    to_dimensions: *const usize,
    from_dimensions: *const usize,
    to_device: i32,
    from_device: i32,
) -> i32 {
    // SAFETY: the arrays have `rank` elements, and both sides hold the volume.
    unsafe {
        if to.is_null() && from.is_null() {
            return i32::MAX;
        }
        let arrays = [volume, to_offsets, from_offsets, to_dimensions, from_dimensions];
        let transfer = Transfer::from_rect_copy(
            make_endpoint(to, to_device),
            make_endpoint(from, from_device),
            element_size,
            rank,
            arrays,
        );
        run_transfer("omp_target_memcpy_rect", transfer)
    }
}

/// # Safety
/// Each array must be null or have `rank` elements. `to` and `from` must be valid on their devices for the volume,
/// until the task ends. `depend_objects` must be null or have `depend_count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy_rect_async(
    to: *mut c_void,
    from: *const c_void,
    element_size: usize,
    rank: i32,
    volume: *const usize,
    to_offsets: *const usize,
    from_offsets: *const usize,
    to_dimensions: *const usize,
    from_dimensions: *const usize,
    to_device: i32,
    from_device: i32,
    depend_count: i32,
    depend_objects: *mut *mut c_void,
) -> i32 {
    // SAFETY: the arrays have `rank` elements, and both sides hold the volume until the task ends.
    unsafe {
        if to.is_null() && from.is_null() {
            return i32::MAX;
        }
        let arrays = [volume, to_offsets, from_offsets, to_dimensions, from_dimensions];
        let transfer = Transfer::from_rect_copy(
            make_endpoint(to, to_device),
            make_endpoint(from, from_device),
            element_size,
            rank,
            arrays,
        );
        enqueue_transfer("omp_target_memcpy_rect_async", transfer, depend_count, depend_objects)
    }
}

/// Returns `pointer`, or null on an error.
///
/// # Safety
/// `pointer` must be valid on `device` for `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memset(
    pointer: *mut c_void,
    value: i32,
    length: usize,
    device: i32,
) -> *mut c_void {
    // SAFETY: `pointer` is valid for `length` bytes.
    unsafe {
        let transfer = Transfer::from_fill(make_endpoint(pointer, device), value as u8, length);
        if run_transfer("omp_target_memset", transfer) == 0 { pointer } else { null_mut() }
    }
}

/// # Safety
/// `pointer` must be valid on `device` for `length` bytes, until the task ends. `depend_objects` must be null or have
/// `depend_count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memset_async(
    pointer: *mut c_void,
    value: i32,
    length: usize,
    device: i32,
    depend_count: i32,
    depend_objects: *mut *mut c_void,
) -> *mut c_void {
    // SAFETY: `pointer` is valid for `length` bytes until the task ends.
    unsafe {
        let transfer = Transfer::from_fill(make_endpoint(pointer, device), value as u8, length);
        if enqueue_transfer("omp_target_memset_async", transfer, depend_count, depend_objects) == 0 {
            pointer
        } else {
            null_mut()
        }
    }
}
