//! What all back ends share: the memory cache, queues, staged transfers and loaded programs.

mod batch;
mod bulk;
mod cache;
mod caller_stream;
mod memory;
mod pool;
mod program;
mod queue;
mod retire;
mod stream;
mod strided;
mod timing;
mod transfer;

pub use batch::{CopySegment, TransferBatch};
pub use pool::{AllocationRequest, Block};
pub use program::{ExecutionMode, Kernel, KernelDetails, Program, ProgramSource};
pub use queue::{Completion, Queue};
pub use stream::{Fence, Fences};
pub use strided::{Axis, StridedCopy};

use crate::abi::{Arguments, CallingConvention, EnvironmentSlot, MapType};
use crate::address::DeviceAddr;
use crate::backend::host::indirect;
use crate::backend::{Backend, DeviceProperties, Feature, PhysicalDevice, Streams};
use crate::error::Result;
use cache::Cache;
use stream::StreamSet;

/// A started device. It lives until the process ends.
pub struct Device {
    /// The OpenMP device number.
    pub number: usize,
    pub properties: DeviceProperties,
    backend: &'static dyn Backend,
    streams: Option<&'static dyn Streams>,
    cache: &'static Cache,
    stream_set: StreamSet,
    timers: timing::Timers,
}

impl Device {
    pub fn start_device(number: usize, physical_device: &dyn PhysicalDevice) -> Result<Self> {
        let backend: &'static dyn Backend = Box::leak(physical_device.create_backend()?);
        let properties = physical_device.get_properties().clone();
        let cache = Cache::create_cache(backend, properties.memory_bytes);
        Ok(Self {
            number,
            properties,
            backend,
            streams: backend.get_streams(),
            cache,
            stream_set: Default::default(),
            timers: Default::default(),
        })
    }

    /// `None` on a CPU device.
    #[inline]
    pub fn get_streams(&self) -> Option<&'static dyn Streams> {
        self.streams
    }

    pub fn get_backend(&self) -> &'static dyn Backend {
        self.backend
    }

    pub fn supports_feature(&self, feature: Feature) -> bool {
        self.backend.supports_feature(feature)
    }

    /// See [`Backend::allocate_at`]. The cache never sees this memory.
    pub fn allocate_at(&self, address: DeviceAddr, size: usize) -> Result<()> {
        self.backend.allocate_at(address, size)
    }

    /// # Safety
    /// `address` and `size` must be those of an `allocate_at` whose memory nothing uses any more.
    pub unsafe fn free_at(&self, address: DeviceAddr, size: usize) -> Result<()> {
        // SAFETY: the memory is from `allocate_at`, and unused.
        unsafe { self.backend.free_at(address, size) }
    }

    /// On a CPU device, replaces each pointer argument that is an `indirect` function with the device's version of it.
    #[inline]
    pub fn translate_function_arguments(
        &self,
        arguments: &Arguments,
        convention: CallingConvention,
        words: &mut [usize],
    ) {
        if let Some(table) = indirect::get_table(self.number).filter(|_| self.streams.is_none()) {
            let passed = arguments.iter().filter(|argument| argument.kind.contains(MapType::TARGET_PARAM));
            let words = words.iter_mut().skip(usize::from(convention.environment == EnvironmentSlot::First));
            // Only a pointer has a size of 0.
            for (_, word) in passed.zip(words).filter(|(argument, _)| argument.size == 0) {
                *word = table.translate_address(*word);
            }
        }
    }
}
