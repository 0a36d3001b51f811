//! The loaded executables and libraries, and their ELF files.

use crate::address::{HostAddr, HostRange};
use crate::os::loader::{LoadedObject, find_in_objects, find_object_extent, find_object_path};
use gimli::{Dwarf, EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, Endianness, Object, ObjectSection};
use std::fs::File;
use std::sync::LazyLock;

pub type DwarfReader<'a> = EndianSlice<'a, LittleEndian>;

/// Maps, for the process lifetime, the file of the object that contains `address`.
pub fn map_object_file(address: usize) -> Option<&'static [u8]> {
    let file = File::open(find_object_path(address)?).ok()?;
    // SAFETY: the process is executing this file, so it already depends on the file staying unchanged.
    Some(Box::leak(Box::new(unsafe { memmap2::Mmap::map(&file) }.ok()?)))
}

/// A compressed section is treated as absent.
pub fn load_dwarf(file: &[u8]) -> Option<Dwarf<DwarfReader<'_>>> {
    let elf = ElfFile64::<Endianness>::parse(file).ok()?;
    let load_section = |id: gimli::SectionId| {
        let contents = elf.section_by_name(id.name()).and_then(|section| section.compressed_data().ok());
        let contents = contents.filter(|contents| contents.format == CompressionFormat::None);
        Ok::<_, ()>(EndianSlice::new(contents.map_or(&[], |contents| contents.data), LittleEndian))
    };
    Dwarf::load(load_section).ok()
}

pub struct ObjectInfo {
    pub load_bias: usize,
    pub is_image: bool,
    pub is_this_library: bool,
}

/// The CPU device loads its images from a directory of its own, or from anonymous files.
pub fn is_image(object: &LoadedObject) -> bool {
    let path = object.path.to_string_lossy();
    path.starts_with("/proc/") || path.contains("/offramp-images-")
}

pub fn find_object(address: usize) -> Option<ObjectInfo> {
    let is_this_library = is_in_this_library(address);
    find_in_objects(|object| {
        let info = ObjectInfo { load_bias: object.load_bias, is_image: is_image(object), is_this_library };
        contains_address(object.get_extent(), address).then_some(info)
    })
}

fn contains_address(extent: HostRange, address: usize) -> bool {
    extent.contains(HostRange::new(HostAddr(address), 0))
}

/// This library and libc, and whether `malloc_usable_size` comes from the same allocator as `free`.
static LIBRARIES: LazyLock<(HostRange, HostRange, bool)> = LazyLock::new(|| {
    let find_extent = |function: *const ()| find_object_extent(function as usize).unwrap_or_default();
    let has_usable_size = find_extent(libc::free as _) == find_extent(libc::malloc_usable_size as _);
    (find_extent(find_object as _), find_extent(libc::getauxval as _), has_usable_size)
});

/// Its first call also prepares [`is_in_this_library`] and [`is_in_libc`] for use in a signal handler.
pub fn has_usable_size() -> bool {
    LIBRARIES.2
}

pub fn is_in_this_library(address: usize) -> bool {
    contains_address(LIBRARIES.0, address)
}

pub fn is_in_libc(address: usize) -> bool {
    contains_address(LIBRARIES.1, address)
}
