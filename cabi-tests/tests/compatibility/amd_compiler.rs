//! Kernels and calls from AMD's compilers, imitated from their source.

use super::clang_23::build_image;
use crate::*;

/// Builds the image with the macros in `definitions`, and passes `arguments` to `gpu/special_kernel.c`.
pub fn make_special_run(definitions: &str, arguments: [u32; 5]) -> Run {
    let name = format!("special-{definitions}-{arguments:?}").replace(|c: char| !c.is_alphanumeric(), "-");
    let flags: Vec<_> = definitions.split(' ').flat_map(|definition| ["-D", definition]).collect();
    let image = build_image(&paths::create_scratch_directory(&name), "special_kernel.c", "gfx90a", &flags);
    let host_build = Build::plain_c("gpu/special_kernel.c").flag("-DHOST_BUILD").shared().build();
    let executable = Build::plain_c("gpu/special_kernel.c").flag(Runtime::Offramp.get_library_path()).build();
    let run = Run::new(executable).backend(Backend::Hip).env("OFFRAMP_SIM_TWIN", host_build);
    run.env("OFFRAMP_SIM_LOG", "-").arg(image).args(arguments.map(|number| number.to_string()))
}

#[track_caller]
pub fn assert_dimensions(run: Run, teams: u32, threads: u32) {
    let (outcome, expected) = (run.expect_success(), format!("grid={teams}x1x1 block={threads}x1x1"));
    assert!(outcome.stderr.contains(&expected), "expected {expected}: {outcome}");
}

#[test]
fn each_execution_mode_gets_its_grid() {
    for (mode, block_size, requested_teams, trip_count, teams) in [
        // No-loop: the grid covers the loop.
        (4, 256, 0, 1_000_000, 3907),
        (6, 512, 3, 1_000_000, 1954),
        // Big-jump loop: any grid is right.
        (5, 256, 0, 1_000_000, 440),
        (7, 512, 9, 1_000_000, 9),
        // Xteam reduction: at most one team for each of the 110 compute units, and for each thread.
        (8, 1024, 0, 1_000_000, 110),
        (8, 64, 500, 1_000_000, 64),
        (8, 1024, 20, 1_000_000, 20),
        (8, 1024, 0, 2000, 2),
    ] {
        let definitions = format!("ENVIRONMENT_MODE=2 MODE={mode} BLOCK_SIZE={block_size}");
        assert_dimensions(make_special_run(&definitions, [3, 0, requested_teams, 0, trip_count]), teams, block_size);
    }
}

#[test]
fn unsupported_features_are_refused_at_registration() {
    for (definition, message) in [
        ("MODE=9", "the execution mode 9 of the kernel __omp_offloading_kernel is not known"),
        ("MODE=8", "is an Xteam reduction without a block size"),
        ("HOSTEXEC", "it makes hostexec requests"),
    ] {
        let outcome = make_special_run(&format!("ENVIRONMENT_MODE=2 {definition}"), [3, 0, 0, 0, 1]).capture_output();
        let is_early =
            outcome.stderr.contains("registering device images") && !outcome.stderr.contains("hipModuleLoadData");
        assert!(is_diagnosed_failure(&outcome) && is_early && outcome.stderr.contains(message), "{outcome}");
    }
}

#[test]
fn extensions_are_exported() {
    make_run("amd_extensions.c", Backend::Hip).env("OFFRAMP_SIM_DEVICES", "2").assert_each_case_passes();
}
