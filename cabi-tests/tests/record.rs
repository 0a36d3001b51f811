//! `offramp record` and `offramp replay`, on the CPU device and the simulated CUDA driver.

mod launch_support;

use cabi_tests::{Backend, Build, Run, Runtime, paths};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};

/// A program and the directory for its recording.
struct Fixture {
    program: PathBuf,
    backend: Backend,
    directory: PathBuf,
}

impl Fixture {
    fn new(test_name: &str, program: PathBuf, backend: Backend) -> Self {
        Self {
            program,
            backend,
            directory: paths::create_scratch_directory(&format!("record-{test_name}")).join("a \"récording\""),
        }
    }

    fn from_openmp(test_name: &str, compiler: u32, backend: Backend) -> Self {
        Self::new(
            test_name,
            Build::openmp("launch/recorded.c").compiler(compiler).backend(backend).flag("-g").build(),
            backend,
        )
    }

    fn make_offramp_run(&self, command: &str) -> Run {
        let run = Run::new(Runtime::Offramp.get_library_path().with_file_name("offramp")).without_soname_links();
        run.backend(self.backend).env("XDG_CACHE_HOME", paths::create_build_directory("command-cache")).arg(command)
    }

    fn make_record_run(&self, options: &[&str]) -> Run {
        self.make_offramp_run("record").arg("-o").arg(&self.directory).args(options).arg("--").arg(&self.program)
    }

    fn make_replay_run(&self, options: &[&str]) -> Run {
        let host_build = self.program.with_added_extension("twin");
        self.make_offramp_run("replay").arg(&self.directory).args(options).env("OFFRAMP_SIM_TWIN", host_build)
    }

    fn run_trials(&self, options: &[&str], status: i32) -> Vec<Value> {
        let outcome = self.make_replay_run(options).arg("--json").capture_output();
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
        serde_json::from_str::<Value>(&outcome.stdout).unwrap()["trials"].as_array().unwrap().clone()
    }

    fn read_file(&self, file: &str) -> Vec<u8> {
        fs::read(self.directory.join(file)).unwrap()
    }

    /// Returns the memory region `name` of `snapshot` as 64-bit words.
    fn extract_words(&self, snapshot: &[u8], name: &str) -> Vec<i64> {
        let launch: Value = serde_json::from_slice(&self.read_file("launch.json")).unwrap();
        let mut remaining = snapshot;
        for region in launch["regions"].as_array().unwrap() {
            let region_bytes;
            (region_bytes, remaining) = remaining.split_at(region["size"].as_u64().unwrap() as usize);
            if region["name"] == name {
                return region_bytes.as_chunks().0.iter().map(|word| i64::from_le_bytes(*word)).collect();
            }
        }
        panic!("no {name} in {launch}");
    }

    fn count_parent_entries(&self) -> usize {
        fs::read_dir(self.directory.parent().unwrap()).unwrap().count()
    }
}

#[track_caller]
fn assert_fails_with(run: Run, cause: &str) {
    let outcome = run.capture_output();
    assert!(outcome.status.code() == Some(2) && outcome.stderr.contains(cause), "{outcome}");
}

#[test]
fn a_region_replays_without_its_program() {
    let cpu_builds = [16, 19, 22, 23].map(|compiler| (compiler, Backend::Cpu));
    for (compiler, backend) in cpu_builds.into_iter().chain([(19, Backend::Cuda)]) {
        let fixture = Fixture::from_openmp("region", compiler, backend);
        let recorded = fixture.make_record_run(&["--kernel", "run_step", "--launch", "2"]).arg("7").capture_output();
        assert_eq!((recorded.status.code(), &*recorded.stdout), (Some(7), "5997\n11994\n17991\n"), "{recorded}");
        assert_eq!(fixture.count_parent_entries(), 1);
        assert_eq!(fixture.extract_words(&fixture.read_file("before.bin"), "steps"), [1]);

        let output = fixture.directory.with_file_name("output");
        let [trial] = &fixture.run_trials(&["--repeat", "3", "-o", output.to_str().unwrap()], 0)[..] else { panic!() };
        assert_eq!((&trial["differing_bytes"], trial["nanoseconds"].as_array().unwrap().len()), (&json!(0), 3));
        assert_eq!(trial["device_allocation"], "0x200000000000");
        let snapshot = fs::read(trial["output"].as_str().unwrap()).unwrap();
        assert_eq!(fixture.extract_words(&snapshot, "steps"), [3]);
        assert_eq!(fixture.extract_words(&snapshot, "sum"), [11994]);
    }
}

