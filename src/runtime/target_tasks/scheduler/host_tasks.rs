//! Follows the host tasks that have dependences, so that the target tasks after them start as soon as they end.

use super::{HAS_HOST_TASKS, State, lock_state, request_worker};
use crate::runtime::target_tasks::graph::{Access, TaskId, TaskIds};
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::Relaxed;

pub(super) struct Observation {
    id: TaskId,
    /// A host task's own entry function.
    entry: usize,
    /// The end of its body, and the fulfillment of its event if it has one.
    pending_count: u8,
}

/// Adds a host task that has dependences, and returns the target tasks that it follows. `entry` is what
/// [`get_host_entry`] is to return for it.
pub fn submit_host_task(
    address: usize,
    entry: usize,
    event: Option<usize>,
    parent: usize,
    accesses: &[Access],
) -> TaskIds {
    let mut state = lock_state();
    let predecessors = state.graph.find_target_predecessors(parent, accesses);
    let id = state.graph.add_host_task(parent, accesses, address);
    state.observe_task(address, Observation { id, entry, pending_count: 1 + u8::from(event.is_some()) });
    state.observed_events.extend(event.map(|event| (event, address)));
    HAS_HOST_TASKS.store(true, Relaxed);
    request_worker(state, true);
    predecessors
}

pub fn confirm_task(id: TaskId) {
    let mut state = lock_state();
    state.graph.confirm_task(id);
    request_worker(state, true);
}

pub fn get_host_entry(address: usize) -> usize {
    lock_state().observed_tasks[&address].entry
}

/// Called when the body of an observed host task returns.
pub fn observe_body(address: usize) {
    let mut state = lock_state();
    state.advance_observation(address);
    request_worker(state, true);
}

/// Called before the program fulfills `event`.
pub fn observe_event(event: usize) {
    let mut state = lock_state();
    if let Some(address) = state.observed_events.remove(&event) {
        state.advance_observation(address);
        request_worker(state, true);
    }
}

/// Called after libomp's `taskwait`.
pub fn finish_host_children(parent: usize) {
    let graph = &mut lock_state().graph;
    graph.finish_host_children(parent);
    HAS_HOST_TASKS.store(!graph.is_empty(), Relaxed);
}

impl State {
    fn observe_task(&mut self, address: usize, observation: Observation) {
        // libomp has reused the memory of a host task whose end could not be observed.
        if let Some(earlier) = self.observed_tasks.insert(address, observation) {
            self.graph.finish_host_task(earlier.id);
        }
    }

    fn advance_observation(&mut self, address: usize) {
        let Entry::Occupied(mut observation) = self.observed_tasks.entry(address) else { return };
        observation.get_mut().pending_count -= 1;
        if observation.get().pending_count == 0 {
            self.graph.finish_host_task(observation.remove().id);
        }
    }
}
