//! A list of tasks that is checked and packed once. A launch maps only the slots, and patches the uses of changed ones.

use super::arguments::{Memory, Operand, append_tensor_map, check_value_size, write_tensor_map};
use super::ordering::Order;
use super::packing::Packer;
use super::plan_graph::PlanGraph;
use super::schedule::Schedule;
use super::sizing::{BoundSlot, SlotValues};
use super::submission::Submission;
use super::task_group::{GridKernel, Task};
use crate::abi::TensorMap;
use crate::address::{DeviceAddr, HostAddr, WORD_SIZE};
use crate::backend::{LaunchConfig, LaunchDimensions};
use crate::device::{Device, Fence};
use crate::error::{Error, Result};
use offramp_plan::{Argument, PlanDescription, Slot, Source, TaskRecord};

/// Where a slot's value goes, as positions in the plan's parameters.
#[derive(Default)]
struct SlotUses {
    positions: Vec<usize>,
    tensor_maps: Vec<(usize, TensorMap)>,
    /// How many bytes of a buffer the size expressions read.
    loaded_bytes: usize,
}

/// Its launches run one after another, since they share the parameters and the scratch heaps.
pub struct Plan {
    device: &'static Device,
    parameters: Packer,
    schedule: Schedule,
    /// What the last launch bound.
    values: SlotValues,
    uses: Vec<SlotUses>,
    /// The parameters and the sizes agree with `values`.
    is_resolved: bool,
    graph: PlanGraph,
    /// Of the last launch that was not waited for at once.
    last_fence: Option<Fence>,
    /// There has been such a launch, whose mappings later ones may share.
    is_chained: bool,
}

impl Plan {
    /// `description` must be valid and have no `Source::Global`. `kernels` has one element for each of its tasks.
    pub fn new(device: &'static Device, description: &PlanDescription, kernels: &[GridKernel]) -> Result<Self> {
        let (parameters, schedule, values, uses) = Default::default();
        let graph = PlanGraph::new(device, kernels.len());
        let mut plan = Self {
            device,
            parameters,
            schedule,
            values,
            uses,
            is_resolved: false,
            graph,
            last_fence: None,
            is_chained: false,
        };
        plan.schedule.clear();
        for (index, &slot) in description.slots.iter().enumerate() {
            plan.add_slot(slot).map_err(|error| error.add_context(format_args!("slot {index}")))?;
        }
        for (index, (task, &kernel)) in description.tasks.iter().zip(kernels).enumerate() {
            let name = task.kernel.to_string_lossy();
            plan.add_task(task, kernel)
                .map_err(|error| error.add_context(format_args!("task {index}: kernel {name}")))?;
        }
        Ok(plan)
    }

    /// Packs it as [`Plan::bind_slot`] will.
    fn add_slot(&mut self, slot: Slot) -> Result<()> {
        check_value_size(slot.get_size())?;
        self.values.packer.start_task();
        let position = self.values.packer.append_argument(None, slot.get_size(), 1)?;
        self.values.slots.push(BoundSlot { slot, position, host: HostAddr(0) });
        self.uses.push(SlotUses::default());
        Ok(())
    }

    fn add_task(&mut self, task: &TaskRecord, kernel: GridKernel) -> Result<()> {
        let &TaskRecord { group, cooperative, tunable, grid, block, cluster, shared_bytes, .. } = task;
        for load in task.sizes.iter().flat_map(|sizes| sizes.iter_loads()) {
            if let Source::Slot(index) = load.source {
                self.uses[index].loaded_bytes = self.uses[index].loaded_bytes.max(load.get_end_offset());
            }
        }
        let config = LaunchConfig { dimensions: LaunchDimensions { grid, block, shared_bytes }, cluster, cooperative };
        let header = Task { kernel, config, group, is_tunable: tunable, sizes: task.sizes.clone() };
        self.schedule.begin_task(self.device, &mut self.parameters, header)?;
        for (index, argument) in task.arguments.iter().enumerate() {
            self.add_argument(&kernel, argument)
                .map_err(|error| error.add_context(format_args!("argument {index}")))?;
        }
        self.schedule.end_task(&self.parameters, kernel.layout)
    }

