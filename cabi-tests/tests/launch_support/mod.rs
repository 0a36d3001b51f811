//! Builds programs that use the launch API, each with its image.

use cabi_tests::{Backend, Run, Runtime, paths, run_tool};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

/// `source` is relative to the repository, and `target` one of `examples-c/launch/build`.
pub fn build_program(source: impl AsRef<Path>, target: &str) -> PathBuf {
    static PROGRAM_CACHE: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let source = paths::get_repository_root().join(source);
    let name = format!("{}-{}-{target}", env!("CARGO_CRATE_NAME"), source.file_stem().unwrap().display());
    let compile = |name: &String| {
        let program = paths::create_scratch_directory(name).join("program");
        let mut build = Command::new(paths::get_repository_root().join("examples-c/launch/build"));
        build.arg(target).arg(&source).arg(&program).arg("-I").arg(paths::get_source_directory().join("support"));
        run_tool(build.env("OFFRAMP_LIBRARY", Runtime::Offramp.get_library_path()));
        program
    };
    PROGRAM_CACHE
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner())
        .entry(name)
        .or_insert_with_key(compile)
        .clone()
}

/// Fails each driver call of the case `any_driver_call_may_fail` in turn. At least `min_error_count` must be reported.
#[allow(dead_code, reason = "not every test program injects failures")]
pub fn assert_each_driver_call_may_fail(run: &Run, min_error_count: usize) {
    let run_with_failure = |call: u32| -> Vec<u32> {
        let run = run.clone().arg("any_driver_call_may_fail").env("OFFRAMP_SIM_FAIL", call.to_string());
        run.expect_success().stdout.split_whitespace().filter_map(|token| token.parse().ok()).collect()
    };
    let [calls_before, calls_after, 0] = run_with_failure(1_000_000)[..] else {
        panic!("the submission failed without an injected failure")
    };
    let error_count = (calls_before + 1..=calls_after).filter(|&call| run_with_failure(call)[2] != 0).count();
    assert!(error_count >= min_error_count, "{error_count} of {}", calls_after - calls_before);
}

pub fn get_target_backend(target: &str) -> Backend {
    match target {
        "cpu" => Backend::Cpu,
        "ptx" | "sm_90" => Backend::Cuda,
        _ => Backend::Hip,
    }
}
