//! Hooks in libomp's own imports, which tell the CPU device when libomp starts a thread or is paused.

use super::libomp::{Libomp, get_libomp};
use super::{frame, roots};
use crate::os::{imports, thread};
use std::ffi::{c_int, c_void};

pub fn install_hooks(libomp: &Libomp) {
    let find_replacement = |name: &[u8]| match name {
        b"pthread_create" => Some(create_thread as *const () as usize),
        b"__kmpc_pause_resource" => Some(pause_resource as *const () as usize),
        _ => None,
    };
    // SAFETY: libomp is loaded, and the replacements have the signatures of the originals.
    unsafe { imports::rebind_object(libomp.fork_call, find_replacement) };
}

/// The program does not know of the threads that libomp starts for a kernel, so they are background threads.
///
/// # Safety
/// The arguments must be valid for `pthread_create`.
unsafe extern "C" fn create_thread(
    handle: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    start: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are valid for `pthread_create`.
    unsafe {
        if frame::get_current_frame().is_some() || thread::is_background_thread() {
            thread::create_background_thread(handle, attributes, move || start(argument))
        } else {
            libc::pthread_create(handle, attributes, start, argument)
        }
    }
}

/// A hard pause shuts libomp down only if the caller's root is the last, and otherwise leaves the caller without one. The
/// program cannot know of the spare roots, so with those the pause is soft: the threads sleep.
extern "C" fn pause_resource(kind: c_int) -> c_int {
    const SOFT: c_int = 1;
    const HARD: c_int = 2;
    // SAFETY: the routine checks its argument.
    unsafe { (get_libomp().pause_resource)(if kind == HARD && roots::has_spare_roots() { SOFT } else { kind }) }
}
