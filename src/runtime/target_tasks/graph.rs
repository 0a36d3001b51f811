//! The dependences among unfinished sibling tasks. A task that is not in the graph is complete.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::VecDeque;

/// Rises with each task, and is never reused.
pub type TaskId = u64;
pub type TaskIds = SmallVec<TaskId, 4>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    In(usize),
    Out(usize),
    /// `mutexinoutset` or `inoutset` of a host task: it does not wait for the other members of its set.
    Set(usize),
    AllMemory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// libomp runs it.
    Host,
    /// It starts once its predecessors are complete.
    Blocking,
    /// It starts once its predecessors are complete, or enqueued on the device with this number.
    Stream(usize),
    /// It is no task, and completes with the last of its predecessors.
    Gate,
}

struct Node<T> {
    parent: usize,
    placement: Placement,
    payload: Option<T>,
    /// Those that were unfinished when it was added. A host task has none, since libomp orders it.
    predecessors: TaskIds,
    /// Each with whether it has been allowed to start already.
    successors: SmallVec<(TaskId, bool), 2>,
    blocker_count: u32,
    /// Its own work, and each unfinished predecessor.
    unfinished_count: u32,
    /// It may have predecessors that the graph never saw, so only libomp can say that it is ready.
    awaits_libomp: bool,
    enqueued_on: Option<usize>,
    /// That of a host task, until [`Graph::take_host_tokens`] returns it.
    token: Option<usize>,
}

impl<T> Node<T> {
    fn new(parent: usize, placement: Placement, unfinished_count: usize) -> Self {
        Self {
            parent,
            placement,
            payload: None,
            predecessors: TaskIds::new(),
            successors: SmallVec::new(),
            blocker_count: 0,
            unfinished_count: unfinished_count as u32,
            awaits_libomp: false,
            enqueued_on: None,
            token: None,
        }
    }
}

/// The tasks that a later access to one address must follow.
#[derive(Default)]
struct Accesses {
    writers: TaskIds,
    readers: TaskIds,
    /// A task in the graph has followed every earlier access.
    has_full_history: bool,
}

