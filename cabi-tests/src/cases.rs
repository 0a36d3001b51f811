//! Drives programs made of named cases (see `support/cases.h`).

use std::collections::BTreeMap;

use crate::{Outcome, Run};

impl Run {
    /// The names of the cases that apply to this build and back end.
    pub fn list_cases(&self) -> Vec<String> {
        let listing = self.clone().arg("--list").expect_success();
        assert!(!listing.stdout.is_empty(), "the program lists no applicable case: {listing}");
        listing.stdout.lines().map(String::from).collect()
    }

    /// Runs each case in a separate process, so that a crash does not affect other cases.
    pub fn collect_failing_cases(&self) -> BTreeMap<String, Outcome> {
        let run_isolated = |case: String| {
            let outcome = self.clone().arg(&case).capture_output();
            let passed = outcome.is_success() && outcome.stdout.lines().any(|line| line == format!("ok {case}"));
            (!passed).then_some((case, outcome))
        };
        self.list_cases().into_iter().filter_map(run_isolated).collect()
    }

    /// Panics unless every case passes in a separate process.
    #[track_caller]
    pub fn assert_each_case_passes(&self) {
        let failures: Vec<_> =
            self.collect_failing_cases().iter().map(|(case, outcome)| format!("=== {case}\n{outcome}")).collect();
        assert!(failures.is_empty(), "{} cases failed\n{}", failures.len(), failures.join("\n"));
    }
}
