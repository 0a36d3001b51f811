//! Device RPC on the simulated drivers, with the client in `gpu/rpc/client.h`.

use cabi_tests::{Backend, Build, Outcome, Run, paths};

const BACKENDS: [Backend; 2] = [Backend::Cuda, Backend::Hip];
/// Protocol 19 is built for CUDA because the AMD linker removes a client that no GPU code uses.
const BUILDS: [(Backend, u32); 4] = [(Backend::Cuda, 19), (Backend::Hip, 20), (Backend::Cuda, 23), (Backend::Hip, 23)];

fn get_warp_size(backend: Backend) -> usize {
    if backend == Backend::Cuda { 32 } else { 64 }
}

fn make_build(source: &str, backend: Backend, protocol: u32) -> Build {
    let settings = [format!("-DPROTOCOL={protocol}"), format!("-DWARP_SIZE={}", get_warp_size(backend))];
    Build::openmp(format!("gpu/rpc/{source}")).compiler(19).backend(backend).flag("-O1").flags(settings)
}

fn make_case_run(name: &str, backend: Backend, protocol: u32) -> Run {
    Run::new(make_build("requests.c", backend, protocol).build()).backend(backend).arg(name)
}

/// Returns runs of the case `name` that together cover each back end and each protocol version.
fn make_all_runs(name: &str) -> impl Iterator<Item = (Backend, Run)> {
    BUILDS.into_iter().map(move |(backend, protocol)| (backend, make_case_run(name, backend, protocol)))
}

#[track_caller]
fn assert_aborts_with(outcome: &Outcome, message: &str) {
    assert!(outcome.is_aborted() && outcome.stderr.contains(message), "{outcome}");
}

#[test]
fn device_output_is_ordered_with_host_output() {
    for (_, run) in make_all_runs("stream_writes") {
        let outcome = run.expect_success();
        assert_eq!(
            outcome.stdout,
            "host before\nwrite puts\nx  2.50 one    7 10000000000 (null) tw%\nok stream_writes\n"
        );
        assert_eq!(outcome.stderr, "error -1\n");
    }
}

/// The expected output of `print_from_warp` for four warps, sorted.
fn make_expected_warp_lines(warp_size: usize) -> Vec<String> {
    let sparse_lane_mask = 0x8000_0001_8000_0a53u64 >> (64 - warp_size);
    let mut lines = Vec::new();
    for (warp, round) in (0..16).map(|index| (index / 4, index % 4)) {
        for lane in (0..warp_size).filter(|lane| round % 2 == 0 || sparse_lane_mask >> lane & 1 == 1) {
            let suffix = match lane % 3 {
                0 => format!("{:.1}", lane as f64 / 2.0),
                _ => ".".repeat((53 + lane * 4 + round) % 130) + "!",
            };
            lines.push(format!("{warp} {round} {lane} {suffix}"));
        }
    }
    lines.sort();
    lines
}

#[test]
fn every_lane_of_concurrent_warps_prints_its_line() {
    for (backend, run) in make_all_runs("concurrent_warps").chain(make_all_runs("deferred_warps")) {
        let outcome = run.expect_success();
        let mut lines: Vec<_> = outcome.stdout.lines().filter(|line| !line.starts_with("ok ")).collect();
        lines.sort();
        assert_eq!(lines, make_expected_warp_lines(get_warp_size(backend)));
    }
}

#[test]
fn kernels_use_files_and_call_the_host() {
    for (_, run) in make_all_runs("file_operations") {
        let outcome =
            run.arg("host_call").env("DIRECTORY", paths::create_scratch_directory("rpc-files")).expect_success();
        assert_eq!(outcome.stdout, "ok file_operations\nok host_call\n");
    }
}

#[test]
fn malloc_reuses_what_free_returns() {
    for (backend, run) in make_all_runs("heap_reuse") {
        let outcome = run.arg("large_block").expect_success();
        assert_eq!(
            outcome.stderr.matches("exhausted the heap").count(),
            usize::from(backend == Backend::Cuda),
            "{outcome}"
        );
    }
    assert_eq!(
        make_case_run("large_block", Backend::Cuda, 19)
            .env("LIBOMPTARGET_HEAP_SIZE", "67108864")
            .expect_success()
            .stderr,
        ""
    );
}

