//! Turns the launch API's structs into tasks, operands, expressions and orders.

use super::ffi::{borrow_non_null, read_next_versioned_struct, read_versioned_struct};
use crate::abi::*;
use crate::address::{DeviceAddr, HostAddr};
use crate::backend::{LaunchConfig, LaunchDimensions};
use crate::error::{ErrorKind, Result};
use crate::launch::{Memory, Operand, Order, Task, check_value_size};
use crate::runtime::DeviceSlot;
use crate::runtime::modules::{Module, ModuleKernel};
use crate::runtime::tasks::TaskList;
use offramp_plan::{
    Expression, IntegerType, Load, MAX_NODES, MAX_STACKS, Node, Scratch, ScratchValue, Size, Sizes, Source, Stack,
};
use std::mem::{MaybeUninit, offset_of};

/// # Safety
/// `handle` must be null or belong to a loaded module, and the result must not outlive that module.
#[inline(always)]
pub unsafe fn decode_kernel_handle(handle: *const KernelHandle) -> Result<&'static ModuleKernel> {
    // SAFETY: `handle` is null or belongs to a loaded module.
    unsafe { borrow_non_null(handle.cast(), "the kernel") }
}

/// # Safety
/// `handle` must be null or belong to a loaded module, and the result must not outlive that module.
pub unsafe fn decode_module_handle(handle: *const ModuleHandle) -> Result<&'static Module> {
    // SAFETY: `handle` is null or belongs to a loaded module.
    unsafe { borrow_non_null(handle.cast(), "the module") }
}

/// The next element of an array of tasks. One from the header that had no `sizes` is extended in `storage`.
///
/// # Safety
/// `cursor` must meet the precondition of [`read_versioned_struct`].
#[inline(always)]
pub unsafe fn read_next_task<'a>(
    cursor: &mut *const TaskDescription,
    storage: &'a mut MaybeUninit<TaskDescription>,
) -> Result<&'a TaskDescription> {
    const FIRST_SIZE: usize = offset_of!(TaskDescription, sizes);
    // SAFETY: a task that is not null has as many bytes as its first field gives, and zero is valid for every field.
    unsafe {
        if cursor.cast::<u32>().as_ref() != Some(&(FIRST_SIZE as u32)) {
            return read_next_versioned_struct(cursor, "the task");
        }
        *storage = MaybeUninit::zeroed();
        storage.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(cursor.cast(), FIRST_SIZE);
        *cursor = cursor.byte_add(FIRST_SIZE);
        Ok(storage.assume_init_ref())
    }
}

/// The task's sizes have yet to be validated.
///
/// # Safety
/// `raw.sizes` must be null or valid, with the arrays that it points at.
#[inline(always)]
pub unsafe fn decode_task(raw: &TaskDescription, kernel: &ModuleKernel) -> Result<Task> {
    if raw.flags & !(OFFRAMP_TASK_COOPERATIVE | OFFRAMP_TASK_TUNABLE) != 0 {
        bail!(Unsupported: "the flags {:#x} are not known", raw.flags);
    }
    let at_least_one = |sizes: [u32; 3]| sizes.map(|size| size.max(1));
    let grid = [raw.grid[0], raw.grid[1].max(1), raw.grid[2].max(1)];
    let dimensions = LaunchDimensions { grid, block: at_least_one(raw.block), shared_bytes: raw.shared_bytes };
    let cooperative = raw.flags & OFFRAMP_TASK_COOPERATIVE != 0;
    let has_sizes = raw.sizes as usize | raw.grid_on_device as usize | raw.scratch_stride != 0;
    Ok(Task {
        kernel: kernel.grid,
        config: LaunchConfig { dimensions, cluster: at_least_one(raw.cluster), cooperative },
        group: raw.group,
        is_tunable: raw.flags & OFFRAMP_TASK_TUNABLE != 0,
        // SAFETY: `raw.sizes` is null or valid.
        sizes: if has_sizes { Some(unsafe { decode_sizes(raw) }?) } else { None },
    })
}

