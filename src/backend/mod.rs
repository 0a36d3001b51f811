//! What a kind of device must provide: allocate, copy, load, launch and wait. Everything else is done above.

pub mod cuda;
pub mod fixed_address;
mod gpu;
mod graph;
pub mod hip;
pub mod host;
pub mod jit;
mod module;
mod stream;

pub use graph::{Graph, GraphLimits, KernelNode};
pub use module::{DeviceAccess, Function, Global, Module};
pub use stream::{NativeEvent, NativeStream, Rect, Streams};

use crate::abi::CallingConvention;
use crate::address::{DeviceAddr, HostAddr, HostRange};
use crate::error::Result;
use crate::image::{Architecture, Image, Parameter};
use std::ffi::CStr;
use std::sync::Arc;

/// A family of devices behind one driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Host,
    Cuda,
    Hip,
}

impl Platform {
    pub fn for_image(architecture: &Architecture) -> Option<Platform> {
        match architecture {
            Architecture::X86_64 => Some(Platform::Host),
            Architecture::Cubin(_) | Architecture::Ptx(_) => Some(Platform::Cuda),
            Architecture::Bitcode(output) => Self::for_image(output),
            Architecture::Amd(_) => Some(Platform::Hip),
            Architecture::Unsupported(_) => None,
        }
    }

    /// The foreign runtime's number and name, then the vendor's, from OpenMP's Additional Definitions.
    pub fn get_interop_identity(self) -> (isize, &'static CStr, isize, &'static CStr) {
        match self {
            Platform::Host => (0, c"none", 9, c"llvm"),
            Platform::Cuda => (1, c"cuda", 11, c"nvidia"),
            Platform::Hip => (5, c"hip", 1, c"amd"),
        }
    }

    /// The environment variables by which the driver hides devices.
    pub fn get_visibility_variables(self) -> &'static [&'static str] {
        match self {
            Platform::Host => &[],
            Platform::Cuda => &["CUDA_VISIBLE_DEVICES"],
            Platform::Hip => &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"],
        }
    }

    /// Opens the driver and lists its devices, starting none of them.
    pub fn discover_devices(self) -> Result<Vec<Box<dyn PhysicalDevice>>> {
        match self {
            Platform::Host => Ok(host::discover_devices()),
            Platform::Cuda => gpu::discover_devices(cuda::open_driver()?),
            Platform::Hip => gpu::discover_devices(hip::open_driver()?),
        }
    }
}

/// What is known of a device before it starts.
#[derive(Clone, Debug)]
pub struct DeviceProperties {
    pub platform: Platform,
    pub name: String,
    /// For `omp_get_uid_from_device`.
    pub uid: std::ffi::CString,
    pub architecture: Architecture,
    pub memory_bytes: usize,
    /// Kernels can use any host address.
    pub has_pageable_memory_access: bool,
    pub limits: Limits,
}

impl DeviceProperties {
    /// Whether the host can read and write the device's memory directly.
    #[inline]
    pub fn is_host_addressable(&self) -> bool {
        self.platform == Platform::Host
    }

    /// Whether a child of `fork` can go on using the device. No GPU driver allows that.
    pub fn survives_fork(&self) -> bool {
        self.platform == Platform::Host
    }

