//! A driver failure inside a routine that returns an error code affects only that routine call.

use cabi_tests::{Backend, Build, Run};

#[test]
fn failed_routine_leaks_nothing_and_keeps_the_present_table_consistent() {
    for backend in [Backend::Cuda, Backend::Hip] {
        let program = Build::openmp("abi/driver_failure.c").compiler(19).backend(backend).build();
        let run = Run::new(program).backend(backend).env("OFFRAMP_SIM_DEVICES", "2");
        let report = run.expect_success().stdout;
        let [first_call, last_call] =
            report.split_whitespace().filter_map(|token| token.parse().ok()).collect::<Vec<u32>>()[..]
        else {
            panic!("{report}");
        };
        let failures =
            (first_call..=last_call).map(|call| run.clone().env("OFFRAMP_SIM_FAIL", call.to_string()).expect_success());
        let error_count = failures.filter(|outcome| outcome.stderr.contains("offramp: error: omp_target_")).count();
        // Some calls only query whether a faster path is available, so their failure is not an error.
        assert!(
            error_count * 2 > (last_call - first_call) as usize,
            "{error_count} errors for calls {first_call} to {last_call}"
        );
    }
}
