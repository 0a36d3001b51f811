//! A plan's slots and tasks, and the checks on them that need no device.

use crate::expression::{Load, Source, symbol_name};
use crate::sizes::{ScratchValue, Sizes};
use offramp_abi::TensorMap;
use offramp_base::error::Result;
use serde::{Deserialize, Serialize};
use std::ffi::CString;

pub const MAX_TASKS: usize = 1 << 20;
pub const MAX_SLOTS: usize = 1 << 20;
/// For all slots and arguments together. A slot is copied to each use, so a small plan could otherwise need any amount.
const MAX_TOTAL_PARAMETER_BYTES: usize = 1 << 30;
const TENSOR_MAP_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Slot {
    Value {
        size: usize,
        align: usize,
    },
    /// A buffer or a device pointer.
    Pointer,
}

impl Slot {
    pub fn get_size(self) -> usize {
        if let Slot::Value { size, .. } = self { size } else { size_of::<usize>() }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TensorMap", deny_unknown_fields)]
struct TensorMapFields {
    #[serde(skip)]
    struct_size: u32,
    data_type: u32,
    rank: u32,
    interleave: u32,
    swizzle: u32,
    l2_promotion: u32,
    out_of_bounds_fill: u32,
    dimensions: [u64; 5],
    strides: [u64; 4],
    tile: [u32; 5],
    element_strides: [u32; 5],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Argument {
    Value {
        bytes: Vec<u8>,
        align: usize,
    },
    /// A slot's value, or a device address.
    Source(Source),
    TensorMap {
        source: Source,
        #[serde(with = "boxed_tensor_map")]
        map: Box<TensorMap>,
    },
    Scratch(ScratchValue),
}

mod boxed_tensor_map {
    use super::{TensorMap, TensorMapFields};

    pub fn serialize<S: serde::Serializer>(map: &TensorMap, serializer: S) -> Result<S::Ok, S::Error> {
        TensorMapFields::serialize(map, serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Box<TensorMap>, D::Error> {
        TensorMapFields::deserialize(deserializer).map(Box::new)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskRecord {
    #[serde(with = "symbol_name")]
    pub kernel: CString,
    pub group: u32,
    pub cooperative: bool,
    pub tunable: bool,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: Vec<Argument>,
    pub sizes: Option<Box<Sizes>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanDescription {
    pub slots: Vec<Slot>,
    pub tasks: Vec<TaskRecord>,
}

impl PlanDescription {
    /// After this, every slot index is in range and every expression can be evaluated.
    pub fn validate_plan(&self) -> Result<()> {
        Self::check_counts(self.tasks.len(), self.slots.len())?;
        let mut total_bytes = self.slots.iter().fold(0, |total: usize, slot| total.saturating_add(slot.get_size()));
        for (index, task) in self.tasks.iter().enumerate() {
            let bytes = self.validate_task(task).map_err(|error| error.add_context(format_args!("task {index}")))?;
            total_bytes = total_bytes.saturating_add(bytes);
        }
        if total_bytes > MAX_TOTAL_PARAMETER_BYTES {
            bail!(InvalidArgument:
                "the slots and arguments take {total_bytes} bytes, and the limit is {MAX_TOTAL_PARAMETER_BYTES}"
            );
        }
        Ok(())
    }

    pub fn check_counts(task_count: usize, slot_count: usize) -> Result<()> {
        if !(1..=MAX_TASKS).contains(&task_count) {
            bail!(InvalidArgument: "a plan has 1 to {MAX_TASKS} tasks, not {task_count}");
        }
        if slot_count > MAX_SLOTS {
            bail!(InvalidArgument: "a plan has at most {MAX_SLOTS} slots, not {slot_count}");
        }
        Ok(())
    }

    /// Returns the size of its arguments.
    fn validate_task(&self, task: &TaskRecord) -> Result<usize> {
        if task.block.contains(&0) || task.cluster.contains(&0) {
            bail!(InvalidArgument: "its block {:?} or its cluster {:?} has a size of 0", task.block, task.cluster);
        }
        if let Some(sizes) = &task.sizes {
            sizes.validate_sizes(|load| self.validate_load(load))?;
        }
        task.arguments.iter().enumerate().try_fold(0, |total: usize, (index, argument)| {
            let size =
                self.validate_argument(argument).map_err(|error| error.add_context(format_args!("argument {index}")));
            Ok(total.saturating_add(size?))
        })
    }

    /// Returns its size.
    fn validate_argument(&self, argument: &Argument) -> Result<usize> {
        match argument {
            Argument::Value { bytes, .. } => Ok(bytes.len()),
            Argument::Source(source) => Ok(self.get_source_type(source)?.get_size()),
            Argument::TensorMap { source, .. } => match self.get_source_type(source)? {
                Slot::Pointer => Ok(TENSOR_MAP_BYTES),
                Slot::Value { .. } => {
                    bail!(InvalidArgument: "the slot of a tensor map must be a buffer or a device pointer")
                }
            },
            Argument::Scratch(_) => Ok(size_of::<usize>()),
        }
    }

    fn validate_load(&self, load: &Load) -> Result<()> {
        match (&load.source, self.get_source_type(&load.source)?) {
            (Source::Slot(index), Slot::Value { size, .. }) if load.get_end_offset() > size => {
                bail!(InvalidArgument:
                    "it reads up to the offset {} of slot {index}, which has {size} bytes",
                    load.get_end_offset()
                )
            }
            _ => load.check_address(),
        }
    }

    fn get_source_type(&self, source: &Source) -> Result<Slot> {
        let &Source::Slot(index) = source else { return Ok(Slot::Pointer) };
        let count = self.slots.len();
        self.slots
            .get(index)
            .copied()
            .ok_or_else(|| error!(InvalidArgument: "slot {index} does not exist: there are {count}"))
    }

    /// Calls `visit` with each source, and the number of bytes that the runtime reads from its start.
    pub fn visit_sources(&mut self, mut visit: impl FnMut(&mut Source, usize) -> Result<()>) -> Result<()> {
        self.tasks.iter_mut().enumerate().try_for_each(|(task_index, task)| {
            for (index, argument) in task.arguments.iter_mut().enumerate() {
                if let Argument::Source(source) | Argument::TensorMap { source, .. } = argument {
                    visit(source, 0)
                        .map_err(|error| error.add_context(format_args!("task {task_index}: argument {index}")))?;
                }
            }
            task.sizes.iter_mut().flat_map(|sizes| sizes.iter_loads_mut()).try_for_each(|load| {
                let end_offset = load.get_end_offset();
                visit(&mut load.source, end_offset)
                    .map_err(|error| error.add_context(format_args!("task {task_index}: sizes")))
            })
        })
    }
}
