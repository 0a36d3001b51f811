//! The one path by which kernels are launched: parameters, geometry, scratch, and the mapping around them.

mod arguments;
mod dispatch;
mod geometry;
mod limits;
mod ordering;
mod packing;
mod plan;
mod plan_graph;
mod schedule;
mod scratch;
mod sizing;
mod submission;
mod task_group;
mod tuning;

pub use arguments::{Memory, Operand, check_value_size};
pub use geometry::choose_dimensions as choose_geometry;
pub use limits::{BlockLimits, SharedLayout};
pub use ordering::Order;
pub use plan::Plan;
pub use submission::Submission;
pub use task_group::{GridKernel, Task};
pub use tuning::{TunableLaunch, set_size_policy};

use crate::abi::{Arguments, AsyncInfo, CallingConvention, EnvironmentSlot, MapType};
use crate::address::{Direction, HostAddr};
use crate::backend::LaunchDimensions;
use crate::device::{Block, Completion, Kernel, Queue};
use crate::error::Result;
use crate::event;
use crate::mapping::{Construct, DataEnvironment, Scope};
use crate::source::SourceLocation;
use dispatch::{Call, LaunchMetadata, PreparedLaunch};
use scratch::Scratch;

/// What to do when the dynamic shared memory asked for does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SharedFallback {
    #[default]
    Fail,
    Null,
    GlobalMemory,
}

/// The sizes that the program asks for. Zero leaves a size to the runtime.
#[derive(Clone, Copy, Debug, Default)]
pub struct LaunchRequest {
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    /// `teams` must be used as it is.
    pub strict_teams: bool,
    /// `threads` must be used as it is.
    pub strict_threads: bool,
    pub cooperative: bool,
    pub trip_count: u64,
    pub shared_bytes: u32,
    pub shared_fallback: SharedFallback,
}

pub struct Launch<'a> {
    pub location: SourceLocation,
    pub arguments: Arguments<'a>,
    pub request: LaunchRequest,
    /// The `KernelArgs` version, from which the dialect tells how to call the kernel.
    pub version: u32,
    pub nowait: bool,
}

/// Everything that a construct needs while it is in flight. It is reused, so a launch allocates nothing.
#[repr(C)]
#[derive(Default)]
pub struct LaunchState {
    /// First, so that a pointer to the state is a pointer to an `AsyncInfo`.
    info: AsyncInfo,
    pub construct: Construct,
    parameters: Vec<usize>,
    scratch: Scratch,
}

impl LaunchState {
    /// Maps the data and enqueues the kernel. [`LaunchState::finish_region`] must follow, on any thread. Returns whether
    /// the region has created or changed a mapping.
    ///
    /// # Safety
    /// The arguments of `launch` must suit `kernel`, and describe the program's memory until the region ends.
    #[inline(always)]
    pub unsafe fn start_region(
        &mut self,
        environment: &DataEnvironment,
        queue: &mut Queue,
        kernel: &Kernel,
        launch: &Launch,
    ) -> Result<bool> {
        let details = kernel.get_details()?;
        let convention = kernel.program.source.compiler_abi.get_calling_convention(launch.version);
        self.construct.begin_construct(launch.location);
        self.scratch.clear();
        // SAFETY: the arguments describe the program's memory.
        let environment_slot = unsafe { self.read_arguments(&launch.arguments, convention) }?;

        let (mut dimensions, mut function) = (LaunchDimensions::SINGLE, details.function);
        if environment.device.get_streams().is_some() {
            queue.set_origin(launch.location, Some(kernel.name));
            let (fallback, tuned);
            tuned = tuning::tune_request(kernel, details, &launch.request, launch.location);
            (dimensions, fallback) = geometry::choose_dimensions(
                &environment.device.properties.limits,
                details,
                tuned.as_ref().unwrap_or(&launch.request),
            )?;
            if let Some(slot) = environment_slot {
                // What LLVM's runtime passes to a kernel that needs no environment.
                self.parameters[slot] = usize::MAX;
                self.scratch.plan_environment(slot, convention, details, &dimensions, &launch.request, fallback)?;
            }
        } else if launch.request.threads[0] > 0 {
            function.max_threads = launch.request.threads[0];
        }
        self.scratch.add_requests(&mut self.construct);

        self.construct.map_items(environment, Scope::Region)?;
        for (slot, address) in self.construct.iter_outputs() {
            self.parameters[slot] = address;
        }
        environment.device.translate_function_arguments(&launch.arguments, convention, &mut self.parameters);
        self.scratch.plan_uploads(&mut self.construct, &mut self.parameters, &mut self.info);
        self.construct.order_after_tasks(queue)?;
        // SAFETY: the mappings are counted.
        unsafe { self.construct.enqueue_transfers(queue, Direction::ToDevice) }?;
        let has_new_mappings = self.construct.has_unpublished();
        if has_new_mappings {
            self.publish_or_keep_mappings(environment, queue)?;
        }

        self.info.queue = queue.get_stream()?.as_ptr();
        let metadata = || {
            let scratch = std::array::from_fn(|index| match Block::from(self.info.blocks[index]) {
                block if block.is_allocated() => (block.address, self.construct.requests[index].size),
                _ => Default::default(),
            });
            LaunchMetadata {
                location: launch.location,
                requested_teams: launch.request.teams[0],

                version: launch.version,
                scratch,
            }
        };
        let call = Call::Words { dimensions: &dimensions, cooperative: launch.request.cooperative, convention };
        let dispatch = PreparedLaunch { kernel, function: &function, call, parameters: &mut self.parameters };
        // SAFETY: the parameters come from arguments that match the kernel.
        unsafe { dispatch.enqueue_kernel(queue, metadata) }.map(|()| has_new_mappings)
    }

