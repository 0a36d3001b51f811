//! What a thread does for its own tasks before it waits for them in libomp.

use super::{Job, MAX_IN_FLIGHT, MAX_POLL_INTERVAL, MAX_SUBMISSION_GAP, MAX_WORKERS, PROGRESS, SPIN_TIMEOUT};
use super::{lock_state, poll_devices, request_worker, run_job, sleep_on, spin_briefly, wait_for_completing_workers};
use crate::runtime::target_tasks::graph::{Access, Graph, TaskId, TaskIds};
use rustc_hash::FxHashSet;
use std::time::{Duration, Instant};

/// What a thread is about to wait for in libomp.
pub enum Awaited<'a> {
    Children,
    /// The children in the innermost taskgroup.
    Taskgroup,
    Dependences(&'a [Access]),
}

/// Runs and polls the awaited target tasks of `parent` until they are complete, or until progress may need this thread
/// to run host tasks. `run_host_task` does that once; it is `None` in a team of one, where libomp has no such call.
/// Returns the awaited tasks that may be unfinished and that the wait in libomp does not cover.
pub fn help_until_complete(parent: usize, awaited: Awaited, run_host_task: Option<&dyn Fn()>) -> TaskIds {
    let mut state = lock_state();
    let target_count = state.graph.count_children(parent).target;
    if target_count == 0 {
        drop(wait_for_completing_workers(state));
        return TaskIds::new();
    }
    if matches!(awaited, Awaited::Taskgroup) && state.batches.close_batch(parent) < target_count {
        // Some children may be outside the group, and must not delay its end.
        state.prefers_waiter = false;
        request_worker(state, true);
        return TaskIds::new();
    }
    let mut last_progress = Instant::now();
    state.prefers_waiter = state.last_submission.is_some_and(|time| last_progress - time < MAX_SUBMISSION_GAP);
    let awaited_ids: Option<TaskIds> = match awaited {
        Awaited::Children | Awaited::Taskgroup => None,
        Awaited::Dependences(accesses) => Some(state.graph.find_predecessors(parent, accesses)),
    };
    let ancestors = awaited_ids.as_deref().map(|ids| collect_ancestors(&state.graph, ids));
    state.helper_count += 1;
    loop {
        let graph = &state.graph;
        let counts = graph.count_children(parent);
        if counts.target == 0 || awaited_ids.as_ref().is_some_and(|ids| !ids.iter().any(|&id| graph.contains_task(id)))
        {
            break;
        }
        let mut own_ids =
            graph.ready.iter().take(MAX_WORKERS * 8).copied().filter(|&id| graph.get_parent(id) == parent);
        let own_id = own_ids.find(|id| ancestors.as_ref().is_none_or(|ancestors| ancestors.contains(id)));
        if let Some(id) = own_id.and_then(|own_id| state.take_ready(|id, job| id == own_id && job.is_offloading)) {
            state = run_job(state, id);
            last_progress = Instant::now();
            continue;
        }
        if own_id.is_some() && state.in_flight_weight < MAX_IN_FLIGHT {
            request_worker(state, true);
            state = lock_state();
        }
        let needs_libomp = counts.host > 0 || state.graph.unconfirmed_count > 0;
        if run_host_task.map_or(needs_libomp, |_| state.in_flight_weight == 0) {
            state.prefers_waiter = false;
            break;
        }
        state.waiter_count += 1;
        let has_progress;
        (state, has_progress) = poll_devices(state);
        let (idle_time, is_in_flight) = (last_progress.elapsed(), state.in_flight_weight > 0);
        if has_progress {
            last_progress = Instant::now();
        } else if is_in_flight && idle_time < SPIN_TIMEOUT {
            if state.worker_count > state.idle_worker_count {
                state = spin_briefly(state, Duration::ZERO);
            }
        } else if idle_time < MAX_SUBMISSION_GAP {
            state = spin_briefly(state, MAX_SUBMISSION_GAP);
        } else {
            // The timeout also covers a change that came while the lock was released above.
            let timeout = if is_in_flight { (idle_time / 32).min(MAX_POLL_INTERVAL) } else { MAX_POLL_INTERVAL };
            state.sleeping_waiter_count += 1;
            state = sleep_on(&PROGRESS, state, Some(timeout));
            state.sleeping_waiter_count -= 1;
        }
        state.waiter_count -= 1;
        if let Some(run_host_task) = run_host_task {
            drop(state);
            run_host_task();
            state = lock_state();
        }
    }
    state.helper_count -= 1;
    let mut unfinished_ids = match awaited {
        Awaited::Children if state.unbatched_count > 0 && state.graph.count_children(parent).target > 0 => {
            state.graph.list_children(parent)
        }
        _ => awaited_ids.unwrap_or_default(),
    };
    unfinished_ids.retain(|id| state.graph.get_payload(*id).is_some());
    request_worker(wait_for_completing_workers(state), true);
    unfinished_ids
}

/// The unfinished tasks among `ids` and their direct and indirect predecessors.
fn collect_ancestors(graph: &Graph<Job>, ids: &[TaskId]) -> FxHashSet<TaskId> {
    let (mut ancestors, mut pending) = (FxHashSet::default(), ids.to_vec());
    while let Some(id) = pending.pop() {
        if ancestors.insert(id) {
            pending.extend(graph.get_predecessors(id));
        }
    }
    ancestors
}
