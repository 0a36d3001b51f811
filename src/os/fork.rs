//! The library's one `pthread_atfork` registration.

use std::cell::Cell;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Runs on both sides of the fork. The argument is true in the child.
pub type AfterFork = Box<dyn FnOnce(bool)>;
/// Runs before the fork, and returns what is to run after it: usually a closure that owns lock guards.
pub type Handler = fn() -> AfterFork;

static HANDLERS: [AtomicPtr<()>; 16] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

thread_local! {
    // A raw pointer needs no destructor, which would have to be registered under the loader's lock.
    static PENDING: Cell<*mut Vec<AfterFork>> = const { Cell::new(std::ptr::null_mut()) };
}

/// Adds `handler` unless it is registered already. As with `pthread_atfork`, the handler registered last runs first
/// before a fork and last after it.
pub fn register_handler(handler: Handler) {
    for (index, slot) in HANDLERS.iter().enumerate() {
        match slot.compare_exchange(std::ptr::null_mut(), handler as *mut (), Ordering::AcqRel, Ordering::Acquire) {
            Err(other) if other != handler as *mut () => continue,
            // SAFETY: the functions belong to a library that is never unloaded.
            Ok(_) if index == 0 => unsafe {
                libc::pthread_atfork(
                    Some(run_before_fork),
                    Some(run_after_fork::<false>),
                    Some(run_after_fork::<true>),
                );
            },
            _ => {}
        }
        return;
    }
    panic!("more than {} fork handlers", HANDLERS.len());
}

/// For a handler that only has to keep a lock's `guard` across the fork.
pub fn hold_until_after<T: 'static>(guard: T) -> AfterFork {
    Box::new(|_| drop(guard))
}

extern "C" fn run_before_fork() {
    // SAFETY: a slot holds null or a `Handler`.
    let load =
        |slot: &AtomicPtr<()>| unsafe { std::mem::transmute::<*mut (), Option<Handler>>(slot.load(Ordering::Acquire)) };
    let pending = HANDLERS.iter().rev().filter_map(load).map(|handler| handler()).collect();
    PENDING.set(Box::into_raw(Box::new(pending)));
}

extern "C" fn run_after_fork<const IN_CHILD: bool>() {
    // SAFETY: `run_before_fork` stored this box on the same thread.
    let pending = unsafe { Box::from_raw(PENDING.replace(std::ptr::null_mut())) };
    pending.into_iter().rev().for_each(|after_fork| after_fork(IN_CHILD));
}
