//! One construct's in-order work on one device. On a device without streams each call is over when it returns.

use super::Device;
use super::pool::Block;
use super::retire::{Footprint, Origin};
use super::stream::{Fence, OwnedStream, SPIN_TIMEOUT, STAGING_SIZE};
use crate::abi::CallingConvention;
use crate::address::{DeviceAddr, HostAddr, HostRange};
use crate::backend::{Function, Graph, LaunchConfig, LaunchDimensions, NativeStream};
use crate::error::{Error, Result};
use crate::image::Parameter;
use crate::source::SourceLocation;
use std::ffi::CStr;
use std::time::Instant;

/// The most deferred constructs on one stream. It bounds how far the host runs ahead, and the memory that they hold.
const MAX_DEFERRED_DEPTH: u64 = 1024;

/// What a construct does where it needs its work to be over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// It waits.
    Blocking,
    /// It goes on unless it has a download, and all later work on the device is ordered after it.
    Deferred,
    /// It goes on. The task's successors, and work that conflicts with its mappings, are ordered after its fence.
    Task,
}

/// The unsafe methods need their addresses to stay valid until the work is complete.
pub struct Queue {
    pub device: &'static Device,
    pub(super) owned: Option<Box<OwnedStream>>,
    pub(super) completion: Completion,
    has_marked_uploads: bool,
    origin: Option<Origin>,
}

impl Queue {
    #[inline]
    pub fn new(device: &'static Device) -> Self {
        Self::with_completion(device, Completion::Blocking)
    }

    #[inline]
    pub fn with_completion(device: &'static Device, completion: Completion) -> Self {
        Self { device, owned: None, completion, has_marked_uploads: false, origin: None }
    }

    #[inline]
    pub fn get_completion(&self) -> Completion {
        self.completion
    }

    /// Takes a stream unless the queue has one: that of `preferred` if nobody owns it, which saves ordering the two.
    pub(super) fn acquire_stream(&mut self, preferred: Option<Fence>) -> Result<&mut OwnedStream> {
        if self.owned.is_none() {
            let set = &self.device.stream_set;
            let deferred = if set.has_deferred_work() { set.find_deferred_work() } else { Default::default() };
            // Deferred work has no event, so a task behind it on its stream would hold up whatever waits for it.
            let is_task = self.completion == Completion::Task;
            let candidates = preferred.iter().chain(deferred.iter().filter(|_| !is_task));
            let mut candidates = candidates.filter(|fence| fence.is_last_submitted());
            let mut owned = match candidates.find_map(|fence| set.try_take_stream(fence.stream)) {
                Some(owned) => owned,
                None => set.take_stream(self.device.require_streams(), is_task)?,
            };
            if owned.stream.count_pending_records() == 0 {
                owned.staged_bytes = 0;
            }
            owned.has_downloads = false;
            owned.record.clear_ranges();
            self.owned = Some(owned);
            deferred.into_iter().try_for_each(|fence| self.order_after_fence(fence))?;
        }
        Ok(self.owned.as_mut().expect("acquired above"))
    }

    /// The stream, marked as having work.
    pub(super) fn prepare_enqueue(&mut self) -> Result<&mut OwnedStream> {
        let owned = self.acquire_stream(None)?;
        owned.is_busy = true;
        Ok(owned)
    }

    /// The native stream, on which the next wait then waits. It is null on a device without streams.
    #[inline(always)]
    pub fn get_stream(&mut self) -> Result<NativeStream> {
        match self.device.streams {
            Some(_) => Ok(self.prepare_enqueue()?.stream.native),
            None => Ok(NativeStream::default()),
        }
    }

    /// Names the construct in the report of a fault that is found after it has returned.
    #[inline]
    pub fn set_origin(&mut self, location: SourceLocation, kernel: Option<&'static CStr>) {
        self.origin = Some(Origin { location, kernel });
    }

    /// Makes this queue's later work, and its completion, wait for `fence`.
    pub fn order_after_fence(&mut self, fence: Fence) -> Result<()> {
        if fence.is_complete() {
            return Ok(());
        }
        let (device, streams) = (self.device, self.device.require_streams());
        let owned = self.acquire_stream(Some(fence))?;
        if owned.stream.index == fence.stream.index {
            return Ok(());
        }
        owned.is_busy = true;
        if owned.is_ordered_after(fence) {
            return Ok(());
        }
        let is_ordered = match device.stream_set.get_event(fence) {
            Some(event) => streams.wait_for_event(owned.stream.native, event)?,
            None => fence.is_complete() || streams.wait_for_stream(owned.stream.native, fence.stream.native)?,
        };
        if !is_ordered {
            return device.wait_for_fence(fence);
        }
        owned.record_order(fence);
        Ok(())
    }

