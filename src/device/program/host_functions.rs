//! Functions of the program's own runtime libraries, which the linker may not have exported.

use crate::image::find_static_function;
use crate::os::loader;
use std::ffi::CStr;

/// Looks in the executable's symbol table, and then in the global scope.
///
/// # Safety
/// `F` must be the pointer type of the function `name`.
pub unsafe fn find_host_function<F: Copy>(name: &CStr) -> Option<F> {
    let find_in_executable = || {
        let file = std::fs::File::open("/proc/self/exe").ok()?;
        // SAFETY: the kernel refuses writes to a running executable.
        let offset = find_static_function(&unsafe { memmap2::Mmap::map(&file) }.ok()?, name.to_bytes())?;
        loader::find_in_objects(|executable| Some(executable.load_bias + offset))
    };
    // SAFETY: `F` is a pointer to the function at this address.
    unsafe {
        find_in_executable()
            .map(|address| std::mem::transmute_copy(&address))
            .or_else(|| loader::find_global_function(name))
    }
}
