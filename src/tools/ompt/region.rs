//! The callbacks for constructs, data operations and kernels. As in LLVM's runtime, an EMI form displaces a plain one.

use super::device::find_trace;
use super::interface::{Address, BEGIN, Callbacks, DataOp, END, NOWAIT, ToolData};
use super::map_items::MapItems;
use super::tracing::{DataOpRecord, KernelRecord, RecordDetails, TargetRecord, convert_time};
use crate::address::{DeviceAddr, Direction, WORD_SIZE};
use crate::backend::host::openmp;
use crate::event::{ConstructKind, Event, MappedRange};
use crate::os::fork::AfterFork;
use crate::os::sync::BlockingMutex;
use crate::runtime::devices;
use crate::tools::copies::{ends_all_copies, take_completed_copies};
use crate::tools::{allocations::AllocationTable, caller};
use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// A construct or routine in progress. It is boxed, since tools keep pointers to its words.
struct Region {
    /// An `ompt_target_t`, or `None` in a routine.
    kind: Option<c_int>,
    device: c_int,
    /// Until the `target_map` callback has been dispatched, if the tool has one.
    map_items: Option<(ConstructKind, MapItems)>,
    /// When the copies or the kernel in progress began on the host, and when they ran if a GPU has reported that.
    step_start: Instant,
    device_interval: Option<(Instant, Instant)>,
    /// The interval of the data operation that ends next, if it is a copy.
    copy_interval: Option<(Instant, Instant)>,
    task_data: *mut ToolData,
    target_task_data: *mut ToolData,
    target_data: ToolData,
    operation_id: u64,
    caller: Address,
    /// The requested and the granted teams, while the kernel runs.
    kernel: Option<(u32, u32)>,
    /// Copies that are announced and not done. Tools expect one operation at a time, so only the first has begun.
    copies: Vec<Operation>,
    /// The direction of the first copy, once it has begun.
    begun_copy: Option<DataOp>,
    /// As in LLVM's order, each waits for the first copy into it, or into a later one.
    allocations: VecDeque<Operation>,
    /// Pointers, with their device values. They follow the copies.
    attachments: Vec<(DeviceAddr, DeviceAddr)>,
    /// The region that was in progress on this thread before.
    outer: Option<Box<Region>>,
}

#[derive(Clone, Copy)]
struct Operation {
    kind: DataOp,
    source: (Address, c_int),
    destination: (Address, c_int),
    bytes: usize,
}

// A raw pointer needs no destructor, so constructs that run as a thread ends are reported too.
thread_local!(static CURRENT: Cell<*mut Region> = const { Cell::new(null_mut()) });

static ALLOCATIONS: BlockingMutex<AllocationTable> = BlockingMutex::new(AllocationTable::new());

fn allocate_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

pub fn dispatch_callbacks(callbacks: &Callbacks, device: c_int, event: &Event) {
    ALLOCATIONS.lock().apply_event(device as usize, event);
    match *event {
        Event::Setup { .. } | Event::Deferral { .. } => return,
        Event::AlreadyMapped(_) | Event::Absent { .. } => return,
        Event::DeviceStarted | Event::ImageLoaded { .. } | Event::ImageUnloading { .. } => return,
        _ => {}
    }
    // Taken out while the tool runs, so that routines which the tool calls are regions of their own.
    let current = CURRENT.replace(null_mut());
    // SAFETY: the pointer is null or came from `Box::into_raw` below.
    let current = (!current.is_null()).then(|| unsafe { Box::from_raw(current) });
    let mut region = match (current, event) {
        (outer, &Event::Begin { kind, nowait, .. }) => {
            Region::new(callbacks, device, Some(encode_kind(kind, nowait)), outer)
        }
        (Some(region), _)
            if region.kernel.is_none()
                || matches!(event, Event::Enqueued { .. } | Event::Timed { .. } | Event::Finished | Event::End) =>
        {
            region
        }
        (outer, _) => Region::new(callbacks, device, None, outer),
    };
    region.dispatch_callbacks(callbacks, device, event);
    let is_over = if region.kind.is_some() { matches!(event, Event::End) } else { region.copies.is_empty() };
    let next = if is_over { region.outer.take() } else { Some(region) };
    CURRENT.set(next.map_or(null_mut(), Box::into_raw));
}

fn encode_kind(kind: ConstructKind, nowait: bool) -> c_int {
    let blocking = match kind {
        ConstructKind::Target => 1,
        ConstructKind::EnterData => 2,
        ConstructKind::ExitData => 3,
        ConstructKind::Update => 4,
    };
    if nowait { blocking + NOWAIT } else { blocking }
}

