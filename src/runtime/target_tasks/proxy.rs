//! Empty libomp tasks, through which libomp waits for target tasks and reports on host tasks.
//!
//! They depend on *tokens*: addresses in libomp's tasks, which no dependence of the program has.

use super::dependences::encode_access;
use super::graph::{Access, TaskId};
use super::task::{ALWAYS_COUNTED, DETACHABLE, HAS_DESTRUCTOR};
use crate::runtime::libomp::{Task, require_libomp};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::ptr::null;

/// A detached task that is unfinished until [`Proxy::complete_proxy`].
pub struct Proxy {
    event: *mut c_void,
    /// It has an `inout` dependence on this token.
    pub token: usize,
}

// SAFETY: OpenMP lets any thread fulfill an event.
unsafe impl Send for Proxy {}

extern "C" fn run_empty_body(_: i32, _: *mut Task) -> i32 {
    0
}

/// The task is untied, since libomp gives a fulfilled task to any thread of the team, whose queue a tied task of another
/// parent would block.
fn allocate_empty_task(thread: i32, flags: i32, shared_size: usize) -> *mut Task {
    // SAFETY: the location is optional, and the size is that of a task without private variables.
    unsafe { (require_libomp().allocate_task)(null(), thread, flags, size_of::<Task>(), shared_size, run_empty_body) }
}

/// # Safety
/// `task` must be one that `thread`, the calling thread, has allocated and not submitted.
unsafe fn submit_empty_task(thread: i32, task: *mut Task, accesses: &[Access]) {
    let mut records: SmallVec<_, 8> = accesses.iter().copied().map(encode_access).collect();
    // SAFETY: `task` is unsubmitted, and the records are valid.
    unsafe { require_libomp().submit_with_records(null(), thread, task, &mut records) };
}

impl Proxy {
    /// Adds a child to the current task of `thread`, the calling thread. Without a `token` it gets one of its own.
    pub fn new(thread: i32, token: Option<usize>) -> Self {
        let task = allocate_empty_task(thread, DETACHABLE, 0);
        // A host task's token is its address, which libomp may have reused for this task.
        let token = token.unwrap_or(task as usize + 1);
        // SAFETY: the task is detachable and unsubmitted.
        unsafe {
            let event = (require_libomp().allow_completion_event)(null(), thread, task);
            submit_empty_task(thread, task, &[Access::Out(token)]);
            Self { event, token }
        }
    }

    /// If a thread outside the team completes a proxy, libomp queues its release but no longer counts it. A wait could
    /// then end with the release still queued, which leaks the task or crashes. An empty successor holds each wait
    /// until the release has run.
    pub fn with_successor(thread: i32) -> Self {
        let proxy = Self::new(thread, None);
        // SAFETY: the task is unsubmitted.
        unsafe { submit_empty_task(thread, allocate_empty_task(thread, 0, 0), &[Access::In(proxy.token)]) };
        proxy
    }

    /// libomp may run the host tasks that follow inside this call.
    pub fn complete_proxy(self) {
        // SAFETY: `self` is consumed, so the event is fulfilled once.
        unsafe { (require_libomp().fulfill_event)(self.event) }
    }
}

/// Waits for the proxy with `token`, and runs host tasks meanwhile.
pub fn wait_for_token(token: usize) {
    // SAFETY: the record is valid.
    unsafe { require_libomp().wait_for_records(&mut [encode_access(Access::In(token))]) };
}

/// Has libomp call `report` with `id` once the host tasks that precede `accesses` are complete.
pub fn submit_probe(thread: i32, accesses: &[Access], report: fn(TaskId), id: TaskId) {
    /// Unlike a body, a destructor runs even if the taskgroup is cancelled.
    ///
    /// # Safety
    /// `task` must be one that `submit_probe` has filled in.
    unsafe extern "C" fn run_report(_: i32, task: *mut Task) -> i32 {
        // SAFETY: the shared bytes hold the pair.
        let (report, id) = unsafe { (*task).shareds.cast::<(fn(TaskId), TaskId)>().read() };
        report(id);
        0
    }
    let task = allocate_empty_task(thread, HAS_DESTRUCTOR | ALWAYS_COUNTED, size_of_val(&(report, id)));
    // SAFETY: the task is unsubmitted, and has room for the shared bytes, aligned as a pointer.
    unsafe {
        (*task).destructor = Some(run_report);
        (*task).shareds.cast::<(fn(TaskId), TaskId)>().write((report, id));
        submit_empty_task(thread, task, accesses);
    }
}
