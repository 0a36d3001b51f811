//! Decides which thread runs a ready target task, and notices when its device work is complete.
//!
//! A task that only enqueues runs on the encountering thread. Any other is run by the thread that waits for it, or
//! by a worker. No thread spins for long, so that a process that is bound to one core stays fast.

mod batches;
mod host_tasks;
mod jobs;
mod waiter;
mod worker;

pub use host_tasks::{
    confirm_task, finish_host_children, get_host_entry, observe_body, observe_event, submit_host_task,
};
pub use waiter::{Awaited, help_until_complete};

use super::context::TaskWork;
use super::dependences::Accesses;
use super::graph::{Access, Graph, Placement, TaskId};
use super::proxy::Proxy;
use super::task::TargetTask;
use crate::error::abort_with_error;
use crate::os::fork;
use crate::os::sync::BlockingMutex;
use crate::os::thread::Thread;
use batches::{BatchId, Batches};
use host_tasks::Observation;
use jobs::{InFlight, poll_devices, run_job, wait_for_completing_workers};
use once_cell::sync::Lazy;
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// As many as libomp has hidden helper threads.
const MAX_WORKERS: usize = 8;
/// The most tasks on GPUs at once. One that holds mappings counts [`MAPPING_WEIGHT`] times.
const MAX_IN_FLIGHT: usize = 1024;
const MAPPING_WEIGHT: usize = 16;
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long a thread polls before it starts to sleep between polls.
const SPIN_TIMEOUT: Duration = Duration::from_micros(500);
/// A thread that waits this soon after a submission has no work of its own to overlap with the task.
const MAX_SUBMISSION_GAP: Duration = Duration::from_micros(20);
/// With this many unfinished tasks, a thread that submits to the CPU device pauses.
const MAX_BACKLOG: usize = 512;
/// It goes on once the workers finish fewer than [`MIN_BACKLOG_PROGRESS`] tasks in this time.
const BACKLOG_POLL_INTERVAL: Duration = Duration::from_micros(50);
const MIN_BACKLOG_PROGRESS: usize = 4;

struct Job {
    task: TargetTask,
    /// `None` for a task that only the hooks wait for.
    batch: Option<BatchId>,
    work: Arc<TaskWork>,
    placement: Placement,
    /// Its entry function is known to call a construct. A host version must not run inside a waiting thread's team.
    is_offloading: bool,
}

#[derive(Default)]
struct State {
    graph: Graph<Job>,
    batches: Batches,
    /// The unfinished target tasks, and those of them that are in no batch.
    target_count: usize,
    unbatched_count: usize,
    gates: FxHashMap<TaskId, Proxy>,
    /// By address, the entry functions that offloaded when they last ran, and whether that was quick.
    offloading_entries: FxHashMap<usize, bool>,
    /// By the address of libomp's task: the host tasks that report to the graph when libomp runs them.
    observed_tasks: FxHashMap<usize, Observation>,
    /// By the event of an observed host task with `detach`: the task's address.
    observed_events: FxHashMap<usize, usize>,
    in_flight: Vec<InFlight>,
    in_flight_weight: usize,
    is_polling: bool,
    /// Added to [`MAX_BACKLOG`], so that a queue of slow tasks causes a pause only each time it doubles.
    stalled_count: usize,
    worker_count: usize,
    idle_worker_count: usize,
    /// The workers that are completing proxies.
    completing_worker_count: usize,
    /// A worker will look for work within a tick, or is starting.
    has_ticking_worker: bool,
    /// The threads that wait for tasks.
    helper_count: usize,
    /// Those of them that are not running one.
    waiter_count: usize,
    sleeping_waiter_count: usize,
    /// The program tends to wait right after it submits, so new tasks are left to the waiting thread for a tick.
    prefers_waiter: bool,
    /// Waking a worker for each task would only switch threads, so new tasks are left for a tick.
    is_single_core: bool,
    last_submission: Option<Instant>,
}

static STATE: Lazy<BlockingMutex<State>> = Lazy::new(|| {
    fork::register_handler(lock_for_fork);
    BlockingMutex::default()
});
static WORK_AVAILABLE: Condvar = Condvar::new();
static PROGRESS: Condvar = Condvar::new();
/// Rises with each change of the state, for threads that spin without its lock.
static CHANGE_COUNT: AtomicUsize = AtomicUsize::new(0);
static HAS_SUBMITTED: AtomicBool = AtomicBool::new(false);
// These let a wait in libomp skip the lock when the graph cannot concern it.
static HAS_TARGET_TASKS: AtomicBool = AtomicBool::new(false);
static HAS_HOST_TASKS: AtomicBool = AtomicBool::new(false);

