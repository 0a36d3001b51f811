//! What a thread does for its target tasks before it waits in libomp.

use super::dependences::DependenceLists;
use super::graph::Access;
use super::proxy::{self, Proxy};
use super::scheduler::{self, Awaited};
use crate::abi::Dependence;
use crate::os::sanitizers::order_with_other_threads;
use crate::runtime::libomp::{self, require_libomp};
use std::ptr::null;

/// Runs and polls the awaited children of the current task of `thread`, the calling thread. On return, either they are
/// complete, or the wait in libomp that follows covers them.
#[inline]
pub fn wait_for_target_tasks(thread: i32, awaited: Awaited) {
    if scheduler::has_target_tasks() {
        help_and_wait(thread, awaited);
    }
    order_with_other_threads();
}

#[inline(never)]
fn help_and_wait(thread: i32, awaited: Awaited) {
    let libomp = require_libomp();
    // SAFETY: `thread` is this thread, which is at a task scheduling point.
    let run_host_task = || _ = unsafe { (libomp.yield_task)(null(), thread, 0) };
    let run_host_task = (!libomp.is_in_serial_team()).then_some(&run_host_task as _);
    let unfinished_ids = scheduler::help_until_complete(libomp.get_current_task(thread), awaited, run_host_task);
    if !unfinished_ids.is_empty() {
        let gate = Proxy::new(thread, None);
        let token = gate.token;
        scheduler::add_gate(&unfinished_ids, gate);
        proxy::wait_for_token(token);
    }
}

/// Waits for the host and target tasks that precede `dependences`.
///
/// # Safety
/// Each of `dependences` must be a record that libomp accepts.
pub unsafe fn wait_for_dependences(dependences: &[Dependence]) {
    if let Some(libomp) = libomp::get_libomp().filter(|_| !dependences.is_empty()) {
        let lists = DependenceLists::from_slice(dependences);
        wait_for_target_tasks(libomp.get_thread_id(), Awaited::Dependences(&lists.decode_accesses()));
        // SAFETY: libomp accepts the records.
        unsafe { libomp.wait_for_records(&mut lists.copy_records()) };
    }
}

/// Called before a routine of GCC's ABI acts on dependences, which libomp then handles without the hooks.
pub fn prepare_unseen_dependences() {
    let libomp = require_libomp();
    let thread = libomp.get_thread_id();
    wait_for_target_tasks(thread, Awaited::Dependences(&[Access::AllMemory]));
    scheduler::forget_history(libomp.get_current_task(thread));
}
