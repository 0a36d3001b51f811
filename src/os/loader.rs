//! The dynamic loader. Each call takes the loader's lock, so none may be made under a lock of ours.

use crate::address::{HostAddr, HostRange};
use crate::error::Result;
use libloading::os::unix;
use std::error::Error as _;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A reference to a shared library.
pub struct Library {
    library: unix::Library,
    load_bias: usize,
    dynamic_section: usize,
}

impl Library {
    pub fn open(path: &CStr) -> Result<Self> {
        Self::open_with_flags(path, libc::RTLD_NOW | libc::RTLD_LOCAL)
    }

    /// Opens a library for the process lifetime, and adds its symbols to the global scope.
    pub fn open_global(path: &CStr) -> Result<()> {
        Self::open_with_flags(path, libc::RTLD_NOW | libc::RTLD_GLOBAL).map(std::mem::forget)
    }

    /// A reference to a library that is already in the process.
    pub fn find_loaded(name: &CStr) -> Option<Self> {
        Self::open_with_flags(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok()
    }

    /// The first of `names` that opens. The error lists why each did not.
    pub fn open_any(names: &[&CStr]) -> Result<Self> {
        let mut causes = Vec::new();
        let library = names.iter().find_map(|name| Self::open(name).map_err(|e| causes.push(e.to_string())).ok());
        library.ok_or_else(|| error!("{}", causes.join("; ")))
    }

    fn open_with_flags(path: &CStr, flags: c_int) -> Result<Self> {
        let mut link_map: *const usize = std::ptr::null();
        // SAFETY: only drivers, libomp and the program's own images are opened, whose constructors the program trusts.
        // `dlinfo` cannot fail for a valid handle, and a `link_map` begins with the load bias, the name and the dynamic section.
        unsafe {
            let library = unix::Library::open(Some(OsStr::from_bytes(path.to_bytes())), flags);
            let handle = library.map_err(|error| error!("{}", error.source().unwrap_or(&error)))?.into_raw();
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
            Ok(Self {
                library: unix::Library::from_raw(handle),
                load_bias: *link_map,
                dynamic_section: *link_map.add(2),
            })
        }
    }

    /// # Safety
    /// `F` must be the pointer type of the function `name`, and must not be called once the library is closed.
    pub unsafe fn find_function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: `F` is the function's type.
        unsafe { find_in(&self.library, name) }
    }

    /// The address of the library's dynamic section.
    pub fn get_dynamic_section(&self) -> usize {
        self.dynamic_section
    }

    /// What the loader added to the addresses in the file.
    pub fn get_load_bias(&self) -> usize {
        self.load_bias
    }
}

/// Looks a function up in the global scope.
///
/// # Safety
/// `F` must be the pointer type of the function `name`.
pub unsafe fn find_global_function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: `F` is the function's type, and the pseudo-handle is never closed.
    unsafe { find_in(&ManuallyDrop::new(unix::Library::from_raw(libc::RTLD_DEFAULT)), name) }
}

/// # Safety
/// `F` must be the pointer type of the function `name`.
unsafe fn find_in<F: Copy>(library: &unix::Library, name: &CStr) -> Option<F> {
    // SAFETY: `F` is the function's type, and a null address is filtered out before it is read as one.
    unsafe { library.get::<F>(name) }.ok().filter(|symbol| !symbol.clone().into_raw().is_null()).map(|symbol| *symbol)
}

/// An executable or library in the process, as [`find_in_objects`] shows it.
pub struct LoadedObject<'a> {
    /// Empty for the executable.
    pub path: &'a CStr,
    pub load_bias: usize,
    pub program_headers: &'a [libc::Elf64_Phdr],
    /// How many objects the loader has added to the process so far.
    pub load_count: u64,
    tls_module: usize,
}

