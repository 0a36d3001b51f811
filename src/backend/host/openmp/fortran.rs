//! The few routines of LLVM's GPU device library that flang calls even when it compiles for the CPU device.
//!
//! A kernel is one team, and its parallel regions are libomp's.

use super::constructs::{self, ForkArguments};
use super::frame::{Frame, get_current_frame};
use super::libomp::{Word, get_libomp};
use std::ops::Range;

/// `__kmpc_parallel_60`: calls `body` on each thread of a new team, with the thread's two IDs and then the arguments.
///
/// # Safety
/// `body` must be an outlined parallel region that takes the `count` words at `arguments`.
pub unsafe extern "C" fn run_parallel_region<const IS_ISOLATED: bool>(
    location: Word,
    thread_id: i32,
    condition: i32,
    thread_count: i32,
    _proc_bind: i32,
    body: Word,
    _wrapper: Word,
    arguments: *const Word,
    count: usize,
) {
    constructs::push_num_threads(location, thread_id, if condition == 0 { 1 } else { thread_count });
    let mut fork_arguments = ForkArguments::from([location, count, body]);
    // SAFETY: `arguments` has `count` words, which `body` takes.
    unsafe {
        fork_arguments.extend((0..count).map(|index| *arguments.add(index)));
        constructs::fork_parallel(&fork_arguments, IS_ISOLATED);
    }
}

/// Calls `run` with this thread's iterations of a static schedule. A `chunk_size` of 0 gives each thread one block.
pub fn share_loop(trip_count: u64, chunk_size: u64, run: impl Fn(Range<u64>)) {
    if get_current_frame().is_some_and(Frame::is_pending) {
        return run(0..trip_count);
    }
    let libomp = get_libomp();
    // SAFETY: the getters have no preconditions.
    let (thread, thread_count) = unsafe { ((libomp.get_thread_num)() as u64, (libomp.get_num_threads)() as u64) };
    let chunk_size = if chunk_size == 0 { trip_count.div_ceil(thread_count).max(1) } else { chunk_size };
    let stride = thread_count.saturating_mul(chunk_size) as usize;
    for start in (thread.saturating_mul(chunk_size)..trip_count).step_by(stride) {
        run(start..start.saturating_add(chunk_size).min(trip_count));
    }
}
