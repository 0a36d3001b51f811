//! Creates, stores and launches plans, and keeps their modules loaded.

use super::DeviceSlot;
use super::modules::{Module, ModuleKernel};
use super::tasks::{RetainedModules, TaskList};
use crate::error::{Error, Result};
use crate::launch::{Memory, Operand, Order, Plan};
use crate::os::exit;
use offramp_plan::{Argument, PlanDescription, Slot, Source};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// An argument that names host memory itself. Its mapping may change, so each launch binds it to a slot of its own.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum HostArgument {
    Buffer(Memory),
    Value { bytes: Vec<u8>, align: usize, pointers: Vec<usize> },
}

/// The indexes of a task and of one of its arguments.
pub type ArgumentIndex = (usize, usize);

pub struct LoadedPlan {
    pub slot: &'static DeviceSlot,
    plan: Mutex<Plan>,
    description: PlanDescription,
    /// For the last slots of `description`, each with its first use.
    host_arguments: Vec<(HostArgument, ArgumentIndex)>,
    modules: RetainedModules,
}

fn add_argument_context((task, argument): ArgumentIndex, error: Error) -> Error {
    error.add_context(format_args!("task {task}: argument {argument}"))
}

impl LoadedPlan {
    /// `kernels` has one element for each task. In `description`, each of `host_arguments` has a null source.
    pub fn create_plan(
        mut description: PlanDescription,
        kernels: &[&'static ModuleKernel],
        host_arguments: Vec<(HostArgument, ArgumentIndex)>,
    ) -> Result<Self> {
        description.validate_plan()?;
        let (mut indexes, mut distinct) = (FxHashMap::default(), Vec::new());
        for (argument, (task_index, argument_index)) in host_arguments {
            let index = *indexes.entry(argument).or_insert_with_key(|argument| {
                distinct.push((argument.clone(), (task_index, argument_index)));
                description.slots.push(match *argument {
                    HostArgument::Buffer(_) => Slot::Pointer,
                    HostArgument::Value { ref bytes, align, .. } => Slot::Value { size: bytes.len(), align },
                });
                description.slots.len() - 1
            });
            let target = &mut description.tasks[task_index].arguments[argument_index];
            let (Argument::Source(source) | Argument::TensorMap { source, .. }) = target else {
                unreachable!("a host argument has a source")
            };
            *source = Source::Slot(index);
        }
        let (slot, mut modules) = (kernels[0].module.slot, RetainedModules::default());
        kernels.iter().for_each(|kernel| modules.retain_module(kernel.module));
        let device = &slot.ensure_initialized().map_err(|error| error.add_context(slot))?.device;
        let plan = Plan::new(device, &description, &kernels.iter().map(|kernel| kernel.grid).collect::<Vec<_>>())?;
        Ok(Self { slot, plan: plan.into(), description, host_arguments: distinct, modules })
    }

    pub fn load_plan(module: &'static Module, bytes: &[u8]) -> Result<Self> {
        let mut description = offramp_plan::decode_plan(bytes)?;
        let variables: FxHashMap<_, _> = module.iter_variables().map(|found| (&*found.1.name, found)).collect();
        description.visit_sources(|source, loaded_bytes| {
            let Source::Global { name, offset } = source else { return Ok(()) };
            // The second lookup makes the error.
            let (address, variable) = variables.get(&**name).copied().map_or_else(|| module.find_variable(name), Ok)?;
            if offset.saturating_add(loaded_bytes) > variable.size {
                bail!(InvalidArgument:
                    "{loaded_bytes} bytes at the offset {offset} exceed the {} bytes of the variable {name:?}",
                    variable.size
                );
            }
            *source = Source::Device(address.0 + *offset);
            Ok(())
        })?;
        let kernels = description.tasks.iter().enumerate().map(|(index, task)| {
            module.find_kernel(&task.kernel).map_err(|error| error.add_context(format_args!("task {index}")))
        });
        let kernels = kernels.collect::<Result<Vec<_>>>()?;
        Self::create_plan(description, &kernels, Vec::new())
    }

    pub fn save_plan(&self) -> Result<Vec<u8>> {
        if let Some(&(_, index)) = self.host_arguments.first() {
            return Err(add_argument_context(
                index,
                error!(InvalidArgument: "a host address cannot be stored; use a slot"),
            ));
        }
        let [module] = self.modules.as_slice() else {
            bail!(InvalidArgument:
                "its kernels are from {} modules, and a stored plan has one",
                self.modules.as_slice().len()
            );
        };
        let mut variables: Vec<_> = module.iter_variables().collect();
        variables.sort_unstable_by_key(|&(address, variable)| (address, variable.size));
        let mut description = self.description.clone();
        description.visit_sources(|source, loaded_bytes| {
            let Source::Device(address) = *source else { return Ok(()) };
            let preceding = variables[..variables.partition_point(|(start, _)| start.0 <= address)].last();
            let Some((start, variable)) =
                preceding.filter(|(start, variable)| (address - start.0).saturating_add(loaded_bytes) <= variable.size)
            else {
                bail!(InvalidArgument:
                    "the device address {address:#x} is in no variable of the module, and cannot be stored; use a slot"
                );
            };
            *source = Source::Global { name: variable.name.clone(), offset: address - start.0 };
            Ok(())
        })?;
        offramp_plan::encode_plan(&description)
    }

    /// Starts a launch, with `binding_count` operands from `get_binding`. Returns it if `is_detached`, and otherwise
    /// waits for it.
    ///
    /// # Safety
    /// The operands of `get_binding` must suit the kernels, and the host memory that they and the plan's tasks name must
    /// stay valid until the launch completes.
    #[inline(always)]
    pub unsafe fn launch_plan<'a>(
        &self,
        binding_count: usize,
        mut get_binding: impl FnMut() -> Result<Operand<'a>>,
        order: &mut Order,
        is_detached: bool,
    ) -> Result<Option<Box<TaskList>>> {
        let slot_count = self.description.slots.len() - self.host_arguments.len();
        if binding_count != slot_count {
            bail!(InvalidArgument: "binding_count is {binding_count}, and the plan has {slot_count} slots");
        }
        let add_context = |index: usize, error: Error| match index.checked_sub(slot_count) {
            Some(index) => add_argument_context(self.host_arguments[index].1, error),
            None => error.add_context(format_args!("slot {index}")),
        };
        let (mut list, mut plan) = (TaskList::new(self.slot)?, self.plan.lock());
        for index in 0..self.description.slots.len() {
            let operand = match index.checked_sub(slot_count).map(|index| &self.host_arguments[index].0) {
                None => get_binding(),
                Some(HostArgument::Buffer(memory)) => Ok(Operand::Pointer(*memory)),
                Some(HostArgument::Value { bytes, align, pointers }) => {
                    Ok(Operand::Value { bytes, align: *align, pointers })
                }
            };
            // SAFETY: the host memory stays valid until the launch completes.
            let bound = operand.and_then(|operand| unsafe { plan.bind_slot(&mut list.submission, index, operand) });
            bound.map_err(|error| add_context(index, error))?;
        }
        // SAFETY: every slot is bound to an operand that suits the kernels.
        list.is_running = unsafe { plan.start_launch(&mut list.submission, order, add_context) }?;
        if !is_detached {
            return list.finish_tasks().map(|()| None);
        }
        if list.is_running {
            plan.detach_launch(&mut list.submission)?;
        }
        Ok(Some(list))
    }

    /// Waits for the launches that are running.
    pub fn destroy_plan(self) -> Result<()> {
        let plan = self.plan.into_inner();
        if self.slot.get_if_started().is_none() || exit::is_exiting() {
            // The driver is a parent process's, or may have shut down.
            std::mem::forget(plan);
            return Ok(());
        }
        plan.destroy_plan()
    }
}
