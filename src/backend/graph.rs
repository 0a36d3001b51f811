//! The interface of a driver's graph of kernels, which one call launches.

use super::{Function, LaunchConfig};
use crate::error::Result;
use crate::image::Parameter;

#[derive(Clone, Copy)]
pub struct GraphLimits {
    pub max_nodes: usize,
    /// After this many node updates a graph must be replaced.
    pub max_updates: usize,
    pub can_disable_nodes: bool,
}

/// `parameters` are what `function` takes, at the offsets of `layout`. The grid is not empty.
pub struct KernelNode<'a> {
    pub function: &'a Function,
    pub config: LaunchConfig,
    pub parameters: &'a [usize],
    pub layout: &'a [Parameter],
}

/// Nodes are numbered in the order in which they are added. No launch may be running when the graph is dropped.
pub trait Graph: Send {
    /// `dependencies` are distinct earlier nodes.
    ///
    /// # Safety
    /// The function of `node` must stay loaded while the graph lives, and the parameters of `node` must suit it.
    unsafe fn add_node(&mut self, node: &KernelNode, dependencies: &[usize]) -> Result<()>;
    /// Call this once, after the last [`Graph::add_node`] and before any of the methods below.
    fn instantiate_graph(&mut self) -> Result<()>;
    /// Changes a node's dimensions and parameters for later launches.
    ///
    /// # Safety
    /// `node` must meet the preconditions of [`Graph::add_node`].
    unsafe fn update_node(&mut self, index: usize, node: &KernelNode) -> Result<()>;
    fn set_node_enabled(&mut self, index: usize, is_enabled: bool) -> Result<()>;
    /// # Safety
    /// `stream_handle` must be live, and the memory that the nodes' parameters point at must stay valid until it drains.
    unsafe fn launch_graph(&self, stream_handle: usize) -> Result<()>;
}
