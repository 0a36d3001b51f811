//! Takes part in the program's calls to libomp that create tasks and wait for them.
//!
//! libomp usually precedes this library in the symbol search order, so the program's imports are rebound, and libomp's
//! symbols are redirected for the objects that are loaded later. That happens only in a process that can create a
//! target task.

use super::dependences::DependenceLists;
use super::scheduler::{self, Awaited};
use super::submission::{self, HostTask};
use super::task::{self, ALWAYS_COUNTED, TIED, TargetTask};
use super::waits::{self, wait_for_target_tasks};
use crate::abi::{Dependence, Ident};
use crate::os::imports::{self, Hook, Rebinder};
use crate::runtime::libomp::{self, Libomp, Task, TaskEntry, require_libomp};
use once_cell::race::OnceBox;
use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_ACTIVE: AtomicBool = AtomicBool::new(false);
static IS_LEFT_TO_LIBOMP: AtomicBool = AtomicBool::new(false);

thread_local!(static LAST_HOST_TASK: Cell<Option<HostTask>> = const { Cell::new(None) });

/// As many as `GOMP_task` has. A routine ignores the arguments beyond its own.
type Arguments = [usize; 10];
type Routine = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> usize;

/// A routine of libomp that is called unchanged, after `prepare`.
struct PreparedRoutine {
    name: &'static CStr,
    /// The arguments must begin with valid arguments for the routine.
    prepare: unsafe fn(&Arguments),
    hook: Routine,
}

macro_rules! list_prepared_routines {
    ($($index:literal $name:literal $prepare:expr,)*) => {
        &[$(PreparedRoutine { name: $name, prepare: $prepare, hook: prepare_and_call::<$index> }),*]
    };
}

const PREPARED_ROUTINES: &[PreparedRoutine] = list_prepared_routines![
    0 c"__kmpc_barrier" wait_at_barrier,
    1 c"__kmpc_end_taskgroup" |arguments| submission::end_taskgroup(arguments[1] as i32),
    2 c"__kmpc_omp_wait_deps" wait_for_dependences,
    // libomp waits even if `nowait` is set.
    3 c"__kmpc_omp_taskwait_deps_51" wait_for_dependences,
    4 c"__kmpc_taskgroup" begin_taskgroup,
    5 c"__kmpc_taskred_modifier_init" begin_taskgroup,
    6 c"__kmpc_task_reduction_modifier_init" begin_taskgroup,
    7 c"GOMP_taskgroup_start" begin_taskgroup,
    8 c"GOMP_task" prepare_gcc_task,
    9 c"GOMP_taskwait_depend" |_| waits::prepare_unseen_dependences(),
    10 c"GOMP_taskwait_depend_nowait" |_| waits::prepare_unseen_dependences(),
    11 c"__kmpc_cancel_barrier" wait_at_barrier,
    12 c"__kmpc_copyprivate" wait_at_barrier,
    13 c"GOMP_taskwait" wait_at_barrier,
    14 c"GOMP_barrier" wait_at_barrier,
    15 c"GOMP_loop_end" wait_at_barrier,
    16 c"GOMP_sections_end" wait_at_barrier,
];

static ORIGINALS: OnceBox<Vec<Option<Routine>>> = OnceBox::new();

/// An OMPT tool that follows tasks expects libomp's events for the task's real body, on a thread that libomp knows.
pub fn leave_tasks_to_libomp() {
    IS_LEFT_TO_LIBOMP.store(true, Relaxed);
}

/// Called when the object that contains `address` registers its device code.
pub fn intercept_task_calls(address: usize) {
    let creates_tasks = |name: &[u8]| {
        name == b"__kmpc_omp_target_task_alloc" || (name.starts_with(b"omp_target_mem") && name.ends_with(b"_async"))
    };
    if IS_ACTIVE.load(Relaxed) {
        scheduler::forget_entries();
    } else if !IS_LEFT_TO_LIBOMP.load(Relaxed)
        && let Some(libomp) = libomp::get_libomp().filter(|libomp| libomp.get_async_handle.is_some())
        && imports::has_import(address, creates_tasks)
    {
        IS_ACTIVE.store(install_hooks(libomp), Relaxed);
    }
}