type Guard = MutexGuard<'static, State>;

#[inline]
fn lock_state() -> Guard {
    STATE.spin_and_lock()
}

/// A child has neither its parent's workers nor, in libomp, its parent's tasks.
fn lock_for_fork() -> fork::AfterFork {
    let mut state = lock_state();
    Box::new(move |in_child| {
        if in_child {
            std::mem::forget(std::mem::take(&mut *state));
            HAS_TARGET_TASKS.store(false, Relaxed);
        }
    })
}

/// Whether the process has ever had a target task here.
#[inline]
pub fn has_submitted() -> bool {
    HAS_SUBMITTED.load(Relaxed)
}

/// Whether a target task or its proxy may be unfinished.
#[inline]
pub fn has_target_tasks() -> bool {
    HAS_TARGET_TASKS.load(Acquire)
}

/// Whether the graph may hold a host task.
#[inline]
pub fn has_host_tasks() -> bool {
    HAS_HOST_TASKS.load(Relaxed)
}

/// After the loader has added an object, whose functions may have the addresses of an unloaded one's.
pub fn forget_entries() {
    lock_state().offloading_entries.clear();
}

pub fn assume_unseen_tasks() {
    lock_state().graph.has_unseen_tasks = true;
}

pub fn forget_history(parent: usize) {
    lock_state().graph.forget_history(parent);
}

pub struct Submission<'a> {
    pub task: TargetTask,
    pub parent: usize,
    /// Every wait for it has a hook, so libomp needs no proxy.
    pub has_hooked_waits: bool,
    pub accesses: &'a [Access],
    /// The number of its device, if that can run it without a host thread.
    pub stream_device: Option<usize>,
}

/// Adds a target task, and starts it if it can. `create_proxy` is called if the task opens a batch.
///
/// libomp is to call [`confirm_task`] with each returned ID once the accesses beside it are free, since the end of a
/// host task cannot always be observed: it may be untied or cancelled.
pub fn submit_target_task(submission: Submission, create_proxy: impl FnOnce() -> Proxy) -> Vec<(TaskId, Accesses)> {
    let Submission { task, parent, has_hooked_waits, accesses, stream_device } = submission;
    let (work, now, mut state) = (Arc::<TaskWork>::default(), Instant::now(), lock_state());
    let mut batch = state.batches.join_batch(parent);
    if batch.is_none() && (!has_hooked_waits || state.graph.has_unseen_tasks) {
        drop(state);
        let proxy = create_proxy();
        state = lock_state();
        batch = Some(state.batches.open_batch(parent, proxy));
    }
    if state.target_count == 0 {
        HAS_SUBMITTED.store(true, Relaxed);
        HAS_TARGET_TASKS.store(true, Relaxed);
    }
    state.target_count += 1;
    state.unbatched_count += usize::from(batch.is_none());
    let is_quick = state.offloading_entries.get(&task.get_entry_address()).copied();
    let placement = stream_device.filter(|_| is_quick.is_some()).map_or(Placement::Blocking, Placement::Stream);
    let job = Job { task, batch, work, placement, is_offloading: is_quick.is_some() };
    let unseen_accesses: Accesses = state.graph.iter_unseen_accesses(parent, accesses).collect();
    let id = state.graph.add_target_task(parent, accesses, placement, job);
    let mut probes = Vec::from_iter((!unseen_accesses.is_empty()).then_some((id, unseen_accesses)));
    if has_host_tasks() {
        let tokens = state.graph.take_host_tokens(id).into_iter();
        probes.extend(tokens.map(|(host_id, token)| (host_id, [Access::In(token)].into())));
    }

    let has_downloads = |&other: &TaskId| state.graph.get_payload(other).is_some_and(|job| job.work.has_downloads());
    if placement != Placement::Blocking
        && is_quick == Some(true)
        && state.graph.ready.back() == Some(&id)
        && state.in_flight_weight < MAX_IN_FLIGHT
        && !state.graph.get_predecessors(id).iter().any(has_downloads)
    {
        state.graph.ready.pop_back();
        state = run_job(state, id);
    }
    state.last_submission = Some(if placement == Placement::Blocking { now } else { Instant::now() });
    let is_urgent = !(state.prefers_waiter || state.is_single_core) || stream_device.is_some();
    let has_backlog = stream_device.is_none() && state.graph.count_tasks() >= state.stalled_count + MAX_BACKLOG;
    request_worker(state, is_urgent || has_backlog);
    if has_backlog && probes.is_empty() {
        wait_for_backlog();
    }
    probes
}

