//! Images that a program loads and unloads itself, each on one device.

use super::{DeviceSlot, devices, registry};
use crate::abi::{CompilerAbi, Entry, EntryKind};
use crate::address::{DeviceAddr, HostAddr};
use crate::backend::{Platform, jit};
use crate::config::{self, OffloadPolicy};
use crate::device::{Kernel, Program, ProgramSource};
use crate::error::{ErrorKind, Result};
use crate::event::{self, Event, MappedRange};
use crate::image::{Image, Variable};
use crate::launch::GridKernel;
use crate::os::exit;
use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// What a task names its kernel by.
pub struct ModuleKernel {
    pub grid: GridKernel,
    pub module: &'static Module,
}

struct KernelEntry {
    kernel: Kernel,
    handle: OnceBox<ModuleKernel>,
}

/// It stays at one address until [`unload_module`], and each field borrows from those after it.
pub struct Module {
    pub slot: &'static DeviceSlot,
    /// The plans with its kernels, and the lists with its kernels that have not been waited for.
    pub(super) user_count: AtomicUsize,
    kernels: FxHashMap<&'static CStr, KernelEntry>,
    /// In the order of the image's variables. They have no host side.
    variables: Vec<MappedRange>,
    program: Arc<Program>,
    _bytes: Vec<u8>,
}

/// The steps of a registration that do not depend on an image.
fn initialize_runtime() -> Result<()> {
    if config::get_config().policy == OffloadPolicy::Disabled {
        bail!(Unsupported: "OMP_TARGET_OFFLOAD is disabled");
    }
    super::registration::initialize_process();
    Ok(())
}

pub fn require_device(device: i32) -> Result<&'static DeviceSlot> {
    match usize::try_from(device).ok().and_then(|number| devices::iter_devices().nth(number)) {
        Some(slot) => Ok(slot),
        None => bail!(NotFound: "device {device} does not exist: {} are open", devices::get_device_count()),
    }
}

/// Gives a platform's device a number, unless it has one.
pub fn open_device(platform: Platform, index: usize) -> Result<&'static DeviceSlot> {
    initialize_runtime()?;
    let physical_devices = devices::get_physical_devices(platform).as_ref().map_err(Clone::clone);
    let physical_devices = physical_devices.map_err(ErrorKind::NotFound.reclassify_error())?;
    let Some(properties) = physical_devices.get(index).map(|physical_device| physical_device.get_properties()) else {
        bail!(NotFound: "the platform has {} devices, and none with the index {index}", physical_devices.len());
    };
    devices::register_compatible_devices(&properties.architecture);
    let slot = devices::iter_devices().find(|slot| std::ptr::eq(slot.get_properties(), properties));
    slot.ok_or_else(|| error!("the number of devices exceeds the limit {}", devices::MAX_DEVICES))
}

/// Picks the device, and of a container's images the one that suits it.
fn select_device_and_image(
    device: Option<i32>,
    mut images: Vec<Image<'static>>,
) -> Result<(&'static DeviceSlot, Image<'static>)> {
    images.iter().for_each(|image| devices::register_compatible_devices(&image.architecture));
    let slots: Vec<_> = match device {
        Some(number) => vec![require_device(number)?],
        None => devices::iter_devices().collect(),
    };
    for &slot in &slots {
        if let Some(index) = crate::image::select_image(images.iter(), &slot.get_properties().architecture) {
            return Ok((slot, images.swap_remove(index)));
        }
    }
    let built_for = images.iter().map(|image| image.architecture.to_string()).collect::<Vec<_>>().join(", ");
    let platform = images.first().and_then(|image| Platform::for_image(&image.architecture));
    match (device, platform.map(devices::get_physical_devices)) {
        (Some(_), _) => bail!(Unsupported: "{} cannot run an image for {built_for}", slots[0]),
        (_, Some(Err(cause))) => bail!(Unsupported: "no device can run an image for {built_for}: {cause}"),
        _ => bail!(Unsupported: "no device can run an image for {built_for}"),
    }
}

