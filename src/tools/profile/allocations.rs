//! Counts the device memory in use, and finds memory that is allocated repeatedly.

use crate::event::Event;
use crate::tools::allocations::AllocationTable;
use rustc_hash::{FxHashMap, FxHashSet};

const MAX_ENTRIES: usize = 1 << 16;
/// Smaller mappings, such as a reduction's result, share one block with their construct's others.
const MIN_MAPPING_BYTES: usize = 1024;

#[derive(Default)]
pub struct Allocations {
    /// Only the blocks of `omp_target_alloc`.
    blocks: AllocationTable,
    /// By device.
    used_bytes: Vec<usize>,
    /// Each is a device, a host address and a size.
    earlier_mappings: FxHashSet<(usize, usize, usize)>,
    /// By device and size: how many blocks the program has freed and not allocated again.
    freed_counts: FxHashMap<(usize, usize), u64>,
}

impl Allocations {
    pub fn get_used_bytes(&self, device: usize) -> usize {
        self.used_bytes.get(device).copied().unwrap_or(0)
    }

    /// Returns whether `event` maps a range that was mapped before, or allocates a size that was freed before.
    pub fn apply_event(&mut self, device: usize, event: &Event) -> bool {
        if self.used_bytes.len() <= device {
            self.used_bytes.resize(device + 1, 0);
        }
        let used_bytes = &mut self.used_bytes[device];
        match *event {
            Event::Mapped(data) => {
                *used_bytes += data.host.len();
                if self.earlier_mappings.len() >= MAX_ENTRIES {
                    self.earlier_mappings.clear();
                }
                let key = (device, data.host.begin.0, data.host.len());
                return data.host.len() >= MIN_MAPPING_BYTES && !self.earlier_mappings.insert(key);
            }
            Event::Allocated { size, .. } => {
                *used_bytes += size;
                self.blocks.apply_event(device, event);
                let count = self.freed_counts.get_mut(&(device, size)).filter(|count| **count > 0);
                return count.map(|count| *count -= 1).is_some();
            }
            // A forked child unmaps what its parent's profiler counted.
            Event::Unmapping(data) => *used_bytes = used_bytes.saturating_sub(data.host.len()),
            Event::Freed { .. } => {
                if self.freed_counts.len() >= MAX_ENTRIES {
                    self.freed_counts.clear();
                }
                if let Some(block) = self.blocks.apply_event(device, event) {
                    *used_bytes = used_bytes.saturating_sub(block.size);
                    *self.freed_counts.entry((device, block.size)).or_default() += 1;
                }
            }
            _ => {}
        }
        false
    }
}
