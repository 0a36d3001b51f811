//! Packs the GPU kit, unpacks it elsewhere and runs it on the simulated driver.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cabi_tests::{Backend, Build, Outcome, Run, Runtime, build_simulated_drivers, paths, run_tool};

/// Returns the directory of the unpacked kit. It has one architecture, since each takes a minute to compile.
fn pack_and_unpack_kit() -> PathBuf {
    let archive = paths::create_build_directory("kit").join("gpu-kit.tar.xz");
    let mut pack = Command::new(paths::get_source_directory().join("kit/pack"));
    pack.args(["nvidia", "sm_90"]).env("OFFRAMP_KIT", &archive);
    run_tool(pack.env("OFFRAMP_LIBRARY", Runtime::Offramp.get_library_path()));
    let directory = paths::create_scratch_directory("kit-host");
    run_tool(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&directory));
    directory.join("gpu-kit")
}

/// Like a host without the CUDA toolkit, this run has `libcuda.so.1` but no `libcuda.so`.
fn create_quick_run(kit: &Path) -> Run {
    let driver_directory = paths::create_scratch_directory("kit-driver");
    symlink(build_simulated_drivers().join("libcuda.so.1"), driver_directory.join("libcuda.so.1")).unwrap();
    let run = Run::new(kit.join("run")).without_soname_links().env("LD_LIBRARY_PATH", driver_directory);
    run.arg("--quick").env("OFFRAMP_SIM_DEVICES", "2").timeout(Duration::from_secs(300))
}

/// Returns the cells that follow `label` in the first table row that has it.
fn find_row<'a>(report: &'a str, label: &str) -> Vec<&'a str> {
    let line = report.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix(' '));
    line.unwrap_or_else(|| panic!("no row for {label}:\n{report}")).split_whitespace().collect()
}

fn count_numbers(cells: &[&str]) -> usize {
    cells.iter().filter(|cell| cell.trim_end_matches('x').parse::<f64>().is_ok()).count()
}

fn read_case_names(kit: &Path, section: &str) -> Vec<String> {
    fs::read_to_string(kit.join(format!("logs/{section}.cases"))).unwrap().lines().map(String::from).collect()
}

fn assert_stock_needs_only_glibc(kit: &Path) {
    let library_path = format!("{0}/stock:{0}/stock/fallback:{0}/libomp", kit.display());
    let mut ldd = Command::new("ldd");
    let listing = run_tool(ldd.arg(kit.join("stock/libomptarget.so.19.1")).env("LD_LIBRARY_PATH", library_path));
    let external = listing.lines().filter(|line| line.contains("=>") && !line.contains(kit.to_str().unwrap()));
    let glibc = ["libc.so", "libm.so", "libdl.so", "librt.so", "libpthread.so"];
    for line in external {
        assert!(glibc.iter().any(|name| line.trim_start().starts_with(name)), "{listing}");
    }
}

fn assert_all_sections_pass(kit: &Path) {
    let outcome = create_quick_run(kit).expect_success();
    let report = fs::read_to_string(kit.join("results.txt")).unwrap();
    assert!(outcome.stdout.starts_with(&report), "{outcome}");
    assert!(report.starts_with("GPU: NVIDIA GPU (simulated), sm_90\ndriver: CUDA 1"), "{outcome}");
    let commit = fs::read_to_string(kit.join("commit")).unwrap();
    assert!(report.contains(&format!("\ncommit: {}, ", commit.trim())), "{outcome}");
    assert!(report.contains("ok      tests/mapping\n") && !report.contains("FAILED"), "{outcome}");
    assert!(report.contains("ok      tests/launch-plans-sm_90\n"), "{outcome}");
    for (section, case_count, column_count) in [("operations", 17, 7), ("applications", 30, 5), ("plans", 5, 5)] {
        let cases = read_case_names(kit, section);
        assert_eq!(cases.len(), case_count);
        for case in cases {
            assert_eq!(count_numbers(&find_row(&report, &case)), column_count, "{case}: {outcome}");
        }
    }
    assert_eq!(count_numbers(&find_row(&report, "geometric mean, small and medium")), 2, "{outcome}");
    for case in read_case_names(kit, "floors") {
        let is_simulated = !["dependent", "graph", "write_value"].iter().any(|feature| case.contains(feature));
        let row = find_row(&report, &case);
        assert!(count_numbers(&row) == 1 || (!is_simulated && row == ["unsupported"]), "{case}: {outcome}");
    }
}

