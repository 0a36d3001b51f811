use crate::*;
use cabi_tests::Backend;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::process::ExitStatusExt;

const BACKENDS: [Backend; 3] = [Backend::Cpu, Backend::Cuda, Backend::Hip];

fn build_transfer_patterns(backend: Backend) -> PathBuf {
    Build::openmp("command/transfer_patterns.c").backend(backend).flag("-gline-tables-only").build()
}

struct ProfileResult {
    outcome: Outcome,
    report: Value,
    trace: Value,
}

fn profile_program(program: &Path, backend: Backend, case: &str) -> ProfileResult {
    let directory = tempfile::tempdir().unwrap();
    let (report, trace) = (directory.path().join("report.json"), directory.path().join("trace.json"));
    let run = make_offramp_run(["profile", "--json"])
        .arg(&report)
        .arg("--trace")
        .arg(&trace)
        .arg("--")
        .arg(program)
        .arg(case);
    let outcome = run.backend(backend).env("OFFRAMP_SIM_DEVICES", "2").capture_output();
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2, "temporary files were left: {outcome}");
    ProfileResult { outcome, report: read_json(&report), trace: read_json(&trace) }
}

fn profile_case(backend: Backend, case: &str) -> ProfileResult {
    profile_program(&build_transfer_patterns(backend), backend, case)
}

fn collect_findings(backend: Backend, case: &str) -> Vec<String> {
    let ProfileResult { outcome, report, .. } = profile_case(backend, case);
    assert!(outcome.is_success(), "{outcome}");
    let summarize = |finding: &Value| {
        format!("{} {} {}/{}", finding["kind"], finding["variable"], finding["cost"]["count"], finding["out_of"])
    };
    get_array(&report["findings"]).iter().map(|finding| summarize(finding).replace('"', "")).collect()
}

pub fn filter_spans<'a>(trace: &'a Value, category: &str) -> Vec<&'a Value> {
    get_array(trace).iter().filter(|event| event["cat"] == category).collect()
}

#[test]
fn redundant_operations_are_found() {
    for backend in BACKENDS {
        for (case, expected) in [
            ("constant_input_sent_each_time", "sent_again a 9/10"),
            ("redundant_update", "sent_again a 10/10"),
            ("result_makes_a_round_trip", "sent_back a 9/10"),
            ("input_is_copied_back", "fetched_unchanged a 1/1"),
            ("scratch_mapped_in_a_loop", "allocated_in_loop b 9/10"),
            ("allocation_in_a_loop", "allocated_in_loop null 9/10"),
            ("upload_is_overwritten", "never_used a 1/1"),
            ("upload_is_never_used", "never_used a 1/1"),
        ] {
            assert_eq!(collect_findings(backend, case), [expected], "{case} on {backend:?}");
        }
    }
}

#[test]
fn hashing_budget_is_separate_for_each_direction() {
    let findings = BTreeSet::from_iter(collect_findings(Backend::Cpu, "large_constant_is_copied_in_both_directions"));
    assert_eq!(findings, ["fetched_unchanged large 10/10".into(), "sent_again large 9/10".into()].into());
}

#[test]
fn necessary_copies_are_not_reported() {
    for backend in BACKENDS {
        for case in [
            "sum_starts_from_zero",
            "upload_undoes_a_kernels_write",
            "mapping_undoes_a_kernels_write",
            "one_element_changes",
            "same_result_each_time",
            "library_reads_the_upload",
            "blocks_are_copied_between_devices",
        ] {
            assert_eq!(collect_findings(backend, case), [""; 0], "{case} on {backend:?}");
        }
    }
}

#[test]
fn the_table_counts_by_line_and_variable() {
    for backend in BACKENDS {
        let ProfileResult { outcome, report, trace } = profile_case(backend, "constant_input_sent_each_time");
        let [construct] = get_array(&report["constructs"]) else { panic!("{report}") };
        assert!(construct["place"].as_str().unwrap().ends_with("transfer_patterns.c:15"), "{construct}");
        assert_eq!((&construct["calls"], &construct["kernels"]["count"]), (&json!(10), &json!(10)));
        let counts = |variable: &Value| {
            json!([variable["to_device"]["bytes"], variable["from_device"]["bytes"], variable["allocations"]["count"]])
        };
        let variables = get_array(&construct["variables"])
            .iter()
            .map(|variable| (variable["name"].as_str().unwrap().into(), counts(variable)));
        assert_eq!(Value::Object(variables.collect()), json!({"a": [40960, 0, 10], "sum": [40, 40, 10]}));
        assert!(
            outcome.stderr.contains("transfer_patterns.c:15 target\n    a: 9 of 10 uploads sent the same bytes again"),
            "{outcome}"
        );
        assert_eq!(
            ["construct", "kernel", "to device", "from device"].map(|category| filter_spans(&trace, category).len()),
            [10, 10, 20, 10]
        );
    }
}

