//! Selects the host memory in which a read may be a bug, and reports such reads.

use super::bytes::clip_to_offsets;
use super::hazards::HazardKind;
use super::host_index::{ShadowKey, find_mappings_before, find_mappings_in};
use super::problem::{Problem, Subject};
use super::signals::get_current_thread;
use super::state::State;
use super::variable_filter::MAX_UNGROUPED_COUNT;
use crate::source::is_in_address_space;
use std::ops::Range;
use std::time::Instant;

const MAX_WATCH_COUNT: usize = 1024;
/// Up to this size, scanning for invalid bytes is cheaper than a dry run that may find none.
const MAX_PRESCAN_SIZE: usize = 256 << 10;

#[derive(Clone, Copy)]
enum WatchSource {
    /// The host copy of a live allocation.
    Shadow(ShadowKey),
    /// An index into the state's hazards.
    Hazard(usize),
}

/// It is valid while the checker stays locked.
pub struct HostWatch {
    source: WatchSource,
    pub host: Range<usize>,
}

impl HostWatch {
    fn get_hazard_kind<'a>(&self, state: &'a State) -> Option<&'a HazardKind> {
        if let WatchSource::Hazard(index) = self.source { Some(&state.hazards.as_slice()[index].kind) } else { None }
    }

    /// The memory of a hazard may have been released without a hook, as by `dlclose`.
    fn is_readable(&self) -> bool {
        matches!(self.source, WatchSource::Shadow(_))
            || [self.host.start, self.host.end - 1].into_iter().all(is_in_address_space)
    }

    /// Whether merely copying the bytes is harmless.
    pub fn is_uninitialized(&self, state: &State) -> bool {
        matches!(self.get_hazard_kind(state), Some(HazardKind::Uninitialized(_)))
    }

    pub fn is_pending_download(&self, state: &State) -> bool {
        matches!(self.get_hazard_kind(state), Some(HazardKind::PendingDownload(_)))
    }

    /// The first of `addresses` that the host must not read. It does not allocate.
    pub fn find_invalid_byte(&self, state: &State, addresses: Range<usize>) -> Option<usize> {
        match self.source {
            WatchSource::Shadow(key) => {
                let offsets = clip_to_offsets(addresses, self.host.start, self.host.len());
                Some(self.host.start + state.shadows.get(key)?.find_outdated_host_byte(offsets)?)
            }
            // SAFETY: a watch is selected only if its hazard's memory is readable.
            WatchSource::Hazard(index) => unsafe { state.hazards.as_slice()[index].find_first(addresses) },
        }
    }

    /// The host is about to write `addresses`, possibly with the values that they already have.
    pub fn record_write(&self, state: &mut State, addresses: Range<usize>) {
        let offsets = clip_to_offsets(addresses, self.host.start, self.host.len());
        match self.source {
            WatchSource::Shadow(key) => {
                state.shadows.get_mut(key).into_iter().for_each(|shadow| shadow.mark_host_written(offsets.clone()));
            }
            WatchSource::Hazard(index) => state.hazards.get_mut(index).bytes.remove_range(offsets),
        }
    }

    /// The host read `address`, in the code that `frames` leads to, or by passing it to the MPI routine `routine`.
    pub fn report_read(&self, state: &mut State, address: usize, frames: &[usize], routine: Option<&'static str>) {
        let offset = (address - self.host.start) as isize;
        let (problem, site, subject) = match self.source {
            WatchSource::Shadow(key) => {
                let Some(shadow) = state.shadows.get(key) else { return };
                (Problem::StaleHostRead { is_mapped: true, routine }, shadow.get_map_site(), shadow.get_subject(offset))
            }
            WatchSource::Hazard(index) => {
                let hazard = &state.hazards.as_slice()[index];
                let problem = match hazard.kind {
                    HazardKind::DroppedResult(_) => Problem::StaleHostRead { is_mapped: false, routine },
                    HazardKind::Uninitialized(_) => {
                        Problem::UninitializedCopy { byte_count: hazard.bytes.len(), is_used: true }
                    }
                    HazardKind::PendingDownload(_) => Problem::UnsynchronizedRead { routine },
                };
                (problem, hazard.site, Subject { offset: hazard.subject.offset + offset, ..hazard.subject })
            }
        };
        state.report.add_finding_with_backtrace(problem, site, subject, frames);
    }
}

fn create_watches(state: &State, keys: impl Iterator<Item = ShadowKey>) -> impl Iterator<Item = HostWatch> {
    let hazards = state.hazards.as_slice().iter().enumerate().filter(|(_, hazard)| match hazard.kind {
        HazardKind::PendingDownload(thread) => thread == get_current_thread(),
        _ => true,
    });
    let hazards =
        hazards.map(|(index, hazard)| HostWatch { source: WatchSource::Hazard(index), host: hazard.host.clone() });
    let shadows = keys.filter_map(|key| {
        let shadow = state.shadows.get(key)?;
        let may_be_outdated = shadow.is_on_cpu() && shadow.may_have_new_results(state.shadows.epoch);
        let host = shadow.get_tracked_host_address().filter(|_| may_be_outdated)?;
        Some(HostWatch { source: WatchSource::Shadow(key), host: host..host + shadow.size })
    });
    hazards.chain(shadows)
}

/// The watches for a host dry run on this thread.
pub fn select_watches(state: &mut State) -> Vec<HostWatch> {
    let has_invalid_bytes = |state: &State, watch: &HostWatch| {
        watch.is_readable()
            && (watch.host.len() > MAX_PRESCAN_SIZE || watch.find_invalid_byte(state, watch.host.clone()).is_some())
    };
    let mut keys = find_mappings_in(0..usize::MAX);
    let (start_time, has_many_variables) = (Instant::now(), state.shadows.variables.len() > MAX_UNGROUPED_COUNT);
    let includes_variables = !has_many_variables || state.budgets.variable_scans.admit_site((), false);
    keys.extend(state.shadows.variables.iter().take_while(|_| includes_variables));
    let watches = create_watches(state, keys.into_iter()).filter(|watch| has_invalid_bytes(state, watch));
    let watches = watches.take(MAX_WATCH_COUNT).collect();
    if includes_variables {
        state.budgets.variable_scans.charge_time(start_time.elapsed());
    }
    watches
}

/// The watches that contain the host address `address`.
pub fn find_watches_at(state: &State, address: usize) -> Vec<HostWatch> {
    let variables = state.shadows.variables.iter().copied().take(16 * MAX_UNGROUPED_COUNT);
    let watches = create_watches(state, find_mappings_before(address + 1).into_iter().chain(variables));
    watches.filter(|watch| watch.host.contains(&address) && watch.is_readable()).collect()
}
