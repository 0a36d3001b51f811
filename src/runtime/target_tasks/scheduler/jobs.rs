//! Runs a ready target task, polls its device work, and tells libomp when it is complete.

use super::{Guard, HAS_TARGET_TASKS, Job, MAPPING_WEIGHT, State, lock_state, request_worker, spin_briefly};
use crate::error::abort_with_error;
use crate::os::thread;
use crate::runtime::libomp::require_libomp;
use crate::runtime::target_tasks::context::{self, TaskWork};
use crate::runtime::target_tasks::graph::TaskId;
use crate::runtime::target_tasks::proxy::Proxy;
use crate::runtime::target_tasks::task::TargetTask;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

/// An entry function that takes longer, such as one that stages a large copy, is left to the workers.
const MAX_INLINE_DURATION: Duration = Duration::from_micros(100);

pub(super) struct InFlight {
    id: TaskId,
    task: TargetTask,
    work: Arc<TaskWork>,
    weight: usize,
}

pub(super) fn run_job(state: Guard, id: TaskId) -> Guard {
    let graph = &state.graph;
    let job = graph.get_payload(id).expect("a ready task is unfinished");
    let predecessors =
        graph.get_predecessors(id).iter().filter_map(|&other| Some(graph.get_payload(other)?.work.clone()));
    let (task, work, predecessors) = (job.task, job.work.clone(), predecessors.collect());
    // Others must look after the remaining work meanwhile.
    let is_urgent = !state.prefers_waiter;
    request_worker(state, is_urgent);

    let (start, entry) = (Instant::now(), task.get_entry_address());
    // SAFETY: the task has left the ready list, which it enters once.
    let outcome = context::run_task(work.clone(), predecessors, || unsafe { task.run_entry(require_libomp()) });
    let is_quick = start.elapsed() < MAX_INLINE_DURATION;
    if outcome.enqueued_on.is_none() {
        // SAFETY: the task has run and left no work, and the graph does not use it again.
        unsafe { task.destroy_task(require_libomp()) };
    }

    let mut state = lock_state();
    if outcome.has_offloaded {
        state.offloading_entries.insert(entry, is_quick);
    } else {
        state.offloading_entries.remove(&entry);
    }
    if let Some(device) = outcome.enqueued_on {
        let weight = if outcome.holds_mappings { MAPPING_WEIGHT } else { 1 };
        state.in_flight.push(InFlight { id, task, work, weight });
        state.in_flight_weight += weight;
        state.graph.mark_enqueued(id, device.number);
    } else {
        state.graph.finish_work(id);
    }
    complete_tasks(state)
}

/// Tells libomp about the batches and gates that are complete.
fn complete_tasks(mut state: Guard) -> Guard {
    state.notify_change();
    let State { graph, batches, gates, target_count, unbatched_count, .. } = &mut *state;
    let mut proxies: SmallVec<_, 4> = graph.completed_gates.drain(..).filter_map(|id| gates.remove(&id)).collect();
    for Job { batch, .. } in graph.completed.drain(..) {
        *target_count -= 1;
        *unbatched_count -= usize::from(batch.is_none());
        proxies.extend(batch.and_then(|batch| batches.finish_task(batch)));
    }
    if !proxies.is_empty() {
        let worker_count = usize::from(thread::is_background_thread());
        state.completing_worker_count += worker_count;
        // libomp may run the host tasks that follow, inside the call that completes a proxy.
        request_worker(state, false);
        proxies.into_iter().for_each(Proxy::complete_proxy);
        state = lock_state();
        state.completing_worker_count -= worker_count;
    }
    if state.target_count == 0 && state.completing_worker_count == 0 {
        // A wait that skips the lock must see what the tasks wrote.
        HAS_TARGET_TASKS.store(false, Release);
        state.stalled_count = 0;
    }
    state
}

/// Call this before a wait in libomp, which would spin while a worker that shares the core has yet to end it.
pub(super) fn wait_for_completing_workers(mut state: Guard) -> Guard {
    while state.completing_worker_count > 0 {
        state = spin_briefly(state, Duration::ZERO);
    }
    state
}

/// Asks the devices once about the tasks in flight. Returns whether any is complete.
pub(super) fn poll_devices(mut state: Guard) -> (Guard, bool) {
    if state.is_polling || state.in_flight.is_empty() {
        return (state, false);
    }
    state.is_polling = true;
    let mut in_flight = std::mem::take(&mut state.in_flight);
    drop(state);
    let mut busy_streams = SmallVec::new();
    let is_complete = |task: &mut InFlight| {
        task.work.query_completion(&mut busy_streams).unwrap_or_else(|error| abort_with_error(&error))
    };
    let finished: SmallVec<_, 8> = in_flight.extract_if(.., is_complete).collect();
    // SAFETY: their device work is over, and the graph does not use them again.
    finished.iter().for_each(|in_flight| unsafe { in_flight.task.destroy_task(require_libomp()) });
    let mut state = lock_state();
    in_flight.append(&mut state.in_flight);
    (state.in_flight, state.is_polling) = (in_flight, false);
    if finished.is_empty() {
        return (state, false);
    }
    for task in finished {
        state.in_flight_weight -= task.weight;
        state.graph.finish_work(task.id);
    }
    (complete_tasks(state), true)
}
