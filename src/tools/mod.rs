//! Listeners of the event stream.

mod allocations;
mod caller;
pub mod check;
mod copies;
mod fortran;
pub mod info;
pub mod inspect;
pub mod ompt;
mod output_file;
pub mod profile;
mod ranges;
mod readback;
pub mod record;
mod sanitizers;
mod tune;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Starts the tools that the environment enables. Called at each registration.
pub fn start_tools() {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if !STARTED.swap(true, Relaxed) {
        info::set_flags(crate::config::get_config().info_flags);
        check::start_tool();
        sanitizers::connect_sanitizers();
        profile::start_profiler();
        record::start_recorder();
        tune::start_tuning();
        ranges::start_ranges();
    }
    ompt::connect_tool();
}
