//! The launch API's FFI boundary: versioned structs, null checks and the last error.

use crate::abi::*;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// Runs an API function's body, and turns its failure into a status and this thread's last error.
#[inline(always)]
pub fn call_with_status(routine: &str, body: impl FnOnce() -> Result<()>) -> i32 {
    body().map_or_else(|error| set_last_error(error.add_context(routine)), |()| OFFRAMP_OK)
}

#[cold]
fn set_last_error(error: Error) -> i32 {
    let text = CString::new(error.to_string().replace('\0', "")).expect("no NUL");
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    match error.kind() {
        ErrorKind::InvalidArgument => OFFRAMP_INVALID,
        ErrorKind::NotFound => OFFRAMP_NOT_FOUND,
        ErrorKind::Unsupported => OFFRAMP_UNSUPPORTED,
        ErrorKind::OutOfMemory => OFFRAMP_OUT_OF_MEMORY,
        ErrorKind::Other | ErrorKind::ShutDown => OFFRAMP_FAILED,
    }
}

pub fn get_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Starts the runtime as a registration does, but returns a bad setting instead of aborting on it.
pub fn initialize_runtime() -> Result<()> {
    Config::from_environment().map_err(ErrorKind::InvalidArgument.reclassify_error())?;
    crate::export::registration::__tgt_rtl_init();
    Ok(())
}

/// # Safety
/// `pointer` must be null or valid for `'a`.
#[inline(always)]
pub unsafe fn borrow_non_null<'a, T>(pointer: *const T, description: &str) -> Result<&'a T> {
    // SAFETY: `pointer` is null or valid.
    unsafe {
        let Some(target) = pointer.as_ref() else { bail!(InvalidArgument: "{description} is null") };
        Ok(target)
    }
}

/// Where to put a result, which is cleared first.
///
/// # Safety
/// `pointer` must be null, or writable and unaliased for `'a`.
#[inline(always)]
pub unsafe fn borrow_output<'a, T: Default>(pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: `pointer` is checked for null, and is otherwise writable.
    unsafe {
        borrow_non_null(pointer, "the pointer for the result")?;
        pointer.write(T::default());
        Ok(&mut *pointer)
    }
}

/// # Safety
/// `pointer` must be null or a C string that lasts for `'a`.
pub unsafe fn borrow_c_string<'a>(pointer: *const c_char, description: &str) -> Result<&'a CStr> {
    // SAFETY: `pointer` is checked for null, and is otherwise a C string.
    unsafe { Ok(CStr::from_ptr(borrow_non_null(pointer, description)?)) }
}

/// A struct whose first field is its size. One from a newer header is accepted if its extra fields are zero.
///
/// # Safety
/// `pointer` must be null, or valid for `'a` for as many bytes as its first field gives.
#[inline(always)]
pub unsafe fn read_versioned_struct<'a, T>(pointer: *const T, description: &str) -> Result<&'a T> {
    // SAFETY: `pointer` is checked for null, and its size is checked to cover a `T`.
    unsafe {
        let size = *borrow_non_null(pointer.cast::<u32>(), description)? as usize;
        if size != size_of::<T>() {
            check_other_size(pointer.cast(), size, std::alloc::Layout::new::<T>(), description)?;
        }
        Ok(&*pointer)
    }
}

/// The next element of an array of such structs.
///
/// # Safety
/// `cursor` must meet the precondition of [`read_versioned_struct`].
#[inline(always)]
pub unsafe fn read_next_versioned_struct<'a, T>(cursor: &mut *const T, description: &str) -> Result<&'a T> {
    // SAFETY: the element is checked, so its size field is readable and leads to the next element.
    unsafe {
        let element = read_versioned_struct(*cursor, description)?;
        *cursor = cursor.byte_add(*cursor.cast::<u32>() as usize);
        Ok(element)
    }
}

/// # Safety
/// `start` must be valid for `size` bytes.
#[cold]
unsafe fn check_other_size(start: *const u8, size: usize, known: std::alloc::Layout, description: &str) -> Result<()> {
    // SAFETY: `start` is valid for `size` bytes.
    unsafe {
        const MAX_STRUCT_SIZE: usize = 4096;
        if !(known.size()..=MAX_STRUCT_SIZE).contains(&size) || !size.is_multiple_of(known.align()) {
            bail!(InvalidArgument: "the struct_size of {description} is {size}, not {}", known.size());
        }
        if std::slice::from_raw_parts(start, size)[known.size()..].iter().any(|&byte| byte != 0) {
            bail!(Unsupported: "{description} sets fields of a newer version of offramp");
        }
        Ok(())
    }
}
