//! Redirects the calls that loaded objects make to other libraries, by rewriting their global offset tables,
//! or the symbol table of the library.

use crate::address::{HostAddr, HostRange};
use crate::os::loader::{LoadedObject, find_global_function, find_in_objects};
use crate::os::pages::{get_page_range, get_page_start, protect_pages, unprotect_pages};
use crate::os::x86_64::IMPORT_RELOCATION_TYPES;
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::GnuHashTable;
use std::ffi::CStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

// From elf.h.
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// glibc has it from version 2.35.
// SAFETY: the type is that of the function.
static DL_FIND_OBJECT: LazyLock<Option<unsafe extern "C" fn(usize, *mut usize) -> i32>> =
    LazyLock::new(|| unsafe { find_global_function(c"_dl_find_object") });

/// What to bind an import to.
#[derive(Clone, Copy)]
pub struct Hook {
    /// If given, an import that the loader has bound to any other function is left alone.
    pub original: Option<usize>,
    pub replacement: usize,
}

/// Applies one set of hooks to each object once.
pub struct Rebinder {
    load_count: AtomicU64,
}

impl Rebinder {
    pub const fn new() -> Self {
        Self { load_count: AtomicU64::new(0) }
    }

    /// Binds each import for which `find_hook` returns a hook. Does nothing unless an object was loaded since the last
    /// call.
    ///
    /// # Safety
    /// Each replacement from `find_hook` must be a function that can replace the one with the given name.
    pub unsafe fn rebind_new_objects(&self, find_hook: impl Fn(&[u8]) -> Option<Hook>) {
        // SAFETY: `find_hook` returns valid replacements.
        unsafe { self.rebind_by_object(|_, name, _| find_hook(name)) }
    }

    /// Whether an object was loaded since the last rebinding.
    pub fn has_new_objects(&self) -> bool {
        find_in_objects(|object| Some(object.load_count)) != Some(self.load_count.load(Ordering::Acquire))
    }

    /// As [`Rebinder::rebind_new_objects`], but `find_hook` also gets the importing object, and the address that the
    /// import is bound to.
    ///
    /// # Safety
    /// Each replacement from `find_hook` must be a function that can replace the one with the given name.
    pub unsafe fn rebind_by_object(&self, find_hook: impl Fn(&LoadedObject, &[u8], usize) -> Option<Hook>) {
        LazyLock::force(&DL_FIND_OBJECT);
        let (previous_load_count, mut load_count) = (self.load_count.load(Ordering::Acquire), 0);
        // The loader's lock, which this holds, keeps two threads from changing one page's protection at once.
        find_in_objects(|object| {
            load_count = object.load_count;
            if load_count == previous_load_count {
                return Some(());
            }
            if !is_runtime_object(object) && is_relocated(object) {
                for (name, slot) in iter_imports(object) {
                    // SAFETY: the slot is an entry of the object's global offset table.
                    let Some(hook) = find_hook(object, name, unsafe { *slot }) else { continue };
                    // SAFETY: the slot is that of the function that `hook` replaces.
                    unsafe { write_slot(object, slot, hook) };
                }
            }
            None
        });
        self.load_count.store(load_count, Ordering::Release);
    }
}

/// Whether the object that contains `address` imports a function for which `matches` holds.
pub fn has_import(address: usize, matches: impl Fn(&[u8]) -> bool) -> bool {
    let search = |object: &LoadedObject| iter_imports(object).any(|(name, _)| matches(name));
    find_in_objects(|object| contains_address(object, address).then(|| search(object))).unwrap_or(false)
}

/// Whether an object whose file name passes `is_candidate` imports a function for which `matches` holds.
pub fn has_importer(is_candidate: impl Fn(&str) -> bool, matches: impl Fn(&[u8]) -> bool) -> bool {
    let is_importer = |object: &LoadedObject| {
        !is_runtime_object(object)
            && is_candidate(object.path.to_string_lossy().rsplit('/').next().unwrap_or_default())
            && iter_imports(object).any(|(name, _)| matches(name))
    };
    find_in_objects(|object| is_importer(object).then_some(())).is_some()
}

