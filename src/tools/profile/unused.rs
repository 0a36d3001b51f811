//! Finds uploads that nothing on the device can have read.

use super::file::{ProfileFile, Row};
use super::format::Counter;
use crate::address::{HostAddr, HostRange};
use std::collections::BTreeMap;

const MAX_UPLOADS: usize = 1 << 16;

/// One device's uploads since its last kernel.
#[derive(Default)]
pub struct UnusedUploads {
    pending: BTreeMap<HostAddr, Upload>,
    running_kernels: usize,
    /// The program holds device addresses, so MPI or a library's kernels may read the data unseen.
    is_exposed: bool,
}

struct Upload {
    range: HostRange,
    row: Row,
    cost: Counter,
}

impl UnusedUploads {
    pub fn add_upload(&mut self, file: &mut ProfileFile, range: HostRange, row: Row, cost: Counter) {
        if self.is_exposed || self.running_kernels > 0 || self.pending.len() >= MAX_UPLOADS {
            return;
        }
        file.get_counters(row).awaiting_kernel.add(cost);
        if let Some(longer) = self.pending.insert(range.begin, Upload { range, row, cost }) {
            file.get_counters(longer.row).awaiting_kernel.remove(longer.cost);
        }
    }

    /// The device's copy of `lost` is being overwritten or freed. Calls `each` with the uploads that this wastes.
    pub fn discard_range(&mut self, file: &mut ProfileFile, discarded: HostRange, mut visit: impl FnMut(HostRange)) {
        for (_, upload) in
            self.pending.extract_if(discarded.begin..discarded.end, |_, upload| upload.range.end <= discarded.end)
        {
            let counters = file.get_counters(upload.row);
            counters.awaiting_kernel.remove(upload.cost);
            counters.unused.add(upload.cost);
            visit(upload.range);
        }
    }

    /// Something may have read any of the device's memory.
    pub fn mark_read(&mut self, file: &mut ProfileFile) {
        while let Some((_, upload)) = self.pending.pop_first() {
            file.get_counters(upload.row).awaiting_kernel.remove(upload.cost);
        }
    }

    pub fn mark_exposed(&mut self, file: &mut ProfileFile) {
        self.is_exposed = true;
        self.mark_read(file);
    }

    pub fn begin_kernel(&mut self, file: &mut ProfileFile) {
        self.running_kernels += 1;
        self.mark_read(file);
    }

    pub fn end_kernel(&mut self) {
        self.running_kernels -= 1;
    }
}
