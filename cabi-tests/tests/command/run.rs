use crate::*;
use std::fs;
use std::os::unix::process::ExitStatusExt;

/// `run` replaces itself with the program, and `profile` runs it as a child.
const LAUNCHERS: [&str; 2] = ["run", "profile"];

#[test]
fn programs_from_every_compiler_run_without_configuration() {
    for compiler in [16, 18, 19, 22, 23] {
        let run =
            make_standalone_run("env").args(["-u", "LD_LIBRARY_PATH"]).arg(get_command_path()).args(["run", "--"]);
        assert_ran_on_library(
            &run.arg(make_hello_build().compiler(compiler).build()).expect_success(),
            &Runtime::Offramp.get_library_path(),
        );
    }
}

#[test]
fn rpath_to_llvm_libomptarget_is_overridden() {
    for compiler in [19, 22] {
        let rpath = format!("-Wl,--disable-new-dtags,-rpath,/usr/lib/llvm-{compiler}/lib");
        let program = make_hello_build().compiler(compiler).flag(rpath).build();
        let outcome = make_offramp_run(["profile"]).arg(program).expect_success();
        assert!(outcome.stdout.starts_with("result 42") && outcome.stderr.contains("main():12 target"), "{outcome}");
    }
}

#[test]
fn user_loader_settings_are_preserved() {
    let preloads = format!("libm.so.6 {}", Runtime::Llvm22.get_library_path().display());
    let run =
        make_offramp_run(["run", "printenv", "LD_PRELOAD", "LD_LIBRARY_PATH"]).env("LD_LIBRARY_PATH", "/my libraries");
    let stdout = run.env("LD_PRELOAD", preloads).expect_success().stdout;
    assert!(stdout.starts_with("libm.so.6:") && stdout.contains(":/my libraries:"), "{stdout}");
    assert!(!stdout.contains("llvm-22"), "{stdout}");
}

#[test]
fn paths_with_separators_and_an_unwritable_cache_are_supported() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let library = paths::create_scratch_directory("a directory: with spaces").join("libomptarget.so");
    fs::copy(Runtime::Offramp.get_library_path(), &library).unwrap();
    let run = make_offramp_run(["run"]).env("OFFRAMP_LIBRARY", &library).env("XDG_CACHE_HOME", "/dev/null");
    assert_ran_on_library(
        &run.env("TMPDIR", temporary_directory.path()).arg(make_hello_build().compiler(19).build()).expect_success(),
        &library,
    );
}

#[test]
fn streams_arguments_and_status_pass_through() {
    for launcher in LAUNCHERS {
        let script = r#"echo in | "$0" "$1" sh -c 'cat; echo "$1"; echo err >&2; exit 7' sh '--json a b'"#;
        let outcome =
            make_standalone_run("sh").args(["-c", script]).arg(get_command_path()).arg(launcher).capture_output();
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(7), "in\n--json a b\n"), "{outcome}");
        assert!(outcome.stderr.starts_with("err\n"), "{outcome}");
    }
}

#[test]
fn signals_are_forwarded_in_both_directions() {
    for launcher in LAUNCHERS {
        let outcome = make_offramp_run([launcher, "sh", "-c", "kill -TERM $$"]).capture_output();
        assert_eq!(outcome.status.signal(), Some(15), "{outcome}");
    }
    let script = "trap 'exit 9' USR1; kill -USR1 $PPID; while :; do sleep 0.01; done";
    let signalled = make_offramp_run(["profile", "sh", "-c", script]).capture_output();
    assert_eq!(signalled.status.code(), Some(9), "{signalled}");
}

#[test]
fn usage_errors_are_reported() {
    for launcher in LAUNCHERS {
        assert_fails_with(make_offramp_run([launcher, "/no/such/program"]), 127, "cannot run /no/such/program");
        assert_fails_with(make_offramp_run([launcher, "/etc/passwd"]), 126, "Permission denied");
    }
    assert_fails_with(
        make_offramp_run(["run", "true"]).env("OFFRAMP_LIBRARY", "/missing.so"),
        2,
        "OFFRAMP_LIBRARY is /missing.so",
    );
}

#[test]
fn completions_include_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(make_offramp_run(["completions", shell]).expect_success().stdout.contains("device-per-rank"));
    }
}