    /// Whether [`Queue::order_after_conflicts`] has anything to do.
    #[inline]
    pub fn may_conflict(&self) -> bool {
        self.completion == Completion::Task || self.device.stream_set.has_pending_tasks()
    }

    /// Orders the queue after the running tasks that create, change or remove a mapping that it uses, and after those
    /// that use a mapping that it changes. `mappings` gives each one's host range, and whether the queue changes it.
    #[inline(never)]
    pub fn order_after_conflicts(&mut self, mappings: impl Iterator<Item = (HostRange, bool)>) -> Result<()> {
        let (set, mut own_footprint) = (&self.device.stream_set, Footprint::default());
        let own_stream = self.owned.as_ref().map(|owned| owned.stream);
        let footprint = match self.completion {
            Completion::Task => &mut self.acquire_stream(None)?.record.footprint,
            _ => &mut own_footprint,
        };
        for (range, is_changed) in mappings {
            footprint.used.insert(range);
            if is_changed {
                footprint.changed.insert(range);
            }
        }
        set.find_conflicts(own_stream, footprint).into_iter().try_for_each(|fence| self.order_after_fence(fence))
    }

    /// `len` bytes of pinned memory, at most [`STAGING_SIZE`], that stay reserved until the work is complete.
    pub(super) fn allocate_staging(&mut self, len: usize) -> Result<(&mut OwnedStream, HostAddr)> {
        let (device, is_blocking) = (self.device, self.completion == Completion::Blocking);
        let owned = self.prepare_enqueue()?;
        if owned.staged_bytes + len > STAGING_SIZE && (is_blocking || !device.stream_set.retain_staging(owned)) {
            self.synchronize_stream()?;
        }
        let owned = self.prepare_enqueue()?;
        let buffer = match owned.staging {
            Some(buffer) => buffer,
            None => {
                owned.staged_bytes = 0;
                *owned.staging.insert(device.allocate_staging_buffer()?)
            }
        };
        let start = buffer + owned.staged_bytes;
        owned.staged_bytes += len.next_multiple_of(64);
        Ok((owned, start))
    }

    /// Copies into this GPU from one of the same platform, itself included.
    ///
    /// # Safety
    /// `len` bytes must be valid at `to` on this device and at `from` on `source`.
    pub unsafe fn copy_peer(&mut self, to: DeviceAddr, source: &Device, from: DeviceAddr, len: usize) -> Result<()> {
        if source.number != self.device.number {
            source.drain_deferred_work()?;
        }
        let peer = source.require_streams().get_native_handles();
        // SAFETY: both ranges are valid.
        unsafe { self.device.require_streams().copy_peer(self.get_stream()?, to, &peer, from, len) }
    }

    /// # Safety
    /// `len` bytes at `address` must be memory of this GPU.
    pub unsafe fn fill_memory(&mut self, address: DeviceAddr, byte: u8, len: usize) -> Result<()> {
        // SAFETY: the range is valid.
        unsafe { self.device.require_streams().fill_memory(self.get_stream()?, address, byte, len) }
    }

    /// # Safety
    /// `parameters` must be what `function` takes under `convention`.
    #[inline(always)]
    pub unsafe fn launch_kernel(
        &mut self,
        function: &Function,
        dimensions: &LaunchDimensions,
        parameters: &mut [usize],
        convention: CallingConvention,
    ) -> Result<()> {
        if let Some(expected) = function.parameter_bytes
            && expected.next_multiple_of(8) != size_of_val(parameters)
        {
            bail!("the kernel takes {expected} bytes of arguments, and the program passed {}", size_of_val(parameters));
        }
        // SAFETY: the parameters suit the kernel.
        unsafe { self.device.backend.launch_kernel(self.get_stream()?, function, dimensions, parameters, convention) }
    }

