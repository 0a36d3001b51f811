//! What a program hands to `__tgt_register_lib`.

use std::ffi::{c_char, c_void};

/// An offload entry as clang 20 and later emit it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OffloadEntry {
    /// Zero.
    pub reserved: u64,
    /// One.
    pub version: u16,
    /// The language that the entry belongs to: `OMPTARGET_ENTRY_KIND_OPENMP`, or another that shares the table.
    pub kind: u16,
    pub flags: u32,
    /// A variable's host address, or the key that a kernel is launched by.
    pub address: *mut c_void,
    /// The symbol in the device image.
    pub name: *const c_char,
    /// Zero for a kernel.
    pub size: u64,
    pub data: u64,
    pub aux_address: *mut c_void,
}
assert_layout!(OffloadEntry, 56, 8, {
    reserved: 0, version: 8, kind: 10, flags: 12, address: 16, name: 24, size: 32, data: 40, aux_address: 48,
});

/// An offload entry as clang 19 and earlier emit it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ShortOffloadEntry {
    pub address: *mut c_void,
    pub name: *const c_char,
    pub size: u64,
    pub flags: u32,
    pub data: u32,
}
assert_layout!(ShortOffloadEntry, 32, 8, { address: 0, name: 8, size: 16, flags: 24, data: 28 });

pub const OMPTARGET_ENTRY_KIND_OPENMP: u16 = 1;

pub const OMPTARGET_ENTRY_LINK: u32 = 0x01;
pub const OMPTARGET_ENTRY_CTOR: u32 = 0x02;
pub const OMPTARGET_ENTRY_DTOR: u32 = 0x04;
pub const OMPTARGET_ENTRY_INDIRECT: u32 = 0x08;
pub const OMPTARGET_ENTRY_REQUIRES: u32 = 0x10;
pub const OMPTARGET_ENTRY_VTABLE: u32 = 0x20;

pub const OMPTARGET_REQUIRES_NONE: u32 = 0x01;
pub const OMPTARGET_REQUIRES_REVERSE_OFFLOAD: u32 = 0x02;
pub const OMPTARGET_REQUIRES_UNIFIED_ADDRESS: u32 = 0x04;
pub const OMPTARGET_REQUIRES_UNIFIED_SHARED_MEMORY: u32 = 0x08;
pub const OMPTARGET_REQUIRES_DYNAMIC_ALLOCATORS: u32 = 0x10;

/// The device code for one architecture: an ELF file, PTX text, or LLVM's offload container around one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceImage {
    pub image_start: *const c_void,
    pub image_end: *const c_void,
    /// Entries of either layout.
    pub entries_begin: *const c_void,
    pub entries_end: *const c_void,
}
assert_layout!(DeviceImage, 32, 8, { image_start: 0, image_end: 8, entries_begin: 16, entries_end: 24 });

/// All the device code of one executable or shared library.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BinaryDescriptor {
    pub num_device_images: i32,
    pub device_images: *const DeviceImage,
    /// Entries of either layout.
    pub host_entries_begin: *const c_void,
    pub host_entries_end: *const c_void,
}
assert_layout!(BinaryDescriptor, 32, 8, {
    num_device_images: 0, device_images: 8, host_entries_begin: 16, host_entries_end: 24,
});

/// A range of offload entries.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TargetTable {
    pub entries_begin: *const c_void,
    pub entries_end: *const c_void,
}
assert_layout!(TargetTable, 16, 8, { entries_begin: 0, entries_end: 8 });

/// A back end's handle to a loaded image.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceBinary {
    pub handle: usize,
}
assert_layout!(DeviceBinary, 8, 8, { handle: 0 });
