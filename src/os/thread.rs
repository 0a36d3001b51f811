//! The library's own threads. They receive no asynchronous signal, and do not keep the process alive.
//!
//! A `std::thread` registers thread-local destructors as it starts, which takes the loader's lock. A library's
//! constructor holds that lock while it offloads, and would wait for the thread for ever.

use super::fork;
use crate::error::Result;
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use once_cell::race::OnceNonZeroUsize;
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// The kernel sends these to the thread that caused them, and ends the process if they are blocked.
const SYNCHRONOUS_SIGNALS: [c_int; 6] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS];
const MIN_STACK_SIZE: usize = 8 << 20;
/// What libomp gives its threads under `ulimit -s unlimited`.
const UNLIMITED_STACK_SIZE: usize = 64 << 20;
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The low half counts the background threads, and the high half the changes to that count.
static BACKGROUND_THREADS: AtomicU64 = AtomicU64::new(0);
const ONE_CHANGE: u64 = 1 << 32;
static IS_MAIN_THREAD_WATCHED: AtomicBool = AtomicBool::new(false);
static HAS_EXIT_MONITOR: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) });

pub struct Thread(libc::pthread_t);

impl Thread {
    /// Starts a background thread whose stack is at least as large as those of libomp's threads, since it may run
    /// kernels. `name` has at most 15 bytes.
    pub fn spawn<F: FnOnce() + Send + 'static>(name: &CStr, work: F) -> Result<Self> {
        // SAFETY: `work` borrows nothing.
        unsafe { Self::spawn_unchecked(name, work) }
    }

    /// # Safety
    /// The thread must end before anything that `work` borrows does.
    unsafe fn spawn_unchecked<F: FnOnce() + Send>(name: &CStr, work: F) -> Result<Self> {
        let mut thread = 0;
        // SAFETY: the attributes are initialized before they are used, and `work` outlives the thread.
        unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstacksize(&mut attributes, get_stack_size());
            let status = create_background_thread(&mut thread, &attributes, || {
                work();
                std::ptr::null_mut()
            });
            libc::pthread_attr_destroy(&mut attributes);
            if status != 0 {
                let cause = std::io::Error::from_raw_os_error(status);
                bail!("cannot start the thread {name:?} with a stack of {} bytes: {cause}", get_stack_size());
            }
            libc::pthread_setname_np(thread, name.as_ptr());
        }
        Ok(Self(thread))
    }

    /// Lets the thread free its stack when it ends.
    pub fn detach(self) {
        // SAFETY: `self` is consumed, so the thread is neither joined nor detached again.
        unsafe { libc::pthread_detach(self.0) };
    }

    /// # Safety
    /// `self` must be a thread of this process that has not been joined.
    pub unsafe fn join(&self) {
        // SAFETY: the thread is joinable.
        unsafe { libc::pthread_join(self.0, std::ptr::null_mut()) };
    }
}

/// Calls `work` on a new thread, and waits for that thread to end.
pub fn run_on_new_thread<T: Send>(name: &CStr, work: impl FnOnce() -> T + Send) -> Result<T> {
    let mut result = None;
    // SAFETY: the thread is new, and is joined before the borrows end.
    unsafe { Thread::spawn_unchecked(name, || result = Some(work()))?.join() };
    Ok(result.expect("the thread has run"))
}

/// `pthread_create` for a background thread.
///
/// # Safety
/// `thread` and `attributes` must be valid for `pthread_create`. `work` must be safe to call on the new thread.
pub unsafe fn create_background_thread<F: FnOnce() -> *mut c_void>(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    work: F,
) -> c_int {
    extern "C" fn run_thread<F: FnOnce() -> *mut c_void>(work: *mut c_void) -> *mut c_void {
        IS_BACKGROUND.set(true);
        BACKGROUND_THREADS.fetch_add(ONE_CHANGE + 1, SeqCst);
        // SAFETY: `create_background_thread` gave this thread the box.
        let work = *unsafe { Box::from_raw(work.cast::<F>()) };
        let result = work();
        BACKGROUND_THREADS.fetch_add(ONE_CHANGE - 1, SeqCst);
        result
    }
    watch_thread_exit();
    let work = Box::into_raw(Box::new(work));
    // SAFETY: zeroes are a valid signal set. Either the new thread takes the box, or there is no such thread.
    unsafe {
        // The thread inherits the mask, so no signal reaches it even as it starts.
        let (mut blocked, mut previous) = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        SYNCHRONOUS_SIGNALS.iter().for_each(|&signal| _ = libc::sigdelset(&mut blocked, signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut previous);
        let status = libc::pthread_create(thread, attributes, run_thread::<F>, work.cast());
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut());
        if status != 0 {
            drop(Box::from_raw(work));
        }
        status
    }
}