#[test]
fn team_and_thread_lists_are_passed_to_the_driver() {
    let fixture = Fixture::from_openmp("tuning", 19, Backend::Cuda);
    fixture.make_record_run(&[]).expect_success();
    let log = fixture.directory.with_file_name("log");
    let run = fixture.make_replay_run(&["--teams", "2,2000", "--threads", "32,64", "--repeat", "2"]);
    let table = run.env("OFFRAMP_SIM_LOG", &log).expect_success().stdout;
    assert_eq!((table.matches("matches").count(), table.matches("fastest").count()), (4, 0), "{table}");
    let log = fs::read_to_string(log).unwrap();
    for (teams, threads) in [(2, 32), (2, 64), (2000, 32), (2000, 64)] {
        assert_eq!(log.matches(&format!("grid={teams}x1x1 block={threads}x1x1")).count(), 2, "{log}");
    }
    assert_eq!(log.matches("cuMemCreate").count(), 1, "the allocation is reused: {log}");
    assert_fails_with(fixture.make_replay_run(&[]).env("OFFRAMP_SIM_ADDRESS_HINTS", "0"), "at the recorded address");
    assert_fails_with(fixture.make_replay_run(&[]).env("OFFRAMP_SIM_HIDE", "cuMemMap"), "the driver has no cuMemMap");
    assert_fails_with(
        fixture.make_replay_run(&[]).env("OFFRAMP_SIM_CUDA_ARCH", "sm_80"),
        "no device can run an image for sm_90",
    );
}

#[test]
fn differing_result_is_reported_and_fails() {
    let fixture = Fixture::from_openmp("different", 22, Backend::Cpu);
    fixture.make_record_run(&["--kernel", "count_teams"]).env("OMP_NUM_TEAMS", "2").expect_success();
    let trials = fixture.run_trials(&["--teams", "2,3"], 1);
    assert_eq!(trials[0]["differing_bytes"], 0);
    assert_eq!(trials[1]["first_difference"], json!({"region": "teams", "offset": 0}));
    let table = fixture.make_replay_run(&["--teams", "3", "--allow-differences"]).expect_success().stdout;
    assert!(table.contains("1 byte differs, first in teams at offset 0"), "{table}");
}

#[test]
fn tasks_replay_with_their_scratch_globals_and_structs() {
    for target in ["cpu", "ptx", "sm_90"] {
        for (example, kernel) in [("adjoint", "run_reverse_pass"), ("sparse", "multiply_matrix")] {
            let program = launch_support::build_program(format!("examples-c/launch/{example}.c"), target);
            let fixture = Fixture::new("task", program, launch_support::get_target_backend(target));
            fixture.make_record_run(&["--kernel", kernel]).expect_success();
            assert!(!fixture.read_file("changes.bin").is_empty());
            assert_eq!(fixture.run_trials(&[], 0)[0]["kernel"], kernel);
            // Too few threads leave iterations unexecuted, and too many are rejected.
            let trials = fixture.run_trials(&["--threads", "1,5000"], 2);
            assert!(trials[0]["differing_bytes"].as_u64() > Some(0), "{trials:?}");
            assert!(trials[1]["error"].as_str().unwrap().contains("exceeds"), "{trials:?}");
        }
    }
}

