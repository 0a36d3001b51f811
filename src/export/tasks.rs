//! The launch API's tasks. These functions return an `OFFRAMP_*` status, and neither print nor abort.

mod decode;
pub(super) mod ffi;
mod modules;
mod plans;

use crate::abi::*;
use crate::error::Result;
use crate::launch::{BlockLimits, GridKernel, Operand, Order, SharedLayout, Submission};
use crate::runtime::modules::ModuleKernel;
use crate::runtime::tasks::TaskList;
use decode::{
    decode_buffer, decode_kernel_handle, decode_operand, decode_order, decode_scratch_value, decode_task,
    read_next_task,
};
use ffi::{borrow_output, call_with_status, read_next_versioned_struct};
use offramp_plan::Source;
use std::ffi::c_char;
use std::mem::MaybeUninit;

/// Why this thread's last failing call failed. The text lasts until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn offramp_last_error() -> *const c_char {
    ffi::get_last_error()
}

/// Sets each block's offset, in order, and checks the total against what `kernel` can have on its device.
///
/// # Safety
/// `kernel` must be null or of a loaded module, `blocks` null or `count` structs, and `total` null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_shared_layout(
    kernel: *const KernelHandle,
    blocks: *mut SharedBlock,
    count: usize,
    total: *mut u32,
) -> i32 {
    // SAFETY: each pointer is checked for null, and `blocks` holds `count` structs.
    unsafe {
        call_with_status("offramp_shared_layout", || {
            let (total, kernel) = (borrow_output(total)?, decode_kernel_handle(kernel)?.grid);
            let (mut layout, mut cursor) = (SharedLayout::default(), blocks.cast_const());
            for index in 0..count {
                let block = cursor.cast_mut();
                let offset = read_next_versioned_struct(&mut cursor, "the block")
                    .and_then(|block| layout.append_variable(block.size, block.align));
                (*block).offset = offset.map_err(|error| error.add_context(format_args!("block {index}")))? as u32;
            }
            BlockLimits::for_function(kernel.kernel.program.device, Some(kernel.function))
                .check_shared_bytes(layout.total)?;
            *total = layout.total as u32;
            Ok(())
        })
    }
}

/// Checks the tasks, maps their buffers and starts them. The descriptions and values are copied; the buffers must last
/// until `offramp_wait`. With a null `submission` this waits itself. After an error there is nothing to wait for.
///
/// # Safety
/// `tasks` must be null or `count` structs whose arguments suit their kernels, and `submission` null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_submit(
    tasks: *const TaskDescription,
    count: usize,
    submission: *mut *mut SubmissionHandle,
) -> i32 {
    // SAFETY: the preconditions are the same.
    call_with_status("offramp_submit", || unsafe { submit_tasks(tasks, count, std::ptr::null(), submission) })
}

/// As `offramp_submit`, but the tasks run after what `order` names, with no wait on the host. `order` may be null.
///
/// # Safety
/// `tasks` and `submission` must meet the preconditions of `offramp_submit`, and `order` must be null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_submit_ordered(
    tasks: *const TaskDescription,
    count: usize,
    order: *const SubmissionOrder,
    submission: *mut *mut SubmissionHandle,
) -> i32 {
    // SAFETY: the preconditions are the same.
    call_with_status("offramp_submit_ordered", || unsafe { submit_tasks(tasks, count, order, submission) })
}

/// # Safety
/// The parameters must meet the preconditions of [`offramp_submit_ordered`].
#[inline(never)]
unsafe fn submit_tasks(
    tasks: *const TaskDescription,
    count: usize,
    order: *const SubmissionOrder,
    submission: *mut *mut SubmissionHandle,
) -> Result<()> {
    // SAFETY: each pointer is checked for null, and `tasks` holds `count` structs that suit their kernels.
    unsafe {
        let launch = || {
            match (count, order.is_null()) {
                (0, true) => return Ok(None),
                (0, false) => bail!(InvalidArgument: "count is 0, and a list with an order needs a task"),
                _ => {}
            }
            let (storage, mut cursor, mut decoded_order) = (&mut MaybeUninit::uninit(), tasks, Order::default());
            let first = read_next_task(&mut { tasks }, storage).and_then(|task| decode_kernel_handle(task.kernel));
            let slot = first.map_err(|error| error.add_context("task 0"))?.module.slot;
            let mut list = TaskList::new(slot)?;
            for index in 0..count {
                read_next_task(&mut cursor, storage)
                    .and_then(|task| add_task(&mut list, task, !submission.is_null()))
                    .map_err(|error| error.add_context(format_args!("task {index}")))?;
            }
            if !order.is_null() {
                decode_order(order, slot, &mut decoded_order)?;
            }
            list.start_tasks(&decoded_order)?;
            if submission.is_null() { list.finish_tasks().map(|()| None) } else { Ok(Some(list)) }
        };
        return_submission(launch(), submission)
    }
}

