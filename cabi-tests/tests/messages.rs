//! Diagnostics: errors, the host fallback note and the info log.

use cabi_tests::{Backend, Build, Outcome, Run, Runtime};
use std::collections::BTreeSet;

#[track_caller]
fn assert_stderr_contains(outcome: &Outcome, substrings: &[&str]) {
    for substring in substrings {
        assert!(outcome.stderr.contains(substring), "expected {substring:?} from {outcome}");
    }
}

const FATAL_CASES: &[(&str, &[&str])] = &[
    ("null_descriptor", &["registering", "the descriptor is null"]),
    ("negative_image_count", &["image count -1"]),
    ("null_image_array", &["images is null"]),
    ("reversed_image_bounds", &["bounds of the image"]),
    ("ragged_entry_table", &["44 bytes are not a whole number"]),
    ("unknown_descriptor", &["is not registered"]),
    ("garbage_image", &["not ELF, PTX or an offload container"]),
    ("truncated_image", &["ELF image is truncated"]),
    ("truncated_container", &["container is truncated"]),
    ("newer_container", &["container version 9"]),
    ("unknown_kernel", &["on device 0 (CPU", "is unknown"]),
    ("unknown_kernel_arguments_version", &["KernelArgs version 99"]),
    ("null_kernel_arguments", &["kernel arguments are null"]),
    ("negative_argument_count", &["count -3 is negative"]),
    ("null_argument_arrays", &["base pointers is null"]),
    ("disagreeing_requirements", &["unified_shared_memory' must be in every file"]),
    ("double_free", &["omp_target_free", "already been freed"]),
    ("foreign_free", &["omp_target_free", "was not allocated on device 0"]),
    ("free_on_another_device", &["allocated on device 1, not on device 0"]),
    ("absent_on_entry", &["target region at ", "misuse.c:", "on device 0", "'first'", "(400 bytes)", "'present'"]),
    ("absent_on_exit", &["leaving target data at ", "'first'", "'present'"]),
    ("absent_on_update", &["target update at ", "'first'", "'present'"]),
    ("extension", &["'alias[5:20]' [0x", "(80 bytes)", "'first[0:10]' [0x", "(40 bytes), made at ", "misuse.c:"]),
    ("straddling_exit_of_present_data", &["'first[0:15]'", "'first[10:10]'"]),
    ("null_section", &["'missing[0:10]' is mapped through a null pointer"]),
    ("negative_size", &["'first[0:count]' has size -20, outside the range 0 to 72057594037927935 bytes"]),
    (
        "out_of_memory",
        &["70368744177664 bytes for 'huge[0:size]'", "largest being 'first' (400 bytes at ", "'second[0:7]'"],
    ),
    ("lost_section_start", &["'grid[1:4:step][0:2]'", "lose the start of a section"]),
    ("device_out_of_range", &["device 17 does not exist: the devices are 0 to 3, and the host is 4"]),
    ("stale_interop_object", &["interop use", "has been destroyed"]),
];

const RETURNED_ERROR_CASES: &[(&str, &[&str])] = &[
    ("routine_device_out_of_range", &["omp_target_alloc: device 17", "omp_target_memcpy: device -7"]),
    (
        "oversized_allocation",
        &["is outside the range 0 to 72057594037927935 bytes", "out of memory: cannot allocate 70368744177664 bytes"],
    ),
    ("bad_copy", &["a pointer is null", "the size -4", "in dimension 1, 11 elements", "depend objects, -1"]),
    ("bad_association", &["overlaps the mapping of 'first'", "is not a pointer that omp_target_associate_ptr"]),
    ("held_association", &["omp_target_disassociate_ptr", "'ompx_hold'"]),
    ("llvm_record_and_replay", &["__tgt_activate_record_replay", "__tgt_target_kernel_replay", "not supported"]),
];

const WARNING_CASES: &[(&str, &[&str])] =
    &[("straddling_exit", &["'first[0:15]'", "'first[10:10]'", "neither copied back"])];

#[test]
fn each_misuse_is_reported_at_its_severity() {
    let run = Run::new(Build::openmp("abi/misuse.c").flag("-g").build());
    let expected_cases: BTreeSet<_> =
        FATAL_CASES.iter().chain(RETURNED_ERROR_CASES).chain(WARNING_CASES).map(|(case, _)| case.to_string()).collect();
    assert_eq!(expected_cases, run.list_cases().into_iter().collect());
    for (cases, is_fatal, level) in
        [(FATAL_CASES, true, "error"), (RETURNED_ERROR_CASES, false, "error"), (WARNING_CASES, false, "warning")]
    {
        for (case, substrings) in cases {
            let outcome = run.clone().arg(case).capture_output();
            assert!(if is_fatal { outcome.is_aborted() } else { outcome.is_success() }, "{outcome}");
            assert!(outcome.stderr.lines().all(|line| line.starts_with(&format!("offramp: {level}: "))), "{outcome}");
            assert_stderr_contains(&outcome, substrings);
        }
    }
}

fn make_placement_run(targets: &str) -> Run {
    Run::new(Build::openmp("abi/placement.c").compiler(19).targets(targets).flag("-g").build())
}

