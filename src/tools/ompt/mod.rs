//! OMPT: the device and target callbacks, for a tool that libomp has started. See `docs/profile.md`.

mod device;
mod interface;
mod map_items;
mod region;
mod tracing;

use crate::event::{self, Event};
use interface::{Callbacks, Connection, Lookup, ToolData};
use once_cell::race::OnceBox;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

static CALLBACKS: OnceBox<Callbacks> = OnceBox::new();
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);

/// Connects to libomp's tool, if there is one. Called at each registration, since libomp may arrive with a later one.
pub fn connect_tool() {
    static HAS_LIBOMP: AtomicBool = AtomicBool::new(false);
    static CONNECTION: Connection =
        Connection { initialize: initialize_connection, finalize: finalize_connection, tool_data: 0 };
    if !HAS_LIBOMP.load(SeqCst)
        && let Some(libomp) = crate::runtime::libomp::open_libomp()
        && !HAS_LIBOMP.swap(true, SeqCst)
        && let Some(connect) = interface::find_connect_function(&libomp)
    {
        // SAFETY: the connection is static, and libomp only reads it.
        unsafe { connect(&CONNECTION) };
    }
}

/// # Safety
/// `lookup` must be libomp's.
unsafe extern "C" fn initialize_connection(lookup: Lookup, _: c_int, _: *mut ToolData) -> c_int {
    // SAFETY: libomp is the caller.
    let callbacks = unsafe { Callbacks::new(lookup) };
    if callbacks.as_ref().is_none_or(|callbacks| callbacks.has_callbacks() || callbacks.has_task_callbacks()) {
        crate::runtime::target_tasks::leave_tasks_to_libomp();
    }
    // A tool that has only host callbacks adds no cost to constructs.
    if let Some(callbacks) = callbacks.filter(Callbacks::has_callbacks) {
        CALLBACKS.get_or_init(|| Box::new(callbacks));
        // libomp calls `finalize` only after it has ended the tool, which is too late to tell it of the devices.
        // SAFETY: the handler is a function of a library that is never unloaded.
        unsafe { libc::atexit(finalize_devices) };
        crate::os::fork::register_handler(region::lock_for_fork);
        event::add_listener(handle_event);
    }
    1
}

extern "C" fn finalize_connection(_: *mut ToolData) {
    IS_FINALIZED.store(true, SeqCst);
}

extern "C" fn finalize_devices() {
    if let Some(callbacks) = CALLBACKS.get().filter(|_| !IS_FINALIZED.swap(true, SeqCst)) {
        device::finalize_devices(callbacks);
    }
}

fn handle_event(device: usize, event: &Event) {
    if let Some(callbacks) = CALLBACKS.get().filter(|_| !IS_FINALIZED.load(SeqCst)) {
        device::dispatch_callbacks(callbacks, device, event);
        region::dispatch_callbacks(callbacks, device as c_int, event);
    }
}