impl Region {
    fn new(callbacks: &Callbacks, device: c_int, kind: Option<c_int>, outer: Option<Box<Region>>) -> Box<Self> {
        if kind.is_some() {
            // Any question makes libomp adopt a thread that the program started, which until then has no task.
            devices::resolve_default(-1);
        }
        // SAFETY: both take nothing, and describe the calling thread's task.
        let tasks = kind.map(|_| unsafe { ((callbacks.task_data)(), (callbacks.target_task_data)()) });
        let (task_data, target_task_data) = tasks.unwrap_or((null_mut(), null_mut()));
        Box::new(Self {
            kind,
            device,
            map_items: None,
            step_start: Instant::now(),
            device_interval: None,
            copy_interval: None,
            task_data,
            target_task_data,
            // With the EMI form this word is the tool's to fill.
            target_data: if kind.is_some() && callbacks.target_emi().is_none() { allocate_id() } else { 0 },
            operation_id: 0,
            caller: caller::get_return_address().as_ptr(),
            kernel: None,
            copies: Vec::new(),
            begun_copy: None,
            allocations: VecDeque::new(),
            attachments: Vec::new(),
            outer,
        })
    }

    fn dispatch_callbacks(&mut self, callbacks: &Callbacks, device: c_int, event: &Event) {
        let on_host = |address: Address| (address, devices::get_device_count() as c_int);
        let on_device = |address: DeviceAddr| (address.as_ptr().cast_const(), device);
        let towards_device = |kind, data: MappedRange| {
            let (source, destination) = (on_host(data.host.begin.as_ptr()), on_device(data.device));
            Operation { kind, source, destination, bytes: data.host.len() }
        };
        if ends_all_copies(event) {
            while !self.copies.is_empty() {
                self.finish_copies(callbacks);
            }
            self.dispatch_allocations(callbacks, null());
            for (pointer, value) in std::mem::take(&mut self.attachments) {
                let (source, destination) = (on_host((&raw const value).cast()), on_device(pointer));
                self.dispatch_operation(
                    callbacks,
                    Operation { kind: DataOp::ToDevice, source, destination, bytes: WORD_SIZE },
                );
            }
        }
        if let Some((kind, items)) = &mut self.map_items {
            items.apply_event(*kind, device as usize, event);
        }
        if ends_all_copies(event) {
            self.dispatch_map(callbacks);
        }
        match *event {
            Event::Begin { kind, .. } => {
                self.map_items = (callbacks.target_map().is_some() || callbacks.target_map_emi().is_some())
                    .then(|| (kind, MapItems::default()));
                self.dispatch_target(callbacks, BEGIN, device);
            }
            Event::Timed { start, end, .. } => self.device_interval = Some((start, end)),
            Event::End => {
                // A launch that the driver refuses is never reported finished.
                self.dispatch_callbacks(callbacks, device, &Event::Finished);
                self.dispatch_target(callbacks, END, device);
            }
            Event::Mapped(data) => self.allocations.push_back(towards_device(DataOp::Alloc, data)),
            Event::Associated(data) => self.dispatch_operation(callbacks, towards_device(DataOp::Associate, data)),
            Event::Disassociated(data) => {
                self.dispatch_operation(
                    callbacks,
                    Operation { bytes: 0, ..towards_device(DataOp::Disassociate, data) },
                );
            }
            Event::Allocated { device, size: bytes } => {
                let (source, destination) = (on_host(null()), on_device(device));
                self.dispatch_operation(callbacks, Operation { kind: DataOp::Alloc, source, destination, bytes });
            }
            Event::Unmapping(MappedRange { device, .. }) | Event::Freed { device } => {
                let (source, destination) = (on_device(device), (null(), -1));
                self.dispatch_operation(callbacks, Operation { kind: DataOp::Delete, source, destination, bytes: 0 });
            }
            Event::Attached { pointer, value } => self.attachments.push((pointer.device, value)),
            Event::Copy { direction, data, rows } => {
                let mut begin_copy = |data| {
                    let upload = towards_device(DataOp::ToDevice, data);
                    let download = Operation {
                        kind: DataOp::FromDevice,
                        source: upload.destination,
                        destination: upload.source,
                        ..upload
                    };
                    self.begin_copy(callbacks, if direction == Direction::ToDevice { upload } else { download });
                };
                match rows {
                    // Tools read the bytes that an operation names, so rows are reported one by one.
                    Some(rows) => rows(&mut begin_copy),
                    None => begin_copy(data),
                }
            }
            Event::Copied => self.finish_copies(callbacks),
            Event::Launch(launch) => {
                // Without a teams construct the compiler requests -1 teams, and one team runs.
                let teams = if launch.requested_teams == u32::MAX { 1 } else { launch.requested_teams };
                self.kernel = Some((teams, launch.grid.iter().product()));
                openmp::reset_forked_sizes();
                self.dispatch_submit(callbacks, BEGIN, teams);
                self.step_start = Instant::now();
            }
            Event::Finished => {
                let Some((requested_teams, granted_teams)) = self.kernel.take() else { return };
                // A region on the CPU device has a grid of 1, and forks its teams itself.
                let granted_teams = granted_teams.max(openmp::get_forked_sizes()[0]);
                let (start, end) = self.take_step_interval();
                let record = KernelRecord {
                    operation_id: self.operation_id,
                    requested_teams,
                    granted_teams,
                    end_time: convert_time(end),
                };
                self.dispatch_submit(callbacks, END, requested_teams);
                self.add_record(start, RecordDetails::Kernel(record));
            }
            _ => {}
        }
    }

