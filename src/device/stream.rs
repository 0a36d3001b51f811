//! A device's persistent streams, their fences, and the records of work that is still running.
//!
//! A stream has one owner at a time, which enqueues work. Any thread may wait for its fences and retire its records.

use super::Device;
use super::retire::{Footprint, Origin, RangeSet, RetireRecord};
use crate::address::HostAddr;
use crate::backend::{MemoryKind, NativeEvent, NativeStream, Streams};
use crate::error::{self, Error, ErrorKind, Result};
use crate::os::sync::{BlockingMutex, SpinMutex};
use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// The size of one pinned staging buffer.
pub const STAGING_SIZE: usize = 2 << 20;
/// Once this many buffers are held by running work, a stream that needs another waits for its own.
const MAX_RETAINED_STAGING_BUFFERS: usize = 128;
/// Independent tasks get a stream each up to this many, and then share them.
const MAX_TASK_STREAMS: usize = 16;
/// Waking a sleeping thread costs tens of microseconds, which after this long no longer matters.
pub const SPIN_TIMEOUT: Duration = Duration::from_millis(1);
const MAX_REPORTED_ORIGINS: usize = 16;

/// It lives until the process ends.
pub struct Stream {
    pub native: NativeStream,
    /// Its index in `StreamTable::records`.
    pub index: usize,
    submitted_value: AtomicU64,
    completed_value: AtomicU64,
    /// The value of the last deferred construct.
    deferred_value: AtomicU64,
    /// Keeps records retiring in order.
    retire_lock: BlockingMutex<()>,
}

/// A point in a stream. It is complete once the work before it has run and its downloads have been delivered.
#[derive(Clone, Copy)]
pub struct Fence {
    pub(super) stream: &'static Stream,
    value: u64,
}

impl Fence {
    pub fn is_complete(self) -> bool {
        self.stream.completed_value.load(Acquire) >= self.value
    }

    pub fn get_stream_index(self) -> usize {
        self.stream.index
    }

    pub(super) fn is_last_submitted(self) -> bool {
        self.stream.submitted_value.load(Acquire) == self.value
    }
}

impl Stream {
    pub fn get_last_fence(&'static self) -> Fence {
        Fence { stream: self, value: self.submitted_value.load(Acquire) }
    }

    pub fn count_pending_records(&self) -> u64 {
        let completed = self.completed_value.load(Acquire);
        self.submitted_value.load(Acquire) - completed
    }
}

/// The right to enqueue on a stream, with what only that owner uses.
pub struct OwnedStream {
    pub stream: &'static Stream,
    pub staging: Option<HostAddr>,
    pub staged_bytes: usize,
    /// Work has been enqueued that is neither waited for nor submitted.
    pub is_busy: bool,
    /// The current owner has enqueued a download that it may not wait for.
    pub has_downloads: bool,
    /// A stream of the program's that takes the owner's launches in place of this one.
    pub launch_handle: Option<usize>,
    /// By stream index: the highest fence value that this stream has been ordered after.
    awaited_values: Vec<u64>,
    /// Describes the work that has been enqueued.
    pub record: RetireRecord,
}

impl OwnedStream {
    /// Whether an earlier wait on this stream already covers `fence`.
    pub fn is_ordered_after(&self, fence: Fence) -> bool {
        self.awaited_values.get(fence.stream.index).is_some_and(|&value| value >= fence.value)
    }

    pub fn record_order(&mut self, fence: Fence) {
        self.awaited_values.resize(self.awaited_values.len().max(fence.stream.index + 1), 0);
        self.awaited_values[fence.stream.index] = fence.value;
    }
}

#[derive(Default)]
struct StreamTable {
    #[expect(clippy::vec_box, reason = "a stream moves to and from its queue as one word")]
    unowned: Vec<Box<OwnedStream>>,
    records: Vec<(&'static Stream, VecDeque<RetireRecord>)>,
    spare_records: Vec<RetireRecord>,
    spare_events: Vec<NativeEvent>,
    spare_staging: Vec<HostAddr>,
    retained_staging_count: usize,
}

#[derive(Default)]
pub struct StreamSet {
    table: SpinMutex<StreamTable>,
    // These count pending records, so that a construct skips the table when none can concern it.
    task_count: AtomicUsize,
    changing_task_count: AtomicUsize,
    download_count: AtomicUsize,
    deferred_count: AtomicUsize,
    has_pinned_downloads: AtomicBool,
}

impl StreamSet {
    fn count_record(&self, record: &RetireRecord, change: isize) {
        let is_task = record.event.is_some();
        for (counter, applies) in [
            (&self.task_count, is_task),
            (&self.changing_task_count, is_task && !record.footprint.changed.is_empty()),
            (&self.download_count, !record.host_writes.is_empty()),
            (&self.deferred_count, !is_task),
        ] {
            if applies {
                counter.fetch_add(change as usize, Release);
            }
        }
    }

