//! Orders a GPU's queue relative to a stream that the program owns. Each `handle` is a live stream of that GPU.

use super::queue::Queue;
use crate::backend::NativeStream;
use crate::config;
use crate::error::Result;

impl Queue {
    /// Sends the following launches to the stream `handle`, until [`Queue::wait_for_caller_stream`].
    pub fn redirect_launches(&mut self, handle: usize) -> Result<()> {
        // Without `--async`, deferred work is CUDA-style launches, which only their own streams order.
        if self.owned.is_some() || (config::get_config().is_async && self.device.stream_set.has_deferred_work()) {
            self.signal_caller_stream(handle)?;
        }
        self.prepare_enqueue()?.launch_handle = Some(handle);
        Ok(())
    }

    /// Makes this queue's later work, and its completion, wait for what the stream `handle` has now.
    pub fn wait_for_caller_stream(&mut self, handle: usize) -> Result<()> {
        let owned = self.prepare_enqueue()?;
        let own = owned.stream.native;
        owned.launch_handle = None;
        // After an error, the memory that the caller's stream uses is about to be freed.
        self.order_streams(own.handle, handle)
            .inspect_err(|_| _ = self.device.require_streams().synchronize_stream(NativeStream { handle, ..own }))
    }

    /// Makes later work on the stream `handle` wait for what this queue has now.
    pub fn signal_caller_stream(&mut self, handle: usize) -> Result<()> {
        let own = self.get_stream()?;
        self.order_streams(handle, own.handle)
    }

    /// Other threads may record a stream's own event at any time, so this takes another.
    fn order_streams(&self, later: usize, earlier: usize) -> Result<()> {
        let (set, streams) = (&self.device.stream_set, self.device.require_streams());
        let event = set.take_event(streams)?;
        let result = streams
            .wait_for_stream(NativeStream { handle: later, event }, NativeStream { handle: earlier, event })
            .and_then(|is_ordered| if is_ordered { Ok(()) } else { streams.synchronize_event(event) });
        set.return_event(event);
        result
    }
}
