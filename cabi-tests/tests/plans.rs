//! Plans, size expressions and ordering, on the CPU device and both simulated drivers.

mod launch_support;

use cabi_tests::{Backend, Run, Runtime, paths, run_tool};
use launch_support::{assert_each_driver_call_may_fail, build_program, get_target_backend};
use std::fs;
use std::process::Command;

const TUNABLE_CASE: &str = "a_tunable_task_covers_its_range";

fn make_run(target: &str) -> Run {
    Run::new(build_program("cabi-tests/launch/plans.c", target)).backend(get_target_backend(target))
}

/// Runs the command `offramp` on one case.
fn make_command_run(arguments: &[&str], target: &str, case: &str) -> Run {
    let run = Run::new(Runtime::Offramp.get_library_path().with_file_name("offramp")).args(arguments).arg("--");
    let run = run.env("XDG_CACHE_HOME", paths::create_build_directory("command-cache"));
    run.backend(get_target_backend(target)).arg(build_program("cabi-tests/launch/plans.c", target)).arg(case)
}

#[test]
fn plan_cases_pass() {
    for target in ["cpu", "sm_90", "gfx90a"] {
        let run = make_run(target).env("OFFRAMP_SIM_DEVICES", "2");
        let has_call_counts = run.list_cases().iter().any(|case| case.starts_with("a_launch_is_one_call"));
        assert_eq!(has_call_counts, target != "cpu");
        run.assert_each_case_passes();
    }
}

#[test]
fn a_size_is_read_in_place_from_a_zero_copy_buffer() {
    let run = make_run("gfx90a").env("OFFRAMP_SIM_INTEGRATED", "1").env("OFFRAMP_SIM_LOG", "-");
    let log = run.arg("a_grid_is_computed_from_a_bound_buffer_that_an_earlier_task_writes").expect_success().stderr;
    assert!(!log.contains("hipMemcpyDtoHAsync"), "{log}");
}

#[test]
fn plans_run_on_streams_where_the_driver_lacks_a_function() {
    let cases = [
        "random_plans_match_the_same_lists",
        "lists_and_plans_follow_earlier_submissions_without_a_wait",
        "tasks_run_between_the_work_of_a_stream",
    ];
    for hidden in ["cuGraphLaunch", "cuGraphNodeSetEnabled", "cuStreamWaitEvent"] {
        make_run("sm_90").env("OFFRAMP_SIM_HIDE", hidden).args(cases).expect_success();
    }
    make_run("gfx90a").env("OFFRAMP_SIM_HIP_VERSION", "50731921").args(cases).expect_success();
}

#[test]
fn each_driver_call_of_a_launch_may_fail() {
    for target in ["sm_90", "gfx90a"] {
        assert_each_driver_call_may_fail(&make_run(target), 10);
    }
}

#[test]
fn profile_and_record_see_each_task() {
    let directory = paths::create_scratch_directory("plan-tools");
    let [report, recording] = ["report.json", "recording"].map(|name| directory.join(name).display().to_string());
    make_command_run(&["profile", "--json", &report], "sm_90", TUNABLE_CASE).expect_success();
    let report = fs::read_to_string(report).unwrap();
    assert!(["\"increment_range\"", "\"mix_values\""].iter().all(|kernel| report.contains(kernel)), "{report}");

    let arguments = ["record", "--kernel", "report_scratch", "-o", &recording];
    make_command_run(&arguments, "cpu", "stacks_are_laid_out_from_slots_and_bounds").expect_success();
    let command = Runtime::Offramp.get_library_path().with_file_name("offramp");
    let outcome = Run::new(command).arg("replay").arg(&recording).expect_success();
    assert!(outcome.stdout.contains("report_scratch"), "{outcome}");
}

#[test]
fn tune_finds_the_sizes_of_a_tunable_task_and_a_graph_uses_them() {
    let file = paths::create_scratch_directory("plan-tune").join("sizes.tuning").display().to_string();
    let run = make_command_run(&["tune", "-o", &file], "sm_90", TUNABLE_CASE);
    run.env("OFFRAMP_SIM_BEST_TEAMS", "1024").env("OFFRAMP_SIM_BEST_THREADS", "64").expect_success();
    let run = make_command_run(&["run", "--tuning", &file], "sm_90", TUNABLE_CASE);
    let log = run.env("OFFRAMP_SIM_LOG", "-").expect_success().stderr;
    for line in
        ["cuGraphLaunch", "name=increment_range grid=1024x1x1 block=64x1x1", "name=mix_values grid=1x1x1 block=1x1x1"]
    {
        assert_eq!(log.matches(line).count(), 100, "{line}: {}", fs::read_to_string(&file).unwrap());
    }
}

#[test]
fn the_rust_example_prints_expected_output() {
    let (root, directory) = (paths::get_repository_root(), paths::create_scratch_directory("rust-example"));
    let (image, program) = (directory.join("kernels.so"), directory.join("plan"));
    let mut clang = Command::new("clang-22");
    clang.args(["-Wall", "-Werror", "-shared", "-fPIC", "-Iinclude", "examples-rust/kernels.c", "-o"]);
    run_tool(clang.arg(&image).current_dir(root));
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition", "2024", "-Dwarnings", "examples-rust/plan.rs", "-o"]).arg(&program).arg("-L");
    run_tool(rustc.arg(Runtime::Offramp.get_library_path().parent().unwrap()).current_dir(root));
    let outcome = Run::new(program).backend(Backend::Cpu).arg(image).expect_success();
    assert_eq!(outcome.stdout, "x sums to 135000 and y to 41000\n");
}
