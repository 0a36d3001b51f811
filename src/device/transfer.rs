//! Copies between host and device on a queue: directly, through staging, or pipelined through several streams.

use super::batch::{CoalescedCopy, CopySegment, TransferBatch};
use super::bulk;
use super::queue::{Completion, Queue};
use super::retire::RangeSet;
use super::stream::STAGING_SIZE;
use super::strided::{Axis, StridedCopy, visit_offsets};
use crate::address::{DeviceAddr, Direction, HostAddr, HostRange};
use crate::backend::Rect;
use crate::error::Result;
use smallvec::SmallVec;

/// From this size on, filling one pinned chunk while another is in transit pays for the extra driver calls.
pub const MIN_PIPELINED_BYTES: usize = 512 << 10;
/// A task stages a copy of up to this size whole, so that it need not wait for its predecessors.
const MAX_TASK_STAGED_BYTES: usize = 4 << 20;
/// Drivers take a pitch as a positive 32-bit number.
const MAX_PITCH: usize = i32::MAX as usize;

impl Queue {
    /// Enqueues the copies of `batch`, and empties it.
    ///
    /// # Safety
    /// Both sides of each segment must stay valid until the work is complete.
    #[inline(always)]
    pub unsafe fn transfer_batch(&mut self, direction: Direction, batch: &mut TransferBatch) -> Result<()> {
        let mut result = Ok(());
        if self.device.streams.is_some() {
            // SAFETY: the segments stay valid.
            result = unsafe { self.transfer_through_driver(direction, batch) };
        } else {
            for segment in &batch.segments {
                let (to, from) = direction.to_destination_and_source(segment.get_data_address(), segment.device.0);
                // SAFETY: the device's memory is this process's, so both sides are valid here.
                unsafe { bulk::copy_in_process(direction, to, from, segment.len) };
            }
        }
        batch.segments.clear();
        result
    }

    /// # Safety
    /// Both sides of each segment of `batch` must stay valid until the work is complete.
    #[inline(never)]
    unsafe fn transfer_through_driver(&mut self, direction: Direction, batch: &mut TransferBatch) -> Result<()> {
        let mut copies = batch.coalesce_segments(direction == Direction::FromDevice);
        // SAFETY: the segments of `batch` stay valid.
        copies.try_for_each(|coalesced| unsafe { self.transfer_coalesced(direction, coalesced) })
    }

    /// Whether [`Queue::transfer_batch`] would only stage these downloads, and wait for nothing.
    pub fn can_stage_downloads(&self, batch: &mut TransferBatch) -> bool {
        let total: usize = batch.coalesce_segments(true).map(|coalesced| coalesced.len.next_multiple_of(64)).sum();
        total < MIN_PIPELINED_BYTES && self.owned.as_ref().map_or(0, |owned| owned.staged_bytes) + total <= STAGING_SIZE
    }

    /// # Safety
    /// `len` bytes at `host` and at `device` must stay valid until the work is complete.
    #[inline]
    pub unsafe fn copy_memory(
        &mut self,
        direction: Direction,
        host: HostAddr,
        device: DeviceAddr,
        len: usize,
    ) -> Result<()> {
        // SAFETY: both ranges stay valid.
        unsafe {
            if self.device.streams.is_some() {
                let segments = vec![CopySegment::from_bytes(device, host, len, 0, false)];
                return self.transfer_batch(direction, &mut TransferBatch { segments });
            }
            let (to, from) = direction.to_destination_and_source(host.0, device.0);
            bulk::copy_in_process(direction, to, from, len);
        }
        Ok(())
    }

    /// # Safety
    /// Both sides of `copy` must stay valid until the work is complete.
    pub unsafe fn copy_strided(&mut self, direction: Direction, copy: &StridedCopy) -> Result<()> {
        // SAFETY: both sides stay valid.
        unsafe {
            match self.device.streams {
                None => copy.copy_in_process(direction),
                Some(_) => self.copy_rects(direction, copy)?,
            }
        }
        Ok(())
    }