    fn begin_copy(&mut self, callbacks: &Callbacks, copy: Operation) {
        let is_routine = self.kind.is_none();
        if is_routine && self.copies.first().is_some_and(|first| first.kind != copy.kind) {
            // Between two devices each reports its own end, and these are the second's.
            let unknown = self.copies.iter_mut().take_while(|row| row.destination.1 != copy.destination.1);
            unknown.for_each(|row| row.destination.1 = copy.destination.1);
        } else {
            self.copies.push(copy);
        }
        let first = self.copies[0];
        let awaits_other_end = is_routine && copy.kind == DataOp::FromDevice && is_device_address(first.destination.0);
        if self.begun_copy.is_none() && !awaits_other_end {
            self.begun_copy = Some(first.kind);
            self.dispatch_allocations(callbacks, first.destination.0);
            self.dispatch_data_op(callbacks, BEGIN, first);
            self.step_start = Instant::now();
        }
    }

    fn finish_copies(&mut self, callbacks: &Callbacks) {
        let (mut start, end) = self.take_step_interval();
        let copies: Vec<_> = take_completed_copies(&mut self.copies, |copy| copy.kind == DataOp::ToDevice).collect();
        // The copies are coalesced, so their time is apportioned by size.
        let (duration, total_bytes) = (end - start, copies.iter().map(|copy| copy.bytes).sum::<usize>().max(1));
        for (index, copy) in copies.into_iter().enumerate() {
            let has_begun = index == 0 && self.begun_copy.take_if(|kind| *kind == copy.kind).is_some();
            if !has_begun {
                self.dispatch_allocations(callbacks, copy.destination.0);
            }
            let end = start + duration.mul_f64(copy.bytes as f64 / total_bytes as f64);
            self.copy_interval = Some((std::mem::replace(&mut start, end), end));
            if has_begun {
                self.dispatch_data_op(callbacks, END, copy)
            } else {
                self.dispatch_operation(callbacks, copy)
            }
        }
        self.step_start = Instant::now();
    }

    fn take_step_interval(&mut self) -> (Instant, Instant) {
        self.device_interval.take().unwrap_or_else(|| (self.step_start, Instant::now()))
    }

    fn add_record(&self, time: Instant, details: RecordDetails) {
        if let Some(trace) = find_trace(self.device) {
            trace.add_record(time, self.target_data, details);
        }
    }

    fn dispatch_map(&mut self, callbacks: &Callbacks) {
        let Some((_, mut items)) = self.map_items.take().filter(|(_, items)| !items.sizes.is_empty()) else { return };
        let (count, flags) = (items.sizes.len() as u32, items.flags.as_mut_ptr());
        let [host, device, sizes] =
            [&mut items.host_addresses, &mut items.device_addresses, &mut items.sizes].map(|array| array.as_mut_ptr());
        // SAFETY: each array has `count` elements, and outlives the call.
        unsafe {
            if let Some(callback) = callbacks.target_map_emi() {
                callback(&mut self.target_data, count, host, device, sizes, flags, self.caller);
            } else if let Some(callback) = callbacks.target_map() {
                callback(self.target_data, count, host, device, sizes, flags, self.caller);
            }
        }
    }

