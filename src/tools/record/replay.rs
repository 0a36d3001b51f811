//! Runs a recorded launch again, as a module's kernel on the usual launch path.

use super::format::{self, Call, LaunchDescription, Recording, RegionKind};
use super::memory::{Relocations, Reservation};
use crate::abi::{Arguments, MapType};
use crate::address::{DeviceAddr, Direction, HostAddr, WORD_SIZE};
use crate::backend::host::openmp;
use crate::backend::{LaunchConfig, LaunchDimensions};
use crate::device::{Device, ExecutionMode, Queue};
use crate::error::{ErrorKind, Result};
use crate::launch::{GridKernel, Launch, LaunchRequest, Operand, Task, choose_geometry};
use crate::os::loader::{Library, find_global_function};
use crate::runtime::modules::{self, Module};
use crate::runtime::{constructs, tasks::TaskList};
use crate::source::SourceLocation;
use crate::tools::readback::read_device_memory;
use std::ffi::{CStr, CString};
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::ptr::null;
use std::time::{Duration, Instant};

/// A region in this process.
struct ReplayRegion {
    label: CString,
    address: usize,
    /// Its part of each snapshot.
    bytes: Range<usize>,
    is_restored: bool,
    is_compared: bool,
}

struct LoadedModule(&'static Module);

impl Drop for LoadedModule {
    fn drop(&mut self) {
        // SAFETY: the module and its kernel belong to one replay.
        let _ = unsafe { modules::unload_module(self.0) };
    }
}

pub struct Replay {
    recording: Recording,
    regions: Vec<ReplayRegion>,
    kernel: GridKernel,
    // Dropped before the memory, since the image's destructors may follow pointers into it.
    module: LoadedModule,
    reservation: Reservation,
}

pub struct RunResult<'a> {
    pub dimensions: LaunchDimensions,
    pub time: Duration,
    pub differing_bytes: u64,
    /// A region's label, and an offset in it.
    pub first_difference: Option<(&'a CStr, usize)>,
}

fn make_c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).expect("no NUL")
}

/// A CPU image forks its teams through libomp, which the recorded program had loaded for it.
fn load_libomp(recorded: &str) {
    // SAFETY: the function is not called.
    if unsafe { find_global_function::<usize>(c"__kmpc_fork_call") }.is_none() {
        // If neither opens, loading the image says what is missing.
        let _ = Library::open_global(c"libomp.so.5").or_else(|_| Library::open_global(&make_c_string(recorded)));
    }
}

impl Replay {
    pub fn open(directory: &Path) -> Result<Self> {
        let mut recording = Recording::read_directory(directory)?;
        let Recording { description, image, parameters, before, after } = &mut recording;
        if let Some(path) = &description.libomp {
            load_libomp(path);
        }
        let module = LoadedModule(modules::load_module(None, std::mem::take(image))?);
        let kernel = module.0.find_kernel(&make_c_string(&description.kernel))?.grid;

        let (mut regions, mut relocations, mut end) = (Vec::new(), Vec::new(), 0);
        for region in &description.regions {
            let (mut address, mut is_restored) = (region.address, true);
            if region.kind == RegionKind::Variable {
                let (now, variable) =
                    module.0.find_variable(&make_c_string(region.name.as_deref().unwrap_or_default()))?;
                if variable.size != region.size {
                    return Err(format::make_corruption_error(
                        format::LAUNCH,
                        format_args!(
                            "the variable {:?} has {} bytes, and {} in the image",
                            region.name.as_deref().unwrap_or_default(),
                            region.size,
                            variable.size
                        ),
                    ));
                }
                (address, is_restored) = (now.0, !variable.read_only);
                relocations.push((region.address..region.address + region.size, address));
            }
            let label = make_c_string(&region.name.clone().unwrap_or_else(|| format!("the block at {address:#x}")));
            let is_compared = is_restored && region.kind != RegionKind::Scratch;
            regions.push(ReplayRegion { label, address, bytes: end..end + region.size, is_restored, is_compared });
            end += region.size;
        }
        let relocations = Relocations::new(relocations);
        relocations.relocate_pointers(parameters, 0);
        for (replayed, region) in regions.iter().zip(&description.regions) {
            relocations.relocate_pointers(&mut before[replayed.bytes.clone()], region.address);
            relocations.relocate_pointers(&mut after[replayed.bytes.clone()], region.address);
        }
        let fixed = description.regions.iter().filter(|region| region.kind != RegionKind::Variable);
        let ranges = fixed.map(|region| region.address..region.address + region.size);
        let reservation = Reservation::new(kernel.kernel.program.device, ranges)?;
        Ok(Self { recording, regions, kernel, module, reservation })
    }

