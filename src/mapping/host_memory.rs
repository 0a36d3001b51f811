//! Checks that the host side of a construct's copies is accessible, so that a bad section is an error and no crash.

use super::construct::Construct;
use crate::abi::MapType;
use crate::address::{DeviceAddr, Direction, HostAddr, HostRange, PAGE_SIZE};
use crate::config;
use crate::device::Queue;
use crate::error::{Error, Result, write_diagnostic};
use crate::os::loader;
use crate::os::page_access::{self, Access, Fault};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The size of the buffer through which device bytes are compared with read-only host bytes.
const COMPARISON_BUFFER_BYTES: usize = 1 << 20;

pub(super) fn get_host_access(direction: Direction) -> Access {
    direction.to_destination_and_source(Access::Write, Access::Read).0
}

impl Construct {
    /// Checks the planned copies in `direction`. A download into pages that are not writable completes here.
    ///
    /// # Safety
    /// The mappings that `self` copies must not be removed during the call.
    #[inline(always)]
    pub(super) unsafe fn validate_transfers(&mut self, queue: &mut Queue, direction: Direction) -> Result<()> {
        let batch = direction.to_destination_and_source(&self.downloads, &self.uploads).0;
        if batch.is_accessible(&mut self.access_cache, get_host_access(direction)) {
            return Ok(());
        }
        match direction {
            Direction::ToDevice => self.validate_uploads(),
            // SAFETY: the mappings stay during the call.
            Direction::FromDevice => unsafe { self.validate_downloads(queue) },
        }
    }

