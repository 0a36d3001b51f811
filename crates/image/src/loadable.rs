//! Checks what the dynamic loader trusts in a CPU image, since it answers damage with a crash.
//!
//! An ELF file describes itself twice: by sections, and by segments with a dynamic table. Damage to either makes them
//! disagree. Damage to code or data cannot be told from a different program.

use super::elf::{Header, make_corruption_error};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Rela, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, elf};
use offramp_base::error::Result;
use std::ops::Range;

type Section = elf::SectionHeader64<LE>;

/// The dynamic entries that locate a table: the address, the size if there is one, and the type of its section.
const TABLES: [(elf::DynamicTag, Option<elf::DynamicTag>, elf::SectionType); 11] = [
    (elf::DT_STRTAB, Some(elf::DT_STRSZ), elf::SHT_STRTAB),
    (elf::DT_SYMTAB, None, elf::SHT_DYNSYM),
    (elf::DT_HASH, None, elf::SHT_HASH),
    (elf::DT_GNU_HASH, None, elf::SHT_GNU_HASH),
    (elf::DT_VERSYM, None, elf::SHT_GNU_VERSYM),
    (elf::DT_VERNEED, None, elf::SHT_GNU_VERNEED),
    (elf::DT_VERDEF, None, elf::SHT_GNU_VERDEF),
    (elf::DT_RELA, Some(elf::DT_RELASZ), elf::SHT_RELA),
    (elf::DT_JMPREL, Some(elf::DT_PLTRELSZ), elf::SHT_RELA),
    (elf::DT_INIT_ARRAY, Some(elf::DT_INIT_ARRAYSZ), elf::SHT_INIT_ARRAY),
    (elf::DT_FINI_ARRAY, Some(elf::DT_FINI_ARRAYSZ), elf::SHT_FINI_ARRAY),
];

struct Object<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a, Header>,
}

/// What the dynamic table says of the relocations.
struct RelocationInfo {
    /// The loader takes this many of the first for relative ones, without looking.
    relative_count: u64,
    has_text_relocations: bool,
}

fn make_range(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len)
}

