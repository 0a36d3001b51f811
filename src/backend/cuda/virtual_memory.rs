//! Memory at a chosen address, through CUDA's virtual memory calls. This has run only on the simulated driver.

use super::Cuda;
use crate::address::DeviceAddr;
use crate::backend::fixed_address::ALLOCATION_GRANULARITY;
use crate::backend::gpu::Vendor;
use crate::backend::gpu::api::call;
use crate::error::Result;
use cudarc::driver::sys::*;
use std::ffi::c_int;

impl Cuda {
    pub(super) fn allocate_at_address(&self, device: c_int, address: DeviceAddr, size: usize) -> Result<()> {
        let (free, mut reserved) = (self.vendor_api.free_addresses.require_symbol()?, 0);
        // SAFETY: the driver writes one address.
        unsafe {
            call!(
                self,
                self.vendor_api.reserve_addresses.require_symbol()?,
                &mut reserved,
                size,
                ALLOCATION_GRANULARITY,
                address.0,
                0
            )
        }?;
        // The address is only a hint to the driver.
        let backed = if reserved == address.0 {
            self.map_physical_memory(device, address, size)
        } else {
            Err(error!("the {size} bytes at {address} are in use"))
        };
        // SAFETY: the range was just reserved, and nothing is mapped in it. The first error is the one to report.
        backed.inspect_err(|_| _ = unsafe { call!(self, free, reserved, size) })
    }

    fn map_physical_memory(&self, device: c_int, address: DeviceAddr, size: usize) -> Result<()> {
        let (vendor_api, mut memory) = (&self.vendor_api, 0);
        let (map, unmap, release) = (
            vendor_api.map.require_symbol()?,
            vendor_api.unmap.require_symbol()?,
            vendor_api.release_memory.require_symbol()?,
        );
        let (create, set_access) =
            (vendor_api.create_memory.require_symbol()?, vendor_api.set_access.require_symbol()?);
        let location = CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device };
        let properties = CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location,
            win32HandleMetaData: std::ptr::null_mut(),
            // SAFETY: the flags are plain integers.
            allocFlags: unsafe { std::mem::zeroed() },
        };
        let access = CUmemAccessDesc { location, flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        // SAFETY: the range is reserved. The mapping keeps the memory alive once its handle is released.
        unsafe {
            call!(self, create, &mut memory, size, &properties, 0)?;
            let mapped = call!(self, map, address.0, size, 0, memory, 0);
            let released = call!(self, release, memory);
            mapped?;
            let usable = released.and_then(|()| call!(self, set_access, address.0, size, &access, 1));
            usable.inspect_err(|_| _ = call!(self, unmap, address.0, size))
        }
    }

    /// # Safety
    /// `address` and `size` must be those of an `allocate_at_address` whose memory nothing uses any more.
    pub(super) unsafe fn free_at_address(&self, address: DeviceAddr, size: usize) -> Result<()> {
        // SAFETY: `allocate_at_address` mapped this range, and nothing uses it.
        unsafe {
            call!(self, self.vendor_api.unmap.require_symbol()?, address.0, size)?;
            call!(self, self.vendor_api.free_addresses.require_symbol()?, address.0, size)
        }
    }
}
