//! `offramp tune` and `--tuning`, on simulated devices whose best launch size is known.

use crate::*;
use cabi_tests::Backend;
use std::collections::BTreeSet;
use std::fs;

struct Fixture {
    backend: Backend,
    file: PathBuf,
}

impl Fixture {
    fn new(test_name: &str, backend: Backend) -> Self {
        Self { backend, file: paths::create_scratch_directory(&format!("tune-{test_name}")).join("sizes.tuning") }
    }

    fn add_program(&self, run: Run, iteration_count: u32) -> Run {
        let program =
            Build::openmp("command/repeated_loops.c").backend(self.backend).flag("-gline-tables-only").build();
        run.backend(self.backend).env("OMP_NUM_THREADS", "1").arg("--").arg(program).arg(iteration_count.to_string())
    }

    fn make_tune_run(&self, [teams, threads]: [u32; 2], options: &[&str], iteration_count: u32) -> Run {
        let run = make_offramp_run(["tune", "-o"]).arg(&self.file).args(options);
        let run =
            run.env("OFFRAMP_SIM_BEST_TEAMS", teams.to_string()).env("OFFRAMP_SIM_BEST_THREADS", threads.to_string());
        self.add_program(run, iteration_count)
    }

    fn make_tuned_run(&self) -> Run {
        self.add_program(make_offramp_run(["run", "--tuning"]).arg(&self.file), 1)
    }

    /// The teams and threads of each launch that the driver gets.
    fn list_launches(&self, run: Run) -> Vec<[u32; 2]> {
        let log = run.env("OFFRAMP_SIM_LOG", "-").expect_success().stderr;
        let parse_size = |line: &str, key| line.split_once(key).unwrap().1.split('x').next().unwrap().parse().unwrap();
        let launches = log.lines().filter(|line| line.starts_with("  kernel") && line.contains("_loop"));
        launches.map(|line| ["grid=", "block="].map(|key| parse_size(line, key))).collect()
    }

    fn count_entries(&self) -> usize {
        get_array(&read_json(&self.file)["kernels"]).len()
    }
}

#[test]
fn the_best_size_is_found_and_applied_without_overriding_clauses() {
    for (backend, best) in [(Backend::Cuda, [8448, 64]), (Backend::Hip, [880, 128])] {
        let fixture = Fixture::new("best", backend);
        let launches = fixture.list_launches(fixture.make_tune_run(best, &[], 70));
        let list_sizes = |first| BTreeSet::from_iter(launches.iter().skip(first).step_by(3).copied());
        assert!(list_sizes(0).len() > 10 && list_sizes(1) == [[7, 96]].into(), "{launches:?}");
        assert!(list_sizes(2).iter().all(|&[teams, _]| teams == 9), "{launches:?}");
        assert_eq!(fixture.list_launches(fixture.make_tuned_run())[..2], [best, [7, 96]]);
        assert_eq!(fixture.list_launches(fixture.make_tuned_run().env("OMP_NUM_TEAMS", "5"))[0], [5, best[1]]);
    }
}

#[test]
fn a_search_continues_over_runs_and_keeps_a_default_that_is_best() {
    let fixture = Fixture::new("runs", Backend::Cuda);
    let make_run = |best, runs| fixture.make_tune_run(best, &["-k", "repeated_loops.c:8", "--runs", runs], 25);
    let outcome = make_run([8448, 64], "1").expect_success();
    assert!(outcome.stderr.contains("more launches (--runs)") && fixture.count_entries() == 0, "{outcome}");
    let outcome = make_run([8448, 64], "9").env("OFFRAMP_ASYNC", "1").expect_success();
    assert!(outcome.stderr.contains("8448 × 64") && outcome.stderr.contains("rounding"), "{outcome}");
    assert!(fixture.count_entries() == 1 && !outcome.stderr.contains("run 4:"), "{outcome}");

    let default = fixture.list_launches(fixture.add_program(make_offramp_run(["run"]), 1))[0];
    let outcome = make_run(default, "9").expect_success();
    assert!(outcome.stderr.contains("no size wins") && fixture.count_entries() == 0, "{outcome}");
}

#[test]
fn mistakes_are_reported() {
    let fixture = Fixture::new("mistakes", Backend::Cuda);
    assert_fails_with(fixture.make_tune_run([1, 1], &["-k", "absent"], 9), 2, "run_free_loop():8 at ");
    assert_fails_with(fixture.make_tune_run([1, 1], &["-k", "run_fixed_loop"], 9), 2, "nothing can be tuned");
    assert_fails_with(fixture.make_tuned_run(), 2, "cannot read the tuning file");
    let entry =
        |kernel| serde_json::json!({"kernel": kernel, "device": "another GPU", "trip_count": [1, 9], "teams": 1});
    let file = serde_json::json!({"format": "offramp tuning", "version": 1, "kernels": [entry("moved():3"), entry("run_free_loop")]});
    fs::write(&fixture.file, file.to_string()).unwrap();
    let outcome = fixture.make_tuned_run().expect_success();
    assert!(outcome.stderr.contains("matches no kernel") && outcome.stderr.contains("is not applied on"), "{outcome}");
    fs::write(&fixture.file, "notes").unwrap();
    assert_fails_with(fixture.make_tune_run([1, 1], &[], 9), 2, "line 1");
    assert_eq!(fs::read_to_string(&fixture.file).unwrap(), "notes");
}