/// This library, libc or the loader, which call hooked functions such as `free` under locks of their own.
fn is_runtime_object(object: &LoadedObject) -> bool {
    // SAFETY: `getauxval` only reads.
    let loader = unsafe { libc::getauxval(libc::AT_BASE) } as usize;
    let addresses = [&raw const DL_FIND_OBJECT as usize, libc::getauxval as *const () as usize, loader];
    addresses.into_iter().any(|address| contains_address(object, address))
}

fn contains_address(object: &LoadedObject, address: usize) -> bool {
    object.iter_segments(libc::PT_LOAD).any(|segment| segment.contains(HostRange::new(HostAddr(address), 0)))
}

/// An object that another thread is still loading is listed before it is relocated, but cannot be found by address.
fn is_relocated(object: &LoadedObject) -> bool {
    // SAFETY: the buffer is larger than a `dl_find_object`.
    DL_FIND_OBJECT.is_none_or(|find| unsafe { find(object.get_extent().begin.0, [0usize; 16].as_mut_ptr()) } == 0)
}

#[derive(Clone, Copy)]
struct DynamicSection<'a> {
    object: &'a LoadedObject<'a>,
    /// Tags and values.
    entries: &'a [[usize; 2]],
}

impl<'a> DynamicSection<'a> {
    fn new(object: &'a LoadedObject) -> Self {
        let segment = object.iter_segments(libc::PT_DYNAMIC).next().unwrap_or(HostRange::new(HostAddr(8), 0));
        // SAFETY: the segment is an array of tags and values.
        Self { object, entries: unsafe { std::slice::from_raw_parts(segment.begin.0 as _, segment.len() / 16) } }
    }

    fn get_value(self, tag: usize) -> Option<usize> {
        Some(self.entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?[1])
    }

    /// The loader relocates these entries in place, unless the segment is read-only.
    fn get_address(self, tag: usize) -> Option<usize> {
        let value = self.get_value(tag)?;
        Some(if contains_address(self.object, value) { value } else { self.object.load_bias + value })
    }
}

/// The name of each function that `object` imports, and the address of its entry in the global offset table.
fn iter_imports<'a>(object: &'a LoadedObject) -> impl Iterator<Item = (&'a [u8], *mut usize)> {
    iter_slots(object, false)
}

/// With `includes_own`, also the functions that `object` both defines and calls through the table.
fn iter_slots<'a>(object: &'a LoadedObject, includes_own: bool) -> impl Iterator<Item = (&'a [u8], *mut usize)> {
    let dynamic = DynamicSection::new(object);
    let (symbols, strings) = (dynamic.get_address(DT_SYMTAB), dynamic.get_address(DT_STRTAB));
    let tables = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter();
    let tables = tables.filter_map(move |(table, size)| dynamic.get_address(table).zip(dynamic.get_value(size)));
    // SAFETY: the dynamic section gives the address and the size of each table.
    let relocations =
        tables.flat_map(|(table, size)| unsafe { std::slice::from_raw_parts(table as *const [usize; 3], size / 24) });
    let relocations = relocations.filter(|relocation| IMPORT_RELOCATION_TYPES.contains(&(relocation[1] as u32)));
    relocations.filter_map(move |&[offset, info, _]| {
        // SAFETY: a relocation of these types refers to a symbol, whose name is in the string table.
        unsafe {
            let symbol = &*(symbols? as *const libc::Elf64_Sym).add(info >> 32);
            // With a value, the stub of this slot is the function's address for every caller, including a hook.
            let name = (symbol.st_value == 0 || (includes_own && symbol.st_shndx != 0))
                .then_some(strings? + symbol.st_name as usize)?;
            Some((CStr::from_ptr(name as _).to_bytes(), (object.load_bias + offset) as *mut usize))
        }
    })
}

