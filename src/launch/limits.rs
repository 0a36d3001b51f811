//! Whether a device can run a grid exactly as it is given, and how variables are laid out in shared memory.

use crate::backend::host::grid as cpu;
use crate::backend::{Feature, Function, LaunchConfig};
use crate::device::Device;
use crate::error::Result;

/// CUDA's limits, applied everywhere so that a task that runs on one device runs on all.
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK_DEPTH: u32 = 64;
const MAX_SHARED_ALIGN: u32 = 1024;

/// What one block may have.
#[derive(Clone, Copy)]
pub struct BlockLimits {
    pub threads: u32,
    pub shared_bytes: u32,
}

impl BlockLimits {
    #[inline]
    pub fn for_function(device: &Device, function: Option<&Function>) -> Self {
        let limits = &device.properties.limits;
        match (device.get_streams(), function) {
            (None, _) => Self { threads: cpu::MAX_BLOCK_THREADS, shared_bytes: cpu::MAX_SHARED_BYTES },
            (_, None) => Self { threads: limits.max_threads, shared_bytes: limits.shared_bytes },
            (_, Some(function)) => Self {
                threads: limits.max_threads.min(function.max_threads),
                shared_bytes: limits.shared_bytes.saturating_sub(function.static_shared_bytes),
            },
        }
    }

    #[inline]
    pub fn check_shared_bytes(self, bytes: u64) -> Result<()> {
        if bytes > self.shared_bytes.into() {
            bail!(InvalidArgument:
                "it needs {bytes} bytes of dynamic shared memory, and the limit is {}",
                self.shared_bytes
            );
        }
        Ok(())
    }
}

#[inline(always)]
pub fn check_launch_config(device: &Device, function: &Function, grid: &LaunchConfig) -> Result<()> {
    let (limits, blocks, block) =
        (BlockLimits::for_function(device, Some(function)), grid.dimensions.grid, grid.dimensions.block);
    let threads = (u64::from(block[0]) * u64::from(block[1])).saturating_mul(block[2].into());
    if threads > limits.threads.into() || block[2] > MAX_BLOCK_DEPTH {
        let limit = limits.threads;
        bail!(InvalidArgument: "its block of {block:?} threads exceeds the limit of {limit}, or {MAX_BLOCK_DEPTH} in z");
    }
    if (0..3).any(|axis| blocks[axis] > MAX_GRID[axis]) {
        bail!(InvalidArgument: "its grid of {blocks:?} blocks exceeds the limit of {MAX_GRID:?}");
    }
    limits.check_shared_bytes(grid.dimensions.shared_bytes.into())?;
    if grid.has_attributes() { check_features(device, grid) } else { Ok(()) }
}

#[inline(never)]
pub(super) fn check_tunable(config: &LaunchConfig) -> Result<()> {
    let (grid, block) = (config.dimensions.grid, config.dimensions.block);
    if config.has_attributes() || grid[1..] != [1; 2] || block[1..] != [1; 2] {
        bail!(InvalidArgument:
            "OFFRAMP_TASK_TUNABLE needs one dimension, no clusters and no cooperative launch; its grid is {grid:?} \
             and its block {block:?}"
        );
    }
    Ok(())
}

#[inline(never)]
pub(super) fn check_features(device: &Device, grid: &LaunchConfig) -> Result<()> {
    let (blocks, cluster) = (grid.dimensions.grid, grid.cluster);
    if grid.has_clusters() {
        require_feature(device, Feature::Clusters, "clusters")?;
        if (0..3).any(|axis| !blocks[axis].is_multiple_of(cluster[axis])) {
            bail!(InvalidArgument: "its grid of {blocks:?} blocks is no multiple of its cluster of {cluster:?}");
        }
    }
    if grid.cooperative {
        require_feature(device, Feature::CooperativeLaunch, "cooperative launches")?;
        if device.get_streams().is_none() && grid.count_blocks() > cpu::MAX_COOPERATIVE_BLOCKS {
            let limit = cpu::MAX_COOPERATIVE_BLOCKS;
            bail!(InvalidArgument: "its cooperative grid of {blocks:?} blocks exceeds the {limit} that run at once");
        }
    }
    Ok(())
}

pub(super) fn require_feature(device: &Device, feature: Feature, feature_name: &str) -> Result<()> {
    if !device.supports_feature(feature) {
        bail!(Unsupported: "{feature_name} are unsupported on this device or its driver");
    }
    Ok(())
}

/// Places variables one after another, as a C struct would.
#[derive(Default)]
pub struct SharedLayout {
    pub total: u64,
}

impl SharedLayout {
    pub fn append_variable(&mut self, size: u32, align: u32) -> Result<u64> {
        if !align.is_power_of_two() || align > MAX_SHARED_ALIGN {
            bail!(InvalidArgument: "the alignment {align} is not a power of two up to {MAX_SHARED_ALIGN}");
        }
        let offset = self.total.next_multiple_of(align.into());
        self.total = offset + u64::from(size);
        Ok(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn shared_blocks_are_aligned_apart_and_tight(blocks in vec((any::<u32>(), 0..32u32, 0..=10u32), 0..24)) {
            let (mut layout, mut end) = (SharedLayout::default(), 0);
            for (size, shift, log) in blocks {
                let (size, align) = (size >> shift, 1u64 << log);
                let offset = layout.append_variable(size, align as u32).unwrap();
                prop_assert!(offset % align == 0 && offset >= end && offset - end < align);
                end = offset + u64::from(size);
            }
            prop_assert_eq!(layout.total, end);
        }
    }
}
