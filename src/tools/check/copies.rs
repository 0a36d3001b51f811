//! Tracks which bytes each copy synchronizes, and checks what a download overwrites.

use super::bytes::{clip_to_offsets, copy_bytes, get_bytes, split_range};
use super::device_memory::{find_device, is_cpu};
use super::host_index::{ShadowKey, find_mappings_before};
use super::problem::{Problem, Subject};
use super::redzones::poison_new_allocations;
use super::shadow::ShadowAllocation;
use super::state::{Construct, Download, State};
use super::{arena, downloads, pointers, tasks};
use crate::address::{DeviceAddr, Direction, WORD_SIZE};
use crate::error::report_error;
use crate::event::{MappedRange, RowVisitor};
use std::ops::Range;

pub fn record_attachment(state: &mut State, device: usize, pointer: MappedRange, value: DeviceAddr) {
    record_device_write(state, device, pointer.device, pointer.host.len(), |_, _| {});
    for shadow in state.shadows.iter_overlapping(device, pointer.device.0..pointer.device.0 + 1) {
        let offset = pointer.device.0 - shadow.device_address;
        shadow.attached_pointers.insert(offset, value.0);
        shadow.pointer_offsets.remove(&offset);
    }
}

/// `omp_target_memset` is about to write `size` bytes at `address`.
pub fn record_fill(state: &mut State, device: usize, address: DeviceAddr, size: usize) {
    record_device_write(state, device, address, size, ShadowAllocation::mark_host_written);
}

/// The runtime is about to write `size` bytes at `address`. `visit` gets each affected allocation with the offsets.
fn record_device_write(
    state: &mut State,
    device: usize,
    address: DeviceAddr,
    size: usize,
    visit: impl Fn(&mut ShadowAllocation, Range<usize>),
) {
    state.variable_filter.record_copy(&state.shadows, (device, address.0));
    let addresses = address.0..address.0 + size;
    for shadow in state.shadows.iter_overlapping(device, addresses.clone()) {
        let offsets = shadow.to_offsets(addresses.clone());
        shadow.mark_synchronized(offsets.clone());
        shadow.mark_uploaded(offsets.clone());
        visit(shadow, offsets);
    }
}

pub fn begin_copy(
    state: &mut State,
    construct: &mut Construct,
    device: usize,
    direction: Direction,
    data: MappedRange,
    rows: Option<RowVisitor>,
) {
    if direction == Direction::FromDevice {
        stop_before_corruption(construct, data);
    }
    construct.copies.push((direction, data));
    state.variable_filter.record_copy(&state.shadows, (device, data.device.0));
    let is_selected =
        state.shadows.iter_overlapping(device, data.device.0..data.device.0 + 1).any(|shadow| shadow.is_selected);
    state.has_used_selection |= is_selected;
    let is_checked = match construct.kind {
        Some(_) => is_selected || !construct.is_over_budget,
        None => state.budgets.copies.admit_site((device, data.host.len()), is_selected),
    };
    let mut begin_row = |data| {
        match direction {
            Direction::ToDevice if is_checked => record_upload(state, construct, device, data),
            Direction::ToDevice => {}
            Direction::FromDevice => begin_download(state, construct, device, data, rows.is_some(), is_checked),
        }
        if !is_checked {
            skip_copy(state, device, direction, data);
        }
    };
    match rows {
        Some(visit_rows) => visit_rows(&mut begin_row),
        None => begin_row(data),
    }
}

/// Ends the process if the download `data` would overwrite other allocations, which may leave it hanging and unreported.
fn stop_before_corruption(construct: &Construct, data: MappedRange) {
    let items = construct.items.iter().filter(|item| item.host.contains(data.host));
    // Allocators round sizes up, so one more word is usually harmless.
    if let Some(end) =
        items.filter_map(|item| item.exceeded_allocation_end).find(|end| data.host.end.0 > end + WORD_SIZE)
    {
        let (name, size) = (data.name, data.host.end.0 - end);
        report_error(&error!(
            "check: ending the program, since copying {name} back would overwrite {size} bytes past its allocation"
        ));
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(1) }
    }
}