    /// # Safety
    /// `parameters` must be what `function` takes, at the offsets of `layout`.
    #[inline]
    pub unsafe fn launch_grid(
        &mut self,
        function: &Function,
        config: &LaunchConfig,
        parameters: &[usize],
        layout: &[Parameter],
    ) -> Result<()> {
        // SAFETY: the parameters suit the kernel.
        unsafe { self.device.backend.launch_grid(self.get_launch_stream()?, function, config, parameters, layout) }
    }

    /// # Safety
    /// `graph` must be this device's, and the memory that its kernels use must stay valid until the work is complete.
    pub unsafe fn launch_graph(&mut self, graph: &dyn Graph) -> Result<()> {
        // SAFETY: the stream is live, and the memory stays valid.
        unsafe { graph.launch_graph(self.get_launch_stream()?.handle) }
    }

    /// As [`Queue::get_stream`], but follows [`Queue::redirect_launches`].
    #[inline(always)]
    fn get_launch_stream(&mut self) -> Result<NativeStream> {
        let native = self.get_stream()?;
        let handle = self.owned.as_ref().and_then(|owned| owned.launch_handle);
        Ok(NativeStream { handle: handle.unwrap_or(native.handle), ..native })
    }

    /// Makes later work wait for what `earlier` has enqueued so far.
    pub fn wait_for_stream(&mut self, earlier: &mut Queue) -> Result<()> {
        let Some(earlier_stream) = earlier.owned.as_ref().filter(|owned| owned.is_busy).map(|owned| owned.stream)
        else {
            return Ok(());
        };
        let is_ordered = self.device.require_streams().wait_for_stream(self.get_stream()?, earlier_stream.native)?;
        if is_ordered { Ok(()) } else { earlier.synchronize_stream() }
    }

    /// Saves asking the driver, once a queue that is ordered after this one has drained.
    #[inline]
    pub fn assume_idle(&mut self) -> Result<()> {
        self.owned.as_mut().map_or(Ok(()), |owned| self.device.retire_owned(owned))
    }

    /// Whether all work is done, in which case the downloads have reached their destinations.
    pub fn query_stream(&mut self) -> Result<bool> {
        let (device, Some(owned)) = (self.device, self.owned.as_mut()) else { return Ok(true) };
        let has_work = owned.is_busy || owned.stream.count_pending_records() > 0;
        let stream = owned.stream.native;
        if has_work && !device.require_streams().query_stream(stream).map_err(|error| self.add_fault(error))? {
            return Ok(false);
        }
        self.assume_idle().map(|()| true)
    }

    /// Waits for all work, whatever the queue's [`Completion`].
    #[inline]
    pub fn synchronize_stream(&mut self) -> Result<()> {
        if self.owned.is_some() && !self.poll_briefly()? { self.sleep_until_idle() } else { Ok(()) }
    }

