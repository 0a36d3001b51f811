//! Target regions and data constructs: picks the device and the queue, and says where an error happened.

use super::target_tasks::{self, RunningTask};
use super::{DeviceSlot, deferral, devices, registry};
use crate::abi::{Arguments, MapType};
use crate::address::HostAddr;
use crate::device::{Completion, Kernel, Queue};
use crate::error::{Error, Result};
use crate::event::{self, ConstructKind, Event};
use crate::launch::{Launch, LaunchState, roll_back_construct};
use crate::mapping::{Construct, DataEnvironment};
use crate::source::SourceLocation;
use std::cell::Cell;

#[derive(Clone, Copy)]
struct Region {
    slot: &'static DeviceSlot,
    environment: &'static DataEnvironment,
    kernel: &'static Kernel,
}

/// The state of a region whose task outlasts the call that started it.
struct TaskState(Box<LaunchState>);

// SAFETY: its pointers are addresses in the program and driver handles, which any thread may use.
unsafe impl Send for TaskState {}

thread_local!(static CACHED_STATE: Cell<Option<Box<LaunchState>>> = const { Cell::new(None) });

/// Calls `work` with this thread's state. A nested construct, or one that runs as the thread ends, gets a new one.
#[inline(always)]
fn with_launch_state<T>(work: impl FnOnce(&mut Box<LaunchState>) -> T) -> T {
    let cache = CACHED_STATE.try_with(std::ptr::from_ref).ok();
    // SAFETY: a thread-local that is alive now outlives this call.
    let cache = cache.map(|cache| unsafe { &*cache });
    let mut state = cache.and_then(Cell::take).unwrap_or_else(allocate_launch_state);
    let result = work(&mut state);
    if let Some(cache) = cache {
        cache.set(Some(state));
    }
    result
}

#[cold]
fn allocate_launch_state() -> Box<LaunchState> {
    Box::default()
}

#[cold]
pub fn add_construct_context(
    error: Error,
    kind: ConstructKind,
    location: SourceLocation,
    slot: Option<&DeviceSlot>,
) -> Error {
    match slot {
        Some(slot) => error.add_context(format_args!("{kind}{location} on {slot}")),
        None => error.add_context(format_args!("{kind}{location}")),
    }
}

#[inline(always)]
fn emit_begin_events(
    slot: &DeviceSlot,
    kind: ConstructKind,
    location: SourceLocation,
    arguments: &Arguments,
    nowait: bool,
) {
    if event::has_listeners() {
        event::emit_event(slot.number, || Event::Begin { kind, location, arguments: arguments.len(), nowait });
        for argument in arguments.iter() {
            let (name, size, map_type) = (argument.name, argument.size, argument.kind.bits());
            let (base, begin) = (HostAddr(argument.base), HostAddr(argument.begin));
            event::emit_event(slot.number, || Event::Argument { name, base, begin, size, map_type });
        }
    }
}

#[inline(always)]
fn emit_end_events(environment: &DataEnvironment, kernel: Option<&Kernel>, nowait: bool) {
    if event::has_listeners() {
        let device = &environment.device;
        if !nowait && device.get_streams().is_some() {
            event::emit_event(device.number, || Event::Deferral {
                blocker: deferral::find_blocker(environment, kernel),
            });
        }
        event::emit_event(device.number, || Event::End);
        if !nowait && device.get_streams().is_some() {
            device.collect_overdue_times();
        }
    }
}

/// The target task whose entry function has called a `nowait` construct, unless libomp is running it.
///
/// # Safety
/// The result must not outlive that construct.
#[inline(always)]
unsafe fn take_task<'a>(nowait: bool) -> Option<&'a RunningTask> {
    // SAFETY: the result is dropped before the construct returns.
    if nowait { unsafe { target_tasks::take_running_task() } } else { None }
}

/// The device that a construct runs on. For the host it is `None`, and the predecessors of `task` are then complete.
#[inline(always)]
fn select_device(
    kind: ConstructKind,
    location: SourceLocation,
    device: i64,
    task: Option<&RunningTask>,
) -> Result<Option<(&'static DeviceSlot, &'static DataEnvironment)>> {
    let add_context = |error, slot| add_construct_context(error, kind, location, slot);
    match devices::select_for_construct(device).map_err(|error| add_context(error, None))? {
        Some(slot) => Ok(Some((slot, slot.ensure_initialized().map_err(|error| add_context(error, Some(slot)))?))),
        None => task.map_or(Ok(()), |task| task.order_after_predecessors(None)).map(|()| None),
    }
}

