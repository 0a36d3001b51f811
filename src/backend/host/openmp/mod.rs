//! Gives each CPU kernel the OpenMP state of a device: it starts as thread 0 of 1 in team 0 of 1, at level 0 and with the
//! device's ICVs, and its tasks finish before it does, whatever the launching thread is doing on the host.
//!
//! Kernels use the program's libomp. [`bindings`] binds their imports to routines that set the context up ([`frame`]).

mod bindings;
mod constructs;
pub mod fortran;
mod frame;
mod icvs;
mod libomp;
mod roots;
mod threads;

pub use bindings::{Bindings, DEVICE_COUNT};
pub use constructs::{get_forked_sizes, reset_forked_sizes};
pub use frame::run_as_initial_task;
pub use libomp::open_libomp;

/// Sets `nteams-var` and `teams-thread-limit-var` on every CPU device. A value of 0 leaves its ICV as it is.
pub fn set_team_sizes(team_count: u32, thread_limit: u32) {
    for icvs in &bindings::DEVICE_ICVS {
        icvs.set_team_count(team_count.try_into().unwrap_or(i32::MAX));
        icvs.set_teams_thread_limit(thread_limit.try_into().unwrap_or(i32::MAX));
    }
}
