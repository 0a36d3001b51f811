//! Work that outlasts its construct: target tasks, and blocking constructs under `OFFRAMP_ASYNC=1`.

use std::fs;
use std::process::Command;

use cabi_tests::{Backend, Build, LIBOMP_VERSIONS, Run, paths, run_tool};

const GPU_BACKENDS: [Backend; 2] = [Backend::Cuda, Backend::Hip];

fn make_run(build: Build, backend: Backend) -> Run {
    Run::new(build.compiler(19).backend(backend).build()).backend(backend).env("OFFRAMP_SIM_DEVICES", "2")
}

fn is_wait(driver_call: &str) -> bool {
    driver_call.ends_with("Query") || driver_call.ends_with("Synchronize")
}

#[test]
fn task_graphs_match_their_serial_order_on_each_libomp() {
    let program = Build::openmp("openmp/task_graphs.c").compiler(16).build();
    for version in LIBOMP_VERSIONS {
        Run::new(&program).libomp(version).assert_each_case_passes();
    }
    let run = Run::new(Build::openmp("openmp/task_graphs.c").build());
    run.expect_success();
    run.wrapper(["taskset", "-c", "0"]).expect_success();
}

#[test]
fn waits_cover_target_tasks_on_each_libomp() {
    let source = "openmp/task_waits_library.c";
    // With `-fopenmp`, GCC would link its own runtime.
    let directory = paths::create_scratch_directory("gcc-tasks");
    let script = r#"gcc -Wall -Werror -fopenmp -fPIC -c "$0" -o library.o && gcc -shared library.o -o library.so"#;
    run_tool(
        Command::new("sh").args(["-c", script]).arg(paths::get_source_directory().join(source)).current_dir(&directory),
    );
    let libraries = [Build::plain_c(source).flag("-fopenmp").shared().build(), directory.join("library.so")];
    let run = Run::new(Build::openmp("openmp/task_waits.c").compiler(16).build()).env("OMP_CANCELLATION", "true");
    for (version, library) in LIBOMP_VERSIONS.into_iter().zip(libraries.iter().cycle()) {
        run.clone().libomp(version).env("LIBRARY", library).assert_each_case_passes();
    }
}

#[test]
fn random_programs_match_their_model_with_and_without_deferral() {
    for source in ["openmp/task_graphs.c", "openmp/random_threads.c"] {
        for backend in GPU_BACKENDS {
            for (is_async, is_eager) in [("0", "0"), ("1", "0"), ("1", "1")] {
                let run = make_run(Build::openmp(source), backend).env("OFFRAMP_SIM_EAGER", is_eager);
                run.env("OFFRAMP_ASYNC", is_async).expect_success();
            }
        }
    }
}

#[test]
fn target_tasks_overlap() {
    for backend in GPU_BACKENDS {
        let run = make_run(Build::openmp("gpu/nowait.c"), backend);
        run.env("OFFRAMP_SIM_BLOCKING_COPIES", "1").assert_each_case_passes();
    }
}

#[test]
fn update_does_not_wait_for_a_running_region() {
    for backend in GPU_BACKENDS {
        make_run(Build::openmp("gpu/running_region.c"), backend)
            .env("OFFRAMP_SIM_EAGER", "1")
            .assert_each_case_passes();
    }
}

#[test]
fn each_observer_sees_completed_work() {
    for backend in GPU_BACKENDS {
        let plugin = Build::openmp("lifecycle/plugin.c").compiler(19).backend(backend).shared().build();
        let run = make_run(Build::openmp("gpu/async.c"), backend);
        run.env("OFFRAMP_ASYNC", "1").env("OFFRAMP_CACHE_LIMIT", "0").env("PLUGIN", plugin).assert_each_case_passes();
    }
}

