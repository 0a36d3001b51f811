//! Images of LLVM bitcode, which are compiled at first use.

use crate::*;
use std::path::{Path, PathBuf};

const LLVM_22: &str = "/usr/lib/x86_64-linux-gnu/libLLVM.so.22.1";

fn make_bitcode_run(source: &str, compiler: u32, backend: Backend, cache: &Path) -> Run {
    let build = make_build(source).compiler(compiler).backend(backend);
    let executable = build.flags(["-fopenmp-target-jit", "-Wno-unused-command-line-argument"]).build();
    Run::new(executable).backend(backend).env("OFFRAMP_JIT_CACHE", cache)
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Runs the program, which must succeed, and returns whether it opened LLVM.
fn opens_llvm(run: &Run) -> bool {
    run.clone().env("LD_DEBUG", "files").expect_success().stderr.contains("libLLVM")
}

/// Each pair is a version of clang and a value of `OFFRAMP_LLVM`.
fn check_compilers(backend: Backend, pairs: &[(u32, &str)]) {
    let cache = paths::create_scratch_directory(&format!("jit-{backend:?}"));
    for &(compiler, llvm) in pairs {
        let run = make_bitcode_run("workload.c", compiler, backend, &cache).env("OFFRAMP_LLVM", llvm);
        assert!(opens_llvm(&run) && !opens_llvm(&run), "clang {compiler} and OFFRAMP_LLVM={llvm:?}");
    }
    assert_eq!(list_files(&cache).len(), pairs.len());
}

on_both_drivers! {
    fn same_or_later_llvm_compiles_once(backend) {
        check_compilers(backend, &[(19, ""), (19, LLVM_22), (22, "")]);
    }
}

#[test]
fn cpu_bitcode_runs() {
    check_compilers(Backend::Cpu, &[(19, ""), (19, LLVM_22)]);
}

on_both_drivers! {
    fn constructors_run(backend) {
        let run = make_bitcode_run("constructors.cpp", 19, backend, &paths::create_scratch_directory(&format!("jit-init-{backend:?}")));
        let outcome = run.env("OFFRAMP_LLVM", LLVM_22).expect_success();
        assert_eq!(outcome.stdout, "history 12\nhistory 12\ndestroyed 2\ndestroyed 1\n");
    }
}

#[test]
fn concurrent_processes_compile_once() {
    let cache = paths::create_scratch_directory("jit-ranks");
    let tools = paths::create_scratch_directory("jit-linker");
    let (linker, log) = (tools.join("ld.lld"), tools.join("calls"));
    fs::write(tools.join("script"), format!("#!/bin/sh\necho >>{log:?}\nexec /usr/bin/ld.lld-19 \"$@\"\n")).unwrap();
    cabi_tests::run_tool(std::process::Command::new("install").arg(tools.join("script")).arg(linker));
    let run = make_bitcode_run("workload.c", 19, Backend::Cpu, &cache).env("PATH", &tools);
    std::thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(|| run.expect_success())));
    assert_eq!((fs::read_to_string(log).unwrap().len(), list_files(&cache).len()), (1, 1));
}

#[test]
fn damaged_or_unwritable_cache_only_costs_time() {
    let cache = paths::create_scratch_directory("jit-damage");
    let run = make_bitcode_run("workload.c", 19, Backend::Cpu, &cache);
    run.expect_success();
    let entry = list_files(&cache).remove(0);
    let mut bytes = fs::read(&entry).unwrap();
    bytes[100] ^= 1;
    fs::write(&entry, bytes).unwrap();
    assert!(opens_llvm(&run) && !opens_llvm(&run));
    assert!(opens_llvm(&run.env("OFFRAMP_JIT_CACHE", entry.join("below-a-file"))));
}

#[test]
fn missing_llvm_names_the_required_version() {
    let directory = paths::create_scratch_directory("jit-missing");
    let run = make_bitcode_run("workload.c", 19, Backend::Cpu, &directory).env("OFFRAMP_LLVM", &directory);
    fs::write(directory.join("libLLVM-17.so"), "").unwrap();
    let outcome = run.capture_output();
    let names_versions = ["LLVM 19 or later", "libLLVM-17.so"].iter().all(|text| outcome.stderr.contains(text));
    assert!(is_diagnosed_failure(&outcome) && names_versions, "{outcome}");
}

#[test]
fn truncated_bitcode_is_an_error() {
    let image = paths::create_scratch_directory("jit-truncated").join("image");
    fs::write(&image, b"BC\xc0\xde\x35\x14\0\0\x02\0\0\0\xe2\xff\xff\xff\xff\xff\xff\x1f").unwrap();
    let executable = Build::plain_c("gpu/image_files.c").flag(Runtime::Offramp.get_library_path()).build();
    let outcome = Run::new(executable).arg(image).capture_output();
    assert!(outcome.stderr.contains("the LLVM bitcode of 20 bytes is truncated or corrupt"), "{outcome}");
}
