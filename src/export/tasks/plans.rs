//! The launch API's plans.

use super::decode::{
    check_modifiers, convert_to_source, decode_kernel_handle, decode_module_handle, decode_operand, decode_order,
    decode_scratch_value, decode_task, read_next_task,
};
use super::ffi::{borrow_non_null, borrow_output, call_with_status, read_next_versioned_struct, read_versioned_struct};
use crate::abi::*;
use crate::error::{ErrorKind, Result};
use crate::launch::{Memory, Operand, Order, Task};
use crate::runtime::modules::ModuleKernel;
use crate::runtime::plans::{ArgumentIndex, HostArgument, LoadedPlan};
use offramp_plan::{Argument, PlanDescription, Slot, Source, TaskRecord};
use std::ffi::c_void;
use std::mem::MaybeUninit;

/// Checks and packs the tasks for many launches. `slots` declares what each launch binds: an argument's `kind`, and a
/// value's `size` and `align`, are read. Everything is copied, and the kernels' modules stay loaded until
/// `offramp_plan_destroy`.
///
/// # Safety
/// `tasks` must be null or `task_count` structs whose arguments suit their kernels, `slots` null or `slot_count`
/// structs, and `plan` null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_plan_create(
    tasks: *const TaskDescription,
    task_count: usize,
    slots: *const TaskArgument,
    slot_count: usize,
    plan: *mut *mut PlanHandle,
) -> i32 {
    // SAFETY: each pointer is checked for null, and the arrays have the given lengths.
    unsafe {
        call_with_status("offramp_plan_create", || {
            let (plan, mut decoded) = (borrow_output(plan)?, DecodedPlan::default());
            PlanDescription::check_counts(task_count, slot_count)?;
            let (mut tasks, mut slots) = (tasks, slots);
            for index in 0..slot_count {
                let slot = read_next_versioned_struct(&mut slots, "the slot").and_then(decode_slot);
                decoded.description.slots.push(slot.map_err(|error| error.add_context(format_args!("slot {index}")))?);
            }
            for index in 0..task_count {
                read_next_task(&mut tasks, &mut MaybeUninit::uninit())
                    .and_then(|task| decoded.add_task(task))
                    .map_err(|error| error.add_context(format_args!("task {index}")))?;
            }
            let created = LoadedPlan::create_plan(decoded.description, &decoded.kernels, decoded.host_arguments)?;
            *plan = Box::into_raw(Box::new(created)).cast();
            Ok(())
        })
    }
}

/// As `offramp_submit_ordered`, with one binding for each slot. It runs after the plan's earlier launches.
///
/// # Safety
/// `plan` must be null or live, `bindings` null or `binding_count` structs that suit the kernels, `order` null or valid,
/// and `submission` null or writable. The buffers that the plan's tasks name must still be valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_plan_launch(
    plan: *const PlanHandle,
    bindings: *const TaskArgument,
    binding_count: usize,
    order: *const SubmissionOrder,
    submission: *mut *mut SubmissionHandle,
) -> i32 {
    // SAFETY: each pointer is checked for null, and `bindings` holds `binding_count` structs that suit the kernels.
    unsafe {
        call_with_status("offramp_plan_launch", || {
            let plan = borrow_non_null(plan.cast::<LoadedPlan>(), "the plan");
            let (mut decoded_order, mut cursor) = (Order::default(), bindings);
            let launched = plan.and_then(|plan| {
                if !order.is_null() {
                    decode_order(order, plan.slot, &mut decoded_order)?;
                }
                let get_binding = || decode_operand(read_next_versioned_struct(&mut cursor, "the binding")?);
                plan.launch_plan(binding_count, get_binding, &mut decoded_order, !submission.is_null())
            });
            super::return_submission(launched, submission)
        })
    }
}

/// Sets `*size` to the length of the plan's stored form, and writes that form unless `buffer` is null.
///
/// # Safety
/// `plan` must be null or live, `buffer` null or writable for `capacity` bytes, and `size` null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_plan_save(
    plan: *const PlanHandle,
    buffer: *mut c_void,
    capacity: usize,
    size: *mut usize,
) -> i32 {
    // SAFETY: each pointer is checked for null, and no more than `capacity` bytes are written.
    unsafe {
        call_with_status("offramp_plan_save", || {
            let size = borrow_output(size)?;
            let bytes = borrow_non_null(plan.cast::<LoadedPlan>(), "the plan")?.save_plan()?;
            *size = bytes.len();
            match buffer.is_null() {
                true => {}
                false if capacity < *size => {
                    bail!(InvalidArgument: "capacity is {capacity}, and the plan needs {size} bytes")
                }
                false => buffer.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
            }
            Ok(())
        })
    }
}