/// Returns false if libomp's symbol table cannot be written, which leaves target tasks to libomp.
fn install_hooks(libomp: &Libomp) -> bool {
    let names = PREPARED_ROUTINES.iter().map(|routine| routine.name);
    // SAFETY: `Routine` fits each of these routines.
    let originals = ORIGINALS.get_or_init(|| Box::new(unsafe { libomp::find_routines(names) }));
    let prepared = PREPARED_ROUTINES.iter().zip(originals);
    let mut hooks: Vec<(&CStr, *const (), *const ())> =
        prepared.filter_map(|(routine, original)| Some((routine.name, (*original)? as _, routine.hook as _))).collect();
    hooks.extend([
        (c"__kmpc_omp_target_task_alloc", libomp.allocate_target_task as _, allocate_target_task as _),
        (c"__kmpc_omp_task_alloc", libomp.allocate_task as _, allocate_host_task as _),
        (c"__kmpc_task_allow_completion_event", libomp.allow_completion_event as _, create_event as _),
        (c"omp_fulfill_event", libomp.fulfill_event as _, fulfill_event as _),
        (c"__kmpc_omp_task", libomp.submit_task as _, submit_task as _),
        (c"__kmpc_omp_task_with_deps", libomp.submit_with_dependences as _, submit_with_dependences as _),
        (c"__kmpc_omp_task_begin_if0", libomp.begin_undeferred_task as _, begin_undeferred_task as _),
        (c"__kmpc_omp_task_complete_if0", libomp.end_undeferred_task as _, end_undeferred_task as _),
        (c"__kmpc_omp_taskwait", libomp.wait_for_children as _, wait_for_children as _),
    ]);
    if libomp::get_running_libomp().is_some() {
        scheduler::assume_unseen_tasks();
    }
    let find_hook = |name: &[u8]| {
        let &(_, original, hook) = hooks.iter().find(|hook| hook.0.to_bytes() == name)?;
        Some(Hook { original: Some(original as usize), replacement: hook as usize })
    };
    let redirections: Vec<_> = hooks.iter().map(|&(_, original, hook)| (original as usize, hook as usize)).collect();
    // SAFETY: each hook has the signature of the routine that it replaces.
    unsafe { imports::redirect_exports(&redirections).then(|| Rebinder::new().rebind_new_objects(find_hook)) }.is_some()
}

/// # Safety
/// The arguments must begin with valid arguments for the routine at `INDEX` of [`PREPARED_ROUTINES`].
#[rustfmt::skip]
unsafe extern "C" fn prepare_and_call<const INDEX: usize>(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize,
) -> usize {
    let original = ORIGINALS.get().and_then(|originals| originals[INDEX]).expect("hooked only if it exists");
    // SAFETY: the arguments are the caller's.
    unsafe {
        (PREPARED_ROUTINES[INDEX].prepare)(&[a, b, c, d, e, f, g, h, i, j]);
        original(a, b, c, d, e, f, g, h, i, j)
    }
}

/// # Safety
/// `arguments` must begin with valid arguments for `__kmpc_omp_wait_deps`.
unsafe fn wait_for_dependences(arguments: &Arguments) {
    // SAFETY: each list has as many records as the count before it says.
    let lists = unsafe { DependenceLists::from_raw([2, 4].map(|i| (arguments[i] as i32, arguments[i + 1] as _))) };
    wait_for_target_tasks(arguments[1] as i32, Awaited::Dependences(&lists.decode_accesses()));
}

fn wait_at_barrier(_: &Arguments) {
    wait_for_target_tasks(require_libomp().get_thread_id(), Awaited::Children);
}

fn begin_taskgroup(_: &Arguments) {
    submission::begin_taskgroup();
}

fn prepare_gcc_task(arguments: &Arguments) {
    const FLAGS_INDEX: usize = 6;
    const HAS_DEPENDENCES: usize = 8;
    if arguments[FLAGS_INDEX] & HAS_DEPENDENCES != 0 {
        waits::prepare_unseen_dependences();
    }
}

extern "C" fn allocate_target_task(
    _location: *const Ident,
    _thread: i32,
    flags: i32,
    task_size: usize,
    shared_size: usize,
    entry: TaskEntry,
    device: i64,
) -> *mut Task {
    task::allocate_target_task(require_libomp(), flags, (task_size, shared_size), entry, device)
}

/// # Safety
/// The arguments must be valid for `__kmpc_omp_task_alloc`.
unsafe extern "C" fn allocate_host_task(
    location: *const Ident,
    thread: i32,
    flags: i32,
    task_size: usize,
    shared_size: usize,
    entry: TaskEntry,
) -> *mut Task {
    let own_flags = if submission::may_follow_unbatched_task(thread) { ALWAYS_COUNTED } else { 0 };
    // SAFETY: the arguments are the caller's, apart from a flag that any task may have.
    let task =
        unsafe { (require_libomp().allocate_task)(location, thread, flags | own_flags, task_size, shared_size, entry) };
    LAST_HOST_TASK.set(Some(HostTask { task, flags, event: None }));
    task
}

