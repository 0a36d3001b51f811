//! The parts of an ELF image that loading and launching need. Parsing checks the bounds of every part.

use super::Parameter;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, elf};
use offramp_base::error::{Error, Result};
use rustc_hash::FxHashMap;

pub(super) type Header = elf::FileHeader64<LE>;

const NT_AMDGPU_METADATA: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    Object,
}

/// A symbol that the image defines.
#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub kind: SymbolKind,
    pub value: usize,
    pub size: usize,
    /// The initial bytes, unless they are zeros that the file leaves out.
    pub contents: Option<&'a [u8]>,
}

/// A symbol that the image leaves to the dynamic loader.
pub struct Import<'a> {
    pub name: &'a [u8],
}

pub struct Elf<'a> {
    pub machine: u16,
    pub flags: u32,
    pub abi_version: u8,
    pub clang_major: Option<u32>,
    pub imports: Vec<Import<'a>>,
    pub(super) amd_metadata: Option<rmpv::Value>,
    /// The bytes of the note that `amd_metadata` was decoded from.
    pub amd_metadata_bytes: &'a [u8],
    cuda_compatibility: &'a [u8],
    symbols: FxHashMap<&'a [u8], Symbol<'a>>,
}

pub(super) fn make_corruption_error(cause: impl std::fmt::Display) -> Error {
    error!("the ELF image is truncated or corrupt: {cause}")
}

impl<'a> Elf<'a> {
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        let header =
            Header::parse(bytes).and_then(|header| header.endian().map(|_| header)).map_err(make_corruption_error)?;
        for segment in header.program_headers(LE, bytes).map_err(make_corruption_error)? {
            segment.data(LE, bytes).map_err(|_| make_corruption_error("a segment lies past its end"))?;
        }
        let mut image = Elf {
            machine: header.e_machine(LE).0,
            flags: header.e_flags(LE).0,
            abi_version: header.e_ident.abi_version,
            clang_major: None,
            imports: Vec::new(),
            amd_metadata: None,
            amd_metadata_bytes: &[],
            cuda_compatibility: &[],
            symbols: FxHashMap::default(),
        };
        image.read_sections(header, bytes).map_err(make_corruption_error)?;
        Ok(image)
    }

    fn read_sections(&mut self, header: &Header, bytes: &'a [u8]) -> object::Result<()> {
        let sections = header.sections(LE, bytes)?;
        for section in sections.iter() {
            // NVIDIA's sections for shared memory and zeroed globals have types of their own and no bytes.
            if section.sh_type(LE).0 < elf::SHT_LOPROC {
                section.data(LE, bytes)?;
            }
            for note in section.notes(LE, bytes).ok().flatten().into_iter().flatten().flatten() {
                if note.name() == b"AMDGPU" && note.n_type(LE).0 == NT_AMDGPU_METADATA {
                    self.amd_metadata = rmpv::decode::read_value_with_max_depth(&mut note.desc(), 32).ok();
                    self.amd_metadata_bytes = note.desc();
                }
            }
        }
        if let Some((_, comment)) = sections.section_by_name(LE, b".comment") {
            self.clang_major = parse_clang_major(comment.data(LE, bytes)?);
        }
        if let Some((_, section)) = sections.section_by_name(LE, b".nv.compat") {
            self.cuda_compatibility = section.data(LE, bytes)?;
        }

        let dynamic = sections.symbols(LE, bytes, elf::SHT_DYNSYM)?;
        let table = if dynamic.is_empty() { sections.symbols(LE, bytes, elf::SHT_SYMTAB)? } else { dynamic };
        self.symbols.reserve(table.len());
        for (index, symbol) in table.enumerate().skip(1) {
            let name = table.symbol_name(LE, symbol)?;
            let Some(section) = table.symbol_section(LE, symbol, index)? else {
                if symbol.is_undefined(LE) {
                    self.imports.push(Import { name });
                }
                continue;
            };
            let (value, size) = (symbol.st_value(LE), symbol.st_size(LE));
            let section = sections.section(section)?;
            // A cubin's values are offsets in sections whose address is zero, so this holds for it too.
            let start = value.wrapping_sub(section.sh_addr(LE)) as usize;
            let contents = section.data(LE, bytes).ok().and_then(|data| data.get(start..)?.get(..size as usize));
            let kind = if symbol.st_type() == elf::STT_FUNC { SymbolKind::Function } else { SymbolKind::Object };
            self.symbols.insert(name, Symbol { kind, value: value as usize, size: size as usize, contents });
        }
        Ok(())
    }

    pub fn find_symbol(&self, name: &[u8]) -> Option<&Symbol<'a>> {
        self.symbols.get(name)
    }

    pub fn iter_symbols(&self) -> impl Iterator<Item = (&'a [u8], &Symbol<'a>)> {
        self.symbols.iter().map(|(name, symbol)| (*name, symbol))
    }

    /// Some AMD GPUs run wavefronts of either width, and the metadata says which the image was compiled for.
    pub fn get_amd_wavefront_size(&self) -> Option<u32> {
        self.iter_amd_kernel_metadata().next()?[".wavefront_size"].as_u64()?.try_into().ok()
    }

    /// Whether the stack size of some kernel is not known at compile time, as with recursion or indirect calls.
    pub fn uses_amd_dynamic_stack(&self) -> bool {
        self.iter_amd_kernel_metadata().any(|kernel| kernel[".uses_dynamic_stack"].as_bool() == Some(true))
    }

    /// The attribute and the value of each record in a cubin's `.nv.compat`.
    pub(super) fn iter_cuda_compatibility_records(&self) -> impl Iterator<Item = (u8, u16)> {
        iter_cubin_records(self.cuda_compatibility).map(|(attribute, value, _)| (attribute, value))
    }

    pub(super) fn iter_amd_kernels(&self) -> impl Iterator<Item = (&[u8], Vec<Parameter>)> {
        self.iter_amd_kernel_metadata()
            .filter_map(|kernel| Some((kernel[".name"].as_slice()?, iter_amd_parameters(kernel).collect())))
    }

    fn iter_amd_kernel_metadata(&self) -> impl Iterator<Item = &rmpv::Value> {
        self.amd_metadata.iter().filter_map(|metadata| metadata["amdhsa.kernels"].as_array()).flatten()
    }
}

