//! The tasks of a list or a plan, and how their groups fork from the serial tasks and join them again.

use super::limits;
use super::ordering::Queues;
use super::packing::Packer;
use super::sizing::{Sizing, SlotValues};
use super::task_group::{PackedTask, Task, TaskGroup};
use crate::address::WORD_SIZE;
use crate::device::{Device, Queue};
use crate::error::{Error, Result};
use crate::event::{self, ConstructKind, Event};
use crate::image::Parameter;
use crate::os::workers;
use crate::source::SourceLocation;
use offramp_plan::ScratchValue;
use parking_lot::Mutex;
use std::ops::Range;

/// Each takes a stream on a GPU, and a thread on a CPU.
pub(super) const MAX_GROUPS: usize = 64;
pub(super) const SERIAL: usize = 0;

#[derive(Default)]
pub(super) struct Schedule {
    pub tasks: Vec<PackedTask>,
    /// The first is the serial one.
    pub groups: Vec<TaskGroup>,
    has_sizings: bool,
    /// Some task waits for a size in device memory. It is set by [`Schedule::resolve_sizes`].
    pub reads_device: bool,
}

/// Listeners see each task as a target region.
pub(super) fn emit_begin_event(device: &Device) {
    let (kind, location) = (ConstructKind::Target, SourceLocation::default());
    event::emit_event(device.number, || Event::Begin { kind, location, arguments: 0, nowait: false });
}

impl Schedule {
    #[inline]
    pub fn clear(&mut self) {
        self.tasks.clear();
        self.groups.clear();
        self.groups.push(TaskGroup::new(0));
        (self.has_sizings, self.reads_device) = (false, false);
    }

    /// Checks a task. Its arguments go into `packer` next, and then [`Schedule::end_task`] must follow.
    #[inline(always)]
    pub fn begin_task(&mut self, device: &Device, packer: &mut Packer, task: Task) -> Result<()> {
        let Task { kernel, mut config, group, is_tunable, sizes } = task;
        if !std::ptr::eq(kernel.kernel.program.device, device) {
            bail!(InvalidArgument: "its kernel is on another device than the list's first");
        }
        let mut sizing = None;
        if sizes.is_some() || is_tunable {
            let sizes = &sizing.insert(self.create_sizing(sizes)).sizes;
            let computed_axes = (0..3).filter(|&axis| !sizes.grid[axis].0.is_empty());
            computed_axes.for_each(|axis| config.dimensions.grid[axis] = 0);
            if is_tunable {
                limits::check_tunable(&config)?;
            }
        }
        limits::check_launch_config(device, kernel.function, &config)?;
        let group_index = if group == 0 { SERIAL } else { self.find_or_add_group(group)? };
        packer.start_task();
        self.tasks.push(PackedTask { kernel, config, is_tunable, group_index, words: 0..0, sizing });
        Ok(())
    }

    #[inline(never)]
    fn create_sizing(&mut self, sizes: Option<Box<offramp_plan::Sizes>>) -> Box<Sizing> {
        self.has_sizings = true;
        Box::new(Sizing::new(sizes.unwrap_or_default()))
    }

    fn find_or_add_group(&mut self, number: u32) -> Result<usize> {
        if let Some(index) = self.groups.iter().position(|group| group.number == number) {
            return Ok(index);
        }
        if self.groups.len() > MAX_GROUPS {
            bail!(InvalidArgument: "the list has more than {MAX_GROUPS} groups");
        }
        self.groups.push(TaskGroup::new(number));
        Ok(self.groups.len() - 1)
    }

