//! Tests of the simulated drivers, called directly and through LLVM libomptarget.

use std::collections::BTreeMap;

use cabi_tests::{Backend, Build, Run, Runtime, build_simulated_drivers, paths};

const GPU_BACKENDS: [Backend; 2] = [Backend::Cuda, Backend::Hip];

/// A plain C program that calls the driver of `backend`, with real kernels to load.
fn make_driver_run(source: &str, backend: Backend) -> Run {
    let kernels = Build::openmp("gpu/driver/kernels.cpp").compiler(19).backend(backend).build();
    let flags = match backend {
        Backend::Hip => ["-DHIP".into(), "-l:libamdhip64.so.6".into()],
        _ => [format!("-isystem{}", paths::get_tools_directory().join("cuda12/include").display()), "-lcuda".into()],
    };
    let program =
        Build::plain_c(source).flags(flags).flag(format!("-L{}", build_simulated_drivers().display())).build();
    // A host build lists libomptarget as a dependency, but never calls it.
    let run = Run::new(program).runtime(Runtime::Llvm19).backend(backend).env("OFFRAMP_SIM_DEVICES", "2");
    run.env("OFFRAMP_SIM_TWIN", kernels.with_extension("twin")).env("KERNELS", kernels)
}

#[test]
fn drivers_behave_as_documented() {
    for backend in GPU_BACKENDS {
        make_driver_run("gpu/driver/behaviour.c", backend).assert_each_case_passes();
    }
}

#[test]
fn each_misuse_aborts_with_its_message() {
    for backend in GPU_BACKENDS {
        let run = make_driver_run("gpu/driver/misuse.c", backend);
        for case in run.list_cases() {
            let outcome = run.clone().arg(case).capture_output();
            let expected = outcome.stdout.lines().next().unwrap();
            let is_expected_report = |line: &str| line.starts_with("offramp-sim: misuse:") && line.contains(expected);
            assert!(outcome.is_aborted() && outcome.stderr.lines().any(is_expected_report), "{outcome}");
        }
    }
}

#[test]
fn a_call_fails_by_number_or_by_name() {
    for (backend, number, name) in [(Backend::Cuda, "6", "cuMemAlloc_v2:2"), (Backend::Hip, "4", "hipMalloc:2")] {
        let run = make_driver_run("gpu/driver/behaviour.c", backend).arg("the_second_allocation_fails");
        for failure in [number, name] {
            run.clone().env("OFFRAMP_SIM_FAIL", failure).expect_success();
        }
    }
}

#[test]
fn a_symbol_can_be_hidden() {
    for (backend, name) in [(Backend::Cuda, "cuMemcpyPeerAsync"), (Backend::Hip, "hipMemcpyPeerAsync")] {
        let run = make_driver_run("gpu/driver/behaviour.c", backend);
        run.arg("a_symbol_is_hidden").env("OFFRAMP_SIM_HIDE", name).expect_success();
    }
}

fn make_llvm_run(source: &str, runtime: Runtime) -> Run {
    let program = Build::openmp(source).compiler(19).backend(Backend::Cuda).build();
    Run::new(program).runtime(runtime).backend(Backend::Cuda).env("OFFRAMP_SIM_DEVICES", "2")
}

/// LLVM libomptarget works on real GPUs, so none of its calls may be reported as misuse.
#[test]
fn llvm_passes_on_the_simulated_cuda_driver() {
    for runtime in [Runtime::Llvm19, Runtime::Llvm22] {
        for source in ["workload.c", "several_devices.c", "unified_memory.c", "device_heap.c", "launches.c"] {
            make_llvm_run(&format!("gpu/{source}"), runtime).expect_success();
        }
        let run = make_llvm_run("gpu/nowait.c", runtime).env("LIBOMP_NUM_HIDDEN_HELPER_THREADS", "1");
        run.args(["regions_on_present_data_overlap", "regions_that_copy_overlap"]).expect_success();
        make_llvm_run("gpu/large_copies.c", runtime)
            .arg("a_source_may_change_once_the_construct_ends")
            .expect_success();
        let outcome = make_llvm_run("gpu/constructors.cpp", runtime).expect_success();
        assert_eq!(outcome.stdout, "history 12\nhistory 12\ndestroyed 2\ndestroyed 1\n");
    }
}

/// These counts are the baseline for offramp's call counts.
#[test]
fn llvm_call_counts_match_the_baseline() {
    let outcome = make_llvm_run("gpu/call_counts.c", Runtime::Llvm22).arg("--without-rows").expect_success();
    let calls: BTreeMap<_, _> = outcome.stdout.lines().map(|line| line.split_once(' ').unwrap()).collect();
    let expected_counts = [("empty", "2 0"), ("present", "4 0"), ("scalars", "25 0"), ("reduction", "22 1")];
    for (region, calls_and_allocations) in expected_counts.into_iter().chain([("temporary", "13 1")]) {
        assert_eq!(calls[region], calls_and_allocations, "{region}");
    }
}
