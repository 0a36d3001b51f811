//! Determines what a `nowait` construct downloads, before the thread that submitted it continues.

use super::byte_set::ByteSet;
use super::bytes::{get_bytes, split_range};
use super::hazards::{HazardKind, HostHazard};
use super::signals::get_current_thread;
use super::state::{Construct, Download, State, TaskObserver};
use crate::os::x86_64::simd::compare_bytes;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// A task may be waiting for the thread that submitted it: before it starts, or in its kernel.
const START_TIMEOUT: Duration = Duration::from_millis(100);
const COMPLETION_TIMEOUT: Duration = Duration::from_millis(500);

/// The submitted target tasks whose constructs have not ended, and those of them that have begun.
static UNFINISHED_COUNT: AtomicUsize = AtomicUsize::new(0);
static RUNNING_COUNT: AtomicUsize = AtomicUsize::new(0);
/// These let the hooks on barriers avoid the checker's lock.
static HAS_PENDING_DOWNLOAD: AtomicBool = AtomicBool::new(false);
static HAS_COMPLETED_TASK: AtomicBool = AtomicBool::new(false);

pub fn record_submission() {
    UNFINISHED_COUNT.fetch_add(1, SeqCst);
}

pub fn record_begin() {
    RUNNING_COUNT.fetch_add(1, SeqCst);
}

pub fn record_end() {
    HAS_COMPLETED_TASK.store(true, SeqCst);
    UNFINISHED_COUNT.update(SeqCst, SeqCst, |count| count.saturating_sub(1));
    RUNNING_COUNT.fetch_sub(1, SeqCst);
}

pub fn has_pending_flag() -> bool {
    HAS_PENDING_DOWNLOAD.load(SeqCst)
}

pub fn take_pending_flag() -> bool {
    has_pending_flag() && HAS_PENDING_DOWNLOAD.swap(false, SeqCst)
}

/// Whether a `nowait` construct has ended since the last call.
pub fn take_completion_flag() -> bool {
    HAS_COMPLETED_TASK.load(SeqCst) && HAS_COMPLETED_TASK.swap(false, SeqCst)
}

pub fn is_pending_download(hazard: &HostHazard) -> bool {
    matches!(hazard.kind, HazardKind::PendingDownload(_))
}

/// Returns whether this thread is to wait for the task with `entry_point` that it is about to submit.
pub fn begin_observation(state: &mut State, entry_point: usize, is_in_parallel_region: bool) -> bool {
    let is_sampled = state.task_observer.is_none() && state.budgets.task_waits.admit_site(entry_point, false);
    if is_sampled {
        state.task_observer = Some(TaskObserver { thread: get_current_thread(), is_in_parallel_region });
    }
    is_sampled
}

pub fn end_observation(state: &mut State, wait_time: Duration) {
    state.task_observer = None;
    state.budgets.task_waits.charge_time(wait_time);
}

/// Returns the time that it waited.
pub fn wait_for_submitted_tasks() -> Duration {
    let (start_time, mut idle_since) = (Instant::now(), Instant::now());
    while UNFINISHED_COUNT.load(SeqCst) > 0 && start_time.elapsed() < COMPLETION_TIMEOUT {
        if RUNNING_COUNT.load(SeqCst) > 0 {
            idle_since = Instant::now();
        } else if idle_since.elapsed() > START_TIMEOUT {
            // A task whose `if` clause is false runs no construct.
            UNFINISHED_COUNT.store(0, SeqCst);
        }
        std::thread::sleep(start_time.elapsed() / 16 + Duration::from_micros(20));
    }
    start_time.elapsed()
}

/// Records the host bytes that `download` is about to change, if a thread is observing. Its destination is host memory.
pub fn record_download(state: &mut State, construct: &Construct, download: &Download) {
    let observer = state.task_observer.filter(|_| construct.is_nowait);
    let (Some(observer), Some(shadow)) = (observer, state.shadows.get(download.key)) else { return };
    let device_bytes = shadow.read_device(download.offsets.clone());
    // SAFETY: the download is about to write these bytes.
    let (host_bytes, mut bytes) = (unsafe { get_bytes(download.host_address, device_bytes.len()) }, ByteSet::default());
    for chunk in split_range(0..host_bytes.len(), 64) {
        bytes.set_word(chunk.start / 64, compare_bytes(&host_bytes[chunk.clone()], &device_bytes[chunk]));
    }
    for &pointer in shadow.attached_pointers.range(download.offsets.clone()).map(|(offset, _)| offset) {
        bytes.remove_range(pointer - download.offsets.start..pointer - download.offsets.start + size_of::<usize>());
    }
    if !bytes.is_empty() {
        HAS_PENDING_DOWNLOAD.store(true, SeqCst);
        state.hazards.insert(HostHazard {
            kind: HazardKind::PendingDownload(observer.thread),
            host: download.host_address..download.host_address + host_bytes.len(),
            bytes,
            subject: download.item,
            site: construct.site,
            construct_id: construct.id,
            is_transient: observer.is_in_parallel_region,
        });
    }
}