/// # Safety
/// `slot` must be the entry of the global offset table of `object` for the function that `hook` replaces.
unsafe fn write_slot(object: &LoadedObject, slot: *mut usize, hook: Hook) {
    let relro = object.iter_segments(libc::PT_GNU_RELRO).next().unwrap_or_default();
    let is_read_only = (get_page_start(relro.begin.0)..get_page_start(relro.end.0)).contains(&(slot as usize));
    let page = get_page_range(slot as usize);
    // SAFETY: `slot` is writable at the time of the write, and its page gets its original protection back.
    unsafe {
        // Until a lazy import is first called, its slot points into the object itself.
        let is_replaceable = hook.original.is_none_or(|original| *slot == original || contains_address(object, *slot));
        if is_replaceable && *slot != hook.replacement && (!is_read_only || unprotect_pages(page.clone())) {
            slot.write_volatile(hook.replacement);
            if is_read_only {
                protect_pages(page, libc::PROT_READ);
            }
        }
    }
}

/// For each pair of `redirections`, makes the exported symbols of the first function resolve to the second from now on,
/// in `dlsym` and in the objects that are loaded later. Returns false if a symbol table cannot be written.
///
/// # Safety
/// Each second function of `redirections` must be able to replace the first, and must stay loaded.
pub unsafe fn redirect_exports(redirections: &[(usize, usize)]) -> bool {
    let redirect = |object: &LoadedObject| {
        let symbols = find_symbol_table(object)?;
        let (table, flags) = (symbols.addr(), object.find_segment_flags(symbols.addr())?);
        let pages = get_page_start(table)..table + symbols.len() * size_of::<libc::Elf64_Sym>();
        let protection = [(libc::PF_W, libc::PROT_WRITE), (libc::PF_X, libc::PROT_EXEC)]
            .into_iter()
            .fold(libc::PROT_READ, |all, (flag, bit)| if flags & flag != 0 { all | bit } else { all });
        // SAFETY: the pages allow at least what they did, and get that protection back. The loader adds the bias to a
        // value, with wraparound.
        unsafe {
            protect_pages(pages.clone(), protection | libc::PROT_WRITE).then_some(())?;
            for index in 0..symbols.len() {
                let value = &raw mut (*symbols.cast::<libc::Elf64_Sym>().add(index)).st_value;
                let address = object.load_bias.wrapping_add(*value as usize);
                if let Some((_, replacement)) = redirections.iter().find(|pair| pair.0 == address) {
                    value.write_volatile(replacement.wrapping_sub(object.load_bias) as u64);
                }
            }
            protect_pages(pages, protection).then_some(())
        }
    };
    let defines_original = |object: &LoadedObject| redirections.iter().any(|pair| contains_address(object, pair.0));
    find_in_objects(|object| (defines_original(object) && redirect(object).is_none()).then_some(())).is_none()
}

/// Only a hash table gives the length of the dynamic symbol table.
fn find_symbol_table(object: &LoadedObject) -> Option<*mut [libc::Elf64_Sym]> {
    let (dynamic, end) = (DynamicSection::new(object), object.get_extent().end.0);
    let symbol_count = match (dynamic.get_address(DT_HASH), dynamic.get_address(DT_GNU_HASH)) {
        // SAFETY: the table's second word is its number of chains, one for each symbol.
        (Some(table), _) => unsafe { *(table as *const u32).add(1) },
        (None, table) => {
            // SAFETY: the parser reads only the table, which lies in the object.
            let bytes = unsafe { std::slice::from_raw_parts(table? as *const u8, end - table?) };
            GnuHashTable::<FileHeader64<_>>::parse(LittleEndian, bytes).ok()?.symbol_table_length(LittleEndian)?
        }
    };
    Some(std::ptr::slice_from_raw_parts_mut(dynamic.get_address(DT_SYMTAB)? as _, symbol_count as usize))
}

/// Binds each entry of the global offset table of the object that contains `address` for which `find_replacement`
/// returns an address.
///
/// # Safety
/// That object must be relocated. Each replacement must be a function that can replace the one with the given name.
pub unsafe fn rebind_object(address: usize, find_replacement: impl Fn(&[u8]) -> Option<usize>) {
    let rebind = |object: &LoadedObject| {
        for (slot, replacement) in
            iter_slots(object, true).filter_map(|(name, slot)| Some((slot, find_replacement(name)?)))
        {
            // SAFETY: the slot is that of the function that `replacement` replaces.
            unsafe { write_slot(object, slot, Hook { original: None, replacement }) };
        }
    };
    find_in_objects(|object| contains_address(object, address).then(|| rebind(object)));
}
