//! Under valgrind, offramp makes no invalid memory access and has no definite leak.

use std::time::Duration;

use cabi_tests::{Build, Run};

fn run_under_valgrind(run: Run) {
    let leak_flags = ["--leak-check=full", "--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"];
    let valgrind = ["valgrind", "--quiet", "--error-exitcode=99", "--fair-sched=yes"];
    run.wrapper(valgrind.into_iter().chain(leak_flags)).timeout(Duration::from_secs(180)).expect_success();
}

fn make_topic_run(topic: &str) -> Run {
    Run::new(Build::openmp(format!("openmp/{topic}.c")).build())
}

#[test]
fn pointer_cases() {
    run_under_valgrind(make_topic_run("pointers"));
}

#[test]
fn clause_order() {
    run_under_valgrind(make_topic_run("clause_order"));
}

#[test]
fn memory_routines() {
    run_under_valgrind(make_topic_run("memory_routines"));
}

#[test]
fn mapper_cases() {
    let run = make_topic_run("mappers");
    let quick_cases = run.list_cases().into_iter().filter(|case| case != "array_of_seventy_thousand");
    run_under_valgrind(run.args(quick_cases));
}

#[test]
fn reloading_a_library() {
    let plugin = Build::openmp("lifecycle/plugin.c").shared().build();
    run_under_valgrind(
        Run::new(Build::openmp("lifecycle/dlopen.c").build())
            .env("PLUGIN", plugin)
            .arg("reloading_resets_device_state"),
    );
}
