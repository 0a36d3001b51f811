//! The private entry point behind `offramp info`.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Describes the devices and these files in JSON, which is never freed. `paths` may not be null.
///
/// # Safety
/// `paths` must point at `count` C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __offramp_inspect(paths: *const *const c_char, count: usize) -> *const c_char {
    // SAFETY: `paths` points at `count` C strings.
    unsafe {
        let paths = std::slice::from_raw_parts(paths, count).iter();
        let paths: Vec<_> = paths.map(|&path| Path::new(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()))).collect();
        CString::new(crate::tools::inspect::inspect_to_json(&paths)).expect("JSON escapes every NUL").into_raw()
    }
}
