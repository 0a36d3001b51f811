//! The text that `offramp info` prints.

use super::report::{Binary, DeviceCode, Report};
use crate::text;
use std::path::Path;

pub fn render_machine(report: &Report) -> String {
    let mut rows = Vec::new();
    for back_end in &report.back_ends {
        let name = || back_end.name.clone();
        rows.extend(back_end.absent_because.iter().map(|cause| vec![name(), format!("absent: {cause}")]));
        rows.extend(back_end.devices.iter().map(|device| {
            let memory = text::format_bytes(device.memory_bytes);
            let unified = if device.reaches_host_memory { ", unified memory" } else { "" };
            vec![name(), format!("{}: {}, {}, {memory}{unified}", device.uid, device.name, device.architecture)]
        }));
    }
    text::format_table(&rows, 2)
}

pub fn render_program(program: &Path, report: &Report) -> String {
    if report.binaries.is_empty() {
        return format!(
            "{} has no device code, nor have its libraries. Was it linked with -fopenmp-targets or --offload-arch?\n",
            program.display()
        );
    }
    report.binaries.iter().rev().map(render_binary).collect::<String>() + &render_selection(report) + "\n"
}

fn render_binary(binary: &Binary) -> String {
    let mut rows = Vec::new();
    let mut list = |heading: &str, items: Vec<String>| {
        let headings = [heading].into_iter().chain(std::iter::repeat(""));
        rows.extend(headings.zip(items).map(|(heading, item)| vec![format!("  {heading}"), item]));
    };
    let entries = binary.entry_bytes.map(|bytes| format!("{bytes}-byte entries"));
    let linked = binary.linked_runtime.as_ref().map(|soname| format!("linked with {soname}"));
    let compiler_abi: Vec<_> = binary.compilers.iter().cloned().chain(entries).chain(linked).collect();
    list("dialect", vec![compiler_abi.join(", ")]);
    list("requires", Vec::from_iter(binary.requires_unified_shared_memory.then(|| "unified_shared_memory".into())));
    list("images", binary.images.iter().map(render_image).collect());
    list("kernels", binary.kernels.iter().map(|name| render_kernel(name, binary)).collect());
    list("variables", binary.variables.clone());
    format!("{}\n{}", binary.path, text::format_table(&rows, 2))
}

fn render_image(image: &DeviceCode) -> String {
    let numbers: Vec<_> = image.runs_on.iter().map(usize::to_string).collect();
    let usage = match &image.unused_because {
        Some(cause) => format!("not used: {cause}"),
        None => format!("runs on {} {}", if numbers.len() == 1 { "device" } else { "devices" }, numbers.join(", ")),
    };
    format!("{} ({}), {usage}", image.architecture, text::format_bytes(image.bytes))
}

fn render_kernel(symbol: &str, binary: &Binary) -> String {
    let location = binary.kernel_locations.get(symbol).map(|location| format!(" at {location}"));
    offramp_formats::kernel::format_kernel_name(symbol) + &location.unwrap_or_default()
}

fn render_selection(report: &Report) -> String {
    let (default, count) = (report.default_device, report.numbered_devices.len());
    let Some(selected) = report.numbered_devices.iter().find(|device| device.number as i32 == default) else {
        return match count {
            0 => {
                "No device can run it. Its regions run on the host, or fail if OMP_TARGET_OFFLOAD is mandatory.".into()
            }
            _ if default == count as i32 || default == -1 => "It would run on the host (OMP_DEFAULT_DEVICE).".into(),
            _ => format!("It would fail: OMP_DEFAULT_DEVICE is {default}, but the devices are 0 to {}.", count - 1),
        };
    };
    let device = format!("device {default} ({}, {})", selected.device.name, selected.device.architecture);
    let fits = |binary: &Binary| binary.images.iter().any(|image| image.runs_on.contains(&selected.number));
    match report.binaries.iter().find(|binary| !fits(binary)) {
        None => format!("It would run on {device}."),
        Some(binary) => format!("The regions in {} would fail on the default device, {device}.", binary.path),
    }
}
