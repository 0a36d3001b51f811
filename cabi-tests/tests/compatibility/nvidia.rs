//! Contexts, MIG and lazy loading.

use crate::*;

on_both_drivers! {
    fn program_keeps_its_current_context(backend) {
        make_run("context_changes.c", backend).env("OFFRAMP_SIM_DEVICES", "2").assert_each_case_passes();
    }
}

#[test]
fn mig_instances_have_distinct_uids() {
    let executable = make_build("device_uids.c").compiler(22).backend(Backend::Cuda).build();
    Run::new(executable)
        .backend(Backend::Cuda)
        .env("OFFRAMP_SIM_DEVICES", "2")
        .env("OFFRAMP_SIM_MIG", "1")
        .expect_success();
}

#[test]
fn first_launch_does_not_wait_for_running_kernels() {
    let run = make_run("lazy_loading.c", Backend::Cuda).env("OFFRAMP_SIM_LAZY_LOADING", "1");
    run.timeout(Duration::from_secs(20)).expect_success();
}