/// The variant has too little device memory for the large copies, which fail only in its column.
fn assert_failures_are_isolated(kit: &Path) {
    let arguments = ["operations", "--rounds", "2", "--cases", "^copy_|^empty$", "--variant", "OFFRAMP_SIM_MEMORY=3M"];
    let outcome = create_quick_run(kit).args(arguments).capture_output();
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    assert!(!outcome.stdout.contains("== tests") && !outcome.stdout.contains("small_maps"), "{outcome}");
    let row = find_row(&outcome.stdout, "copy_1g");
    assert!(row[1] == "failed" && count_numbers(&row) == 7, "{outcome}");
    assert_eq!(count_numbers(&find_row(&outcome.stdout, "empty")), 11, "{outcome}");

    let arguments = ["tests", "--cases", "large_copies"];
    let outcome = create_quick_run(kit).args(arguments).env("OFFRAMP_SIM_MEMORY", "3M").capture_output();
    assert!(outcome.status.code() == Some(1) && outcome.stdout.contains("FAILED  tests/large_copies"), "{outcome}");
}

fn assert_cannot_run(outcome: &Outcome, message: &str) {
    assert!(outcome.status.code() == Some(2) && outcome.stderr.contains(message), "{outcome}");
}

#[test]
fn kit_runs_on_the_simulated_driver() {
    let kit = pack_and_unpack_kit();
    assert_stock_needs_only_glibc(&kit);
    assert_all_sections_pass(&kit);
    assert_failures_are_isolated(&kit);

    let run = create_quick_run(&kit);
    assert_cannot_run(&run.clone().env("OFFRAMP_SIM_DEVICES", "0").capture_output(), "no GPU");
    let other_gpu = run.clone().env("OFFRAMP_SIM_CUDA_ARCH", "sm_86").capture_output();
    assert_cannot_run(&other_gpu, "is sm_86, but this kit is for sm_90");
    assert_cannot_run(&run.clone().args(["--cases", "nothing"]).capture_output(), "matches 'nothing'");
    assert_cannot_run(&run.arg("application").capture_output(), "unknown argument 'application'");
}

#[test]
fn table_shows_medians_and_their_ratios() {
    let directory = paths::create_scratch_directory("kit-table");
    fs::write(directory.join("cases"), "a_small\nb_large\nc_small\n").unwrap();
    let offramp_samples = "a_small 9000\na_small 10000\na_small 1000\nb_large 4000\nc_small 1000\n";
    fs::write(directory.join("offramp.txt"), offramp_samples).unwrap();
    let stock_samples = "a_small 80000\na_small 64000\nb_large 2000\nc_small 1000\nc_small failed\n";
    fs::write(directory.join("stock.txt"), stock_samples).unwrap();
    let mut awk = Command::new("awk");
    awk.current_dir(directory).arg("-f").arg(paths::get_source_directory().join("kit/table.awk"));
    for assignment in ["subject_list=offramp", "baseline_list=stock", "goal_pattern=small", "goal_label=small"] {
        awk.args(["-v", assignment]);
    }
    let table = run_tool(awk.arg("cases"));
    assert_eq!(find_row(&table, "a_small"), ["9.00", "72.00", "8.00x"]);
    assert_eq!(find_row(&table, "c_small"), ["1.00", "failed", "-"]);
    assert_eq!(find_row(&table, "geometric mean, all cases"), ["2.00x"]);
    assert_eq!(find_row(&table, "geometric mean, small"), ["8.00x"]);
    assert_eq!(find_row(&table, "lowest ratio"), ["0.50x"]);
}

#[test]
fn programs_for_the_other_architectures_load_on_both_runtimes() {
    for (target, device) in [("sm_70", "sm_75"), ("sm_80", "sm_89"), ("sm_100", "sm_103"), ("sm_120", "sm_120")] {
        let program = Build::openmp("gpu/workload.c").compiler(19).targets(target).build();
        let run = Run::new(program).backend(Backend::Cuda).env("OFFRAMP_SIM_CUDA_ARCH", device);
        run.expect_success();
        run.runtime(Runtime::Llvm22).expect_success();
    }
}

#[test]
fn applications_pass_on_the_simulated_hip_driver() {
    let directory = paths::get_repository_root().join("benches/applications");
    let files = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    let mut sources: Vec<_> = files.filter(|path| path.extension() == Some("c".as_ref())).collect();
    sources.sort();
    let program = Build::openmp(&sources[0]).flags(&sources[1..]).compiler(19).backend(Backend::Hip).build();
    let run = Run::new(program).backend(Backend::Hip).env("BENCH_QUICK", "1").env("BENCH_ITERATIONS", "5");
    let outcome = run.expect_success();
    assert_eq!(outcome.stdout.lines().count(), 30, "{outcome}");
}