    fn add_argument(&mut self, &GridKernel { layout, .. }: &GridKernel, argument: &Argument) -> Result<()> {
        let get_address = |source: &Source| if let &Source::Device(address) = source { address } else { 0 };
        let packer = &mut self.parameters;
        match argument {
            Argument::Value { bytes, align } => {
                check_value_size(bytes.len())?;
                let position = packer.append_argument(layout, bytes.len(), *align)?;
                packer.write_bytes(position, bytes);
            }
            &Argument::Source(Source::Slot(index)) => {
                let slot = self.values.slots[index].slot;
                let align = if let Slot::Value { align, .. } = slot { align } else { WORD_SIZE };
                self.uses[index].positions.push(packer.append_argument(layout, slot.get_size(), align)?);
            }
            Argument::Source(source) => {
                let position = packer.append_argument(layout, WORD_SIZE, WORD_SIZE)?;
                packer.write_bytes(position, &get_address(source).to_ne_bytes());
            }
            Argument::TensorMap { source, map } => {
                let entry = (append_tensor_map(packer, self.device, layout, map)?, **map);
                match *source {
                    Source::Slot(index) => self.uses[index].tensor_maps.push(entry),
                    _ => write_tensor_map(packer, self.device, &entry, DeviceAddr(get_address(source)))?,
                }
            }
            &Argument::Scratch(value) => self.schedule.add_scratch_value(packer, value)?,
        }
        Ok(())
    }

    /// Call this for each slot in order, with an empty `submission`.
    ///
    /// # Safety
    /// The host memory that `operand` maps must stay valid until `submission` completes.
    #[inline(always)]
    pub unsafe fn bind_slot(&mut self, submission: &mut Submission, index: usize, operand: Operand) -> Result<()> {
        let bound = &mut self.values.slots[index];
        match (bound.slot, operand) {
            (Slot::Value { size, .. }, Operand::Value { bytes, .. }) if bytes.len() == size => {}
            (Slot::Pointer, Operand::Pointer(Memory::Device(_))) => bound.host = HostAddr(0),
            (Slot::Pointer, Operand::Pointer(Memory::Mapped { host, size, .. }))
                if size >= self.uses[index].loaded_bytes =>
            {
                bound.host = host
            }
            (slot, _) => return Err(make_binding_error(slot, &operand, self.uses[index].loaded_bytes)),
        }
        submission.arguments.packer.start_task();
        // SAFETY: the memory stays valid until the submission completes.
        unsafe { submission.arguments.add_operand(None, operand) }
    }

