//! Pooled threads for large copies and for kernels. The pool grows, so no job waits for another.

use crate::error::Result;
use crate::os::sanitizers::order_with_other_threads;
use crate::os::thread::Thread;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

type Job = &'static (dyn Fn(usize) + Sync);

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Idle,
    Assigned(Job, usize),
    Running,
}

#[derive(Default)]
struct Worker {
    state: Mutex<State>,
    changed: Condvar,
}

type Pool = Mutex<Vec<Arc<Worker>>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The idle workers. A forked child has none of their threads, and starts a new pool.
fn get_pool() -> &'static Pool {
    static POOL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());
    fn reset_in_child(in_child: bool) {
        if in_child {
            POOL.store(std::ptr::null_mut(), Ordering::Release);
        }
    }
    loop {
        // SAFETY: pools are never freed.
        if let Some(pool) = unsafe { POOL.load(Ordering::Acquire).as_ref() } {
            return pool;
        }
        super::fork::register_handler(|| Box::new(reset_in_child));
        // Of racing threads' pools, all but one stay unused.
        POOL.store(Box::into_raw(Box::default()), Ordering::Release);
    }
}

impl Worker {
    fn acquire_worker() -> Result<Arc<Self>> {
        if let Some(worker) = lock(get_pool()).pop() {
            return Ok(worker);
        }
        let worker = Arc::new(Self::default());
        let thread_worker = worker.clone();
        Thread::spawn(c"offramp-worker", move || thread_worker.run_jobs())?;
        Ok(worker)
    }

    fn set_state(&self, state: State) {
        *lock(&self.state) = state;
        self.changed.notify_all();
    }

    fn wait_while(&self, condition: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_while(lock(&self.state), condition).unwrap_or_else(PoisonError::into_inner)
    }

    fn run_jobs(&self) {
        loop {
            let assignment =
                std::mem::replace(&mut *self.wait_while(|state| matches!(state, State::Idle)), State::Running);
            if let State::Assigned(job, index) = assignment {
                order_with_other_threads();
                job(index);
                order_with_other_threads();
            }
            self.set_state(State::Idle);
        }
    }
}

/// Calls `job` with each number below `count`, all at the same time, and returns when all have returned.
pub fn run_concurrently(count: usize, job: &(dyn Fn(usize) + Sync)) -> Result<()> {
    run_on_workers(count, job, false)
}

/// Calls `job` here, and on those of `thread_count - 1` other threads that wake before that call returns.
pub fn run_parallel(thread_count: usize, job: &(dyn Fn(usize) + Sync)) -> Result<()> {
    run_on_workers(thread_count, job, true)
}

fn run_on_workers(count: usize, job: &(dyn Fn(usize) + Sync), is_optional: bool) -> Result<()> {
    if count == 1 {
        job(0);
        return Ok(());
    }
    let mut workers = Vec::new();
    let acquired = (1..count).try_for_each(|_| Worker::acquire_worker().map(|worker| workers.push(worker)));
    let result = if is_optional { Ok(()) } else { acquired };
    if result.is_ok() {
        // SAFETY: below, each worker finishes the job or has its assignment revoked before the borrow ends.
        let static_job = unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), Job>(job) };
        order_with_other_threads();
        workers.iter().zip(1..).for_each(|(worker, index)| worker.set_state(State::Assigned(static_job, index)));
        job(0);
    }
    let is_pending =
        |state: &mut State| matches!(state, State::Running) || (!is_optional && !matches!(state, State::Idle));
    workers.iter().for_each(|worker| *worker.wait_while(is_pending) = State::Idle);
    order_with_other_threads();
    lock(get_pool()).append(&mut workers);
    result
}
