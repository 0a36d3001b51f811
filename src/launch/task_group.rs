//! A task, and the scratch heap that the tasks of one group use in turn.

use super::dispatch::{Call, LaunchMetadata, PreparedLaunch};
use super::sizing::{Sizing, SlotValues};
use super::tuning;
use crate::address::DeviceAddr;
use crate::backend::{Function, LaunchConfig};
use crate::device::{AllocationRequest, Block, Device, Kernel, Queue};
use crate::error::{Error, Result};
use crate::image::Parameter;
use offramp_plan::Sizes;
use std::ops::Range;

/// A kernel that runs once for each block of a grid.
#[derive(Clone, Copy)]
pub struct GridKernel {
    pub kernel: &'static Kernel,
    pub function: &'static Function,
    /// `None` on a CPU device.
    pub layout: Option<&'static [Parameter]>,
}

impl GridKernel {
    pub fn new(kernel: &'static Kernel) -> Result<Self> {
        let function = &kernel.get_details()?.function;
        let Some(layout) = kernel.program.image.get_symbols().kernels.get(kernel.name) else {
            bail!(InvalidArgument: "the image does not describe its parameters");
        };
        Ok(Self { kernel, function, layout: layout.as_deref() })
    }
}

pub struct Task {
    pub kernel: GridKernel,
    /// A grid of no blocks is skipped.
    pub config: LaunchConfig,
    pub group: u32,
    pub is_tunable: bool,
    /// They have been validated.
    pub sizes: Option<Box<Sizes>>,
}

/// A task of a list or a plan.
pub(super) struct PackedTask {
    pub kernel: GridKernel,
    pub config: LaunchConfig,
    pub is_tunable: bool,
    /// Its index in `Schedule::groups`.
    pub group_index: usize,
    /// Its part of the packed parameters.
    pub words: Range<usize>,
    /// `None` unless it is tunable, or has sizes or computed arguments.
    pub sizing: Option<Box<Sizing>>,
}

impl PackedTask {
    #[cold]
    pub fn add_task_context(&self, index: usize, error: Error) -> Error {
        error.add_context(format_args!("task {index} (kernel {})", self.kernel.kernel.name.to_string_lossy()))
    }
}

#[derive(Default)]
pub(super) struct TaskGroup {
    pub number: u32,
    heap: Block,
    heap_bytes: usize,
}

impl TaskGroup {
    #[inline]
    pub fn new(number: u32) -> Self {
        Self { number, ..Self::default() }
    }

    /// `parameters` are the task's own.
    ///
    /// # Safety
    /// `parameters` must match the kernel of `task`, and the device addresses in `task` and `values` must be valid.
    #[inline(always)]
    pub unsafe fn enqueue_task(
        &mut self,
        queue: &mut Queue,
        task: &mut PackedTask,
        parameters: &mut [usize],
        values: &SlotValues,
    ) -> Result<()> {
        let (mut config, sized) = (&task.config, &mut None);
        if task.sizing.is_some() {
            // SAFETY: the device addresses are valid.
            unsafe { self.read_device_sizes(queue, task, values) }?;
            config = sized.insert(self.complete_task(task, parameters));
        }
        if config.is_empty() {
            return Ok(());
        }
        let GridKernel { kernel, function, layout } = task.kernel;
        let metadata = || {
            let bytes = task.sizing.as_ref().map_or(0, |sizing| sizing.layout.total_bytes);
            let scratch = [Default::default(), (if bytes > 0 { self.heap.address } else { DeviceAddr(0) }, bytes)];
            LaunchMetadata { requested_teams: config.dimensions.grid[0], scratch, ..Default::default() }
        };
        let call = Call::Packed { grid: config, layout: layout.unwrap_or_default() };
        // SAFETY: the parameters match the kernel, and the heap is freed only after a wait.
        unsafe { PreparedLaunch { kernel, function, call, parameters }.enqueue_kernel(queue, metadata) }
    }

    /// # Safety
    /// The device addresses in `task` and `values` must be readable.
    #[inline(never)]
    unsafe fn read_device_sizes(
        &mut self,
        queue: &mut Queue,
        task: &mut PackedTask,
        values: &SlotValues,
    ) -> Result<()> {
        let Some(sizing) = task.sizing.as_mut().filter(|sizing| sizing.reads_device) else { return Ok(()) };
        // SAFETY: the addresses are readable.
        unsafe { sizing.resolve_on_device(queue, task.kernel.function, &mut task.config, values) }?;
        // The wait for the sizes has left the heap unused.
        if task.config.is_empty() { Ok(()) } else { self.reserve_heap(queue.device, sizing.layout.total_bytes) }
    }

    /// Writes the computed arguments of a task whose sizes are resolved, and returns the configuration to launch.
    #[inline(never)]
    pub fn complete_task(&self, task: &PackedTask, parameters: &mut [usize]) -> LaunchConfig {
        let Some(sizing) = task.sizing.as_ref().filter(|_| !task.config.is_empty()) else { return task.config };
        sizing.write_arguments(parameters, self.heap.address);
        if task.is_tunable { tuning::tune_grid(task.kernel.kernel, task.config) } else { task.config }
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        bytes <= self.heap_bytes
    }

    /// No running task may be using the heap, unless it [has room](TaskGroup::has_room).
    pub fn reserve_heap(&mut self, device: &Device, bytes: usize) -> Result<()> {
        if self.has_room(bytes) {
            return Ok(());
        }
        let mut request = [AllocationRequest::without_coalescing(bytes)];
        self.free_heap(device)?;
        device
            .allocate_blocks(&mut request)
            .map_err(|error| error.add_context(format_args!("its {bytes} bytes of scratch")))?;
        (self.heap, self.heap_bytes) = (request[0].block, bytes);
        Ok(())
    }

    #[inline]
    pub fn free_heap(&mut self, device: &Device) -> Result<()> {
        if std::mem::take(&mut self.heap_bytes) == 0 { Ok(()) } else { device.release_blocks([self.heap]) }
    }
}