    #[inline]
    pub fn has_pending_tasks(&self) -> bool {
        self.task_count.load(Acquire) > 0
    }

    #[inline]
    pub fn has_pending_downloads(&self) -> bool {
        self.download_count.load(Acquire) > 0
    }

    #[inline]
    pub fn has_deferred_work(&self) -> bool {
        self.deferred_count.load(Acquire) > 0
    }

    /// Whether a task has ever downloaded into pinned or managed memory, which a later kernel can read in place.
    pub fn has_pinned_downloads(&self) -> bool {
        self.has_pinned_downloads.load(Relaxed)
    }

    pub fn note_pinned_download(&self) {
        self.has_pinned_downloads.store(true, Relaxed);
    }

    /// The last pending record of each stream, other than `skipped`, for which `matches` holds.
    fn find_fences(&self, skipped: Option<&Stream>, matches: impl Fn(&RetireRecord) -> bool) -> Fences {
        let table = self.table.lock();
        let streams =
            table.records.iter().filter(|(stream, _)| skipped.is_none_or(|other| other.index != stream.index));
        let find = |(stream, records): &(&'static Stream, VecDeque<RetireRecord>)| {
            Some(Fence { stream, value: records.iter().rfind(|record| matches(record))?.fence_value })
        };
        streams.filter_map(find).collect()
    }

    pub fn find_conflicts(&self, own_stream: Option<&Stream>, footprint: &Footprint) -> Fences {
        if footprint.changed.is_empty() && self.changing_task_count.load(Acquire) == 0 {
            return Fences::new();
        }
        self.find_fences(own_stream, |record| record.footprint.conflicts_with(footprint))
    }

    pub fn find_downloads(&self, skipped: Option<&Stream>, ranges: &RangeSet) -> Fences {
        self.find_fences(skipped, |record| record.host_writes.overlaps_set(ranges))
    }

    pub fn find_deferred_work(&self) -> Fences {
        let table = self.table.lock();
        let fences =
            table.records.iter().map(|&(stream, _)| Fence { stream, value: stream.deferred_value.load(Acquire) });
        fences.filter(|fence| !fence.is_complete()).collect()
    }

    /// The event that was recorded for `fence`, unless it has none or is complete.
    pub fn get_event(&self, fence: Fence) -> Option<NativeEvent> {
        let records = &self.table.lock().records[fence.stream.index].1;
        records.get(fence.value.checked_sub(records.front()?.fence_value)? as usize)?.event
    }

    pub fn try_take_stream(&self, stream: &Stream) -> Option<Box<OwnedStream>> {
        let unowned = &mut self.table.lock().unowned;
        Some(unowned.remove(unowned.iter().rposition(|owned| owned.stream.index == stream.index)?))
    }

    /// An idle stream, so that new work does not wait behind a kernel that polls for it. Once many streams are busy, a
    /// queue that `may_share` one gets the least busy.
    pub fn take_stream(&self, streams: &dyn Streams, may_share: bool) -> Result<Box<OwnedStream>> {
        let mut table = self.table.lock();
        let unowned = &mut table.unowned;
        let count_records = |&index: &usize| unowned[index].stream.count_pending_records();
        let idle = (0..unowned.len()).rfind(|index| count_records(index) == 0);
        let shared = || (0..unowned.len()).min_by_key(count_records);
        if let Some(index) = idle.or_else(|| (may_share && unowned.len() >= MAX_TASK_STREAMS).then(shared)?) {
            return Ok(unowned.remove(index));
        }
        drop(table);
        let native = streams.create_stream()?;
        let mut table = self.table.lock();
        let stream = &*Box::leak(Box::new(Stream {
            native,
            index: table.records.len(),
            submitted_value: 0.into(),
            completed_value: 0.into(),
            deferred_value: 0.into(),
            retire_lock: BlockingMutex::new(()),
        }));
        table.records.push((stream, VecDeque::new()));
        Ok(Box::new(OwnedStream {
            stream,
            staging: None,
            staged_bytes: 0,
            is_busy: false,
            has_downloads: false,
            launch_handle: None,
            awaited_values: Vec::new(),
            record: Default::default(),
        }))
    }

    pub fn return_stream(&self, owned: Box<OwnedStream>) {
        self.table.lock().unowned.push(owned);
    }

