//! Reads the device code and the offload entries out of an executable or shared library, without running it.

use crate::abi::{EntryKind, EntryTable, OffloadEntry, ShortOffloadEntry};
use crate::error::Result;
use crate::image::Image;
use crate::source::SourceFields;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectKind, ObjectSection};
use offramp_formats::kernel::parse_region_symbol;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;

type Elf = ElfFile64<'static, LittleEndian>;

const CODE_LOADING_FUNCTIONS: [&str; 5] = ["dlopen", "offramp_module_load", "execv", "execl", "posix_spawn"];

#[derive(Default)]
pub struct HostFile {
    pub containers: Vec<&'static [u8]>,
    pub compilers: Vec<String>,
    pub linked_runtime: Option<String>,
    pub entry_bytes: Option<usize>,
    pub requirements: u32,
    pub loads_code: bool,
    entries: Vec<(EntryKind, String)>,
    read_only_data: &'static [u8],
}

impl HostFile {
    pub fn read_file(path: &Path) -> Result<Self> {
        let bytes = map_elf(path).map_err(|cause| error!("{cause}"))?;
        let elf = Elf::parse(bytes).map_err(|cause| error!("it is truncated, corrupt or not 64-bit: {cause}"))?;
        if elf.kind() == ObjectKind::Relocatable {
            bail!("it is an object file; link it first");
        }
        let section = |name| elf.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
        let strings = |name| section(name).split(|&byte| byte == 0).map(String::from_utf8_lossy);
        let mut file = Self { containers: split_containers(section(".llvm.offloading"))?, ..Self::default() };
        file.compilers = strings(".comment").filter_map(|comment| parse_compiler(&comment)).collect();
        file.linked_runtime = strings(".dynstr").find(|name| name.starts_with("libomptarget.so")).map(String::from);

        file.loads_code =
            strings(".dynstr").any(|name| CODE_LOADING_FUNCTIONS.iter().any(|function| name.starts_with(function)));
        file.read_only_data = section(".rodata");

        if let Some(table) = read_entry_table(&elf)? {
            let width = if table.has_short_layout { size_of::<ShortOffloadEntry>() } else { size_of::<OffloadEntry>() };
            file.entry_bytes = Some(width);
            file.requirements = table.requirements.iter().fold(0, |all, bits| all | bits);
            file.entries =
                table.entries.iter().map(|entry| (entry.kind, read_string_at(&elf, entry.name.0 as u64))).collect();
        }
        Ok(file)
    }

    /// A kernel's symbol has its function and line. The compiler's location string with the same two has its file.
    pub fn locate_kernels(&self) -> BTreeMap<String, String> {
        let strings = self.read_only_data.split(|&byte| byte == 0).filter(|bytes| bytes.ends_with(b";;"));
        let mut by_line = BTreeMap::<_, Vec<_>>::new();
        for fields in strings.filter_map(|bytes| {
            SourceFields::parse_location(str::from_utf8(&bytes[bytes.iter().position(|&byte| byte == b';')?..]).ok()?)
        }) {
            by_line.entry(fields.line).or_default().push(fields);
        }
        let locate = |symbol: String| {
            let (function, line) = parse_region_symbol(&symbol)?;
            // A location string has no template arguments.
            let fields = by_line
                .get(&line)?
                .iter()
                .find(|fields| function.split('<').next() == fields.name.split('<').next())?;
            Some((symbol, format!("{}:{line}", fields.file)))
        };
        self.list_names(EntryKind::Kernel).into_iter().filter_map(locate).collect()
    }

    pub fn list_names(&self, entry_kind: EntryKind) -> Vec<String> {
        self.entries.iter().filter(|(kind, _)| *kind == entry_kind).map(|(_, name)| name.clone()).collect()
    }
}

/// Maps the file for the process lifetime. A library can have gigabytes, of which little is read.
fn map_elf(path: &Path) -> std::io::Result<&'static [u8]> {
    let mut magic = [0; 4];
    if !path.metadata()?.is_file() || File::open(path)?.read(&mut magic)? < 4 || magic != *b"\x7fELF" {
        return Err(std::io::Error::other("it is not an ELF executable or library"));
    }
    // SAFETY: as with the loader's own mappings, the file must not be rewritten while it is in use.
    let mapping = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
    Ok(Box::leak(Box::new(mapping)))
}

/// The section holds containers end to end. Each ends with its last image, and zeros pad it.
fn split_containers(mut section: &'static [u8]) -> Result<Vec<&'static [u8]>> {
    let mut containers = Vec::new();
    while let Some(start) = section.iter().position(|&byte| byte != 0) {
        section = &section[start..];
        let ends = Image::parse_all(section)?.into_iter().map(|image| image.bytes.as_ptr_range().end as usize);
        let Some(end) = ends.max() else { break };
        containers.push(section);
        section = &section[(end - section.as_ptr() as usize).max(1)..];
    }
    Ok(containers)
}

/// Turns `Debian clang version 22.1.8 (1)` into `clang 22.1.8`.
fn parse_compiler(comment: &str) -> Option<String> {
    let (before, after) = comment.split_once(" version ")?;
    let name = before.rsplit(' ').next().filter(|name| name.contains("lang"))?;
    Some(format!("{name} {}", after.split(' ').next()?))
}

/// The table as it would be in memory if the file were loaded at address 0.
fn read_entry_table(elf: &Elf) -> Result<Option<EntryTable>> {
    let section = ["llvm_offload_entries", "omp_offloading_entries"].iter().find_map(|name| elf.section_by_name(name));
    let Some(section) = section.filter(|section| section.size() > 0) else { return Ok(None) };
    let mut bytes = section.data().unwrap_or_default().to_vec();
    for (address, relocation) in elf.dynamic_relocations().into_iter().flatten() {
        let offset = address.wrapping_sub(section.address()) as usize;
        if let Some(word) = bytes.get_mut(offset..).and_then(|rest| rest.first_chunk_mut())
            && !relocation.has_implicit_addend()
        {
            // The address of a symbol that may come from elsewhere only has to be non-null.
            *word = relocation.addend().max(1).to_le_bytes();
        }
    }
    EntryTable::from_bytes(&bytes).map(Some)
}

fn read_string_at(elf: &Elf, address: u64) -> String {
    let loaded = elf.sections().filter(|section| section.address() != 0);
    let mut tails =
        loaded.filter_map(|section| section.data().ok()?.get(address.checked_sub(section.address())? as usize..));
    let text = tails.find_map(|tail| CStr::from_bytes_until_nul(tail).ok());
    text.map_or_else(|| "unknown".into(), |text| text.to_string_lossy().into())
}
