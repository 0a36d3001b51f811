//! What the device runtime in a GPU image and this library tell each other.

/// The symbol `<kernel>_kernel_environment`, from clang 18 on. Limits of zero or less are unset.
#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::AnyBitPattern)]
pub struct KernelEnvironment {
    pub use_generic_state_machine: u8,
    pub may_use_nested_parallelism: u8,
    /// `OMPTARGET_MODE_*`.
    pub mode: u8,
    pub min_threads: i32,
    pub max_threads: i32,
    pub min_teams: i32,
    pub max_teams: i32,
    pub reduction_data_size: i32,
    /// Clang 23 drops this field, and the two device pointers move up by eight bytes.
    pub reduction_buffer_length: i32,
    pub ident: u64,
    pub dynamic_environment: u64,
}
assert_layout!(KernelEnvironment, 48, 8, {
    use_generic_state_machine: 0, may_use_nested_parallelism: 1, mode: 2, min_threads: 4, max_threads: 8, min_teams: 12,
    max_teams: 16, reduction_data_size: 20, reduction_buffer_length: 24, ident: 32, dynamic_environment: 40,
});

pub const OMPTARGET_MODE_BARE: u8 = 0;
pub const OMPTARGET_MODE_GENERIC: u8 = 1;
pub const OMPTARGET_MODE_SPMD: u8 = 2;
pub const OMPTARGET_MODE_GENERIC_SPMD: u8 = 3;
/// AMD's compilers used 4 and 5 for what they now number 6 and 7.
pub const OMPTARGET_MODE_AMD_OLD_NO_LOOP: u8 = 4;
pub const OMPTARGET_MODE_AMD_OLD_BIG_JUMP_LOOP: u8 = 5;
pub const OMPTARGET_MODE_SPMD_NO_LOOP: u8 = 6;
pub const OMPTARGET_MODE_AMD_BIG_JUMP_LOOP: u8 = 7;
pub const OMPTARGET_MODE_AMD_XTEAM_REDUCTION: u8 = 8;

/// What a kernel from clang 18 to 22 finds behind its first argument.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct KernelLaunchEnvironment {
    pub reduction_count: u32,
    pub reduction_iteration_count: u32,
    pub reduction_buffer: u64,
}
assert_layout!(KernelLaunchEnvironment, 16, 8, {
    reduction_count: 0, reduction_iteration_count: 4, reduction_buffer: 8,
});

/// What a kernel from clang 23 finds behind its last argument.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct KernelLaunchEnvironment23 {
    pub reduction_buffer: u64,
    pub shared_fallback: u64,
    pub reduction_teams_done: u32,
    pub dynamic_shared_bytes: u32,
    /// 0 if the shared memory is real, 1 if there is none, 2 if it is at `shared_fallback`.
    pub shared_fallback_used: u8,
}
assert_layout!(KernelLaunchEnvironment23, 32, 8, {
    reduction_buffer: 0, shared_fallback: 8, reduction_teams_done: 16, dynamic_shared_bytes: 20,
    shared_fallback_used: 24,
});

/// The same in development builds of clang 23 that pass `KernelArgs` version 4 and still have two counters.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct KernelLaunchEnvironmentV4 {
    pub reduction_buffer: u64,
    pub shared_fallback: u64,
    pub reduction_count: u32,
    pub reduction_iteration_count: u32,
    pub dynamic_shared_bytes: u32,
    pub shared_fallback_used: u8,
}
assert_layout!(KernelLaunchEnvironmentV4, 32, 8, {
    reduction_buffer: 0, shared_fallback: 8, reduction_count: 16, reduction_iteration_count: 20,
    dynamic_shared_bytes: 24, shared_fallback_used: 28,
});

/// The symbol `__omp_rtl_device_environment`. In clang 16 it ends after `dynamic_shared_bytes`.
#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::NoUninit)]
pub struct DeviceEnvironment {
    pub debug_kind: u32,
    pub num_devices: u32,
    pub device_num: u32,
    pub dynamic_shared_bytes: u32,
    pub clock_frequency: u64,
    /// Pairs of a host and a device address, sorted by the first.
    pub indirect_call_table: u64,
    pub indirect_call_table_size: u64,
    pub hardware_parallelism: u64,
}
assert_layout!(DeviceEnvironment, 48, 8, {
    debug_kind: 0, num_devices: 4, device_num: 8, dynamic_shared_bytes: 12, clock_frequency: 16,
    indirect_call_table: 24, indirect_call_table_size: 32, hardware_parallelism: 40,
});
