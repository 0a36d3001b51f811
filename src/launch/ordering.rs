//! A submission's queues, and their order relative to other submissions and to a stream of the caller's.

use crate::device::{Device, Fence, Fences, Queue};
use crate::error::Result;

/// What a submission runs after.
#[derive(Default)]
pub struct Order {
    /// Fences of the submission's own device.
    pub fences: Fences,
    /// It follows another submission, even if that has no fence because it is complete.
    pub is_chained: bool,
    /// A live stream of the caller's. Its later work follows the submission, too.
    pub stream: Option<usize>,
}

pub(super) struct Queues {
    pub serial: Queue,
    /// By group index. Their work has always been joined to `serial`.
    pub groups: Vec<Queue>,
    /// The work that the queues have given up. The serial queue's is last.
    fences: Fences,
}

impl Queues {
    pub fn new(device: &'static Device) -> Self {
        Self { serial: Queue::new(device), groups: Vec::new(), fences: Fences::new() }
    }

    /// Calls `enqueue`, whose work then runs as `order` says. If that work `is_launch_sequence`, nothing but launches
    /// on the serial queue, it goes on the caller's stream itself.
    #[inline(always)]
    pub fn enqueue_in_order(
        &mut self,
        order: &Order,
        is_launch_sequence: bool,
        enqueue: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !order.fences.is_empty() || order.stream.is_some() {
            self.begin_ordered_work(order, is_launch_sequence)?;
        }
        let result = enqueue(self);
        match order.stream {
            // Even after an error, since the clean-up must wait for the launches that succeeded.
            Some(stream) if is_launch_sequence => result.and(self.serial.wait_for_caller_stream(stream)),
            Some(stream) => result.and_then(|()| self.serial.signal_caller_stream(stream)),
            None => result,
        }
    }

    #[inline(never)]
    fn begin_ordered_work(&mut self, order: &Order, is_launch_sequence: bool) -> Result<()> {
        for &fence in order.fences.iter().filter(|fence| !fence.is_complete()) {
            self.serial.order_after_fence(fence)?;
            // The queue may have taken the fence's own stream, whose work the groups must then follow too.
            self.serial.get_stream()?;
        }
        match order.stream {
            Some(stream) if is_launch_sequence => self.serial.redirect_launches(stream),
            Some(stream) => self.serial.wait_for_caller_stream(stream),
            None => Ok(()),
        }
    }

    /// Gives up the streams without waiting, and returns the fence of all the work, unless it is complete.
    pub fn detach_work(&mut self) -> Result<Option<Fence>> {
        for queue in self.groups.iter_mut().chain([&mut self.serial]) {
            self.fences.extend(queue.detach_work()?);
        }
        Ok(self.fences.last().copied())
    }

    pub fn query_completion(&mut self) -> Result<bool> {
        match self.fences.last() {
            Some(&fence) => self.serial.device.query_fence(fence),
            None => self.serial.query_stream(),
        }
    }

    #[inline(always)]
    pub fn wait_for_detached_work(&mut self) -> Result<()> {
        if self.fences.is_empty() { Ok(()) } else { self.wait_for_fences() }
    }

    #[inline(never)]
    fn wait_for_fences(&mut self) -> Result<()> {
        self.fences.iter().rev().try_for_each(|&fence| self.serial.device.wait_for_fence(fence))?;
        self.fences.clear();
        self.serial.flush_kernel_output()
    }

    /// Call this once the serial queue has drained.
    #[inline(always)]
    pub fn release_streams(&mut self) -> Result<()> {
        let mut result = Ok(());
        if self.serial.device.get_streams().is_none() {
            return result;
        }
        while let Some(mut queue) = self.groups.pop() {
            result = result.and(queue.assume_idle());
        }
        self.serial = Queue::new(self.serial.device);
        result
    }

    /// Waits for all work after an error, which is the one to report.
    #[cold]
    pub fn drain_queues(&mut self) {
        let device = self.serial.device;
        self.fences.iter().for_each(|&fence| _ = device.wait_for_fence(fence));
        // Dropping a queue drains it.
        *self = Self::new(device);
    }
}