    /// Adds an argument of the current task that is computed for each launch.
    pub fn add_scratch_value(&mut self, packer: &mut Packer, value: ScratchValue) -> Result<()> {
        let task = self.tasks.last_mut().expect("a task has begun");
        let sizing = task.sizing.get_or_insert_with(|| Box::new(Sizing::new(Box::default())));
        let stack_count = sizing.sizes.scratch.stacks.len();
        if let ScratchValue::StackOffset(index) | ScratchValue::StackDepth(index) = value
            && index >= stack_count
        {
            bail!(InvalidArgument: "stack {index} does not exist: the task has {stack_count}");
        }
        let position = packer.append_argument(task.kernel.layout, WORD_SIZE, WORD_SIZE)?;
        sizing.arguments.push((position - packer.get_task_position(), value));
        self.has_sizings = true;
        Ok(())
    }

    #[inline(always)]
    pub fn end_task(&mut self, packer: &Packer, layout: Option<&[Parameter]>) -> Result<()> {
        self.tasks.last_mut().expect("a task has begun").words = packer.end_task(layout)?;
        Ok(())
    }

    /// Names the task whose parameters include `position`.
    #[cold]
    pub fn add_position_context(&self, position: usize, error: Error) -> Error {
        let index = self.tasks.partition_point(|task| task.words.end * WORD_SIZE <= position);
        self.tasks[index].add_task_context(index, error)
    }

    /// Computes the sizes that need no device memory, and makes room for their scratch. `drain_heaps` must wait for any
    /// earlier launch that uses the heaps.
    #[inline(always)]
    pub fn resolve_sizes(
        &mut self,
        device: &Device,
        values: &SlotValues,
        drain_heaps: impl Fn() -> Result<()>,
    ) -> Result<()> {
        if self.has_sizings { self.resolve_each_task(device, values, &drain_heaps) } else { Ok(()) }
    }

    #[inline(never)]
    fn resolve_each_task(
        &mut self,
        device: &Device,
        values: &SlotValues,
        drain_heaps: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        // For each group, the most scratch that a task needs, and that task.
        let mut maximums = [(0, 0); MAX_GROUPS + 1];
        for (index, task) in self.tasks.iter_mut().enumerate() {
            let Some(sizing) = &mut task.sizing else { continue };
            let result = sizing.resolve_on_host(&mut task.config, values).and_then(|bytes| {
                if !(sizing.reads_device || task.config.is_empty()) {
                    limits::check_launch_config(device, task.kernel.function, &task.config)?;
                }
                self.reads_device |= sizing.reads_device;
                Ok(bytes)
            });
            let bytes = result.map_err(|error| task.add_task_context(index, error))?;
            maximums[task.group_index] = maximums[task.group_index].max((bytes, index));
        }
        // A heap cannot grow under a running task, so this is done before the first.
        for (group, (bytes, index)) in self.groups.iter_mut().zip(maximums) {
            if !group.has_room(bytes) {
                drain_heaps()?;
                group.reserve_heap(device, bytes).map_err(|error| self.tasks[index].add_task_context(index, error))?;
            }
        }
        Ok(())
    }

    /// Whether [`Schedule::enqueue_tasks`] only launches kernels, and only on the serial queue.
    #[inline]
    pub fn is_launch_sequence(&self) -> bool {
        self.groups.len() == 1 && !self.reads_device
    }

    /// Call this after [`Schedule::resolve_sizes`].
    ///
    /// # Safety
    /// `words` must hold parameters that match the tasks' kernels, and the device addresses in `values` must be valid.
    #[inline(always)]
    pub unsafe fn enqueue_tasks(
        &mut self,
        queues: &mut Queues,
        words: &mut [usize],
        values: &SlotValues,
        has_listeners: bool,
    ) -> Result<()> {
        let mut next = 0;
        while let Some(task) = self.tasks.get_mut(next) {
            if has_listeners && next > 0 {
                event::emit_event(queues.serial.device.number, || Event::End);
                emit_begin_event(queues.serial.device);
            }
            // For listeners, groups take turns.
            if task.group_index == SERIAL || has_listeners {
                let (group, parameters) = (&mut self.groups[task.group_index], &mut words[task.words.clone()]);
                // SAFETY: the parameters match the kernel.
                unsafe { group.enqueue_task(&mut queues.serial, task, parameters, values) }
                    .map_err(|error| task.add_task_context(next, error))?;
                next += 1;
            } else {
                let end = next + self.tasks[next..].iter().take_while(|task| task.group_index != SERIAL).count();
                // SAFETY: the parameters match the kernels.
                unsafe {
                    match queues.serial.device.get_streams() {
                        Some(_) => self.enqueue_on_streams(next..end, queues, words, values),
                        None => self.run_on_threads(next..end, queues.serial.device, words, values),
                    }
                }?;
                next = end;
            }
        }
        Ok(())
    }