    /// Keeping new mappings unpublished saves a region on a GPU two waits, but stalls any other construct that needs
    /// them. So a region does that only if it blocks, only briefly, and only until such a construct has been seen.
    #[inline(always)]
    fn publish_or_keep_mappings(&mut self, environment: &DataEnvironment, queue: &mut Queue) -> Result<()> {
        let is_blocking = environment.device.get_streams().is_some() && queue.get_completion() != Completion::Task;
        if is_blocking && !environment.is_contended() && !event::needs_waits() {
            return queue.mark_uploads();
        }
        queue.complete_work()?;
        self.construct.publish_mappings(Scope::Region);
        // The kernel's own fence covers its use of the mappings.
        self.construct.order_after_tasks(queue)
    }

    /// Waits for the kernel, and copies back and unmaps.
    #[inline(always)]
    pub fn finish_region(&mut self, environment: &DataEnvironment, queue: &mut Queue) -> Result<()> {
        self.construct.end_region(environment, queue, std::mem::take(&mut self.info.blocks).map(Block::from))
    }

    /// Sorts the arguments into values, private copies and mapped items. Returns the launch environment's slot.
    ///
    /// # Safety
    /// `arguments` must describe the program's memory until the region ends.
    #[inline(always)]
    unsafe fn read_arguments(&mut self, arguments: &Arguments, convention: CallingConvention) -> Result<Option<usize>> {
        self.parameters.clear();
        if convention.environment == EnvironmentSlot::First {
            self.parameters.push(0);
        }
        for index in 0..arguments.len() {
            let argument = arguments.get(index);
            let kind = argument.kind;
            let slot = kind.contains(MapType::TARGET_PARAM).then(|| {
                self.parameters.push(argument.base);
                self.parameters.len() - 1
            });
            if kind.contains(MapType::LITERAL) {
                if kind.contains(MapType::PTR_AND_OBJ) {
                    // SAFETY: under these two flags `base` is the address of a field of a listed closure.
                    unsafe { self.construct.add_capture(HostAddr(argument.base), HostAddr(argument.begin)) };
                }
            } else if !kind.contains(MapType::PRIVATE) {
                // SAFETY: the argument describes the program's memory.
                unsafe { self.construct.add_argument(argument, slot) }?;
            } else if let Some(slot) = slot {
                // Read again, since a reference to `argument` would put every argument through memory.
                // SAFETY: the argument describes the program's memory.
                unsafe { self.scratch.add_private(&mut self.construct, &arguments.get(index), slot) }?;
            }
        }
        Ok(match convention.environment {
            EnvironmentSlot::None => None,
            EnvironmentSlot::First => Some(0),
            EnvironmentSlot::Last => self.parameters.len().checked_sub(1),
        })
    }
}

/// Undoes a construct that failed, copying nothing back, so that the program can go on. Its queues must have drained.
#[cold]
pub fn roll_back_construct(construct: &mut Construct, environment: &'static DataEnvironment) {
    // The first error is the one to report.
    if !construct.has_unpublished() {
        // Memory that was set aside for mappings that were never made.
        let _ = environment.device.release_blocks(construct.requests.iter().map(|request| request.block));
    }
    construct.begin_construct(construct.location);
    (construct.uploads, construct.downloads) = Default::default();
    let _ = construct.end_region(environment, &mut Queue::new(&environment.device), Default::default());
}
