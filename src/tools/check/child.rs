//! Disposable child processes, which run a copy of the program and have no effect outside their own memory.

use crate::os::pages::{READ_WRITE, list_memory_areas, map_anonymous, protect_pages, unmap_pages};
use bytemuck::Zeroable;
use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

static IS_CHILD_PROCESS: AtomicBool = AtomicBool::new(false);

pub fn is_child_process() -> bool {
    IS_CHILD_PROCESS.load(Relaxed)
}

pub extern "C" fn exit_child() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

/// An array that a child writes and that its parent reads after the child has ended.
pub struct SharedArray<T: 'static>(&'static mut [T]);

impl<T: Zeroable> SharedArray<T> {
    pub fn new(count: usize) -> io::Result<Self> {
        let address = map_anonymous(0, count * size_of::<T>(), READ_WRITE, libc::MAP_SHARED)?;
        // SAFETY: the mapping is new, page-aligned, and holds `count` zeroed elements.
        Ok(Self(unsafe { std::slice::from_raw_parts_mut(address as *mut T, count) }))
    }
}

impl<T> std::ops::Deref for SharedArray<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        self.0
    }
}

impl<T> std::ops::DerefMut for SharedArray<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.0
    }
}

impl<T> Drop for SharedArray<T> {
    fn drop(&mut self) {
        let Range { start, end } = self.0.as_ptr_range();
        // SAFETY: the array is not used again.
        unsafe { unmap_pages(start as usize..end as usize) };
    }
}

/// Like `fork`, but it runs no fork handler and the child sends no `SIGCHLD`, so the program cannot observe it. A lock
/// that another thread holds stays locked in the child. Returns 0 in the child.
pub fn clone_process() -> io::Result<libc::pid_t> {
    // SAFETY: with no flags, the child gets a private copy of all memory and continues on its copy of this stack.
    let child = unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) } as libc::pid_t;
    if child < 0 { Err(io::Error::last_os_error()) } else { Ok(child) }
}

/// Detaches a new child from the program's signal handlers and descriptors.
pub fn initialize_child() {
    IS_CHILD_PROCESS.store(true, Relaxed);
    // SAFETY: this process is disposable, and nothing in it needs the program's descriptors or handlers.
    unsafe {
        (1..=libc::SIGRTMAX()).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) != 0 {
            (0..libc::sysconf(libc::_SC_OPEN_MAX).min(1 << 16) as c_int).for_each(|file| _ = libc::close(file));
        }
        let mut empty_set = std::mem::zeroed();
        libc::sigemptyset(&mut empty_set);
        libc::pthread_sigmask(libc::SIG_SETMASK, &empty_set, std::ptr::null_mut());
    }
}

/// Gives `protection` to the writable memory that this child shares with other processes, except for `results`, and
/// returns its ranges. The child ends if that fails.
pub fn protect_shared_memory<T>(protection: c_int, results: &SharedArray<T>) -> Vec<Range<usize>> {
    let areas = list_memory_areas().unwrap_or_else(|_| exit_child()).into_iter();
    let shared = areas.filter(|area| area.is_shared && area.is_writable).map(|area| area.addresses);
    let shared: Vec<_> = shared.filter(|addresses| addresses.start != results.as_ptr() as usize).collect();
    // SAFETY: a forbidden access ends this disposable process.
    if !shared.iter().all(|addresses| unsafe { protect_pages(addresses.clone(), protection) }) {
        exit_child();
    }
    shared
}

/// Kills `child` after `timeout`, and returns whether it ended by itself. It does not allocate.
pub fn wait_for_child(child: libc::pid_t, timeout: Duration) -> bool {
    let (start_time, mut is_killed) = (Instant::now(), false);
    // SAFETY: until `child` is reaped, no other process has its ID.
    unsafe {
        while libc::waitpid(child, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) == 0 {
            if start_time.elapsed() > timeout {
                libc::kill(child, libc::SIGKILL);
                is_killed = true;
            }
            std::thread::sleep(start_time.elapsed() / 16 + Duration::from_micros(50));
        }
    }
    !is_killed
}
