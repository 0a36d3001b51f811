//! The CPU device gives kernels a device's OpenMP state, leaves the process alone, and works with the usual tools.

use cabi_tests::{Build, LIBOMP_VERSIONS, Run, Runtime, paths, run_tool};
use std::path::PathBuf;
use std::process::Command;

fn run_contexts(compiler: u32, flags: &[&str], libomp_versions: &[u32]) {
    let program = Build::openmp("cpu_device/contexts.c").compiler(compiler).flag("-O0").flags(flags).build();
    for &version in libomp_versions {
        let run = Run::new(&program).libomp(version).env("OMP_NUM_THREADS", "3");
        // The largest team takes seconds on two cores, so it gets only the oldest and the newest libomp.
        let has_large_team = [LIBOMP_VERSIONS.first(), LIBOMP_VERSIONS.last()].contains(&Some(&version));
        if has_large_team { run.env("WITH_LARGE_TEAM", "1") } else { run }.assert_each_case_passes();
    }
}

#[test]
fn contexts_without_tasks() {
    run_contexts(16, &[], &[16, 19, 22, 23]);
}

#[test]
fn contexts_with_tasks_on_every_libomp() {
    run_contexts(16, &["-DWITH_TASKS"], &LIBOMP_VERSIONS);
}

#[test]
fn contexts_with_an_ompt_tool() {
    run_contexts(22, &["-DWITH_TOOL", "-rdynamic"], &[22, 23]);
    run_contexts(22, &["-DWITH_TOOL", "-DWITH_TASKS", "-rdynamic"], &[22, 23]);
}

fn build_library() -> PathBuf {
    Build::openmp("cpu_device/library.c").shared().build()
}

#[test]
fn process_is_left_alone() {
    let run = Run::new(Build::openmp("cpu_device/process.c").build()).env("LIBRARY", build_library());
    run.assert_each_case_passes();
    run.clone().env("OFFRAMP_IMAGE_DIR", "/dev/null").assert_each_case_passes();
    let unlimited_stack = ["sh", "-c", r#"ulimit -s unlimited && exec "$@""#, "sh"];
    run.wrapper(unlimited_stack).arg("deferred_region_has_a_large_stack").expect_success();
}

fn make_inspected_run() -> Run {
    Run::new(Build::openmp("cpu_device/inspected.c").flag("-gdwarf-4").build())
}

#[test]
fn image_files_are_reused_and_repaired() {
    let directory = paths::create_scratch_directory("image-files");
    let run = make_inspected_run().env("OFFRAMP_IMAGE_DIR", &directory).arg("threads");
    let list_images = || {
        let images = directory.read_dir().unwrap().next().unwrap().unwrap().path();
        images.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>()
    };
    run.expect_success();
    let images = list_images();
    assert_eq!(images.len(), 1);
    std::fs::write(&images[0], "truncated").unwrap();
    run.expect_success();
    assert_eq!(list_images(), images);
}

#[test]
fn valgrind_names_kernel_functions_and_sees_overruns() {
    for (argument, expected) in [("crash", "iterate_value"), ("overrun", "0 bytes after a block")] {
        let outcome = make_inspected_run().wrapper(["valgrind", "--quiet"]).arg(argument).capture_output();
        assert!(outcome.stderr.contains(expected), "{outcome}");
    }
}

#[test]
fn core_file_names_kernel_functions() {
    let program = Build::openmp("cpu_device/inspected.c").flag("-gdwarf-4").build();
    let core = paths::create_scratch_directory("kernel-core").join("core");
    let save_core = format!("generate-core-file {}", core.display());
    Run::new(&program)
        .wrapper(["gdb", "-batch", "-ex", "run", "-ex", &save_core, "--args"])
        .arg("crash")
        .expect_success();
    let backtrace = run_tool(Command::new("gdb").args(["-batch", "-ex", "backtrace"]).arg(program).arg(core));
    assert!(backtrace.contains("iterate_value"), "{backtrace}");
}

/// clang would link the sanitizer's archive into the device image too, so the archive is passed as a host object.
fn build_sanitized(sanitizer: &str, archive: &str) -> PathBuf {
    let directory = paths::create_scratch_directory(&format!("sanitizer-{sanitizer}"));
    let archive = run_tool(Command::new("clang-22").arg(format!("-print-file-name=libclang_rt.{archive}-x86_64.a")));
    let source = paths::get_source_directory().join("cpu_device/inspected.c");
    let script = r#"clang="clang-22 -O1 -g -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu"
        ld -r --whole-archive "$1" -o runtime.o && $clang -fsanitize="$2" -c "$3" -o program.o &&
        $clang runtime.o program.o -o program -rdynamic -lm -lresolv -Xoffload-linker --unresolved-symbols=ignore-all"#;
    run_tool(
        Command::new("sh").args(["-c", script, "sh", archive.trim(), sanitizer]).arg(source).current_dir(&directory),
    );
    directory.join("program")
}

#[test]
fn address_sanitizer_sees_an_overrun() {
    let run = Run::new(build_sanitized("address", "asan"));
    run.clone().arg("threads").expect_success();
    let outcome = run.arg("overrun").capture_output();
    assert!(outcome.stderr.contains("AddressSanitizer: heap-buffer-overflow"), "{outcome}");
}

#[test]
fn thread_sanitizer_reports_no_false_race() {
    let outcome = Run::new(build_sanitized("thread", "tsan")).arg("threads").expect_success();
    assert_eq!(outcome.stderr, "");
}

fn get_command_path() -> PathBuf {
    Runtime::Offramp.get_library_path().with_file_name("offramp")
}

#[test]
fn program_with_the_shared_asan_runtime_starts() {
    let program = paths::create_scratch_directory("shared-asan").join("program");
    let source = paths::get_source_directory().join("cpu_device/launched.c");
    let flags = ["-fsanitize=address", "-Wl,--allow-shlib-undefined", "-o"];
    run_tool(Command::new("gcc").arg(source).arg(build_library()).args(flags).arg(&program));
    Run::new(get_command_path()).arg("run").arg(program).expect_success();
}

#[test]
fn ignored_signals_stay_ignored() {
    for (launcher, signals) in [("run", "PIPE,HUP"), ("run", "USR2"), ("profile", "PIPE,CHLD")] {
        let ignore_signals = ["env", "--default-signal", &format!("--ignore-signal={signals}")];
        let print_ignored = ["grep", "SigIgn", "/proc/self/status"];
        let expected = Run::new("env").wrapper(ignore_signals).args(print_ignored).expect_success();
        let run = Run::new(get_command_path()).wrapper(ignore_signals).arg(launcher).args(print_ignored);
        assert_eq!(run.expect_success().stdout, expected.stdout);
    }
}
