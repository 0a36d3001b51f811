//! Poisons new allocations, and detects accesses to their redzones and guard pages.

use super::arena;
use super::bytes::{get_bytes, split_range};
use super::device_memory::write_poison;
use super::host_index::ShadowKey;
use super::poison::get_poison;
use super::problem::Problem;
use super::report::SourceSite;
use super::shadow::ShadowAllocation;
use super::state::State;
use super::table::ShadowTable;
use crate::address::PAGE_SIZE;
use crate::runtime::devices;
use std::ops::Range;

/// The addresses after and before `shadow`, within its slot: up to twice `max_size` bytes after, and `max_size` before.
fn iter_redzones(shadow: &ShadowAllocation, max_size: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let Range { start, end } = shadow.get_addresses();
    let get_sides =
        move |slot: Range<usize>| [end..slot.end.min(end + 2 * max_size), slot.start.max(start - max_size)..start];
    shadow.slot.clone().into_iter().flat_map(get_sides)
}

fn poison_redzones(shadow: &ShadowAllocation) {
    // SAFETY: the redzones lie in the slot, which is allocated while `shadow` exists.
    iter_redzones(shadow, PAGE_SIZE).for_each(|addresses| unsafe { write_poison(shadow.device, addresses) });
}

pub fn poison_new_allocations(state: &mut State) {
    while let Some(key) = state.unpoisoned.pop() {
        let Some(shadow) = state.shadows.get_mut(key) else { continue };
        for run in shadow.unwritten.iter_runs(0..shadow.size) {
            // SAFETY: `run` lies in the allocation, which is live while `shadow` exists.
            unsafe { write_poison(shadow.device, shadow.device_address + run.start..shadow.device_address + run.end) };
        }
        poison_redzones(shadow);
    }
}

/// The first address in the redzones that does not hold poison.
pub fn find_redzone_corruption(shadow: &ShadowAllocation, max_size: usize) -> Option<usize> {
    iter_redzones(shadow, max_size).flat_map(|redzone| split_range(redzone, PAGE_SIZE)).find_map(|chunk| {
        // SAFETY: the redzones lie in the slot, which is allocated while `shadow` exists.
        let actual = unsafe { get_bytes(chunk.start, chunk.len()) };
        let expected = get_poison(chunk.start, chunk.len());
        let count_equal = || actual.iter().zip(expected).take_while(|(actual, expected)| actual == expected).count();
        (actual != expected).then(|| chunk.start + count_equal())
    })
}

pub fn check_redzones(state: &mut State, key: ShadowKey, max_size: usize, site: SourceSite) {
    let Some(shadow) = state.shadows.get_mut(key).filter(|_| !state.unpoisoned.contains(&key)) else { return };
    if let Some(address) = find_redzone_corruption(shadow, max_size) {
        let subject = shadow.get_subject(address.wrapping_sub(shadow.device_address) as isize);
        state.report.add_finding(Problem::Overrun { is_write: true }, site, subject);
        poison_redzones(shadow);
    }
}

/// The allocation whose guard pages contain `address`.
pub fn find_guarded_allocation(shadows: &ShadowTable, address: usize) -> Option<&ShadowAllocation> {
    let is_guarded = |slot: &Range<usize>| arena::get_guard_ranges(slot).iter().any(|guard| guard.contains(&address));
    let nearest = devices::iter_devices().filter_map(|device| shadows.find_nearest(device.number, address));
    let guarded = nearest.filter(|(shadow, _)| shadow.slot.as_ref().is_some_and(is_guarded));
    guarded.min_by_key(|&(_, distance)| distance).map(|(shadow, _)| shadow)
}
