//! A kernel cannot wake the host, so the server polls: the longer it has been idle, the more rarely.

use super::channel::Channel;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A warp's next packet, or its next request, usually comes within this time.
const SPIN_DURATION: Duration = Duration::from_micros(200);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The image has been unloaded, or the driver has shut down.
pub struct Interrupted;

pub struct Backoff {
    idle_since: Instant,
    stop_requested: Arc<AtomicBool>,
}

impl Backoff {
    pub fn new(stop_requested: Arc<AtomicBool>) -> Self {
        Self { idle_since: Instant::now(), stop_requested }
    }

    pub fn reset_interval(&mut self) {
        self.idle_since = Instant::now();
    }

    pub fn wait_interval(&self, channel: &Channel) -> Result<(), Interrupted> {
        if self.stop_requested.load(Relaxed) {
            return Err(Interrupted);
        }
        match self.idle_since.elapsed() {
            idle_time if idle_time < SPIN_DURATION => std::thread::yield_now(),
            idle_time => std::thread::sleep((idle_time / 8).min(MAX_POLL_INTERVAL)),
        }
        if channel.is_mapped() { Ok(()) } else { Err(Interrupted) }
    }
}