#[test]
fn constructs_are_distinguished_without_debug_information() {
    let ProfileResult { outcome, report, .. } =
        profile_program(&Build::openmp("command/transfer_patterns.c").build(), Backend::Cpu, "upload_is_overwritten");
    let locations: BTreeSet<_> =
        get_array(&report["constructs"]).iter().map(|entry| entry["place"].as_str().unwrap()).collect();
    assert_eq!(
        locations.iter().filter(|location| location.starts_with("transfer_patterns+0x")).count(),
        3,
        "{outcome}"
    );
    assert!(outcome.stderr.contains("upload_is_overwritten():") && outcome.stderr.contains("item 1"), "{outcome}");
}

/// The second execution of each construct takes the fast path that avoids stack unwinding.
#[test]
fn repeated_constructs_keep_their_locations_without_debug_information() {
    let program = Build::openmp("command/transfer_patterns.c").flag("-fno-unroll-loops").build();
    let report = profile_program(&program, Backend::Cpu, "redundant_update").report;
    let mut calls: Vec<_> =
        get_array(&report["constructs"]).iter().map(|entry| entry["calls"].as_u64().unwrap()).collect();
    calls.sort();
    assert_eq!(calls, [1, 1, 10, 10]);
}

#[test]
fn tasks_of_the_launch_api_are_counted() {
    let program = launch_support::build_program("examples-c/launch/sparse.c", "cpu");
    let ProfileResult { outcome, report, .. } =
        profile_program(&program, launch_support::get_target_backend("cpu"), "");
    let task = get_array(&report["constructs"]).iter().find(|construct| construct["place"] == "multiply_matrix");
    let counts = task.map(|task| [&task["kernels"]["count"], &task["to_device"]["count"]].map(Value::as_u64));
    assert!(counts.is_some_and(|[kernels, uploads]| kernels == Some(1) && uploads > Some(0)), "{outcome}");
}

#[test]
fn special_characters_in_file_names_are_escaped() {
    let source = paths::create_scratch_directory("profile-names").join("a \"quoted\" \\ naïve.c");
    fs::copy(paths::get_source_directory().join("command/hello.c"), &source).unwrap();
    let ProfileResult { report, trace, .. } =
        profile_program(&Build::openmp(&source).flag("-g").build(), Backend::Cpu, "");
    for location in [&report["constructs"][0]["place"], &filter_spans(&trace, "kernel")[0]["args"]["at"]] {
        assert!(location.as_str().unwrap().ends_with("a \"quoted\" \\ naïve.c:12"), "{location}");
    }
}

#[test]
fn report_is_written_after_a_fatal_signal() {
    for (case, signal, note) in
        [("killed_by_signal", 9, "did not reach exit"), ("crash_in_a_kernel", 4, "was still running")]
    {
        let ProfileResult { outcome, report, trace } = profile_case(Backend::Cpu, case);
        assert!(outcome.status.signal() == Some(signal) && outcome.stderr.contains(note), "{outcome}");
        assert_eq!((&report["total"]["kernels"]["count"], filter_spans(&trace, "kernel").len()), (&json!(10), 10));
        assert_eq!(report["findings"], json!([]));
    }
}

#[test]
fn output_directory_is_readable_after_the_command_is_killed() {
    let directory = paths::create_scratch_directory("profile-kept");
    let run = make_offramp_run(["profile", "--output"]).arg(&directory).args([
        "sh",
        "-c",
        r#""$0" two_threads; kill -KILL $PPID"#,
    ]);
    assert_eq!(run.arg(build_transfer_patterns(Backend::Cpu)).capture_output().status.signal(), Some(9));
    let table = make_offramp_run(["report"]).arg(&directory).expect_success().stdout;
    assert!(table.lines().any(|line| line.split_whitespace().skip(1).take(2).eq(["target", "20"])), "{table}");
}

