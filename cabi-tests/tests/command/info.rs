use crate::*;
use cabi_tests::Backend;
use serde_json::json;
use std::fs;

fn run_json_report(run: Run) -> Value {
    serde_json::from_str(&run.arg("--json").expect_success().stdout).unwrap()
}

/// Runs `offramp info` on the simulated drivers, with no NVIDIA GPU and two AMD GPUs.
fn make_info_run() -> Run {
    make_offramp_run(["info"]).backend(Backend::Hip).env("OFFRAMP_SIM_DEVICES", "2").env("OFFRAMP_SIM_FAIL", "cuInit")
}

#[test]
fn devices_are_listed_and_unavailable_back_ends_explained() {
    let report = run_json_report(make_info_run());
    let counts: Vec<_> =
        get_array(&report["back_ends"]).iter().map(|back_end| get_array(&back_end["devices"]).len()).collect();
    assert_eq!(counts, [4, 0, 2]);
    let text = make_info_run().expect_success().stdout;
    assert!(text.lines().any(|line| line.starts_with("CUDA  absent:") && line.contains("cuInit")), "{text}");
}

#[test]
fn programs_from_every_compiler_are_parsed() {
    for (compiler, entry_bytes) in [(16, 32), (18, 32), (19, 32), (22, 56), (23, 56)] {
        let binary =
            &run_json_report(make_info_run().arg(make_hello_build().compiler(compiler).build()))["binaries"][0];
        assert!(binary["compilers"].to_string().contains(&format!("clang {compiler}.")), "{binary}");
        assert_eq!(binary["entry_bytes"], entry_bytes);
        assert_eq!(binary["variables"], json!(["answer"]));
        assert_eq!(binary["images"][0]["runs_on"], json!([0, 1, 2, 3]));
        assert!(matches!(get_array(&binary["kernels"]), [kernel] if kernel.as_str().unwrap().ends_with("_main_l12")));
    }
}

#[test]
fn each_image_lists_its_devices_or_its_incompatibility() {
    let program = make_hello_build().targets("sm_90,gfx90a,gfx942").build();
    let text = make_info_run().arg(&program).expect_success().stdout;
    let find_line = |architecture| text.lines().skip(1).find(|line| line.contains(architecture)).unwrap_or_default();
    assert!(find_line("sm_90").contains("cuInit"), "{text}");
    assert!(find_line("gfx90a (").ends_with("runs on devices 0, 1"), "{text}");
    assert!(find_line("gfx942").contains("this machine has gfx90a"), "{text}");
    assert!(text.contains("main():12") && text.contains("It would run on device 0"), "{text}");

    let text = make_info_run().env("OFFRAMP_SIM_HIP_ARCH", "gfx1100").arg(&program).expect_success().stdout;
    assert!(text.contains("No device can run it"), "{text}");
}

#[test]
fn device_code_in_libraries_is_found() {
    let library = Build::openmp("openmp/shared_library/library.c").shared().build();
    let program = make_hello_build().flag("-Wl,--no-as-needed").flag(&library).build();
    let report = run_json_report(make_info_run().arg(&program));
    let paths: Vec<_> = get_array(&report["binaries"]).iter().map(|binary| binary["path"].clone()).collect();
    assert_eq!(paths, [json!(library), json!(program)]);
}

#[test]
fn files_without_device_code_are_reported() {
    assert!(make_info_run().arg("true").expect_success().stdout.contains("has no device code"));
    assert_fails_with(make_info_run().arg("/no/such/file"), 2, "No such file");
    for not_elf in ["/etc/passwd", "/etc", "/dev/zero"] {
        assert_fails_with(make_info_run().arg(not_elf), 2, "not an ELF executable");
    }
    let truncated = paths::create_scratch_directory("info-truncated").join("program");
    fs::write(&truncated, &fs::read(make_hello_build().build()).unwrap()[..9000]).unwrap();
    assert_fails_with(make_info_run().arg(truncated), 2, "truncated");
}