/// # Safety
/// The arguments must be valid for `__kmpc_task_allow_completion_event`.
unsafe extern "C" fn create_event(location: *const Ident, thread: i32, task: *mut Task) -> *mut c_void {
    // SAFETY: the arguments are the caller's.
    let event = unsafe { (require_libomp().allow_completion_event)(location, thread, task) };
    let last = LAST_HOST_TASK.get().filter(|last| last.task == task);
    LAST_HOST_TASK.set(last.map(|last| HostTask { event: Some(event as usize), ..last }));
    event
}

/// # Safety
/// `event` must be valid for `omp_fulfill_event`.
unsafe extern "C" fn fulfill_event(event: *mut c_void) {
    if scheduler::has_host_tasks() {
        scheduler::observe_event(event as usize);
    }
    // SAFETY: the argument is the caller's.
    unsafe { (require_libomp().fulfill_event)(event) }
}

/// # Safety
/// The arguments must be valid for `__kmpc_omp_task`.
unsafe extern "C" fn submit_task(location: *const Ident, thread: i32, task: *mut Task) -> i32 {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let Some(task) = TargetTask::from_raw(task) else {
            return (require_libomp().submit_task)(location, thread, task);
        };
        submission::submit_target_task(thread, task, DependenceLists::from_slice(&[]));
    }
    0
}

/// # Safety
/// The arguments must be valid for `__kmpc_omp_task_with_deps`.
unsafe extern "C" fn submit_with_dependences(
    location: *const Ident,
    thread: i32,
    task: *mut Task,
    count: i32,
    list: *mut Dependence,
    noalias_count: i32,
    noalias_list: *mut Dependence,
) -> i32 {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let lists = DependenceLists::from_raw([(count, list), (noalias_count, noalias_list)]);
        let Some(task) = TargetTask::from_raw(task) else {
            let details = LAST_HOST_TASK.take().filter(|last| last.task == task);
            return submission::submit_host_task(location, thread, (task, details), lists);
        };
        submission::submit_target_task(thread, task, lists);
    }
    0
}

/// The program itself calls the entry function of an undeferred task, after this.
///
/// # Safety
/// The arguments must be valid for `__kmpc_omp_task_begin_if0`.
unsafe extern "C" fn begin_undeferred_task(location: *const Ident, thread: i32, task: *mut Task) {
    // SAFETY: the arguments are the caller's.
    unsafe {
        if TargetTask::from_raw(task).is_none() {
            (require_libomp().begin_undeferred_task)(location, thread, task);
        }
    }
}

/// # Safety
/// The arguments must be valid for `__kmpc_omp_task_complete_if0`.
unsafe extern "C" fn end_undeferred_task(location: *const Ident, thread: i32, task: *mut Task) {
    // SAFETY: the arguments are the caller's, and a construct outside the scheduler has waited for its device work.
    unsafe {
        match TargetTask::from_raw(task) {
            Some(task) => task.destroy_task(require_libomp()),
            None => (require_libomp().end_undeferred_task)(location, thread, task),
        }
    }
}

/// # Safety
/// The arguments must be valid for `__kmpc_omp_taskwait`.
unsafe extern "C" fn wait_for_children(location: *const Ident, thread: i32) -> i32 {
    wait_for_target_tasks(thread, Awaited::Children);
    // SAFETY: the arguments are the caller's.
    let result = unsafe { (require_libomp().wait_for_children)(location, thread) };
    if scheduler::has_host_tasks() {
        scheduler::finish_host_children(require_libomp().get_current_task(thread));
    }
    result
}

type Closure = Box<dyn FnOnce() + Send>;

/// Runs `work` as a target task with these dependences. libomp may edit the list.
pub fn submit_closure(libomp: &Libomp, dependences: &mut [Dependence], work: Closure) {
    /// # Safety
    /// The shared bytes of `task` must hold a closure, and this must be its only run.
    unsafe extern "C" fn run_closure(_: i32, task: *mut Task) -> i32 {
        // SAFETY: the closure is there, and is read once.
        (unsafe { (*task).shareds.cast::<Closure>().read() })();
        0
    }
    let (thread, count, list) = (libomp.get_thread_id(), dependences.len() as i32, dependences.as_mut_ptr());
    let (mut allocate, mut submit) = (libomp.allocate_target_task, libomp.submit_with_dependences);
    if IS_ACTIVE.load(Relaxed) {
        (allocate, submit) = (allocate_target_task, submit_with_dependences);
    }
    // SAFETY: the task has room for the shared bytes asked for, aligned as a pointer.
    unsafe {
        let task = allocate(null(), thread, TIED, size_of::<Task>(), size_of::<Closure>(), run_closure, -1);
        (*task).shareds.cast::<Closure>().write(work);
        submit(null(), thread, task, count, list, 0, null_mut());
    }
}