    /// Call this before a copy that reads or writes the host's `ranges`. A task's download into them must be delivered
    /// first, unless `is_staged_download` and it is on this stream, whose records retire in order.
    fn order_host_access(
        &mut self,
        direction: Direction,
        is_staged_download: bool,
        ranges: impl Iterator<Item = HostRange>,
    ) -> Result<()> {
        let (device, is_recorded) =
            (self.device, direction == Direction::FromDevice && self.completion != Completion::Blocking);
        let (set, streams, is_task) =
            (&device.stream_set, device.require_streams(), self.completion == Completion::Task);
        let (owned, may_overlap) = (self.acquire_stream(None)?, set.has_pending_downloads());
        if !is_recorded && !may_overlap {
            return Ok(());
        }
        let mut accessed = RangeSet::default();
        owned.has_downloads |= is_recorded;
        for range in ranges {
            accessed.insert(range);
            if is_recorded {
                owned.record.host_writes.insert(range);
            }
            if is_recorded && is_task && !set.has_pinned_downloads() && streams.is_pinned(range.begin) {
                set.note_pinned_download();
            }
        }
        let fences = set.find_downloads(is_staged_download.then_some(owned.stream), &accessed);
        fences.into_iter().try_for_each(|fence| device.wait_for_fence(fence))
    }

    /// # Safety
    /// Both sides of `coalesced` must stay valid until the work is complete.
    #[inline(never)]
    unsafe fn transfer_coalesced(&mut self, direction: Direction, coalesced: CoalescedCopy) -> Result<()> {
        let (streams, len) = (self.device.require_streams(), coalesced.len);
        let is_pinned = |host: &HostAddr| streams.is_pinned(*host) && streams.is_pinned(*host + (len - 1));
        let pinned_host = coalesced.get_host_address().filter(|host| len >= MIN_PIPELINED_BYTES && is_pinned(host));
        let is_staged = len < MIN_PIPELINED_BYTES
            || (pinned_host.is_none() && self.completion == Completion::Task && len <= MAX_TASK_STAGED_BYTES);
        let ranges = coalesced.iter_spans().map(|(_, host, len)| HostRange::new(HostAddr(host), len));
        self.order_host_access(direction, is_staged && direction == Direction::FromDevice, ranges)?;
        // SAFETY: both sides stay valid.
        unsafe {
            if is_staged {
                let mut offsets = (0..len).step_by(STAGING_SIZE);
                return offsets.try_for_each(|offset| {
                    self.transfer_staged(direction, coalesced.get_subrange(offset, STAGING_SIZE))
                });
            }
            // Both ends may be pinned though the middle is not, and then the driver refuses the copy.
            if let Some(host) = pinned_host
                && streams.copy_memory(self.get_stream()?, direction, host, coalesced.device, len).is_ok()
            {
                // The program may reuse the source as soon as a blocking construct returns.
                if self.completion == Completion::Deferred {
                    self.completion = Completion::Blocking;
                }
                return Ok(());
            }
            self.synchronize_stream()?;
            self.copy_pipelined(direction, coalesced)
        }
    }

    /// # Safety
    /// Both sides of `coalesced`, which has at most [`STAGING_SIZE`] bytes, must stay valid until the work is complete.
    unsafe fn transfer_staged(&mut self, direction: Direction, coalesced: CoalescedCopy) -> Result<()> {
        let streams = self.device.require_streams();
        let (owned, staging) = self.allocate_staging(coalesced.len)?;
        // SAFETY: the segments stay valid, and the staging stays reserved until the work is complete.
        unsafe {
            if direction == Direction::ToDevice {
                coalesced.pack_into(staging);
            }
            streams.copy_memory(owned.stream.native, direction, staging, coalesced.device, coalesced.len)?;
        }
        if direction == Direction::FromDevice {
            let downloads = coalesced.iter_spans().map(|(offset, host, len)| (host, staging.0 + offset, len));
            owned.record.actions.downloads.extend(downloads);
        }
        Ok(())
    }

    /// Moves a copy through pinned chunks, and waits for it. Each thread alternates between two streams.
    ///
    /// # Safety
    /// Both sides of `coalesced` must be valid.
    unsafe fn copy_pipelined(&self, direction: Direction, coalesced: CoalescedCopy) -> Result<()> {
        let (device, chunk_size) = (self.device, (coalesced.len / 8).next_power_of_two());
        bulk::run_chunks_in_parallel(coalesced.len, chunk_size.clamp(MIN_PIPELINED_BYTES / 2, STAGING_SIZE), |chunks| {
            let mut queues = [Queue::new(device), Queue::new(device)];
            while let Some(offset) = chunks.take_next() {
                queues[0].synchronize_stream()?;
                // SAFETY: the chunk is part of `coalesced`, and is waited for below.
                unsafe { queues[0].transfer_staged(direction, coalesced.get_subrange(offset, chunks.size)) }?;
                queues.swap(0, 1);
            }
            queues.iter_mut().try_for_each(Queue::synchronize_stream)
        })
    }

