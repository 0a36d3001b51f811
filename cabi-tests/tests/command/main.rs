//! Tests of the `offramp` command, the profiler, OMPT and the installation methods, through compiled programs.

mod compatibility;
mod info;
mod install;
#[path = "../launch_support/mod.rs"]
mod launch_support;
mod mpi;
mod ompt;
mod page;
mod profile;
mod run;
mod tune;

use cabi_tests::{Build, Outcome, Run, Runtime, paths};
use serde_json::Value;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

fn get_command_path() -> PathBuf {
    Runtime::Offramp.get_library_path().with_file_name("offramp")
}

/// A run without soname links, with a cache directory separate from the user's.
fn make_standalone_run(program: impl AsRef<Path>) -> Run {
    Run::new(program).without_soname_links().env("XDG_CACHE_HOME", paths::create_build_directory("command-cache"))
}

fn make_offramp_run(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
    make_standalone_run(get_command_path()).args(arguments)
}

fn make_hello_build() -> Build {
    Build::openmp("command/hello.c")
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn get_array(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("expected a JSON array: {value}"))
}

/// Asserts that `hello.c` ran on device 0 and that `library` was the only offload runtime loaded.
#[track_caller]
fn assert_ran_on_library(outcome: &Outcome, library: &Path) {
    let expected = format!("result 42 on device 0\nloaded {}\n", library.canonicalize().unwrap().display());
    assert_eq!((&*outcome.stdout, &*outcome.stderr), (&*expected, ""), "{outcome}");
}

#[track_caller]
fn assert_fails_with(run: Run, status: i32, cause: &str) {
    let outcome = run.capture_output();
    assert!(outcome.status.code() == Some(status) && outcome.stderr.contains(cause), "{outcome}");
}
