//! `LIBOMPTARGET_INFO`: a line on standard error for each thing that happens, in LLVM's format, which scripts parse.

use crate::abi::MapType;

use crate::error::write_diagnostic;
use crate::event::{self, ConstructKind, Event, MappedRange};
use crate::mapping::MappingInfo;
use crate::runtime::{DeviceSlot, devices};
use crate::source::{SourceFields, SourceLocation, VariableName};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

const ARGUMENTS: u32 = 0x01;
const EXISTING: u32 = 0x02;
const TABLE: u32 = 0x04;
const CHANGES: u32 = 0x08;
const LAUNCHES: u32 = 0x10;
const COPIES: u32 = 0x20;
const ABSENT: u32 = 0x40;

const UNKNOWN_POSITION: &str = "unknown:0:0";

static FLAGS: AtomicU32 = AtomicU32::new(0);

thread_local!(static LAST_LOCATION: Cell<SourceLocation> = Cell::default());

pub fn set_flags(flags: u32) {
    static SUBSCRIBED: AtomicBool = AtomicBool::new(false);
    FLAGS.store(flags, Relaxed);
    if flags != 0 && !SUBSCRIBED.swap(true, Relaxed) {
        event::add_listener(log_event);
    }
}

fn format_line(device: usize, text: &str) -> String {
    format!("omptarget device {device} info: {text}")
}

fn format_name(name: VariableName) -> String {
    name.get_text().unwrap_or_else(|| "unknown".into())
}

fn format_position(SourceFields { file, line, column, .. }: SourceFields) -> String {
    format!("{}:{line}:{column}", file.rsplit('/').next().unwrap_or(file))
}

fn format_location(location: SourceLocation) -> String {
    location.with_fields(format_position).unwrap_or_else(|| UNKNOWN_POSITION.into())
}

/// The dynamic count and the hold count.
fn format_counts(mapping: &MappingInfo) -> (String, u64) {
    let hold_count = u64::from(mapping.is_held);
    (mapping.references.map_or_else(|| "INF".into(), |count| (count - hold_count).to_string()), hold_count)
}

/// The line for an item that a construct has just mapped, unless another thread has unmapped it since.
fn format_entry(
    device: usize,
    MappedRange { name, host, device: address }: &MappedRange,
    is_new: bool,
) -> Option<String> {
    let mapping = devices::iter_devices().nth(device)?.get_if_started()?.find_mapping(*host)?;
    let ((dynamic_count, hold_count), name) = (format_counts(&mapping), format_name(*name));
    let (base, begin, address, size) = (mapping.base.0, host.begin.0, address.0, host.len());
    Some(if is_new {
        format!(
            "Creating new map entry with HstPtrBase={base:#018x}, HstPtrBegin={begin:#018x}, \
             TgtAllocBegin={address:#018x}, TgtPtrBegin={address:#018x}, Size={size}, DynRefCount={dynamic_count}, \
             HoldRefCount={hold_count}, Name={name}"
        )
    } else {
        format!(
            "Mapping exists with HstPtrBegin={begin:#018x}, TgtPtrBegin={address:#018x}, Size={size}, \
             DynRefCount={dynamic_count} (incremented), HoldRefCount={hold_count}, Name={name}"
        )
    })
}

fn format_heading(kind: ConstructKind, nowait: bool) -> String {
    let suffix = if nowait { "nowait_mapper" } else { "mapper" };
    match kind {
        ConstructKind::Target => "Entering OpenMP kernel".into(),
        ConstructKind::EnterData => format!("Entering OpenMP data region with being_{suffix}"),
        ConstructKind::ExitData => format!("Exiting OpenMP data region with end_{suffix}"),
        ConstructKind::Update => format!("Updating data within the OpenMP data region with update_{suffix}"),
    }
}

fn get_clause_name(kind: MapType, size: i64) -> &'static str {
    match (kind.contains(MapType::TO), kind.contains(MapType::FROM)) {
        _ if kind.contains(MapType::ATTACH | MapType::ALWAYS) => "attach:always",
        _ if kind.contains(MapType::ATTACH) => "attach",
        (true, true) => "tofrom",
        (true, false) => "to",
        (false, true) => "from",
        _ if kind.contains(MapType::PRIVATE) => "private",
        _ if kind.contains(MapType::LITERAL) => "firstprivate",
        _ if size != 0 => "alloc",
        _ => "use_address",
    }
}