    /// Packs the host's side into staging, and lets the driver spread it over the two axes that save the most calls.
    ///
    /// # Safety
    /// Both sides of `copy` must stay valid until the work is complete.
    unsafe fn copy_rects(&mut self, direction: Direction, copy: &StridedCopy) -> Result<()> {
        let pitch = |axis: &Axis| direction.to_host_and_device(axis.to, axis.from).1;
        let usable = |index: &usize| (copy.width..=MAX_PITCH).contains(&pitch(&copy.axes[*index]));
        let mut best = (1, None, None);
        for row in (0..copy.axes.len()).filter(usable).filter(|_| copy.width < MIN_PIPELINED_BYTES) {
            let rows = &copy.axes[row];
            let stacks = |slices: &Axis| pitch(slices) % pitch(rows) == 0 && pitch(slices) / pitch(rows) >= rows.count;
            let slices =
                copy.axes.iter().enumerate().filter(|(_, axis)| stacks(axis)).max_by_key(|(_, axis)| axis.count);
            best = best.max((rows.count * slices.map_or(1, |(_, axis)| axis.count), Some(row), slices.map(|(i, _)| i)));
        }
        let (_, Some(row), slice) = best else {
            return copy.for_each_row(|to, from| {
                let (host, device) = direction.to_host_and_device(to, from);
                // SAFETY: this is a part of `copy`.
                unsafe { self.copy_memory(direction, HostAddr(host), DeviceAddr(device), copy.width) }
            });
        };
        let (rows, slices) = (copy.axes[row], slice.map_or(Axis::SINGLE, |index| copy.axes[index]));
        let others = copy.axes.iter().enumerate().filter(|&(index, _)| index != row && Some(index) != slice);
        let others: SmallVec<Axis, 4> = others.map(|(_, axis)| *axis).collect();
        let rows_at_once = rows.count.min(STAGING_SIZE / copy.width);
        let slices_at_once = (STAGING_SIZE / (rows.count * copy.width)).max(1);

        visit_offsets(copy.to, copy.from, &others, &mut |to, from| {
            for first_slice in (0..slices.count).step_by(slices_at_once) {
                for first_row in (0..rows.count).step_by(rows_at_once) {
                    let part = StridedCopy {
                        to: to + first_slice * slices.to + first_row * rows.to,
                        from: from + first_slice * slices.from + first_row * rows.from,
                        width: copy.width,
                        axes: SmallVec::from([
                            Axis { count: rows_at_once.min(rows.count - first_row), ..rows },
                            Axis { count: slices_at_once.min(slices.count - first_slice), ..slices },
                        ]),
                    };
                    let (row_pitch, rows) = (pitch(&rows), part.axes[0].count);
                    let slice_pitch = pitch(&slices).max(row_pitch * rows);
                    let rect = Rect { width: copy.width, rows, row_pitch, slices: part.axes[1].count, slice_pitch };
                    // SAFETY: this is a part of `copy`.
                    unsafe { self.copy_rect(direction, &part, &rect) }?;
                }
            }
            Ok(())
        })
    }

    /// # Safety
    /// Both sides of `part`, whose device side is `rect`, must stay valid until the work is complete.
    unsafe fn copy_rect(&mut self, direction: Direction, part: &StridedCopy, rect: &Rect) -> Result<()> {
        let streams = self.device.require_streams();
        self.order_host_access(
            direction,
            direction == Direction::FromDevice,
            [part.get_host_extent(direction)].into_iter(),
        )?;
        let (owned, staging) = self.allocate_staging(part.count_bytes())?;
        let (pack, unpack) = part.split_through_buffer(staging.0);
        // SAFETY: the section stays valid, and the staging stays reserved until the work is complete.
        unsafe {
            if direction == Direction::ToDevice {
                pack.copy_in_process(direction);
            }
            streams.copy_rect(
                owned.stream.native,
                direction,
                staging,
                DeviceAddr(direction.to_host_and_device(part.to, part.from).1),
                rect,
            )?;
        }
        if direction == Direction::FromDevice {
            owned.record.actions.strided_downloads.push(unpack);
        }
        Ok(())
    }
}