/// Records only what prevents false positives in later checks.
fn skip_copy(state: &mut State, device: usize, direction: Direction, data: MappedRange) {
    let (addresses, epoch) = (data.device.0..data.device.0 + data.host.len(), state.shadows.epoch);
    for shadow in state.shadows.iter_overlapping(device, addresses.clone()) {
        let offsets = shadow.to_offsets(addresses.clone());
        (shadow.epoch, shadow.last_kernel_id, shadow.was_ever_stale) = (u64::MAX, 0, true);
        shadow.mark_copied(offsets.clone(), epoch);
        shadow.mark_host_written(offsets.clone());
        if direction == Direction::ToDevice {
            shadow.mark_uploaded(offsets);
        }
    }
    if direction == Direction::FromDevice {
        for key in find_copies_on_other_devices(state, device, data.host.end.0) {
            let Some(other) = state.shadows.get_mut(key) else { continue };
            other.epoch = u64::MAX;
            other.mark_host_written(clip_to_offsets(
                data.host.begin.0..data.host.end.0,
                other.host_address.unwrap_or(0),
                other.size,
            ));
        }
    }
}

fn record_upload(state: &mut State, construct: &Construct, device: usize, data: MappedRange) {
    let current_epoch = state.shadows.epoch;
    record_device_write(state, device, data.device, data.host.len(), |shadow, offsets| {
        let is_from_host_copy = shadow.host_address.is_some_and(|host| {
            host.wrapping_sub(shadow.device_address) == data.host.begin.0.wrapping_sub(data.device.0)
        });
        if is_from_host_copy { shadow.mark_copied(offsets, current_epoch) } else { shadow.mark_host_written(offsets) }
    });
    let (addresses, epoch) = (data.device.0..data.device.0 + data.host.len(), state.shadows.epoch);
    for shadow in state.shadows.iter_overlapping(device, addresses.clone()) {
        let offsets = shadow.to_offsets(addresses.clone());
        let source = data.host.begin.0 + (shadow.device_address + offsets.start - addresses.start);
        // SAFETY: the upload is about to read these bytes, and the closure is called only for a host source.
        let read_source = || unsafe { get_bytes(source, offsets.len()) };
        if shadow.snapshot.is_empty() && construct.needs_snapshot(shadow) {
            if shadow.host_address == Some(source) && offsets.len() == shadow.size {
                (shadow.snapshot, shadow.epoch) = (copy_bytes(read_source()).unwrap_or_default(), epoch);
            } else {
                shadow.ensure_snapshot(epoch, &mut state.dirty_pages);
            }
        }
        // The source of an API routine may be on another device. A GPU faults on a host pointer without the tool.
        if shadow.is_on_cpu() && (construct.kind.is_some() || pointers::is_host_address(source)) {
            pointers::record_uploaded_pointers(shadow, offsets.start, read_source());
        }
    }
}

