//! Starts a program on offramp, and exits with its status.

mod files;
mod signals;

pub use files::find_library;
pub use signals::{propagate_exit_status, run_and_wait};

use anyhow::{Context, Result};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::{env, fmt, io};

/// A command that runs on offramp, whichever `libomptarget` it was linked with.
pub fn make_command(program_and_args: &[OsString]) -> Result<Command> {
    let (program, arguments) = program_and_args.split_first().context("no program was given")?;
    let link_directory = files::prepare_soname_links()?;
    let mut command = Command::new(program);
    command.args(arguments);

    signals::keep_ignored_signals(&mut command);

    // The links cover every soname, so that LLVM's runtime and libLLVM are never loaded.
    prepend_to_list(&mut command, "LD_LIBRARY_PATH", link_directory.as_os_str());
    // A DT_RPATH overrides the search path, but not a preload. The user's preloads go first, as sanitizers require.
    let user_preloads = env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries = user_preloads.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let library = link_directory.join(files::LIBRARY);
    let preloads: Vec<_> = entries.filter(|entry| is_other_library(entry)).chain([library.as_os_str()]).collect();
    command.env("LD_PRELOAD", preloads.join(OsStr::new(":")));
    // A shared ASan runtime refuses to follow a preload, in case that defines a function that it intercepts. Ours does not.
    prepend_to_list(&mut command, "ASAN_OPTIONS", OsStr::new("verify_asan_link_order=0"));
    Ok(command)
}

/// Sets the colon-separated `variable` to `entry`, followed by its value in this process.
fn prepend_to_list(command: &mut Command, variable: &str, entry: &OsStr) {
    let inherited = env::var_os(variable).filter(|value| !value.is_empty());
    command.env(variable, [entry].into_iter().chain(inherited.as_deref()).collect::<Vec<_>>().join(OsStr::new(":")));
}

fn is_other_library(preload: &OsStr) -> bool {
    Path::new(preload).file_name().is_some_and(|name| !name.as_bytes().starts_with(files::LIBRARY.as_bytes()))
}

/// The program never ran.
#[derive(Debug)]
pub struct SpawnError {
    program: OsString,
    cause: io::Error,
}

impl SpawnError {
    pub fn new(command: &Command, cause: io::Error) -> Self {
        Self { program: command.get_program().into(), cause }
    }

    /// What a shell would exit with.
    pub fn get_exit_code(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for SpawnError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let program = self.program.display();
        write!(f, "cannot run {program}: {}", self.cause)?;
        if !self.program.as_bytes().contains(&b'/') && Path::new(&self.program).is_file() {
            write!(f, "; for the file in the current directory, write ./{program}")?;
        }
        Ok(())
    }
}

impl std::error::Error for SpawnError {}
