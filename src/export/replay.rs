//! Replays a launch that `offramp record` wrote. These functions report as the launch API's do.

use super::tasks::ffi::{
    borrow_c_string, borrow_non_null, borrow_output, call_with_status, initialize_runtime, read_versioned_struct,
};
use crate::abi::{ReplayHandle, ReplayOptions, ReplayOutcome};
use crate::error::Result;
use crate::tools::record::{Replay, RunResult};
use std::ffi::{OsStr, c_char};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// # Safety
/// `pointer` must be null or a C string that lasts for `'a`.
unsafe fn decode_path<'a>(pointer: *const c_char) -> Result<&'a Path> {
    // SAFETY: `pointer` is checked for null, and is otherwise a C string.
    unsafe { Ok(Path::new(OsStr::from_bytes(borrow_c_string(pointer, "the path")?.to_bytes()))) }
}

/// Checks a recording, loads its image and allocates its memory at the recorded addresses. A recording holds code, so
/// open only one that you would run.
///
/// # Safety
/// `directory` must be null or a C string, and `replay` null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_replay_open(directory: *const c_char, replay: *mut *mut ReplayHandle) -> i32 {
    // SAFETY: `directory` and `replay` are checked for null, and are otherwise valid.
    unsafe {
        call_with_status("offramp_replay_open", || {
            let (replay, directory) = (borrow_output(replay)?, decode_path(directory)?);
            initialize_runtime()?;
            *replay = Box::into_raw(Box::new(
                Replay::open(directory).map_err(|error| error.add_context(directory.display()))?,
            ))
            .cast();
            Ok(())
        })
    }
}

/// Restores the memory, runs the kernel and fills in everything after `outcome->struct_size`. A result that differs
/// from the recorded one is no error.
///
/// # Safety
/// `replay` must be null or open. `options` and `outcome` must be null or have `struct_size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_replay_run(
    replay: *mut ReplayHandle,
    options: *const ReplayOptions,
    outcome: *mut ReplayOutcome,
) -> i32 {
    // SAFETY: each pointer is checked for null and each struct for its size before it is used.
    unsafe {
        call_with_status("offramp_replay_run", || {
            let replay = borrow_non_null(replay.cast::<Replay>(), "the replay")?;
            let (options, struct_size) = (
                read_versioned_struct(options, "the options")?,
                read_versioned_struct(outcome, "the outcome")?.struct_size,
            );
            let run = run_replay(replay, options)?;
            *outcome = ReplayOutcome {
                struct_size,
                grid: run.dimensions.grid,
                block: run.dimensions.block,
                kernel: replay.get_kernel_name().as_ptr(),
                output_path: options.output_path,
                nanoseconds: run.time.as_nanos() as u64,
                device_allocation: replay.get_allocation().as_ptr(),
                differing_bytes: run.differing_bytes,
                differing_region: run.first_difference.map_or(std::ptr::null(), |(label, _)| label.as_ptr()),
                differing_offset: run.first_difference.map_or(0, |(_, offset)| offset as u64),
            };
            Ok(())
        })
    }
}

/// # Safety
/// `options.output_path` must be null or a C string.
unsafe fn run_replay<'a>(replay: &'a Replay, options: &ReplayOptions) -> Result<RunResult<'a>> {
    // SAFETY: `options.output_path` is null or a C string.
    unsafe {
        if options.output_path.is_null() {
            return replay.run_kernel(options.teams, options.threads, None);
        }
        let path = decode_path(options.output_path)?;
        let mut file = match File::create_new(path) {
            Ok(file) => file,
            Err(cause) => bail!(InvalidArgument: "cannot create {}: {cause}", path.display()),
        };
        replay.run_kernel(options.teams, options.threads, Some(&mut file)).inspect_err(|_| _ = fs::remove_file(path))
    }
}

/// Frees the memory and unloads the image. Null is ignored.
///
/// # Safety
/// `replay` must be null or open, and must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offramp_replay_close(replay: *mut ReplayHandle) {
    // SAFETY: `replay` is the box that `offramp_replay_open` leaked.
    unsafe {
        if !replay.is_null() {
            drop(Box::from_raw(replay.cast::<Replay>()));
        }
    }
}
