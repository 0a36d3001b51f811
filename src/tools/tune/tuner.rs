//! Runs a search for each kernel, device and range of trip counts on the program's own launches.

use super::search::Search;
use crate::device::Kernel;
use crate::event::{self, Event};
use crate::launch::{TunableLaunch, set_size_policy};
use crate::os::{fork, sync::BlockingMutex};
use crate::tools::output_file::append_line;
use offramp_formats::kernel::{format_kernel_name, matches_kernel};
use offramp_formats::tuning::{self, LogEntry, SearchResult, TunedSizes, TuningKey};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::num::NonZeroU32;
use std::path::PathBuf;

const THREAD_COUNTS: [u32; 6] = [32, 64, 128, 256, 512, 1024];
/// Grid sizes, in quarters of the threads that the device can have resident. One iteration a thread is tried too.
const GRID_QUARTERS: [u32; 6] = [1, 2, 4, 8, 16, 64];

struct Tuner {
    log: PathBuf,
    /// What earlier runs of the program measured.
    earlier_entries: Vec<LogEntry>,
    selector: String,
    /// By the address of the kernel's name, the device and the logarithm of the trip count: an index in `searches`.
    indices: FxHashMap<(usize, usize, u32), Option<usize>>,
    searches: Vec<(TuningKey, TunableLaunch, Search)>,
    /// By timer.
    enqueued: FxHashMap<u64, Trial>,
}

#[derive(Clone, Copy)]
struct Trial {
    index: usize,
    sizes: TunedSizes,
    trip_count: u64,
}

static TUNER: BlockingMutex<Option<Tuner>> = BlockingMutex::new(None);

thread_local! {
    /// The trial of this thread's construct, and whether its kernel is the next work to be enqueued.
    static CURRENT_TRIAL: Cell<Option<(Trial, bool)>> = const { Cell::new(None) };
}

pub fn start_tuner(log: PathBuf) {
    let (earlier_entries, selector) =
        (tuning::read_log(&log), std::env::var(tuning::KERNEL_VARIABLE).unwrap_or_default());
    let (indices, searches, enqueued) = Default::default();
    *TUNER.lock() = Some(Tuner { log, earlier_entries, selector, indices, searches, enqueued });
    fork::register_handler(|| fork::hold_until_after(TUNER.lock()));
    set_size_policy(choose_sizes);
    event::enable_device_times();
    event::add_passive_listener(handle_event);
}

/// The sizes whose launches differ from the default's and from each other.
fn list_candidates(launch: &TunableLaunch) -> Vec<TunedSizes> {
    let (mut dimensions, mut candidates) = (vec![launch.compute_dimensions(TunedSizes::default())], Vec::new());
    let resident_threads = launch.limits.resident_warps * launch.limits.warp_size;
    for threads in THREAD_COUNTS.into_iter().filter(|&threads| threads >= launch.limits.warp_size) {
        let threads = NonZeroU32::new(threads).filter(|_| launch.can_tune_threads());
        let [_, block] = launch.compute_dimensions(TunedSizes { teams: None, threads });
        let team_counts = GRID_QUARTERS.map(|quarters| resident_threads / 4 / block.max(1) * quarters);
        for teams in team_counts.into_iter().chain([launch.limits.max_teams]) {
            let sizes = TunedSizes { teams: NonZeroU32::new(teams).filter(|_| launch.can_tune_teams()), threads };
            if !dimensions.contains(&launch.compute_dimensions(sizes)) {
                dimensions.push(launch.compute_dimensions(sizes));
                candidates.push(sizes);
            }
        }
    }
    candidates
}

impl Tuner {
    fn find_search(&mut self, kernel: &Kernel, launch: &TunableLaunch) -> Option<usize> {
        let (symbol, file) =
            (kernel.name.to_string_lossy(), launch.location.with_fields(|fields| fields.file.to_owned()));
        let first = 1 << launch.request.trip_count.ilog2();
        let device = kernel.program.device.properties.name.clone();
        let key = TuningKey { kernel: format_kernel_name(&symbol), device, trip_count: [first, first + (first - 1)] };
        let candidates = list_candidates(launch);
        if candidates.is_empty() || !matches_kernel(&self.selector, &symbol, file.as_deref()) {
            return None;
        }
        self.searches.iter().position(|(other, ..)| *other == key).or_else(|| {
            let mut search = Search::new(candidates);
            for entry in self.earlier_entries.iter().filter(|entry| entry.key == key) {
                search.add_sample(entry.sizes, entry.nanoseconds_per_iteration);
            }
            self.searches.push((key, *launch, search));
            Some(self.searches.len() - 1)
        })
    }

    fn add_sample(&mut self, Trial { index, sizes, trip_count }: Trial, nanoseconds: f64) {
        let ((key, launch, search), nanoseconds_per_iteration) =
            (&mut self.searches[index], nanoseconds / trip_count as f64);
        search.add_sample(sizes, nanoseconds_per_iteration);
        let result = search.get_result().map(|(sizes, times)| SearchResult {
            sizes,
            launched: [None, sizes].map(|sizes| launch.compute_dimensions(sizes.unwrap_or_default())),
            nanoseconds: times.map(|time| (time * launch.request.trip_count as f64) as u64),
        });
        let entry = LogEntry {
            key: key.clone(),
            sizes,
            nanoseconds_per_iteration,
            remaining_count: search.count_remaining_launches(),
            result,
        };
        if let Err(cause) = append_line(&self.log, &serde_json::to_string(&entry).expect("plain data")) {
            crate::error::write_diagnostic(format_args!(
                "offramp: warning: cannot write {}: {cause}",
                self.log.display()
            ));
        }
    }
}

fn choose_sizes(kernel: &Kernel, launch: &TunableLaunch) -> Option<TunedSizes> {
    let (mut tuner, trip_count) = (TUNER.lock(), launch.request.trip_count);
    let (tuner, key) =
        (tuner.as_mut()?, (kernel.name.as_ptr() as usize, kernel.program.device.number, trip_count.ilog2()));
    let Some(&index) = tuner.indices.get(&key) else {
        // The first launch loads the kernel and warms the caches, so it is not timed.
        let index = tuner.find_search(kernel, launch);
        tuner.indices.insert(key, index);
        return None;
    };
    let (index, search) = (index?, &mut tuner.searches[index?].2);
    let Some(sizes) = search.issue_launch() else { return search.get_result()?.0 };
    CURRENT_TRIAL.set(Some((Trial { index, sizes, trip_count }, false)));
    Some(sizes)
}

fn handle_event(_device: usize, event: &Event) {
    let with_tuner = |work: &dyn Fn(&mut Tuner)| TUNER.lock().iter_mut().for_each(work);
    match (*event, CURRENT_TRIAL.get()) {
        (Event::Launch(_), Some((trial, _))) => CURRENT_TRIAL.set(Some((trial, true))),
        (Event::Enqueued { timer }, Some((trial, true))) => {
            CURRENT_TRIAL.set(None);
            with_tuner(&|tuner| _ = tuner.enqueued.insert(timer, trial));
        }
        (Event::End, _) => CURRENT_TRIAL.set(None),
        (Event::Timed { timer, start, end, .. }, _) => with_tuner(&|tuner| {
            if let Some(trial) = tuner.enqueued.remove(&timer) {
                tuner.add_sample(trial, (end - start).as_nanos() as f64);
            }
        }),
        // Another library may get the same addresses.
        (Event::ImageUnloading { .. }, _) => with_tuner(&|tuner| tuner.indices.clear()),
        _ => {}
    }
}
