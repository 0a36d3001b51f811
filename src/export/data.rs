//! Data constructs, and the calls that a user-defined mapper makes.
//!
//! Clang 19 and later pass four dependence arguments after those of a `nowait` form, and earlier ones do not. libomp
//! has already honoured the dependences, so they are neither declared nor read.

use crate::abi::{Arguments, Ident};
use crate::error;
use crate::event::ConstructKind::{self, EnterData, ExitData, Update};
use crate::mapping::Construct;
use crate::runtime::constructs;
use std::ffi::{c_char, c_void};
use std::ptr::null;

/// # Safety
/// `location` must be null or valid, and `arguments` must describe valid host memory.
#[inline(always)]
unsafe fn run_data_construct(
    kind: ConstructKind,
    location: *const Ident,
    device: i64,
    arguments: Arguments,
    nowait: bool,
) {
    // SAFETY: `location` is null or valid, and the arrays are validated before the construct reads them.
    unsafe {
        let location = Ident::get_location(location);
        arguments.validate_arrays().unwrap_or_else(|error| {
            error::abort_with_error(&constructs::add_construct_context(error, kind, location, None))
        });
        constructs::run_data_construct(kind, location, device, &arguments, nowait)
            .unwrap_or_else(|error| error::abort_with_error(&error));
    }
}

/// `target enter data`, and the start of `target data`. Device -1 is the default one.
///
/// # Safety
/// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
/// be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_begin_mapper(
    location: *const Ident,
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const *const c_void,
) {
    // SAFETY: `location` is null or valid, and the arrays have `count` elements.
    unsafe {
        run_data_construct(
            EnterData,
            location,
            device,
            Arguments::new(count, base_pointers, pointers, sizes, types, names, mappers),
            false,
        );
    }
}

/// # Safety
/// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
/// be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_begin_nowait_mapper(
    location: *const Ident,
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const *const c_void,
) {
    // SAFETY: `location` is null or valid, and the arrays have `count` elements.
    unsafe {
        run_data_construct(
            EnterData,
            location,
            device,
            Arguments::new(count, base_pointers, pointers, sizes, types, names, mappers),
            true,
        );
    }
}

/// # Safety
/// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_begin(
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
) {
    // SAFETY: the arrays have `count` elements, and the location, names and mappers may be null.
    unsafe {
        __tgt_target_data_begin_mapper(null(), device, count, base_pointers, pointers, sizes, types, null(), null());
    }
}

/// # Safety
/// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_begin_nowait(
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
) {
    // SAFETY: the arrays have `count` elements, and the location, names and mappers may be null.
    unsafe {
        __tgt_target_data_begin_mapper(null(), device, count, base_pointers, pointers, sizes, types, null(), null());
    }
}

/// `target exit data`, and the end of `target data`.
///
/// # Safety
/// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
/// be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_end_mapper(
    location: *const Ident,
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const *const c_void,
) {
    // SAFETY: `location` is null or valid, and the arrays have `count` elements.
    unsafe {
        run_data_construct(
            ExitData,
            location,
            device,
            Arguments::new(count, base_pointers, pointers, sizes, types, names, mappers),
            false,
        );
    }
}

/// # Safety
/// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
/// be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_end_nowait_mapper(
    location: *const Ident,
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const *const c_void,
) {
    // SAFETY: `location` is null or valid, and the arrays have `count` elements.
    unsafe {
        run_data_construct(
            ExitData,
            location,
            device,
            Arguments::new(count, base_pointers, pointers, sizes, types, names, mappers),
            true,
        );
    }
}

/// # Safety
/// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_end(
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
) {
    // SAFETY: the arrays have `count` elements, and the location, names and mappers may be null.
    unsafe {
        __tgt_target_data_end_mapper(null(), device, count, base_pointers, pointers, sizes, types, null(), null());
    }
}

/// # Safety
/// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_end_nowait(
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
) {
    // SAFETY: the arrays have `count` elements, and the location, names and mappers may be null.
    unsafe {
        __tgt_target_data_end_mapper(null(), device, count, base_pointers, pointers, sizes, types, null(), null());
    }
}

/// `target update`.
///
/// # Safety
/// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
/// be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_update_mapper(
    location: *const Ident,
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const *const c_void,
) {
    // SAFETY: `location` is null or valid, and the arrays have `count` elements.
    unsafe {
        run_data_construct(
            Update,
            location,
            device,
            Arguments::new(count, base_pointers, pointers, sizes, types, names, mappers),
            false,
        );
    }
}

/// # Safety
/// `location` must be null or valid. Each array must be null or have `count` elements, and each item's host bytes must
/// be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_update_nowait_mapper(
    location: *const Ident,
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
    names: *const *const c_char,
    mappers: *const *const c_void,
) {
    // SAFETY: `location` is null or valid, and the arrays have `count` elements.
    unsafe {
        run_data_construct(
            Update,
            location,
            device,
            Arguments::new(count, base_pointers, pointers, sizes, types, names, mappers),
            true,
        );
    }
}

/// # Safety
/// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_update(
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
) {
    // SAFETY: the arrays have `count` elements, and the location, names and mappers may be null.
    unsafe {
        __tgt_target_data_update_mapper(null(), device, count, base_pointers, pointers, sizes, types, null(), null());
    }
}

/// # Safety
/// Each array must be null or have `count` elements, and each item's host bytes must be valid for its map type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_data_update_nowait(
    device: i64,
    count: i32,
    base_pointers: *mut *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    types: *const i64,
) {
    // SAFETY: the arrays have `count` elements, and the location, names and mappers may be null.
    unsafe {
        __tgt_target_data_update_mapper(null(), device, count, base_pointers, pointers, sizes, types, null(), null());
    }
}

/// Adds one item to what the running mapper maps.
///
/// # Safety
/// `handle` must be null or the running mapper's, `begin` must be valid for `size` bytes, and `name` null or a C
/// string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_push_mapper_component(
    handle: *mut c_void,
    base: *mut c_void,
    begin: *mut c_void,
    size: i64,
    map_type: i64,
    name: *const c_char,
) {
    // SAFETY: `handle` is checked for null, so it is the running mapper's construct.
    unsafe {
        Construct::add_component(check_mapper_handle(handle), base as usize, begin as usize, size, map_type, name);
    }
}

/// # Safety
/// `handle` must be null or the running mapper's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_mapper_num_components(handle: *mut c_void) -> i64 {
    // SAFETY: `handle` is checked for null, so it is the running mapper's construct.
    unsafe { Construct::get_component_count(check_mapper_handle(handle)) }
}

#[inline(always)]
fn check_mapper_handle(handle: *mut c_void) -> *mut c_void {
    if handle.is_null() { error::abort_with_error(&error!("a mapper's handle is null")) } else { handle }
}