#[test]
fn the_offload_settings_are_honoured() {
    let run_with_env = |name, value| make_placement_run("cpu").env(name, value).expect_success().stdout;
    assert_eq!(run_with_env("OMP_TARGET_OFFLOAD", "DISABLED"), "0 devices, default 0, ran on the host\n");
    assert_eq!(run_with_env("OMP_TARGET_OFFLOAD", " Default "), "4 devices, default 0, ran on the device\n");
    assert_eq!(run_with_env("OMP_DEFAULT_DEVICE", "3"), "4 devices, default 3, ran on the device\n");
    assert_eq!(run_with_env("OMP_DEFAULT_DEVICE", "4"), "4 devices, default 4, ran on the host\n");
}

#[test]
fn unparsable_setting_is_reported() {
    let outcome =
        make_placement_run("cpu").env("LIBOMPTARGET_HEAP_SIZE", "lots").env("SLURM_PROCID", "5").capture_output();
    assert!(outcome.is_aborted(), "{outcome}");
    assert_stderr_contains(&outcome, &["LIBOMPTARGET_HEAP_SIZE=\"lots\"", "a size in bytes", "[rank 5]"]);
}

#[test]
fn host_fallback_is_reported_once() {
    let mismatched_run = make_placement_run("sm_90").backend(Backend::Cuda).env("OFFRAMP_SIM_CUDA_ARCH", "sm_80");
    let outcome = mismatched_run.clone().env_remove("OMP_TARGET_OFFLOAD").expect_success();
    assert_eq!((&*outcome.stdout, outcome.stderr.lines().count()), ("0 devices, default 0, ran on the host\n", 1));
    assert_stderr_contains(
        &outcome,
        &["offramp: note: ", "image for sm_90", "this machine has sm_80", "OFFRAMP_QUIET"],
    );
    assert_eq!(
        mismatched_run.clone().env_remove("OMP_TARGET_OFFLOAD").env("OFFRAMP_QUIET", "1").expect_success().stderr,
        ""
    );

    let outcome = mismatched_run.capture_output();
    assert!(outcome.is_aborted(), "{outcome}");
    assert_stderr_contains(&outcome, &["placement.c:8", "mandatory", "this machine has sm_80"]);
}

#[test]
fn missing_driver_function_is_reported() {
    let run = make_placement_run("sm_90").backend(Backend::Cuda);
    assert_stderr_contains(
        &run.clone().env("OFFRAMP_SIM_HIDE", "cuLaunchKernel").capture_output(),
        &["the driver has no cuLaunchKernel"],
    );
    assert!(run.env("OFFRAMP_SIM_HIDE", "cuMemAllocManaged").expect_success().stdout.ends_with("on the device\n"));
}

#[test]
fn each_info_bit_selects_its_lines() {
    for (bit, substring) in [
        ("1", "to(values)[16]"),
        ("4", "pointer mappings table empty"),
        ("8", "Creating new map entry"),
        ("16", "Launching kernel __omp_offloading_"),
        ("32", "Size=16, Name=values"),
    ] {
        let capture_log =
            |flags: &str| make_placement_run("cpu").env("LIBOMPTARGET_INFO", flags).expect_success().stderr;
        let lines = capture_log(bit);
        assert!(
            lines.contains(substring) && lines.lines().all(|line| line.starts_with("omptarget device 0 info: ")),
            "{lines}"
        );
        assert!(capture_log("-1").contains(substring) && !capture_log("2").contains(substring));
    }
}

#[test]
fn each_info_log_line_includes_the_rank() {
    let run = Run::new(Build::openmp("abi/dump.c").flag("-g").build());
    let log = run.env("LIBOMPTARGET_INFO", "4").env("PMI_RANK", "3").expect_success().stderr;
    assert!(log.contains("values at dump.c") && log.lines().all(|line| line.ends_with("[rank 3]")), "{log}");
}

#[test]
fn present_table_is_dumped_to_stdout() {
    let listing = Run::new(Build::openmp("abi/dump.c").flag("-g").build()).expect_success().stdout;
    assert!(listing.ends_with(" 40       2           0            values at dump.c:4:9\n"), "{listing}");
}

#[test]
fn info_log_has_the_format_of_llvm() {
    let executable = Build::openmp("abi/info_log.c").flag("-g").build();
    let [actual, expected] = [Runtime::Offramp, Runtime::Llvm22].map(|runtime| {
        let log = Run::new(&executable).runtime(runtime).env("LIBOMPTARGET_INFO", "57").expect_success().stderr;
        let mask_address = |part: &str| part.trim_start_matches(|c: char| c.is_ascii_hexdigit()).to_owned();
        let lines = log.lines().filter(|line| line.starts_with("omptarget device") && !line.contains("Launching"));
        lines.map(|line| line.split("=0x").map(mask_address).collect::<String>()).collect::<Vec<_>>()
    });
    assert!(actual.len() >= 10, "{actual:#?}");
    assert_eq!(actual, expected);
}

#[test]
fn section_dropped_by_the_compiler_is_rejected() {
    let outcome = Run::new(Build::openmp("abi/member_section.c").compiler(19).build()).capture_output();
    assert!(outcome.is_aborted(), "{outcome}");
    assert_stderr_contains(&outcome, &["loses a strided section of a struct member"]);
}
