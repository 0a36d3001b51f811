//! Spare libomp roots, which let any thread act as the initial thread of a device.
//!
//! libomp knows a thread only by the global ID in its thread-local variable `__kmp_gtid`, and finds its team, task and
//! ICVs from that. A root is such an ID with no parent team. A thread that stores a spare root's ID in the variable
//! therefore leaves its host context entirely, and returns to it by storing its own. Roots are pooled and keep their
//! worker threads, so kernels that several threads launch in turn share one set of workers.

use super::icvs::TaskIcvs;
use super::libomp::Libomp;
use crate::error::Result;
use crate::os::fork;
use crate::os::loader::{ThreadLocalVariable, find_thread_local_words};
use crate::os::sync::SpinMutex;
use crate::os::thread::run_on_new_thread;
use once_cell::race::OnceBox;

/// libomp's `KMP_GTID_DNE`.
const NO_THREAD_ID: i32 = -2;
/// glibc's `PTHREAD_KEYS_MAX`.
const MAX_THREAD_KEYS: libc::pthread_key_t = 1024;
/// Enough for the sizes that programs test on a CPU, and few enough that many host threads can each ask for it.
const MIN_THREAD_LIMIT: i32 = 256;

/// What a new root gets from libomp's environment variables, whatever the host has set since.
pub struct Defaults {
    pub icvs: TaskIcvs,
    /// The most threads in one team.
    pub thread_limit: i32,
    /// libomp's own `thread-limit-var`.
    pub root_thread_limit: i32,
    pub processor_count: i32,
    /// The most threads in all the teams of a league.
    pub league_thread_limit: i32,
    thread_id_variable: Option<ThreadLocalVariable>,
}

#[inline]
pub fn get_defaults(libomp: &'static Libomp) -> Result<&'static Defaults> {
    static DEFAULTS: OnceBox<Defaults> = OnceBox::new();
    DEFAULTS.get_or_try_init(|| read_defaults(libomp).map(Box::new))
}

#[cold]
fn read_defaults(libomp: &'static Libomp) -> Result<Defaults> {
    fork::register_handler(lock_for_fork);
    // libomp takes the loader's lock as it starts, and the calling thread may hold that.
    TaskIcvs::read_current(libomp);
    let candidates = find_thread_local_words(libomp.fork_call, NO_THREAD_ID);
    let teams_limit = std::env::var("KMP_TEAMS_THREAD_LIMIT").ok().and_then(|text| text.trim().parse().ok());
    let needs_root = !libomp.is_in_initial_task();
    run_on_new_thread(c"offramp-root", || {
        let (thread_id, icvs) = (libomp.get_thread_id(), TaskIcvs::read_current(libomp));
        // SAFETY: the getters have no preconditions.
        let (processor_count, thread_limit) = unsafe { ((libomp.get_num_procs)(), (libomp.get_thread_limit)()) };
        // SAFETY: each candidate is an `i32` of libomp, which stays loaded.
        let holds_thread_id = |variable: &ThreadLocalVariable| unsafe { *variable.get_address::<i32>() == thread_id };
        // An idle root makes libomp believe that the cores are oversubscribed, so this one normally ends with its thread.
        // But that also stops libomp's helper threads, which run if every lower ID is taken.
        // SAFETY: the location is optional.
        if needs_root || unsafe { (libomp.count_threads)(0) } > thread_id {
            detach_root(thread_id);
            POOL.lock().idle_roots.push(thread_id);
        }
        Defaults {
            icvs,
            thread_limit: thread_limit.min(MIN_THREAD_LIMIT.max(2 * processor_count).max(icvs.thread_count)),
            root_thread_limit: thread_limit,
            processor_count,
            league_thread_limit: teams_limit.filter(|&limit| limit > 0).unwrap_or(processor_count),
            thread_id_variable: candidates.into_iter().find(holds_thread_id),
        }
    })
}

struct Pool {
    idle_roots: Vec<i32>,
    /// Rises in a forked child, where no earlier root exists.
    generation: u64,
}

static POOL: SpinMutex<Pool> = SpinMutex::new(Pool { idle_roots: Vec::new(), generation: 0 });

/// Once the program's kernels have ended, every spare root is idle.
pub fn has_spare_roots() -> bool {
    !POOL.lock().idle_roots.is_empty()
}

/// libomp starts anew in a forked child.
fn lock_for_fork() -> fork::AfterFork {
    let mut pool = POOL.lock();
    Box::new(move |in_child| {
        if in_child {
            pool.idle_roots.clear();
            pool.generation += 1;
        }
    })
}

/// While this lives, libomp takes the thread that made it for a spare root.
pub struct RootGuard {
    root_id: i32,
    host_id: i32,
    generation: u64,
    thread_id_variable: *mut i32,
}

impl RootGuard {
    /// `host_id` is the calling thread's own global ID.
    pub fn switch_to_spare_root(libomp: &'static Libomp, defaults: &Defaults, host_id: i32) -> Result<Self> {
        let Some(variable) = defaults.thread_id_variable else {
            bail!("libomp keeps no thread-local thread ID, which the CPU device needs to give a kernel its own team");
        };
        let (idle_root, generation) = {
            let mut pool = POOL.lock();
            (pool.idle_roots.pop(), pool.generation)
        };
        let root_id = idle_root.map_or_else(|| create_root(libomp), Ok)?;
        // SAFETY: libomp stays loaded.
        let guard = Self { root_id, host_id, generation, thread_id_variable: unsafe { variable.get_address() } };
        // SAFETY: the variable is this thread's, and no other thread has `root_id` until the guard is dropped.
        unsafe { *guard.thread_id_variable = root_id };
        if libomp.get_thread_id() != root_id {
            bail!("libomp ignores its thread-local thread ID, which the CPU device needs: unset KMP_GTID_MODE");
        }
        Ok(guard)
    }

    /// Calls `work` under the thread's own ID.
    pub fn run_as_host_thread(&self, work: impl FnOnce()) {
        // SAFETY: the guard is not `Send`, so the variable is still this thread's.
        unsafe { *self.thread_id_variable = self.host_id };
        work();
        // SAFETY: the variable is this thread's, and the guard still owns `root_id`.
        unsafe { *self.thread_id_variable = self.root_id };
    }
}

impl Drop for RootGuard {
    fn drop(&mut self) {
        let mut pool = POOL.lock();
        if pool.generation == self.generation {
            // SAFETY: the guard is not `Send`, so the variable is still this thread's.
            unsafe { *self.thread_id_variable = self.host_id };
            pool.idle_roots.push(self.root_id);
        }
    }
}

/// Registers a root on a new thread, since libomp binds a new root's thread to a place.
#[cold]
fn create_root(libomp: &'static Libomp) -> Result<i32> {
    run_on_new_thread(c"offramp-root", || {
        let root_id = libomp.get_thread_id();
        TaskIcvs::read_current(libomp);
        detach_root(root_id);
        root_id
    })
}

/// Lets the calling thread's root outlive it. libomp would unregister it from the destructor of a key, whose value is the
/// ID plus 1.
fn detach_root(root_id: i32) {
    for key in 0..MAX_THREAD_KEYS {
        // SAFETY: glibc returns null for a key that is not in use.
        unsafe {
            if libc::pthread_getspecific(key) as usize == root_id as usize + 1 {
                libc::pthread_setspecific(key, std::ptr::null());
            }
        }
    }
}
