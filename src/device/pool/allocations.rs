//! The blocks that the program has allocated through the API.

use super::Block;
use crate::address::DeviceAddr;
use crate::backend::MemoryKind;
use rustc_hash::FxHashMap;

const RECENT_CAPACITY: usize = 8;

/// Temporaries are mostly freed in reverse order, so the latest allocations are kept on a stack in front of the map.
#[derive(Default)]
pub struct ProgramAllocations {
    recent: Vec<(Block, MemoryKind)>,
    older: FxHashMap<DeviceAddr, (Block, MemoryKind)>,
}

impl ProgramAllocations {
    #[inline(always)]
    pub fn insert(&mut self, block: Block, kind: MemoryKind) {
        if self.recent.len() == RECENT_CAPACITY {
            self.spill_recent();
        }
        self.recent.push((block, kind));
    }

    #[inline(never)]
    fn spill_recent(&mut self) {
        self.older.extend(self.recent.drain(..).map(|allocation| (allocation.0.address, allocation)));
    }

    #[inline(always)]
    pub fn remove(&mut self, address: DeviceAddr) -> Option<(Block, MemoryKind)> {
        match self.recent.last() {
            Some((block, _)) if block.address == address => self.recent.pop(),
            _ => self.remove_earlier(address),
        }
    }

    #[inline(never)]
    fn remove_earlier(&mut self, address: DeviceAddr) -> Option<(Block, MemoryKind)> {
        match self.recent.iter().position(|(block, _)| block.address == address) {
            Some(index) => Some(self.recent.remove(index)),
            None => self.older.remove(&address),
        }
    }

    pub fn contains_address(&self, address: DeviceAddr) -> bool {
        self.recent.iter().any(|(block, _)| block.address == address) || self.older.contains_key(&address)
    }
}
