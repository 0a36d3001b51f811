//! A list of tasks, or one launch of a plan. Its buffers stay mapped until its last task is over.

use super::arguments::{ArgumentBlock, Operand};
use super::ordering::{Order, Queues};
use super::roll_back_construct;
use super::schedule::{Schedule, emit_begin_event};
use super::sizing::SlotValues;
use super::task_group::{GridKernel, Task};
use crate::device::Fence;
use crate::error::Result;
use crate::event::{self, Event};
use crate::mapping::DataEnvironment;
use crate::source::SourceLocation;
use offramp_plan::ScratchValue;

/// It is reused, so a list without sizes allocates nothing.
pub struct Submission {
    pub(super) arguments: ArgumentBlock,
    pub(super) queues: Queues,
    /// Empty for a launch of a plan, which has its own.
    schedule: Schedule,
    /// It is ordered before or after another submission, with which it may share mappings.
    is_chained: bool,
}

impl Submission {
    pub fn new(environment: &'static DataEnvironment) -> Self {
        let (arguments, queues) = (ArgumentBlock::new(environment), Queues::new(&environment.device));
        Self { arguments, queues, schedule: Schedule::default(), is_chained: false }
    }

    /// Begins a new list, whose kernels must all be on this device.
    #[inline]
    pub fn clear(&mut self, environment: &'static DataEnvironment, unified_memory: bool) {
        self.arguments.clear(environment, unified_memory);
        self.queues.serial.device = &environment.device;
        self.schedule.clear();
    }

    pub fn get_environment(&self) -> &'static DataEnvironment {
        self.arguments.environment
    }

    /// Checks a task, and packs the arguments that `add_arguments` adds.
    #[inline(always)]
    pub fn add_task(&mut self, task: Task, add_arguments: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let layout = task.kernel.layout;
        self.schedule.begin_task(&self.arguments.environment.device, &mut self.arguments.packer, task)?;
        add_arguments(self)?;
        self.schedule.end_task(&self.arguments.packer, layout)
    }

    /// # Safety
    /// The host memory that `operand` maps must stay valid until the list completes.
    #[inline(always)]
    pub unsafe fn add_operand(&mut self, kernel: &GridKernel, operand: Operand) -> Result<()> {
        // SAFETY: the memory stays valid until the list completes.
        unsafe { self.arguments.add_operand(kernel.layout, operand) }
    }

    pub fn add_scratch_value(&mut self, value: ScratchValue) -> Result<()> {
        self.schedule.add_scratch_value(&mut self.arguments.packer, value)
    }

    /// Maps the buffers and queues the tasks, of which there must be one. Returns whether [`Submission::finish_tasks`] must
    /// follow, which it may on any thread. After an error the list holds nothing.
    ///
    /// # Safety
    /// The operands of `self` must match their kernels' parameters.
    #[inline(always)]
    pub unsafe fn start_tasks(&mut self, order: &Order) -> Result<bool> {
        self.start_work(
            order.is_chained,
            #[inline(always)]
            |Self { arguments, queues, schedule, .. }, has_listeners| {
                schedule.resolve_sizes(queues.serial.device, SlotValues::EMPTY, || Ok(()))?;
                arguments.map_arguments(&mut queues.serial, |position, error| {
                    schedule.add_position_context(position, error)
                })?;
                // SAFETY: the operands match the kernels.
                queues.enqueue_in_order(
                    order,
                    !has_listeners && schedule.is_launch_sequence(),
                    #[inline(always)]
                    |queues| unsafe {
                        schedule.enqueue_tasks(
                            queues,
                            arguments.packer.as_words_mut(),
                            SlotValues::EMPTY,
                            has_listeners,
                        )
                    },
                )
            },
        )
    }

    /// As [`Submission::start_tasks`], with `enqueue` to map and enqueue. Its argument says whether there are listeners.
    #[inline(always)]
    pub(super) fn start_work(
        &mut self,
        is_chained: bool,
        enqueue: impl FnOnce(&mut Self, bool) -> Result<()>,
    ) -> Result<bool> {
        let (device, has_listeners) = (self.queues.serial.device, event::has_listeners());
        self.is_chained = is_chained;
        if has_listeners {
            emit_begin_event(device);
        }
        let mut result = enqueue(self, has_listeners);
        if result.is_err() {
            self.roll_back_submission();
        } else if has_listeners {
            // Listeners expect a construct to end on the thread where it began.
            result = self.finish_tasks();
        }
        if has_listeners {
            event::emit_event(device.number, || Event::End);
        }
        result.map(|()| !has_listeners)
    }

    /// The fence that other work must follow to run after the started tasks, unless they are complete.
    pub fn create_fence(&mut self) -> Result<Option<Fence>> {
        self.is_chained = true;
        self.queues.detach_work()
    }

    /// In place of [`Submission::finish_tasks`], for one task that has only values: returns without waiting, and orders
    /// all later work on the device after it.
    pub fn defer_completion(&mut self) -> Result<()> {
        self.queues.serial.set_origin(SourceLocation::default(), Some(self.schedule.tasks[0].kernel.kernel.name));
        self.queues.serial.defer_work().and(self.queues.release_streams())
    }

    /// Whether the tasks are over. After an error the list holds nothing.
    pub fn query_completion(&mut self) -> Result<bool> {
        self.queues.query_completion().inspect_err(|_| self.roll_back_submission())
    }

    /// Waits for the tasks, and copies back and unmaps. Afterwards the list holds nothing, even after an error.
    #[inline(always)]
    pub fn finish_tasks(&mut self) -> Result<()> {
        self.drain_and_unmap().inspect_err(|_| self.roll_back_submission())?;
        let device = self.queues.serial.device;
        self.queues.release_streams().inspect_err(|_| _ = self.schedule.free_heaps(device))?;
        self.schedule.free_heaps(device)
    }

    #[inline(always)]
    fn drain_and_unmap(&mut self) -> Result<()> {
        self.queues.wait_for_detached_work()?;
        let ArgumentBlock { environment, construct, has_mappings, .. } = &mut self.arguments;
        match (*has_mappings, self.is_chained) {
            (false, _) => self.queues.serial.synchronize_stream(),
            (true, false) => construct.end_region(environment, &mut self.queues.serial, Default::default()),
            (true, true) => self.end_chained_region(),
        }
    }

    /// A mapping that chained submissions share outlives all but the last of them, which may only read it. So each
    /// copies back what it has written.
    #[inline(never)]
    fn end_chained_region(&mut self) -> Result<()> {
        /// Keeps an older copy of a buffer from reaching the host after a newer one.
        static DOWNLOAD_LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let (ArgumentBlock { environment, construct, .. }, queue) = (&mut self.arguments, &mut self.queues.serial);
        let mut _guard = None;
        if construct.force_temporary_downloads() {
            queue.synchronize_stream()?;
            _guard = Some(DOWNLOAD_LOCK.lock());
        }
        construct.end_region(environment, queue, Default::default())
    }

    /// A first error is being reported, so those of the clean-up are not.
    #[cold]
    pub(super) fn roll_back_submission(&mut self) {
        self.queues.drain_queues();
        let _ = self.schedule.free_heaps(self.queues.serial.device);
        roll_back_construct(&mut self.arguments.construct, self.arguments.environment);
    }
}
