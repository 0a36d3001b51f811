//! The `extern "C"` functions. Each decodes its arguments, calls down, and reports.
//!
//! A panic is a bug in this library: one hook reports it, and aborts.

mod amd;
mod data;
mod device;
mod device_library;
mod inspect;
mod interop;
mod kernel;
mod kernel_language;
mod memory;
mod registration;
mod replay;
mod tasks;

use crate::error::{self, Result};

const SUCCESS: i32 = 0;
const FAILURE: i32 = -1;

/// For an entry point that has no way to return an error.
#[inline(always)]
fn unwrap_or_abort<T>(routine: &str, result: Result<T>) -> T {
    result.unwrap_or_else(|error| error::abort_with_error(&error.add_context(routine)))
}

/// For an entry point that returns `failure_value` on an error.
#[inline(always)]
fn unwrap_or_report<T>(routine: &str, failure_value: T, result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        error::report_error(&error.add_context(routine));
        failure_value
    })
}

#[inline(always)]
fn convert_to_status(routine: &str, result: Result<()>) -> i32 {
    unwrap_or_report(routine, FAILURE, result.map(|()| SUCCESS))
}