fn begin_download(
    state: &mut State,
    construct: &mut Construct,
    device: usize,
    data: MappedRange,
    is_row: bool,
    is_checked: bool,
) {
    poison_new_allocations(state);
    // The destination of an API routine may be on another device.
    let may_be_on_gpu = || {
        construct.kind.is_none()
            && !find_device(device).is_some_and(is_cpu)
            && !pointers::is_host_address(data.host.begin.0)
    };
    if arena::contains_address(data.host.begin.0) || may_be_on_gpu() {
        return;
    }
    state.hazards.expire_dropped_results(construct.id, data.host.begin.0..data.host.end.0);
    let first_index = construct.downloads.len();
    let (addresses, epoch) = (data.device.0..data.device.0 + data.host.len(), state.shadows.epoch);
    for shadow in state.shadows.iter_overlapping(device, addresses.clone()) {
        let offsets = shadow.to_offsets(addresses.clone());
        // A row is not a list item, and the copy of an API routine has no name.
        let item = match is_row || data.name.as_ptr().is_null() {
            true => shadow.get_subject(offsets.start as isize),
            false => Subject { name: data.name, size: offsets.len(), offset: 0, map_location: shadow.location },
        };
        let get_subject = |offset: usize| Subject { offset: item.offset + (offset - offsets.start) as isize, ..item };
        let host_address = data.host.begin.0 + (shadow.device_address + offsets.start - addresses.start);
        construct.downloads.push(Download {
            key: shadow.get_key(),
            offsets: offsets.clone(),
            host_address,
            item,
            is_checked,
        });
        if shadow.is_on_cpu() {
            // SAFETY: the download is about to write the destination.
            unsafe { state.allowed_host_memory.scan_download(shadow, offsets.clone(), host_address) };
        }
        if is_checked && shadow.host_address.map(|host| host + offsets.start) == Some(host_address) {
            shadow.scan_host_changes(offsets.clone());
            let overwritten = shadow.stale.find_first(offsets.clone()).filter(|_| shadow.epoch == epoch);
            let is_unwritten = |first| {
                shadow.find_unwritten_bytes(first..first + 1, &shadow.read_device(first..first + 1)).contains(first)
            };
            if let Some(first) = overwritten.filter(|&first| !is_unwritten(first)) {
                state.report.add_finding(Problem::LostUpdate, construct.site, get_subject(first));
            }
        }
        shadow.last_kernel_id = 0;
    }
    construct.downloads[first_index..].iter().for_each(|download| tasks::record_download(state, construct, download));
}

/// The allocations on devices other than `device` that may correspond to host bytes below `host_end`.
fn find_copies_on_other_devices(state: &State, device: usize, host_end: usize) -> Vec<ShadowKey> {
    let variables = &state.shadows.variables;
    let variables = variables.range(..(device, 0)).chain(variables.range((device + 1, 0)..));
    find_mappings_before(host_end).into_iter().filter(|key| key.0 != device).chain(variables.copied()).collect()
}

/// The copies of `construct` are complete. What its downloads wrote does not count as a change by the host.
pub fn finish_copies(state: &mut State, construct: &mut Construct) {
    poison_new_allocations(state);
    construct.copies.clear();
    while let Some(download) = construct.downloads.pop() {
        downloads::check_for_poison(state, construct, &download);
        let (Download { key, offsets, host_address, is_checked, .. }, epoch) = (download, state.shadows.epoch);
        let Some(shadow) = state.shadows.get_mut(key).filter(|_| is_checked) else { continue };
        if shadow.host_address.map(|host| host + offsets.start) != Some(host_address) {
            continue;
        }
        shadow.mark_synchronized(offsets.clone());
        shadow.mark_copied(offsets.clone(), epoch);
        let host = host_address..host_address + offsets.len();
        for other_key in find_copies_on_other_devices(state, key.0, host.end) {
            state.shadows.get_mut(other_key).into_iter().for_each(|other| record_peer_download(other, host.clone()));
        }
    }
}

/// The results of another device, now at `host`, are not newer than the results that `shadow` has for those addresses.
fn record_peer_download(shadow: &mut ShadowAllocation, host: Range<usize>) {
    let Some(host_address) = shadow.get_tracked_host_address() else { return };
    let offsets = clip_to_offsets(host, host_address, shadow.size);
    shadow.mark_host_written(offsets.clone());
    if shadow.last_kernel_id == 0 {
        return;
    }
    let device_bytes = shadow.read_device(offsets.clone()).into_owned();
    for word in split_range(offsets.clone(), WORD_SIZE) {
        if shadow.snapshot[word.clone()] != device_bytes[word.start - offsets.start..word.end - offsets.start] {
            shadow.mark_synchronized(word);
        }
    }
}