fn log_event(device: usize, event: &Event) {
    let is_enabled = |flag| FLAGS.load(Relaxed) & flag != 0;
    if let Event::Begin { location, .. } = event {
        LAST_LOCATION.set(*location);
    }
    let lines = match event {
        Event::Begin { kind, location, arguments, nowait } if is_enabled(ARGUMENTS) => {
            let (heading, location) = (format_heading(*kind, *nowait), format_location(*location));
            vec![format!("{heading} at {location} with {arguments} arguments:")]
        }
        Event::Argument { name, size, map_type, .. } if is_enabled(ARGUMENTS) => {
            let kind = MapType::from_bits_retain(*map_type);
            let implicit = if kind.contains(MapType::IMPLICIT) { "(implicit)" } else { "" };
            vec![format!("{}({})[{size}] {implicit}", get_clause_name(kind, *size), format_name(*name))]
        }
        Event::Mapped(data) if is_enabled(CHANGES) => Vec::from_iter(format_entry(device, data, true)),
        Event::AlreadyMapped(data) if is_enabled(EXISTING) => Vec::from_iter(format_entry(device, data, false)),
        Event::Unmapping(MappedRange { name, host, device }) if is_enabled(CHANGES) => vec![format!(
            "Removing map entry with HstPtrBegin={:#018x}, TgtPtrBegin={:#018x}, Size={}, Name={}",
            host.begin.0,
            device.0,
            host.len(),
            format_name(*name)
        )],
        Event::Absent { name } if is_enabled(ABSENT) => {
            vec![format!("variable {} does not have a valid device counterpart", format_name(*name))]
        }
        Event::Copy { direction, data: MappedRange { name, host, device }, .. } if is_enabled(COPIES) => {
            let host_end = ("host", format!("HstPtr={:#018x}", host.begin.0));
            let device_end = ("device", format!("TgtPtr={:#018x}", device.0));
            let ((to, destination), (from, source)) = direction.to_destination_and_source(host_end, device_end);
            let (size, name) = (host.len(), format_name(*name));
            vec![format!("Copying data from {from} to {to}, {source}, {destination}, Size={size}, Name={name}")]
        }
        Event::Launch(event::Launch { kernel, grid, block, mode, .. }) if is_enabled(LAUNCHES) => {
            let [grid, block] = [grid, block].map(|[x, y, z]| format!("[{x},{y},{z}]"));
            vec![format!("Launching kernel {kernel} with {grid} blocks and {block} threads in {mode} mode")]
        }
        Event::End if is_enabled(TABLE) => {
            devices::iter_devices().nth(device).map(|slot| format_table(slot, LAST_LOCATION.get())).unwrap_or_default()
        }
        _ => return,
    };
    lines.iter().for_each(|text| write_diagnostic(format_args!("{}", format_line(device, text))));
}

fn format_table(slot: &'static DeviceSlot, location: SourceLocation) -> Vec<String> {
    let mappings = slot.get_if_started().map(|environment| environment.list_mappings()).unwrap_or_default();
    if mappings.is_empty() {
        return vec!["OpenMP Host-Device pointer mappings table empty".into()];
    }
    let format_row = |mapping: &MappingInfo| {
        let (MappedRange { name, host, device }, (dynamic_count, hold_count)) = (mapping.data, format_counts(mapping));
        let position = name.with_fields(format_position).unwrap_or_else(|| UNKNOWN_POSITION.into());
        let (begin, address, size, name) = (host.begin.0, device.0, host.len(), format_name(name));
        format!("{begin:#018x} {address:#018x} {size:<8} {dynamic_count:<11} {hold_count:<12} {name} at {position}")
    };
    let title = format!("OpenMP Host-Device pointer mappings after block at {}:", format_location(location));
    let header = "Host Ptr           Target Ptr         Size (B) DynRefCount HoldRefCount Declaration".into();
    [title, header].into_iter().chain(mappings.iter().map(format_row)).collect()
}

/// Goes through the C stream, so that it stays in order with the program's own output.
fn write_to_stdout(text: &str) {
    // SAFETY: the precision bounds the read.
    unsafe { libc::printf(c"%.*s".as_ptr(), text.len() as std::ffi::c_int, text.as_ptr()) };
}

/// For `ompx_dump_mapping_tables`, on standard output.
pub fn print_table(slot: &'static DeviceSlot) {
    let lines = format_table(slot, SourceLocation::default());
    lines.iter().for_each(|text| write_to_stdout(&(format_line(slot.number, text) + "\n")));
}

/// For `__tgt_print_device_info`, on standard output.
pub fn print_device(slot: &DeviceSlot) {
    let (properties, limits) = (slot.get_properties(), &slot.get_properties().limits);
    let mut text = format!(
        "{slot}\n    UID: {}\n    Memory: {} bytes\n    Reaches host memory: {}\n",
        properties.uid.to_string_lossy(),
        properties.memory_bytes,
        properties.has_pageable_memory_access,
    );
    if properties.has_device_runtime() {
        text += &format!(
            "    Warp size: {}\n    Threads per team: {}\n    Shared memory per team: {} bytes\n",
            limits.warp_size, limits.max_threads, limits.shared_bytes,
        );
    }
    write_to_stdout(&text);
}
