//! The interface of a device that has its own memory and runs work asynchronously.

use super::{EncodedTensorMap, Graph, GraphLimits};
use crate::abi::{DeviceInfo, TensorMap};
use crate::address::{DeviceAddr, Direction, HostAddr};
use crate::error::Result;
use std::ffi::c_void;
use std::time::Duration;

/// A `CUevent` or `hipEvent_t`.
#[derive(Clone, Copy, Debug, Default)]
pub struct NativeEvent(pub usize);

/// A driver's stream, and an event with which to mark a point in it.
#[derive(Clone, Copy, Debug, Default)]
pub struct NativeStream {
    pub handle: usize,
    pub event: NativeEvent,
}

/// Up to three dimensions of device memory: `slices` of `rows` of `width` bytes.
#[derive(Clone, Copy, Debug)]
pub struct Rect {
    pub width: usize,
    pub rows: usize,
    pub row_pitch: usize,
    pub slices: usize,
    /// A multiple of `row_pitch`.
    pub slice_pitch: usize,
}

/// What a device with its own memory and queues adds.
pub trait Streams: Send + Sync {
    fn create_stream(&self) -> Result<NativeStream>;
    fn query_stream(&self, stream: NativeStream) -> Result<bool>;
    fn create_event(&self) -> Result<NativeEvent>;
    /// Unlike [`Streams::create_event`]'s, this event stores the device's time when it completes.
    fn create_timing_event(&self) -> Result<NativeEvent>;
    /// The time from `start` to `end`, which must be complete timing events; or 0 if `end` is the earlier.
    fn get_elapsed_time(&self, start: NativeEvent, end: NativeEvent) -> Result<Duration>;
    fn record_event(&self, event: NativeEvent, stream: NativeStream) -> Result<()>;
    fn query_event(&self, event: NativeEvent) -> Result<bool>;
    /// Waits without using the processor.
    fn synchronize_event(&self, event: NativeEvent) -> Result<()>;
    /// Makes later work on `stream` wait for `event` as it was last recorded. Returns false if the driver cannot.
    fn wait_for_event(&self, stream: NativeStream, event: NativeEvent) -> Result<bool>;

    /// A blocking event sleeps whatever the context's flags, which belong to the program and stay as they are.
    fn synchronize_stream(&self, stream: NativeStream) -> Result<()> {
        self.record_event(stream.event, stream)?;
        self.synchronize_event(stream.event)
    }

    /// Makes later work on `stream` wait for what `earlier` has now. Returns false if the driver cannot.
    fn wait_for_stream(&self, stream: NativeStream, earlier: NativeStream) -> Result<bool> {
        self.record_event(earlier.event, earlier)?;
        self.wait_for_event(stream, earlier.event)
    }

    /// Whether some kernel's output appears only after a wait for a stream, and not after a query of an event.
    fn uses_printf(&self) -> bool;
    /// `None` if the driver has no usable graphs.
    fn get_graph_limits(&self) -> Option<GraphLimits>;
    fn create_graph(&self) -> Result<Box<dyn Graph + '_>>;
    fn encode_tensor_map(&self, map: &TensorMap, address: DeviceAddr) -> Result<EncodedTensorMap>;
    /// # Safety
    /// `len` bytes at `host` and at `device` must stay valid until `stream` has run the copy.
    unsafe fn copy_memory(
        &self,
        stream: NativeStream,
        direction: Direction,
        host: HostAddr,
        device: DeviceAddr,
        len: usize,
    ) -> Result<()>;
    /// The host's side is packed, and pinned.
    ///
    /// # Safety
    /// `rect` at `device`, and its packed bytes at `host`, must stay valid until `stream` has run the copy.
    unsafe fn copy_rect(
        &self,
        stream: NativeStream,
        direction: Direction,
        host: HostAddr,
        device: DeviceAddr,
        rect: &Rect,
    ) -> Result<()>;
    /// Copies into this device from itself or another device of its platform, which `source` identifies.
    ///
    /// # Safety
    /// `len` bytes at `to` and at `from` must stay valid until `stream` has run the copy.
    unsafe fn copy_peer(
        &self,
        stream: NativeStream,
        to: DeviceAddr,
        source: &DeviceInfo,
        from: DeviceAddr,
        len: usize,
    ) -> Result<()>;
    /// # Safety
    /// `len` bytes at `device` must stay valid until `stream` has run the fill.
    unsafe fn fill_memory(&self, stream: NativeStream, device: DeviceAddr, byte: u8, len: usize) -> Result<()>;
    fn pin_memory(&self, host: HostAddr, len: usize) -> Result<()>;
    fn unpin_memory(&self, host: HostAddr) -> Result<()>;
    /// Whether the driver knows this address, as pinned or managed memory, so that it can be used in place.
    fn is_pinned(&self, host: HostAddr) -> bool;
    fn get_free_memory(&self) -> Result<usize>;
    fn get_native_handles(&self) -> DeviceInfo;
}

impl NativeStream {
    pub fn as_ptr(self) -> *mut c_void {
        self.handle as *mut c_void
    }
}
