//! The programs of `examples-c/` print their expected output.

use cabi_tests::{Build, Run, Runtime, paths};

fn run_example(example: &str) -> String {
    let source = paths::get_repository_root().join(format!("examples-c/{example}.c"));
    let outcome = Run::new(Build::openmp(source).build()).expect_success();
    assert_eq!(outcome.stderr, "");
    outcome.stdout
}

#[test]
fn saxpy_prints_expected_output() {
    let library = Runtime::Offramp.get_library_path();
    let expected = format!(
        "saxpy on device 0 of 4: y[9] = 19, sum = 10000000\n__tgt_target_kernel comes from {}\n",
        library.display()
    );
    assert_eq!(run_example("saxpy"), expected);
}

#[test]
fn heat_prints_expected_output() {
    let expected = [(0, 0.0), (8, 18.2), (16, 25.0), (24, 18.2), (32, 0.0)]
        .map(|(row, degrees)| format!("middle column, row {row:2}: {degrees:4.1} degrees\n"));
    assert_eq!(run_example("heat"), expected.concat());
}

#[test]
fn ragged_rows_prints_expected_output() {
    let format_line = |row: u32| {
        let length = 10 * (row + 1);
        format!("device {}: 1 + ... + {length} = {}\n", row / 2, (1..=length).sum::<u32>())
    };
    assert_eq!(run_example("ragged_rows"), (0..8).map(format_line).collect::<String>());
}
