//! Follows each thread's constructs through their events, and counts what they do.

use super::accounts::{Accounts, CopyPart, Operation};
use super::allocations::Allocations;
use super::file::Row;
use super::format::{Activity, Counter, LaunchSizes};
use super::repeats::{DestinationState, Repeats, Transfer};
use super::rows::{Entry, Rows};
use super::trace::{Details, Span, Track};
use super::unused::UnusedUploads;
use crate::abi::MapType;
use crate::address::{Direction, HostAddr, HostRange};
use crate::backend::host::openmp;
use crate::event::{Event, Launch, MappedRange};
use crate::source::VariableName;
use crate::tools::copies::{ends_all_copies, take_completed_copies};
use crate::tools::readback::find_started_device;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;
use std::time::Instant;

pub struct Profiler {
    pub accounts: Accounts,
    pub rows: Rows,
    /// `None` if only a trace is written.
    repeats: Option<Repeats>,
    devices: Vec<DeviceState>,
    allocations: Allocations,
    /// Reused lowest first, so that a slot's index serves as a queue number for operations timed on the host.
    slots: Vec<Slot>,
    blocker_rows: FxHashMap<&'static str, Row>,
    serial: u64,
    origin: Instant,
}

#[derive(Default)]
struct DeviceState {
    unused: UnusedUploads,
    traced_bytes: usize,
}

/// A construct or routine in progress.
#[derive(Default)]
struct Slot {
    /// `None` in a free slot.
    site: Option<Arc<Entry>>,
    thread: i32,
    serial: u64,
    is_routine: bool,
    /// Its work may run after it ends, when its data cannot be compared any more.
    is_asynchronous: bool,
    is_deferrable: bool,
    /// The construct blocks, and its last event was `Enqueued`.
    is_waiting: bool,
    /// The copies that `Copied` ends next have been counted at their `Enqueued`.
    is_step_timed: bool,
    start: u64,
    /// When the step in progress began, after the profiler's own work.
    step_start: u64,
    items: Vec<Item>,
    /// Where the search for the next item starts, since events mostly come in the order of the items.
    item_cursor: usize,
    new_mappings: Vec<NewMapping>,
    mapping_time: u64,
    copies: Vec<PendingCopy>,
    /// Enqueued downloads, whose host bytes are compared when the construct ends.
    downloads: Vec<(Transfer, DestinationState)>,
    kernel: Option<(Arc<Entry>, LaunchSizes)>,
    is_kernel_enqueued: bool,
    /// The kernel is a region on a CPU device, whose sizes are known only after it has run.
    forks_teams: bool,
}

struct Item {
    name: VariableName,
    begin: HostAddr,
    size: i64,
    map_type: u64,
}

struct NewMapping {
    row: Row,
    bytes: usize,
    is_repeat: bool,
}

struct PendingCopy {
    transfer: Transfer,
    entry: Arc<Entry>,
    /// `None` for a copy whose contents are not tracked.
    destination: Option<DestinationState>,
}

impl Profiler {
    pub fn new(accounts: Accounts, finds_waste: bool, origin: Instant) -> Self {
        let (rows, devices, allocations, slots, blocker_rows) = Default::default();
        Self {
            accounts,
            rows,
            repeats: finds_waste.then(Repeats::new),
            devices,
            allocations,
            slots,
            blocker_rows,
            serial: 0,
            origin,
        }
    }

    pub fn get_time(&self) -> u64 {
        self.convert_time(Instant::now())
    }

