//! What a program hands to `__tgt_target_kernel`.

use offramp_base::source::SourceLocation;
use std::ffi::{c_char, c_void};

/// The source location that compilers pass to libomp and to this library.
#[repr(C)]
pub struct Ident {
    pub reserved_1: i32,
    pub flags: i32,
    pub reserved_2: i32,
    pub reserved_3: i32,
    /// `;file;function;line;column;;`
    pub source: *const c_char,
}
assert_layout!(Ident, 24, 8, { reserved_1: 0, flags: 4, reserved_2: 8, reserved_3: 12, source: 16 });

impl Ident {
    /// # Safety
    /// `ident` must be null or valid.
    #[inline]
    pub unsafe fn get_location(ident: *const Ident) -> SourceLocation {
        // SAFETY: `ident` is null or valid, and so is its string.
        unsafe { ident.as_ref().map_or_else(SourceLocation::default, |ident| SourceLocation::new(ident.source)) }
    }
}

/// The arguments of a target region.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KernelArgs {
    /// 1 to 5. Version 1 ends after `trip_count`.
    pub version: u32,
    pub num_args: u32,
    pub base_pointers: *mut *mut c_void,
    pub pointers: *const *mut c_void,
    pub sizes: *const i64,
    /// `OMPTARGET_MAP_*` bits.
    pub types: *const i64,
    /// May be null.
    pub names: *const *const c_char,
    /// May be null.
    pub mappers: *const *const c_void,
    pub trip_count: u64,
    /// `OMPTARGET_KERNEL_*` bits.
    pub flags: u64,
    pub num_teams: [u32; 3],
    pub thread_limit: [u32; 3],
    pub dynamic_shared_bytes: u32,
}
assert_layout!(KernelArgs, 104, 8, {
    version: 0, num_args: 4, base_pointers: 8, pointers: 16, sizes: 24, types: 32, names: 40, mappers: 48,
    trip_count: 56, flags: 64, num_teams: 72, thread_limit: 84, dynamic_shared_bytes: 96,
});

pub const OMPTARGET_KERNEL_NOWAIT: u64 = 0x01;
/// A kernel-language launch: `pointers` is a parameter block.
pub const OMPTARGET_KERNEL_IS_CUDA: u64 = 0x02;
/// Two bits that say what to do when the dynamic shared memory does not fit. With neither set, fail.
pub const OMPTARGET_KERNEL_SHARED_FALLBACK_MASK: u64 = 0x0c;
pub const OMPTARGET_KERNEL_SHARED_FALLBACK_NULL: u64 = 0x04;
pub const OMPTARGET_KERNEL_SHARED_FALLBACK_GLOBAL: u64 = 0x08;
pub const OMPTARGET_KERNEL_COOPERATIVE: u64 = 0x10;
/// `pointers` is an array of pointers to values, and nothing is mapped.
pub const OMPTARGET_KERNEL_IS_PTR_ARGS: u64 = 0x20;
pub const OMPTARGET_KERNEL_STRICT_BLOCKS: u64 = 0x40;
pub const OMPTARGET_KERNEL_STRICT_THREADS: u64 = 0x80;

/// The parameters of a kernel-language launch.
#[repr(C)]
pub struct KernelLaunchParams {
    pub num_args: u32,
    /// One pointer to each argument's value.
    pub args: *mut *mut c_void,
}
assert_layout!(KernelLaunchParams, 16, 8, { num_args: 0, args: 8 });

/// The parameters of a kernel-language launch from clang 20 to 22.
#[repr(C)]
pub struct PackedLaunchParams {
    pub size: usize,
    /// The arguments, laid out as a C struct.
    pub data: *const c_void,
    pub unused: *const c_void,
}
assert_layout!(PackedLaunchParams, 24, 8, { size: 0, data: 8, unused: 16 });

/// CUDA's `dim3`. Clang's own header leaves `y` and `z` zero, which means 1.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dim3 {
    pub x: u32,
    pub y: u32,
    pub z: u32,
}
assert_layout!(Dim3, 12, 4, { x: 0, y: 4, z: 8 });
