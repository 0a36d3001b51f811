//! GPU-specific behaviour, observed through the simulated drivers.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use cabi_tests::{Backend, Build, Outcome, Run, Runtime, paths};

/// Declares a module with one test for each driver.
macro_rules! on_both_drivers {
    ($(#[$doc:meta])* fn $name:ident($backend:ident) $body:block) => {
        $(#[$doc])*
        mod $name {
            use super::*;

            fn run_test($backend: Backend) $body

            #[test]
            fn cuda() {
                run_test(Backend::Cuda);
            }

            #[test]
            fn hip() {
                run_test(Backend::Hip);
            }
        }
    };
}

mod compatibility {
    mod amd;
    mod amd_compiler;
    mod bitcode;
    mod clang_23;
    mod newest_llvm;
    mod nvidia;
}

/// clang 19 is the newest compiler whose own GPU library is packaged.
fn make_build(source: &str) -> Build {
    Build::openmp(format!("gpu/{source}")).compiler(19)
}

fn make_run(source: &str, backend: Backend) -> Run {
    Run::new(make_build(source).backend(backend).build()).backend(backend)
}

fn select_by_backend(backend: Backend, cuda: &'static str, hip: &'static str) -> &'static str {
    if backend == Backend::Cuda { cuda } else { hip }
}

/// Runs the program, which must succeed, and returns the lines of the driver's call log.
fn collect_driver_log(run: Run, name: &str) -> Vec<String> {
    let log = paths::create_scratch_directory(name).join("calls.log");
    run.env("OFFRAMP_SIM_LOG", &log).expect_success();
    fs::read_to_string(log).unwrap().lines().map(String::from).collect()
}

type Launch = BTreeMap<String, String>;

fn collect_launches(run: Run, name: &str) -> Vec<Launch> {
    let parse_field = |text: &str| text.split_once('=').map(|(key, value)| (key.into(), value.into())).unwrap();
    let log = collect_driver_log(run, name);
    log.iter()
        .filter_map(|line| line.strip_prefix("  kernel "))
        .map(|record| record.split(' ').map(parse_field).collect())
        .collect()
}

fn has_message(outcome: &Outcome) -> bool {
    outcome.stderr.lines().any(|line| line.starts_with("offramp:"))
}

/// Whether the program aborted or exited with an error, with an offramp message and no driver misuse report.
fn is_diagnosed_failure(outcome: &Outcome) -> bool {
    let has_failed = outcome.is_aborted() || outcome.status.code().is_some_and(|code| code != 0);
    has_failed && !outcome.timed_out && has_message(outcome) && !outcome.stderr.contains("offramp-sim: misuse")
}

#[test]
fn hip_last_error_is_preserved_for_the_program() {
    make_run("last_error.c", Backend::Hip).assert_each_case_passes();
}

#[test]
fn cuda_printf_is_flushed() {
    make_run("printing.c", Backend::Cuda).assert_each_case_passes();
}

#[test]
fn launches_match_llvm() {
    // Device addresses vary. The first argument is the launch environment, which the driver validates on use.
    let normalize_launch = |launch: Launch| {
        let arguments = launch["arguments"]
            .split(',')
            .skip(1)
            .map(|argument| if argument.starts_with('@') { "@" } else { argument });
        let dimensions = ["name", "grid", "block", "shared"].map(|key| launch[key].as_str());
        dimensions.into_iter().chain(arguments).collect::<Vec<_>>().join(" ")
    };
    for (compiler, llvm_runtime) in [(19, Runtime::Llvm19), (22, Runtime::Llvm22)] {
        let executable = make_build("launches.c").compiler(compiler).backend(Backend::Cuda).build();
        let [actual, expected] = [Runtime::Offramp, llvm_runtime].map(|runtime| {
            let run = Run::new(&executable).backend(Backend::Cuda).runtime(runtime);
            collect_launches(run, "launches").into_iter().map(normalize_launch).collect::<Vec<_>>()
        });
        assert_eq!((actual.len(), expected.len()), (38, 38));
        let differences: Vec<_> =
            actual.iter().zip(&expected).filter(|(actual, expected)| actual != expected).collect();
        assert!(differences.is_empty(), "(offramp, {llvm_runtime:?}): {differences:#?}");
    }
}

#[test]
fn amd_launches_stay_within_the_limits() {
    assert_eq!(collect_launches(make_run("launches.c", Backend::Hip), "amd-launches").len(), 38);
}

on_both_drivers! {
    fn steady_state_call_counts(backend) {
        let outcome = make_run("call_counts.c", backend).expect_success();
        let mut calls = BTreeMap::new();
        for line in outcome.stdout.lines() {
            let [region, count, allocations] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            assert_eq!(allocations, "0", "{region} allocates: {outcome}");
            calls.insert(region, count.parse::<u32>().unwrap());
        }
        let call_limits = [
            ("empty", 2),
            ("present", 2),
            ("scalars", 5),
            ("reduction", 5),
            ("temporary", 5),
            ("pointer_struct", 5),
            ("strided_update_few", 5),
            ("strided_update_many", 5),
            ("memcpy_rect_few", 5),
            ("memcpy_rect_many", 5),
            ("mapper_few", 8),
            ("mapper_many", 8),
        ];
        for (region, limit) in call_limits {
            assert!(calls[region] <= limit, "{region} exceeds the limit of {limit} driver calls: {outcome}");
        }
    }
}

on_both_drivers! {
    fn a_long_wait_blocks_on_an_event(backend) {
        let run = make_run("device_heap.c", backend).env("OFFRAMP_SIM_NOT_READY", "1G");
        let blocking_wait = select_by_backend(backend, "cuEventSynchronize", "hipEventSynchronize");
        assert!(collect_driver_log(run, &format!("long-wait-{backend:?}")).iter().any(|call| call == blocking_wait));
        make_run("workload.c", backend).env("OFFRAMP_SIM_NOT_READY", "3").expect_success();
    }
}

on_both_drivers! {
    fn several_devices_work_with_and_without_peer_access(backend) {
        let run = make_run("several_devices.c", backend).env("OFFRAMP_SIM_DEVICES", "3");
        run.assert_each_case_passes();
        run.env("OFFRAMP_SIM_PEER_ACCESS", "0").arg("copies_pass_between_devices").expect_success();
    }
}

on_both_drivers! {
    fn unused_and_hidden_devices_are_never_initialized(backend) {
        let run = make_run("several_devices.c", backend).env("OFFRAMP_SIM_DEVICES", "4");
        let expect_devices = |run: Run, count, device_mask| {
            let run = run.env("EXPECTED_DEVICE_COUNT", count).env("EXPECTED_DEVICE_MASK", device_mask);
            run.arg("only_the_last_device_is_initialized").expect_success();
        };
        expect_devices(run.clone(), "4", "8");
        let variable = select_by_backend(backend, "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES");
        expect_devices(run.clone().env(variable, "3,1"), "2", "2");
        let variable = select_by_backend(backend, "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES");
        expect_devices(run.env(variable, "2"), "1", "4");
    }
}

#[test]
fn cubins_from_cuda_13_run() {
    let executable = make_build("workload.c").targets("sm_90-cuda13").build();
    Run::new(executable).backend(Backend::Cuda).expect_success();
}

#[test]
fn the_image_for_the_amd_device_is_chosen() {
    let run = Run::new(make_build("workload.c").targets("gfx90a,gfx942").build()).backend(Backend::Hip);
    for target in ["gfx90a:sramecc-:xnack-", "gfx942:sramecc+:xnack+"] {
        run.clone().env("OFFRAMP_SIM_HIP_ARCH", target).expect_success();
    }
}

on_both_drivers! {
    fn architecture_mismatch_names_the_device_and_the_image(backend) {
        let device = select_by_backend(backend, "sm_80", "gfx1100");
        let setting = select_by_backend(backend, "OFFRAMP_SIM_CUDA_ARCH", "OFFRAMP_SIM_HIP_ARCH");
        let outcome = make_run("workload.c", backend).env(setting, device).capture_output();
        let names_both = outcome.stderr.contains(device) && outcome.stderr.contains(backend.get_offload_target());
        assert!(is_diagnosed_failure(&outcome) && names_both, "{outcome}");
    }
}

#[test]
fn ptx_loads_through_the_driver() {
    let host_build = Build::plain_c("gpu/ptx_image.c").flag("-DHOST_BUILD").shared().build();
    let executable = Build::plain_c("gpu/ptx_image.c").flag(Runtime::Offramp.get_library_path()).build();
    Run::new(executable).backend(Backend::Cuda).env("OFFRAMP_SIM_TWIN", host_build).expect_success();
}

on_both_drivers! {
    fn constructors_and_destructors_run_once(backend) {
        let outcome = make_run("constructors.cpp", backend).expect_success();
        assert_eq!(outcome.stdout, "history 12\nhistory 12\ndestroyed 2\ndestroyed 1\n");
    }
}

on_both_drivers! {
    fn large_copies(backend) {
        make_run("large_copies.c", backend).assert_each_case_passes();
    }
}

on_both_drivers! {
    fn memory_pool_is_bounded_and_trimmed_under_pressure(backend) {
        let make_case_run = |name| make_run("cache.c", backend).env("OFFRAMP_SIM_MEMORY", "256M").arg(name);
        let make_limited_run =
            |name, mebibytes: u64| make_case_run(name).env("OFFRAMP_CACHE_LIMIT", (mebibytes << 20).to_string());
        make_limited_run("freed_blocks_are_reused", 64).expect_success();
        make_limited_run("pool_limit_is_enforced", 16).expect_success();
        make_limited_run("the_cache_is_emptied_when_memory_runs_out", 256).expect_success();
        make_limited_run("small_item_does_not_hold_a_large_one", 1).expect_success();
        make_case_run("small_item_does_not_hold_many_small_ones").expect_success();
        make_case_run("other_libraries_keep_half_the_memory").expect_success();
        let outcome = make_case_run("oversized_request_fails_without_side_effects").expect_success();
        assert!(has_message(&outcome), "{outcome}");
    }
}

#[test]
fn a_fat_binary_runs_on_all_three_kinds_of_device() {
    Run::new(make_build("fat_binary.c").targets("sm_90,gfx90a,cpu").build()).backend(Backend::Cuda).expect_success();
}

on_both_drivers! {
    fn unified_memory_without_pageable_memory_access_is_a_warning(backend) {
        let run = make_run("unified_memory.c", backend);
        assert_eq!(run.expect_success().stderr, "");
        let outcome = make_run("unified_allocation.c", backend).env("OFFRAMP_SIM_PAGEABLE_ACCESS", "0").expect_success();
        assert!(outcome.stderr.contains("warning: the program requires unified_shared_memory"), "{outcome}");
    }
}

on_both_drivers! {
    fn stack_and_heap_settings_apply(backend) {
        let run = make_run("device_heap.c", backend).env("LIBOMPTARGET_STACK_SIZE", "8192");
        let launch = &collect_launches(run.env("LIBOMPTARGET_HEAP_SIZE", "3145728"), &format!("limits-{backend:?}"))[0];
        assert_eq!((launch["stack"].as_str(), launch["heap"].as_str()), ("8192", "3145728"));
    }
}

on_both_drivers! {
    fn a_kernel_fault_names_its_source_line(backend) {
        let executable = make_build("kernel_fault.c").backend(backend).flag("-gline-tables-only").build();
        for kind in ["address", "trap", "teams", "nowait"] {
            let outcome = Run::new(&executable).backend(backend).arg(kind).capture_output();
            let location = format!("kernel_fault.c:{}", outcome.stdout.trim());
            assert!(is_diagnosed_failure(&outcome) && outcome.stderr.contains(&location), "{outcome}");
        }
    }
}

on_both_drivers! {
    fn missing_symbol_is_reported_only_if_required(backend) {
        let run = make_run("workload.c", backend).env("OFFRAMP_SIM_DEVICES", "2");
        let required_symbol = select_by_backend(backend, "cuLaunchKernel", "hipModuleLaunchKernel");
        let outcome = run.clone().env("OFFRAMP_SIM_HIDE", required_symbol).capture_output();
        assert!(is_diagnosed_failure(&outcome) && outcome.stderr.contains(required_symbol), "{outcome}");
        run.env("OFFRAMP_SIM_HIDE", select_by_backend(backend, "cuDeviceGetUuid_v2", "hipDeviceGetUuid")).expect_success();
    }
}

on_both_drivers! {
    /// For each failing call, the program either finishes with correct results or terminates with a message.
    fn failure_of_each_driver_call_is_handled(backend) {
        let run = make_run("workload.c", backend).env("OFFRAMP_SIM_DEVICES", "2").timeout(Duration::from_secs(20));
        let log = collect_driver_log(run.clone(), &format!("each-call-{backend:?}"));
        let call_count = log.iter().filter(|line| !line.starts_with(' ')).count();
        let mut injected_count = 0;
        for call_number in 1..=call_count {
            let outcome = run.clone().env("OFFRAMP_SIM_FAIL", call_number.to_string()).capture_output();
            injected_count += usize::from(outcome.stderr.contains("offramp-sim: failing call"));
            let is_finished = outcome.is_success() && outcome.stdout == "finished\n";
            let has_wrong_result = outcome.stdout.contains("wrong result");
            assert!(is_finished || is_diagnosed_failure(&outcome) && !has_wrong_result, "{outcome}");
        }
        // The number of polls varies a little from run to run.
        assert!(injected_count * 2 > call_count, "only {injected_count} of {call_count} failures were injected");
    }
}
