//! Registers and unregisters the device code of executables and libraries.

use super::registry::{self, Binary};
use super::{deferral, devices, interop, libomp, target_tasks};
use crate::abi::{BinaryDescriptor, CompilerAbi, EntryTable, borrow_c_array, borrow_c_bytes};
use crate::backend::hip;
use crate::config::{self, OffloadPolicy};
use crate::device::ProgramSource;
use crate::error::Result;
use crate::image::Image;
use crate::os::loader::find_object_extent;
use crate::os::{exit, fork};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// The steps of a registration that do not depend on an image. libomp may arrive with a library that is opened later.
pub(super) fn initialize_process() {
    libomp::find_libomp();
    exit::watch_main_thread();
    fork::register_handler(lock_for_fork);
}

/// Takes every lock that a child will need, so that it inherits none in the middle of a change.
fn lock_for_fork() -> fork::AfterFork {
    let registry = registry::lock_binaries();
    let slots: Vec<_> = devices::iter_devices().map(|slot| slot.lock_for_fork()).collect();
    let objects = interop::lock_for_fork();
    Box::new(move |in_child| {
        slots.into_iter().for_each(|unlock| unlock(in_child));
        drop((objects, registry));
    })
}

/// # Safety
/// `descriptor` must be null, or stay valid with its images and entries until it is unregistered.
pub unsafe fn register_binary(descriptor: *const BinaryDescriptor) -> Result<()> {
    // SAFETY: `descriptor` is null or valid, and the results are dropped when it is unregistered.
    let (table, images) = unsafe { read_descriptor(descriptor) }?;
    table.requirements.iter().try_for_each(|&bits| registry::add_requirements(bits))?;
    let in_container = images.iter().any(|image| image.in_container);
    let clang_major = images.iter().filter_map(Image::get_clang_major).max();
    let compiler_abi = CompilerAbi::new(table.has_short_layout, in_container, clang_major);
    let binary = Arc::new(Binary {
        descriptor: descriptor as usize,
        extent: find_object_extent(descriptor as usize).unwrap_or_default(),
        images: images.into_iter().map(Arc::new).collect(),
        source: Arc::new(ProgramSource { entries: table.entries, compiler_abi }),
        registered: AtomicBool::new(true),
    });

    initialize_process();
    target_tasks::intercept_task_calls(descriptor as usize);
    deferral::intercept_clock();
    if config::get_config().policy != OffloadPolicy::Disabled {
        // Now, and not at first use: a driver that starts before the program's static objects shuts down after them.
        binary.images.iter().for_each(|image| devices::register_compatible_devices(&image.architecture));
        for image in devices::iter_devices().filter_map(|slot| binary.select_image(&slot.get_properties().architecture))
        {
            hip::amd_compiler::check_image(image)
                .map_err(|error| error.add_context(format_args!("the image for {}", image.architecture)))?;
        }
    }
    registry::add_binary(binary);
    Ok(())
}

/// # Safety
/// `descriptor` must be null, or stay valid with its images and entries for as long as the results live.
unsafe fn read_descriptor(descriptor: *const BinaryDescriptor) -> Result<(EntryTable, Vec<Image<'static>>)> {
    // SAFETY: `descriptor` is checked for null, and all that it points at is valid.
    unsafe {
        let Some(descriptor) = descriptor.as_ref() else { bail!("the descriptor is null") };
        let Ok(count) = usize::try_from(descriptor.num_device_images) else {
            bail!("the image count {} is negative", descriptor.num_device_images);
        };
        let entries =
            borrow_c_bytes(descriptor.host_entries_begin.cast(), descriptor.host_entries_end.cast(), "entry table")?;
        let mut images = Vec::new();
        for (index, image) in borrow_c_array(descriptor.device_images, count, "images")?.iter().enumerate() {
            let parsed =
                borrow_c_bytes(image.image_start.cast(), image.image_end.cast(), "image").and_then(Image::parse_all);
            images.extend(parsed.map_err(|error| error.add_context(format_args!("image {index}")))?);
        }
        Ok((EntryTable::from_bytes(entries)?, images))
    }
}

pub fn unregister_binary(descriptor: *const BinaryDescriptor) -> Result<()> {
    let found = registry::lock_binaries().iter().find(|binary| binary.descriptor == descriptor as usize).cloned();
    let Some(binary) = found else { bail!("the descriptor {descriptor:p} is not registered") };
    if exit::is_exiting() {
        return devices::iter_devices().try_for_each(|slot| slot.run_destructors(&binary));
    }
    registry::remove_binary(&binary);
    devices::iter_devices().try_for_each(|slot| slot.unload_binary(&binary))
}
