//! Where HIP differs from HSA, which LLVM's runtime uses.

use crate::*;

fn get_stack_bytes(run: Run, name: &str) -> String {
    collect_launches(run, name).pop().unwrap().remove("stack").unwrap()
}

#[test]
fn dynamic_stack_defaults_to_16_kib() {
    assert_eq!(get_stack_bytes(make_run("recursion.c", Backend::Hip), "dynamic-stack"), "16384");
    assert_eq!(get_stack_bytes(make_run("zero_copy.c", Backend::Hip), "fixed-stack"), "1024");
}

#[test]
fn large_dynamic_stack_is_a_warning_before_rocm_7() {
    let run = make_run("recursion.c", Backend::Hip).env("LIBOMPTARGET_STACK_SIZE", "64K");
    assert!(run.expect_success().stderr.contains("LIBOMPTARGET_STACK_SIZE is 65536, but before ROCm 7"));
    assert_eq!(run.env("OFFRAMP_SIM_HIP_VERSION", "70000000").expect_success().stderr, "");
}

#[test]
fn constructor_can_allocate() {
    make_run("constructor_heap.cpp", Backend::Hip).expect_success();
}

#[test]
fn kernels_run_without_pcie_atomics() {
    make_run("workload.c", Backend::Hip).env("OFFRAMP_SIM_PCIE_ATOMICS", "0").expect_success();
}

on_both_drivers! {
    fn locked_memory_is_used_directly(backend) {
        make_run("locked_memory.c", backend).env("OFFRAMP_SIM_PAGEABLE_ACCESS", "0").assert_each_case_passes();
    }
}

#[test]
fn library_is_found_in_each_layout_of_rocm() {
    let executable = make_build("workload.c").backend(Backend::Hip).build();
    let simulator = cabi_tests::build_simulated_drivers().join("libamdhip64.so.6");
    for path in ["lib/libamdhip64.so", "core-7.14/lib/libamdhip64.so.7", "core/lib/libamdhip64.so.8"] {
        let root = paths::create_scratch_directory("rocm-layout");
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::copy(&simulator, root.join(path)).unwrap();
        Run::new(&executable).env("ROCM_PATH", root).expect_success();
    }
}

#[test]
fn apu_shares_mapped_arrays() {
    for (is_integrated, has_xnack, apu_maps, expected) in [
        ("1", "1", "", "shared"),
        ("1", "0", "", "copied"),
        ("0", "1", "", "copied"),
        ("0", "1", "1", "shared"),
        ("1", "1", "0", "copied"),
    ] {
        let run = make_run("zero_copy.c", Backend::Hip).env("OFFRAMP_SIM_INTEGRATED", is_integrated);
        let outcome = run.env("OFFRAMP_SIM_PAGEABLE_ACCESS", has_xnack).env("OMPX_APU_MAPS", apu_maps).expect_success();
        assert!(outcome.stdout.contains(expected), "expected {expected}: {outcome}");
    }
}

#[test]
fn target_memory_is_coarse_grained_under_unified_shared_memory() {
    let run = make_run("unified_allocation.c", Backend::Hip);
    assert!(collect_driver_log(run, "coarse-grain").iter().any(|call| call == "hipMemAdvise"));
}

#[test]
fn hidden_devices_are_explained_by_the_variable() {
    let outcome = make_run("workload.c", Backend::Hip).env("CUDA_VISIBLE_DEVICES", "5").capture_output();
    assert!(outcome.stderr.contains("CUDA_VISIBLE_DEVICES=\"5\""), "{outcome}");
}