/// Stores the list, or null after an error. It does so last, since an order's `after` may point at the same variable.
///
/// # Safety
/// `submission` must be null or writable.
#[inline(always)]
unsafe fn return_submission(
    launched: Result<Option<Box<TaskList>>>,
    submission: *mut *mut SubmissionHandle,
) -> Result<()> {
    let (handle, result) = match launched {
        Ok(list) => (list.map_or(std::ptr::null_mut(), |list| Box::into_raw(list).cast()), Ok(())),
        Err(error) => (std::ptr::null_mut(), Err(error)),
    };
    if !submission.is_null() {
        // SAFETY: `submission` is writable.
        unsafe { submission.write(handle) };
    }
    result
}

/// Waits for the tasks, copies back and unmaps, and frees the submission, even after an error. Null is an empty list.
///
/// # Safety
/// `submission` must be null, or come from a submit or launch call and not have been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_wait(submission: *mut SubmissionHandle) -> i32 {
    // SAFETY: `submission` is null or the box that `return_submission` leaked.
    unsafe {
        call_with_status("offramp_wait", || {
            if submission.is_null() { Ok(()) } else { Box::from_raw(submission.cast::<TaskList>()).finish_tasks() }
        })
    }
}

/// Returns `OFFRAMP_NOT_READY` while the tasks run, and otherwise does what `offramp_wait` does.
///
/// # Safety
/// `submission` must be null, or come from a submit or launch call and not have been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_poll(submission: *mut SubmissionHandle) -> i32 {
    // SAFETY: `submission` is null or the box that `return_submission` leaked.
    unsafe {
        match submission.cast::<TaskList>().as_mut().map_or(Ok(true), TaskList::query_completion) {
            Ok(false) => OFFRAMP_NOT_READY,
            completion => call_with_status("offramp_poll", || {
                let finished = if submission.is_null() {
                    Ok(())
                } else {
                    Box::from_raw(submission.cast::<TaskList>()).finish_tasks()
                };
                completion.and(finished)
            }),
        }
    }
}

/// # Safety
/// `raw.kernel` must be null or loaded, and `raw.arguments` must hold `raw.argument_count` arguments that suit it.
#[inline(always)]
unsafe fn add_task(list: &mut TaskList, raw: &TaskDescription, outlasts_call: bool) -> Result<()> {
    // SAFETY: `raw.kernel` is null or loaded, and `raw.arguments` has `raw.argument_count` elements.
    unsafe {
        let handle @ &ModuleKernel { grid: kernel, module } = decode_kernel_handle(raw.kernel)?;
        let task = decode_task(raw, handle)?;
        if let Some(sizes) = &task.sizes {
            sizes.validate_sizes(|load| match load.source {
                Source::Slot(index) => bail!(InvalidArgument: "only a task of a plan can use slot {index}"),
                _ => load.check_address(),
            })?;
        }
        if outlasts_call {
            list.modules.retain_module(module);
        }
        let added = list.submission.add_task(task, |submission| {
            let mut cursor = raw.arguments;
            for index in 0..raw.argument_count {
                if let Err(error) = add_argument(submission, &kernel, &mut cursor) {
                    return Err(error.add_context(format_args!("argument {}", { index })));
                }
            }
            Ok(())
        });
        added.map_err(|error| error.add_context(format_args!("kernel {}", kernel.kernel.name.to_string_lossy())))
    }
}

/// # Safety
/// `cursor` must be null or point at an argument whose memory lasts until `submission` finishes.
#[inline(always)]
unsafe fn add_argument(
    submission: &mut Submission,
    kernel: &GridKernel,
    cursor: &mut *const TaskArgument,
) -> Result<()> {
    // SAFETY: `cursor` is null or points at an argument whose memory outlasts the submission.
    unsafe {
        let raw = read_next_versioned_struct(cursor, "the argument")?;
        // The commonest kind, without the steps that the others need.
        if (OFFRAMP_ARGUMENT_READ..=OFFRAMP_ARGUMENT_READ_WRITE).contains(&raw.kind)
            && raw.pointer_count as usize | raw.tensor_map as usize == 0
        {
            return submission.add_operand(kernel, Operand::Pointer(decode_buffer(raw)?));
        }
        add_other_argument(submission, kernel, raw)
    }
}

/// # Safety
/// The memory that `raw` describes must last until `submission` finishes.
#[inline(never)]
unsafe fn add_other_argument(submission: &mut Submission, kernel: &GridKernel, raw: &TaskArgument) -> Result<()> {
    match decode_scratch_value(raw)? {
        Some(value) => submission.add_scratch_value(value),
        // SAFETY: the memory that `raw` describes outlasts the submission.
        None => unsafe { submission.add_operand(kernel, decode_operand(raw)?) },
    }
}
