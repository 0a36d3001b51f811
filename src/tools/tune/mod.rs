//! Applies a tuning file, or searches for launch sizes on behalf of `offramp tune`. See `docs/tuning.md`.

mod search;
mod tuner;

use crate::device::Kernel;
use crate::error::{abort_with_error, write_diagnostic};
use crate::launch::{TunableLaunch, set_size_policy};
use crate::os::{fork, sync::BlockingMutex};
use offramp_formats::kernel::matches_kernel;
use offramp_formats::tuning::{self, TunedSizes, TuningEntry};
use rustc_hash::FxHashMap;
use std::env;
use std::ffi::CString;

struct Tuning {
    entries: Vec<TuningEntry>,
    /// By device number and symbol: the indices of the entries that apply.
    matches: FxHashMap<usize, FxHashMap<CString, Vec<usize>>>,
    has_reported_other_device: bool,
}

static TUNING: BlockingMutex<Option<Tuning>> = BlockingMutex::new(None);

/// Starts a search or applies a file, if the environment names one.
pub fn start_tuning() {
    let get_path = |name| std::path::absolute(env::var_os(name)?).ok();
    if let Some(log) = get_path(tuning::LOG_VARIABLE) {
        tuner::start_tuner(log);
    } else if let Some(path) = get_path(tuning::FILE_VARIABLE) {
        let entries = tuning::read_tuning_file(&path);
        let entries = entries.unwrap_or_else(|cause| abort_with_error(&error!("{}: {cause}", tuning::FILE_VARIABLE)));
        *TUNING.lock() = Some(Tuning { entries, matches: Default::default(), has_reported_other_device: false });
        fork::register_handler(|| fork::hold_until_after(TUNING.lock()));
        set_size_policy(find_sizes);
    }
}

fn find_sizes(kernel: &Kernel, launch: &TunableLaunch) -> Option<TunedSizes> {
    let (device, mut tuning) = (kernel.program.device, TUNING.lock());
    let Tuning { entries, matches, has_reported_other_device } = tuning.as_mut()?;
    let matches = matches.entry(device.number).or_default();
    if !matches.contains_key(kernel.name) {
        let (symbol, file) =
            (kernel.name.to_string_lossy(), launch.location.with_fields(|fields| fields.file.to_owned()));
        let for_kernel =
            (0..entries.len()).filter(|&index| matches_kernel(&entries[index].key.kernel, &symbol, file.as_deref()));
        let (indices, others): (Vec<_>, Vec<_>) =
            for_kernel.partition(|&index| entries[index].key.device == device.properties.name);
        if let ([], [other, ..]) = (&indices[..], &others[..])
            && !std::mem::replace(has_reported_other_device, true)
        {
            let (key, name) = (&entries[*other].key, &device.properties.name);
            write_diagnostic(format_args!(
                "offramp: warning: the tuning of {} is for {:?}, and is not applied on {name:?}",
                key.kernel, key.device
            ));
        }
        matches.insert(kernel.name.into(), indices);
    }
    let contains_launch =
        |entry: &&TuningEntry| (entry.key.trip_count[0]..=entry.key.trip_count[1]).contains(&launch.request.trip_count);
    matches[kernel.name].iter().map(|&index| &entries[index]).find(contains_launch).map(|entry| entry.sizes)
}
