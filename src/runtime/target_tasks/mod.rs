//! Runs target tasks (`nowait`) in place of libomp's hidden helper threads.
//!
//! [`graph`] follows the dependences of host and target tasks. A task on a GPU starts as soon as its predecessors are
//! enqueued, and is ordered after them on the device. libomp never sees a target task. Where it may have to wait for
//! some, it gets a [`proxy`]: one for a whole batch of them, and one for each host task or wait that depends on any.

mod context;
mod dependences;
mod graph;
mod hooks;
mod proxy;
mod scheduler;
mod submission;
mod task;
mod waits;

pub use context::{RunningTask, take_running_task};
pub use hooks::{intercept_task_calls, leave_tasks_to_libomp, submit_closure};
pub use waits::wait_for_dependences;