    /// Checks that the items of new mappings lie in the address space. Call it before the pool grows, since the new
    /// memory could fill the gap that a section runs into.
    #[cold]
    pub(super) fn validate_pending_items(&self) -> Result<()> {
        for item in self.items.iter().filter(|item| item.entry.is_none() && !item.is_lookup_only) {
            if item.kind.intersects(MapType::TO | MapType::FROM)
                && item.pending_index != super::construct::NO_INDEX
                && !item.range.is_empty()
                && !page_access::is_cached(item.range, Access::Read)
            {
                let access = if item.kind.contains(MapType::TO) { Access::Read } else { Access::Write };
                if let Err(fault @ Fault { is_mapped: false, .. }) = page_access::query_access(item.range, access) {
                    return Err(self.make_fault_error(fault, access));
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn validate_uploads(&self) -> Result<()> {
        for range in self.uploads.iter_host_ranges().filter(|&range| !page_access::is_cached(range, Access::Read)) {
            page_access::query_access(range, Access::Read).or_else(|fault| self.report_fault(fault, Access::Read))?;
        }
        Ok(())
    }

    /// # Safety
    /// The mappings that `self` copies must not be removed during the call.
    #[cold]
    unsafe fn validate_downloads(&mut self, queue: &mut Queue) -> Result<()> {
        let is_protected = |range: HostRange| {
            let ends = [range.begin, HostAddr(range.end.0 - 1)].map(|address| HostRange::new(address, 1));
            !page_access::is_cached(range, Access::Write)
                && (ends.iter().any(|&end| page_access::is_cached(end, Access::ReadOnly))
                    || page_access::query_access(range, Access::Write).is_err())
        };
        for (range, device) in self.downloads.extract_segments(is_protected) {
            // SAFETY: the segment's device bytes belong to a mapping that stays during the call.
            unsafe { self.download_changed_pages(queue, range, device) }?;
        }
        Ok(())
    }

    /// Copies back only the pages that differ, so that an unchanged `const` table is never written.
    ///
    /// # Safety
    /// `range.len()` bytes at `device` must be allocated, and `range` must belong to an item of `self`.
    unsafe fn download_changed_pages(&self, queue: &mut Queue, range: HostRange, device: DeviceAddr) -> Result<()> {
        let mut buffer = vec![0u8; range.len().min(COMPARISON_BUFFER_BYTES)];
        for offset in (0..range.len()).step_by(COMPARISON_BUFFER_BYTES) {
            let chunk = &mut buffer[..COMPARISON_BUFFER_BYTES.min(range.len() - offset)];
            // SAFETY: the chunk's bytes are allocated on both sides, and `buffer` outlives the wait.
            unsafe {
                queue.copy_memory(Direction::FromDevice, HostAddr::of(chunk.as_mut_ptr()), device + offset, chunk.len())
            }?;
            queue.synchronize_stream()?;
            let (mut address, mut remainder) = (range.begin + offset, &*chunk);
            while !remainder.is_empty() {
                let device_bytes;
                (device_bytes, remainder) = remainder.split_at(remainder.len().min(PAGE_SIZE - address.0 % PAGE_SIZE));
                // SAFETY: these bytes lie in one page of an item.
                unsafe { self.store_if_changed(address, device_bytes) }?;
                address = address + device_bytes.len();
            }
        }
        Ok(())
    }

    /// # Safety
    /// `device_bytes.len()` bytes at `address` must lie in one page, and belong to an item of `self`.
    unsafe fn store_if_changed(&self, address: HostAddr, device_bytes: &[u8]) -> Result<()> {
        let range = HostRange::new(address, device_bytes.len());
        let query_access = |access| match page_access::is_cached(range, access) {
            true => Ok(()),
            false => page_access::query_access(range, access),
        };
        // SAFETY: the page is readable.
        let is_unchanged =
            || unsafe { std::slice::from_raw_parts(address.0 as *const u8, range.len()) } == device_bytes;
        if !(query_access(Access::Read).is_ok() && is_unchanged()) {
            query_access(Access::Write).or_else(|fault| self.report_fault(fault, Access::Write))?;
            // SAFETY: the page is writable, or the program's signal handler deals with the store as with its own.
            unsafe { std::ptr::copy_nonoverlapping(device_bytes.as_ptr(), address.0 as *mut u8, range.len()) };
        }
        Ok(())
    }

    /// An error, unless a signal handler may lift the page's protection when the copy faults, as a write barrier does.
    fn report_fault(&self, fault: Fault, access: Access) -> Result<()> {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        let Some(handler) = page_access::find_fault_handler().filter(|_| fault.is_mapped) else {
            return Err(self.make_fault_error(fault, access));
        };
        // `offramp check` protects pages to watch them.
        let own_extent = loader::find_object_extent(HAS_WARNED.as_ptr() as usize);
        let is_own_handler = own_extent.is_some_and(|extent| extent.contains(HostRange::new(HostAddr(handler), 1)));
        if is_own_handler {
            return Ok(());
        }
        // Most handlers only print a backtrace, and none unprotects the constants of an executable or a library.
        let is_constant = |object: &loader::LoadedObject| {
            let contains_fault = |header: &&libc::Elf64_Phdr| {
                (fault.address.0.wrapping_sub(object.load_bias) as u64).wrapping_sub(header.p_vaddr) < header.p_memsz
            };
            let mut headers = object.program_headers.iter().filter(contains_fault);
            headers.any(|header| header.p_flags & libc::PF_W == 0).then_some(())
        };
        if loader::find_in_objects(is_constant).is_some() {
            return Err(self.make_fault_error(fault, access));
        }
        if !config::get_config().quiet && !HAS_WARNED.swap(true, Relaxed) {
            write_diagnostic(format_args!(
                "offramp: warning: copying data{}: {}, so the program's SIGSEGV handler runs \
                 (shown once; OFFRAMP_QUIET=1 hides it)",
                self.location,
                self.make_fault_error(fault, access)
            ));
        }
        Ok(())
    }

    fn make_fault_error(&self, Fault { address, is_mapped }: Fault, access: Access) -> Error {
        let items = self.items.iter().filter(|item| item.kind.intersects(MapType::TO | MapType::FROM));
        let item =
            items.filter(|item| item.range.contains(HostRange::new(address, 1))).min_by_key(|item| item.range.len());
        let Some(item) = item else {
            return error!("a private copy is initialized from the host address {address}, which is not readable");
        };
        let (name, range, offset) = (item.name, item.range, address - item.range.begin);
        if is_mapped && access == Access::Write && page_access::is_cached(HostRange::new(address, 1), Access::Read) {
            error!(
                "{name} {range} is in read-only host memory from offset {offset}, but its device copy differs there; \
                 map it with 'to' or 'alloc'"
            )
        } else {
            let cause = if is_mapped { "protected" } else { "not in the address space" };
            error!("{name} {range} runs past the end of host memory: {address}, at offset {offset}, is {cause}")
        }
    }
}