#[test]
fn images_and_listeners_decide_whether_kernels_are_deferred() {
    const KERNEL_COUNT: usize = 50;
    let is_deferred = |backend, feature: &str, (variable, value)| {
        let build = Build::openmp("gpu/async_images.c").flags([&format!("-DKERNEL_COUNT={KERNEL_COUNT}"), feature]);
        let log = paths::create_scratch_directory("async-images").join("calls.log");
        let run = make_run(build, backend).env("OFFRAMP_ASYNC", "1").env(variable, value);
        run.env("OFFRAMP_SIM_LOG", &log).expect_success();
        let calls = fs::read_to_string(log).unwrap();
        calls.lines().filter(|call| is_wait(call)).count() < KERNEL_COUNT
    };
    let is_on = ("OFFRAMP_ASYNC", "1");
    for backend in GPU_BACKENDS {
        assert!(is_deferred(backend, "-DPLAIN", is_on));
        assert!(!is_deferred(backend, "-DPLAIN", ("OFFRAMP_ASYNC", "")));
        assert!(!is_deferred(backend, "-DPLAIN", ("LIBOMPTARGET_INFO", "-1")));
        assert!(!is_deferred(backend, "-DUNIFIED", is_on));
    }

    assert!(!is_deferred(Backend::Cuda, "-DPRINTF", is_on));
}

#[test]
fn late_fault_names_its_candidates_and_fails_the_process() {
    for backend in GPU_BACKENDS {
        let run = make_run(Build::openmp("gpu/kernel_fault.c").flag("-gline-tables-only"), backend);
        for kind in ["address", "trap", "teams"] {
            let outcome = run.clone().env("OFFRAMP_ASYNC", "1").arg(kind).capture_output();
            let location = format!("kernel_fault.c:{}", outcome.stdout.lines().next().unwrap());
            assert!(outcome.is_aborted() && outcome.stderr.contains(&location), "{outcome}");
            assert_eq!(outcome.stderr.contains("run again without --async"), kind != "address", "{outcome}");
        }
    }
}

/// Returns the driver calls, and the waits among them, that one more iteration of `application` makes.
fn count_iteration_calls(run: &Run, application: &str) -> [usize; 2] {
    // Tasks may be scheduled differently in the two runs, so the one that measures the set-up is kept short.
    const SETUP_ITERATION_COUNT: usize = 2;
    const ITERATION_COUNT: usize = 40;
    let count_calls = |iteration_count: usize| {
        let log = paths::create_scratch_directory("application-calls").join("calls.log");
        let run = run.clone().env("BENCH_QUICK", "1").env("BENCH_ITERATIONS", iteration_count.to_string());
        run.env("OFFRAMP_SIM_LOG", &log).arg(format!("{application}_small")).expect_success();
        let log = fs::read_to_string(log).unwrap();
        let is_excluded = |call: &str| [" ", "etDevice", "Create"].iter().any(|part| call.contains(part));
        let calls = log.lines().filter(|call| !is_excluded(call));
        [calls.clone().count(), calls.filter(|call| is_wait(call)).count()]
    };
    let (short, long) = (count_calls(SETUP_ITERATION_COUNT), count_calls(SETUP_ITERATION_COUNT + ITERATION_COUNT));
    [0, 1].map(|index| (long[index].saturating_sub(short[index]) + ITERATION_COUNT / 2) / ITERATION_COUNT)
}

#[test]
fn applications_stay_within_their_driver_calls() {
    let directory = paths::get_repository_root().join("benches/applications");
    let files = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    let mut sources: Vec<_> = files.filter(|path| path.extension() == Some("c".as_ref())).collect();
    sources.sort();
    // The calls and waits of an iteration: by default, and with deferral. How often threads and tasks poll varies.
    let limits = [
        ("krylov", [18, 6], [12, 2]),
        ("hydro", [27, 12], [15, 1]),
        ("fdtd", [6, 3], [3, 0]),
        ("stream", [13, 5], [8, 1]),
        ("halo", [34, 17], [21, 4]),
        ("remap", [15, 3], [12, 3]),
        ("particles", [20, 4], [16, 4]),
        ("walkers", [48, 16], [48, 16]),
        ("pipeline", [64, 24], [64, 24]),
        ("tiles", [32, 12], [32, 12]),
    ];
    for backend in GPU_BACKENDS {
        let run = make_run(Build::openmp(&sources[0]).flags(&sources[1..]), backend);
        for (application, default_limits, deferred_limits) in limits {
            for (is_async, [max_calls, max_waits]) in [("0", default_limits), ("1", deferred_limits)] {
                let [calls, waits] = count_iteration_calls(&run.clone().env("OFFRAMP_ASYNC", is_async), application);
                let case = format!("{application} on {backend:?} with OFFRAMP_ASYNC={is_async}");
                assert!(calls <= max_calls && waits <= max_waits, "{case} makes {calls} calls and {waits} waits");
            }
        }
    }
}