/// Loads an image on a device, or on the first that can run it.
pub fn load_module(device: Option<i32>, bytes: Vec<u8>) -> Result<&'static Module> {
    initialize_runtime()?;
    // SAFETY: the bytes move into the module, which drops them last. After an error they outlive every local.
    let static_bytes: &'static [u8] = unsafe { &*std::ptr::from_ref(&bytes[..]) };
    let (slot, image) = select_device_and_image(
        device,
        Image::parse_all(static_bytes).map_err(ErrorKind::InvalidArgument.reclassify_error())?,
    )?;
    let image = match &image.bitcode {
        Some(info) => jit::compile_image(image.bytes, info)?,
        None => Arc::new(image),
    };
    let (program, variables) = initialize_program(slot, image).map_err(|error| error.add_context(slot))?;
    let kernels = program
        .create_kernels()
        .map(|(_, kernel)| (kernel.name, KernelEntry { kernel, handle: OnceBox::new() }))
        .collect();
    event::emit_event(slot.number, || Event::ImageLoaded { image: program.image.bytes, variables: &variables });
    Ok(Box::leak(Box::new(Module { slot, user_count: 0.into(), kernels, variables, program, _bytes: bytes })))
}

fn initialize_program(
    slot: &'static DeviceSlot,
    image: Arc<Image<'static>>,
) -> Result<(Arc<Program>, Vec<MappedRange>)> {
    let entry = |kind, name: &CStr| Entry { kind, address: HostAddr(0), size: 0, name: HostAddr::of(name.as_ptr()) };
    let contents = image.get_symbols();
    let kernels = contents.kernels.keys().map(|name| entry(EntryKind::Kernel, name));
    let entries = kernels.chain(contents.variables.iter().map(|v| entry(EntryKind::Variable, &v.name))).collect();
    let source = Arc::new(ProgramSource { entries, compiler_abi: CompilerAbi::new(false, false, None) });
    let program = Arc::new(Program::load_image(&slot.ensure_initialized()?.device, &source, &image)?);
    program.link_module()?;
    let variables = program.initialize_image(devices::get_device_count(), false)?;
    Ok((program, variables))
}

impl Module {
    pub fn find_kernel(&'static self, name: &CStr) -> Result<&'static ModuleKernel> {
        let Some(KernelEntry { kernel, handle }) = self.kernels.get(name) else {
            bail!(NotFound: "the image has no kernel {name:?}");
        };
        handle.get_or_try_init(|| Ok(Box::new(ModuleKernel { grid: GridKernel::new(kernel)?, module: self })))
    }

    pub fn iter_variables(&self) -> impl Iterator<Item = (DeviceAddr, &Variable)> {
        self.variables.iter().map(|data| data.device).zip(&self.program.image.get_symbols().variables)
    }

    pub fn find_variable(&self, name: &CStr) -> Result<(DeviceAddr, &Variable)> {
        let found = self.iter_variables().find(|(_, variable)| *variable.name == *name);
        found.ok_or_else(|| error!(NotFound: "the image has no variable {name:?}"))
    }
}

/// The module is gone afterwards, unless it is refused as being in use.
///
/// # Safety
/// `module` must come from [`load_module`], and neither it nor its kernels may be used again.
pub unsafe fn unload_module(module: *const Module) -> Result<()> {
    // SAFETY: `module` comes from `load_module`, and has not been unloaded.
    let user_count = unsafe { (*module).user_count.load(Ordering::Acquire) };
    if user_count > 0 {
        bail!(InvalidArgument:
            "a submission with its kernels has not been waited for, or a plan with them not destroyed ({user_count} \
             in all)"
        );
    }
    // SAFETY: `module` is the box that `load_module` leaked, and nothing uses it again.
    let module = unsafe { Box::from_raw(module.cast_mut()) };
    if module.slot.get_if_started().is_none() || exit::is_exiting() {
        // The driver is a parent process's, or may have shut down.
        std::mem::forget(module);
        return Ok(());
    }
    let (image, variables) = (module.program.image.bytes, &module.variables);
    let destructed = module.program.run_destructors();
    event::emit_event(module.slot.number, || Event::ImageUnloading { image, variables });
    destructed
}

pub(super) fn has_unified_memory(slot: &DeviceSlot) -> bool {
    slot.uses_zero_copy() || registry::requires_unified_memory() && slot.get_properties().has_pageable_memory_access
}
