//! Large copies, which one thread cannot feed at the speed of the memory or the bus.

use crate::address::{Direction, move_bytes};
use crate::error::Result;
use crate::os::thread;
use crate::os::workers;
use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Waking a thread takes about as long as copying a quarter of this.
const BYTES_PER_THREAD: usize = 2 << 20;
const MAX_THREADS: usize = 8;
/// From this size on, the two sides of a copy in memory may not fit a core's cache together.
const MIN_CHUNKED_BYTES: usize = 256 << 10;

/// Hands out the offsets of a copy's chunks. A thread that gets no processor time simply takes none.
pub struct Chunks {
    next: AtomicUsize,
    pub size: usize,
    len: usize,
}

impl Chunks {
    pub fn take_next(&self) -> Option<usize> {
        Some(self.next.fetch_add(self.size, Relaxed)).filter(|&offset| offset < self.len)
    }
}

/// Runs `work` on this thread and on as many more as `len` bytes and this thread's processors justify.
pub fn run_chunks_in_parallel(len: usize, size: usize, work: impl Fn(&Chunks) -> Result<()> + Sync) -> Result<()> {
    let chunks = Chunks { next: AtomicUsize::new(0), size, len };
    let requested_threads = (len / BYTES_PER_THREAD).min(MAX_THREADS);
    let threads = if requested_threads > 1 { requested_threads.min(thread::count_allowed_processors()) } else { 1 };
    let first_error = OnceBox::new();
    workers::run_parallel(threads, &|_| {
        if let Err(error) = work(&chunks) {
            first_error.get_or_init(|| Box::new(error));
        }
    })?;
    first_error.get().cloned().map_or(Ok(()), Err)
}

/// # Safety
/// `len` bytes at `to` and at `from` must be valid in this process.
#[inline]
pub unsafe fn copy_in_process(direction: Direction, to: usize, from: usize, len: usize) {
    // SAFETY: both ranges are valid.
    unsafe {
        if len < MIN_CHUNKED_BYTES || to.abs_diff(from) < len {
            move_bytes(to, from, len);
        } else {
            copy_in_chunks(direction, to, from, len);
        }
    }
}

/// A download starts at the end, which the upload or the kernel has left in the cache, and leaves the start there for
/// whatever reads the result.
///
/// # Safety
/// `len` bytes at `to` and at `from` must be valid in this process, and must not overlap.
#[inline(never)]
unsafe fn copy_in_chunks(direction: Direction, to: usize, from: usize, len: usize) {
    let copy = |chunks: &Chunks| {
        while let Some(done) = chunks.take_next() {
            let size = chunks.size.min(len - done);
            let offset = if direction == Direction::ToDevice { done } else { len - done - size };
            // SAFETY: the chunk lies within both ranges, and no other thread has it.
            unsafe { move_bytes(to + offset, from + offset, size) };
        }
        Ok(())
    };
    run_chunks_in_parallel(len, (len / 16).next_power_of_two().clamp(64 << 10, 512 << 10), copy)
        .expect("copying in memory cannot fail");
}
