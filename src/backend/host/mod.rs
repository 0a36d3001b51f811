//! The CPU devices: each has its own memory and its own copy of every image, all inside this process.

pub mod grid;
mod image_file;
pub mod indirect;
mod module;
pub mod openmp;

use super::*;
use crate::address::PAGE_SIZE;
use crate::error::{Error, ErrorKind};
use crate::os::memory_limits;
use crate::os::pages;
use crate::os::x86_64::{HOST_ARCHITECTURE, call};
use openmp::DEVICE_COUNT;
use std::ffi::CString;

struct Cpu(DeviceProperties);

pub fn discover_devices() -> Vec<Box<dyn PhysicalDevice>> {
    // SAFETY: `sysconf` only reads.
    let memory = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize * PAGE_SIZE;
    let describe = |index| DeviceProperties {
        platform: Platform::Host,
        name: "CPU".into(),
        uid: CString::new(format!("{HOST_ARCHITECTURE}-{index}")).expect("no NUL"),
        architecture: HOST_ARCHITECTURE,
        memory_bytes: memory,
        has_pageable_memory_access: true,
        // A kernel is called once, and forks its teams through libomp.
        limits: Limits {
            warp_size: 1,
            multiprocessors: 1,
            max_threads: 1,
            max_teams: 1,
            max_grid_threads: 1,
            default_threads: 1,
            default_teams: 1,
            resident_warps: 1,
            shared_bytes: 0,
            clock_hertz: 1_000_000_000,
        },
    };
    (0..DEVICE_COUNT).map(|index| Box::new(Cpu(describe(index))) as _).collect()
}

impl PhysicalDevice for Cpu {
    fn get_properties(&self) -> &DeviceProperties {
        &self.0
    }

    fn create_backend(&self) -> Result<Box<dyn Backend>> {
        Ok(Box::new(Host))
    }
}

pub struct Host;

/// The pages are at `hint` if that is free, and not null.
fn map_pages(hint: DeviceAddr, size: usize) -> Result<DeviceAddr> {
    let start = pages::map_anonymous(hint.0, size, pages::READ_WRITE, libc::MAP_PRIVATE)
        .map_err(|cause| Error::new(ErrorKind::OutOfMemory, format_args!("mmap: {cause}")))?;
    pages::request_huge_pages(start..start + size);
    Ok(DeviceAddr(start))
}

impl Backend for Host {
    fn get_alignment(&self) -> usize {
        PAGE_SIZE
    }

    /// Enough for any vector type.
    fn get_program_alignment(&self) -> usize {
        64
    }

    /// The CPU devices together keep at most a quarter of what the program's own allocations could use.
    fn get_cache_budget(&self) -> Option<usize> {
        let limits = [memory_limits::get_address_space_headroom(), memory_limits::get_cgroup_limit()];
        limits.into_iter().flatten().min().map(|bytes| bytes / (4 * DEVICE_COUNT))
    }

    fn has_single_memory_kind(&self) -> bool {
        true
    }

    fn allocate_memory(&self, kind: MemoryKind, size: usize) -> Result<DeviceAddr> {
        fixed_address::try_allocate(self, kind, size).map_or_else(|| map_pages(DeviceAddr(0), size), Ok)
    }

    unsafe fn free_memory(&self, _: MemoryKind, address: DeviceAddr, size: usize) -> Result<()> {
        let size = if fixed_address::contains_address(address) {
            size.next_multiple_of(fixed_address::ALLOCATION_GRANULARITY)
        } else {
            size
        };
        // SAFETY: `address` and `size` are those of an unused allocation.
        unsafe { self.free_at(address, size) }
    }

    fn allocate_at(&self, address: DeviceAddr, size: usize) -> Result<()> {
        match map_pages(address, size)? {
            granted if granted == address => Ok(()),
            // SAFETY: the pages were just mapped.
            granted => unsafe { self.free_at(granted, size) }.and(Err(error!("the address {address} is in use"))),
        }
    }

    unsafe fn free_at(&self, address: DeviceAddr, size: usize) -> Result<()> {
        // SAFETY: nothing uses the `size` bytes at `address` any more.
        match unsafe { libc::munmap(address.as_ptr(), size) } {
            0 => Ok(()),
            _ => bail!("munmap: {}", std::io::Error::last_os_error()),
        }
    }

    fn load_module(&self, image: &Arc<Image<'static>>, number: usize) -> Result<Box<dyn Module>> {
        Ok(Box::new(module::SharedObject::new(image, number)?))
    }

    unsafe fn launch_kernel(
        &self,
        _: NativeStream,
        function: &Function,
        _: &LaunchDimensions,
        parameters: &mut [usize],
        convention: CallingConvention,
    ) -> Result<()> {
        // SAFETY: `function` takes `parameters` in the way that `convention` says.
        openmp::run_as_initial_task(function.max_threads, || unsafe {
            if convention.takes_pointer_array {
                call::call_with_pointer_array(function.handle, parameters);
                return Ok(());
            }
            call::call_with_words(function.handle, parameters)
        })
    }

    unsafe fn launch_grid(
        &self,
        _: NativeStream,
        function: &Function,
        grid: &LaunchConfig,
        parameters: &[usize],
        _: &[Parameter],
    ) -> Result<()> {
        // SAFETY: `function` is a grid kernel that takes `parameters`.
        unsafe { grid::run_grid(function.handle, grid, parameters) }
    }

    fn supports_feature(&self, feature: Feature) -> bool {
        feature == Feature::CooperativeLaunch
    }

    fn get_streams(&self) -> Option<&dyn Streams> {
        None
    }
}
