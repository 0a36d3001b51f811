//! Work in flight, and the native handles that interop objects expose.

use super::{KernelLaunchEnvironment, KernelLaunchEnvironment23, KernelLaunchEnvironmentV4};
use std::ffi::c_void;

/// A device's handles in its own programming model.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceInfo {
    pub context: *mut c_void,
    pub device: *mut c_void,
    pub platform: *mut c_void,
}
assert_layout!(DeviceInfo, 24, 8, { context: 0, device: 8, platform: 16 });

/// Device memory that a launch owns until it completes.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct AsyncBlock {
    pub address: u64,
    /// How the memory cache finds the block again; zero for no block.
    pub lease: u64,
}
assert_layout!(AsyncBlock, 16, 8, { address: 0, lease: 8 });

#[repr(C)]
#[derive(Clone, Copy)]
pub union AnyLaunchEnvironment {
    pub up_to_22: KernelLaunchEnvironment,
    pub from_23: KernelLaunchEnvironment23,
    pub version_4: KernelLaunchEnvironmentV4,
}

/// A launch in flight. The handle that libomp polls for a `nowait` region points at one.
///
/// Only `queue` is shared with LLVM's struct of this name, whose other members are C++ objects.
#[repr(C)]
pub struct AsyncInfo {
    /// The `CUstream` or `hipStream_t`; null on the CPU device.
    pub queue: *mut c_void,
    /// The private copies, and the scratch memory.
    pub blocks: [AsyncBlock; 2],
    /// The source of the environment's copy to the device.
    pub launch_environment: AnyLaunchEnvironment,
}
assert_layout!(AsyncInfo, 72, 8, { queue: 0, blocks: 8, launch_environment: 40 });

impl Default for AsyncInfo {
    fn default() -> Self {
        let launch_environment = AnyLaunchEnvironment { from_23: Default::default() };
        Self { queue: std::ptr::null_mut(), blocks: Default::default(), launch_environment }
    }
}

/// libomp's record of one dependence. An `omp_depend_t` points at one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dependence {
    pub address: usize,
    pub len: usize,
    pub flags: u8,
}
assert_layout!(Dependence, 24, 8, { address: 0, len: 8, flags: 16 });

/// The dependences of an `interop` directive, for `__tgt_interop_get`, `_use60` and `_release`.
#[repr(C)]
pub struct DependencePack {
    pub count: i32,
    pub list: *const Dependence,
    pub noalias_count: i32,
    pub noalias_list: *const Dependence,
}
assert_layout!(DependencePack, 32, 8, { count: 0, list: 8, noalias_count: 16, noalias_list: 24 });

#[repr(C)]
pub struct InteropContext {
    pub version: u32,
    /// Bit 0: the object is for a `dispatch` construct, and the runtime owns it. Bit 1: `nowait`.
    pub flags: u32,
    pub gtid: i32,
}
assert_layout!(InteropContext, 12, 4, { version: 0, flags: 4, gtid: 8 });
