//! Builds test programs and runs them on offramp or on LLVM libomptarget.
//!
//! This crate does not link offramp: test programs load it through the dynamic loader, like user programs.
//! `scripts/setup` installs the tools, and a missing tool fails the test.
//!
//! ```no_run
//! use cabi_tests::{Backend, Build, Run};
//!
//! let program = Build::openmp("openmp/mapping.c").compiler(19).backend(Backend::Cuda).build();
//! Run::new(&program).backend(Backend::Cuda).arg("tofrom_copies_both_ways").expect_success();
//! ```

mod backend;
mod build;
mod cases;
pub mod paths;
mod run;
mod runtime;

pub use backend::{Backend, build_simulated_drivers};
pub use build::{Build, run_tool};
pub use run::{LIBOMP_VERSIONS, Outcome, Run};
pub use runtime::Runtime;
