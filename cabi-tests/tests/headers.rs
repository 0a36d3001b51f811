//! The committed headers are what cbindgen makes of the sources, and their layouts are what compilers use.

use cabi_tests::{Build, Run, paths};
use std::{env, fs};

fn assert_up_to_date(name: &str, sources: &[&str]) {
    let repository = paths::get_repository_root();
    let config = cbindgen::Config::from_file(repository.join(format!("include/{name}.toml"))).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let builder = sources.iter().fold(builder, |builder, source| builder.with_src(repository.join(source)));
    let mut made = Vec::new();
    builder.generate().unwrap().write(&mut made);

    let header = repository.join(format!("include/{name}.h"));
    if env::var_os("UPDATE_HEADERS").is_some() {
        fs::write(&header, &made).unwrap();
    }
    assert!(fs::read(&header).unwrap() == made, "{name}.h is out of date: run this test with UPDATE_HEADERS=1");
}

#[test]
fn omptarget_h_is_up_to_date() {
    let sources = [
        "crates/abi/src/registration.rs",
        "crates/abi/src/map.rs",
        "crates/abi/src/kernel.rs",
        "crates/abi/src/environment.rs",
        "crates/abi/src/async_info.rs",
        "src/export/registration.rs",
        "src/export/kernel.rs",
        "src/export/kernel_language.rs",
        "src/export/data.rs",
        "src/export/memory.rs",
        "src/export/device.rs",
        "src/export/interop.rs",
    ];
    assert_up_to_date("omptarget", &sources);
}

#[test]
fn offramp_h_is_up_to_date() {
    assert_up_to_date(
        "offramp",
        &[
            "crates/abi/src/tasks.rs",
            "crates/abi/src/replay.rs",
            "src/export/tasks.rs",
            "src/export/tasks/modules.rs",
            "src/export/tasks/plans.rs",
            "src/export/replay.rs",
        ],
    );
}

/// The program's assertions are static, so building it is the test.
#[test]
fn c_and_cpp_see_the_documented_layouts_beside_omp_h() {
    for language in ["c", "c++"] {
        let source = paths::get_source_directory().join("abi/layouts.c");
        let flags = ["-Wall", "-Werror", "-fopenmp", "-fsyntax-only", "-x", language];
        let mut clang = std::process::Command::new("clang-22");
        cabi_tests::run_tool(clang.args(flags).arg(source).arg("-I").arg(paths::get_repository_root().join("include")));
    }
}

#[test]
fn the_structs_describe_what_each_clang_emits() {
    for compiler in [16, 18, 19, 22, 23] {
        Run::new(Build::openmp("abi/emitted.c").compiler(compiler).flag("-g").build()).expect_success();
    }
}

#[test]
fn the_gpu_structs_describe_what_clang_puts_in_a_cubin() {
    for compiler in [19, 22] {
        let program = Build::openmp("abi/emitted.c").compiler(compiler).targets("sm_90").flag("-g").build();
        Run::new(program).arg("kernel_environment").expect_success();
    }
}