#[test]
fn libomptarget_profile_is_valid_json_even_after_a_kill() {
    let path = paths::create_scratch_directory("profile-variable").join("trace.json");
    let outcome = Run::new(build_transfer_patterns(Backend::Cpu))
        .env("LIBOMPTARGET_PROFILE", &path)
        .arg("killed_by_signal")
        .capture_output();
    assert_eq!((outcome.status.signal(), filter_spans(&read_json(&path), "kernel").len()), (Some(9), 10));

    let unwritable =
        Run::new(make_hello_build().build()).env("LIBOMPTARGET_PROFILE", "/no/such/trace.json").capture_output();
    assert!(unwritable.stderr.contains("cannot write the profile /no/such/trace.json"), "{unwritable}");
}

#[test]
fn forked_child_writes_separate_files() {
    let report = profile_case(Backend::Cpu, "forked_child").report;
    let kernels: Vec<_> =
        get_array(&report["processes"]).iter().map(|process| &process["total"]["kernels"]["count"]).collect();
    assert_eq!(kernels, [2, 10]);

    let directory = paths::create_scratch_directory("profile-fork");
    Run::new(build_transfer_patterns(Backend::Cpu))
        .env("LIBOMPTARGET_PROFILE", directory.join("t.json"))
        .arg("forked_child")
        .expect_success();
    let traces = fs::read_dir(directory).unwrap().map(|entry| read_json(&entry.unwrap().path()));
    assert_eq!(traces.map(|trace| filter_spans(&trace, "kernel").len()).collect::<BTreeSet<_>>(), [2, 10].into());
}

#[test]
fn threads_and_queues_have_named_tracks_without_overlaps() {
    let trace = profile_case(Backend::Cuda, "two_threads").trace;
    let get_number = |value: &Value| value.as_f64().unwrap();
    let mut track_ends = BTreeMap::new();
    for span in get_array(&trace).iter().filter(|event| event["ph"] == "X") {
        let start = get_number(&span["ts"]);
        let previous = track_ends.insert(span["tid"].to_string(), start + get_number(&span["dur"]));
        assert!(previous.is_none_or(|end| end < start + 0.001), "{span}");
    }
    let names = get_array(&trace).iter().filter(|event| event["name"] == "thread_name");
    let names: Vec<_> = names.map(|event| event["args"]["name"].as_str().unwrap()).collect();
    assert_eq!(names.len(), track_ends.len());
    assert_eq!(names.iter().filter(|name| name.contains("thread")).count(), 2);
    assert!(names.contains(&"device 0 stream 0"), "{names:?}");
}

#[test]
fn memory_is_bounded() {
    let run = make_offramp_run(["profile", "--trace", "/dev/null"]).arg(build_transfer_patterns(Backend::Cpu));
    assert!(run.arg("memory_is_bounded").expect_success().stderr.contains("200000"));
}

#[test]
fn usage_errors_are_reported() {
    assert_fails_with(
        make_offramp_run(["profile", "--trace", "/no/such/t.json", "true"]),
        2,
        "cannot write /no/such/t.json",
    );
    assert!(make_offramp_run(["profile", "true"]).expect_success().stderr.contains("nothing was offloaded"));

    let directory = paths::create_scratch_directory("profile-mistakes");
    let (report, profile_run) = (
        make_offramp_run(["report"]).arg(&directory),
        make_offramp_run(["profile", "-o"]).arg(&directory).arg(make_hello_build().build()),
    );
    assert_fails_with(report.clone(), 2, "holds no profiles");
    profile_run.expect_success();
    assert_fails_with(profile_run, 2, "an earlier run");
    assert_fails_with(report.clone().args(["--trace", "/dev/null"]), 2, "needs --trace when profiling");
    let profile = fs::read_dir(&directory).unwrap().next().unwrap().unwrap().path();
    fs::write(&profile, &fs::read(&profile).unwrap()[..200]).unwrap();
    assert_fails_with(report, 2, "truncated");
}

fn build_call_sites(wrapper_attributes: &str) -> PathBuf {
    Build::openmp("command/call_sites.cpp")
        .flag("-g")
        .flag(format!("-DWRAPPER_ATTRIBUTES={wrapper_attributes}"))
        .build()
}

fn get_integer(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("expected an integer: {value}"))
}

fn find_construct<'a>(report: &'a Value, kind: &str) -> &'a Value {
    get_array(&report["constructs"]).iter().find(|construct| construct["construct"] == kind).unwrap()
}