    fn convert_time(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.origin).as_nanos() as u64
    }

    pub fn add_setup_time(&mut self, start: Instant, end: Instant) {
        self.accounts.split.add_interval(Activity::Runtime, self.convert_time(start), self.convert_time(end));
        self.accounts.update_totals(self.convert_time(end));
    }

    /// The thread's innermost slot: a kernel on a CPU device may itself call the runtime.
    fn find_slot(&self, thread: i32) -> Option<usize> {
        let own = self.slots.iter().enumerate().filter(|(_, slot)| slot.site.is_some() && slot.thread == thread);
        own.max_by_key(|(_, slot)| slot.serial).map(|(index, _)| index)
    }

    /// Whether a copy on `thread` would belong to a routine.
    pub fn is_outside_construct(&self, thread: i32) -> bool {
        let slot = self.find_slot(thread).map(|index| &self.slots[index]);
        slot.is_none_or(|slot| slot.kernel.is_some() && !slot.is_kernel_enqueued)
    }

    /// Takes the first event of a construct or routine.
    pub fn begin_construct(&mut self, thread: i32, device: usize, site: Arc<Entry>, event: &Event) {
        self.accounts.file.get_counters(site.row).calls += 1;
        if let Event::Allocated { size, .. } = *event {
            let is_repeat = self.track_memory(device, event);
            self.count_allocation(NewMapping { row: site.row, bytes: size, is_repeat }, 0);
            return self.trace_memory(device);
        }
        let index = self.slots.iter().position(|slot| slot.site.is_none()).unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        });
        self.serial += 1;
        let (now, slot) = (self.get_time(), &mut self.slots[index]);
        self.accounts.begin_execution(self.serial, site.row, now);
        (slot.site, slot.thread, slot.serial, slot.is_step_timed) = (Some(site), thread, self.serial, false);
        (slot.start, slot.step_start, slot.mapping_time, slot.is_deferrable) = (now, now, 0, false);
        slot.is_routine = !matches!(event, Event::Begin { .. });
        slot.is_asynchronous = matches!(event, Event::Begin { nowait: true, .. }) && is_gpu(device);
        slot.items.clear();
        if slot.is_routine {
            self.handle_event(thread, device, event);
        }
    }

    pub fn handle_event(&mut self, thread: i32, device: usize, event: &Event) {
        let is_repeat = self.track_memory(device, event);
        match *event {
            Event::Argument { map_type, .. } if map_type & MapType::RETURN_PARAM.bits() != 0 => {
                self.devices[device].unused.mark_exposed(&mut self.accounts.file);
            }
            Event::Associated(_) => self.devices[device].unused.mark_exposed(&mut self.accounts.file),
            Event::Freed { .. } => self.trace_memory(device),
            // Another library may get the same addresses.
            Event::ImageUnloading { .. } => self.rows = Rows::default(),
            Event::Timed { timer, stream, start, end } => {
                let (start, end) = (self.convert_time(start), self.convert_time(end));
                return self.accounts.complete_enqueued(timer, Track::Stream { device, number: stream }, start, end);
            }
            _ => {}
        }
        let Some(index) = self.find_slot(thread) else { return };
        if let Event::Argument { name, begin, size, map_type, .. } = *event {
            return self.slots[index].items.push(Item { name, begin, size, map_type });
        }
        if std::mem::take(&mut self.slots[index].is_waiting) {
            let (now, slot) = (self.get_time(), &mut self.slots[index]);
            self.accounts.add_wait(slot.serial, std::mem::replace(&mut slot.step_start, now), now);
        }
        while ends_all_copies(event) && !self.slots[index].copies.is_empty() {
            self.end_copies(index, device, None);
        }
        match *event {
            Event::Mapped(data) => self.add_mapping(index, device, data, is_repeat),
            Event::Copy { direction, data, rows } => self.begin_copy(index, device, direction, data, rows.is_some()),
            Event::Copied
                if !std::mem::take(&mut self.slots[index].is_step_timed) && !self.slots[index].copies.is_empty() =>
            {
                self.end_copies(index, device, None)
            }
            Event::Launch(launch) => self.begin_kernel(index, device, &launch),
            Event::Enqueued { timer } => self.mark_enqueued(index, device, timer),
            Event::Finished => self.end_kernel(index, device),
            Event::Unmapping(data) => self.remove_mapping(index, device, &data),
            Event::Deferral { blocker } => return self.count_deferral(index, blocker),
            Event::End => return self.end_construct(index, device),
            _ => return,
        }
        self.slots[index].step_start = self.get_time();
    }

    /// Returns whether `event` repeats an earlier allocation.
    fn track_memory(&mut self, device: usize, event: &Event) -> bool {
        if self.devices.len() <= device {
            self.devices.resize_with(device + 1, DeviceState::default);
        }
        let is_repeat = self.allocations.apply_event(device, event);
        let peak = &mut self.accounts.file.get_totals().peak_device_bytes;
        *peak = (*peak).max(self.allocations.get_used_bytes(device) as u64);
        is_repeat
    }

    fn trace_memory(&mut self, device: usize) {
        let (bytes, origin) = (self.allocations.get_used_bytes(device), self.origin);
        if std::mem::replace(&mut self.devices[device].traced_bytes, bytes) != bytes {
            self.accounts
                .write_trace(|trace| trace.add_memory_sample(device, origin.elapsed().as_nanos() as u64, bytes));
        }
    }

    fn get_variable(&mut self, index: usize, data: &MappedRange) -> Arc<Entry> {
        let slot = &mut self.slots[index];
        let site = slot.site.as_ref().expect("the slot is in use");
        if slot.is_routine {
            return site.clone();
        }
        let (items, cursor) = (&slot.items, slot.item_cursor.min(slot.items.len()));
        let indices = (cursor..items.len()).chain(0..cursor);
        let mut candidates = indices
            .filter(|&item| items[item].begin == data.host.begin && items[item].name.as_ptr() == data.name.as_ptr());
        let item =
            candidates.clone().find(|&item| items[item].size == data.host.len() as i64).or_else(|| candidates.next());
        slot.item_cursor = item.unwrap_or(cursor);
        self.rows.get_variable(
            &mut self.accounts.file,
            site,
            data.name,
            item.map(|item| (item, items[item].map_type)),
            items.iter().map(|item| item.name),
        )
    }

    fn add_mapping(&mut self, index: usize, device: usize, data: MappedRange, is_repeat: bool) {
        // A construct allocates for all its items before it emits the first event.
        if self.slots[index].new_mappings.is_empty() {
            self.slots[index].mapping_time = self.get_time() - self.slots[index].step_start;
        }
        let row = self.get_variable(index, &data).row;
        self.slots[index].new_mappings.push(NewMapping { row, bytes: data.host.len(), is_repeat });
        if let Some(repeats) = &mut self.repeats {
            repeats.add_mapping(device, data.host, self.slots[index].serial);
        }
    }

    fn count_allocation(&mut self, NewMapping { row, bytes, is_repeat }: NewMapping, nanoseconds: u64) {
        let (counters, cost) = (self.accounts.file.get_counters(row), Counter::from_operation(bytes, nanoseconds));
        counters.allocations.add(cost);
        if is_repeat {
            counters.reallocations.add(cost);
        }
    }

    fn remove_mapping(&mut self, index: usize, device: usize, data: &MappedRange) {
        self.compare_downloads(index);
        self.discard_range(device, data.host);
        match &mut self.repeats {
            Some(repeats) if self.slots[index].is_asynchronous => repeats.forget_range(device, data.host),
            // SAFETY: the event comes before the memory is freed.
            Some(repeats) => unsafe { repeats.remove_mapping(device, data) },
            None => {}
        }
    }

    fn discard_range(&mut self, device: usize, range: HostRange) {
        let Some(repeats) = &mut self.repeats else { return };
        let forget = |upload| repeats.forget_upload(device, upload);
        self.devices[device].unused.discard_range(&mut self.accounts.file, range, forget);
    }

    fn begin_copy(&mut self, index: usize, device: usize, direction: Direction, data: MappedRange, is_strided: bool) {
        self.trace_memory(device);
        let (entry, slot) = (self.get_variable(index, &data), &self.slots[index]);
        let transfer = Transfer { device, construct: slot.serial, direction, data, row: entry.row };
        // A routine's "host" end may be another device's memory.
        let is_tracked = !slot.is_routine && !slot.is_asynchronous && !is_strided && !data.host.is_empty();
        match direction {
            Direction::ToDevice if is_tracked => self.discard_range(device, data.host),
            Direction::ToDevice => {}
            Direction::FromDevice => self.devices[device].unused.mark_read(&mut self.accounts.file),
        }
        let repeats = self.repeats.as_mut().filter(|_| is_tracked);
        // SAFETY: the construct is about to copy between these ranges.
        let destination = repeats.map(|repeats| unsafe { repeats.begin_transfer(&transfer) });
        self.slots[index].copies.push(PendingCopy { transfer, entry, destination });
    }

    /// Without a `timer` the copies are complete, and are timed on the host.
    fn end_copies(&mut self, index: usize, device: usize, timer: Option<u64>) {
        let (end, slot, file) = (self.get_time(), &mut self.slots[index], &mut self.accounts.file);
        let (mut parts, unused) = (SmallVec::new(), &mut self.devices[device].unused);
        let is_upload: fn(&PendingCopy) -> bool =
            if slot.is_routine { |_| true } else { |copy| copy.transfer.direction == Direction::ToDevice };
        for PendingCopy { transfer, entry, destination } in take_completed_copies(&mut slot.copies, is_upload) {
            let (Transfer { direction, data, row, .. }, counters) = (transfer, file.get_counters(transfer.row));
            let cost = Counter::from_operation(data.host.len(), 0);
            if direction == Direction::ToDevice { &mut counters.to_device } else { &mut counters.from_device }
                .add(cost);
            parts.push(CopyPart { entry, direction, bytes: data.host.len() });
            let (Some(repeats), Some(destination)) = (&mut self.repeats, destination) else { continue };
            if direction == Direction::FromDevice {
                slot.downloads.push((transfer, destination));
            } else {
                // SAFETY: the construct that uploads these bytes is in progress.
                unsafe { repeats.end_transfer(file, &transfer, destination) };
                unused.add_upload(file, data.host, row, cost);
            }
        }
        if !slot.copies.is_empty() {
            unused.mark_read(file);
        }
        let (operation, track) = (Operation::Copies(parts), Track::Queue { device, number: index });
        match timer {
            Some(timer) => self.accounts.add_enqueued(timer, operation, slot.serial),
            None => self.accounts.add_operation(&operation, track, slot.step_start, end),
        }
        if slot.is_routine {
            self.end_construct(index, device);
        }
    }

    fn compare_downloads(&mut self, index: usize) {
        let Some(repeats) = &mut self.repeats else { return };
        for (transfer, destination) in self.slots[index].downloads.drain(..) {
            // SAFETY: the blocking construct that has downloaded these bytes is in progress.
            unsafe { repeats.end_transfer(&mut self.accounts.file, &transfer, destination) };
        }
    }

    fn begin_kernel(&mut self, index: usize, device: usize, launch: &Launch) {
        self.trace_memory(device);
        let (slot, file) = (&mut self.slots[index], &mut self.accounts.file);
        slot.forks_teams = launch.version != 0 && !is_gpu(device);
        openmp::reset_forked_sizes();
        let sizes = LaunchSizes { grid: launch.grid, block: launch.block };
        let entry = self.rows.get_kernel(file, slot.site.as_ref().expect("the slot is in use"), launch.kernel);
        file.get_counters(entry.row).kernels_started += 1;
        self.devices[device].unused.begin_kernel(file);
        (slot.kernel, slot.is_kernel_enqueued) = (Some((entry, sizes)), false);
    }

    fn mark_enqueued(&mut self, index: usize, device: usize, timer: u64) {
        let slot = &mut self.slots[index];
        match &slot.kernel {
            Some((entry, sizes)) if !slot.is_kernel_enqueued => {
                let entry = self.rows.get_sizes(&mut self.accounts.file, entry.clone(), *sizes);
                self.accounts.add_enqueued(timer, Operation::Kernel(entry, *sizes), slot.serial);
                slot.is_kernel_enqueued = true;
            }
            // Downloads that were canceled and enqueued again are counted once.
            _ => self.end_copies(index, device, Some(timer)),
        }
        self.slots[index].is_step_timed = true;
        self.slots[index].is_waiting = !self.slots[index].is_asynchronous;
    }

    fn end_kernel(&mut self, index: usize, device: usize) {
        let Some((entry, mut sizes)) = self.slots[index].kernel.take() else { return };
        self.accounts.file.get_counters(entry.row).kernels.count += 1;
        self.devices[device].unused.end_kernel();
        if !self.slots[index].is_kernel_enqueued {
            let (track, start, end) =
                (Track::Queue { device, number: index }, self.slots[index].step_start, self.get_time());
            if self.slots[index].forks_teams {
                [sizes.grid[0], sizes.block[0]] = openmp::get_forked_sizes();
            }
            let entry = self.rows.get_sizes(&mut self.accounts.file, entry, sizes);
            self.accounts.add_operation(&Operation::Kernel(entry, sizes), track, start, end);
        }
    }

    fn count_deferral(&mut self, index: usize, blocker: Option<&'static str>) {
        let (slot, file) = (&mut self.slots[index], &mut self.accounts.file);
        slot.is_deferrable = blocker.is_none();
        if let (Some(blocker), Some(site)) = (blocker, &slot.site) {
            // Most reasons last, so later constructs are counted for the first that had the same one.
            let row =
                *self.blocker_rows.entry(blocker).or_insert_with(|| self.rows.get_blocker(file, site, blocker).row);
            file.get_counters(row).calls += 1;
        }
    }

    fn end_construct(&mut self, index: usize, device: usize) {
        // A kernel that the device times, or that the driver refuses, gets no `Finished`.
        self.end_kernel(index, device);
        self.compare_downloads(index);
        self.trace_memory(device);
        let (end, slot) = (self.get_time(), &mut self.slots[index]);
        let site = slot.site.take().expect("the slot is in use");
        let share = (slot.mapping_time + (end - slot.step_start)) / slot.new_mappings.len().max(1) as u64;
        let (track, start) = (Track::Thread(slot.thread), slot.start);
        self.accounts.end_execution(slot.serial, end, slot.is_deferrable);
        self.accounts.add_span(Span {
            track,
            category: "construct",
            label: &site.span_label,
            start,
            end,
            details: Details::None,
        });
        while let Some(mapping) = self.slots[index].new_mappings.pop() {
            self.count_allocation(mapping, share);
        }
    }
}

fn is_gpu(device: usize) -> bool {
    find_started_device(device).is_some_and(|device| device.get_streams().is_some())
}