/// Creates a plan from what `offramp_plan_save` wrote, with the kernels and variables of the same names in `module`.
///
/// # Safety
/// `module` must be null or loaded, `bytes` null or readable for `size` bytes, and `plan` null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_plan_load(
    module: *const ModuleHandle,
    bytes: *const c_void,
    size: usize,
    plan: *mut *mut PlanHandle,
) -> i32 {
    // SAFETY: each pointer is checked for null, and `bytes` has `size` bytes.
    unsafe {
        call_with_status("offramp_plan_load", || {
            let (plan, module, start) = (borrow_output(plan)?, decode_module_handle(module)?, bytes.cast::<u8>());
            let bytes = borrow_c_bytes(start, start.wrapping_add(size), "stored plan")
                .map_err(ErrorKind::InvalidArgument.reclassify_error())?;
            *plan = Box::into_raw(Box::new(LoadedPlan::load_plan(module, bytes)?)).cast();
            Ok(())
        })
    }
}

/// Waits for the plan's running launches and frees it, even after an error. Their submissions still need `offramp_wait`.
///
/// # Safety
/// `plan` must be null or live, and no other thread may be using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_plan_destroy(plan: *mut PlanHandle) -> i32 {
    // SAFETY: `plan` is null or the box that its creation leaked.
    unsafe {
        call_with_status("offramp_plan_destroy", || {
            if plan.is_null() { Ok(()) } else { Box::from_raw(plan.cast::<LoadedPlan>()).destroy_plan() }
        })
    }
}

fn decode_slot(raw: &TaskArgument) -> Result<Slot> {
    match raw.kind {
        _ if !raw.tensor_map.is_null() => {
            bail!(InvalidArgument: "tensor_map belongs on the arguments that use the slot")
        }
        OFFRAMP_ARGUMENT_VALUE => Ok(Slot::Value { size: raw.size, align: raw.align as usize }),
        OFFRAMP_ARGUMENT_READ..=OFFRAMP_ARGUMENT_DEVICE_POINTER => Ok(Slot::Pointer),
        kind => bail!(InvalidArgument: "its kind is {kind}, not that of a value, a buffer or a device pointer"),
    }
}

#[derive(Default)]
struct DecodedPlan {
    description: PlanDescription,
    kernels: Vec<&'static ModuleKernel>,
    host_arguments: Vec<(HostArgument, ArgumentIndex)>,
}

impl DecodedPlan {
    /// # Safety
    /// `raw.kernel` must be null or loaded, and the other pointers in `raw` null or valid.
    unsafe fn add_task(&mut self, raw: &TaskDescription) -> Result<()> {
        // SAFETY: the pointers in `raw` are null or valid.
        unsafe {
            let kernel = decode_kernel_handle(raw.kernel)?;
            let Task { config, group, is_tunable, sizes, .. } = decode_task(raw, kernel)?;
            let (mut cursor, task_index) = (raw.arguments, self.kernels.len());
            let arguments = (0..raw.argument_count as usize).map(|index| {
                read_next_versioned_struct(&mut cursor, "the argument")
                    .and_then(|argument| self.decode_argument(argument, (task_index, index)))
                    .map_err(|error| error.add_context(format_args!("argument {index}")))
            });
            let task = TaskRecord {
                kernel: kernel.grid.kernel.name.into(),
                group,
                cooperative: config.cooperative,
                tunable: is_tunable,
                grid: config.dimensions.grid,
                block: config.dimensions.block,
                cluster: config.cluster,
                shared_bytes: config.dimensions.shared_bytes,
                arguments: arguments.collect::<Result<_>>()?,
                sizes,
            };
            self.description.tasks.push(task);
            self.kernels.push(kernel);
            Ok(())
        }
    }

    /// # Safety
    /// Each pointer in `raw` must be null or valid for the size that `raw` gives.
    unsafe fn decode_argument(&mut self, raw: &TaskArgument, index: ArgumentIndex) -> Result<Argument> {
        let mut add_host_argument = |argument| {
            self.host_arguments.push((argument, index));
            Source::Null
        };
        if let Some(value) = decode_scratch_value(raw)? {
            return Ok(Argument::Scratch(value));
        }
        let source = if raw.kind == OFFRAMP_ARGUMENT_SLOT {
            check_modifiers(raw, true).map(|()| Source::Slot(raw.size))?
        } else {
            // SAFETY: the pointers in `raw` are null or valid.
            match unsafe { decode_operand(raw) }? {
                Operand::Value { bytes, align, pointers: [] } => {
                    return Ok(Argument::Value { bytes: bytes.into(), align });
                }
                Operand::Value { bytes, align, pointers } => {
                    add_host_argument(HostArgument::Value { bytes: bytes.into(), align, pointers: pointers.into() })
                }
                Operand::Pointer(memory) | Operand::TensorMap(memory, _) => match memory {
                    Memory::Device(address) => convert_to_source(address),
                    Memory::Mapped { .. } => add_host_argument(HostArgument::Buffer(memory)),
                },
            }
        };
        if raw.tensor_map.is_null() {
            return Ok(Argument::Source(source));
        }
        // SAFETY: the tensor map is valid.
        let map = unsafe { read_versioned_struct(raw.tensor_map, "the tensor map") }?;
        Ok(Argument::TensorMap { source, map: Box::new(*map) })
    }
}
