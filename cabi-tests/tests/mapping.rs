//! The programs of `mapping/`: inaccessible host memory, incompletely described sections, and the release of memory.

use cabi_tests::{Backend, Build, Run};

/// Each case named `fatal_*` must abort with the substrings that `expected_messages` lists. The others must pass.
fn assert_cases_behave(run: Run, expected_messages: &[(&str, &[&str])]) {
    for case in run.list_cases() {
        let outcome = run.clone().arg(&case).capture_output();
        let Some(name) = case.strip_prefix("fatal_") else {
            assert!(outcome.is_success(), "{outcome}");
            continue;
        };
        let (_, substrings) = expected_messages.iter().find(|(listed, _)| *listed == name).expect(&case);
        assert!(outcome.is_aborted() && substrings.iter().all(|text| outcome.stderr.contains(text)), "{outcome}");
    }
}

#[test]
fn inaccessible_host_memory_is_skipped_or_reported() {
    for (backend, compiler) in [(Backend::Cpu, 22), (Backend::Cuda, 19)] {
        let program = Build::openmp("mapping/host_memory.c").compiler(compiler).backend(backend).flag("-g").build();
        assert_cases_behave(
            Run::new(program).backend(backend),
            &[
                ("changed_constant_table", &["host_memory.c:", "'entries[0:16]'", "read-only"]),
                ("strided_update_of_constant_table", &["'rows[0:2][1:2]'", "read-only"]),
                ("upload_past_the_end", &["host_memory.c:", "'vector[0:", "past the end", "offset 4096"]),
                ("download_past_the_end", &["'vector[0:length]'", "past the end", "offset 4096"]),
                ("update_into_a_guard_page", &["'vector[0:", "offset 4096, is protected"]),
            ],
        );
    }
}

#[test]
fn named_sections_are_corrected_or_rejected() {
    for compiler in [16, 19, 22, 23] {
        assert_cases_behave(
            Run::new(Build::openmp("mapping/named_sections.c").compiler(compiler).flag("-g").build()),
            &[
                ("leading_subscript", &["'cube[1][1:2][2:3]'", "drops the subscript in dimension 0"]),
                ("variable_outer_step", &["'grid[1:3:step][0:2]'", "lose the start of a section"]),
                ("variable_step", &["'flat[1:3:step]'", "drops the step"]),
            ],
        );
    }
}

#[test]
fn unused_memory_is_released() {
    Run::new(Build::openmp("mapping/memory_release.c").build()).assert_each_case_passes();
}
