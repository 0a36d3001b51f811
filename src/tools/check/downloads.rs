//! Finds poison in the host bytes that a download has written.

use super::byte_set::ByteSet;
use super::bytes::get_bytes;
use super::hazards::{HazardKind, HostHazard, is_release_observable};
use super::layout::UnwrittenBytes;
use super::poison::{self, PoisonState};
use super::problem::{Problem, Subject};
use super::state::{Construct, Download, State};
use crate::address::WORD_SIZE;

/// `download` is complete, and its destination is host memory.
pub fn check_for_poison(state: &mut State, construct: &Construct, download: &Download) {
    let Download { key, ref offsets, host_address, item, is_checked, .. } = *download;
    let Some(shadow) = state.shadows.get(key) else { return };
    let device_address = shadow.device_address + offsets.start;
    // SAFETY: the download has just written these bytes.
    let bytes = unsafe { get_bytes(host_address, offsets.len()) };
    // Every download is scanned. The slower analysis is repeated only within the budget, or for a new amount of poison.
    let word_count = poison::count_poison_words(device_address, bytes);
    let is_new =
        word_count > 0 && state.budgets.copies.insert_site((construct.site.get_id(), item.name.as_ptr(), word_count));
    if !(is_new || (is_checked && (word_count > 0 || bytes.len() < 2 * WORD_SIZE))) {
        return;
    }
    let get_subject = |offset: usize| Subject { offset: item.offset + (offset - offsets.start) as isize, ..item };
    let mut poisoned = shadow.find_unwritten_bytes(offsets.clone(), bytes);
    // A kernel that read poison may have stored it anywhere. That needs no second finding if the read was reported.
    let (is_explained, has_floats) = (state.report.has_reported_poison_read(), state.layouts.is_float_array(item));
    for (range, poison_state) in poison::find_poison_values(device_address, bytes, has_floats) {
        let range = offsets.start + range.start..offsets.start + range.end;
        match (poison_state, is_explained) {
            (PoisonState::Computed, false) => {
                return state.report.add_finding(
                    Problem::UninitializedResult,
                    construct.site,
                    get_subject(range.start),
                );
            }
            (PoisonState::Computed, true) => poisoned.remove_range(range),
            (PoisonState::Unchanged, false) => poisoned.insert_range(range),
            (PoisonState::Unchanged, true) => {}
        }
    }
    let runs =
        state.layouts.find_unwritten_data(UnwrittenBytes { shadow, bytes: &poisoned, offsets: offsets.clone(), item });
    let Some(first_run) = runs.first() else { return };
    let mut hazard_bytes = ByteSet::default();
    runs.iter().for_each(|run| hazard_bytes.insert_range(run.start - offsets.start..run.end - offsets.start));
    let problem = Problem::UninitializedCopy { byte_count: hazard_bytes.len(), is_used: false };
    state.report.add_finding(problem, construct.site, get_subject(first_run.start));
    state.hazards.insert(HostHazard {
        kind: HazardKind::Uninitialized(device_address),
        host: host_address..host_address + bytes.len(),
        bytes: hazard_bytes,
        subject: item,
        site: construct.site,
        construct_id: construct.id,
        is_transient: !is_release_observable(host_address),
    });
}