/// # Safety
/// `task.sizes` must be null or valid, with the arrays that it points at.
#[inline(never)]
unsafe fn decode_sizes(task: &TaskDescription) -> Result<Box<Sizes>> {
    // SAFETY: the struct is null or valid, as are its arrays, and zero is valid for every field.
    unsafe {
        let raw =
            if task.sizes.is_null() { std::mem::zeroed() } else { *read_versioned_struct(task.sizes, "the sizes")? };
        // The task's `*_on_device` fields are expressions of one load.
        let decode = |name: &str, expression: SizeExpression, address: usize, offset: u32, integer_type| {
            let result = match (expression.node_count, address) {
                (_, 0) => decode_expression(expression),
                (0, _) => {
                    Ok(Expression(vec![Node::Load(Load { source: Source::Device(address), offset, integer_type })]))
                }
                _ => Err(error!(InvalidArgument: "both an expression and the task's field on the device are set")),
            };
            result.map_err(|error| error.add_context(name))
        };
        let decode_axis = |name, axis: usize| {
            decode(name, raw.grid[axis], task.grid_on_device as usize, 4 * axis as u32, IntegerType::Uint32)
        };
        let decode_end = |name, expression, address: *const i32, fallback| {
            decode(name, expression, address as usize, 0, IntegerType::Int32)
                .map(|expression| Size { expression, fallback })
        };
        if raw.stack_count as usize > MAX_STACKS {
            bail!(InvalidArgument: "stack_count is {}, and the limit is {MAX_STACKS}", raw.stack_count);
        }
        let mut cursor = raw.stacks;
        let mut decode_stack = || {
            let stack = read_next_versioned_struct(&mut cursor, "the stack")?;
            let expression = decode_expression(stack.depth).map_err(|error| error.add_context("depth"))?;
            let depth = Size { expression, fallback: stack.depth_bound };
            Result::Ok(Stack { entry_bytes: stack.entry_bytes, align: stack.align, depth })
        };
        let stacks = (0..raw.stack_count)
            .map(|index| decode_stack().map_err(|error| error.add_context(format_args!("stacks[{index}]"))));
        Ok(Box::new(Sizes {
            grid: [decode_axis("grid[0]", 0)?, decode_axis("grid[1]", 1)?, decode_axis("grid[2]", 2)?],
            scratch: Scratch {
                begin: decode_end(
                    "scratch_begin",
                    raw.scratch_begin,
                    task.scratch_begin_on_device,
                    task.scratch_begin,
                )?,
                end: decode_end("scratch_end", raw.scratch_end, task.scratch_end_on_device, task.scratch_end)?,
                leading_bytes: task.scratch_stride,
                stacks: stacks.collect::<Result<_>>()?,
            },
        }))
    }
}

/// # Safety
/// `raw.nodes` must be null or have `raw.node_count` elements.
unsafe fn decode_expression(raw: SizeExpression) -> Result<Expression> {
    if raw.node_count > MAX_NODES {
        bail!(InvalidArgument: "node_count is {}, and the limit is {MAX_NODES}", raw.node_count);
    }
    // SAFETY: `raw.nodes` is null or has that many elements.
    let nodes = unsafe { borrow_c_array(raw.nodes, raw.node_count, "nodes") };
    let nodes = nodes.map_err(ErrorKind::InvalidArgument.reclassify_error())?.iter().enumerate();
    let nodes =
        nodes.map(|(index, node)| decode_node(node).map_err(|error| error.add_context(format_args!("node {index}"))));
    nodes.collect::<Result<_>>().map(Expression)
}

fn decode_node(raw: &ExpressionNode) -> Result<Node> {
    let decode_load = |source| {
        let integer_type = match raw.integer_type {
            OFFRAMP_INT32 => IntegerType::Int32,
            OFFRAMP_UINT32 => IntegerType::Uint32,
            OFFRAMP_INT64 => IntegerType::Int64,
            OFFRAMP_UINT64 => IntegerType::Uint64,
            other => bail!(InvalidArgument: "the integer_type {other} is not known"),
        };
        Ok(Node::Load(Load { source, offset: raw.offset, integer_type }))
    };
    Ok(match raw.operation {
        OFFRAMP_NODE_CONSTANT => Node::Constant(raw.value),
        OFFRAMP_NODE_SLOT => decode_load(Source::Slot(raw.slot as usize))?,
        OFFRAMP_NODE_LOAD => decode_load(convert_to_source(DeviceAddr::of(raw.address)))?,
        OFFRAMP_NODE_ADD => Node::Add,
        OFFRAMP_NODE_SUBTRACT => Node::Subtract,
        OFFRAMP_NODE_MULTIPLY => Node::Multiply,
        OFFRAMP_NODE_DIVIDE_UP => Node::DivideUp,
        OFFRAMP_NODE_MIN => Node::Min,
        OFFRAMP_NODE_MAX => Node::Max,
        other => bail!(InvalidArgument: "the operation {other} is not known"),
    })
}

pub fn convert_to_source(address: DeviceAddr) -> Source {
    if address.0 == 0 { Source::Null } else { Source::Device(address.0) }
}