    /// Dispatches the pending allocations up to the one that contains `address`, or all if it is no device address.
    fn dispatch_allocations(&mut self, callbacks: &Callbacks, address: Address) {
        let contains =
            |allocation: &Operation| address.addr().wrapping_sub(allocation.destination.0.addr()) < allocation.bytes;
        let count = match self.allocations.iter().position(contains) {
            Some(index) => index + 1,
            None if is_device_address(address) => 0,
            None => self.allocations.len(),
        };
        for _ in 0..count {
            let allocation = self.allocations.pop_front().expect("`count` is at most the length");
            self.dispatch_operation(callbacks, allocation);
        }
    }

    fn dispatch_operation(&mut self, callbacks: &Callbacks, operation: Operation) {
        // A copy may be in progress, and its id must survive.
        let outer_id = self.operation_id;
        let unallocated = (null(), operation.destination.1);
        let is_allocation = operation.kind == DataOp::Alloc;
        self.dispatch_data_op(
            callbacks,
            BEGIN,
            if is_allocation { Operation { destination: unallocated, ..operation } } else { operation },
        );
        self.dispatch_data_op(callbacks, END, operation);
        self.operation_id = outer_id;
    }

    fn dispatch_target(&mut self, callbacks: &Callbacks, endpoint: c_int, device: c_int) {
        let Self { kind: Some(kind), task_data, target_task_data, caller, .. } = *self else { return };
        // SAFETY: the arguments are as the specification describes them, and the words outlive the region.
        unsafe {
            if let Some(callback) = callbacks.target_emi() {
                callback(kind, endpoint, device, task_data, target_task_data, &mut self.target_data, caller);
            } else if let Some(callback) = callbacks.target() {
                callback(kind, endpoint, device, task_data, self.target_data, caller);
            }
        }
        // SAFETY: `task_data` is null or the running task's word.
        let (task_id, target_id) = (unsafe { task_data.as_ref() }.copied().unwrap_or(0), self.target_data);
        self.add_record(
            Instant::now(),
            RecordDetails::Target(TargetRecord { kind, endpoint, device, task_id, target_id, caller }),
        );
    }

    fn dispatch_data_op(&mut self, callbacks: &Callbacks, endpoint: c_int, operation: Operation) {
        let Operation { kind, source: (from, from_device), destination: (to, to_device), bytes } = operation;
        let Self { target_task_data: task, caller, .. } = *self;
        if endpoint == BEGIN {
            self.operation_id = allocate_id();
        }
        // SAFETY: the arguments are as the specification describes them, and the pointers outlive the call.
        unsafe {
            if let Some(callback) = callbacks.data_op_emi() {
                let (region, id) = (&raw mut self.target_data, &raw mut self.operation_id);
                callback(endpoint, task, region, id, kind, from, from_device, to, to_device, bytes, caller);
            } else if let Some(callback) = callbacks.data_op()
                // The one call for an allocation comes when it has an address to tell.
                && endpoint == (if kind == DataOp::Alloc { END } else { BEGIN })
            {
                callback(self.target_data, self.operation_id, kind, from, from_device, to, to_device, bytes, caller);
            }
        }
        if endpoint == END {
            let (start, end) = self.copy_interval.take().unwrap_or_else(|| [Instant::now(); 2].into());
            let record = DataOpRecord {
                operation_id: self.operation_id,
                kind,
                source: from,
                source_device: from_device,
                destination: to,
                destination_device: to_device,
                bytes,
                end_time: convert_time(end),
                caller,
            };
            self.add_record(start, RecordDetails::DataOp(record));
        }
    }

    fn dispatch_submit(&mut self, callbacks: &Callbacks, endpoint: c_int, teams: u32) {
        if endpoint == BEGIN {
            self.operation_id = allocate_id();
        }
        // SAFETY: the arguments are as the specification describes them, and the pointers outlive the call.
        unsafe {
            if let Some(callback) = callbacks.submit_emi() {
                callback(endpoint, &mut self.target_data, &mut self.operation_id, teams);
            } else if let Some(callback) = callbacks.submit().filter(|_| endpoint == BEGIN) {
                callback(self.target_data, self.operation_id, teams);
            }
        }
    }
}

fn is_device_address(address: Address) -> bool {
    let allocations = ALLOCATIONS.lock();
    (0..devices::get_device_count())
        .any(|device| allocations.find_allocation(device, DeviceAddr(address.addr())).is_some())
}

pub fn lock_for_fork() -> AfterFork {
    crate::os::fork::hold_until_after(ALLOCATIONS.lock())
}
