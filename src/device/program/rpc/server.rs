//! The thread that watches one image's channel. It does not depend on what the launching threads are doing.

use super::backoff::{Backoff, Interrupted};
use super::channel::{Channel, Version};
use super::heap::Heap;
use super::port::Port;
use super::requests;
use crate::device::Device;
use crate::error::Result;
use crate::os::thread::Thread;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

struct Service {
    channel: Channel,
    heap: Arc<Heap>,
    stop: Arc<AtomicBool>,
}

impl Service {
    fn poll_ports(&self) -> std::result::Result<(), Interrupted> {
        let mut backoff = Backoff::new(self.stop.clone());
        loop {
            for index in 0..self.channel.ports {
                if let Some(mut port) = Port::open(&self.channel, index, &mut backoff) {
                    requests::serve_request(&mut port, &self.heap)?;
                    port.close();
                }
            }
            backoff.wait_interval(&self.channel)?;
        }
    }
}

/// Dropping it stops the thread.
pub struct Server {
    service: Arc<Service>,
    thread: Thread,
    process: u32,
}

impl Server {
    pub fn start(device: &'static Device, version: Version, lanes: usize) -> Result<Self> {
        let channel = Channel::new(device, version, lanes)?;
        let service = Arc::new(Service { channel, heap: Heap::for_device(device, version)?, stop: Arc::default() });
        let thread_service = service.clone();
        let thread = Thread::spawn(c"offramp-rpc", move || _ = thread_service.poll_ports())?;
        Ok(Self { service, thread, process: std::process::id() })
    }

    pub fn get_channel(&self) -> &Channel {
        &self.service.channel
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // A forked child has neither the thread nor a driver to free the memory through.
            return std::mem::forget(self.service.clone());
        }
        self.service.stop.store(true, Relaxed);
        // SAFETY: the thread is this process's, and is joined once.
        unsafe { self.thread.join() };
    }
}