    /// Whether all work is done within [`SPIN_TIMEOUT`].
    #[inline(never)]
    fn poll_briefly(&mut self) -> Result<bool> {
        let start = Instant::now();
        while !self.query_stream()? {
            if start.elapsed() > SPIN_TIMEOUT {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[cold]
    fn sleep_until_idle(&mut self) -> Result<()> {
        let stream = self.get_stream()?;
        self.device.require_streams().synchronize_stream(stream).map_err(|error| self.add_fault(error))?;
        self.assume_idle()
    }

    /// Call this where other constructs may go on as if the work so far were over: it either is, or they are ordered
    /// after it.
    #[inline]
    pub fn complete_work(&mut self) -> Result<()> {
        if self.try_complete_work()? { Ok(()) } else { self.sleep_until_idle() }
    }

    /// As [`Queue::complete_work`], but returns false rather than wait for longer than [`SPIN_TIMEOUT`].
    #[inline]
    pub fn try_complete_work(&mut self) -> Result<bool> {
        if self.owned.is_some() { self.submit_or_poll() } else { Ok(true) }
    }

    #[inline(never)]
    fn submit_or_poll(&mut self) -> Result<bool> {
        let (set, streams) = (&self.device.stream_set, self.device.require_streams());
        let owned = self.owned.as_mut().expect("checked by the caller");
        let has_room = || owned.stream.count_pending_records() < MAX_DEFERRED_DEPTH;
        match self.completion {
            Completion::Task | Completion::Deferred if !owned.is_busy => {
                owned.record.clear_ranges();
                return Ok(true);
            }
            Completion::Task => {
                let event = set.take_event(streams)?;
                streams.record_event(event, owned.stream.native)?;
                owned.record.event = Some(event);
            }
            Completion::Deferred if owned.record.host_writes.is_empty() && has_room() => {}
            _ => return self.poll_briefly(),
        }
        owned.record.origin = self.origin;
        set.submit_record(owned);
        Ok(true)
    }

    /// Gives up the stream without waiting, and returns the fence of its work, unless that is complete.
    pub fn detach_work(&mut self) -> Result<Option<Fence>> {
        self.complete_work_as(Completion::Task)?;
        Ok(std::mem::replace(self, Queue::new(self.device)).get_fence())
    }

    /// Leaves the work running, with all later work on the device ordered after it.
    pub fn defer_work(&mut self) -> Result<()> {
        self.complete_work_as(Completion::Deferred)
    }

    fn complete_work_as(&mut self, completion: Completion) -> Result<()> {
        let previous = std::mem::replace(&mut self.completion, completion);
        let result = self.complete_work();
        self.completion = previous;
        result
    }

    /// Call this after waiting for a fence, which does not make a kernel's `printf` output appear.
    pub fn flush_kernel_output(&mut self) -> Result<()> {
        if self.device.require_streams().uses_printf() {
            self.prepare_enqueue()?;
        }
        self.synchronize_stream()
    }

    /// Marks the end of the uploads of a blocking queue, for [`Queue::cancel_downloads`].
    pub fn mark_uploads(&mut self) -> Result<()> {
        self.has_marked_uploads = self.completion == Completion::Blocking;
        match self.owned.as_ref().map(|owned| owned.stream.native).filter(|_| self.has_marked_uploads) {
            Some(stream) => self.device.require_streams().record_event(stream.event, stream),
            None => Ok(()),
        }
    }

    pub fn has_marked_uploads(&self) -> bool {
        self.has_marked_uploads
    }

    /// Waits for the marked uploads, and not for the kernel after them. The staged downloads will not be delivered.
    #[cold]
    pub fn cancel_downloads(&mut self) -> Result<()> {
        let owned = self.owned.as_mut().expect("only a queue with a stream has work");
        owned.record.actions.discard_downloads();
        let event = owned.stream.native.event;
        self.device.require_streams().synchronize_event(event).map_err(|error| self.add_fault(error))
    }

    /// After [`Queue::complete_work`]: the fence of the work that is still running, if any.
    pub fn get_fence(&self) -> Option<Fence> {
        self.owned.as_ref().map(|owned| owned.stream.get_last_fence()).filter(|fence| !fence.is_complete())
    }

    /// Whether the queue has enqueued a download that it may not have waited for.
    pub fn has_downloads(&self) -> bool {
        self.owned.as_ref().is_some_and(|owned| owned.has_downloads)
    }

    /// Returns `blocks` to the pool once no work can use them: this queue's, and that of deferred constructs.
    #[inline]
    pub fn release_blocks(&mut self, blocks: &mut Vec<Block>) -> Result<()> {
        if self.owned.is_some() || self.device.stream_set.has_deferred_work() {
            self.defer_release(blocks)?;
        }
        if blocks.is_empty() { Ok(()) } else { self.device.release_blocks(blocks.drain(..)) }
    }

    #[inline(never)]
    fn defer_release(&mut self, blocks: &mut Vec<Block>) -> Result<()> {
        self.acquire_stream(None)?;
        self.complete_work()?;
        if let Some(fence) = self.get_fence() {
            self.device.stream_set.edit_record(fence, |record| record.actions.blocks.append(blocks));
        }
        Ok(())
    }

    /// A failed wait may be the fault of an earlier construct, or of this one.
    #[cold]
    fn add_fault(&self, error: Error) -> Error {
        self.device.report_late_fault(error, self.origin)
    }

    #[inline(never)]
    fn release_stream(&mut self) {
        let mut owned = self.owned.take().expect("checked by the caller");
        // Only an error leaves work behind. The staging must not be reused under it, and the error is already known.
        if owned.is_busy {
            let result = self.device.require_streams().synchronize_stream(owned.stream.native);
            let _ = result.map_err(|error| self.add_fault(error));
            owned.record.actions.discard_downloads();
            let _ = self.device.retire_owned(&mut owned);
        }
        self.device.stream_set.return_stream(owned);
    }
}

impl Drop for Queue {
    #[inline]
    fn drop(&mut self) {
        if self.owned.is_some() {
            self.release_stream();
        }
    }
}
