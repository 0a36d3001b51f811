//! What connects a target task to the construct that its entry function calls.

use crate::device::{Completion, Device, Fence, Queue};
use crate::error::Result;
use crate::os::sync::BlockingMutex;
use smallvec::SmallVec;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Ends a region whose kernel is enqueued: copies back and unmaps.
pub type RegionEnd = Box<dyn FnOnce(&mut Queue) -> Result<()> + Send>;

struct EnqueuedWork {
    device: &'static Device,
    fence: Option<Fence>,
    /// A region that created mappings keeps them while its kernel runs, for others to share or update. It ends when
    /// the kernel does, or earlier in stream order if a successor starts.
    region_end: Option<RegionEnd>,
}

/// What a task has left running on a GPU.
#[derive(Default)]
pub struct TaskWork {
    enqueued: BlockingMutex<Option<EnqueuedWork>>,
    /// It or a predecessor writes host memory, for which a successor's upload may have to wait.
    has_downloads: AtomicBool,
}

impl TaskWork {
    pub fn has_downloads(&self) -> bool {
        self.has_downloads.load(Relaxed)
    }

    /// Whether the work is complete. `busy_streams` lists the streams known to be short of an earlier fence.
    pub fn query_completion(&self, busy_streams: &mut SmallVec<usize, 16>) -> Result<bool> {
        // A successor that holds the lock is enqueuing the region's end.
        let Some(mut enqueued) = self.enqueued.try_lock() else { return Ok(false) };
        let Some(work) = enqueued.as_mut() else { return Ok(true) };
        if let Some(fence) = work.fence.filter(|fence| !fence.is_complete()) {
            if busy_streams.contains(&fence.get_stream_index()) {
                return Ok(false);
            }
            if !work.device.query_fence(fence)? {
                busy_streams.push(fence.get_stream_index());
                return Ok(false);
            }
        }
        work.end_region()?;
        Ok(work.fence.is_none_or(Fence::is_complete))
    }
}

impl EnqueuedWork {
    fn end_region(&mut self) -> Result<()> {
        let Some(end) = self.region_end.take() else { return Ok(()) };
        let mut queue = Queue::with_completion(self.device, Completion::Task);
        self.fence.map_or(Ok(()), |fence| queue.order_after_fence(fence))?;
        end(&mut queue)?;
        self.fence = queue.get_fence().or(self.fence);
        Ok(())
    }
}

/// What a run of an entry function showed.
#[derive(Default)]
pub struct TaskOutcome {
    /// It called a construct, and so is not the host version that `if(0)` selects.
    pub has_offloaded: bool,
    /// The device on which it left work running.
    pub enqueued_on: Option<&'static Device>,
    pub holds_mappings: bool,
}

pub struct RunningTask {
    work: Arc<TaskWork>,
    /// Those that were not complete when it started.
    predecessors: SmallVec<Arc<TaskWork>, 4>,
    outcome: Cell<TaskOutcome>,
}

thread_local! {
    static RUNNING_TASK: Cell<*const RunningTask> = const { Cell::new(std::ptr::null()) };
    static IS_RUNNING_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside a task's entry function.
pub fn is_running_task() -> bool {
    IS_RUNNING_TASK.get()
}

/// Calls `entry`, whose first `nowait` construct then gets the task from [`take_running_task`].
pub fn run_task(work: Arc<TaskWork>, predecessors: SmallVec<Arc<TaskWork>, 4>, entry: impl FnOnce()) -> TaskOutcome {
    let task = RunningTask { work, predecessors, outcome: Cell::default() };
    RUNNING_TASK.set(&task);
    let was_running = IS_RUNNING_TASK.replace(true);
    entry();
    IS_RUNNING_TASK.set(was_running);
    RUNNING_TASK.set(std::ptr::null());
    task.outcome.take()
}

/// # Safety
/// The result must not outlive the construct that calls this.
pub unsafe fn take_running_task<'a>() -> Option<&'a RunningTask> {
    // SAFETY: `run_task` clears the pointer before the task is dropped, and the construct runs inside that call.
    unsafe { RUNNING_TASK.replace(std::ptr::null()).as_ref() }
}

impl RunningTask {
    /// Orders `queue` after the task's predecessors. Without a queue the construct runs on the host, and this waits.
    pub fn order_after_predecessors(&self, mut queue: Option<&mut Queue>) -> Result<()> {
        self.outcome.set(TaskOutcome { has_offloaded: queue.is_some(), ..TaskOutcome::default() });
        for predecessor in &self.predecessors {
            self.work.has_downloads.fetch_or(predecessor.has_downloads(), Relaxed);
            let mut enqueued = predecessor.enqueued.lock();
            let Some(work) = enqueued.as_mut() else { continue };
            work.end_region()?;
            let (device, Some(fence)) = (work.device, work.fence) else { continue };
            drop(enqueued);
            match &mut queue {
                Some(queue) if queue.device.number == device.number => queue.order_after_fence(fence)?,
                _ => device.wait_for_fence(fence).and_then(|()| device.drain_downloads())?,
            }
        }
        Ok(())
    }

    /// Whether a predecessor may have a download that has yet to reach the host.
    pub fn follows_downloads(&self) -> bool {
        self.work.has_downloads()
    }

    /// Makes the task's completion wait for what the construct has left on `queue`, and then for `region_end`.
    pub fn adopt_work(&self, queue: &mut Queue, region_end: Option<RegionEnd>) -> Result<()> {
        queue.complete_work()?;
        let (device, fence, holds_mappings) = (queue.device, queue.get_fence(), region_end.is_some());
        if fence.is_some() || holds_mappings {
            self.work.has_downloads.fetch_or(holds_mappings || queue.has_downloads(), Relaxed);
            *self.work.enqueued.lock() = Some(EnqueuedWork { device, fence, region_end });
            self.outcome.set(TaskOutcome { has_offloaded: true, enqueued_on: Some(device), holds_mappings });
        }
        Ok(())
    }
}
