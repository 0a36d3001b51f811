//! The launch API of `offramp.h` and CUDA-style launches, on the CPU device and both simulated drivers.

mod launch_support;

use cabi_tests::{Backend, Build, Run, Runtime, paths, run_tool};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

const TARGETS: [&str; 4] = ["cpu", "ptx", "sm_90", "gfx90a"];

fn make_run(source: impl AsRef<Path>, target: &str) -> Run {
    Run::new(launch_support::build_program(source, target)).backend(launch_support::get_target_backend(target))
}

#[test]
fn examples_print_expected_output() {
    let examples = [
        ("adjoint", "0 wrong gradients; the groups overlapped\n"),
        ("reduction", "69900 values sum to -22717500.0, with 2944 bytes of shared memory\n"),
        ("sparse", "0 wrong rows of 500\n"),
    ];
    for (name, expected_stdout) in examples {
        for target in TARGETS {
            let run = make_run(format!("examples-c/launch/{name}.c"), target).env("OFFRAMP_SIM_EAGER", "1");
            assert_eq!(run.expect_success().stdout, expected_stdout, "{target}");
        }
    }
}

#[test]
fn a_stored_plan_runs_in_other_processes_on_every_target() {
    let file = paths::create_scratch_directory("stored-plan").join("adjoint.plan");
    for (index, target) in TARGETS.into_iter().enumerate() {
        let run = make_run("examples-c/launch/adjoint.c", target).env("OFFRAMP_SIM_EAGER", "1").arg(&file);
        let action = if index == 0 { "stored" } else { "loaded" };
        assert_eq!(
            run.expect_success().stdout,
            format!("{action} the plan\n0 wrong gradients; the groups overlapped\n")
        );
    }
    // The other program's module has none of the plan's names.
    let directory = paths::create_scratch_directory("stored-plan-mismatch");
    let copy_file = |example: &str, name: &str| {
        let program = launch_support::build_program(format!("examples-c/launch/{example}.c"), "cpu");
        fs::hard_link(program.with_file_name(name), directory.join(name)).unwrap();
    };
    copy_file("adjoint", "program");
    copy_file("sparse", "program.image");
    let outcome = Run::new(directory.join("program")).arg(&file).capture_output();
    assert_eq!(outcome.stderr, "offramp_plan_load: task 3: sizes: the image has no variable \"range\"\n");
}

#[test]
fn task_cases_pass() {
    TARGETS.into_iter().for_each(|target| make_run("cabi-tests/launch/tasks.c", target).assert_each_case_passes());
    let cases = make_run("cabi-tests/launch/tasks.c", "sm_90").list_cases();
    for gpu_only in ["clusters_run", "a_tensor_map_describes_the_device_copy", "cooperative_blocks_run_at_once"] {
        assert!(cases.iter().any(|case| case == gpu_only), "{gpu_only}");
    }
}

#[test]
fn errors_are_returned_without_leaks() {
    for target in ["cpu", "sm_90", "gfx90a"] {
        let run = make_run("cabi-tests/launch/task_errors.c", target);
        run.assert_each_case_passes();
        assert_eq!(run.arg("bad_tasks_run_nothing").expect_success().stderr, "");
    }
}

#[test]
fn invalid_setting_is_returned_as_an_error() {
    let outcome = make_run("examples-c/launch/sparse.c", "cpu").env("OFFRAMP_CACHE_LIMIT", "lots").capture_output();
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("OFFRAMP_CACHE_LIMIT"), "{outcome}");
}

#[test]
fn each_driver_call_of_a_submission_may_fail() {
    for target in ["sm_90", "gfx90a"] {
        launch_support::assert_each_driver_call_may_fail(&make_run("cabi-tests/launch/task_errors.c", target), 20);
    }
}

#[test]
fn missing_driver_functions_disable_only_dependent_features() {
    let tasks = make_run("cabi-tests/launch/tasks.c", "sm_90");
    let group_case = "groups_follow_the_serial_task_before_them_and_join_before_the_next";
    tasks.clone().env("OFFRAMP_SIM_HIDE", "cuStreamWaitEvent").arg(group_case).expect_success();
    let cases = tasks.env("OFFRAMP_SIM_HIDE", "cuLaunchKernelEx").list_cases();
    assert!(!cases.iter().any(|case| case.starts_with("clusters") || case.starts_with("cooperative")), "{cases:?}");
}

#[test]
fn info_log_reports_each_task_as_a_region() {
    let run = make_run("cabi-tests/launch/tasks.c", "cpu").env("LIBOMPTARGET_INFO", "-1");
    let log = run.arg("groups_follow_the_serial_task_before_them_and_join_before_the_next").expect_success().stderr;
    let count_launches = |kernel: &str| log.lines().filter(|line| line.contains(kernel)).count();
    assert_eq!((count_launches("append"), count_launches("kernel add")), (6, 1), "{log}");
}

