//! Reads the kernels and variables of an ELF or PTX image.

use super::elf::iter_cubin_records;
use super::symbols::{ImageSymbols, Parameter};
use super::{Architecture, Image, ptx};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, elf};
use rustc_hash::FxHashMap;

/// In a cubin symbol's `st_other`.
const CUBIN_KERNEL: u8 = 0x10;
const PARAMETER_RECORD: u8 = 0x17;
/// Used once a kernel's parameters exceed 4 KiB.
const LARGE_PARAMETER_RECORD: u8 = 0x45;

impl ImageSymbols {
    /// Leaves out whatever is malformed, so that looking it up fails.
    pub(super) fn from_image(image: &Image) -> Self {
        let mut symbols = Self::default();
        match &image.elf {
            None => ptx::read_declarations(image.bytes, &mut symbols),
            Some(elf) => {
                elf.iter_amd_kernels().for_each(|(name, parameters)| symbols.add_kernel(name, Some(parameters)));
                symbols.read_elf_symbols(image);
            }
        }
        symbols
    }

    fn read_elf_symbols(&mut self, image: &Image) -> Option<()> {
        let (bytes, on_cpu) = (image.bytes, image.architecture == Architecture::X86_64);
        let is_cubin = matches!(image.architecture, Architecture::Cubin(_));
        let sections = elf::FileHeader64::<LE>::parse(bytes).ok()?.sections(LE, bytes).ok()?;
        let named = sections.iter().filter_map(|section| Some((sections.section_name(LE, section).ok()?, section)));
        let descriptions: FxHashMap<_, _> =
            named.filter_map(|(name, section)| Some((name.strip_prefix(b".nv.info.")?, section))).collect();
        let table = sections.symbols(LE, bytes, if is_cubin { elf::SHT_SYMTAB } else { elf::SHT_DYNSYM }).ok()?;
        for (index, symbol) in table.enumerate() {
            let Ok(Some(section)) = table.symbol_section(LE, symbol, index) else { continue };
            let (name, section) = (table.symbol_name(LE, symbol).ok()?, sections.section(section).ok()?);
            let section_name = sections.section_name(LE, section).ok()?;
            let size = symbol.st_size(LE) as usize;
            if symbol.st_type() == elf::STT_FUNC {
                if on_cpu {
                    self.add_kernel(name, None);
                } else if is_cubin && symbol.st_other().0 & CUBIN_KERNEL != 0 {
                    let records = descriptions.get(name).and_then(|section| section.data(LE, bytes).ok());
                    self.add_kernel(name, Some(parse_cubin_parameters(records.unwrap_or_default())));
                }
            } else if is_cubin {
                if section_name.starts_with(b".nv.global") || section_name == b".nv.constant3" {
                    self.add_variable(name, size, false);
                }
            } else if symbol.st_type() == elf::STT_OBJECT {
                self.add_variable(
                    name,
                    size,
                    on_cpu && (section_name.ends_with(b"rodata") || section_name.ends_with(b".rel.ro")),
                );
            }
        }
        Some(())
    }
}

fn parse_cubin_parameters(records: &[u8]) -> Vec<Parameter> {
    let mut parameters = Vec::new();
    for (attribute, _, body) in iter_cubin_records(records) {
        let len = body.len();
        // Four bytes of index, then 16-bit fields: the ordinal, the offset, and two that hold the size.
        let field = |offset: usize| usize::from(u16::from_le_bytes([body[offset], body[offset + 1]]));
        match attribute {
            PARAMETER_RECORD if len >= 12 => parameters.push(Parameter { offset: field(6), size: field(10) >> 2 }),
            LARGE_PARAMETER_RECORD if len >= 12 => parameters.push(Parameter { offset: field(6), size: field(8) }),
            _ => {}
        }
    }
    parameters.sort_unstable_by_key(|parameter| parameter.offset);
    parameters
}
