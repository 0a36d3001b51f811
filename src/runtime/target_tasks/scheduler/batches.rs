//! Groups the target tasks that libomp waits for through one proxy: consecutive siblings in the same taskgroup.

use crate::runtime::target_tasks::proxy::Proxy;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// The token of a batch's proxy.
pub type BatchId = usize;

struct Batch {
    proxy: Proxy,
    parent: usize,
    unfinished_count: usize,
}

#[derive(Default)]
pub struct Batches {
    batches: FxHashMap<BatchId, Batch>,
    /// By parent: the batch that its next task may join.
    open_ids: FxHashMap<usize, BatchId>,
}

impl Batches {
    /// Counts a task in the open batch of `parent`, if there is one.
    pub fn join_batch(&mut self, parent: usize) -> Option<BatchId> {
        let id = *self.open_ids.get(&parent)?;
        self.batches.get_mut(&id).expect("an open batch exists").unfinished_count += 1;
        Some(id)
    }

    /// Opens a batch of one task, for a `parent` that has none.
    pub fn open_batch(&mut self, parent: usize, proxy: Proxy) -> BatchId {
        let id = proxy.token;
        self.open_ids.insert(parent, id);
        self.batches.insert(id, Batch { proxy, parent, unfinished_count: 1 });
        id
    }

    /// Makes the next task of `parent` open a new batch. Returns how many unfinished tasks the closed one has.
    pub fn close_batch(&mut self, parent: usize) -> usize {
        self.open_ids.remove(&parent).map_or(0, |id| self.batches[&id].unfinished_count)
    }

    /// Returns the batch's proxy if this was its last task.
    pub fn finish_task(&mut self, id: BatchId) -> Option<Proxy> {
        let Entry::Occupied(mut entry) = self.batches.entry(id) else { unreachable!("a batch outlives its tasks") };
        entry.get_mut().unfinished_count -= 1;
        let Batch { proxy, parent, .. } = (entry.get().unfinished_count == 0).then(|| entry.remove())?;
        if self.open_ids.get(&parent) == Some(&id) {
            self.open_ids.remove(&parent);
        }
        Some(proxy)
    }
}
