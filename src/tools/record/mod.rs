//! Records one launch, and replays it without its program. The recorder listens for what device memory exists.

mod capture;
mod changes;
mod format;
mod memory;
mod replay;

pub use replay::{Replay, RunResult};

use super::allocations::AllocationTable;
use super::output_file::append_line;
use crate::backend::fixed_address;
use crate::error::{self, Result};
use crate::event::{self, Event, Launch, MappedRange};
use crate::os::{fork, sync::BlockingMutex};
use capture::Capture;
use offramp_formats::kernel::matches_kernel;
use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::thread::ThreadId;

struct Recorder {
    directory: PathBuf,
    /// A selector, as `matches_kernel` takes.
    kernel: String,
    /// Counts down the launches of such kernels.
    remaining: u64,
    /// A file that gets each kernel's name at its first launch, so that a user can be told what there was to choose.
    names_file: Option<PathBuf>,
    /// By symbol: whether `kernel` selects it.
    matches: BTreeMap<String, bool>,
    live: LiveAllocations,
    capture: Option<(ThreadId, Capture)>,
}

/// What is in the devices' memory.
#[derive(Default)]
struct LiveAllocations {
    blocks: AllocationTable,
    /// By device and the address of the image.
    variables: BTreeMap<(usize, usize), Vec<MappedRange>>,
}

/// `None` once the launch is recorded. Holding it also keeps other threads from freeing what is being read.
static RECORDER: BlockingMutex<Option<Recorder>> = BlockingMutex::new(None);

/// Subscribes the tool if the environment enables it.
pub fn start_recorder() {
    let Some(directory) = env::var_os(format::DIRECTORY_VARIABLE).filter(|directory| !directory.is_empty()) else {
        return;
    };
    match Recorder::new(directory.into()) {
        Ok(recorder) => {
            *RECORDER.lock() = Some(recorder);
            fixed_address::enable_fixed_addresses();
            fork::register_handler(lock_for_fork);
            event::add_listener(handle_event);
        }
        Err(error) => error::report_error(&error.add_context("nothing will be recorded")),
    }
}

/// A capture in progress belongs to the parent, and dropping it would remove the parent's files.
fn lock_for_fork() -> fork::AfterFork {
    let mut guard = RECORDER.lock();
    Box::new(move |is_child| {
        if let Some(recorder) = guard.as_mut().filter(|_| is_child) {
            std::mem::forget(recorder.capture.take());
        }
    })
}

fn handle_event(device: usize, event: &Event) {
    // This calls the loader, which must not be done under a lock.
    let libomp = matches!(event, Event::Launch(_)).then(capture::find_libomp_path).flatten();
    let mut slot = RECORDER.lock();
    let Some(recorder) = slot.as_mut() else { return };
    match recorder.handle_event(device, event, libomp) {
        Ok(false) => return,
        Ok(true) => {}
        Err(error) => {
            error::report_error(&error.add_context(format_args!("recording to {}", recorder.directory.display())))
        }
    }
    *slot = None;
}

impl Recorder {
    fn new(directory: PathBuf) -> Result<Self> {
        let text = |name| env::var_os(name).map(|value| value.to_string_lossy().into_owned()).unwrap_or_default();
        let remaining = match text(format::LAUNCH_VARIABLE) {
            unset if unset.is_empty() => 1,
            number => number.trim().parse().ok().filter(|&number| number > 0).ok_or_else(|| {
                error!("the setting OFFRAMP_RECORD_LAUNCH={number:?} is not valid: expected a number from 1")
            })?,
        };
        Ok(Self {
            // The program may change its working directory.
            directory: std::path::absolute(&directory).map_err(|error| error!("{}: {error}", directory.display()))?,
            kernel: text(format::KERNEL_VARIABLE),
            remaining,
            names_file: env::var_os(format::NAMES_VARIABLE).map(PathBuf::from),
            matches: BTreeMap::new(),
            live: LiveAllocations::default(),
            capture: None,
        })
    }

    /// Returns whether the recording is complete.
    fn handle_event(&mut self, device: usize, event: &Event, libomp: Option<&str>) -> Result<bool> {
        let LiveAllocations { blocks, variables: images } = &mut self.live;
        blocks.apply_event(device, event);
        match *event {
            Event::ImageLoaded { image, variables } => {
                images.insert((device, image.as_ptr() as usize), variables.to_vec());
            }
            Event::ImageUnloading { image, .. } => _ = images.remove(&(device, image.as_ptr() as usize)),
            Event::Launch(launch) if self.is_selected(&launch) => {
                let capture = Capture::begin_capture(&self.directory, device, &launch, &self.live, libomp)?;
                self.capture = Some((std::thread::current().id(), capture));
            }
            Event::Finished | Event::End => {
                if let Some((_, capture)) = self.capture.take_if(|(thread, _)| *thread == std::thread::current().id()) {
                    if matches!(event, Event::End) {
                        bail!("the launch failed");
                    }
                    return capture.finish_capture(&self.live).map(|()| true);
                }
            }
            _ => {}
        }
        Ok(false)
    }

    fn is_selected(&mut self, launch: &Launch) -> bool {
        if !self.matches.contains_key(launch.kernel) {
            let source = launch.location.with_fields(|fields| (fields.file.to_owned(), fields.line));
            let file = source.as_ref().map(|(file, _)| &**file);
            self.matches.insert(launch.kernel.into(), matches_kernel(&self.kernel, launch.kernel, file));
            let location = source.map(|(file, line)| format!("\t{file}:{line}")).unwrap_or_default();
            // The list only improves a message.
            let _ = self.names_file.as_ref().map(|path| append_line(path, &format!("{}{location}", launch.kernel)));
        }
        if self.remaining == 0 || !self.matches[launch.kernel] {
            return false;
        }
        self.remaining -= 1;
        self.remaining == 0
    }
}
