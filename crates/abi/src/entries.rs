//! Decodes an entry table of either layout.

use super::registration::*;
use offramp_base::address::{ADDRESS_LIMIT, HostAddr};
use offramp_base::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Kernel,
    Variable,
    /// Kernels without arguments, by which clang 16 and 17 construct and destroy globals.
    Constructor,
    Destructor,
    /// A function that may be called through its host address. The symbol holds its device address.
    Indirect,
    /// A host vtable. The symbol holds the address of the device's.
    Vtable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: EntryKind,
    pub address: HostAddr,
    pub size: usize,
    /// Where the symbol's name is, as a C string.
    pub name: HostAddr,
}

#[derive(Debug, Default)]
pub struct EntryTable {
    pub entries: Vec<Entry>,
    /// The `requires` clauses of each translation unit.
    pub requirements: Vec<u32>,
    pub has_short_layout: bool,
}

impl EntryTable {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        // A long entry starts with a zero word, but so does a short `requires` entry, which has no address.
        let short_layout = read_entry::<ShortOffloadEntry>(bytes).is_some_and(|first| {
            !first.address.is_null() || (first.size == 0 && first.flags == OMPTARGET_ENTRY_REQUIRES && first.data < 256)
        });
        let width = if short_layout { size_of::<ShortOffloadEntry>() } else { size_of::<OffloadEntry>() };
        if !bytes.len().is_multiple_of(width) {
            bail!("the entry table's {} bytes are not a whole number of {width}-byte entries", bytes.len());
        }
        let mut table = EntryTable { has_short_layout: short_layout, ..Default::default() };
        for (index, bytes) in bytes.chunks_exact(width).enumerate() {
            let entry = if short_layout { read_entry(bytes).map(convert_short_entry) } else { read_entry(bytes) };
            table
                .add_entry(entry.expect("a whole entry"))
                .map_err(|error| error.add_context(format_args!("entry {index}")))?;
        }
        Ok(table)
    }

    fn add_entry(&mut self, entry: OffloadEntry) -> Result<()> {
        if entry.version != 1 {
            bail!("version {} is not known: version 1 is", entry.version);
        }
        if entry.kind != OMPTARGET_ENTRY_KIND_OPENMP {
            return Ok(());
        }
        let has = |flag| entry.flags & flag != 0;
        let kind = match entry.size {
            _ if has(OMPTARGET_ENTRY_REQUIRES) => {
                self.requirements.push(entry.data as u32);
                return Ok(());
            }
            0 if has(OMPTARGET_ENTRY_CTOR) => EntryKind::Constructor,
            0 if has(OMPTARGET_ENTRY_DTOR) => EntryKind::Destructor,
            0 => EntryKind::Kernel,
            _ if has(OMPTARGET_ENTRY_VTABLE) => EntryKind::Vtable,
            _ if has(OMPTARGET_ENTRY_INDIRECT) => EntryKind::Indirect,
            _ => EntryKind::Variable,
        };
        if entry.address.is_null() || entry.name.is_null() {
            bail!("the address or the name is null: address {:p}, name {:p}", entry.address, entry.name);
        }
        if (entry.address as u64).saturating_add(entry.size) >= ADDRESS_LIMIT as u64 {
            bail!("{} bytes at {:p} lie outside the address space", entry.size, entry.address);
        }
        let (address, name) = (HostAddr::of(entry.address), HostAddr::of(entry.name));
        self.entries.push(Entry { kind, address, size: entry.size as usize, name });
        Ok(())
    }
}

/// Reads an entry. Up to clang 20 the table's section is not aligned.
fn read_entry<T: Copy>(bytes: &[u8]) -> Option<T> {
    // SAFETY: the length is checked, and both entry layouts are valid for any bytes.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

fn convert_short_entry(ShortOffloadEntry { address, name, size, flags, data }: ShortOffloadEntry) -> OffloadEntry {
    let (kind, aux_address) = (OMPTARGET_ENTRY_KIND_OPENMP, std::ptr::null_mut());
    OffloadEntry { reserved: 0, version: 1, kind, flags, address, name, size, data: data.into(), aux_address }
}