    /// Enqueues the tasks between two serial ones.
    ///
    /// # Safety
    /// `words` and `values` must meet the preconditions of [`Schedule::enqueue_tasks`].
    #[inline(never)]
    unsafe fn enqueue_on_streams(
        &mut self,
        indexes: Range<usize>,
        Queues { serial, groups: queues, .. }: &mut Queues,
        words: &mut [usize],
        values: &SlotValues,
    ) -> Result<()> {
        queues.resize_with(self.groups.len(), || Queue::new(serial.device));
        let mask = self.tasks[indexes.clone()].iter().fold(0u128, |mask, task| mask | 1 << task.group_index);
        let active_groups = (0..self.groups.len()).filter(|index| mask >> index & 1 != 0);
        active_groups.clone().try_for_each(|index| queues[index].wait_for_stream(serial))?;
        for (index, task) in indexes.clone().zip(&mut self.tasks[indexes]) {
            let (group, queue) = (&mut self.groups[task.group_index], &mut queues[task.group_index]);
            let parameters = &mut words[task.words.clone()];
            // SAFETY: the parameters match the kernel.
            unsafe { group.enqueue_task(queue, task, parameters, values) }
                .map_err(|error| task.add_task_context(index, error))?;
        }
        active_groups.into_iter().try_for_each(|index| serial.wait_for_stream(&mut queues[index]))
    }

    /// Runs the tasks between two serial ones on a CPU device.
    ///
    /// # Safety
    /// `words` and `values` must meet the preconditions of [`Schedule::enqueue_tasks`].
    #[inline(never)]
    unsafe fn run_on_threads(
        &mut self,
        indexes: Range<usize>,
        device: &'static Device,
        mut words: &mut [usize],
        values: &SlotValues,
    ) -> Result<()> {
        let mut lists: Vec<_> = self.groups.iter_mut().map(|group| (group, Vec::new(), Ok(()))).collect();
        let mut consumed_words = 0;
        for (index, task) in indexes.clone().zip(&mut self.tasks[indexes]) {
            let parameters;
            (parameters, words) = words[task.words.start - consumed_words..].split_at_mut(task.words.len());
            consumed_words = task.words.end;
            lists[task.group_index].1.push((index, task, parameters));
        }
        let jobs: Vec<_> = lists.into_iter().filter(|(_, tasks, _)| !tasks.is_empty()).map(Mutex::new).collect();
        workers::run_concurrently(jobs.len(), &|job| {
            let (group, tasks, result) = &mut *jobs[job].lock();
            *result = tasks.iter_mut().try_for_each(|(index, task, parameters)| {
                // SAFETY: the parameters match the kernel.
                unsafe { group.enqueue_task(&mut Queue::new(device), task, parameters, values) }
                    .map_err(|error| task.add_task_context(*index, error))
            });
        })?;
        jobs.into_iter().try_for_each(|job| job.into_inner().2)
    }

    /// No task may be running.
    #[inline(always)]
    pub fn free_heaps(&mut self, device: &Device) -> Result<()> {
        if !self.has_sizings {
            return Ok(());
        }
        self.groups.iter_mut().map(|group| group.free_heap(device)).fold(Ok(()), Result::and)
    }
}