impl LoadedObject<'_> {
    /// The memory of each segment whose type is `kind`.
    pub fn iter_segments(&self, kind: u32) -> impl Iterator<Item = HostRange> {
        let headers = self.program_headers.iter().filter(move |header| header.p_type == kind);
        headers
            .map(|header| HostRange::new(HostAddr(self.load_bias) + header.p_vaddr as usize, header.p_memsz as usize))
    }

    /// The `PF_` flags of the loaded segment that contains `address`.
    pub fn find_segment_flags(&self, address: usize) -> Option<u32> {
        let offset = address.wrapping_sub(self.load_bias) as u64;
        let mut headers = self.program_headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        Some(headers.find(|header| (header.p_vaddr..header.p_vaddr + header.p_memsz).contains(&offset))?.p_flags)
    }

    /// From the start of the first loaded segment to the end of the last.
    pub fn get_extent(&self) -> HostRange {
        let join = |a: HostRange, b: HostRange| HostRange { begin: a.begin.min(b.begin), end: a.end.max(b.end) };
        self.iter_segments(libc::PT_LOAD).reduce(join).unwrap_or_default()
    }
}

/// Calls `visit` with each loaded object until it returns a value. No object is unloaded meanwhile.
pub fn find_in_objects<T>(mut visit: impl FnMut(&LoadedObject) -> Option<T>) -> Option<T> {
    type Visitor<'a> = &'a mut dyn FnMut(&LoadedObject) -> bool;
    /// # Safety
    /// `info` must be the loader's description of an object, and `visitor` must point at a `Visitor`.
    unsafe extern "C" fn call_visitor(info: *mut libc::dl_phdr_info, _: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that `find_in_objects` gave it.
        unsafe {
            let info = &*info;
            let object = LoadedObject {
                path: CStr::from_ptr(info.dlpi_name),
                load_bias: info.dlpi_addr as usize,
                program_headers: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                load_count: info.dlpi_adds,
                tls_module: info.dlpi_tls_modid,
            };
            (*visitor.cast::<Visitor>())(&object).into()
        }
    }
    let mut found = None;
    let mut visitor: Visitor = &mut |object| {
        found = visit(object);
        found.is_some()
    };
    // SAFETY: the callback uses the pointer only during the call.
    unsafe { libc::dl_iterate_phdr(Some(call_visitor), (&raw mut visitor).cast()) };
    found
}

/// A thread-local variable of a loaded object: the ABI's `tls_index`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ThreadLocalVariable {
    module: usize,
    offset: usize,
}

impl ThreadLocalVariable {
    /// The calling thread's instance.
    ///
    /// # Safety
    /// The object that `self` was found in must still be loaded.
    #[inline]
    pub unsafe fn get_address<T>(&self) -> *mut T {
        unsafe extern "C" {
            fn __tls_get_addr(variable: &ThreadLocalVariable) -> *mut c_void;
        }
        // SAFETY: the module number is that of a loaded object.
        unsafe { __tls_get_addr(self).cast() }
    }
}

/// The thread-local `i32` variables that start as `initial_value`, in the object that holds `address`.
pub fn find_thread_local_words(address: usize, initial_value: i32) -> Vec<ThreadLocalVariable> {
    let find = |object: &LoadedObject| {
        object.get_extent().contains(HostRange::new(HostAddr(address), 0)).then_some(())?;
        let header = object.program_headers.iter().find(|header| header.p_type == libc::PT_TLS)?;
        let start = (object.load_bias + header.p_vaddr as usize) as *const u8;
        // SAFETY: the segment's initial bytes are part of the loaded object.
        let (words, _) = unsafe { std::slice::from_raw_parts(start, header.p_filesz as usize) }.as_chunks();
        let matches = words.iter().enumerate().filter(|(_, word)| i32::from_ne_bytes(**word) == initial_value);
        let locate = |(index, _)| ThreadLocalVariable { module: object.tls_module, offset: index * size_of::<i32>() };
        Some(matches.map(locate).collect())
    };
    find_in_objects(find).unwrap_or_default()
}

/// The addresses of the executable or library that holds `address`.
pub fn find_object_extent(address: usize) -> Option<HostRange> {
    find_in_objects(|object| {
        Some(object.get_extent()).filter(|extent| extent.contains(HostRange::new(HostAddr(address), 0)))
    })
}

/// The file of the executable or library that holds `address`.
pub fn find_object_path(address: usize) -> Option<PathBuf> {
    find_in_objects(|object| {
        let path = if object.path.is_empty() { c"/proc/self/exe" } else { object.path };
        let contains = object.get_extent().contains(HostRange::new(HostAddr(address), 0));
        contains.then(|| OsStr::from_bytes(path.to_bytes()).into())
    })
}
