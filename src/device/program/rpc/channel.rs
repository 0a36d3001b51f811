//! The pinned memory that an image's client shares with its server, and the records that point into it.
//!
//! A port is one word written by each side, a header, and a packet for each lane. It is the server's turn while the
//! two words differ.

use crate::address::{DeviceAddr, WORD_SIZE};
use crate::backend::MemoryKind;
use crate::device::Device;
use crate::error::{self, ErrorKind, Result};
use std::sync::atomic::{AtomicU32, Ordering};

pub type Packet = [u64; 8];

/// A zeroed doorbell tells LLVM 23's client not to ring.
const DOORBELL_BYTES: usize = 64;

/// The first LLVM release with each form of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// The symbol is a pointer to the client, and opcodes have 16 bits.
    Llvm19,
    Llvm20,
    /// The client has a doorbell, and more ports.
    Llvm23,
}

impl Version {
    fn get_max_ports(self) -> usize {
        if self == Version::Llvm23 { 16384 } else { 4096 }
    }

    /// The port count and the pointers, then a lock bit for each port.
    pub fn get_client_bytes(self) -> usize {
        WORD_SIZE * if self == Version::Llvm23 { 6 } else { 5 } + self.get_max_ports() / 8
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Header {
    pub lanes: u64,
    pub opcode: u32,
}

pub struct Channel {
    pub device: &'static Device,
    pub version: Version,
    pub ports: usize,
    pub lanes: usize,
    start: usize,
}

impl Channel {
    pub fn new(device: &'static Device, version: Version, lanes: usize) -> Result<Self> {
        // A GPU need not be fair to the warp that holds a port, so as far as may be no warp waits for one.
        let ports = (device.properties.limits.resident_warps as usize).clamp(1, version.get_max_ports());
        let ports = ports.next_multiple_of(8);
        let control_bytes = DOORBELL_BYTES + ports * (2 * size_of::<u32>() + size_of::<Header>());
        let start = device.allocate_uncached(MemoryKind::Host, control_bytes + ports * lanes * size_of::<Packet>())?.0;
        // SAFETY: the bytes were just allocated.
        unsafe { (start as *mut u8).write_bytes(0, control_bytes) };
        Ok(Self { device, version, ports, lanes, start })
    }

    fn get_flag_words(&self, side: usize) -> &[AtomicU32] {
        // SAFETY: both sides' words follow the doorbell, and are only ever accessed atomically.
        unsafe {
            let all = (self.start + DOORBELL_BYTES) as *const AtomicU32;
            std::slice::from_raw_parts(all.add(side * self.ports), self.ports)
        }
    }

    pub fn get_server_words(&self) -> &[AtomicU32] {
        self.get_flag_words(0)
    }

    pub fn get_client_words(&self) -> &[AtomicU32] {
        self.get_flag_words(1)
    }

    pub fn get_header(&self, port: usize) -> *const Header {
        self.get_client_words().as_ptr_range().end.cast::<Header>().wrapping_add(port)
    }

    pub fn get_packet(&self, port: usize, lane: usize) -> *mut Packet {
        self.get_header(self.ports).cast::<Packet>().cast_mut().wrapping_add(port * self.lanes + lane)
    }

    pub fn is_owned_by_server(&self, port: usize) -> bool {
        self.get_client_words()[port].load(Ordering::Acquire) != self.get_server_words()[port].load(Ordering::Relaxed)
    }

    /// A driver may take its memory away while the process exits, when no image is unloaded.
    pub fn is_mapped(&self) -> bool {
        // SAFETY: the kernel checks the address, and does not wait, since the doorbell holds zero and not one.
        unsafe {
            libc::syscall(libc::SYS_futex, self.start, libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, 1, &[0u64; 2])
        };
        std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
    }

    pub fn build_client_record(&self) -> Vec<usize> {
        self.build_record(self.version, self.get_server_words(), self.get_client_words())
    }

    /// What callbacks, which LLVM 23 introduced, expect whatever the image's version.
    pub fn build_server_record(&self) -> Vec<usize> {
        self.build_record(Version::Llvm23, self.get_client_words(), self.get_server_words())
    }

    /// LLVM's `rpc::Process`, with no port locked.
    fn build_record(&self, version: Version, inbox: &[AtomicU32], outbox: &[AtomicU32]) -> Vec<usize> {
        let mut record = vec![self.ports];
        record.extend((version == Version::Llvm23).then_some(self.start));
        record.extend([inbox, outbox].map(|words| words.as_ptr() as usize));
        record.extend([self.get_header(0) as usize, self.get_packet(0, 0) as usize]);
        record.resize(version.get_client_bytes() / WORD_SIZE, 0);
        record
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the image is unloaded and the server has stopped. A GPU's driver needs no size.
        if let Err(error) = unsafe { self.device.backend.free_memory(MemoryKind::Host, DeviceAddr(self.start), 0) }
            && error.kind() != ErrorKind::ShutDown
        {
            error::report_error(&error.add_context("unloading an image"));
        }
    }
}
