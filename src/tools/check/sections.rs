//! Compares array sections with the heap blocks and static variables that contain them.

use super::heap_blocks::find_block_size;
use super::object_file::{find_object, has_usable_size, map_object_file};
use crate::address::{HostRange, PAGE_SIZE};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Default)]
pub struct HostAllocations {
    /// By load bias, the size of each static variable by its address in the file.
    symbol_sizes: FxHashMap<usize, FxHashMap<usize, usize>>,
}

impl HostAllocations {
    /// The allocation in which `section` begins, if `section` extends past its end. It must start at `base` or with
    /// `section`. Static variables are slower to find, and are searched only if `includes_statics`.
    pub fn find_exceeded(&mut self, base: usize, section: HostRange, includes_statics: bool) -> Option<Range<usize>> {
        let is_exceeded = |range: &Range<usize>| range.contains(&section.begin.0) && section.end.0 > range.end;
        [section.begin.0, base].into_iter().find_map(|start| match find_block_size(start) {
            Some(size) => Some(start..start + size).filter(is_exceeded).map(confirm_block).filter(is_exceeded),
            None if includes_statics => Some(start..start + self.find_symbol_size(start)?).filter(is_exceeded),
            None => None,
        })
    }

    fn find_symbol_size(&mut self, address: usize) -> Option<usize> {
        let load_bias = find_object(address).filter(|object| !object.is_image)?.load_bias;
        let sizes =
            self.symbol_sizes.entry(load_bias).or_insert_with(|| read_symbol_sizes(address).unwrap_or_default());
        sizes.get(&(address - load_bias)).copied()
    }
}

fn read_symbol_sizes(address: usize) -> Option<FxHashMap<usize, usize>> {
    let (elf, mut sizes) = (ElfFile64::<Endianness>::parse(map_object_file(address)?).ok()?, FxHashMap::default());
    for symbol in elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data) {
        let size: &mut usize = sizes.entry(symbol.address() as usize).or_default();
        *size = (*size).max(symbol.size() as usize);
    }
    Some(sizes)
}

/// libc resizes blocks without the hooks, as in `getline`. So the recorded size counts only if the allocator's agrees.
fn confirm_block(block: Range<usize>) -> Range<usize> {
    if !has_usable_size() {
        return block;
    }
    // SAFETY: the table lists a heap block at this address, and the program is about to map it.
    let usable_size = unsafe { libc::malloc_usable_size(block.start as *mut _) };
    let max_rounding = if block.len() < 128 << 10 { 40 } else { PAGE_SIZE + 40 };
    if usable_size.wrapping_sub(block.len()) <= max_rounding { block } else { block.start..block.start + usable_size }
}
