//! The library's replay API, in a process into which the library was preloaded.

use anyhow::{Context, Result, anyhow};
use offramp_abi::{ReplayHandle, ReplayOptions, ReplayOutcome};
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

/// # Safety
/// `F` must be the pointer type of the function `name`.
unsafe fn find_function<F: Copy>(name: &CStr) -> Result<F> {
    // SAFETY: `F` is the function's type, and a preloaded library is never unloaded.
    let function = unsafe { libloading::os::unix::Library::this().get::<F>(name) };
    function.map(|function| *function).with_context(|| format!("the preloaded library has no function {name:?}"))
}

/// # Safety
/// `pointer` must be null or a C string.
unsafe fn read_c_string(pointer: *const c_char) -> Option<String> {
    // SAFETY: `pointer` is a C string unless it is null.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

fn check_status(status: i32) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: the type is that of `offramp.h`.
    let message = unsafe { read_c_string(find_function::<extern "C" fn() -> *const c_char>(c"offramp_last_error")?()) };
    // It starts with the name of a function that the user never called.
    Err(anyhow!("{}", message.unwrap_or_default().split_once(": ").unwrap_or_default().1))
}

pub struct Outcome {
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub nanoseconds: u64,
    pub allocation: usize,
    pub differing_bytes: u64,
    pub first_difference: Option<(String, u64)>,
}

/// It is never closed, since the process ends with it.
pub struct Replay(*mut ReplayHandle);

impl Replay {
    pub fn open(directory: &Path) -> Result<Self> {
        type Open = unsafe extern "C" fn(*const c_char, &mut *mut ReplayHandle) -> i32;
        let (directory, mut handle) = (CString::new(directory.as_os_str().as_bytes())?, null_mut());
        // SAFETY: the type is that of `offramp.h`.
        check_status(unsafe { find_function::<Open>(c"offramp_replay_open")?(directory.as_ptr(), &mut handle) })?;
        Ok(Self(handle))
    }

    pub fn run_kernel(&self, teams: u32, threads: u32, output: Option<&Path>) -> Result<Outcome> {
        type Run = unsafe extern "C" fn(*mut ReplayHandle, &ReplayOptions, &mut ReplayOutcome) -> i32;
        let output = output.map(|path| CString::new(path.as_os_str().as_bytes())).transpose()?;
        let output_path = output.as_deref().map_or(null(), CStr::as_ptr);
        let options = ReplayOptions { struct_size: size_of::<ReplayOptions>() as u32, teams, threads, output_path };
        // SAFETY: the outcome is integers and pointers, and the type is that of `offramp.h`.
        unsafe {
            let mut raw = ReplayOutcome { struct_size: size_of::<ReplayOutcome>() as u32, ..std::mem::zeroed() };
            check_status(find_function::<Run>(c"offramp_replay_run")?(self.0, &options, &mut raw))?;
            Ok(Outcome {
                kernel: read_c_string(raw.kernel).unwrap_or_default(),
                grid: raw.grid,
                block: raw.block,
                nanoseconds: raw.nanoseconds,
                allocation: raw.device_allocation as usize,
                differing_bytes: raw.differing_bytes,
                first_difference: read_c_string(raw.differing_region).map(|region| (region, raw.differing_offset)),
            })
        }
    }
}