#[test]
fn the_time_split_accounts_for_the_elapsed_time() {
    let ProfileResult { outcome, report, trace } = profile_program(&build_call_sites(""), Backend::Cpu, "");
    let [elapsed, kernels, copies, waiting, runtime, host] =
        ["elapsed", "kernels", "copies", "waiting", "runtime", "host"].map(|part| get_integer(&report["time"][part]));
    assert!(
        host >= 200_000_000 && runtime > 0 && waiting == 0 && kernels + copies + runtime + host == elapsed,
        "{outcome}"
    );
    let get_total = |counter: &str| get_integer(&report["total"][counter]["nanoseconds"]);
    assert!(kernels == get_total("kernels") && copies.abs_diff(get_total("to_device") + get_total("from_device")) < 10);
    assert_eq!(report["peak_device_bytes"], 8_008_000);

    let target = find_construct(&report, "target");
    let [total, min, max] = ["total", "min", "max"].map(|key| get_integer(&target["durations"][key]));
    assert!(min < max && min + max == total && total > kernels, "{target}");
    assert_eq!(target["function"], "solver::Field::scale_values");
    assert_eq!(filter_spans(&trace, "kernel")[0]["name"], "solver::Field::scale_values():19");
}

#[test]
fn the_callers_of_a_wrapper_are_distinguished() {
    for attributes in ["__attribute__((always_inline))", "__attribute__((noinline))"] {
        let ProfileResult { outcome, report, .. } = profile_program(&build_call_sites(attributes), Backend::Cpu, "");
        let sites = get_array(&find_construct(&report, "update")["call_sites"]).iter();
        let sites = sites.map(|site| (site["name"].as_str().unwrap().into(), site["from_device"]["bytes"].clone()));
        let expected = json!({"main at call_sites.cpp:29": 8_000_000, "main at call_sites.cpp:30": 8000});
        assert_eq!(Value::Object(sites.collect()), expected, "{outcome}");
        assert!(outcome.stderr.contains("from main at call_sites.cpp:30"), "{outcome}");
    }
}

#[test]
fn advice_names_only_clauses_that_the_source_has() {
    for (case, advice) in [
        ("input_is_copied_back", "map it with `to` only"),
        ("implicit_map_is_copied_back", "It is mapped implicitly"),
        ("download_is_repeated", "Update it only after a kernel"),
    ] {
        let outcome = profile_case(Backend::Cpu, case).outcome;
        assert!(outcome.stderr.contains(advice) && !outcome.stderr.contains("`from`"), "{outcome}");
    }
    let run = make_offramp_run(["profile", "--all"]).arg(Build::openmp("command/pointer_members.c").flag("-g").build());
    assert!(run.expect_success().stderr.contains("No waste found"));
}

#[test]
fn small_findings_need_all() {
    let list_findings = |flags: &[&str]| {
        let run = make_offramp_run(["profile"]).args(flags).arg(build_transfer_patterns(Backend::Cpu));
        run.arg("small_waste_beside_large_copies").expect_success().stderr
    };
    let (default, all) = (list_findings(&[]), list_findings(&["--all"]));
    assert!(default.contains("No waste found") && default.contains("1 finding is below the threshold"), "{default}");
    assert!(all.contains("1 of 1 downloads brought back unchanged data"), "{all}");
}

#[test]
fn reused_descriptors_are_not_written() {
    let ProfileResult { outcome, report, trace } = profile_case(Backend::Cpu, "descriptors_are_reused");
    assert!(outcome.is_success(), "{outcome}");
    assert_eq!((get_array(&report["constructs"]).len(), filter_spans(&trace, "kernel").len()), (2, 1002));
}

