//! Tells `exit` from `dlclose`.

use super::thread;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

unsafe extern "C" {
    pub fn __cxa_atexit(
        function: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
        owner: *mut c_void,
    ) -> c_int;
    fn __cxa_finalize(owner: *mut c_void);
}

static EXITING: AtomicBool = AtomicBool::new(false);

/// Programs unregister their images from exit handlers, while other threads and later destructors still offload. So
/// during exit nothing is unloaded.
pub fn is_exiting() -> bool {
    EXITING.load(Relaxed)
}

/// Notices `exit` on the main thread, whose thread-local destructors run before any exit handler.
struct MainThreadWatch;

impl Drop for MainThreadWatch {
    fn drop(&mut self) {
        EXITING.store(true, Relaxed);
    }
}

/// Notices `exit` on any thread. Handlers run last in, first out, so a watch made at an image's first use fires before
/// the handler that unregisters the image.
pub struct ExitWatch(Box<AtomicBool>);

impl ExitWatch {
    pub fn new() -> Self {
        /// # Safety
        /// `armed` must point at the flag of a live watch.
        unsafe extern "C" fn set_exiting(armed: *mut c_void) {
            // SAFETY: the watch removes this handler before it frees the flag.
            if unsafe { &*armed.cast::<AtomicBool>() }.load(Relaxed) {
                EXITING.store(true, Relaxed);
            }
        }
        let watch = Self(Box::new(AtomicBool::new(true)));
        // SAFETY: the flag's address also serves as an owner that no library has.
        unsafe { __cxa_atexit(set_exiting, watch.0.as_ptr().cast(), watch.0.as_ptr().cast()) };
        watch
    }
}

impl Drop for ExitWatch {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
        // SAFETY: this runs and removes only the watch's own handler.
        unsafe { __cxa_finalize(self.0.as_ptr().cast()) };
    }
}

thread_local!(static MAIN_THREAD_WATCH: MainThreadWatch = const { MainThreadWatch });

/// Has an effect only on the main thread.
pub fn watch_main_thread() {
    if thread::is_main_thread() {
        thread::watch_thread_exit();
        let _ = MAIN_THREAD_WATCH.try_with(|_| ());
    }
}