#[test]
fn invalid_free_is_reported() {
    let outcome = make_case_run("bad_free", Backend::Hip, 20).expect_success();
    assert_eq!(
        outcome.stderr,
        "offramp: error: a kernel on device 0 freed 0x1230, which its malloc did not allocate\n"
    );
}

#[test]
fn exit_and_abort_terminate_the_process_and_flush_output() {
    for (_, run) in make_all_runs("exit_request") {
        let outcome = run.capture_output();
        assert!(outcome.status.code() == Some(7) && outcome.stdout.starts_with("final output\n"), "{outcome}");
    }
    for (_, run) in make_all_runs("abort_request") {
        let outcome = run.capture_output();
        assert_aborts_with(&outcome, "a kernel on device 0 called abort");
        assert!(outcome.stdout.starts_with("final output\n"), "{outcome}");
    }
}

#[test]
fn unhandled_or_interrupted_request_is_an_error() {
    for backend in BACKENDS {
        let outcome = make_case_run("unknown_request", backend, 23).capture_output();
        assert_aborts_with(&outcome, "made the RPC request 0x630000c8: neither offramp nor a callback");
        assert_aborts_with(&make_case_run("faults", backend, 23).capture_output(), "faults");
    }
}

#[test]
fn an_unknown_version_runs_until_it_makes_a_request() {
    for (protocol, warning) in [(99, "an __llvm_rpc_client of 80 bytes"), (18, "that is not LLVM 19's")] {
        assert!(make_case_run("no_request", Backend::Cuda, protocol).expect_success().stderr.contains(warning));
        assert_aborts_with(&make_case_run("stream_writes", Backend::Cuda, protocol).capture_output(), warning);
    }
}

#[test]
fn callbacks_receive_each_request_first() {
    for backend in BACKENDS {
        assert_eq!(make_case_run("callbacks", backend, 23).expect_success().stdout, "passed on\nok callbacks\n");
        let outcome = make_case_run("failing_callback", backend, 23).capture_output();
        assert_aborts_with(&outcome, "request 0x3: the program's callback failed with the status 0x1000");
    }
}

#[test]
fn server_lifetime_covers_constructors_and_destructors() {
    for backend in BACKENDS {
        let loader = Build::openmp("gpu/rpc/loader.c").compiler(19).backend(backend).build();
        let library = make_build("library.cpp", backend, 20).shared().build();
        let round = "constructor\nkernel\n1 servers\ndestructor\n0 more pinned\n";
        let outcome = Run::new(loader).backend(backend).arg(library).expect_success();
        assert_eq!(outcome.stdout, format!("0 servers\n{round}{round}"));
    }
}

#[test]
fn emissary_requests_of_amd_compilers_are_served() {
    let linked_functions = ["BeginExternalListOutput", "BeginExternalFormattedOutput"];
    let build = make_build("emissary.c", Backend::Hip, 20)
        .flags(linked_functions.map(|name| format!("-Wl,-u,_FortranAio{name}")))
        .flags(["-L/usr/lib/llvm-22/lib/clang/22/lib/x86_64-pc-linux-gnu", "-l:libflang_rt.runtime.a"]);
    let run = Run::new(build.build()).backend(Backend::Hip);
    let outcome = run.clone().arg("c_output").expect_success();
    assert_eq!(outcome.stdout, "-1 a 2.5 100000000 b\n-2 a 2.5 100000000 b\n-3 a 2.5 100000000 b\nok c_output\n");
    assert_eq!(outcome.stderr, "error 4\n");
    let outcome = run.clone().arg("fortran_output").expect_success();
    assert!(outcome.stdout.contains("row  -7  2.5\n 1099511627776 T\n"), "{outcome}");
    assert_aborts_with(&run.arg("unknown_api").capture_output(), "the emissary API 3, function 1, is unsupported");
}