/// Sets up the new `queue` of a construct, which runs `kernel` if it is a region. Returning a queue would copy its fields
/// right after they were stored, which stalls the processor.
#[inline(always)]
fn open_queue(
    queue: &mut Queue,
    environment: &'static DataEnvironment,
    kernel: Option<&Kernel>,
    arguments: &Arguments,
    (nowait, task): (bool, Option<&RunningTask>),
) -> Result<()> {
    let device = &environment.device;
    match task {
        Some(task) => *queue = open_task_queue(environment, kernel, arguments, task)?,
        None if nowait || device.get_streams().is_none() => {}
        None => *queue = Queue::with_completion(device, deferral::select_completion(environment, kernel)),
    }
    Ok(())
}

#[inline(never)]
fn open_task_queue(
    environment: &'static DataEnvironment,
    kernel: Option<&Kernel>,
    arguments: &Arguments,
    task: &RunningTask,
) -> Result<Queue> {
    let device = &environment.device;
    // Output and other requests of a kernel are served by a wait for its stream, which an event does not replace.
    let uses_host_services = kernel.is_some_and(|kernel| kernel.program.uses_host_services());
    let must_wait = device.get_streams().is_none() || event::needs_waits() || uses_host_services;
    let mut queue = Queue::with_completion(device, if must_wait { Completion::Blocking } else { Completion::Task });
    task.order_after_predecessors(Some(&mut queue))?;
    if task.follows_downloads() {
        // Copies wait for the downloads that they overlap, but mappers, pointers and kernels read any host bytes.
        let through_pointer = MapType::PTR_AND_OBJ | MapType::ATTACH;
        if arguments.iter().any(|argument| argument.mapper.is_some() || argument.kind.intersects(through_pointer))
            || (kernel.is_some() && (environment.is_unified() || device.has_pinned_downloads()))
        {
            device.drain_downloads()?;
        }
    }
    Ok(queue)
}

/// Leaves what is still running on `queue` to its task, or to the rules of deferral.
#[inline(always)]
fn close_queue(environment: &DataEnvironment, queue: &mut Queue, task: Option<&RunningTask>) -> Result<()> {
    match task {
        Some(task) => task.adopt_work(queue, None),
        None if queue.get_completion() == Completion::Deferred => deferral::finish_construct(environment),
        None => Ok(()),
    }
}

/// Runs a target region. Returns false if the program is to run it on the host instead.
///
/// # Safety
/// The arguments of `launch` must suit the kernel that `key` names, and describe the program's memory until the
/// region ends.
#[inline(always)]
pub unsafe fn launch_region(device: i64, key: HostAddr, launch: &Launch) -> Result<bool> {
    let (kind, location) = (ConstructKind::Target, launch.location);
    // SAFETY: the task is not kept.
    let task = unsafe { take_task(launch.nowait) };
    let Some((slot, environment)) = select_device(kind, location, device, task)? else { return Ok(false) };
    // SAFETY: a program cannot unload a library while it runs that library's region.
    let kernel =
        unsafe { slot.find_kernel(key) }.map_err(|error| add_construct_context(error, kind, location, Some(slot)))?;
    let region = Region { slot, environment, kernel };
    emit_begin_events(slot, kind, location, &launch.arguments, launch.nowait);
    with_launch_state(|state| {
        let mut queue = Queue::new(&environment.device);
        open_queue(&mut queue, environment, Some(kernel), &launch.arguments, (launch.nowait, task))?;
        // SAFETY: the arguments suit the kernel.
        let has_new_mappings = unsafe { state.start_region(environment, &mut queue, kernel, launch) }?;
        if let Some(task) = task.filter(|_| has_new_mappings && queue.get_completion() == Completion::Task) {
            return region.end_later(std::mem::replace(state, allocate_launch_state()), &mut queue, task);
        }
        state.finish_region(environment, &mut queue)?;
        close_queue(environment, &mut queue, task)
    })
    .map_err(|error| region.add_context(error, location))?;
    emit_end_events(environment, Some(kernel), launch.nowait);
    Ok(true)
}

