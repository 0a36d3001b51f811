//! The last step of every kind of launch: emits its event, and enqueues the kernel.

use crate::abi::CallingConvention;
use crate::address::{DeviceAddr, WORD_SIZE};
use crate::backend::{Function, LaunchConfig, LaunchDimensions};
use crate::device::{Kernel, Queue};
use crate::error::Result;
use crate::event::{self, Event};
use crate::image::Parameter;
use crate::source::SourceLocation;
use std::cell::Cell;

/// How a kernel runs, and how it takes its parameters.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    /// An OpenMP region: one word each.
    Words { dimensions: &'a LaunchDimensions, cooperative: bool, convention: CallingConvention },
    /// A grid kernel: at these offsets, which a CPU kernel leaves to the caller.
    Packed { grid: &'a LaunchConfig, layout: &'a [Parameter] },
}

/// The values that only the launch event needs.
#[derive(Default)]
pub struct LaunchMetadata {
    pub location: SourceLocation,
    pub requested_teams: u32,
    /// The `KernelArgs` version, or 0 for a grid kernel.
    pub version: u32,
    pub scratch: [(DeviceAddr, usize); 2],
}

pub struct PreparedLaunch<'a> {
    pub kernel: &'a Kernel,
    pub function: &'a Function,
    pub call: Call<'a>,
    pub parameters: &'a mut [usize],
}

impl PreparedLaunch<'_> {
    /// # Safety
    /// `self.parameters` must match the kernel, and what they point at must stay valid until the work is complete.
    #[inline(always)]
    pub unsafe fn enqueue_kernel(self, queue: &mut Queue, metadata: impl FnOnce() -> LaunchMetadata) -> Result<()> {
        let Self { kernel, function, call, parameters } = self;
        if event::has_listeners() {
            let (config, convention) = match call {
                Call::Packed { grid, .. } => (*grid, None),
                Call::Words { dimensions, cooperative, convention, .. } => {
                    (LaunchConfig::new(*dimensions, cooperative), Some(convention))
                }
            };
            emit_launch_event(kernel, config, convention, parameters, metadata());
        }
        let timer = queue.begin_step()?;
        // SAFETY: the parameters match the kernel.
        unsafe {
            match call {
                Call::Packed { grid, layout } => queue.launch_grid(function, grid, parameters, layout),
                Call::Words { dimensions, cooperative: true, .. } => {
                    launch_cooperative(queue, function, dimensions, parameters)
                }
                Call::Words { dimensions, convention, .. } => {
                    queue.launch_kernel(function, dimensions, parameters, convention)
                }
            }
        }?;
        queue.end_step(timer, Event::Finished)
    }
}

/// # Safety
/// `words` must match the parameters of `function`.
#[cold]
unsafe fn launch_cooperative(
    queue: &mut Queue,
    function: &Function,
    dimensions: &LaunchDimensions,
    words: &[usize],
) -> Result<()> {
    let grid = &LaunchConfig::new(*dimensions, true);
    if queue.device.get_streams().is_none() {
        bail!("a cooperative launch of an OpenMP region is unsupported on the CPU device");
    }
    super::limits::check_features(queue.device, grid)?;
    let layout: Vec<_> =
        (0..words.len()).map(|index| Parameter { offset: index * WORD_SIZE, size: WORD_SIZE }).collect();
    // SAFETY: `words` match the kernel, and `layout` describes them.
    unsafe { queue.launch_grid(function, grid, words, &layout) }
}

#[cold]
fn emit_launch_event(
    kernel: &Kernel,
    grid: LaunchConfig,
    convention: Option<CallingConvention>,
    parameters: &mut [usize],
    metadata: LaunchMetadata,
) {
    let LaunchMetadata { location, requested_teams, version, scratch } = metadata;
    let launch = event::Launch {
        kernel: kernel.name.to_str().unwrap_or("?"),
        mode: kernel.get_mode_name(),
        location,
        image: kernel.program.image.bytes,
        grid: grid.dimensions.grid,
        block: grid.dimensions.block,
        shared_bytes: grid.dimensions.shared_bytes,
        cluster: grid.cluster,
        cooperative: grid.cooperative,
        convention,
        requested_teams,
        version,
        scratch,
        parameters: Cell::from_mut(parameters).as_slice_of_cells(),
    };
    event::emit_event(kernel.program.device.number, || Event::Launch(launch));
}
