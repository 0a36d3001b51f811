//! Exit, fork, dlopen and many threads never make offramp crash, hang or leak.

use cabi_tests::{Backend, Build, Run};

/// The repetition count for races that occur only once per process.
const ATTEMPT_COUNT: usize = 10;

fn make_run(program: &str, compiler: u32, backend: Backend) -> Run {
    Run::new(make_build(program, compiler, backend).build()).backend(backend)
}

fn make_build(program: &str, compiler: u32, backend: Backend) -> Build {
    Build::openmp(format!("lifecycle/{program}.c")).compiler(compiler).backend(backend)
}

fn repeat_exit_cases(compiler: u32, backend: Backend) {
    let run = make_run("exit", compiler, backend);
    (0..ATTEMPT_COUNT).for_each(|_| run.assert_each_case_passes());
}

#[test]
fn exit_when_images_unregister_through_atexit() {
    repeat_exit_cases(22, Backend::Cpu);
}

#[test]
fn exit_when_images_unregister_in_a_destructor() {
    repeat_exit_cases(18, Backend::Cpu);
}

#[test]
fn exit_on_cuda() {
    repeat_exit_cases(19, Backend::Cuda);
}

#[test]
fn threads_on_cpu() {
    make_run("threads", 22, Backend::Cpu).assert_each_case_passes();
}

#[test]
fn threads_on_cuda() {
    make_run("threads", 19, Backend::Cuda).assert_each_case_passes();
}

#[test]
fn soak_on_cpu() {
    make_run("soak", 22, Backend::Cpu).assert_each_case_passes();
}

#[test]
fn soak_on_gpus() {
    for backend in [Backend::Cuda, Backend::Hip] {
        make_run("soak", 19, backend).env("OFFRAMP_SIM_DEVICES", "2").assert_each_case_passes();
    }
}

#[test]
fn fork_on_cpu() {
    make_run("fork", 22, Backend::Cpu).assert_each_case_passes();
}

#[test]
fn fork_on_cuda_reports_why_the_child_fails() {
    let outcome = make_run("fork", 19, Backend::Cuda).expect_success();
    assert!(outcome.stdout.contains("ok child_cannot_use_the_gpu"), "{outcome}");
    assert!(outcome.stderr.lines().any(|line| line.starts_with("offramp") && line.contains("fork")), "{outcome}");
}

fn make_dlopen_run(compiler: u32, backend: Backend, plugin_flags: &[&str]) -> Run {
    let plugin = make_build("plugin", compiler, backend).shared().flags(plugin_flags).build();
    make_run("dlopen", compiler, backend).env("PLUGIN", plugin)
}

#[test]
fn dlopen_on_cpu() {
    for compiler in [18, 22] {
        make_dlopen_run(compiler, Backend::Cpu, &[]).assert_each_case_passes();
    }
}

#[test]
fn dlopen_on_cuda() {
    make_dlopen_run(19, Backend::Cuda, &[]).assert_each_case_passes();
}

#[test]
fn dlopen_of_a_library_that_offloads_in_its_constructor() {
    let run = make_dlopen_run(22, Backend::Cpu, &["-DOFFLOAD_WHILE_LOADING"]);
    run.assert_each_case_passes();
    for _ in 0..ATTEMPT_COUNT {
        run.clone().arg("starting_devices_while_another_thread_loads").expect_success();
    }
}

#[test]
fn dlopen_from_a_program_without_openmp() {
    let plugin = make_build("plugin", 22, Backend::Cpu).shared().build();
    Run::new(Build::plain_c("lifecycle/plugin_host.c").build()).env("PLUGIN", plugin).assert_each_case_passes();
}
