//! The programs of `openmp/` assert what the OpenMP specification requires. They must pass on offramp, on every back
//! end and from every compiler.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use cabi_tests::{Backend, Build, Run, Runtime, paths};

fn make_run(topic: &str, compiler: u32, backend: Backend) -> Run {
    let program = if topic == "shared_library" {
        build_with_library(compiler, compiler, backend)
    } else {
        let c_source = paths::get_source_directory().join(format!("openmp/{topic}.c"));
        let source = if c_source.exists() { c_source } else { c_source.with_extension("cpp") };
        Build::openmp(source).compiler(compiler).backend(backend).build()
    };
    Run::new(program).backend(backend).env("OFFRAMP_SIM_DEVICES", "2")
}

fn build_with_library(program_compiler: u32, library_compiler: u32, backend: Backend) -> PathBuf {
    let make_build = |source, compiler| Build::openmp(source).compiler(compiler).backend(backend);
    let library = make_build("openmp/shared_library/library.c", library_compiler).shared().build();
    // The library may require a different libomptarget soname than the program, which is resolved only at run time.
    let program = make_build("openmp/shared_library/program.c", program_compiler).flag("-Wl,--allow-shlib-undefined");
    program.flag(library).build()
}

fn assert_cases_pass(run: Run) {
    run.assert_each_case_passes();
    // In a single process, each case also runs against the state left by the earlier cases.
    run.expect_success();
}

/// Passing on LLVM libomptarget is evidence that a case is valid, and failing shows that it detects a defect.
fn assert_llvm_fails_listed_cases(topic: &str) {
    let list = include_str!("../openmp/stock-failures.txt");
    let expected_failures: BTreeSet<_> =
        list.lines().filter_map(|line| line.strip_prefix(topic)?.strip_prefix(' ')).collect();
    // LLVM libomptarget hangs in some cases, and takes well under a second for the others.
    let run = make_run(topic, 22, Backend::Cpu).runtime(Runtime::Llvm22).timeout(Duration::from_secs(8));
    let failures = run.collect_failing_cases();
    for (case, outcome) in &failures {
        let is_listed = expected_failures.iter().any(|entry| entry.trim_end_matches('?') == case);
        assert!(is_listed, "LLVM libomptarget fails {case}, which is not listed: {outcome}");
    }
    for case in expected_failures.iter().filter(|entry| !entry.ends_with('?')) {
        assert!(failures.contains_key(*case), "LLVM libomptarget passes {case}, which is listed");
    }
}

macro_rules! define_topic_tests {
    ($($topic:ident)*) => {$(
        mod $topic {
            use super::*;

            define_topic_tests!(@on_offramp $topic:
                cpu_clang16 Cpu 16, cpu_clang18 Cpu 18, cpu_clang19 Cpu 19, cpu_clang22 Cpu 22, cpu_clang23 Cpu 23,
                cuda_clang19 Cuda 19, cuda_clang22 Cuda 22, hip_clang19 Hip 19, hip_clang22 Hip 22);

            #[test]
            fn llvm_baseline() {
                assert_llvm_fails_listed_cases(stringify!($topic));
            }
        }
    )*};
    (@on_offramp $topic:ident: $($test:ident $backend:ident $compiler:literal),*) => {$(
        #[test]
        fn $test() {
            let run = make_run(stringify!($topic), $compiler, Backend::$backend);
            // One compiler is enough for deferral, which acts below the compilers' interface.
            if Backend::$backend != Backend::Cpu && $compiler == 19 {
                assert_cases_pass(run.clone().env("OFFRAMP_ASYNC", "1"));
            }
            assert_cases_pass(run);
        }
    )*};
}

define_topic_tests! {
    alignment classes clause_order devices globals indirect interop kernels legacy mappers mapping memory_routines
    nowait pointers shared_library strided unified_memory
}

#[test]
fn integers_are_not_translated_as_function_addresses() {
    Run::new(Build::openmp("abi/fixed_addresses.c").flags(["-fno-pie", "-no-pie"]).build()).expect_success();
}

#[test]
fn teams_without_clauses_match_libomp() {
    for (compiler, runtime) in
        [(22, Runtime::Llvm22), (22, Runtime::Offramp), (16, Runtime::Offramp), (23, Runtime::Offramp)]
    {
        let run = Run::new(Build::openmp("abi/single_team.c").compiler(compiler).build()).runtime(runtime);
        assert_cases_pass(run.clone());
        for setting in [
            ("OMP_NUM_TEAMS", "2"),
            ("OMP_NUM_THREADS", "1"),
            ("OMP_NUM_THREADS", "999"),
            ("OMP_TEAMS_THREAD_LIMIT", "1"),
            ("OMP_MAX_ACTIVE_LEVELS", "2"),
        ] {
            run.clone().env(setting.0, setting.1).expect_success();
        }
    }
}

#[test]
fn fortran_cases_pass() {
    assert_cases_pass(Run::new(Build::openmp("openmp/fortran.f90").build()));
}

/// Compilers differ in entry layout, container and calling convention, so the ABI is detected per image.
#[test]
fn program_and_library_from_different_compilers() {
    for (program, library) in [(22, 16), (19, 23), (23, 18), (16, 22)] {
        assert_cases_pass(Run::new(build_with_library(program, library, Backend::Cpu)));
    }
}