    pub fn take_event(&self, streams: &dyn Streams) -> Result<NativeEvent> {
        let spare = self.table.lock().spare_events.pop();
        spare.map_or_else(|| streams.create_event(), Ok)
    }

    pub fn return_event(&self, event: NativeEvent) {
        self.table.lock().spare_events.push(event);
    }

    /// Makes the work that `owned` describes pending, and returns its fence.
    pub fn submit_record(&self, owned: &mut OwnedStream) -> Fence {
        let (stream, mut table) = (owned.stream, self.table.lock());
        let mut record = std::mem::replace(&mut owned.record, table.spare_records.pop().unwrap_or_default());
        let value = stream.submitted_value.load(Relaxed) + 1;
        (record.fence_value, owned.is_busy) = (value, false);
        if record.event.is_none() {
            stream.deferred_value.store(value, Release);
        }
        self.count_record(&record, 1);
        table.records[stream.index].1.push_back(record);
        stream.submitted_value.store(value, Release);
        Fence { stream, value }
    }

    /// Calls `edit` with the record of `fence`, unless that is being retired or has been.
    pub fn edit_record(&self, fence: Fence, edit: impl FnOnce(&mut RetireRecord)) {
        let _retiring = fence.stream.retire_lock.lock();
        let records = &mut self.table.lock().records[fence.stream.index].1;
        records.iter_mut().rfind(|record| record.fence_value == fence.value).map(edit);
    }

    /// Moves a full staging buffer to the work that used it last. Returns false if too many are held that way.
    pub fn retain_staging(&self, owned: &mut OwnedStream) -> bool {
        let mut table = self.table.lock();
        let has_room = table.retained_staging_count < MAX_RETAINED_STAGING_BUFFERS;
        if has_room && let Some(buffer) = owned.staging.take() {
            table.retained_staging_count += 1;
            owned.record.actions.staging_buffers.push(buffer);
        }
        has_room
    }
}

pub type Fences = smallvec::SmallVec<Fence, 4>;

impl Device {
    pub(super) fn require_streams(&self) -> &'static dyn Streams {
        self.streams.expect("only a device with streams has pending work")
    }

    pub(super) fn allocate_staging_buffer(&self) -> Result<HostAddr> {
        let spare = self.stream_set.table.lock().spare_staging.pop();
        spare.map_or_else(|| Ok(HostAddr(self.allocate_uncached(MemoryKind::Host, STAGING_SIZE)?.0)), Ok)
    }

    /// Whether `fence` is complete, which this makes it if its work has run.
    pub fn query_fence(&self, fence: Fence) -> Result<bool> {
        if fence.is_complete() {
            return Ok(true);
        }
        // If another thread retires the record now, the event may be reused, and the answer is only ever too late.
        let has_run = match self.stream_set.get_event(fence) {
            Some(event) => self.require_streams().query_event(event),
            None => self.require_streams().query_stream(fence.stream.native),
        };
        if has_run.map_err(|error| self.report_late_fault(error, None))? {
            self.retire_records(fence)?;
        }
        Ok(fence.is_complete())
    }

    pub fn wait_for_fence(&self, fence: Fence) -> Result<()> {
        let start = Instant::now();
        while !self.query_fence(fence)? {
            let elapsed = start.elapsed();
            if elapsed < SPIN_TIMEOUT {
                continue;
            }
            // A task's stream may hold later work that waits for this thread, so only its event can be asked.
            if self.stream_set.get_event(fence).is_some() {
                std::thread::sleep((elapsed / 16).min(SPIN_TIMEOUT));
            } else if !fence.is_complete() {
                let streams = self.require_streams();
                streams.synchronize_stream(fence.stream.native).map_err(|error| self.report_late_fault(error, None))?;
                return self.retire_records(fence);
            }
        }
        Ok(())
    }

    /// Waits for every blocking construct that has returned without waiting.
    #[inline]
    pub fn drain_deferred_work(&self) -> Result<()> {
        if !self.stream_set.has_deferred_work() {
            return Ok(());
        }
        self.stream_set.find_deferred_work().into_iter().try_for_each(|fence| self.wait_for_fence(fence))
    }

    /// Waits until every enqueued download has reached the host.
    #[inline]
    pub fn drain_downloads(&self) -> Result<()> {
        if !self.stream_set.has_pending_downloads() {
            return Ok(());
        }
        let fences = self.stream_set.find_fences(None, |record| !record.host_writes.is_empty());
        fences.into_iter().try_for_each(|fence| self.wait_for_fence(fence))
    }

    pub fn has_pinned_downloads(&self) -> bool {
        self.stream_set.has_pinned_downloads()
    }