#[test]
fn a_profile_that_cannot_be_written_does_not_end_the_program() {
    // The directory is gone for a process that outlives the command, and a full disk leaves an empty file.
    let scripts = [r#"rmdir "$OFFRAMP_PROFILE"; "$0""#, r#": >"$OFFRAMP_PROFILE/a.profile"; OFFRAMP_PROFILE= "$0""#];
    for (script, cause) in scripts.into_iter().zip(["the program continues without it", "a.profile is empty"]) {
        let outcome =
            make_offramp_run(["profile", "sh", "-c", script]).arg(make_hello_build().build()).capture_output();
        assert!(outcome.stdout.starts_with("result 42") && outcome.stderr.contains(cause), "{outcome}");
        assert!(outcome.status.code() == Some(2) && !outcome.stderr.contains("nothing was offloaded"), "{outcome}");
    }
    let run = make_offramp_run([
        "profile",
        "--trace",
        "/dev/null",
        "sh",
        "-c",
        r#"ulimit -f 200; "$0" descriptors_are_reused"#,
    ]);
    let outcome = run.arg(build_transfer_patterns(Backend::Cpu)).expect_success();
    assert!(outcome.stderr.contains("ends here") && outcome.stderr.contains("1001"), "{outcome}");
}

#[test]
fn fortran_arrays_and_files_have_their_names() {
    let program = Build::openmp("command/array_names.f90").flag("-g").build();
    let ProfileResult { outcome, report, .. } = profile_program(&program, Backend::Cpu, "");
    for (kind, line, variable) in [("enter data", 9, "coefficients"), ("target", 10, "implicit_results")] {
        let construct = find_construct(&report, kind);
        assert!(construct["place"].as_str().unwrap().ends_with(&format!("array_names.f90:{line}")), "{outcome}");
        let is_array = |part: &Value| part["name"] == variable && get_integer(&part["to_device"]["bytes"]) >= 8000;
        assert!(get_array(&construct["variables"]).iter().any(is_array), "{outcome}");
    }
    assert!(!outcome.stderr.contains("unnamed") && !outcome.stderr.contains("-g"), "{outcome}");
}

#[test]
fn gpu_times_come_from_device_events_and_add_no_wait() {
    for (backend, mode) in [(Backend::Cuda, "0"), (Backend::Cuda, "1"), (Backend::Hip, "1")] {
        let report = paths::create_scratch_directory("profile-device-times").join("report.json");
        let count_waits = |run: Run| {
            let run = run.arg(build_transfer_patterns(backend)).arg("kernels_on_present_data").backend(backend);
            let log = run
                .env("OFFRAMP_ASYNC", mode)
                .env("OFFRAMP_SIM_BEST_TEAMS", "1")
                .env("OFFRAMP_SIM_LOG", "-")
                .expect_success()
                .stderr;
            log.matches("StreamQuery").count() + log.matches("Synchronize").count()
        };
        assert_eq!(
            count_waits(make_offramp_run(["profile", "--json"]).arg(&report)),
            count_waits(make_offramp_run(["run"]))
        );
        // The simulator's model gives each of these kernels 100 µs, and up to 1% more.
        let durations = find_construct(&read_json(&report), "target")["launches"][0]["durations"].clone();
        let [count, min, max] = ["count", "min", "max"].map(|key| get_integer(&durations[key]));
        assert!(count == 10 && min >= 99_990 && max <= 101_000, "{durations}");
    }
}

#[test]
fn the_effect_of_async_is_estimated() {
    let report = paths::create_scratch_directory("profile-async").join("report.json");
    let run = make_offramp_run(["profile", "--json"]).arg(&report).arg(build_transfer_patterns(Backend::Cuda));
    // The driver's first answers keep the host waiting, although the device has finished.
    let run = run.arg("kernels_on_present_data").backend(Backend::Cuda).env("OFFRAMP_SIM_NOT_READY", "100");
    let outcome = run.env("OFFRAMP_SIM_BEST_TEAMS", "1").env("EXPOSE_DATA", "1").expect_success();
    let time = &read_json(&report)["time"];
    assert!((1..get_integer(&time["elapsed"])).contains(&get_integer(&time["async_saving"])), "{outcome}");
    let note = outcome.stderr.lines().find(|line| line.starts_with("With --async")).unwrap_or_default();
    let source = fs::read_to_string(paths::get_source_directory().join("command/transfer_patterns.c")).unwrap();
    let line = source.lines().enumerate().filter(|(_, text)| text.contains("use_device_ptr")).last().unwrap().0 + 1;
    assert!(note.contains(&format!("transfer_patterns.c:{line} enter data")), "{outcome}");
}

#[test]
fn nowait_regions_run_on_separate_streams() {
    let ProfileResult { outcome, report, trace } = profile_case(Backend::Cuda, "independent_tasks");
    let total = ["kernels", "to_device", "from_device"].map(|counter| get_integer(&report["total"][counter]["count"]));
    assert!(outcome.is_success() && total == [2; 3] && filter_spans(&trace, "from device").len() == 2, "{outcome}");
    assert_eq!(
        BTreeSet::from_iter(filter_spans(&trace, "kernel").iter().map(|span| get_integer(&span["tid"]))).len(),
        2
    );
    assert!(!outcome.stderr.contains("omp_target_memcpy") && !outcome.stderr.contains("still running"), "{outcome}");
}
