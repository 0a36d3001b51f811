use crate::profile::filter_spans;
use crate::*;
use cabi_tests::{Backend, run_tool};
use std::process::Command;

fn build_halo(backend: Backend) -> PathBuf {
    let flags = ["--showme:compile", "--showme:link"].map(|part| run_tool(Command::new("mpicc").arg(part))).join(" ");
    let build = Build::openmp("../examples-c/mpi_halo.c").backend(backend);
    build.flag("-gline-tables-only").flags(flags.split_whitespace()).build()
}

/// Configures local ranks that communicate through shared memory, for any user and any core count.
fn with_mpi_settings(run: Run) -> Run {
    let run = run.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    let run = run.env("OMPI_MCA_rmaps_base_oversubscribe", "1").env("OMPI_MCA_mpi_yield_when_idle", "1");
    let run = run.env("OMPI_MCA_pml", "ob1").env("OMPI_MCA_btl", "self,vader").env("OMPI_MCA_plm", "isolated");
    run.env("OMPI_MCA_btl_vader_single_copy_mechanism", "none").env("OMP_NUM_THREADS", "1")
}

fn make_mpirun(ranks: u32) -> Run {
    with_mpi_settings(make_standalone_run("mpirun")).args(["-n", &ranks.to_string()]).arg(get_command_path())
}

fn collect_sorted_lines(run: Run) -> Vec<String> {
    let mut lines: Vec<_> = run.expect_success().stdout.lines().map(String::from).collect();
    lines.sort();
    lines
}

#[test]
fn ranks_get_devices_round_robin_and_match_the_host_result() {
    let on_host = make_mpirun(1).arg("run").arg(build_halo(Backend::Cpu)).env("OMP_TARGET_OFFLOAD", "disabled");
    let checksum = collect_sorted_lines(on_host).remove(0);
    for (backend, devices) in [(Backend::Cpu, [0, 1, 2]), (Backend::Cuda, [0, 1, 0])] {
        let run = make_mpirun(3).args(["run", "--device-per-rank"]).arg(build_halo(backend)).backend(backend);
        let ranks =
            devices.iter().enumerate().map(|(rank, device)| format!("rank {rank}: 80000 cells on device {device}"));
        let expected: Vec<_> = [checksum.clone()].into_iter().chain(ranks).collect();
        assert_eq!(collect_sorted_lines(run.env("OFFRAMP_SIM_DEVICES", "2")), expected);
    }
}

#[test]
fn rank_variables_of_other_launchers_are_recognized() {
    let make_per_rank_run =
        || make_offramp_run(["run", "--device-per-rank"]).backend(Backend::Cuda).env("OFFRAMP_SIM_DEVICES", "3");
    for variable in ["MPI_LOCALRANKID", "SLURM_LOCALID"] {
        assert!(
            make_per_rank_run()
                .env(variable, "7")
                .arg(make_hello_build().build())
                .expect_success()
                .stdout
                .contains("on device 3")
        );
        assert_eq!(
            make_per_rank_run().env(variable, "7").args(["printenv", "OMP_DEFAULT_DEVICE"]).expect_success().stdout,
            "1\n"
        );
    }
    assert_fails_with(make_per_rank_run().arg("true"), 2, "put mpirun or srun in front");
    assert_fails_with(
        make_per_rank_run().arg("true").env("SLURM_LOCALID", "x").env("SLURM_PROCID", "5"),
        2,
        "a rank [rank 5]",
    );
}

#[test]
fn profiles_merge_into_one_table_and_one_timeline() {
    let directory = paths::create_scratch_directory("mpi-profiles");
    let (output_directory, report, trace) =
        (directory.join("kept"), directory.join("report.json"), directory.join("trace.json"));
    let add_output_flags = |run: Run| run.arg("--json").arg(&report).arg("--trace").arg(&trace);

    add_output_flags(make_mpirun(2).args(["profile", "--output"]).arg(&output_directory))
        .arg(build_halo(Backend::Cpu))
        .expect_success();
    assert_eq!(filter_spans(&read_json(&directory.join("trace.rank1.json")), "kernel").len(), 100);
    let report_run = add_output_flags(make_offramp_run(["report"]).arg(&output_directory));
    let profile_run = add_output_flags(with_mpi_settings(make_offramp_run(["profile"])))
        .args(["mpirun", "-n", "2"])
        .arg(build_halo(Backend::Cpu));
    for run in [report_run, profile_run] {
        let outcome = run.expect_success();
        assert!(outcome.to_string().contains("mpi_halo [rank 1]"), "{outcome}");
        let (report, trace) = (read_json(&report), read_json(&trace));
        assert_eq!(report["total"]["kernels"]["count"], 200);
        assert_eq!(
            get_array(&report["constructs"]).iter().filter(|construct| construct["construct"] == "target").count(),
            1
        );

        // A rank cannot start a step before its neighbour has finished the previous one, and the timestamps must agree.
        let kernels = filter_spans(&trace, "kernel");
        let get_start_times =
            |pid| kernels.iter().filter(move |span| span["pid"] == pid).map(|span| span["ts"].as_f64());
        assert_eq!([1, 2].map(|pid| get_start_times(pid).count()), [100, 100]);
        assert!(
            [(1, 2), (2, 1)]
                .iter()
                .all(|&(a, b)| get_start_times(a).zip(get_start_times(b).skip(1)).all(|(a, b)| a < b))
        );
    }
}
