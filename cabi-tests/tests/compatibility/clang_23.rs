//! GPU images from clang 23, and the choice among several images.

use crate::*;
use cabi_tests::run_tool;
use std::path::{Path, PathBuf};
use std::process::Command;

fn build_program(processor: &str, source: &str) -> PathBuf {
    let directory = paths::get_source_directory().join("gpu");
    let output = paths::create_scratch_directory(&format!("clang-23-{processor}-{source}")).join("program");
    run_tool(
        Command::new(directory.join("build-with-clang-23")).arg(processor).arg(directory.join(source)).arg(&output),
    );
    output
}

on_both_drivers! {
    fn regions_and_reductions_run(backend) {
        let run = Run::new(build_program(backend.get_offload_target(), "call_counts.c")).backend(backend);
        assert!(run.expect_success().stdout.contains("reduction"));
    }
}

#[test]
fn rdna_gets_four_teams_for_each_compute_unit() {
    let run = Run::new(build_program("gfx11-generic", "launches.c")).backend(Backend::Hip);
    let launches = collect_launches(run.env("OFFRAMP_SIM_HIP_ARCH", "gfx1100"), "rdna");
    assert!(launches.iter().any(|launch| launch["grid"] == "384x1x1"), "{launches:#?}");
}

/// Compiles the kernel of `source` for an AMD processor, or for `sm_N` with the suffix `.ptx`, `.cuda12` or `.cuda13`.
pub fn build_image(directory: &Path, source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let (tools, image) = (paths::get_tools_directory(), directory.join(name));
    let (processor, format) = name.split_once('.').unwrap_or((name, ""));
    let mut clang = Command::new(tools.join("clang23/bin/clang-23"));
    clang.args(["--no-default-config", "-O1", "-nogpulib", "-ffreestanding", "-Wall", "-Werror"]).args(flags);
    clang.arg(paths::get_source_directory().join("gpu").join(source)).arg("-o").arg(&image);
    if format.is_empty() {
        run_tool(clang.args(["--target=amdgcn-amd-amdhsa", "-fPIC", "-c", &format!("-mcpu={processor}")]));
        run_tool(Command::new("ld.lld-22").arg("-shared").arg(&image).arg("-o").arg(&image));
    } else {
        run_tool(clang.args(["--target=nvptx64-nvidia-cuda", "-S", &format!("-march={processor}")]));
    }
    if format.starts_with("cuda") {
        let mut ptxas = Command::new(tools.join(format).join("bin/ptxas"));
        run_tool(ptxas.arg(format!("-arch={processor}")).arg(&image).arg("-o").arg(&image));
    }
    image
}

/// Each case is a device, the registered images, and the driver's description of the one that must be loaded.
fn check_selection(backend: Backend, cases: &[(&str, &[&str], Option<&str>)]) {
    let directory = paths::create_scratch_directory(&format!("images-{backend:?}"));
    let host_build = Build::plain_c("gpu/image_files.c").flag("-DHOST_BUILD").shared().build();
    let executable = Build::plain_c("gpu/image_files.c").flag(Runtime::Offramp.get_library_path()).build();
    for &(device, images, expected) in cases {
        let run = Run::new(&executable).backend(backend).env("OFFRAMP_SIM_TWIN", &host_build);
        let run = run.env(select_by_backend(backend, "OFFRAMP_SIM_CUDA_ARCH", "OFFRAMP_SIM_HIP_ARCH"), device);
        let run = run.args(images.iter().map(|name| build_image(&directory, "image_files.c", name, &[])));
        let outcome = run.env("OFFRAMP_SIM_LOG", "-").capture_output();
        let loaded: Vec<_> = outcome.stderr.lines().filter_map(|line| line.strip_prefix("  image ")).collect();
        assert!(loaded == expected.as_slice() && outcome.is_success() == expected.is_some(), "{device}: {outcome}");
    }
}

#[test]
fn best_nvidia_image_is_selected() {
    check_selection(
        Backend::Cuda,
        &[
            ("sm_89", &["sm_80.cuda12", "sm_89.ptx", "sm_86.cuda12", "sm_90.cuda12"], Some("target=sm_86")),
            ("sm_90", &["sm_90a.cuda12"], Some("target=sm_90")),
            ("sm_103", &["sm_100a.cuda12", "sm_80.ptx"], Some("target=sm_80")),
            ("sm_103", &["sm_100a.cuda13", "sm_80.ptx"], Some("target=sm_80")),
            ("sm_103", &["sm_80.ptx", "sm_100f.cuda13"], Some("target=sm_100")),
            ("sm_120", &["sm_90a.ptx", "sm_100f.ptx", "sm_75.ptx", "sm_80.ptx"], Some("target=sm_80")),
            ("sm_121", &["sm_120a.cuda13"], None),
        ],
    );
}

#[test]
fn best_amd_image_is_selected() {
    check_selection(
        Backend::Hip,
        &[
            ("gfx942:sramecc+:xnack-", &["gfx90a", "gfx9-4-generic"], Some("machine=0x5f")),
            ("gfx942:sramecc+:xnack-", &["gfx9-4-generic", "gfx942"], Some("machine=0x4c")),
            ("gfx1100", &["gfx10-3-generic", "gfx11-generic"], Some("machine=0x54")),
            ("gfx90a:sramecc+:xnack-", &["gfx9-generic"], None),
        ],
    );
}
