//! Keeps a driver's graph in step with a plan's tasks. A launch that the graph cannot express runs on streams.

use super::schedule::{MAX_GROUPS, SERIAL, Schedule};
use super::task_group::PackedTask;
use crate::backend::{Graph, GraphLimits, KernelNode, LaunchConfig, Streams};
use crate::device::Device;
use crate::error::Result;
use smallvec::SmallVec;

/// What the driver has for one task.
struct NodeState {
    config: LaunchConfig,
    is_enabled: bool,
}

struct BuiltGraph {
    graph: Box<dyn Graph>,
    nodes: Vec<NodeState>,
    /// The parameters that the driver has, laid out as the plan's.
    words: Vec<usize>,
    update_count: usize,
}

pub(super) struct PlanGraph {
    /// `None` if the plan always runs on streams.
    driver: Option<(&'static dyn Streams, GraphLimits)>,
    built: Option<BuiltGraph>,
    /// The plan's parameters or sizes may differ from the graph's.
    is_stale: bool,
    /// The driver has refused a graph call in the current launch.
    is_refused: bool,
}

fn describe_node<'a>(task: &'a PackedTask, config: LaunchConfig, parameters: &'a [usize]) -> KernelNode<'a> {
    KernelNode { function: task.kernel.function, config, parameters, layout: task.kernel.layout.unwrap_or_default() }
}

impl PlanGraph {
    pub fn new(device: &'static Device, task_count: usize) -> Self {
        // One task is one launch anyway, and needs no update.
        let streams = device.get_streams().filter(|_| task_count > 1);
        let driver = streams.and_then(|streams| Some((streams, streams.get_graph_limits()?)));
        let driver = driver.filter(|(_, limits)| task_count <= limits.max_nodes);
        Self { driver, built: None, is_stale: true, is_refused: false }
    }

    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    /// The graph that runs the resolved tasks, or `None` to run them on streams. `drain_graph` must wait for the
    /// graph's earlier launches.
    ///
    /// # Safety
    /// `words` must hold parameters that suit the kernels of `schedule`, which must stay loaded while `self` lives.
    #[inline(always)]
    pub unsafe fn prepare_graph(
        &mut self,
        schedule: &Schedule,
        words: &mut [usize],
        drain_graph: impl Fn() -> Result<()>,
    ) -> Result<Option<&dyn Graph>> {
        if self.driver.is_none() || schedule.reads_device {
            return Ok(None);
        }
        if self.is_stale {
            // SAFETY: the parameters suit the kernels.
            unsafe { self.refresh_graph(schedule, words, &drain_graph) }?;
        }
        Ok(self.built.as_ref().filter(|_| !self.is_stale).map(|built| &*built.graph))
    }

    /// A refused graph is no error, since the launch on streams either names the task at fault or succeeds.
    ///
    /// # Safety
    /// `schedule` and `words` must meet the preconditions of [`PlanGraph::prepare_graph`].
    #[inline(never)]
    unsafe fn refresh_graph(
        &mut self,
        schedule: &Schedule,
        words: &mut [usize],
        drain_graph: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let (streams, limits) = self.driver.expect("checked by the caller");
        self.is_refused = false;
        if !limits.can_disable_nodes && schedule.tasks.iter().any(|task| task.config.is_empty()) {
            return Ok(());
        }
        if self.built.as_ref().is_some_and(|built| built.update_count >= limits.max_updates) {
            drain_graph()?;
            self.built = None;
        }
        // SAFETY: the parameters suit the kernels.
        let is_current = unsafe {
            match &mut self.built {
                Some(built) => built.update_nodes(schedule, words),
                None => BuiltGraph::build_graph(streams, schedule, words)
                    .and_then(|built| self.built.insert(built).update_nodes(schedule, words)),
            }
        };
        match is_current {
            Ok(is_current) => self.is_stale = !is_current,
            Err(_) => {
                drain_graph()?;
                (self.built, self.is_refused) = (None, true);
            }
        }
        Ok(())
    }

    /// Call this after a launch on streams has succeeded. If the graph was refused, the tasks were not at fault.
    #[inline]
    pub fn note_stream_launch(&mut self) {
        if self.is_refused {
            self.driver = None;
        }
    }
}

impl BuiltGraph {
    /// All nodes start enabled, those of skipped tasks with the smallest valid grid.
    ///
    /// # Safety
    /// `schedule` and `words` must meet the preconditions of [`PlanGraph::prepare_graph`].
    unsafe fn build_graph(streams: &'static dyn Streams, schedule: &Schedule, words: &mut [usize]) -> Result<Self> {
        let (mut graph, mut nodes) = (streams.create_graph()?, Vec::with_capacity(schedule.tasks.len()));
        // For each group, its last task since the last serial one, which is the first element.
        let mut last_tasks = [None; MAX_GROUPS + 1];
        let last_tasks = &mut last_tasks[..schedule.groups.len()];
        for (index, task) in schedule.tasks.iter().enumerate() {
            let mut dependencies: SmallVec<usize, 4> = match task.group_index {
                SERIAL => last_tasks[1..].iter_mut().filter_map(Option::take).collect(),
                group_index => last_tasks[group_index].into_iter().collect(),
            };
            if dependencies.is_empty() {
                dependencies.extend(last_tasks[SERIAL]);
            }
            last_tasks[task.group_index] = Some(index);
            let parameters = &mut words[task.words.clone()];
            let mut config = schedule.groups[task.group_index].complete_task(task, parameters);
            if config.is_empty() {
                config.dimensions.grid = config.cluster;
            }
            // SAFETY: the parameters suit the kernel.
            unsafe { graph.add_node(&describe_node(task, config, parameters), &dependencies) }?;
            nodes.push(NodeState { config, is_enabled: true });
        }
        graph.instantiate_graph()?;
        Ok(Self { graph, nodes, words: words.to_vec(), update_count: 0 })
    }

    /// Makes one driver call for each change. Returns false if the graph cannot express one.
    ///
    /// # Safety
    /// `schedule` and `words` must meet the preconditions of [`PlanGraph::prepare_graph`].
    unsafe fn update_nodes(&mut self, schedule: &Schedule, words: &mut [usize]) -> Result<bool> {
        for (index, (task, node)) in schedule.tasks.iter().zip(&mut self.nodes).enumerate() {
            let (parameters, previous) = (&mut words[task.words.clone()], &mut self.words[task.words.clone()]);
            let config = schedule.groups[task.group_index].complete_task(task, parameters);
            if node.is_enabled == config.is_empty() {
                self.graph.set_node_enabled(index, !node.is_enabled)?;
                node.is_enabled = !node.is_enabled;
            }
            if !node.is_enabled || (config == node.config && parameters == previous) {
                continue;
            }
            // CUDA does not document whether an update keeps a node's attributes.
            if config.has_attributes() {
                return Ok(false);
            }
            // SAFETY: the parameters suit the kernel.
            unsafe { self.graph.update_node(index, &describe_node(task, config, parameters)) }?;
            previous.copy_from_slice(parameters);
            (node.config, self.update_count) = (config, self.update_count + 1);
        }
        Ok(true)
    }
}
