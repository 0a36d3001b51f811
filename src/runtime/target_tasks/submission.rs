//! Adds the program's tasks to the scheduler, and tells libomp what it has to know of them.

use super::dependences::{DependenceLists, encode_access};
use super::graph::Access;
use super::proxy::{self, Proxy};
use super::scheduler::{self, Awaited, Submission};
use super::task::{TIED, TargetTask};
use super::waits::{self, wait_for_target_tasks};
use crate::abi::Ident;
use crate::os::exit;
use crate::runtime::devices;
use crate::runtime::libomp::{Libomp, Task, TaskEntry, require_libomp};
use std::cell::Cell;

/// Lets a thread's tasks finish when it ends or calls `exit`, before any exit handler shuts a driver down.
struct ExitGuard;

impl Drop for ExitGuard {
    fn drop(&mut self) {
        if scheduler::has_target_tasks() && !super::context::is_running_task() {
            wait_for_target_tasks(require_libomp().get_thread_id(), Awaited::Children);
        }
    }
}

thread_local! {
    static EXIT_GUARD: ExitGuard = const { ExitGuard };
    /// The parent and the token of the last batch that this thread opened in a team of one.
    static LAST_SERIAL_BATCH: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    /// This thread's initial task, once it has created a target task outside any taskgroup.
    static UNBATCHED_PARENT: Cell<usize> = const { Cell::new(0) };
    /// At least the number of taskgroups that this thread's initial task is in.
    static TASKGROUP_DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Whether a new host task of `thread`, the calling thread, may have to wait for a target task that has no proxy.
pub fn may_follow_unbatched_task(thread: i32) -> bool {
    scheduler::has_target_tasks() && UNBATCHED_PARENT.get() == require_libomp().get_current_task(thread)
}

/// Called before a taskgroup begins. The group's target tasks need a proxy inside the group.
pub fn begin_taskgroup() {
    let libomp = require_libomp();
    let thread = libomp.get_thread_id();
    if libomp.is_in_initial_task() {
        TASKGROUP_DEPTH.update(|depth| depth.saturating_add(1));
    }
    if scheduler::has_target_tasks() {
        scheduler::close_batch(libomp.get_current_task(thread));
    }
}

/// Called before the taskgroup of `thread`, the calling thread, ends.
pub fn end_taskgroup(thread: i32) {
    wait_for_target_tasks(thread, Awaited::Taskgroup);
    if require_libomp().is_in_initial_task() {
        TASKGROUP_DEPTH.update(|depth| depth.saturating_sub(1));
    }
}

/// Whether a target task must be complete before its thread goes on.
fn is_undeferred(libomp: &Libomp) -> bool {
    // SAFETY: these routines take nothing.
    unsafe {
        let level = (libomp.get_level)();
        // libomp uses one implicit task for nested parallel regions of one thread. With a proxy, the end of the inner
        // region would wait for the outer one's proxy too, whose release it cannot run.
        let shares_implicit_task = || level > 1 && libomp.is_serial_at(level - 1);
        let is_unsafe_team =
            level > 0 && libomp.is_in_serial_team() && (!libomp.keeps_serial_tasks || shares_implicit_task());
        // libomp crashes on a proxy in a host `teams` construct.
        let is_in_league = (libomp.get_team_count)() > 1
            || (level == 0 && libomp.is_in_explicit_task.is_none_or(|is_explicit| is_explicit() == 0));
        is_unsafe_team || is_in_league || (libomp.is_in_final)() != 0
    }
}

/// What the calls between a host task's allocation and its submission say about it.
#[derive(Clone, Copy)]
pub struct HostTask {
    pub task: *mut Task,
    pub flags: i32,
    pub event: Option<usize>,
}

/// # Safety
/// `thread` must be the calling thread, `task` must be unsubmitted, and libomp must accept the records of `lists`.
pub unsafe fn submit_target_task(thread: i32, task: TargetTask, lists: DependenceLists) {
    let libomp = require_libomp();
    let is_initial_task = libomp.is_in_initial_task();
    if (!is_initial_task && is_undeferred(libomp)) || exit::is_exiting() {
        // SAFETY: libomp accepts the records, and the task runs once, to completion.
        return unsafe {
            waits::wait_for_dependences(&lists.copy_records());
            task.run_entry(libomp);
            task.destroy_task(libomp)
        };
    }
    let mut accesses = lists.decode_accesses();
    // The members of a set exclude each other, which running them in order ensures.
    for access in &mut accesses {
        if let Access::Set(address) = *access {
            *access = Access::Out(address);
        }
    }
    let slot = devices::get_device(task.get_device_number());
    let device = slot.and_then(|slot| slot.get_if_started()).map(|environment| &environment.device);
    let stream_device = device.filter(|device| device.get_streams().is_some()).map(|device| device.number);
    let _ = EXIT_GUARD.try_with(|_| ());
    let (parent, has_hooked_waits) = (libomp.get_current_task(thread), is_initial_task && TASKGROUP_DEPTH.get() == 0);
    if has_hooked_waits {
        UNBATCHED_PARENT.set(parent);
    }
    let submission = Submission { task, parent, has_hooked_waits, accesses: &accesses, stream_device };
    for (id, accesses) in scheduler::submit_target_task(submission, || create_batch_proxy(thread, parent)) {
        proxy::submit_probe(thread, &accesses, scheduler::confirm_task, id);
    }
}

fn create_batch_proxy(thread: i32, parent: usize) -> Proxy {
    if !require_libomp().is_in_serial_team() {
        return Proxy::with_successor(thread);
    }
    // A team of one releases a completed proxy only in a wait, and a program need never wait in libomp.
    let (last_parent, last_token) = LAST_SERIAL_BATCH.get();
    if last_parent == parent && !scheduler::has_children(parent) {
        proxy::wait_for_token(last_token);
    }
    let proxy = Proxy::with_successor(thread);
    LAST_SERIAL_BATCH.set((parent, proxy.token));
    proxy
}

/// `details` is `None` if the allocation of `task` was not seen.
///
/// # Safety
/// `task` must be a host task that `thread`, the calling thread, has allocated and not submitted. `location` must be
/// null or valid.
pub unsafe fn submit_host_task(
    location: *const Ident,
    thread: i32,
    (task, details): (*mut Task, Option<HostTask>),
    lists: DependenceLists,
) -> i32 {
    let libomp = require_libomp();
    let (parent, is_in_serial_team) = (libomp.get_current_task(thread), libomp.is_in_serial_team());
    let (accesses, mut records, token) = (lists.decode_accesses(), lists.copy_records(), task as usize);
    records.push(encode_access(Access::Out(token)));
    if accesses.contains(&Access::AllMemory) {
        // The task will follow the batch's proxy, and later target tasks will follow the task.
        scheduler::close_batch(parent);
    }
    // SAFETY: `task` is unsubmitted, and the records are the program's and a token.
    unsafe {
        if scheduler::has_submitted() && is_in_serial_team && !scheduler::may_have_children(parent) {
            // In a team of one, libomp does not count a task that is created when no sibling is unfinished, and then
            // no wait covers it. It must not be left behind a fulfilled task that libomp has yet to release.
            libomp.wait_for_records(&mut records.clone());
        }
        let event = details.and_then(|details| details.event);
        let predecessors = scheduler::submit_host_task(token, (*task).entry as usize, event, parent, &accesses);
        if !predecessors.is_empty() {
            scheduler::add_gate(&predecessors, Proxy::new(thread, Some(token)));
        }
        // An untied task runs in parts. In a team of one they nest, so the first to return is the last.
        if details.is_some_and(|details| details.flags & TIED != 0 || (event.is_none() && is_in_serial_team)) {
            (*task).entry = run_host_task;
        }
        libomp.submit_with_records(location, thread, task, &mut records)
    }
}

/// # Safety
/// `task` must be a host task whose entry `submit_host_task` replaced.
unsafe extern "C" fn run_host_task(thread: i32, task: *mut Task) -> i32 {
    // SAFETY: the scheduler has kept the task's own entry.
    let result =
        unsafe { std::mem::transmute::<usize, TaskEntry>(scheduler::get_host_entry(task as usize))(thread, task) };
    scheduler::observe_body(task as usize);
    result
}
