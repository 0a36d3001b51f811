//! Caches a task list for each thread, and keeps the modules of a list loaded while it is in flight.

use super::DeviceSlot;
use super::modules::{self, Module};
use crate::error::Result;
use crate::launch::{Order, Submission};
use smallvec::SmallVec;
use std::cell::Cell;
use std::sync::atomic::Ordering;

/// Modules that cannot be unloaded until they are released, or this is dropped.
#[derive(Default)]
pub struct RetainedModules(SmallVec<&'static Module, 2>);

impl RetainedModules {
    #[inline]
    pub fn retain_module(&mut self, module: &'static Module) {
        if !self.0.iter().rev().any(|&held| std::ptr::eq(held, module)) {
            module.user_count.fetch_add(1, Ordering::Relaxed);
            self.0.push(module);
        }
    }

    pub fn as_slice(&self) -> &[&'static Module] {
        &self.0
    }

    #[inline(always)]
    fn release_modules(&mut self) {
        while let Some(module) = self.0.pop() {
            module.user_count.fetch_sub(1, Ordering::Release);
        }
    }
}

impl Drop for RetainedModules {
    fn drop(&mut self) {
        self.release_modules();
    }
}

pub struct TaskList {
    pub submission: Submission,
    pub modules: RetainedModules,
    pub(super) is_running: bool,
}

thread_local!(static CACHED_LIST: Cell<Option<Box<TaskList>>> = const { Cell::new(None) });

impl TaskList {
    /// An empty list.
    #[inline(always)]
    pub fn new(slot: &'static DeviceSlot) -> Result<Box<Self>> {
        let environment = slot.ensure_initialized().map_err(|error| error.add_context(slot))?;
        let fresh = || {
            Box::new(Self { submission: Submission::new(environment), modules: Default::default(), is_running: false })
        };
        let mut list = CACHED_LIST.try_with(Cell::take).ok().flatten().unwrap_or_else(fresh);
        list.submission.clear(environment, modules::has_unified_memory(slot));
        Ok(list)
    }

    /// # Safety
    /// The operands of `self` must match their kernels' parameters, and their memory must stay valid until it completes.
    #[inline(always)]
    pub unsafe fn start_tasks(&mut self, order: &Order) -> Result<()> {
        // SAFETY: the operands match the kernels, and stay valid.
        unsafe { self.submission.start_tasks(order) }.map(|is_running| self.is_running = is_running)
    }

    /// Makes `order`, which is for work on `slot`, follow this list. Across devices the host waits.
    pub fn add_to_order(&mut self, order: &mut Order, slot: &DeviceSlot) -> Result<()> {
        let device = &self.submission.get_environment().device;
        order.is_chained = true;
        match if self.is_running { self.submission.create_fence()? } else { None } {
            Some(fence) if device.number == slot.number => order.fences.push(fence),
            Some(fence) => device.wait_for_fence(fence)?,
            None => {}
        }
        Ok(())
    }

    /// Whether [`TaskList::finish_tasks`] would return without waiting for a kernel.
    pub fn query_completion(&mut self) -> Result<bool> {
        if self.is_running {
            self.submission.query_completion().inspect_err(|_| self.is_running = false)
        } else {
            Ok(true)
        }
    }

    /// Waits for whatever was started.
    #[inline(always)]
    pub fn finish_tasks(self: Box<Self>) -> Result<()> {
        self.end_list(false)
    }

    /// See [`Submission::defer_completion`].
    pub fn defer_completion(self: Box<Self>) -> Result<()> {
        self.end_list(true)
    }

    #[inline(always)]
    fn end_list(mut self: Box<Self>, is_deferred: bool) -> Result<()> {
        let result = match std::mem::take(&mut self.is_running) {
            true if is_deferred => self.submission.defer_completion(),
            true => self.submission.finish_tasks(),
            false => Ok(()),
        };
        self.modules.release_modules();
        // The cache is gone once the thread's destructors have run.
        let _ = CACHED_LIST.try_with(|cache| cache.set(Some(self)));
        result
    }
}
