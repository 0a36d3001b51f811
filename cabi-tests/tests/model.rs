//! Random constructs against a model of the specification's mapping rules.

use cabi_tests::{Backend, Build, Run};

#[test]
fn every_back_end_follows_the_model() {
    for backend in [Backend::Cpu, Backend::Cuda, Backend::Hip] {
        Run::new(Build::openmp("abi/model.c").compiler(19).backend(backend).build()).backend(backend).expect_success();
    }
}
