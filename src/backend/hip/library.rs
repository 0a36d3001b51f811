//! Finds `libamdhip64` in any layout of ROCm.

use crate::error::Result;
use crate::os::loader::Library;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const FILE_NAMES: [&CStr; 5] =
    [c"libamdhip64.so.8", c"libamdhip64.so.7", c"libamdhip64.so.6", c"libamdhip64.so.5", c"libamdhip64.so"];

/// Prefers the library that the program uses itself, then `ROCM_PATH`, the loader's search path and `/opt/rocm`.
pub fn open_library() -> Result<Library> {
    if let Some(library) = FILE_NAMES.into_iter().find_map(Library::find_loaded) {
        return Ok(library);
    }
    let selected = std::env::var_os("ROCM_PATH").filter(|root| !root.is_empty());
    let mut names = selected.map(|root| list_libraries(root.as_ref())).unwrap_or_default();
    names.extend(FILE_NAMES.map(CString::from));
    names.extend(list_libraries("/opt/rocm".as_ref()));
    Library::open_any(&names.iter().map(CString::as_c_str).collect::<Vec<_>>())
}

/// From ROCm 7.14 on the libraries are in `core-VERSION/lib`, and `lib` may not link to them.
fn list_libraries(root: &Path) -> Vec<CString> {
    let parse_version = |path: &PathBuf| {
        let version = path.file_name()?.to_str()?.strip_prefix("core-")?;
        version.split('.').map(|number| number.parse::<u32>().ok()).collect::<Option<Vec<_>>>()
    };
    let entries = root.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut releases: Vec<_> = entries.filter(|path| parse_version(path).is_some()).collect();
    releases.sort_by_key(|path| std::cmp::Reverse(parse_version(path)));
    let directories = [root.into(), root.join("core")].into_iter().chain(releases).map(|prefix| prefix.join("lib"));
    let paths =
        directories.flat_map(|directory| FILE_NAMES.map(|name| directory.join(OsStr::from_bytes(name.to_bytes()))));
    paths.filter(|path| path.exists()).filter_map(|path| CString::new(path.into_os_string().into_vec()).ok()).collect()
}
