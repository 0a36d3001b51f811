//! `offramp check`: finds mapping bugs in a program that was not built for it. docs/check.md describes the mechanisms.

mod allocations;
mod arena;
mod budget;
mod byte_set;
mod bytes;
mod checker;
mod child;
mod copies;
mod crash;
mod device_memory;
mod dirty;
mod downloads;
mod dwarf;
mod hazards;
mod heap_blocks;
mod hooks;
mod host_dry_run;
mod host_index;
mod host_watch;
mod kernel_dry_run;
mod layout;
mod libomp;
mod object_file;
mod pointers;
mod poison;
mod problem;
mod reachability;
mod redzones;
mod report;
mod scope;
mod sections;
mod shadow;
mod signals;
mod source_lines;
mod state;
mod sync_hooks;
mod table;
mod tasks;
mod variable_filter;
mod watchpoints;

use crate::event::{self, ConstructKind, Event};
use crate::os::fork::{self, AfterFork};
use offramp_formats::finding::{Entry, JOURNAL_VARIABLE};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// Registers the tool if the environment requests it.
pub fn start_tool() {
    let Some(journal) = std::env::var_os(JOURNAL_VARIABLE) else { return };
    let mut report = report::Report::new(journal.into());
    if let Err(cause) = arena::install_allocator() {
        report.append_unique_entry(Entry::Incomplete(format!(
            "overruns are not checked, since no addresses are free: {cause}"
        )));
    }
    checker::lock_checker().state.report = report;
    // The first backtrace loads the unwinder.
    source_lines::capture_backtrace();
    hooks::hook_new_objects();
    signals::set_fault_handler(|fault| match kernel_dry_run::is_in_progress() {
        true => kernel_dry_run::handle_fault(fault),
        false => checker::handle_fault(fault),
    });
    fork::register_handler(lock_for_fork);
    // SAFETY: the handler belongs to a library that is never unloaded.
    unsafe { libc::atexit(finish_report) };
    event::add_listener(handle_event);
    IS_ENABLED.store(true, Relaxed);
}

/// Called after each registration of device code, so that the hooks are in place before its first target task.
pub fn hook_new_objects() {
    if IS_ENABLED.load(Relaxed) && !child::is_child_process() {
        hooks::hook_new_objects();
        sync_hooks::hook_new_objects();
    }
}

fn handle_event(device: usize, event: &Event) {
    if child::is_child_process() {
        if kernel_dry_run::is_in_progress() && !matches!(event, Event::Finished) {
            return;
        }
        child::exit_child();
    }
    match event {
        Event::DeviceStarted | Event::Setup { .. } | Event::AlreadyMapped(_) | Event::Absent { .. } => return,
        Event::ImageLoaded { .. } | Event::Begin { kind: ConstructKind::EnterData, .. } => hook_new_objects(),
        _ => {}
    }
    checker::handle_event(device, event);
}

extern "C" fn finish_report() {
    if child::is_child_process() {
        child::exit_child();
    }
    let state = &mut checker::lock_unwatched().state;
    allocations::report_live_mappings(state);
    state.report.write_totals(state.budgets.count_skipped());
}

fn lock_for_fork() -> AfterFork {
    hooks::IS_FORKING.set(true);
    let (mut checker, host_index) = (checker::lock_checker(), host_index::lock_for_writing());
    Box::new(move |is_child| {
        drop(host_index);
        if is_child {
            checker.reset_in_forked_child();
        }
        hooks::IS_FORKING.set(false);
    })
}
