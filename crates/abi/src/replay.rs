//! The structs of the replay API.

use std::ffi::{c_char, c_void};

pub struct ReplayHandle;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReplayOptions {
    pub struct_size: u32,
    /// The grid's first size, or 0 for the recorded one.
    pub teams: u32,
    /// The block's first size, or 0 for the recorded one.
    pub threads: u32,
    /// A new file for the memory after the kernel, laid out as the recording's `before.bin`; or null.
    pub output_path: *const c_char,
}
assert_layout!(ReplayOptions, 24, 8, { struct_size: 0, teams: 4, threads: 8, output_path: 16 });

/// Its texts last until the replay is closed.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReplayOutcome {
    pub struct_size: u32,
    /// The sizes that ran.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub kernel: *const c_char,
    /// The option of that name.
    pub output_path: *const c_char,
    /// From the launch until the wait returned. Restoring and comparing memory are left out.
    pub nanoseconds: u64,
    /// The first of the device allocations, which every run of this replay reuses; null if there is none.
    pub device_allocation: *mut c_void,
    /// How many bytes are not what the recorded kernel left.
    pub differing_bytes: u64,
    /// The region in which the first of them lies, or null, and its offset there.
    pub differing_region: *const c_char,
    pub differing_offset: u64,
}
assert_layout!(ReplayOutcome, 88, 8, {
    struct_size: 0, grid: 4, block: 16, kernel: 32, output_path: 40, nanoseconds: 48, device_allocation: 56,
    differing_bytes: 64, differing_region: 72, differing_offset: 80,
});
