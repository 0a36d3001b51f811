//! Features of LLVM 22 and of its development branch.

use super::amd_compiler::{assert_dimensions, make_special_run};
use crate::*;
use std::process::Command;

const STRICT_TEAMS: u32 = 0x40;
const STRICT_THREADS: u32 = 0x80;

/// Otherwise a generic kernel gets one more wavefront than it asks for.
#[test]
fn strict_bits_are_separate() {
    for (flags, requested_teams, teams, threads) in [
        (0, 0, 440, 164),
        (STRICT_THREADS, 0, 440, 100),
        (STRICT_TEAMS, 7, 7, 164),
        (STRICT_TEAMS | STRICT_THREADS, 7, 7, 100),
    ] {
        assert_dimensions(make_special_run("ENVIRONMENT_MODE=1", [3, flags, requested_teams, 100, 0]), teams, threads);
    }
}

#[test]
fn version_4_has_its_own_launch_environment() {
    let outcome = make_special_run("ENVIRONMENT_MODE=2", [4, 0, 1, 64, 0]).expect_success();
    assert_eq!(outcome.stdout, "counters 0 0, shared bytes 512\n");
}

#[test]
fn device_profile_counters_are_written() {
    let executable =
        make_build("profiled.c").compiler(22).backend(Backend::Hip).flag("-fprofile-instr-generate").build();
    let directory = paths::create_scratch_directory("device-profile");
    Run::new(executable).backend(Backend::Hip).env("LLVM_PROFILE_FILE", directory.join("run.profraw")).expect_success();
    let mut command = Command::new("llvm-profdata-22");
    command.args(["show", "--function=add_one"]).arg(directory.join("amdgcn-amd-amdhsa.run.profraw"));
    let report = cabi_tests::run_tool(&mut command);
    assert!(report.contains("Function count: 7"), "{report}");
}