/// `None` if the runtime does not compute the argument.
pub fn decode_scratch_value(raw: &TaskArgument) -> Result<Option<ScratchValue>> {
    let value = match raw.kind {
        OFFRAMP_ARGUMENT_SCRATCH => ScratchValue::Address,
        OFFRAMP_ARGUMENT_SCRATCH_STRIDE => ScratchValue::Stride,
        OFFRAMP_ARGUMENT_STACK_OFFSET => ScratchValue::StackOffset(raw.size),
        OFFRAMP_ARGUMENT_STACK_DEPTH => ScratchValue::StackDepth(raw.size),
        _ => return Ok(None),
    };
    check_modifiers(raw, false).map(|()| Some(value))
}

#[inline(always)]
pub fn check_modifiers(raw: &TaskArgument, is_pointer: bool) -> Result<()> {
    if (raw.pointer_count > 0 && raw.kind != OFFRAMP_ARGUMENT_VALUE) || !(raw.tensor_map.is_null() || is_pointer) {
        bail!(InvalidArgument: "only a value has pointer offsets, and only a buffer or device pointer a tensor map");
    }
    Ok(())
}

#[inline(always)]
pub fn decode_buffer(raw: &TaskArgument) -> Result<Memory> {
    Ok(Memory::Mapped { host: HostAddr::of(raw.data), size: raw.size, kind: decode_map_type(raw.kind)? })
}

/// # Safety
/// Each pointer in `raw` must be null or valid for the size that `raw` gives.
#[inline(always)]
pub unsafe fn decode_operand(raw: &TaskArgument) -> Result<Operand<'_>> {
    // SAFETY: each pointer in `raw` is null or valid for the size that goes with it.
    unsafe {
        check_modifiers(raw, raw.kind != OFFRAMP_ARGUMENT_VALUE)?;
        let memory = match raw.kind {
            OFFRAMP_ARGUMENT_VALUE => {
                check_value_size(raw.size)?;
                let invalid = || ErrorKind::InvalidArgument.reclassify_error();
                let bytes = borrow_c_array(raw.data.cast(), raw.size, "the value's bytes").map_err(invalid())?;
                let pointers = borrow_c_array(raw.pointer_offsets, raw.pointer_count as usize, "pointer offsets");
                return Ok(Operand::Value { bytes, align: raw.align as usize, pointers: pointers.map_err(invalid())? });
            }
            OFFRAMP_ARGUMENT_DEVICE_POINTER => Memory::Device(DeviceAddr::of(raw.data)),
            OFFRAMP_ARGUMENT_SLOT => bail!(InvalidArgument: "only a task of a plan can use slot {}", raw.size),
            _ => decode_buffer(raw)?,
        };
        if raw.tensor_map.is_null() {
            return Ok(Operand::Pointer(memory));
        }
        Ok(Operand::TensorMap(memory, read_versioned_struct(raw.tensor_map, "the tensor map")?))
    }
}

#[inline(always)]
pub fn decode_map_type(kind: u32) -> Result<MapType> {
    match kind {
        OFFRAMP_ARGUMENT_READ => Ok(MapType::TO),
        OFFRAMP_ARGUMENT_WRITE => Ok(MapType::FROM),
        OFFRAMP_ARGUMENT_READ_WRITE => Ok(MapType::TO | MapType::FROM),
        _ => bail!(InvalidArgument: "{} is not a kind of buffer", { kind }),
    }
}

/// Adds `raw` to an empty `order`, which is for work on `slot`.
///
/// # Safety
/// `raw` must be valid. Its submissions must be null or live, and no other thread may be using them.
#[inline(never)]
pub unsafe fn decode_order(raw: *const SubmissionOrder, slot: &'static DeviceSlot, order: &mut Order) -> Result<()> {
    // SAFETY: `raw` is valid, and each of its submissions is null or a leaked list that nothing else is using.
    unsafe {
        let raw = read_versioned_struct(raw, "the order")?;
        match raw.flags {
            0 if raw.stream.is_null() => {}
            0 => {
                bail!(InvalidArgument: "the order has the stream {:p}, but not the flag OFFRAMP_ORDER_STREAM", raw.stream)
            }
            OFFRAMP_ORDER_STREAM if slot.ensure_initialized()?.device.get_streams().is_none() => {
                bail!(Unsupported: "OFFRAMP_ORDER_STREAM is set, and {slot} has no streams")
            }
            OFFRAMP_ORDER_STREAM => order.stream = Some(raw.stream as usize),
            flags => bail!(Unsupported: "the order's flags {flags:#x} are not known"),
        }
        let after = borrow_c_array(raw.after, raw.after_count, "earlier submissions");
        for (index, earlier) in after.map_err(ErrorKind::InvalidArgument.reclassify_error())?.iter().enumerate() {
            if let Some(earlier) = earlier.cast::<TaskList>().as_mut() {
                earlier.add_to_order(order, slot).map_err(|error| error.add_context(format_args!("after[{index}]")))?;
            }
        }
        Ok(())
    }
}
