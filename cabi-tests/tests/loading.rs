//! The mechanisms by which a program loads offramp.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cabi_tests::{Backend, Build, Outcome, Run, Runtime, paths, run_tool};

fn build_probe(compiler: u32) -> PathBuf {
    Build::openmp("loading/probe.c").compiler(compiler).build()
}

fn get_reported_value<'a>(outcome: &'a Outcome, key: &str) -> &'a str {
    let value = outcome.stdout.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    value.unwrap_or_else(|| panic!("no {key} in {outcome}"))
}

#[track_caller]
fn run_quietly_on_offramp(run: Run) -> Outcome {
    let outcome = run.expect_success();
    assert_eq!(outcome.stderr, "", "the loader or the runtime wrote to stderr");
    assert_eq!(Path::new(get_reported_value(&outcome, "runtime")), Runtime::Offramp.get_library_path());
    assert_eq!(get_reported_value(&outcome, "devices"), "4");
    assert_eq!(get_reported_value(&outcome, "interop device"), "1");
    outcome
}

#[track_caller]
fn assert_not_loaded(outcome: &Outcome, libraries: &[&str]) {
    for library in libraries {
        assert!(!outcome.stdout.contains(library), "{library} is loaded: {outcome}");
    }
}

#[test]
fn preloading_loads_no_llvm_library() {
    let run = Run::new(build_probe(22)).without_soname_links();
    assert!(
        run.expect_success().stdout.contains("libLLVM"),
        "without the preload, expected LLVM libomptarget to be loaded"
    );
    let outcome = run_quietly_on_offramp(run.env("LD_PRELOAD", Runtime::Offramp.get_library_path()));
    assert_not_loaded(&outcome, &["libLLVM", "llvm-22/lib/libomptarget"]);
}

#[test]
fn preloading_overrides_llvm_runtime_with_another_soname() {
    let run = Run::new(build_probe(19)).runtime(Runtime::Llvm19).env("LD_PRELOAD", Runtime::Offramp.get_library_path());
    assert!(
        run_quietly_on_offramp(run).stdout.contains("libomptarget.so.19.1"),
        "expected libomptarget 19 to be loaded"
    );
}

#[test]
fn preloading_does_not_affect_other_programs() {
    let run = Run::new("cat").arg("/proc/self/maps").backend(Backend::Cuda);
    let outcome =
        run.env("LD_PRELOAD", Runtime::Offramp.get_library_path()).env("LIBOMPTARGET_INFO", "-1").expect_success();
    assert!(outcome.stdout.contains(Runtime::Offramp.get_library_path().to_str().unwrap()), "{outcome}");
    assert_eq!(outcome.stderr, "");
    assert_not_loaded(&outcome, &["libomp.so", "libcuda", "libamdhip64"]);
}

#[test]
fn soname_links_work_for_every_compiler() {
    for compiler in [16, 18, 19, 22, 23] {
        assert_not_loaded(&run_quietly_on_offramp(Run::new(build_probe(compiler))), &["libLLVM"]);
    }
}

#[test]
fn linking_against_offramp() {
    let (directory, program) =
        (Runtime::Offramp.create_soname_links(), paths::create_scratch_directory("linked").join("probe"));
    let mut ompcc = Command::new(paths::get_repository_root().join("scripts/ompcc"));
    ompcc.args(["22", "cpu"]).arg(paths::get_source_directory().join("loading/probe.c")).arg(&program);
    ompcc.arg("-L").arg(&directory).arg(format!("-Wl,-rpath,{}", directory.display())).arg("-Wl,--trace");
    assert!(run_tool(&mut ompcc).contains(directory.join("libomptarget.so").to_str().unwrap()));
    assert_not_loaded(&run_quietly_on_offramp(Run::new(program).without_soname_links()), &["libLLVM"]);
}

#[test]
fn a_cpu_program_opens_no_gpu_driver() {
    assert_not_loaded(
        &run_quietly_on_offramp(Run::new(build_probe(22)).backend(Backend::Cuda)),
        &["libcuda", "libamdhip64"],
    );
}