/// Whether the library started the calling thread.
#[inline]
pub fn is_background_thread() -> bool {
    IS_BACKGROUND.get()
}

pub fn is_main_thread() -> bool {
    // SAFETY: both calls only return an ID.
    unsafe { libc::gettid() == libc::getpid() }
}

fn get_stack_size() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    let main_size = if limit.rlim_cur == libc::RLIM_INFINITY { UNLIMITED_STACK_SIZE } else { limit.rlim_cur as usize };
    main_size.max(MIN_STACK_SIZE).max(crate::config::get_config().thread_stack_size)
}

/// After `main` has called `pthread_exit`, a process ends with its last thread. This arranges for the background threads
/// not to count. Call it on the main thread if possible: otherwise polling starts when the calling thread ends.
pub fn watch_thread_exit() {
    extern "C" fn start_exit_monitor(_: *mut c_void) {
        if (is_main_thread() || !IS_MAIN_THREAD_WATCHED.load(SeqCst)) && !HAS_EXIT_MONITOR.swap(true, SeqCst) {
            // If no thread can start, the process lasts as long as the background threads do.
            let _ = Thread::spawn(c"offramp-exit", exit_after_last_program_thread);
        }
    }
    fn reset_in_child(in_child: bool) {
        if in_child {
            BACKGROUND_THREADS.store(0, SeqCst);
            HAS_EXIT_MONITOR.store(false, SeqCst);
            IS_BACKGROUND.set(false);
            watch_thread_exit();
        }
    }
    static KEY_PLUS_ONE: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let key_plus_one = KEY_PLUS_ONE.get_or_init(|| {
        fork::register_handler(|| Box::new(reset_in_child));
        let mut key = libc::pthread_key_t::MAX;
        // SAFETY: the destructor belongs to a library that is never unloaded.
        unsafe { libc::pthread_key_create(&mut key, Some(start_exit_monitor)) };
        NonZeroUsize::MIN.saturating_add(key as usize)
    });
    if !is_background_thread() {
        IS_MAIN_THREAD_WATCHED.fetch_or(is_main_thread(), SeqCst);
        // SAFETY: the value is never dereferenced, and glibc refuses a key that was not created.
        unsafe { libc::pthread_setspecific((key_plus_one.get() - 1) as _, std::ptr::dangling()) };
    }
}

fn exit_after_last_program_thread() {
    // Once the main thread is a zombie, the process has no link to its executable.
    let has_main_thread_ended = || std::fs::read_link("/proc/self/exe").is_err();
    loop {
        let background = BACKGROUND_THREADS.load(SeqCst);
        // The directory has two links of its own and one for each thread, including the zombie.
        let thread_count = || std::fs::metadata("/proc/self/task").map(|directory| directory.nlink() - 2);
        if has_main_thread_ended()
            && thread_count().is_ok_and(|count| count == background % ONE_CHANGE + 1)
            && BACKGROUND_THREADS.load(SeqCst) == background
        {
            // SAFETY: the program has no thread left, and this is what the C library does after the last.
            unsafe { libc::exit(0) };
        }
        std::thread::sleep(EXIT_POLL_INTERVAL);
    }
}

/// How many processors the calling thread may use. An MPI rank that is bound to one core gets 1.
pub fn count_allowed_processors() -> usize {
    // SAFETY: the set is plain bits, of the size given.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        libc::CPU_COUNT(&set).max(1) as usize
    }
}
