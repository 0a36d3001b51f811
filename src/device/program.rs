//! An image on one device: its set-up, its globals and its teardown.

mod access;
mod environment;
mod host_functions;
mod kernel;
mod profile_counters;
mod rpc;

pub use kernel::{ExecutionMode, Kernel, KernelDetails};

use super::Device;
use crate::abi::{CompilerAbi, Entry, EntryKind};
use crate::address::{Direction, HostAddr, HostRange};
use crate::backend::{DeviceAccess, Global, Module};
use crate::error::{Result, report_error};
use crate::event::MappedRange;
use crate::image::Image;
use crate::source::VariableName;
use access::Allocations;
use once_cell::sync::OnceCell;
use std::ffi::CStr;
use std::sync::Arc;

/// What a registered executable or library says about all its images.
pub struct ProgramSource {
    pub entries: Vec<Entry>,
    pub compiler_abi: CompilerAbi,
}

pub struct Program {
    pub device: &'static Device,
    pub source: Arc<ProgramSource>,
    pub image: Arc<Image<'static>>,
    module: Box<dyn Module>,
    // These two are dropped after the module, since HIP runs the destructors while it unloads.
    server: OnceCell<Option<rpc::Server>>,
    allocations: Allocations,
}

fn get_entry_name(entry: &Entry) -> &'static CStr {
    // SAFETY: a registered entry's name is a C string that lasts until its library is unregistered.
    unsafe { CStr::from_ptr(entry.name.as_ptr().cast()) }
}

impl Program {
    /// The first step of three; [`Program::link_module`] and [`Program::initialize_image`] follow.
    pub fn load_image(
        device: &'static Device,
        source: &Arc<ProgramSource>,
        image: &Arc<Image<'static>>,
    ) -> Result<Self> {
        let module = device.backend.load_module(image, device.number)?;
        let allocations = Allocations::new(device);
        Ok(Self { device, source: source.clone(), image: image.clone(), module, server: OnceCell::new(), allocations })
    }

    /// Adds a handler for the RPC requests of every program.
    ///
    /// # Safety
    /// `callback` must follow the RPC protocol, and stay loaded for as long as kernels make requests.
    pub unsafe fn add_rpc_callback(callback: rpc::Callback) {
        // SAFETY: `callback` follows the protocol and stays loaded.
        unsafe { rpc::register_callback(callback) }
    }

    /// Whether its kernels can print, or make other requests of the host.
    pub fn uses_host_services(&self) -> bool {
        self.module.uses_printf() || self.server.get().is_some_and(Option::is_some)
    }

    /// Call this with no lock held.
    pub fn link_module(&self) -> Result<()> {
        self.module.link_module()
    }

    /// The threads that run in step.
    pub fn get_warp_size(&self) -> u32 {
        self.image
            .elf
            .as_ref()
            .and_then(|elf| elf.get_amd_wavefront_size())
            .unwrap_or(self.device.properties.limits.warp_size)
    }

    fn iter_entries(&self, kind: EntryKind) -> impl DoubleEndedIterator<Item = &Entry> {
        self.source.entries.iter().filter(move |entry| entry.kind == kind)
    }

    fn find_entry_global(&self, entry: &Entry) -> Result<Global> {
        self.module
            .find_global(get_entry_name(entry))?
            .ok_or_else(|| error!("the image has no variable {:?}", get_entry_name(entry)))
    }

    /// Sets the device runtime up, runs the constructors, and returns the declare-target variables.
    pub fn initialize_image(&self, device_count: usize, unified_memory: bool) -> Result<Vec<MappedRange>> {
        self.write_environment(device_count)?;
        self.module.initialize_heap(self)?;
        self.server
            .get_or_try_init(|| rpc::start_server(self))
            .map_err(|error| error.add_context("setting up device RPC"))?;
        let variables =
            self.iter_entries(EntryKind::Variable).map(|entry| self.initialize_variable(entry, unified_memory));
        let variables = variables.collect::<Result<_>>()?;
        self.iter_entries(EntryKind::Kernel)
            .try_for_each(|entry| self.module.preload_function(get_entry_name(entry)))?;
        self.module.run_constructors(self)?;
        self.iter_entries(EntryKind::Constructor).try_for_each(|entry| self.run_kernel(get_entry_name(entry)))?;
        Ok(variables)
    }

    pub fn run_destructors(&self) -> Result<()> {
        rpc::wait_for_kernel_exit();
        self.device.drain_deferred_work()?;
        self.iter_entries(EntryKind::Destructor).rev().try_for_each(|entry| self.run_kernel(get_entry_name(entry)))?;
        self.module.run_destructors(self)?;
        if let Err(error) = self.write_profile_counters() {
            report_error(&error.add_context("writing the device's profile counters"));
        }
        Ok(())
    }

    pub fn create_kernels(self: &Arc<Self>) -> impl Iterator<Item = (HostAddr, Kernel)> {
        self.iter_entries(EntryKind::Kernel)
            .map(|entry| (entry.address, Kernel::new(self.clone(), get_entry_name(entry))))
    }

    fn initialize_variable(&self, entry: &Entry, unified_memory: bool) -> Result<MappedRange> {
        let global @ Global { address, size } = self.find_entry_global(entry)?;
        if size < entry.size {
            bail!(
                "the variable {:?} has {} bytes on the host and {size} on the device",
                get_entry_name(entry),
                entry.size
            );
        }
        if unified_memory && get_entry_name(entry).to_bytes().ends_with(b"_decl_tgt_ref_ptr") {
            // Through this pointer kernels reach the host's variable.
            // SAFETY: both sides have at least `entry.size` bytes.
            unsafe { self.copy_and_wait(Direction::ToDevice, entry.address, global, entry.size) }?;
        }
        // SAFETY: the name is a C string.
        let name = unsafe { VariableName::new(get_entry_name(entry).as_ptr()) };
        Ok(MappedRange { name, host: HostRange::new(entry.address, entry.size), device: address })
    }
}