    /// Whether images carry LLVM's device runtime, which reads kernel environments and makes RPC requests.
    pub fn has_device_runtime(&self) -> bool {
        self.platform != Platform::Host
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub warp_size: u32,
    /// NVIDIA's streaming multiprocessors, or AMD's compute units.
    pub multiprocessors: u32,
    pub max_threads: u32,
    pub max_teams: u32,
    /// The limit on teams times threads.
    pub max_grid_threads: u64,
    pub default_threads: u32,
    pub default_teams: u32,
    pub resident_warps: u32,
    pub shared_bytes: u32,
    pub clock_hertz: u64,
}

/// A device that has not been started.
pub trait PhysicalDevice: Send + Sync {
    fn get_properties(&self) -> &DeviceProperties;
    /// Whether mapping host memory without copying it is right for this device, even if the program does not ask.
    fn uses_zero_copy(&self) -> bool {
        false
    }
    fn create_backend(&self) -> Result<Box<dyn Backend>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    Device,
    /// Pinned host memory that kernels can use.
    Host,
    /// Memory that migrates between host and device.
    Shared,
}

/// How the RPC server gets the memory behind a kernel's `malloc` requests.
#[derive(Clone, Copy, Debug)]
pub enum RpcHeapPolicy {
    /// Allocating may wait for a running kernel, so the heap is allocated in advance.
    Fixed {
        default_bytes: usize,
    },
    Growable {
        chunk_bytes: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchDimensions {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl LaunchDimensions {
    pub const SINGLE: Self = Self { grid: [1; 3], block: [1; 3], shared_bytes: 0 };
}

/// A launch's dimensions, and how its blocks are scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchConfig {
    pub dimensions: LaunchDimensions,
    pub cluster: [u32; 3],
    pub cooperative: bool,
}

impl LaunchConfig {
    #[inline]
    pub fn new(dimensions: LaunchDimensions, cooperative: bool) -> Self {
        Self { dimensions, cluster: [1; 3], cooperative }
    }

    #[inline]
    pub fn has_clusters(&self) -> bool {
        self.cluster != [1; 3]
    }

    /// Whether the driver needs more than the dimensions to launch it.
    #[inline]
    pub fn has_attributes(&self) -> bool {
        self.cooperative || self.has_clusters()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.dimensions.grid.contains(&0)
    }

    #[inline]
    pub fn count_blocks(&self) -> u64 {
        self.dimensions.grid.iter().fold(1, |blocks: u64, &size| blocks.saturating_mul(size.into()))
    }
}

/// What only some devices and drivers can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    CooperativeLaunch,
    Clusters,
    TensorMaps,
}

/// A `CUtensorMap`.
#[repr(C, align(64))]
pub struct EncodedTensorMap(pub [u8; 128]);

/// A started device.
pub trait Backend: Send + Sync {
    /// The alignment of every allocation.
    fn get_alignment(&self) -> usize;
    /// The alignment of `omp_target_alloc`. Programs expect what `cudaMalloc` gives.
    fn get_program_alignment(&self) -> usize {
        256
    }
    /// The most idle memory to cache, where the process has a limit that is lower than the device's memory.
    fn get_cache_budget(&self) -> Option<usize> {
        None
    }
    /// Whether every [`MemoryKind`] is the same memory, which is the host's.
    fn has_single_memory_kind(&self) -> bool {
        false
    }
    fn allocate_memory(&self, kind: MemoryKind, size: usize) -> Result<DeviceAddr>;
    /// # Safety
    /// `kind`, `address` and `size` must be those of an `allocate_memory` that nothing uses any more.
    unsafe fn free_memory(&self, kind: MemoryKind, address: DeviceAddr, size: usize) -> Result<()>;
    /// Allocates device memory at exactly this address. It and the size are multiples of
    /// [`fixed_address::ALLOCATION_GRANULARITY`].
    fn allocate_at(&self, address: DeviceAddr, size: usize) -> Result<()>;
    /// # Safety
    /// `address` and `size` must be those of an `allocate_at` whose memory nothing uses any more.
    unsafe fn free_at(&self, address: DeviceAddr, size: usize) -> Result<()>;
    /// `number` is what `omp_get_device_num` is to return in its kernels.
    fn load_module(&self, image: &Arc<Image<'static>>, number: usize) -> Result<Box<dyn Module>>;
    /// # Safety
    /// `parameters` must suit `function`, and the memory that they point at must stay valid until `stream` drains.
    unsafe fn launch_kernel(
        &self,
        stream: NativeStream,
        function: &Function,
        dimensions: &LaunchDimensions,
        parameters: &mut [usize],
        convention: CallingConvention,
    ) -> Result<()>;
    /// Launches a kernel that runs once for each block. A GPU needs the `layout` of its parameters.
    ///
    /// # Safety
    /// `parameters` must suit `function`, and the memory that they point at must stay valid until `stream` drains.
    unsafe fn launch_grid(
        &self,
        stream: NativeStream,
        function: &Function,
        grid: &LaunchConfig,
        parameters: &[usize],
        layout: &[Parameter],
    ) -> Result<()>;
    fn supports_feature(&self, feature: Feature) -> bool;
    /// The address by which kernels reach pinned memory at `host`.
    fn get_pinned_address(&self, host: HostAddr) -> Result<DeviceAddr> {
        Ok(DeviceAddr(host.0))
    }
    /// Makes managed or pageable memory coherent only at kernel boundaries, where the device has that distinction.
    fn set_coarse_grained(&self, _range: HostRange) -> Result<()> {
        Ok(())
    }
    fn is_coarse_grained(&self, _range: HostRange) -> bool {
        false
    }
    /// `None` if the device's kernels make no RPC requests.
    fn get_rpc_heap_policy(&self) -> Option<RpcHeapPolicy> {
        None
    }
    /// `None` if the device's memory is this process's and a launch is over when it returns.
    fn get_streams(&self) -> Option<&dyn Streams>;
}
