//! Answers `offramp info`: which devices there are, and what would run where. It uses the runtime's own rules.

mod file;
use offramp_formats::inspect as report;

use crate::abi::{BinaryDescriptor, DeviceImage, EntryKind, OMPTARGET_REQUIRES_UNIFIED_SHARED_MEMORY};
use crate::backend::{DeviceProperties, Platform};
use crate::config::{self, OffloadPolicy};
use crate::error::Result;
use crate::image::Image;
use crate::runtime::{devices, registry};
use file::HostFile;
use report::{BackEnd, Binary, Device, DeviceCode, NumberedDevice, Report};
use std::path::Path;
use std::ptr::null;

/// A [`report::Answer`] as JSON. `files` are a program's libraries and then the program, in the order they start.
/// Their images are registered for the process lifetime, so a process can call this only once.
pub fn inspect_to_json(files: &[&Path]) -> String {
    let answer: report::Answer = inspect_files(files).map_err(|error| error.to_string());
    serde_json::to_string(&answer).expect("text and numbers are always valid JSON")
}

fn inspect_files(paths: &[&Path]) -> Result<Report> {
    let mut files = Vec::new();
    for path in paths {
        let file = HostFile::read_file(path).and_then(|file| register_images(&file).map(|()| file));
        files.push((path, file.map_err(|error| error.add_context(path.display()))?));
    }
    // System libraries such as libomp import `dlopen` too, for their own purposes.
    let is_own = |index: usize| index + 1 == files.len() || !files[index].1.containers.is_empty();
    let loads_code = (0..files.len()).any(|index| is_own(index) && files[index].1.loads_code);
    files.retain(|(_, file)| !file.containers.is_empty());
    let unified = |file: &HostFile| file.requirements & OMPTARGET_REQUIRES_UNIFIED_SHARED_MEMORY != 0;

    let binaries = files.iter().zip(registry::list_binaries()).map(|((path, file), registered)| Binary {
        path: path.display().to_string(),
        compilers: file.compilers.clone(),
        linked_runtime: file.linked_runtime.clone(),
        entry_bytes: file.entry_bytes,
        requires_unified_shared_memory: unified(file),
        kernels: file.list_names(EntryKind::Kernel),
        kernel_locations: file.locate_kernels(),
        variables: file.list_names(EntryKind::Variable),
        images: registered.images.iter().map(|image| describe_image(&registered, image)).collect(),
    });
    Ok(Report {
        back_ends: [Platform::Host, Platform::Cuda, Platform::Hip].map(describe_back_end).into(),
        binaries: binaries.collect(),
        numbered_devices: devices::iter_devices()
            .map(|slot| NumberedDevice {
                number: slot.number,
                back_end: get_platform_name(slot.get_properties().platform).into(),
                device: describe_device(slot.get_properties()),
            })
            .collect(),
        loads_code,
        default_device: config::get_config().default_device,
    })
}

fn register_images(file: &HostFile) -> Result<()> {
    if file.containers.is_empty() {
        return Ok(());
    }
    let image = |container: &&'static [u8]| {
        let range = container.as_ptr_range();
        DeviceImage {
            image_start: range.start.cast(),
            image_end: range.end.cast(),
            entries_begin: null(),
            entries_end: null(),
        }
    };
    let images = Vec::leak(file.containers.iter().map(image).collect());
    let descriptor = Box::leak(Box::new(BinaryDescriptor {
        num_device_images: images.len() as i32,
        device_images: images.as_ptr(),
        host_entries_begin: null(),
        host_entries_end: null(),
    }));
    // SAFETY: the descriptor and all that it points at are never freed.
    unsafe { crate::runtime::registration::register_binary(descriptor) }
}

fn get_platform_name(platform: Platform) -> &'static str {
    match platform {
        Platform::Host => "CPU",
        Platform::Cuda => "CUDA",
        Platform::Hip => "HIP",
    }
}

fn describe_device(device: &DeviceProperties) -> Device {
    Device {
        name: device.name.clone(),
        architecture: device.architecture.to_string(),
        memory_bytes: device.memory_bytes as u64,
        uid: device.uid.to_string_lossy().into(),
        reaches_host_memory: device.has_pageable_memory_access,
    }
}

fn describe_back_end(platform: Platform) -> BackEnd {
    let found = devices::get_physical_devices(platform).iter().flatten();
    let devices = found.map(|physical_device| describe_device(physical_device.get_properties())).collect();
    BackEnd {
        name: get_platform_name(platform).into(),
        absent_because: devices::describe_missing_platform(platform),
        devices,
    }
}

fn describe_image(binary: &registry::Binary, image: &Image) -> DeviceCode {
    let is_selected = |device: &DeviceProperties| {
        binary.select_image(&device.architecture).is_some_and(|selected| std::ptr::eq(selected.bytes, image.bytes))
    };
    let selected: Vec<_> = devices::iter_devices().filter(|slot| is_selected(slot.get_properties())).collect();
    let runs_on: Vec<_> = selected.iter().map(|slot| slot.number).collect();
    let describe_cause = || {
        if config::get_config().policy == OffloadPolicy::Disabled {
            "OMP_TARGET_OFFLOAD is disabled".into()
        } else if devices::iter_devices()
            .any(|slot| image.architecture.is_compatible_with(&slot.get_properties().architecture))
        {
            "another image is a closer match".into()
        } else {
            devices::describe_incompatibility(&image.architecture)
        }
    };
    let (architecture, bytes) = (image.architecture.to_string(), image.bytes.len() as u64);
    DeviceCode { architecture, bytes, unused_because: runs_on.is_empty().then(describe_cause), runs_on }
}
