//! A CUDA or HIP graph of kernels, and its executable form.

use super::api::{GraphApi, Handle, call};
use super::driver::Driver;
use super::kernel::{ArgumentPointers, SharedMemoryLimits};
use crate::backend::{Graph, KernelNode};
use crate::error::Result;
use smallvec::SmallVec;
use std::ffi::c_void;
use std::ptr::null_mut;

pub struct GpuGraph<'a> {
    driver: &'a Driver,
    shared_memory: &'a SharedMemoryLimits,
    api: &'static GraphApi,
    /// It outlives `executable`, whose updates name its nodes.
    graph: usize,
    /// 0 until the graph is instantiated.
    executable: usize,
    nodes: Vec<usize>,
}

impl<'a> GpuGraph<'a> {
    pub fn create_graph(driver: &'a Driver, shared_memory: &'a SharedMemoryLimits) -> Result<Self> {
        let api = driver.vendor.get_graph_api().ok_or_else(|| error!(Unsupported: "the driver has no graphs"))?;
        let (mut graph, _context) = (null_mut(), driver.enter_context()?);
        // SAFETY: the driver writes one handle.
        unsafe { call!(driver.vendor, api.create, &mut graph, 0) }?;
        Ok(Self { driver, shared_memory, api, graph: graph as usize, executable: 0, nodes: Vec::new() })
    }

    /// The driver copies the description, and the arguments that it points at, during `use_parameters`.
    fn describe_node(
        &self,
        node: &KernelNode,
        mut use_parameters: impl FnMut(*const c_void) -> Result<()>,
    ) -> Result<()> {
        let (dimensions, mut arguments) =
            (&node.config.dimensions, ArgumentPointers::new(node.parameters, node.layout));
        self.shared_memory.reserve_bytes(self.driver, node.function, dimensions.shared_bytes)?;
        let kernel = node.function.handle as Handle;
        self.driver.vendor.describe_kernel_node(kernel, dimensions, arguments.as_mut_ptr(), &mut use_parameters)
    }
}

impl Graph for GpuGraph<'_> {
    unsafe fn add_node(&mut self, node: &KernelNode, dependencies: &[usize]) -> Result<()> {
        let handles: SmallVec<Handle, 4> = dependencies.iter().map(|&index| self.nodes[index] as Handle).collect();
        let first = if handles.is_empty() { std::ptr::null() } else { handles.as_ptr() };
        let (vendor, mut handle, _context) = (self.driver.vendor, null_mut(), self.driver.enter_context()?);
        // SAFETY: the graph and its nodes are live, the parameters suit the kernel, and the driver writes one handle.
        self.describe_node(node, |parameters| unsafe {
            call!(vendor, self.api.add_kernel_node, &mut handle, self.graph as Handle, first, handles.len(), parameters)
        })?;
        self.nodes.push(handle as usize);
        // SAFETY: the node has just been added.
        if node.config.has_attributes() { unsafe { vendor.set_node_attributes(handle, &node.config) } } else { Ok(()) }
    }

    fn instantiate_graph(&mut self) -> Result<()> {
        let (mut executable, _context) = (null_mut(), self.driver.enter_context()?);
        // SAFETY: the graph is live, and the driver writes one handle.
        unsafe { call!(self.driver.vendor, self.api.instantiate, &mut executable, self.graph as Handle, 0) }?;
        self.executable = executable as usize;
        Ok(())
    }

    unsafe fn update_node(&mut self, index: usize, node: &KernelNode) -> Result<()> {
        let (update, executable, handle) = (self.api.update_kernel_node, self.executable, self.nodes[index]);
        self.describe_node(node, |parameters| {
            // SAFETY: the handles are live, and the parameters suit the kernel.
            let work = || unsafe { (update.function)(executable as Handle, handle as Handle, parameters) };
            self.driver.call_on_stream(update.name, work).map(drop)
        })
    }

    fn set_node_enabled(&mut self, index: usize, is_enabled: bool) -> Result<()> {
        let (set, handle) = (self.api.set_node_enabled.require_symbol()?, self.nodes[index] as Handle);
        // SAFETY: the handles are live.
        let work = || unsafe { (set.function)(self.executable as Handle, handle, is_enabled.into()) };
        self.driver.call_on_stream(set.name, work).map(drop)
    }

    unsafe fn launch_graph(&self, stream_handle: usize) -> Result<()> {
        let launch = self.api.launch;
        // SAFETY: the handles are live, and the kernels' memory stays valid.
        let work = || unsafe { (launch.function)(self.executable as Handle, stream_handle as Handle) };
        self.driver.call_on_stream(launch.name, work).map(drop)
    }
}

impl Drop for GpuGraph<'_> {
    /// These calls fail only after a fault or a shutdown of the driver, when nothing can be freed.
    fn drop(&mut self) {
        let (vendor, _context) = (self.driver.vendor, self.driver.enter_context());
        // SAFETY: the handles are live, and are not used again.
        unsafe {
            if self.executable != 0 {
                _ = call!(vendor, self.api.destroy_executable, self.executable as Handle);
            }
            _ = call!(vendor, self.api.destroy, self.graph as Handle);
        }
    }
}
