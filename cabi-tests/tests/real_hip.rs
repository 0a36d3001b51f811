//! offramp on the installed HIP library, which can report the absence of a GPU.

use cabi_tests::{Backend, Build, Run};

#[test]
fn message_without_a_gpu_names_the_architecture_and_the_hip_error() {
    let program = Build::openmp("gpu/workload.c").compiler(19).backend(Backend::Hip).build();
    // The variable hides any GPU in the machine.
    let outcome = Run::new(program).env("HIP_VISIBLE_DEVICES", "-1").capture_output();
    let stderr_contains = |text| outcome.stderr.contains(text);
    assert!(!outcome.is_success() && !outcome.timed_out && stderr_contains("gfx90a"), "{outcome}");
    // ROCm 5.2 returns the first error code, and later releases the second.
    assert!(
        stderr_contains("failed with hipErrorInvalidDevice (101)")
            || stderr_contains("failed with hipErrorNoDevice (100)"),
        "{outcome}"
    );
}