#[test]
fn no_temporary_file_remains() {
    let temporary_directory = paths::create_scratch_directory("temporary-files");
    let run = Run::new(build_probe(22)).env("TMPDIR", &temporary_directory);
    run_quietly_on_offramp(run.clone());
    let outcome = run_quietly_on_offramp(run.env("OFFRAMP_IMAGE_DIR", "/dev/null"));
    assert!(get_reported_value(&outcome, "image").ends_with("(deleted)"), "the image has a name on disk: {outcome}");
    assert_eq!(fs::read_dir(temporary_directory).unwrap().count(), 0);
}

#[test]
fn plain_c_registers_a_manually_built_descriptor() {
    let run = make_descriptor_run(&Build::plain_c("loading/manual_image.c").shared().build());
    run.assert_each_case_passes();
    run.expect_success();
}

fn make_descriptor_run(image: &Path) -> Run {
    let program = Build::plain_c("loading/manual_registration.c").flag(Runtime::Offramp.get_library_path()).build();
    Run::new(program).env("IMAGE", image)
}

#[test]
fn images_from_every_linker_load() {
    for flags in [
        &["-fuse-ld=gold"][..],
        &["-B/usr/lib/llvm-22/bin", "-fuse-ld=lld", "-Wl,-z,now"],
        &["-Wl,--hash-style=sysv,-z,pack-relative-relocs,-z,noseparate-code,-z,norelro"],
    ] {
        make_descriptor_run(&Build::plain_c("loading/manual_image.c").shared().flags(flags).build()).expect_success();
    }
}

#[test]
fn corrupted_elf_metadata_is_reported() {
    const PT_DYNAMIC: usize = 2;
    let original = fs::read(Build::plain_c("loading/manual_image.c").shared().build()).unwrap();
    let read_word = |offset: usize| usize::from_le_bytes(*original[offset..].first_chunk().unwrap());
    let segments: Vec<_> = (0..usize::from(original[56])).map(|index| read_word(32) + 56 * index).collect();
    let dynamic = *segments.iter().find(|&&segment| read_word(segment) as u32 as usize == PT_DYNAMIC).unwrap();
    let get_word_offsets =
        |segment: usize| (read_word(segment + 8)..read_word(segment + 8) + read_word(segment + 32)).step_by(8);
    let corrupted_path = paths::create_scratch_directory("damaged-image").join("image.so");
    let (run, mut rejection_count) = (make_descriptor_run(&corrupted_path), 0);
    // The first segment holds the headers, the symbols and the relocations.
    for offset in get_word_offsets(segments[0]).chain(get_word_offsets(dynamic)) {
        let mut bytes = original.clone();
        bytes[offset..offset + 8].fill(0x5a);
        fs::write(&corrupted_path, bytes).unwrap();
        let outcome = run.clone().capture_output();
        let is_rejected = outcome.is_aborted() && outcome.stderr.starts_with("offramp: error: ");
        assert!(is_rejected || outcome.is_success(), "corruption at offset {offset}: {outcome}");
        rejection_count += usize::from(is_rejected);
    }
    assert!(rejection_count > 100, "only {rejection_count} corrupted images were rejected");
}

fn list_exports(runtime: Runtime) -> BTreeSet<String> {
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only", "--format=just-symbols", "--without-symbol-versions"]);
    run_tool(nm.arg(runtime.get_library_path())).lines().map(String::from).collect()
}

/// Under `LD_PRELOAD`, a missing symbol would resolve to an uninitialized LLVM libomptarget.
#[test]
fn every_llvm_libomptarget_symbol_is_exported() {
    let (actual, expected) = (list_exports(Runtime::Offramp), list_exports(Runtime::Llvm22));
    assert!(expected.contains("__tgt_target_kernel"));
    let missing: Vec<_> = expected.difference(&actual).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