#[derive(Default)]
struct Parent {
    accesses: FxHashMap<usize, Accesses>,
    all_memory_writer: Option<TaskId>,
    counts: ChildCounts,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ChildCounts {
    pub target: usize,
    pub host: usize,
}

pub struct Graph<T> {
    nodes: FxHashMap<TaskId, Node<T>>,
    parents: FxHashMap<usize, Parent>,
    /// Keeps its table's memory for the next parent.
    spare_parent: Option<Parent>,
    pub next_id: TaskId,
    /// Host tasks may have been submitted before the calls that submit them were intercepted.
    pub has_unseen_tasks: bool,
    /// The target tasks that wait for [`Graph::confirm_task`] because of that.
    pub unconfirmed_count: usize,
    /// Target tasks that may start, for the caller to take.
    pub ready: VecDeque<TaskId>,
    /// The payloads of target tasks that have left the graph, each after its predecessors', for the caller to take.
    pub completed: Vec<T>,
    /// The gates that have left the graph, for the caller to take.
    pub completed_gates: Vec<TaskId>,
}

impl<T> Default for Graph<T> {
    fn default() -> Self {
        Self {
            nodes: Default::default(),
            parents: Default::default(),
            spare_parent: None,
            next_id: 0,
            has_unseen_tasks: false,
            unconfirmed_count: 0,
            ready: Default::default(),
            completed: Vec::new(),
            completed_gates: Vec::new(),
        }
    }
}

impl<T> Graph<T> {
    /// The unfinished children of `parent` that a task with these accesses would have to follow.
    pub fn find_predecessors(&self, parent: usize, accesses: &[Access]) -> TaskIds {
        let mut found = TaskIds::new();
        let Some(parent) = self.parents.get(&parent).filter(|_| !accesses.is_empty()) else { return found };
        found.extend(parent.all_memory_writer);
        for &access in accesses {
            let mut add_all =
                |earlier: &Accesses| found.extend(earlier.writers.iter().chain(&earlier.readers).copied());
            match access {
                Access::AllMemory => parent.accesses.values().for_each(add_all),
                Access::Out(address) | Access::Set(address) => _ = parent.accesses.get(&address).map(&mut add_all),
                Access::In(address) => {
                    found.extend(parent.accesses.get(&address).into_iter().flat_map(|a| &a.writers).copied())
                }
            }
        }
        found.retain(|id| self.nodes.contains_key(id));
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Those of [`Graph::find_predecessors`] that libomp does not know.
    pub fn find_target_predecessors(&self, parent: usize, accesses: &[Access]) -> TaskIds {
        if self.count_children(parent).target == 0 {
            return TaskIds::new();
        }
        let mut found = self.find_predecessors(parent, accesses);
        found.retain(|id| !self.is_host_task(*id));
        found
    }

    /// Those of `accesses` that may have to follow a host task that the graph never saw.
    pub fn iter_unseen_accesses(&self, parent: usize, accesses: &[Access]) -> impl Iterator<Item = Access> {
        let has_full_history = move |access: &Access| match *access {
            Access::AllMemory => false,
            Access::In(address) | Access::Out(address) | Access::Set(address) => {
                let earlier = self.parents.get(&parent).and_then(|parent| parent.accesses.get(&address));
                earlier.is_some_and(|earlier| earlier.has_full_history)
            }
        };
        accesses.iter().copied().filter(move |access| self.has_unseen_tasks && !has_full_history(access))
    }

    /// `parent` is about to get a child that the graph does not see.
    pub fn forget_history(&mut self, parent: usize) {
        self.has_unseen_tasks = true;
        let accesses = self.parents.get_mut(&parent).into_iter().flat_map(|parent| parent.accesses.values_mut());
        accesses.for_each(|earlier| earlier.has_full_history = false);
    }

    fn allocate_id(&mut self) -> TaskId {
        self.next_id += 1;
        self.next_id - 1
    }

    /// Adds a host task, whose `token` in libomp [`Graph::take_host_tokens`] returns.
    pub fn add_host_task(&mut self, parent: usize, accesses: &[Access], token: usize) -> TaskId {
        let id = self.allocate_id();
        self.record_accesses(parent, id, accesses, true);
        self.nodes.insert(id, Node { token: Some(token), ..Node::new(parent, Placement::Host, 1) });
        id
    }

    /// Returns `None` if `predecessors` are all complete.
    pub fn add_gate(&mut self, predecessors: &[TaskId]) -> Option<TaskId> {
        let (id, mut unfinished_count) = (self.allocate_id(), 0);
        for predecessor in predecessors {
            if let Some(node) = self.nodes.get_mut(predecessor) {
                node.successors.push((id, true));
                unfinished_count += 1;
            }
        }
        (unfinished_count > 0).then(|| self.nodes.insert(id, Node::new(0, Placement::Gate, unfinished_count)))?;
        Some(id)
    }

    /// If the task has unseen accesses, it starts only after [`Graph::confirm_task`].
    pub fn add_target_task(&mut self, parent: usize, accesses: &[Access], placement: Placement, payload: T) -> TaskId {
        let (id, predecessors) = (self.allocate_id(), self.find_predecessors(parent, accesses));
        let awaits_libomp = self.iter_unseen_accesses(parent, accesses).next().is_some();
        let mut blocker_count = u32::from(awaits_libomp);
        self.unconfirmed_count += usize::from(awaits_libomp);
        for predecessor in &predecessors {
            let node = self.nodes.get_mut(predecessor).expect("only unfinished tasks are found");
            let is_released = node.enqueued_on.is_some_and(|device| placement == Placement::Stream(device));
            node.successors.push((id, is_released));
            blocker_count += u32::from(!is_released);
        }
        self.record_accesses(parent, id, accesses, false);
        if blocker_count == 0 {
            self.ready.push_back(id);
        }
        let node = Node::new(parent, placement, predecessors.len() + 1);
        self.nodes.insert(id, Node { payload: Some(payload), predecessors, blocker_count, awaits_libomp, ..node });
        id
    }

    fn record_accesses(&mut self, parent: usize, id: TaskId, accesses: &[Access], is_host: bool) {
        let parent = self.parents.entry(parent).or_insert_with(|| self.spare_parent.take().unwrap_or_default());
        *(if is_host { &mut parent.counts.host } else { &mut parent.counts.target }) += 1;
        let is_unfinished = |other: &TaskId| *other == id || self.nodes.contains_key(other);
        let push = |ids: &mut TaskIds| {
            if ids.len() == ids.capacity() {
                ids.retain(|other| is_unfinished(other));
                ids.reserve(ids.len());
            }
            ids.push(id);
        };
        // Forgetting finished tasks only when the table is full takes amortized constant time.
        if parent.accesses.len() + accesses.len() > parent.accesses.capacity() {
            parent.accesses.retain(|_, earlier| earlier.writers.iter().chain(&earlier.readers).any(is_unfinished));
            parent.accesses.reserve(parent.accesses.len());
        }
        for &access in accesses {
            let (Access::In(address) | Access::Out(address) | Access::Set(address)) = access else {
                parent.accesses.clear();
                parent.all_memory_writer = Some(id);
                continue;
            };
            let earlier = parent.accesses.entry(address).or_default();
            match access {
                Access::In(_) => push(&mut earlier.readers),
                Access::Set(_) => push(&mut earlier.writers),
                _ => *earlier = Accesses { writers: [id].into(), readers: TaskIds::new(), has_full_history: true },
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn count_tasks(&self) -> usize {
        self.nodes.len()
    }

    pub fn contains_task(&self, id: TaskId) -> bool {
        self.nodes.contains_key(&id)
    }

    pub fn get_payload(&self, id: TaskId) -> Option<&T> {
        self.nodes.get(&id)?.payload.as_ref()
    }

    pub fn get_parent(&self, id: TaskId) -> usize {
        self.nodes[&id].parent
    }

    pub fn get_predecessors(&self, id: TaskId) -> &[TaskId] {
        self.nodes.get(&id).map_or(&[], |node| &node.predecessors)
    }

    pub fn list_children(&self, parent: usize) -> TaskIds {
        self.nodes.iter().filter(|(_, node)| node.parent == parent).map(|(&id, _)| id).collect()
    }

    pub fn count_children(&self, parent: usize) -> ChildCounts {
        self.parents.get(&parent).map(|parent| parent.counts).unwrap_or_default()
    }

    /// The host tasks that precede `id` directly, with their tokens. Each is returned only once.
    pub fn take_host_tokens(&mut self, id: TaskId) -> SmallVec<(TaskId, usize), 2> {
        let predecessors = self.nodes[&id].predecessors.clone().into_iter();
        predecessors.filter_map(|other| Some((other, self.nodes.get_mut(&other)?.token.take()?))).collect()
    }

    fn is_host_task(&self, id: TaskId) -> bool {
        self.nodes.get(&id).is_some_and(|node| node.placement == Placement::Host)
    }

    /// libomp has found a host task complete, or a target task free of the predecessors that the graph never saw.
    pub fn confirm_task(&mut self, id: TaskId) {
        if self.nodes.get_mut(&id).is_some_and(|node| std::mem::take(&mut node.awaits_libomp)) {
            self.unconfirmed_count -= 1;
            self.remove_blocker(id);
        }
        self.finish_host_task(id);
    }

    pub fn finish_host_task(&mut self, id: TaskId) {
        if self.is_host_task(id) {
            self.finish_work(id);
        }
    }

    /// After a `taskwait`: no child of `parent` is unfinished.
    pub fn finish_host_children(&mut self, parent: usize) {
        if self.count_children(parent).host > 0 {
            self.list_children(parent).into_iter().for_each(|id| self.finish_host_task(id));
        }
    }

    fn remove_blocker(&mut self, id: TaskId) {
        let node = self.nodes.get_mut(&id).expect("a blocked task is unfinished");
        node.blocker_count -= 1;
        if node.blocker_count == 0 {
            self.ready.push_back(id);
        }
    }

    /// Lets the successors start that can be ordered after this task on `device`.
    pub fn mark_enqueued(&mut self, id: TaskId, device: usize) {
        let node = self.nodes.get_mut(&id).expect("a running task is unfinished");
        node.enqueued_on = Some(device);
        let mut successors = std::mem::take(&mut node.successors);
        for (successor, is_released) in &mut successors {
            if self.nodes[successor].placement == Placement::Stream(device) {
                *is_released = true;
                self.remove_blocker(*successor);
            }
        }
        self.nodes.get_mut(&id).expect("found above").successors = successors;
    }

    /// The task's own work is over. It completes once its predecessors have.
    pub fn finish_work(&mut self, id: TaskId) {
        let mut pending = TaskIds::from([id]);
        while let Some(id) = pending.pop() {
            let node = self.nodes.get_mut(&id).expect("a task completes once");
            node.unfinished_count -= 1;
            if node.unfinished_count > 0 {
                continue;
            }
            let node = self.nodes.remove(&id).expect("found above");
            for (successor, is_released) in node.successors {
                if !is_released {
                    self.remove_blocker(successor);
                }
                pending.push(successor);
            }
            self.completed.extend(node.payload);
            match node.placement {
                Placement::Gate => self.completed_gates.push(id),
                placement => self.remove_child(node.parent, placement == Placement::Host),
            }
        }
    }

    fn remove_child(&mut self, key: usize, is_host: bool) {
        const MAX_SPARE_CAPACITY: usize = 256;
        let counts = &mut self.parents.get_mut(&key).expect("a parent outlives its children").counts;
        *(if is_host { &mut counts.host } else { &mut counts.target }) -= 1;
        if *counts == ChildCounts::default() {
            self.spare_parent =
                self.parents.remove(&key).filter(|parent| parent.accesses.capacity() <= MAX_SPARE_CAPACITY);
            if let Some(parent) = &mut self.spare_parent {
                parent.accesses.clear();
                parent.all_memory_writer = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    fn is_conflict(a: Access, b: Access) -> bool {
        match (a, b) {
            (Access::AllMemory, _) | (_, Access::AllMemory) => true,
            (Access::In(_), Access::In(_)) | (Access::Set(_), Access::Set(_)) => false,
            (Access::In(a) | Access::Out(a) | Access::Set(a), Access::In(b) | Access::Out(b) | Access::Set(b)) => {
                a == b
            }
        }
    }

    #[derive(Clone, Copy, PartialEq, Debug)]
    enum Stage {
        Waiting,
        Enqueued,
        Finished,
        Complete,
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_task_starts_only_after_each_conflicting_task_and_none_is_lost(
            steps in vec((0..4u8, vec((0..16u8, 0..12usize), 0..3), 0..3usize, any::<usize>()), 1..60),
        ) {
            let (mut graph, mut tasks) = (Graph::<usize>::default(), Vec::<(Placement, Vec<Access>, Stage)>::new());
            let advance = |graph: &mut Graph<usize>, tasks: &mut Vec<(Placement, Vec<Access>, Stage)>, choice: usize| {
                let is_unblocked = |index: usize| tasks[..index].iter().all(|(placement, accesses, stage)| {
                    let is_ordered = matches!(placement, Placement::Stream(_)) && *placement == tasks[index].0;
                    let conflicts = accesses.iter().any(|&a| tasks[index].1.iter().any(|&b| is_conflict(a, b)));
                    !conflicts || *stage == Stage::Complete || (is_ordered && *stage != Stage::Waiting)
                });
                assert!(graph.ready.iter().all(|&id| is_unblocked(id as usize)));
                let can_advance = |&index: &usize| match tasks[index] {
                    (Placement::Host, _, Stage::Waiting) => is_unblocked(index),
                    (_, _, stage) => stage == Stage::Enqueued || graph.ready.contains(&(index as u64)),
                };
                let candidates: Vec<_> = (0..tasks.len()).filter(can_advance).collect();
                let index = *candidates.get(choice % candidates.len().max(1))?;
                graph.ready.retain(|&id| id != index as u64);
                tasks[index].2 = match tasks[index] {
                    (Placement::Stream(device), _, Stage::Waiting) => {
                        graph.mark_enqueued(index as u64, device);
                        Stage::Enqueued
                    }
                    (placement, ..) => {
                        graph.finish_work(index as u64);
                        if placement == Placement::Host { Stage::Complete } else { Stage::Finished }
                    }
                };
                graph.completed.drain(..).for_each(|index| tasks[index].2 = Stage::Complete);
                Some(())
            };
            for (kind, accesses, advance_count, choice) in steps {
                let placement = [Placement::Host, Placement::Blocking, Placement::Stream(0), Placement::Stream(1)][kind as usize];
                let accesses: Vec<_> = accesses.into_iter().map(|(kind, address)| match kind {
                    0 => Access::AllMemory,
                    1..5 if placement == Placement::Host => Access::Set(address),
                    5..10 => Access::In(address),
                    _ => Access::Out(address),
                }).collect();
                match placement {
                    Placement::Host => graph.add_host_task(7, &accesses, 0),
                    _ => graph.add_target_task(7, &accesses, placement, tasks.len()),
                };
                tasks.push((placement, accesses, Stage::Waiting));
                (0..advance_count).for_each(|_| _ = advance(&mut graph, &mut tasks, choice));
            }
            while advance(&mut graph, &mut tasks, 5).is_some() {}
            prop_assert!(tasks.iter().all(|task| task.2 == Stage::Complete) && graph.parents.is_empty());
        }
    }
}