    pub fn get_kernel_name(&self) -> &CStr {
        self.kernel.kernel.name
    }

    pub fn get_allocation(&self) -> DeviceAddr {
        DeviceAddr(self.reservation.spans.first().map_or(0, |span| span.start))
    }

    fn get_device(&self) -> &'static Device {
        self.kernel.kernel.program.device
    }

    /// Restores the memory, launches and compares. Sizes of 0 are the recorded ones.
    ///
    /// # Safety
    /// The recorded kernel must be safe to run with `teams` and `threads`.
    pub unsafe fn run_kernel(&self, teams: u32, threads: u32, output: Option<&mut dyn Write>) -> Result<RunResult<'_>> {
        let mut queue = Queue::new(self.get_device());
        for region in self.regions.iter().filter(|region| region.is_restored && !region.bytes.is_empty()) {
            let source = HostAddr::of(self.recording.before[region.bytes.clone()].as_ptr());
            // SAFETY: the region is reserved or a variable, and the snapshot outlives the queue.
            unsafe { queue.copy_memory(Direction::ToDevice, source, DeviceAddr(region.address), region.bytes.len()) }?;
        }
        queue.synchronize_stream()?;
        drop(queue);

        let LaunchDescription { grid, block, shared_bytes, call, .. } = self.recording.description;
        let first = |requested: u32, [x, y, z]: [u32; 3]| [if requested == 0 { x } else { requested }, y, z];
        let requested = LaunchDimensions { grid: first(teams, grid), block: first(threads, block), shared_bytes };
        // SAFETY: the recorded kernel is trusted at these sizes.
        let (dimensions, time) = unsafe {
            if call == Call::Grid { self.run_task(requested) } else { self.run_region(requested, teams, threads) }
        }?;
        let mut run = RunResult { dimensions, time, differing_bytes: 0, first_difference: None };
        self.compare_memory(&mut run, output)?;
        Ok(run)
    }

    /// # Safety
    /// The recorded kernel must be safe to run with `dimensions`.
    unsafe fn run_task(&self, dimensions: LaunchDimensions) -> Result<(LaunchDimensions, Duration)> {
        let (Recording { description, parameters, .. }, kernel) = (&self.recording, self.kernel);
        let grid = LaunchConfig { dimensions, cluster: description.cluster, cooperative: description.cooperative };
        let task = Task { kernel, config: grid, group: 0, is_tunable: false, sizes: None };
        let whole = [crate::image::Parameter { offset: 0, size: parameters.len() }];
        let mut list = TaskList::new(self.module.0.slot)?;
        list.submission.add_task(task, |submission| {
            kernel.layout.unwrap_or(&whole).iter().try_for_each(|parameter| {
                let bytes = parameters.get(parameter.offset..parameter.get_end_offset());
                let bytes = bytes.ok_or_else(|| {
                    format::make_corruption_error(
                        format::PARAMETERS,
                        format_args!(
                            "it has {} bytes, expected at least {}",
                            parameters.len(),
                            parameter.get_end_offset()
                        ),
                    )
                })?;
                // SAFETY: a value maps nothing.
                unsafe { submission.add_operand(&kernel, Operand::Value { bytes, align: 1, pointers: &[] }) }
            })
        })?;
        let start = Instant::now();
        // SAFETY: the kernel is safe to run with `dimensions`.
        unsafe { list.start_tasks(&Default::default()) }?;
        list.finish_tasks().map(|()| (dimensions, start.elapsed()))
    }

    /// # Safety
    /// The recorded kernel must be safe to run with `teams` and `threads`.
    unsafe fn run_region(
        &self,
        mut dimensions: LaunchDimensions,
        teams: u32,
        threads: u32,
    ) -> Result<(LaunchDimensions, Duration)> {
        let (description, details) = (&self.recording.description, self.kernel.kernel.get_details()?);
        let limits = &self.get_device().properties.limits;
        let mut request = LaunchRequest {
            teams: dimensions.grid,
            threads: match (details.mode, dimensions.block) {
                // The recorded block has the warp that a generic kernel gets on top of its threads.
                (ExecutionMode::Generic, [x, y, z]) if threads == 0 && teams != 0 => {
                    [x.saturating_sub(limits.warp_size).max(1), y, z]
                }
                _ => dimensions.block,
            },
            strict_teams: teams == 0 && threads == 0,
            strict_threads: teams == 0 && threads == 0,
            cooperative: description.cooperative,
            // It matters only to a kernel whose grid must cover its loop.
            trip_count: u64::from(description.grid[0]) * u64::from(description.block[0]),
            shared_bytes: dimensions.shared_bytes,
            ..LaunchRequest::default()
        };
        if self.get_device().get_streams().is_some() {
            (dimensions, _) =
                choose_geometry(limits, details, &request).map_err(ErrorKind::InvalidArgument.reclassify_error())?;
        } else {
            openmp::reset_forked_sizes();
            // A CPU kernel forks by itself, and uses these sizes wherever it has no clause of its own.
            openmp::set_team_sizes(teams, threads);
            request.threads[0] = threads;
        }

        // The `KernelArgs` version that means this convention, and the words that the launch adds itself.
        let (version, added) = match description.call {
            Call::EnvironmentFirst => (3, 1),
            Call::EnvironmentLast => (4, 0),
            Call::PointerArray => (5, 0),
            Call::Words | Call::Grid => (1, 0),
        };
        let words = self.recording.parameters.as_chunks::<WORD_SIZE>().0.iter().skip(added);
        let mut words: Vec<_> = words.map(|word| DeviceAddr(usize::from_le_bytes(*word)).as_ptr()).collect();
        let (count, values) = (words.len(), words.as_mut_ptr());
        let (sizes, types) = (vec![0; count], vec![(MapType::LITERAL | MapType::TARGET_PARAM).bits() as i64; count]);
        // SAFETY: the arrays have `count` elements, and literals describe no memory.
        let arguments =
            unsafe { Arguments::new(count as i32, values, values, sizes.as_ptr(), types.as_ptr(), null(), null()) };
        let launch = Launch { location: SourceLocation::default(), arguments, request, version, nowait: false };
        let start = Instant::now();
        // SAFETY: the kernel is safe to run with `teams` and `threads`.
        unsafe { constructs::launch_literals(self.module.0.slot, self.kernel.kernel, &launch) }?;
        let time = start.elapsed();
        if self.get_device().get_streams().is_none() {
            [dimensions.grid[0], dimensions.block[0]] = openmp::get_forked_sizes();
        }
        Ok((dimensions, time))
    }

    fn compare_memory<'a>(&'a self, run: &mut RunResult<'a>, mut output: Option<&mut dyn Write>) -> Result<()> {
        for region in &self.regions {
            let (expected, mut offset) = (&self.recording.after[region.bytes.clone()], 0);
            let mut take = |actual: &[u8]| {
                let expected = &expected[offset..][..actual.len()];
                if region.is_compared && actual != expected {
                    let mut differences = (0..actual.len()).filter(|&index| actual[index] != expected[index]);
                    let first = differences.next().expect("they differ");
                    run.first_difference.get_or_insert((&region.label, offset + first));
                    run.differing_bytes += 1 + differences.count() as u64;
                }
                offset += actual.len();
                let written = output.as_mut().map_or(Ok(()), |output| output.write_all(actual));
                written.map_err(|error| error!("cannot write the output: {error}"))
            };
            // SAFETY: the region is reserved or a variable.
            unsafe {
                read_device_memory(self.get_device(), DeviceAddr(region.address), region.bytes.len(), &mut take)
            }?;
        }
        Ok(())
    }
}