#[test]
fn corrupted_or_newer_recording_is_rejected() {
    let fixture = Fixture::from_openmp("damaged", 22, Backend::Cpu);
    assert_fails_with(fixture.make_replay_run(&[]), "it is no recording");
    fixture.make_record_run(&[]).expect_success();
    let assert_rejects_contents = |path: &Path, contents: &[u8], cause: &str| {
        let original = fs::read(path).unwrap();
        fs::write(path, contents).unwrap();
        assert_fails_with(fixture.make_replay_run(&[]), cause);
        fs::write(path, original).unwrap();
    };
    for file in ["launch.json", "image.bin", "parameters.bin", "before.bin", "changes.bin"] {
        let (path, mut bytes) = (fixture.directory.join(file), fixture.read_file(file));
        assert_rejects_contents(&path, &bytes[..bytes.len() - 1], &format!("damaged: {file}"));
        bytes[9] ^= 1;
        assert_rejects_contents(&path, &bytes, &format!("damaged: {file}: wrong checksum"));
    }
    let manifest_path = fixture.directory.join("recording.json");
    assert_rejects_contents(&manifest_path, b"{\"format\":", "damaged: recording.json");
    assert_rejects_contents(
        &manifest_path,
        br#"{"format": "offramp recording", "version": 3, "checksums": []}"#,
        "version 3",
    );
    fixture.make_replay_run(&[]).expect_success();
}

#[test]
fn a_recording_is_never_overwritten_or_left_half_written() {
    let fixture = Fixture::from_openmp("safety", 22, Backend::Cpu);
    assert_fails_with(fixture.make_record_run(&[]).arg("crash"), "never finished");
    assert_fails_with(fixture.make_record_run(&["--kernel", "absent"]), "count_teams():");
    assert_fails_with(fixture.make_record_run(&["--launch", "5"]), "launch 5 never came");
    assert_eq!(fixture.count_parent_entries(), 0);

    fixture.make_record_run(&[]).expect_success();
    let first = fixture.read_file("changes.bin");
    assert_fails_with(fixture.make_record_run(&["--launch", "2"]), "exists already");
    let direct = Run::new(&fixture.program).env("OFFRAMP_RECORD", &fixture.directory).expect_success();
    assert!(direct.stderr.contains("it exists already"), "{direct}");
    assert_eq!((fixture.read_file("changes.bin"), fixture.count_parent_entries()), (first, 1));
}

#[test]
fn amd_launch_is_rejected() {
    let fixture =
        Fixture::new("amd", launch_support::build_program("examples-c/launch/sparse.c", "gfx90a"), Backend::Hip);
    assert_fails_with(fixture.make_record_run(&[]), "AMD GPUs are unsupported");
}

#[test]
fn the_c_api_replays_and_closes() {
    for target in ["cpu", "sm_90"] {
        let run = Run::new(launch_support::build_program("cabi-tests/launch/replay.c", target));
        assert_eq!(
            run.backend(launch_support::get_target_backend(target)).expect_success().stdout,
            "replayed 4 times\n"
        );
    }
}

#[test]
fn a_kernel_is_selected_by_any_name_that_the_commands_print() {
    let program = Build::openmp("command/call_sites.cpp").flags(["-g", "-DWRAPPER_ATTRIBUTES="]).build();
    for name in ["call_sites.cpp:19", "solver::Field::scale_values", "solver::Field::scale_values():19", "_l19"] {
        let outcome =
            Fixture::new("names", program.clone(), Backend::Cpu).make_record_run(&["--kernel", name]).expect_success();
        assert!(outcome.stderr.contains("recorded solver::Field::scale_values():19"), "{outcome}");
    }
    let fixture = Fixture::from_openmp("names", 22, Backend::Cpu);
    let outcome = fixture.make_record_run(&["--kernel", "other.c:22"]).capture_output();
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains("launch/recorded.c:22"), "{outcome}");
    // The kernels of a script are known only afterwards.
    let run = fixture.make_offramp_run("record").arg("-o").arg(&fixture.directory).args(["-k", "other.c:22", "env"]);
    assert_fails_with(run.arg(&fixture.program), "These kernels were launched");
}

#[test]
fn unchanged_memory_is_stored_once_and_clauses_are_shown() {
    let fixture = Fixture::new("clauses", Build::openmp("command/fixed_sizes.c").build(), Backend::Cpu);
    fixture.make_record_run(&[]).expect_success();
    assert!(fixture.read_file("changes.bin").len() < 100 && !fixture.directory.join("after.bin").exists());
    let table = fixture.make_replay_run(&["--teams", "1,4", "--threads", "1,8"]).expect_success().stdout;
    assert!(
        table.contains("1 (not 4)  1 (not 8)") && table.contains("clauses") && !table.contains("fastest"),
        "{table}"
    );
}
