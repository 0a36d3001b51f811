//! How errors and other diagnostics reach the user.

pub use offramp_base::error::{Error, ErrorKind, Result};
use std::fmt;
use std::io::Write;

/// Writes one line to standard error in one piece, so that threads and MPI ranks do not interleave.
#[cold]
pub fn write_diagnostic(line: fmt::Arguments) {
    // `std::io::stderr` would take a lock that a forked child may find held.
    // SAFETY: the descriptor is only borrowed, and `ManuallyDrop` keeps it open.
    let mut stream = std::mem::ManuallyDrop::new(unsafe { <std::fs::File as std::os::fd::FromRawFd>::from_raw_fd(2) });
    let rank = offramp_formats::rank::get_rank().map(|rank| format!(" [rank {rank}]")).unwrap_or_default();
    // With standard error closed there is nobody to tell.
    let _ = stream.write_all(format!("{line}{rank}\n").as_bytes());
}

/// Reports an error that the failing routine also returns to its caller.
#[cold]
pub fn report_error(error: &Error) {
    write_diagnostic(format_args!("offramp: error: {error}"));
}

/// Reports an error that the program has no way to learn of, and ends it.
#[cold]
pub fn abort_with_error(error: &Error) -> ! {
    // SAFETY: flushing every C stream is always valid. It saves the output that `abort` would drop.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    report_error(error);
    std::process::abort()
}
