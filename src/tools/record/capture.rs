//! Records one launch: everything on its device before the kernel, and what the kernel changes.

use super::LiveAllocations;
use super::changes::encode_changes;
use super::format::{self, Call, LaunchDescription, Region, RegionKind, Writer};
use crate::abi::{CallingConvention, EnvironmentSlot};
use crate::address::DeviceAddr;
use crate::backend::Platform;
use crate::device::Device;
use crate::error::Result;
use crate::event::{Launch, MappedRange};
use crate::image::Image;
use crate::os::loader::{find_global_function, find_object_path};
use crate::runtime::registry;
use crate::tools::allocations::Allocation;
use crate::tools::readback::{find_started_device, read_device_memory};
use once_cell::race::OnceBox;
use std::path::Path;

/// Variables that the runtime sets for each process.
const RUNTIME_PREFIXES: [&str; 2] = ["__omp_rtl_", "__llvm_"];

pub fn find_libomp_path() -> Option<&'static str> {
    static PATH: OnceBox<Option<String>> = OnceBox::new();
    // SAFETY: the function is not called.
    let find = || find_object_path(unsafe { find_global_function::<usize>(c"__kmpc_fork_call") }?)?.canonicalize().ok();
    PATH.get_or_init(|| Box::new(find().and_then(|path| path.into_os_string().into_string().ok()))).as_deref()
}

pub struct Capture {
    writer: Writer,
    device: &'static Device,
    description: LaunchDescription,
}

impl Capture {
    pub fn begin_capture(
        directory: &Path,
        number: usize,
        launch: &Launch,
        live: &LiveAllocations,
        libomp: Option<&str>,
    ) -> Result<Self> {
        let device = find_started_device(number).expect("the device is launching a kernel");
        if device.properties.platform == Platform::Hip {
            bail!("AMD GPUs are unsupported: only launches on the CPU device and CUDA can be replayed");
        }
        if registry::requires_unified_memory() {
            bail!("under unified_shared_memory a kernel uses the program's own memory, which cannot be replayed");
        }
        if directory.symlink_metadata().is_ok() {
            bail!("it exists already");
        }
        let convention = launch.convention;
        let description = LaunchDescription {
            kernel: launch.kernel.into(),
            architecture: device.properties.architecture.to_string(),
            call: convention.map_or(Call::Grid, encode_convention),
            kernel_args_version: launch.version,
            grid: launch.grid,
            block: launch.block,
            cluster: launch.cluster,
            cooperative: launch.cooperative,
            shared_bytes: launch.shared_bytes,
            libomp: libomp.filter(|_| device.get_streams().is_none()).map(String::from),
            regions: list_regions(number, launch, live, convention.is_some())?,
        };
        let mut writer = Writer::new(directory).map_err(|error| error!("{error}"))?;
        writer.write_file(format::IMAGE, |write| write(launch.image))?;
        let parameters: Vec<u8> = launch.parameters.iter().flat_map(|word| word.get().to_le_bytes()).collect();
        writer.write_file(format::PARAMETERS, |write| write(&parameters))?;
        writer.write_file(format::BEFORE, |write| {
            // SAFETY: the regions are live, and the recorder's lock keeps them so.
            description
                .regions
                .iter()
                .try_for_each(|r| unsafe { read_device_memory(device, DeviceAddr(r.address), r.size, write) })
        })?;
        Ok(Self { writer, device, description })
    }

    pub fn finish_capture(self, live: &LiveAllocations) -> Result<()> {
        let Self { mut writer, device, mut description } = self;
        let (before, mut offset) = (writer.map_written_file(format::BEFORE)?, 0);
        writer.write_file(format::CHANGES, |write| {
            description.regions.iter_mut().try_for_each(|region| {
                let allocation = live.blocks.find_allocation(device.number, DeviceAddr(region.address));
                let range = allocation.map(|allocation| (allocation.address.0, allocation.size));
                if region.kind == RegionKind::Memory && range != Some((region.address, region.size)) {
                    // Another thread has freed it meanwhile.
                    region.kind = RegionKind::Scratch;
                    offset += region.size;
                    return Ok(());
                }
                let mut encode = |after: &[u8]| {
                    let start = offset;
                    offset += after.len();
                    encode_changes(&before[start..offset], after, start, write)
                };
                // SAFETY: the region is allocated, and the recorder's lock keeps it so.
                unsafe { read_device_memory(device, DeviceAddr(region.address), region.size, &mut encode) }
            })
        })?;
        writer.write_json(format::LAUNCH, &description)?;
        writer.commit_recording()
    }
}

fn encode_convention(convention: CallingConvention) -> Call {
    match convention.environment {
        _ if convention.takes_pointer_array => Call::PointerArray,
        EnvironmentSlot::None => Call::Words,
        EnvironmentSlot::First => Call::EnvironmentFirst,
        EnvironmentSlot::Last => Call::EnvironmentLast,
    }
}

/// Nothing tells which memory a kernel will reach through pointers, so this is all of it.
fn list_regions(device: usize, launch: &Launch, live: &LiveAllocations, is_region: bool) -> Result<Vec<Region>> {
    let mut regions: Vec<_> = live
        .blocks
        .iter_allocations(device)
        .map(|&Allocation { address, size, name }| Region {
            kind: RegionKind::Memory,
            name: name.get_text(),
            address: address.0,
            size,
        })
        .collect();
    // A region's reduction slots depend on its teams, and a replay gets new ones.
    let scratch = launch.scratch[..if is_region { 1 } else { 2 }].iter().filter(|(_, size)| *size > 0);
    regions.extend(scratch.map(|&(start, size)| Region {
        kind: RegionKind::Scratch,
        name: None,
        address: start.0,
        size,
    }));

    let images = Image::parse_all(launch.image)?;
    let defined = &images.first().expect("the image is no container").get_symbols().variables;
    let variable = |data: &MappedRange| {
        let name =
            data.name.get_text().filter(|name| !RUNTIME_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))?;
        let size = defined.iter().find(|v| v.name.as_bytes() == name.as_bytes())?.size;
        Some(Region { kind: RegionKind::Variable, name: Some(name), address: data.device.0, size })
    };
    regions.extend(
        live.variables.get(&(device, launch.image.as_ptr() as usize)).into_iter().flatten().filter_map(variable),
    );
    Ok(regions)
}