/// Runs a region that maps nothing, and that its caller survives: after an error it holds nothing.
///
/// # Safety
/// The arguments of `launch` must be literals that suit `kernel`.
pub unsafe fn launch_literals(slot: &'static DeviceSlot, kernel: &Kernel, launch: &Launch) -> Result<()> {
    let environment = slot.ensure_initialized()?;
    emit_begin_events(slot, ConstructKind::Target, launch.location, &launch.arguments, false);
    let result = with_launch_state(|state| {
        let mut queue = Queue::new(&environment.device);
        state.construct.begin_construct(launch.location);
        // SAFETY: the literals suit the kernel.
        match unsafe { state.start_region(environment, &mut queue, kernel, launch) }
            .and_then(|_| queue.synchronize_stream())
        {
            Ok(()) => state.finish_region(environment, &mut queue),
            Err(error) => {
                drop(queue);
                roll_back_construct(&mut state.construct, environment);
                **state = LaunchState::default();
                Err(error)
            }
        }
    });
    event::emit_event(slot.number, || Event::End);
    result
}

impl Region {
    #[inline(never)]
    fn end_later(self, state: Box<LaunchState>, queue: &mut Queue, task: &RunningTask) -> Result<()> {
        let state = TaskState(state);
        let end_region = move |queue: &mut Queue| {
            let TaskState(mut state) = { state };
            // The region's own events have ended, on another thread.
            let (kind, location) = (ConstructKind::ExitData, state.construct.location);
            event::emit_event(self.slot.number, || Event::Begin { kind, location, arguments: 0, nowait: true });
            let result = state.finish_region(self.environment, queue);
            emit_end_events(self.environment, None, true);
            result.map_err(|error| self.add_context(error, location))
        };
        task.adopt_work(queue, Some(Box::new(end_region)))
    }

    #[cold]
    fn add_context(self, error: Error, location: SourceLocation) -> Error {
        let kernel = self.kernel.name.to_string_lossy();
        error.add_context(format_args!("{}{location} (kernel {kernel}) on {}", ConstructKind::Target, self.slot))
    }
}

/// Runs a data construct.
///
/// # Safety
/// `arguments` must describe the program's memory until the construct is complete.
pub unsafe fn run_data_construct(
    kind: ConstructKind,
    location: SourceLocation,
    device: i64,
    arguments: &Arguments,
    nowait: bool,
) -> Result<()> {
    // SAFETY: the task is not kept.
    let task = unsafe { take_task(nowait) };
    let Some((slot, environment)) = select_device(kind, location, device, task)? else { return Ok(()) };
    let run = |construct: &mut Construct| {
        emit_begin_events(slot, kind, location, arguments, nowait);
        construct.begin_construct(location);
        let mut queue = Queue::new(&environment.device);
        open_queue(&mut queue, environment, None, arguments, (nowait, task))?;
        queue.set_origin(location, None);
        // SAFETY: `arguments` describes the program's memory.
        unsafe { map_data(kind, construct, environment, &mut queue, arguments) }?;
        close_queue(environment, &mut queue, task)
    };
    let result = with_launch_state(|state| {
        run(&mut state.construct).map_err(|error| {
            // The launch API returns the error, and its caller goes on.
            roll_back_construct(&mut state.construct, environment);
            add_construct_context(error, kind, location, Some(slot))
        })
    });
    emit_end_events(environment, None, nowait);
    result
}

/// # Safety
/// `arguments` must describe the program's memory until the construct is complete.
#[inline(always)]
unsafe fn map_data(
    kind: ConstructKind,
    construct: &mut Construct,
    environment: &'static DataEnvironment,
    queue: &mut Queue,
    arguments: &Arguments,
) -> Result<()> {
    if kind == ConstructKind::Update {
        let location = construct.location;
        // SAFETY: `arguments` describes the program's memory.
        return unsafe {
            construct.update_data(environment, queue, arguments, || registry::has_byte_section_offsets(location))
        };
    }
    if kind == ConstructKind::ExitData {
        construct.expect_exit();
    }
    let ignored = MapType::LITERAL | MapType::PRIVATE;
    for (index, argument) in arguments.iter().enumerate().filter(|(_, argument)| !argument.kind.intersects(ignored)) {
        // SAFETY: `argument` describes the program's memory.
        unsafe { construct.add_argument(argument, argument.kind.contains(MapType::RETURN_PARAM).then_some(index)) }?;
    }
    if kind == ConstructKind::ExitData {
        return construct.exit_data(environment, queue);
    }
    construct.enter_data(environment, queue)?;
    construct.iter_outputs().try_for_each(|(index, address)| {
        arguments.set_base(index, address);
        deferral::expose_memory(&environment.device, "use_device_ptr or use_device_addr returned a device address")
    })
}
