use crate::*;
use cabi_tests::Backend;

const COMMON_CASES: [&str; 3] = ["one_item_at_a_time", "routines", "several_items"];

fn build_tool() -> PathBuf {
    Build::plain_c("command/ompt_tool.c").shared().build()
}

fn make_observed_run(backend: Backend, emi: bool, case: &str) -> Run {
    let run = Run::new(Build::openmp("command/ompt_events.c").backend(backend).build()).backend(backend).arg(case);
    let run = run.env("OMP_TOOL_LIBRARIES", build_tool()).env("OFFRAMP_SIM_DEVICES", "4");
    if emi { run.env("TOOL_EMI", "1") } else { run }
}

fn collect_lines(run: Run, predicate: impl Fn(&str) -> bool) -> Vec<String> {
    run.expect_success().stdout.lines().filter(|line| predicate(line)).map(String::from).collect()
}

fn is_target_event(line: &str) -> bool {
    line.starts_with("target") || line.starts_with(' ')
}

fn collect_from_both_runtimes(emi: bool, case: &str, predicate: fn(&str) -> bool) -> [Vec<String>; 2] {
    [Runtime::Offramp, Runtime::Llvm22]
        .map(|runtime| collect_lines(make_observed_run(Backend::Cpu, emi, case).runtime(runtime), predicate))
}

#[test]
fn event_sequence_matches_llvm() {
    for (emi, case) in [false, true].into_iter().flat_map(|emi| COMMON_CASES.map(|case| (emi, case))) {
        let [actual, llvm_events] = collect_from_both_runtimes(emi, case, is_target_event);
        assert!(actual.len() >= 6, "{actual:#?}");
        assert_eq!(actual, llvm_events, "{case}");
    }
}

#[test]
fn device_events_precede_tool_finalization() {
    let [actual, llvm_events] = collect_from_both_runtimes(true, "one_item_at_a_time", |line| {
        line.starts_with("device") || line.starts_with("tool")
    });
    let filter_loads =
        |lines: &[String]| lines.iter().filter(|line| line.contains("load ELF")).cloned().collect::<Vec<_>>();
    assert_eq!(filter_loads(&actual), filter_loads(&llvm_events));
    let summaries: Vec<_> =
        actual.iter().map(|line| line.split(" ELF").next().unwrap().replace("device ", "")).collect();
    let expected = ["0 initialize", "0 load", "1 initialize", "1 load", "0 finalize", "1 finalize", "tool finalize"];
    assert_eq!(summaries, expected);
}

#[test]
fn closing_a_library_unloads_its_image() {
    let plugin = Build::openmp("lifecycle/plugin.c").shared().build();
    let run = Run::new(Build::plain_c("lifecycle/plugin_host.c").build()).arg("reloading_does_not_leak");
    let run = run.env("PLUGIN", plugin).env("OMP_TOOL_LIBRARIES", build_tool());
    let events = collect_lines(run, |line| line.contains("load") && line.starts_with("device 0"));
    let is_load_unload_pair =
        |pair: &[String]| matches!(pair, [load, unload] if load.contains(" load ") && unload.ends_with("unload"));
    assert!(events.len() > 100 && events.chunks(2).all(is_load_unload_pair), "{events:#?}");
}

#[test]
fn gpu_events_match_cpu_events() {
    for case in COMMON_CASES {
        let collect_operations =
            |backend| collect_lines(make_observed_run(backend, true, case), |line| line.starts_with(' '));
        assert_eq!(collect_operations(Backend::Cuda), collect_operations(Backend::Cpu), "{case}");
    }
}

/// LLVM libomptarget stages copies between CPU devices through a host buffer. For GPUs it reports these events.
#[test]
fn a_copy_between_devices_is_one_operation() {
    let copies = collect_lines(make_observed_run(Backend::Cuda, true, "between_devices"), |line| {
        line.starts_with("  from") || line.starts_with("  to")
    });
    assert_eq!(copies, ["begin", "end"].map(|endpoint| format!("  from {endpoint} 400 bytes, 0 to 1, first 0")));
}