/// Generates kernels with random signatures that copy their arguments to an output buffer. The host build reads its
/// parameters as a C struct, and the simulated drivers use the offsets in the image's metadata, so all three layouts
/// must agree.
#[test]
fn argument_offsets_match_clang_metadata() {
    const TYPES: [&str; 10] = ["char", "short", "int", "long", "float", "double", "C3", "S3", "I5", "Wide"];
    let mut state = 0x0ff_4a39_u64;
    let mut generate_random = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    let (mut kernels, mut calls) = (String::new(), String::new());
    for kernel in 0..40 {
        let types: Vec<_> = (0..1 + generate_random(7)).map(|_| TYPES[generate_random(TYPES.len())]).collect();
        let format_each = |format_one: fn(usize, &str) -> String| {
            types.iter().enumerate().map(|(i, type_name)| format_one(i, type_name)).collect::<String>()
        };
        let (parameters, copies) =
            (format_each(|i, type_name| format!("({type_name}, p{i}), ")), format_each(|i, _| format!("ECHO(p{i}); ")));
        writeln!(kernels, "KERNEL(k{kernel}, {parameters}(char *, out)) {{ {copies}}}").unwrap();
        writeln!(calls, "CALL(k{kernel}, {});", format_each(|_, type_name| format!("NEXT({type_name}), "))).unwrap();
    }
    let template = fs::read_to_string(paths::get_source_directory().join("launch/signatures.c.in")).unwrap();
    let source = paths::create_scratch_directory("signatures").join("signatures.c");
    fs::write(&source, template.replace("@KERNELS@", &kernels).replace("@CALLS@", &calls)).unwrap();
    for target in TARGETS {
        assert_eq!(make_run(&source, target).expect_success().stdout, "40 kernels got their arguments\n");
    }
}

#[test]
fn chevron_launches_run_in_both_parameter_forms() {
    for compiler in ["22", "23"] {
        let directory = paths::create_scratch_directory(&format!("chevrons-{compiler}"));
        let (executable, log) = (directory.join("chevrons"), directory.join("log"));
        run_tool(
            Command::new(paths::get_source_directory().join("launch/build-chevrons")).arg(compiler).arg(&executable),
        );
        let run = Run::new(executable).backend(Backend::Cuda);
        run.clone().env("OFFRAMP_SIM_LOG", &log).expect_success();
        let log = fs::read_to_string(log).unwrap();
        for launch in [
            "name=mix_arguments grid=3x2x1 block=1x1x1 shared=60000",
            "grid=7x1x1 block=1x1x1 shared=0",
            "cooperative=1",
        ] {
            assert!(log.contains(launch), "{launch}: {log}");
        }
        run.clone().env("OFFRAMP_ASYNC", "1").expect_success();
        let outcome = run.clone().arg("fault").capture_output();
        assert!(outcome.is_aborted() && outcome.stderr.contains("(kernel append_digit)"), "{outcome}");
        let outcome = run.arg("too-wide").expect_success();
        assert!(outcome.stderr.contains("llvmLaunchKernel: kernel mix_arguments on device 0"), "{outcome}");
    }
}

#[test]
fn a_region_can_be_launched_cooperatively() {
    let host_build = Build::plain_c("gpu/ptx_image.c").shared().flag("-DHOST_BUILD").build();
    let executable = Build::plain_c("gpu/ptx_image.c").flag(Runtime::Offramp.get_library_path()).build();
    let run =
        Run::new(executable).backend(Backend::Cuda).env("OFFRAMP_SIM_TWIN", host_build).env("OFFRAMP_SIM_LOG", "-");
    assert!(!run.expect_success().stderr.contains("cooperative=1"));
    assert!(run.arg("cooperative").expect_success().stderr.contains("cooperative=1"));
}

#[test]
fn profile_names_each_task_kernel_and_check_has_no_findings() {
    let run_offramp = |arguments: &[&str], example: &str| {
        let run = Run::new(Runtime::Offramp.get_library_path().with_file_name("offramp")).args(arguments).arg("--");
        let run = run.env("XDG_CACHE_HOME", paths::create_build_directory("command-cache"));
        run.arg(launch_support::build_program(format!("examples-c/launch/{example}.c"), "cpu")).expect_success()
    };
    let report = paths::create_scratch_directory("task-profile").join("report.json");
    run_offramp(&["profile", "--json", report.to_str().unwrap()], "adjoint");
    let report = fs::read_to_string(report).unwrap();
    for kernel in ["find_active", "wait_for_peer", "run_forward_pass", "run_reverse_pass"] {
        assert!(report.contains(&format!("\"{kernel}\"")), "{report}");
    }
    assert!(run_offramp(&["check"], "reduction").stderr.contains("0 findings"));
}