fn is_within(inner: &Range<u64>, outer: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn get_address_range(section: &Section) -> Range<u64> {
    make_range(section.sh_addr(LE), section.sh_size(LE))
}

fn require_valid(is_valid: bool, description: &str) -> Result<()> {
    if is_valid { Ok(()) } else { Err(make_corruption_error(format_args!("its {description} are damaged"))) }
}

pub fn check_shared_object(bytes: &[u8]) -> Result<()> {
    let header = Header::parse(bytes).map_err(make_corruption_error)?;
    let object = Object { bytes, sections: header.sections(LE, bytes).map_err(make_corruption_error)? };
    object.check_segments(header.program_headers(LE, bytes).map_err(make_corruption_error)?)?;
    let relocation_info = object.check_dynamic_table()?;
    let symbol_count = object.check_symbols()?;
    object.check_relocations(symbol_count, relocation_info)
}

/// `bytes` must have passed [`check_shared_object`].
pub fn copy_without_constructors(bytes: &[u8]) -> Result<(Vec<u8>, Range<usize>)> {
    let sections = Header::parse(bytes).and_then(|header| header.sections(LE, bytes)).map_err(make_corruption_error)?;
    let table = sections.dynamic_table(LE, bytes).map_err(make_corruption_error)?;
    let entries = || table.dynamics().iter().take_while(|entry| entry.tag(LE) != elf::DT_NULL);
    let find_entry = |tag| entries().filter(|entry| entry.tag(LE) == tag).last();
    let (mut copy, mut addresses) = (bytes.to_vec(), 0..0);
    if let Some((start, size)) = find_entry(elf::DT_INIT_ARRAY).zip(find_entry(elf::DT_INIT_ARRAYSZ)) {
        addresses = start.val(LE) as usize..start.val(LE).saturating_add(size.val(LE)) as usize;
        let offset = &raw const size.d_val as usize - bytes.as_ptr() as usize;
        copy[offset..][..size_of::<u64>()].fill(0);
    }
    Ok((copy, addresses))
}

impl Object<'_> {
    /// The sections that take addresses in the loaded image.
    fn iter_loaded_sections(&self) -> impl Iterator<Item = &Section> {
        let is_thread_local_zeroes =
            |s: &Section| s.sh_flags(LE).contains(elf::SHF_TLS) && s.sh_type(LE) == elf::SHT_NOBITS;
        let loaded = self.sections.iter().filter(|s| s.sh_flags(LE).contains(elf::SHF_ALLOC) && s.sh_size(LE) > 0);
        loaded.filter(move |section| !is_thread_local_zeroes(section))
    }

    fn get_end_address(&self) -> u64 {
        self.iter_loaded_sections().map(|section| get_address_range(section).end).max().unwrap_or(0)
    }

    fn has_section_at(&self, flags: elf::SectionFlags, address: u64) -> bool {
        self.iter_loaded_sections()
            .any(|section| section.sh_flags(LE).contains(flags) && get_address_range(section).contains(&address))
    }

    fn check_segments(&self, segments: &[elf::ProgramHeader64<LE>]) -> Result<()> {
        let memory = |segment: &elf::ProgramHeader64<LE>| make_range(segment.p_vaddr(LE), segment.p_memsz(LE));
        let loads: Vec<_> = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD).collect();
        let is_mapped = |section: &Section| {
            let (range, flags) = (get_address_range(section), section.sh_flags(LE));
            loads.iter().find(|load| is_within(&range, &memory(load))).is_some_and(|load| {
                let in_file = make_range(load.p_vaddr(LE), load.p_filesz(LE));
                let allows = |flag, access| !flags.contains(flag) || load.p_flags(LE).contains(access);
                let has_bytes = is_within(&range, &in_file)
                    && section.sh_offset(LE).wrapping_sub(load.p_offset(LE)) == range.start - in_file.start;
                (has_bytes || (section.sh_type(LE) == elf::SHT_NOBITS && range.start >= in_file.end))
                    && allows(elf::SHF_ALLOC, elf::PF_R)
                    && allows(elf::SHF_WRITE, elf::PF_W)
                    && allows(elf::SHF_EXECINSTR, elf::PF_X)
            })
        };
        let is_valid = |segment: &elf::ProgramHeader64<LE>| {
            let (range, kind) = (memory(segment), segment.p_type(LE));
            let load = loads.iter().find(|load| memory(load).contains(&range.start));
            match kind {
                elf::PT_LOAD => segment.p_filesz(LE) <= segment.p_memsz(LE),
                elf::PT_DYNAMIC => self
                    .iter_loaded_sections()
                    .any(|s| s.sh_type(LE) == elf::SHT_DYNAMIC && s.sh_addr(LE) == range.start),
                // Linkers round its end up to a page.
                elf::PT_GNU_RELRO => load.is_some_and(|load| {
                    load.p_flags(LE).contains(elf::PF_W)
                        && range.end.saturating_sub(memory(load).end) < load.p_align(LE)
                }),
                elf::PT_PHDR | elf::PT_NOTE | elf::PT_GNU_PROPERTY | elf::PT_GNU_EH_FRAME => {
                    range.is_empty() || load.is_some_and(|load| is_within(&range, &memory(load)))
                }
                elf::PT_TLS => segment.p_filesz(LE) == 0 || load.is_some(),
                _ => true,
            }
        };
        let is_ascending = loads.is_sorted_by(|a, b| memory(a).end <= memory(b).start);
        require_valid(
            is_ascending && self.iter_loaded_sections().all(is_mapped) && segments.iter().all(is_valid),
            "segments",
        )
    }

    fn check_dynamic_table(&self) -> Result<RelocationInfo> {
        let table = self.sections.dynamic_table(LE, self.bytes).map_err(make_corruption_error)?;
        let entries: Vec<_> = table.dynamics().iter().take_while(|entry| entry.tag(LE) != elf::DT_NULL).collect();
        let value = |tag| entries.iter().rfind(|entry| entry.tag(LE) == tag).map(|entry| entry.val(LE));
        let table_locations = TABLES.map(|(address, size, kind)| Some((value(address)?, size.map(value), kind)));
        let is_at = |&(address, size, kind): &(u64, Option<Option<u64>>, _), section: &Section| {
            (section.sh_addr(LE), section.sh_type(LE)) == (address, kind)
                && size.is_none_or(|size| size == Some(section.sh_size(LE)))
        };
        let is_table = |section: &&Section| TABLES.iter().any(|&(_, _, kind)| section.sh_type(LE) == kind);
        let is_consistent = self
            .iter_loaded_sections()
            .filter(is_table)
            .all(|section| table_locations.iter().flatten().any(|p| is_at(p, section)))
            && table_locations
                .iter()
                .flatten()
                .all(|p| p.1 == Some(Some(0)) || self.iter_loaded_sections().any(|section| is_at(p, section)));
        let is_valid = |entry: &&elf::Dyn64<LE>| match entry.tag(LE) {
            elf::DT_INIT | elf::DT_FINI => self.has_section_at(elf::SHF_EXECINSTR, entry.val(LE)),
            elf::DT_PLTREL => entry.val(LE) == elf::DT_RELA.0 as u64 && value(elf::DT_JMPREL).is_some(),
            _ => !entry.is_string(LE) || entry.string(LE, *table.strings()).is_ok(),
        };
        let is_complete = entries.len() < table.dynamics().len()
            && value(elf::DT_RELA).is_none_or(|_| value(elf::DT_RELAENT) == Some(size_of::<elf::Rela64<LE>>() as u64))
            && value(elf::DT_JMPREL).is_none_or(|_| value(elf::DT_PLTREL).is_some());
        require_valid(is_consistent && is_complete && entries.iter().all(is_valid), "dynamic entries")?;
        Ok(RelocationInfo {
            relative_count: value(elf::DT_RELACOUNT).unwrap_or(0),
            has_text_relocations: value(elf::DT_TEXTREL).is_some(),
        })
    }

    /// Returns how many there are.
    fn check_symbols(&self) -> Result<usize> {
        let symbols = self.sections.symbols(LE, self.bytes, elf::SHT_DYNSYM).map_err(make_corruption_error)?;
        let versions = self.sections.versions(LE, self.bytes).map_err(make_corruption_error)?.unwrap_or_default();
        let end = self.get_end_address();
        let is_valid = |(index, symbol): (_, &elf::Sym64<LE>)| {
            let is_mapped = match symbol.st_type() {
                _ if symbol.is_undefined(LE) => {
                    symbol.st_bind() != elf::STB_LOCAL
                        && matches!(symbol.st_visibility(), elf::STV_DEFAULT | elf::STV_PROTECTED)
                }
                _ if symbol.is_absolute(LE) => true,
                elf::STT_FUNC | elf::STT_GNU_IFUNC => self.has_section_at(elf::SHF_EXECINSTR, symbol.st_value(LE)),
                elf::STT_OBJECT => make_range(symbol.st_value(LE), symbol.st_size(LE)).end <= end,
                _ => true,
            };
            is_mapped && versions.version(versions.version_index(LE, index).index()).is_ok()
        };
        require_valid(symbols.enumerate().skip(1).all(is_valid), "symbols")?;

        for section in self.iter_loaded_sections().filter(|section| section.sh_type(LE) == elf::SHT_GNU_HASH) {
            let words: &[object::U32<LE>] = section.data_as_array(LE, self.bytes).map_err(make_corruption_error)?;
            let word = |index: usize| words.get(index).map_or(0, |word| word.get(LE) as usize);
            let (first_hashed, filter_len) = (word(1), word(2));
            let mut buckets = 4 + 2 * filter_len..4 + 2 * filter_len + word(0);
            let fits = filter_len.is_power_of_two() && !buckets.is_empty() && buckets.end <= words.len();
            let starts_chain = |symbol| symbol == 0 || (first_hashed..symbols.len()).contains(&symbol);
            require_valid(fits && buckets.all(|bucket| starts_chain(word(bucket))), "hash tables")?;
        }
        Ok(symbols.len())
    }

    fn check_relocations(&self, symbol_count: usize, relocation_info: RelocationInfo) -> Result<()> {
        let (end, RelocationInfo { mut relative_count, has_text_relocations: patches_code }) =
            (self.get_end_address(), relocation_info);
        let is_writable = |section: &&Section| patches_code || section.sh_flags(LE).contains(elf::SHF_WRITE);
        let writable: Vec<_> = self.iter_loaded_sections().filter(is_writable).map(get_address_range).collect();
        for section in self.iter_loaded_sections() {
            for entry in section
                .rela(LE, self.bytes)
                .map_err(make_corruption_error)?
                .into_iter()
                .flat_map(|(entries, _)| entries)
            {
                let (kind, target) = (entry.r_type(LE, false), make_range(entry.r_offset(LE), 8));
                let has_value = match kind {
                    // A pointer may lie outside its object, as the base of an array with a lower bound does.
                    elf::R_X86_64_RELATIVE => entry.r_addend(LE).unsigned_abs() <= end.max(1 << 32),
                    _ if relative_count > 0 => false,
                    elf::R_X86_64_IRELATIVE => self.has_section_at(elf::SHF_EXECINSTR, entry.r_addend(LE) as u64),
                    _ => (entry.r_sym(LE, false) as usize) < symbol_count,
                };
                let has_target = kind == elf::R_X86_64_NONE || writable.iter().any(|range| is_within(&target, range));
                require_valid(has_value && has_target, "relocations")?;
                relative_count = relative_count.saturating_sub(1);
            }
        }
        require_valid(relative_count == 0, "relocations")
    }
}