/// Lets the workers catch up for as long as they finish tasks quickly. A long queue would not fit the cache, and running
/// the tasks here could block this thread in a kernel that waits for it.
#[cold]
fn wait_for_backlog() {
    let mut state = lock_state();
    state.prefers_waiter = false;
    loop {
        let count = state.graph.count_tasks();
        drop(state);
        let start = Instant::now();
        while start.elapsed() < BACKLOG_POLL_INTERVAL {
            std::thread::yield_now();
        }
        state = lock_state();
        let remaining_count = state.graph.count_tasks();
        if remaining_count + MIN_BACKLOG_PROGRESS > count || remaining_count < MAX_BACKLOG / 8 {
            state.stalled_count = remaining_count * 2;
            return;
        }
    }
}

/// Completes `proxy` once the tasks `predecessors` are complete.
pub fn add_gate(predecessors: &[TaskId], proxy: Proxy) {
    let mut state = lock_state();
    let Some(id) = state.graph.add_gate(predecessors) else {
        drop(state);
        return proxy.complete_proxy();
    };
    state.gates.insert(id, proxy);
}

/// Makes the next target task of `parent` get a new proxy.
pub fn close_batch(parent: usize) {
    lock_state().batches.close_batch(parent);
}

/// Whether `parent` has an unfinished child in the graph.
pub fn has_children(parent: usize) -> bool {
    wait_for_completing_workers(lock_state()).graph.count_children(parent) != Default::default()
}

/// As [`has_children`], but true if the graph may not have seen them all.
pub fn may_have_children(parent: usize) -> bool {
    let has_unseen_tasks = lock_state().graph.has_unseen_tasks;
    has_unseen_tasks || has_children(parent)
}

impl State {
    /// Removes the first ready task that `is_eligible` accepts and that may start now.
    fn take_ready(&mut self, is_eligible: impl Fn(TaskId, &Job) -> bool) -> Option<TaskId> {
        /// Bounds the search, since a waiting thread repeats it. The workers take what it misses.
        const MAX_SEARCH_LENGTH: usize = 64;
        let has_room = self.in_flight_weight < MAX_IN_FLIGHT;
        let index = self.graph.ready.iter().take(MAX_SEARCH_LENGTH).position(|&id| {
            let job = self.graph.get_payload(id).expect("a ready task is unfinished");
            (has_room || job.placement == Placement::Blocking) && is_eligible(id, job)
        })?;
        self.graph.ready.remove(index)
    }

    fn has_work(&self) -> bool {
        !(self.graph.ready.is_empty() && self.in_flight.is_empty())
    }

    fn notify_change(&self) {
        CHANGE_COUNT.fetch_add(1, Relaxed);
        if self.sleeping_waiter_count > 0 {
            PROGRESS.notify_all();
        }
    }
}

/// Makes sure that a worker will see the pending work: at once if it `is_urgent` and ready, or else within a tick.
fn request_worker(mut state: Guard, is_urgent: bool) {
    state.notify_change();
    let is_urgent = is_urgent && !state.graph.ready.is_empty();
    if !state.has_work() || (state.has_ticking_worker && !is_urgent) {
        return;
    }
    if state.idle_worker_count > 0 {
        state.has_ticking_worker = true;
        drop(state);
        WORK_AVAILABLE.notify_one();
    } else if state.worker_count < MAX_WORKERS && !state.has_ticking_worker {
        (state.worker_count, state.has_ticking_worker) = (state.worker_count + 1, true);
        drop(state);
        if let Err(error) = Thread::spawn(c"offramp-task", worker::run_worker) {
            abort_with_error(&error.add_context("running a target task"));
        }
    }
}

/// Yields the processor until the state changes, for at most `timeout`.
fn spin_briefly(state: Guard, timeout: Duration) -> Guard {
    let (start, change_count) = (Instant::now(), CHANGE_COUNT.load(Relaxed));
    drop(state);
    std::thread::yield_now();
    while CHANGE_COUNT.load(Relaxed) == change_count && start.elapsed() < timeout {
        std::thread::yield_now();
    }
    lock_state()
}

fn sleep_on(condition: &Condvar, state: Guard, timeout: Option<Duration>) -> Guard {
    match timeout {
        Some(timeout) => condition.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner).0,
        None => condition.wait(state).unwrap_or_else(PoisonError::into_inner),
    }
}