/// The attribute, the value and the body of each record in one of a cubin's `.nv.info` or `.nv.compat` sections.
pub(super) fn iter_cubin_records(mut records: &[u8]) -> impl Iterator<Item = (u8, u16, &[u8])> {
    /// The format whose value is the length of a body.
    const SIZED_RECORD: u8 = 4;
    std::iter::from_fn(move || {
        let (&[format, attribute, low, high], rest) = records.split_first_chunk()?;
        let (value, body);
        value = u16::from_le_bytes([low, high]);
        (body, records) = rest.split_at_checked(if format == SIZED_RECORD { value.into() } else { 0 })?;
        Some((attribute, value, body))
    })
}

/// The value of a function in the `.symtab` of an executable or library, which also lists those that it does not export.
pub fn find_static_function(bytes: &[u8], name: &[u8]) -> Option<usize> {
    let table = Header::parse(bytes).ok()?.sections(LE, bytes).ok()?.symbols(LE, bytes, elf::SHT_SYMTAB).ok()?;
    let is_match = |symbol: &&elf::Sym64<LE>| !symbol.is_undefined(LE) && table.symbol_name(LE, symbol) == Ok(name);
    table.iter().find(is_match).map(|symbol| symbol.st_value(LE) as usize)
}

/// The explicit ones, after which HIP adds the hidden ones.
fn iter_amd_parameters(kernel: &rmpv::Value) -> impl Iterator<Item = Parameter> {
    let parameters = kernel[".args"].as_array().into_iter().flatten();
    let explicit = parameters.filter(|p| !p[".value_kind"].as_str().is_some_and(|kind| kind.starts_with("hidden")));
    explicit.filter_map(|p| {
        Some(Parameter { offset: p[".offset"].as_u64()? as usize, size: p[".size"].as_u64()? as usize })
    })
}

/// The newest `clang version N.` among a `.comment` section's strings.
fn parse_clang_major(comment: &[u8]) -> Option<u32> {
    let text = String::from_utf8_lossy(comment);
    text.split("clang version ").skip(1).filter_map(|version| version.split('.').next()?.parse().ok()).max()
}
