//! The memory of a target task. The compiler fills it in as it would a task of libomp's.

use crate::error::abort_with_error;
use crate::runtime::libomp::{Libomp, Task, TaskEntry};
use std::ffi::c_void;

// From libomp's `kmp_tasking_flags_t`.
pub const TIED: i32 = 0x01;
pub const HAS_DESTRUCTOR: i32 = 0x08;
pub const DETACHABLE: i32 = 0x40;
/// In a team of one, libomp does not count a plain task that is allocated when no sibling is unfinished, and then no wait
/// covers it. A detachable task without an event is counted, and otherwise behaves the same.
pub const ALWAYS_COUNTED: i32 = DETACHABLE;

/// That of libomp's tasks, on which the layout of the private variables may rely.
const TASK_ALIGNMENT: usize = 64;
/// Marks a target task. In a host task the field counts the parts that have run.
const TARGET_PART_ID: i32 = -1;

/// Directly precedes the task.
struct Header {
    allocation: *mut c_void,
    /// -1 for the default device.
    device: i64,
    /// The encountering task's, which the thread that runs the entry function does not share.
    default_device: i32,
    has_destructor: bool,
}

#[derive(Clone, Copy)]
pub struct TargetTask(*mut Task);

// SAFETY: OpenMP lets any thread run a task.
unsafe impl Send for TargetTask {}

/// Has the effect of `__kmpc_omp_target_task_alloc`.
pub fn allocate_target_task(
    libomp: &Libomp,
    flags: i32,
    (task_size, shared_size): (usize, usize),
    entry: TaskEntry,
    device: i64,
) -> *mut Task {
    let shared_offset = task_size.max(size_of::<Task>()).next_multiple_of(align_of::<usize>());
    let size = size_of::<Header>() + TASK_ALIGNMENT + shared_offset + shared_size;
    // SAFETY: the block has room for the header, the padding, the task and the shared bytes. `aligned_alloc` is slower.
    unsafe {
        let allocation = libc::malloc(size);
        if allocation.is_null() {
            abort_with_error(&error!("cannot allocate {size} bytes for a target task"));
        }
        let task = allocation.map_addr(|start| (start + size_of::<Header>()).next_multiple_of(TASK_ALIGNMENT));
        let (default_device, has_destructor) = ((libomp.default_device)(), flags & HAS_DESTRUCTOR != 0);
        task.cast::<Header>().sub(1).write(Header { allocation, device, default_device, has_destructor });
        let shareds = task.byte_add(shared_offset);
        task.cast::<Task>().write(Task { shareds, entry, part_id: TARGET_PART_ID, destructor: None, priority: 0 });
        task.cast()
    }
}

impl TargetTask {
    /// `None` for a host task.
    ///
    /// # Safety
    /// `task` must come from libomp or from [`allocate_target_task`], and the result must not be used once it is freed.
    pub unsafe fn from_raw(task: *mut Task) -> Option<Self> {
        // SAFETY: `task` is valid.
        (unsafe { (*task).part_id } == TARGET_PART_ID).then_some(Self(task))
    }

    fn get_header(&self) -> &Header {
        // SAFETY: `from_raw` requires the task to be allocated.
        unsafe { &*self.0.cast::<Header>().sub(1) }
    }

    pub fn get_entry_address(self) -> usize {
        // SAFETY: `from_raw` requires the task to be allocated.
        unsafe { (*self.0).entry as usize }
    }

    pub fn get_device_number(self) -> i64 {
        let Header { device, default_device, .. } = *self.get_header();
        if device == -1 { default_device.into() } else { device }
    }

    /// # Safety
    /// `self` must be ready, and must run only once.
    pub unsafe fn run_entry(self, libomp: &Libomp) {
        let (thread, default_device) = (libomp.get_thread_id(), self.get_header().default_device);
        // SAFETY: the entry function is the compiler's for this task.
        unsafe {
            let own_default = (libomp.default_device)();
            if own_default != default_device {
                (libomp.set_default_device)(default_device);
            }
            ((*self.0).entry)(thread, self.0);
            if own_default != default_device {
                (libomp.set_default_device)(own_default);
            }
        }
    }

    /// Destroys the task's private variables, and frees it.
    ///
    /// # Safety
    /// `self` must have run, its device work must be over, and no copy of it may be used again.
    pub unsafe fn destroy_task(self, libomp: &Libomp) {
        let Header { allocation, has_destructor, .. } = *self.get_header();
        // SAFETY: the compiler stored the destructor if it set the flag, and the block is freed once.
        unsafe {
            if has_destructor && let Some(destructor) = (*self.0).destructor {
                destructor(libomp.get_thread_id(), self.0);
            }
            libc::free(allocation);
        }
    }
}
