//! What CPU images from flang and clang 23 call in LLVM's GPU device library, which has no CPU build.

use crate::abi::Ident;
use crate::backend::host::openmp::fortran;
use std::ffi::c_void;

/// -1 tells the kernel that this thread is to run the region's code.
#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_target_init(_kernel_environment: *const c_void, _launch_environment: *const c_void) -> i32 {
    -1
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_target_deinit() {}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_alloc_shared(size: usize) -> *mut c_void {
    // SAFETY: `malloc` accepts any size.
    unsafe { libc::malloc(size) }
}

/// # Safety
/// `pointer` must be an allocation of [`__kmpc_alloc_shared`] that is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __kmpc_free_shared(pointer: *mut c_void, _size: usize) {
    // SAFETY: `pointer` came from `malloc`.
    unsafe { libc::free(pointer) }
}

/// # Safety
/// `body` must be an outlined parallel region that takes the `count` words at `arguments`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __kmpc_parallel_60(
    location: *const Ident,
    thread_id: i32,
    condition: i32,
    thread_count: i32,
    proc_bind: i32,
    body: *const c_void,
    wrapper: *const c_void,
    arguments: *const usize,
    count: usize,
) {
    let [location, body, wrapper] = [location as usize, body as usize, wrapper as usize];
    let run = fortran::run_parallel_region::<true>;
    // SAFETY: `body` takes the `count` words at `arguments`.
    unsafe { run(location, thread_id, condition, thread_count, proc_bind, body, wrapper, arguments, count) }
}

/// Only for the linker: each device's copy of an image is bound to a version of its own.
#[unsafe(no_mangle)]
pub extern "C" fn __llvm_omp_indirect_call_lookup(function: *const c_void) -> *const c_void {
    function
}

/// The three kinds of loop for one type of counter. The device has one team, so `distribute` shares nothing.
macro_rules! define_loops {
    ($counter:ty: $distribute:ident, $share:ident, $both:ident) => {
        /// # Safety
        /// `body` must accept `data` with each iteration below `trip_count`.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $distribute(
            _location: *const Ident,
            body: unsafe extern "C" fn($counter, *mut c_void),
            data: *mut c_void,
            trip_count: $counter,
        ) {
            // SAFETY: each iteration is below `trip_count`.
            (0..trip_count).for_each(|iteration| unsafe { body(iteration, data) });
        }

        /// # Safety
        /// `body` must accept `data` with each iteration below `trip_count`.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $share(
            _location: *const Ident,
            body: unsafe extern "C" fn($counter, *mut c_void),
            data: *mut c_void,
            trip_count: $counter,
            _thread_count: $counter,
            chunk: $counter,
        ) {
            let to_count = |value: $counter| u64::try_from(i128::from(value)).unwrap_or(0);
            fortran::share_loop(to_count(trip_count), to_count(chunk), |iterations| {
                // SAFETY: each iteration is below `trip_count`.
                iterations.for_each(|iteration| unsafe { body(iteration as $counter, data) })
            });
        }

        /// # Safety
        /// `body` must accept `data` with each iteration below `trip_count`.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $both(
            location: *const Ident,
            body: unsafe extern "C" fn($counter, *mut c_void),
            data: *mut c_void,
            trip_count: $counter,
            thread_count: $counter,
            _team_chunk: $counter,
            chunk: $counter,
        ) {
            // SAFETY: `body` accepts `data` with each iteration below `trip_count`.
            unsafe { $share(location, body, data, trip_count, thread_count, chunk) }
        }
    };
}

define_loops!(i32: __kmpc_distribute_static_loop_4, __kmpc_for_static_loop_4, __kmpc_distribute_for_static_loop_4);
define_loops!(u32: __kmpc_distribute_static_loop_4u, __kmpc_for_static_loop_4u, __kmpc_distribute_for_static_loop_4u);
define_loops!(i64: __kmpc_distribute_static_loop_8, __kmpc_for_static_loop_8, __kmpc_distribute_for_static_loop_8);
define_loops!(u64: __kmpc_distribute_static_loop_8u, __kmpc_for_static_loop_8u, __kmpc_distribute_for_static_loop_8u);
