//! The threads that run and poll the tasks that nobody waits for.

use super::{Job, MAX_POLL_INTERVAL, MAX_SUBMISSION_GAP, SPIN_TIMEOUT, WORK_AVAILABLE};
use super::{lock_state, poll_devices, run_job, sleep_on, spin_briefly};
use crate::os::thread;
use crate::runtime::target_tasks::graph::Placement;
use std::time::{Duration, Instant};

/// How often a worker looks for work that nobody woke it for.
const TICK: Duration = Duration::from_micros(100);
/// How long after the last task a worker goes on ticking, which saves waking it.
const TICK_TIMEOUT: Duration = Duration::from_millis(5);

pub fn run_worker() {
    let may_spin = thread::count_allowed_processors() > 1;
    let mut state = lock_state();
    state.is_single_core = !may_spin;
    // Tasks below `first_new_id` have been left to a waiting thread for long enough.
    let (mut is_ticking, mut first_new_id, mut last_progress, mut seen_id) = (true, 0, Instant::now(), 0);
    loop {
        let is_eager = !state.prefers_waiter;
        let is_eligible =
            |id, job: &Job| is_eager || id < first_new_id || job.placement != Placement::Blocking || !job.is_offloading;
        if let Some(id) = state.take_ready(is_eligible) {
            state.has_ticking_worker &= !std::mem::take(&mut is_ticking);
            state.prefers_waiter &= state.helper_count > 0;
            state = run_job(state, id);
            (first_new_id, last_progress) = (state.graph.next_id, Instant::now());
            continue;
        }
        if state.waiter_count == 0 {
            let has_progress;
            (state, has_progress) = poll_devices(state);
            if has_progress {
                (first_new_id, last_progress) = (state.graph.next_id, Instant::now());
                continue;
            }
        }
        if std::mem::replace(&mut seen_id, state.graph.next_id) != seen_id {
            last_progress = Instant::now();
        }
        let (idle_time, is_in_flight) = (last_progress.elapsed(), state.in_flight_weight > 0);
        if is_ticking || !state.has_ticking_worker {
            is_ticking = state.has_work() || is_in_flight || idle_time < TICK_TIMEOUT;
            state.has_ticking_worker = is_ticking;
        }
        let is_submitting = state.last_submission.is_some_and(|time| time.elapsed() < MAX_SUBMISSION_GAP);
        let is_needed_soon = if is_in_flight { !is_submitting } else { is_eager };
        if is_ticking && may_spin && is_needed_soon && state.waiter_count == 0 && idle_time < SPIN_TIMEOUT {
            state = spin_briefly(state, MAX_SUBMISSION_GAP / 4);
        } else {
            let timeout = is_ticking.then(|| (idle_time / 16).clamp(TICK, MAX_POLL_INTERVAL));
            let next_id = state.graph.next_id;
            state.idle_worker_count += 1;
            state = sleep_on(&WORK_AVAILABLE, state, timeout);
            state.idle_worker_count -= 1;
            (is_ticking, first_new_id) = (true, next_id);
        }
    }
}
