//! `offramp check` on the programs of `check/`, whose comments list the expected findings (see `check/variants.h`).

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use cabi_tests::{Backend, Build, Outcome, Run, Runtime, paths};
use serde_json::{Value, json};

/// A set of (kind, variable, line).
type Findings = BTreeSet<(String, String, u64)>;

fn make_build(file: &str) -> Build {
    Build::openmp(format!("check/{file}")).flag("-g")
}

fn make_check_command() -> Run {
    let run = Run::new(Runtime::Offramp.get_library_path().with_file_name("offramp")).without_soname_links();
    run.env("XDG_CACHE_HOME", paths::create_build_directory("check-cache")).arg("check")
}

fn make_check_run(program: &Path, options: &[&str]) -> Run {
    make_check_command().args(["--json", "-"]).args(options).arg("--").arg(program)
}

/// The JSON report follows the program's own output on stdout.
fn parse_report(outcome: &Outcome) -> Value {
    let start = outcome.stdout.find("{\n").unwrap_or_else(|| panic!("no report: {outcome}"));
    serde_json::from_str(&outcome.stdout[start..]).unwrap()
}

fn collect_findings(outcome: &Outcome, sections: &[&str]) -> Findings {
    let report = parse_report(outcome);
    let entries = sections.iter().flat_map(|section| report[section].as_array().unwrap());
    let get_text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    entries
        .map(|finding| {
            (get_text(&finding["kind"]), get_text(&finding["variable"]), finding["line"].as_u64().unwrap_or(0))
        })
        .collect()
}

fn parse_expectations(file: &str) -> BTreeMap<String, Findings> {
    parse_markers(file, "// expect: ")
}

fn parse_markers(file: &str, marker: &str) -> BTreeMap<String, Findings> {
    let source = fs::read_to_string(paths::get_source_directory().join("check").join(file)).unwrap();
    let (mut cases, mut case) = (BTreeMap::<String, Findings>::new(), "");
    for (line, line_number) in source.lines().zip(1..) {
        if let Some(remainder) = line.strip_prefix("CASE(") {
            case = remainder.split_once(')').unwrap().0;
            cases.insert(case.into(), Findings::new());
        }
        for (kind, variable) in line.split(marker).skip(1).map(|text| text.trim().split_once(' ').unwrap()) {
            cases.get_mut(case).unwrap().insert((kind.into(), variable.into(), line_number));
        }
    }
    cases
}

fn assert_clean(run: Run, case: &str, failures: &mut Vec<String>) {
    let outcome = run.arg(case).capture_output();
    if !outcome.is_success() || !collect_findings(&outcome, &["findings", "notes"]).is_empty() {
        failures.push(format!("{case} is a correct program, expected no findings: {outcome}"));
    }
}