#[test]
fn empty_copy_emits_its_end_event() {
    let count_events = |substring| {
        collect_lines(make_observed_run(Backend::Cpu, true, "copy_of_an_attached_pointer"), |line| {
            line.contains(substring)
        })
        .len()
    };
    assert_eq!(count_events(" begin "), count_events(" end "));
}

#[test]
fn nowait_has_its_own_kind() {
    let events = collect_lines(make_observed_run(Backend::Cuda, true, "deferred"), |line| line.starts_with("target"));
    assert!(matches!(&events[..], [a, b] if a.starts_with("target 9 begin") && b.starts_with("target 9 end")));
}

#[test]
fn a_tool_is_found_wherever_it_is_linked() {
    let built_in = make_hello_build().flag(paths::get_source_directory().join("command/ompt_tool.c")).build();
    let after_libomp = make_hello_build().flags(["-Wl,--no-as-needed", "-lomp"]).flag(build_tool()).build();
    for program in [built_in, after_libomp] {
        assert_eq!(
            collect_lines(make_offramp_run(["run"]).arg(program), |line| line.contains("submit")),
            ["  submit 1 teams"]
        );
    }
}

fn make_traced_run(backend: Backend, emi: bool) -> Run {
    let tool = Build::plain_c("command/ompt_tracing_tool.c").shared().build();
    make_observed_run(backend, emi, "one_item_at_a_time").env("OMP_TOOL_LIBRARIES", tool)
}

#[test]
fn device_traces_and_map_callbacks_work_on_every_back_end() {
    for (backend, emi) in [(Backend::Cpu, false), (Backend::Cpu, true), (Backend::Cuda, true), (Backend::Hip, false)] {
        let lines = collect_lines(make_traced_run(backend, emi), |_| true);
        let filter_lines = |prefix| Vec::from_iter(lines.iter().filter_map(|line| line.strip_prefix(prefix)));
        let expected = [
            "target 1, endpoint 1",
            "operation 1, 400 bytes",
            "operation 2, 400 bytes",
            "kernel, 1 teams",
            "operation 3, 400 bytes",
            "operation 4, 0 bytes",
            "target 1, endpoint 2",
        ];
        assert_eq!(filter_lines("record 0: "), expected, "{backend:?}");
        assert_eq!(filter_lines("record 1: ").len(), 17, "{lines:#?}");
        assert!(filter_lines("record 1: ").contains(&"kernel, 3 teams"), "{lines:#?}");
        let maps = ["400 bytes, flags 0x3", "800 bytes, flags 0x1", "800 bytes, flags 0x23", "800 bytes, flags 0x2"];
        assert_eq!(filter_lines("map "), maps, "{backend:?}");
    }
}

#[test]
fn a_paused_device_has_no_records() {
    let run = make_traced_run(Backend::Cpu, false).env("TOOL_PAUSES_DEVICE_0", "1");
    let records = collect_lines(run, |line| line.starts_with("record"));
    assert!(!records.is_empty() && records.iter().all(|line| line.starts_with("record 1")), "{records:#?}");
}

#[test]
fn nvtx_and_roctx_ranges_have_source_lines() {
    let profiler = Build::plain_c("command/range_profiler.c").shared().build();
    for (variable, backend) in [("NVTX_INJECTION64_PATH", Backend::Cuda), ("LD_PRELOAD", Backend::Hip)] {
        let program = make_hello_build().backend(backend).flag("-gline-tables-only").build();
        let lines =
            collect_lines(Run::new(program).backend(backend).env(variable, &profiler), |line| line.starts_with('p'));
        assert!(lines[0].starts_with("push 0 omp target ") && lines[0].ends_with("hello.c:12"), "{lines:?}");
        assert_eq!(lines[1..], ["push 1 main():12", "pop 1", "pop 0"]);
    }
}
