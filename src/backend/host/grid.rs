//! Runs a grid kernel: once for each block, across the cores.

use crate::abi::BlockContext;
use crate::backend::{LaunchConfig, LaunchDimensions};
use crate::error::Result;
use crate::os::workers;
use once_cell::race::OnceNonZeroUsize;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const MAX_BLOCK_THREADS: u32 = 1024;
/// More than any GPU has, so that what fits one fits here.
pub const MAX_SHARED_BYTES: u32 = 256 << 10;
/// Each block of a cooperative grid takes a thread.
pub const MAX_COOPERATIVE_BLOCKS: u64 = 256;

#[repr(align(1024))]
struct SharedPage(#[expect(dead_code, reason = "only kernels read it")] [u8; 1024]);

/// Unlike `thread::count_allowed_processors` this honours a container's quota, which takes too long to read at each launch.
fn get_core_count() -> u64 {
    static CORE_COUNT: OnceNonZeroUsize = OnceNonZeroUsize::new();
    CORE_COUNT.get_or_init(|| std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)).get() as u64
}

/// # Safety
/// `kernel` must be a grid kernel that takes `parameters`.
#[inline]
pub unsafe fn run_grid(kernel: usize, grid: &LaunchConfig, parameters: &[usize]) -> Result<()> {
    if let LaunchDimensions { grid: [1, 1, 1], shared_bytes: 0, .. } = grid.dimensions {
        // SAFETY: `kernel` is a grid kernel that takes `parameters`.
        unsafe { call_kernel(kernel, &grid.dimensions, parameters, [0; 3], &mut []) };
        return Ok(());
    }
    // SAFETY: `kernel` is a grid kernel that takes `parameters`.
    unsafe { run_across_cores(kernel, grid, parameters) }
}

/// # Safety
/// `kernel` must be a grid kernel that takes `parameters`.
#[inline(never)]
unsafe fn run_across_cores(kernel: usize, grid: &LaunchConfig, parameters: &[usize]) -> Result<()> {
    let (dimensions, blocks) = (&grid.dimensions, grid.count_blocks());
    if grid.cooperative {
        // SAFETY: `kernel` is a grid kernel that takes `parameters`.
        let run_block = |block| unsafe { run_blocks(kernel, dimensions, parameters, block as u64..block as u64 + 1) };
        return workers::run_concurrently(blocks as usize, &run_block);
    }
    // Batches are small enough to even out blocks of unequal cost.
    let (next, batch) = (AtomicU64::new(0), (blocks / (16 * get_core_count())).max(1));
    workers::run_parallel(blocks.min(get_core_count()) as usize, &|_| {
        let starts = std::iter::repeat_with(|| next.fetch_add(batch, Relaxed)).take_while(|&start| start < blocks);
        // SAFETY: `kernel` is a grid kernel that takes `parameters`.
        unsafe { run_blocks(kernel, dimensions, parameters, starts.flat_map(|start| start..blocks.min(start + batch))) }
    })
}

/// # Safety
/// `kernel` must be a grid kernel that takes `parameters`, and `blocks` must lie within the grid of `dimensions`.
unsafe fn run_blocks(
    kernel: usize,
    dimensions: &LaunchDimensions,
    parameters: &[usize],
    blocks: impl Iterator<Item = u64>,
) {
    let mut shared = Box::new_uninit_slice(dimensions.shared_bytes.div_ceil(1024) as usize);
    let [width, height, _] = dimensions.grid.map(u64::from);
    for block in blocks {
        let index =
            if block < width { [block, 0, 0] } else { [block % width, block / width % height, block / width / height] };
        // SAFETY: `kernel` is a grid kernel that takes `parameters`.
        unsafe { call_kernel(kernel, dimensions, parameters, index.map(|index| index as u32), &mut shared) };
    }
}

/// # Safety
/// `kernel` must be a grid kernel that takes `parameters`, and `shared` must have the bytes that `dimensions` gives.
#[inline(always)]
unsafe fn call_kernel(
    kernel: usize,
    dimensions: &LaunchDimensions,
    parameters: &[usize],
    index: [u32; 3],
    shared: &mut [MaybeUninit<SharedPage>],
) {
    let context = BlockContext {
        struct_size: size_of::<BlockContext>() as u32,
        index,
        grid: dimensions.grid,
        threads: dimensions.block,
        shared: shared.as_mut_ptr().cast(),
        shared_bytes: dimensions.shared_bytes as usize,
    };
    type Kernel = unsafe extern "C" fn(*const usize, &BlockContext);
    // SAFETY: `kernel` is a grid kernel that takes `parameters`.
    unsafe { std::mem::transmute::<usize, Kernel>(kernel)(parameters.as_ptr(), &context) };
}
