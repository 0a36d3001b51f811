//! The streams, events and copies of a started GPU.

use super::Context;
use super::api::{self, Handle, call};
use super::device::GpuDevice;
use super::driver::{Driver, on_stream};
use super::graph::GpuGraph;
use crate::abi::{DeviceInfo, TensorMap};
use crate::address::{DeviceAddr, Direction, HostAddr};
use crate::backend::{EncodedTensorMap, Graph, GraphLimits, NativeEvent, NativeStream, Rect, Streams};
use crate::error::Result;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

impl GpuDevice {
    fn create_event_with_flags(&self, flags: u32) -> Result<NativeEvent> {
        let (vendor, api, _context) = (self.driver.vendor, self.driver.get_api(), self.driver.enter_context()?);
        let mut event = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(vendor, api.event_create, &mut event, flags) }?;
        Ok(NativeEvent(event as usize))
    }
}

impl Streams for GpuDevice {
    fn create_stream(&self) -> Result<NativeStream> {
        let (vendor, api, _context) = (self.driver.vendor, self.driver.get_api(), self.driver.enter_context()?);
        let mut stream = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(vendor, api.stream_create, &mut stream, api::STREAM_NON_BLOCKING) }?;
        Ok(NativeStream { handle: stream as usize, event: self.create_event()? })
    }

    fn query_stream(&self, stream: NativeStream) -> Result<bool> {
        // SAFETY: streams are never destroyed.
        let idle = unsafe { on_stream!(self.driver, stream_query, stream.as_ptr()) }? == api::SUCCESS;
        if idle && self.uses_printf() {
            // SAFETY: streams are never destroyed.
            unsafe { on_stream!(self.driver, stream_synchronize, stream.as_ptr()) }?;
        }
        Ok(idle)
    }

    fn create_event(&self) -> Result<NativeEvent> {
        self.create_event_with_flags(api::EVENT_BLOCKING_WITHOUT_TIMING)
    }

    fn create_timing_event(&self) -> Result<NativeEvent> {
        self.create_event_with_flags(0)
    }

    fn get_elapsed_time(&self, start: NativeEvent, end: NativeEvent) -> Result<Duration> {
        let milliseconds = std::cell::Cell::new(0.0);
        // SAFETY: events are never destroyed, and the driver writes one number.
        unsafe {
            on_stream!(self.driver, event_elapsed_time, milliseconds.as_ptr(), start.0 as Handle, end.0 as Handle)
        }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds.get()) / 1e3).unwrap_or_default())
    }

    fn record_event(&self, event: NativeEvent, stream: NativeStream) -> Result<()> {
        // SAFETY: streams and events are never destroyed.
        unsafe { on_stream!(self.driver, event_record, event.0 as Handle, stream.as_ptr()) }.map(drop)
    }

    fn query_event(&self, event: NativeEvent) -> Result<bool> {
        // SAFETY: events are never destroyed.
        Ok(unsafe { on_stream!(self.driver, event_query, event.0 as Handle) }? == api::SUCCESS)
    }

    fn uses_printf(&self) -> bool {
        self.uses_printf.load(Relaxed)
    }

    fn get_graph_limits(&self) -> Option<GraphLimits> {
        self.driver.vendor.get_graph_limits()
    }

    fn create_graph(&self) -> Result<Box<dyn Graph + '_>> {
        Ok(Box::new(GpuGraph::create_graph(&self.driver, &self.shared_memory)?))
    }

    fn synchronize_event(&self, event: NativeEvent) -> Result<()> {
        // SAFETY: events are never destroyed.
        unsafe { on_stream!(self.driver, event_synchronize, event.0 as Handle) }.map(drop)
    }

    fn wait_for_event(&self, stream: NativeStream, event: NativeEvent) -> Result<bool> {
        let Ok(wait) = self.driver.vendor.get_api().stream_wait_event.require_symbol() else { return Ok(false) };
        // SAFETY: streams and events are never destroyed.
        self.driver.call_on_stream(wait.name, || unsafe { (wait.function)(stream.as_ptr(), event.0 as Handle, 0) })?;
        Ok(true)
    }

    fn encode_tensor_map(&self, map: &TensorMap, address: DeviceAddr) -> Result<EncodedTensorMap> {
        let _context = self.driver.enter_context()?;
        self.driver.vendor.encode_tensor_map(map, address)
    }

    unsafe fn copy_memory(
        &self,
        stream: NativeStream,
        direction: Direction,
        host: HostAddr,
        device: DeviceAddr,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the memory stays valid until the stream has run the work.
        unsafe {
            match direction {
                Direction::ToDevice => on_stream!(self.driver, copy_to_device, device.0, host.0, len, stream.as_ptr()),
                Direction::FromDevice => on_stream!(self.driver, copy_to_host, host.0, device.0, len, stream.as_ptr()),
            }
        }
        .map(drop)
    }

    unsafe fn copy_rect(
        &self,
        stream: NativeStream,
        direction: Direction,
        host: HostAddr,
        device: DeviceAddr,
        rect: &Rect,
    ) -> Result<()> {
        let _context = self.driver.enter_context()?;
        // SAFETY: the memory stays valid until the stream has run the work.
        unsafe { self.driver.vendor.copy_rect(stream.as_ptr(), direction, host, device, rect) }
    }

    unsafe fn copy_peer(
        &self,
        stream: NativeStream,
        to: DeviceAddr,
        source: &DeviceInfo,
        from: DeviceAddr,
        len: usize,
    ) -> Result<()> {
        let (Driver { vendor, context }, source) = (self.driver, Context::from(source));
        if source == context {
            // SAFETY: the memory stays valid until the stream has run the work.
            return unsafe { on_stream!(self.driver, copy_on_device, to.0, from.0, len, stream.as_ptr()) }.map(drop);
        }
        let _context = self.driver.enter_context()?;
        self.try_peer_access(source);
        // SAFETY: the memory stays valid until the stream has run the work.
        unsafe { vendor.copy_peer(stream.as_ptr(), (context, to), (source, from), len) }
    }

    unsafe fn fill_memory(&self, stream: NativeStream, device: DeviceAddr, byte: u8, len: usize) -> Result<()> {
        // SAFETY: the memory stays valid until the stream has run the work.
        unsafe { on_stream!(self.driver, fill, device.0, byte, len, stream.as_ptr()) }.map(drop)
    }

    fn pin_memory(&self, host: HostAddr, len: usize) -> Result<()> {
        let (pin, _context) = (self.driver.get_api().pin.require_symbol()?, self.driver.enter_context()?);
        // SAFETY: the driver checks the range.
        unsafe { call!(self.driver.vendor, pin, host.0, len, api::HOST_PORTABLE_AND_MAPPED) }
    }

    fn unpin_memory(&self, host: HostAddr) -> Result<()> {
        let _context = self.driver.enter_context()?;
        // SAFETY: the driver checks the address.
        unsafe { call!(self.driver.vendor, self.driver.get_api().unpin.require_symbol()?, host.0) }
    }

    fn is_pinned(&self, host: HostAddr) -> bool {
        self.driver.enter_context().is_ok_and(|_context| self.driver.vendor.is_pinned(host))
    }

    fn get_free_memory(&self) -> Result<usize> {
        let (mut free, mut total, _context) = (0, 0, self.driver.enter_context()?);
        // SAFETY: the driver writes two sizes.
        unsafe { call!(self.driver.vendor, self.driver.get_api().memory_info, &mut free, &mut total) }?;
        Ok(free)
    }

    fn get_native_handles(&self) -> DeviceInfo {
        self.driver.context.into()
    }
}