    /// As [`Submission::start_tasks`]. `add_slot_context` names a slot by its index. Unless the caller finishes
    /// `submission` before it releases `self`, it must call [`Plan::detach_launch`].
    ///
    /// # Safety
    /// Every slot must have been bound in `submission`, to an operand that suits the kernels that use it.
    #[inline(always)]
    pub unsafe fn start_launch(
        &mut self,
        submission: &mut Submission,
        order: &mut Order,
        add_slot_context: impl Fn(usize, Error) -> Error,
    ) -> Result<bool> {
        if let Some(fence) = self.last_fence.filter(|fence| !fence.is_complete()) {
            // First, so that this launch takes the same stream.
            order.fences.insert(0, fence);
        }
        submission.start_work(order.is_chained || self.is_chained, |submission, has_listeners| {
            let (arguments, queues) = (&mut submission.arguments, &mut submission.queues);
            arguments.map_arguments(&mut queues.serial, |position, error| {
                add_slot_context(self.values.slots.partition_point(|slot| slot.position <= position) - 1, error)
            })?;
            if !self.is_resolved || arguments.packer.as_bytes() != self.values.packer.as_bytes() {
                self.apply_bindings(&mut arguments.packer)?;
            }
            let Self { device, parameters, schedule, values, graph, last_fence, .. } = self;
            // SAFETY: the parameters suit the kernels, which stay loaded while the plan lives.
            unsafe {
                if has_listeners {
                    // A listener may change a launch's parameters.
                    let enqueue = |queues: &mut _| {
                        schedule.enqueue_tasks(queues, parameters.clone().as_words_mut(), values, true)
                    };
                    return queues.enqueue_in_order(order, false, enqueue);
                }
                let words = parameters.as_words_mut();
                if let Some(graph) = graph.prepare_graph(schedule, words, || wait_for_launch(device, *last_fence))? {
                    return queues.enqueue_in_order(order, true, |queues| queues.serial.launch_graph(graph));
                }
                let is_launch_sequence = schedule.is_launch_sequence();
                queues.enqueue_in_order(order, is_launch_sequence, |queues| {
                    schedule.enqueue_tasks(queues, words, values, false)
                })?;
                graph.note_stream_launch();
                Ok(())
            }
        })
    }

    /// Makes `bindings` the slots' values, and leaves the previous ones in their place.
    #[inline(never)]
    fn apply_bindings(&mut self, bindings: &mut Packer) -> Result<()> {
        let Self { device, parameters, schedule, values, uses, last_fence, .. } = self;
        let was_resolved = std::mem::take(&mut self.is_resolved);
        self.graph.mark_stale();
        std::mem::swap(&mut values.packer, bindings);
        for (&BoundSlot { slot, position, .. }, uses) in values.slots.iter().zip(uses) {
            let bytes = &values.packer.as_bytes()[position..][..slot.get_size()];
            if was_resolved && bindings.as_bytes()[position..].starts_with(bytes) {
                continue;
            }
            parameters.write_copies(&uses.positions, bytes);
            for entry in &uses.tensor_maps {
                write_tensor_map(parameters, device, entry, DeviceAddr(values.packer.read_word(position)))
                    .map_err(|error| schedule.add_position_context(entry.0, error))?;
            }
        }
        schedule.resolve_sizes(device, values, || wait_for_launch(device, *last_fence))?;
        self.is_resolved = true;
        Ok(())
    }

    /// Orders the plan's next launch after the running `submission`. After an error that holds nothing.
    pub fn detach_launch(&mut self, submission: &mut Submission) -> Result<()> {
        self.last_fence = submission.create_fence().inspect_err(|_| submission.roll_back_submission())?;
        self.is_chained = true;
        Ok(())
    }

    /// Waits for the launches that are running, and frees the device's resources.
    pub fn destroy_plan(mut self) -> Result<()> {
        wait_for_launch(self.device, self.last_fence).and(self.schedule.free_heaps(self.device))
    }
}

fn wait_for_launch(device: &Device, fence: Option<Fence>) -> Result<()> {
    fence.map_or(Ok(()), |fence| device.wait_for_fence(fence))
}

#[cold]
fn make_binding_error(slot: Slot, operand: &Operand, loaded_bytes: usize) -> Error {
    let given = match operand {
        Operand::Value { bytes, .. } => format!("a value of {} bytes", bytes.len()),
        Operand::Pointer(Memory::Mapped { size, .. }) if slot == Slot::Pointer => {
            return error!(InvalidArgument:
                "the buffer has {size} bytes, and a size expression reads up to the offset {loaded_bytes}"
            );
        }
        Operand::Pointer(_) => "a pointer".into(),
        Operand::TensorMap(..) => "a tensor map".into(),
    };
    match slot {
        Slot::Value { size, .. } => error!(InvalidArgument: "it takes a value of {size} bytes, not {given}"),
        Slot::Pointer => error!(InvalidArgument: "it takes a buffer or a device pointer, not {given}"),
    }
}