    /// Waits for the work that holds device memory until it is retired.
    pub(super) fn drain_pending_frees(&self) -> Result<()> {
        let fences = self.stream_set.find_fences(None, |record| !record.actions.blocks.is_empty());
        fences.into_iter().try_for_each(|fence| self.wait_for_fence(fence))
    }

    /// Waits for the deferred constructs that hold device memory, and returns whether there were any.
    pub(super) fn drain_deferred_frees(&self) -> Result<bool> {
        if !self.stream_set.has_deferred_work() {
            return Ok(false);
        }
        let holds_memory = |record: &RetireRecord| record.event.is_none() && !record.actions.blocks.is_empty();
        let fences = self.stream_set.find_fences(None, holds_memory);
        fences.iter().try_for_each(|&fence| self.wait_for_fence(fence)).map(|()| !fences.is_empty())
    }

    /// Retires the records up to `fence`, whose work must have run.
    pub(super) fn retire_records(&self, fence: Fence) -> Result<()> {
        let (Fence { stream, value }, set) = (fence, &self.stream_set);
        if fence.is_complete() {
            return Ok(());
        }
        let (_retiring, mut result) = (stream.retire_lock.lock(), Ok(()));
        let mut table = set.table.lock();
        while let Some(record) = table.records[stream.index].1.front_mut().filter(|record| record.fence_value <= value)
        {
            // The record stays listed meanwhile, so that an upload from the same bytes still finds and waits for it.
            let mut actions = std::mem::take(&mut record.actions);
            drop(table);
            // SAFETY: the work has run, and OpenMP keeps a download's destination valid until its task completes.
            unsafe { actions.complete_downloads() };
            if !actions.blocks.is_empty() {
                result = result.and(self.release_blocks(actions.blocks.drain(..)));
            }
            table = set.table.lock();
            let mut record = table.records[stream.index].1.pop_front().expect("the retire lock keeps it listed");
            stream.completed_value.store(record.fence_value, Release);
            set.count_record(&record, -1);
            table.retained_staging_count -= actions.staging_buffers.len();
            table.spare_staging.append(&mut actions.staging_buffers);
            table.spare_events.extend(record.event.take());
            record.actions = actions;
            record.clear_ranges();
            table.spare_records.push(record);
        }
        result
    }

    /// Retires everything on a stream that its owner has just found idle.
    pub(super) fn retire_owned(&self, owned: &mut OwnedStream) -> Result<()> {
        let result = self.retire_records(owned.stream.get_last_fence());
        let actions = &mut owned.record.actions;
        // SAFETY: the stream is idle, and the construct that enqueued the downloads is still running.
        unsafe { actions.complete_downloads() };
        if !actions.staging_buffers.is_empty() {
            let mut table = self.stream_set.table.lock();
            table.retained_staging_count -= actions.staging_buffers.len();
            table.spare_staging.append(&mut actions.staging_buffers);
        }
        owned.record.clear_ranges();
        (owned.is_busy, owned.staged_bytes) = (false, 0);
        result
    }

    /// Handles a failed wait. A construct that has already returned cannot report an error, so if any is pending this
    /// names the candidates, `current` included, and ends the process.
    #[cold]
    pub(super) fn report_late_fault(&self, error: Error, current: Option<Origin>) -> Error {
        let table = self.stream_set.table.lock();
        let records = table.records.iter().flat_map(|(_, records)| records);
        let origins: Vec<_> = records.filter_map(|record| record.origin).collect();
        drop(table);
        if origins.is_empty() || error.kind() == ErrorKind::ShutDown {
            return error;
        }
        let mut candidates = Vec::new();
        for origin in origins.into_iter().chain(current) {
            let candidate = match origin.kernel {
                Some(kernel) => format!("target region{} (kernel {})", origin.location, kernel.to_string_lossy()),
                None => format!("data construct{}", origin.location),
            };
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
        let mut message =
            format!("device {} ({}): {error}; the unfinished constructs are:", self.number, self.properties.name);
        candidates.iter().take(MAX_REPORTED_ORIGINS).for_each(|candidate| _ = write!(message, "\n  {candidate}"));
        if candidates.len() > MAX_REPORTED_ORIGINS {
            _ = write!(message, "\n  and {} more", candidates.len() - MAX_REPORTED_ORIGINS);
        }
        if self.stream_set.has_deferred_work() && crate::config::get_config().is_async {
            message += "\nTo find the construct that failed, run again without --async (OFFRAMP_ASYNC).";
        }
        error::abort_with_error(&error!("{message}"))
    }
}