fn check_correct_and_buggy_variants(file: &str) {
    let (run, mut failures) = (make_check_run(&make_build(file).build(), &[]), Vec::new());
    let (notes, alternatives) = (parse_markers(file, "// note: "), parse_markers(file, "// or: "));
    for (case, findings) in parse_expectations(file) {
        assert_clean(run.clone(), &case, &mut failures);
        let (expected, section, status) =
            if findings.is_empty() { (&notes[&case], "notes", 0) } else { (&findings, "findings", 1) };
        if !expected.is_empty() {
            let outcome = run.clone().arg(&case).env("BUG", "1").capture_output();
            let actual = collect_findings(&outcome, &[section]);
            let is_expected = actual == *expected || (!actual.is_empty() && actual == alternatives[&case]);
            if !is_expected || outcome.status.code() != Some(status) {
                failures.push(format!("{case}: expected {expected:?}: {outcome}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn stale_data() {
    check_correct_and_buggy_variants("stale.c");
}

#[test]
fn host_pointers() {
    check_correct_and_buggy_variants("pointers.c");
}

#[test]
fn bounds_and_lifetimes() {
    check_correct_and_buggy_variants("bounds.c");
}

#[test]
fn host_reads() {
    check_correct_and_buggy_variants("host_reads.c");
}

#[test]
fn sections_and_crashes() {
    check_correct_and_buggy_variants("crashes.c");
}

/// The report for the buggy variant of `case`.
fn run_buggy_variant(file: &str, case: &str, options: &[&str]) -> Outcome {
    make_check_run(&make_build(file).build(), options).arg(case).env("BUG", "1").capture_output()
}

#[test]
fn crash_report_names_the_line_the_address_and_the_cause() {
    for (case, expected_texts) in [
        ("null_member_is_dereferenced", ["on address 0x14, through 'v.values'", "map(v.values[0:n])"]),
        ("member_is_outside_the_mapped_part", ["'p->values', which was never copied", "SIGSEGV"]),
        ("worker_uses_a_wild_index", ["byte 68719476736 of the nearest mapping, 'a[0:N]'", "on address 0x"]),
        ("worker_overflows_its_stack", ["its stack overflowed", "OMP_STACKSIZE"]),
    ] {
        let outcome = run_buggy_variant("crashes.c", case, &[]);
        assert!(expected_texts.iter().all(|text| outcome.stderr.contains(text)), "{outcome}");
        let finding = &parse_report(&outcome)["findings"][0];
        let lines_below_region = finding["related"][0]["line"].as_u64().unwrap() - finding["line"].as_u64().unwrap();
        assert!((1..=3).contains(&lines_below_region), "{outcome}");
    }
}

#[test]
fn free_of_mapped_memory_names_its_line() {
    for (file, case) in [("bounds.c", "freed_while_mapped"), ("classes.cpp", "vector_grows_while_mapped")] {
        let outcome = run_buggy_variant(file, case, &[]);
        let line = parse_expectations(file)[case].first().unwrap().2 + 2;
        assert!(outcome.stderr.contains(&format!("{file}:{line} while still mapped")), "{outcome}");
    }
}

#[test]
fn fortran_findings_name_the_array_and_the_file() {
    let outcome = make_check_run(&make_build("names.f90").build(), &[]).capture_output();
    let expected = [("uninitialized-read", "coefficients", 10), ("freed-while-mapped", "weights", 15)];
    let expected = expected.map(|(kind, variable, line)| (kind.into(), variable.into(), line));
    assert_eq!(collect_findings(&outcome, &["findings"]), Findings::from(expected), "{outcome}");
    for text in ["names.f90:10: error", "names.f90:9:", "'!$omp target update to(coefficients)'", "names.f90:16 while"]
    {
        assert!(outcome.stderr.contains(text), "{text}: {outcome}");
    }
    assert!(
        ["FIRModule", "#pragma", "with -g", "unnamed"].iter().all(|text| !outcome.stderr.contains(text)),
        "{outcome}"
    );
}

#[test]
fn mpi_send_of_an_old_copy_is_a_finding_and_an_unused_tail_is_a_note() {
    let flags = cabi_tests::run_tool(Command::new("pkg-config").args(["--cflags", "--libs", "ompi-c"]));
    let program = make_build("halo.c").flags(flags.split_whitespace()).build();
    let options =
        "--allow-run-as-root --oversubscribe -n 2 --mca pml ob1 --mca btl self,vader --mca mpi_yield_when_idle 1";
    let run = make_check_run("mpirun".as_ref(), &[]).args(options.split(' ')).arg(program);
    let outcome = run.expect_success();
    assert_eq!(parse_report(&outcome)["notes"][0]["kind"], "uninitialized-copy", "{outcome}");
    let outcome = run.env("BUG", "1").capture_output();
    assert_eq!(
        collect_findings(&outcome, &["findings"]),
        parse_expectations("halo.c")["halo_is_sent_without_an_update"]
    );
    assert!(outcome.stderr.contains("MPI_Send then read") && outcome.stderr.contains("[rank 0, 1]"), "{outcome}");
    assert_eq!(parse_report(&outcome)["exit_code"], 0);
}

#[test]
fn thorough_check_can_be_limited_to_a_kernel_or_a_variable() {
    let (case, expectations) = ("one_update_is_missing_late_in_the_run", parse_expectations("scale.c"));
    let kernel_location = format!("scale.c:{}", expectations[case].first().unwrap().2);
    for options in
        [["--thorough-variable", "coefficients"], ["--thorough-kernel", &kernel_location], ["--thorough-kernel", case]]
    {
        let outcome = run_buggy_variant("scale.c", case, &options);
        assert_eq!(collect_findings(&outcome, &["findings"]), expectations[case], "{outcome}");
    }
    let run = make_check_run(&make_build("scale.c").build(), &["--thorough-variable", "coefficient"]);
    let outcome = run.arg("one_of_many_variables_changes").capture_output();
    assert!(outcome.status.code() == Some(2) && outcome.stderr.contains("'coefficient' names no"), "{outcome}");
}

#[test]
fn changed_variable_is_found_among_many() {
    let (case, mut failures) = ("one_of_many_variables_changes", Vec::new());
    assert_clean(make_check_run(&make_build("scale.c").build(), &[]), case, &mut failures);
    assert_eq!(failures, [""; 0]);
    let outcome = run_buggy_variant("scale.c", case, &[]);
    assert_eq!(collect_findings(&outcome, &["findings"]), parse_expectations("scale.c")[case], "{outcome}");
}

#[test]
fn overruns_are_found_under_an_address_space_limit() {
    let run = make_check_run("sh".as_ref(), &[]).args(["-c", "ulimit -v 8388608 && exec \"$0\" half_is_mapped"]);
    let outcome = run.arg(make_build("bounds.c").build()).env("BUG", "1").capture_output();
    assert_eq!(
        collect_findings(&outcome, &["findings"]),
        parse_expectations("bounds.c")["half_is_mapped"],
        "{outcome}"
    );
}

#[test]
fn incomplete_check_fails_and_says_why() {
    // With a file size limit of 0, writing to the journal fails as on a full disk.
    for (script, case, cause) in [
        ("trap '' XFSZ; ulimit -S -f 0; \"$0\" --list", "", "findings could not be written"),
        ("ulimit -v 2000000 && \"$0\" \"$1\"", "large_array_stays_mapped", "bytes could not be allocated"),
        ("\"$0\" --list", "", "the program used no device"),
        ("true", "", "the program registered no OpenMP device code"),
    ] {
        let run = make_check_run("sh".as_ref(), &[]).args(["-c", script]).arg(make_build("scale.c").build());
        let outcome = run.arg(case).capture_output();
        let is_reported = parse_report(&outcome)["incomplete"][0].as_str().is_some_and(|text| text.contains(cause));
        assert!(outcome.status.code() == Some(2) && is_reported && outcome.stderr.contains(cause), "{outcome}");
    }
}

#[test]
fn sarif_report_has_each_finding_with_its_location() {
    let path = paths::create_scratch_directory("check-sarif").join("report.sarif");
    run_buggy_variant("host_reads.c", "half_is_copied_back", &["--sarif", path.to_str().unwrap()]);
    let log: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let (run, line) = (&log["runs"][0], parse_expectations("host_reads.c")["half_is_copied_back"].first().unwrap().2);
    let result = &run["results"][0];
    assert_eq!((&log["version"], &run["invocations"][0]["executionSuccessful"]), (&json!("2.1.0"), &json!(true)));
    assert_eq!((&result["ruleId"], &result["level"]), (&json!("stale-host-read"), &json!("error")));
    let expected = json!({ "artifactLocation": { "uri": "check/host_reads.c" }, "region": { "startLine": line } });
    assert_eq!(result["locations"][0]["physicalLocation"], expected);
    assert!(result["message"]["text"].as_str().unwrap().contains(r"'a\[0:N\]'"), "{result}");
}

#[test]
fn cpp_classes() {
    check_correct_and_buggy_variants("classes.cpp");
}

#[test]
fn application_patterns() {
    check_correct_and_buggy_variants("applications.cpp");
}

#[test]
fn correct_programs() {
    check_correct_and_buggy_variants("correct.cpp");
}

#[test]
fn other_build_options_produce_no_false_positives() {
    let mut failures = Vec::new();
    let builds = [
        ("bounds.c", Build::openmp("check/bounds.c")),
        ("stale.c", make_build("stale.c").flags(["-O3", "-Xoffload-linker", "-O3", "-march=native"])),
        ("host_reads.c", make_build("host_reads.c").flag("-O0")),
        ("pointers.c", make_build("pointers.c").compiler(19).flag("-O0")),
    ];
    for (file, build) in builds {
        let run = make_check_run(&build.build(), &[]);
        parse_expectations(file).keys().for_each(|case| assert_clean(run.clone(), case, &mut failures));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn gpu_detects_errors_visible_through_copies_and_poison_values() {
    let make_gpu_run =
        |file| make_check_run(&make_build(file).backend(Backend::Cuda).build(), &[]).backend(Backend::Cuda);
    let (bounds, stale, mut failures) = (make_gpu_run("bounds.c"), make_gpu_run("stale.c"), Vec::new());
    for (run, file, case) in [
        (&bounds, "bounds.c", "last_element_is_never_written"),
        (&bounds, "bounds.c", "freed_while_mapped"),
        (&stale, "stale.c", "copy_back_after_a_host_write"),
    ] {
        assert_clean(run.clone(), case, &mut failures);
        let outcome = run.clone().arg(case).env("BUG", "1").capture_output();
        assert_eq!(collect_findings(&outcome, &["findings"]), parse_expectations(file)[case], "{outcome}");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let outcome = stale.arg("changed_part_is_never_read").expect_success();
    assert_eq!(parse_report(&outcome)["notes"][0]["kind"], "possibly-stale");
}

#[test]
fn examples_have_no_findings() {
    for example in ["heat", "ragged_rows", "saxpy"] {
        let program = Build::openmp(paths::get_repository_root().join(format!("examples-c/{example}.c"))).build();
        assert_eq!(collect_findings(&make_check_run(&program, &[]).expect_success(), &["findings"]), Findings::new());
    }
}

#[test]
fn workloads_have_no_findings() {
    let run = make_check_run(&make_build("workloads.c").build(), &[]).env("SIDE", "128");
    assert_eq!(collect_findings(&run.expect_success(), &["findings", "notes"]), Findings::new());
}

#[test]
fn dry_run_prints_nothing() {
    let outcome = make_check_run(&make_build("pointers.c").build(), &[])
        .arg("pointers_are_only_compared_and_copied")
        .expect_success();
    assert_eq!(outcome.stdout.matches("once").count(), 1);
}

#[test]
fn finding_names_the_member_and_the_fix() {
    let outcome = make_check_run(&make_build("pointers.c").build(), &[])
        .arg("member_is_not_mapped")
        .env("BUG", "1")
        .capture_output();
    assert!(outcome.stderr.contains("error: the kernel read host memory through 'v.values'"), "{outcome}");
    assert!(outcome.stderr.contains("fix: add 'map(to: v.values[0:n])'"), "{outcome}");
}

#[test]
fn findings_are_merged_by_source_location_across_ranks() {
    let script = "for rank in 3 1; do PMI_RANK=$rank \"$0\" one_past_the_end one_past_the_end; done";
    let run =
        make_check_run("sh".as_ref(), &[]).args(["-c", script]).arg(make_build("bounds.c").build()).env("BUG", "1");
    let report = parse_report(&run.capture_output());
    assert_eq!(report["findings"].as_array().unwrap().len(), 1);
    assert_eq!((&report["findings"][0]["ranks"], &report["findings"][0]["count"]), (&json!([1, 3]), &json!(4)));
}

#[test]
fn each_rank_gets_its_own_report() {
    let directory = paths::create_scratch_directory("check-ranks");
    let run = make_check_command().arg("--json").arg(directory.join("found.json")).arg("--thorough").arg("--");
    let outcome = run
        .arg(make_build("bounds.c").build())
        .arg("one_past_the_end")
        .env("BUG", "1")
        .env("PMI_RANK", "2")
        .capture_output();
    assert!(outcome.stderr.contains("[overrun] [rank 2]"), "{outcome}");
    let report: Value = serde_json::from_slice(&fs::read(directory.join("found.rank2.json")).unwrap()).unwrap();
    assert_eq!(report["findings"][0]["ranks"], json!([2]));
}

#[test]
fn line_comes_from_the_kernel_name_without_debug_information() {
    let run = make_check_run(&Build::openmp("check/bounds.c").build(), &[]).arg("one_past_the_end").env("BUG", "1");
    let line = parse_expectations("bounds.c")["one_past_the_end"].first().unwrap().2;
    let outcome = run.capture_output();
    assert!(outcome.stderr.starts_with("one_past_the_end, line "), "{outcome}");
    assert_eq!(parse_report(&outcome)["findings"][0]["line"], line);
}

#[test]
fn program_exit_status_is_preserved_without_findings() {
    let outcome = make_check_run("sh".as_ref(), &[]).args(["-c", "exit 7"]).capture_output();
    assert_eq!(outcome.status.code(), Some(7));
    assert!(outcome.stderr.contains("nothing was checked"), "{outcome}");
}

#[test]
fn suppressions_hide_only_matching_findings() {
    let (program, file) =
        (make_build("bounds.c").build(), paths::create_scratch_directory("check-suppressions").join("known"));
    let run_with_suppressions = |text: &[u8]| {
        fs::write(&file, text).unwrap();
        make_check_run(&program, &["--suppressions", file.to_str().unwrap()])
            .arg("one_past_the_end")
            .env("BUG", "1")
            .capture_output()
    };
    let line = parse_expectations("bounds.c")["one_past_the_end"].first().unwrap().2;
    let exact_rule = format!("\u{feff}# known\r\n\r\n Overrun\ta[0 : N]  check/bounds.c:{line} # why\r\n");
    let utf16: Vec<u8> = exact_rule.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let with_column = format!("overrun a bounds.c:{line}:1");
    let texts = ["overrun", "* a", "overrun * b*s.c", &exact_rule, &with_column].map(str::as_bytes);
    for bytes in texts.into_iter().chain([&utf16[..], b"# caf\xe9\noverrun"]) {
        let (outcome, text) = (run_with_suppressions(bytes), bytes.escape_ascii());
        assert!(outcome.is_success() && parse_report(&outcome)["suppressed"] == 1, "{text}: {outcome}");
    }
    for text in ["", "stale-read", "overrun b", "overrun a ounds.c", "overrun a bounds.c:1"] {
        assert_eq!(run_with_suppressions(text.as_bytes()).status.code(), Some(1), "{text}");
    }
    for (text, cause) in [("\noverun", "known:2: unknown kind `overun`"), ("* a b.c:x", "'x' is not a line number")] {
        let outcome = run_with_suppressions(text.as_bytes());
        assert!(outcome.status.code() == Some(2) && outcome.stderr.contains(cause), "{outcome}");
    }
}
