use crate::*;
use cabi_tests::run_tool;
use std::fs;
use std::process::Command;

/// Runs a make target with a build directory of its own, which holds what cargo has built already.
fn create_make_command(target: &str, build_directory: &Path) -> Command {
    fs::create_dir_all(build_directory.join("release")).unwrap();
    fs::copy(get_command_path(), build_directory.join("release/offramp")).unwrap();
    fs::copy(Runtime::Offramp.get_library_path(), build_directory.join("release/libomptarget.so")).unwrap();
    let mut make = Command::new("make");
    make.current_dir(paths::get_repository_root()).args(["--old-file=build", target]);
    make.arg(format!("CARGO_TARGET_DIR={}", build_directory.display()));
    make
}

fn run_clang_16_program_with(prefix: &Path) -> Run {
    make_standalone_run(prefix.join("bin/offramp")).arg("run").arg(make_hello_build().compiler(16).build())
}

#[test]
fn make_install_serves_the_command_and_pkg_config() {
    let temporary = tempfile::tempdir().unwrap();
    let (build, prefix) = (temporary.path().join("build"), temporary.path().join("prefix"));
    for _repetition in 0..2 {
        run_tool(create_make_command("install", &build).arg(format!("PREFIX={}", prefix.display())));
    }
    fs::remove_dir_all(build).unwrap();
    let library = prefix.join("lib/offramp/libomptarget.so");

    let cache = temporary.path().join("cache");
    assert_ran_on_library(&run_clang_16_program_with(&prefix).env("XDG_CACHE_HOME", &cache).expect_success(), &library);
    assert!(!cache.exists(), "an installation needs nowhere to write");
    assert!(fs::read_dir(prefix.join("lib")).unwrap().all(|entry| entry.unwrap().path().is_dir()));

    let mut pkg_config = Command::new("pkg-config");
    pkg_config.args(["--cflags", "--libs", "offramp"]).env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
    let program = temporary.path().join("hello");
    let mut compile = Command::new(paths::get_repository_root().join("scripts/ompcc"));
    compile.args(["22", "cpu"]).arg(paths::get_source_directory().join("command/hello.c")).arg(&program);
    run_tool(compile.args(["-include", "omptarget.h"]).args(run_tool(&mut pkg_config).split_whitespace()));
    assert_ran_on_library(&make_standalone_run(program).expect_success(), &library);
}

#[test]
fn the_archive_works_wherever_it_is_unpacked() {
    let temporary = tempfile::tempdir().unwrap();
    let (build, prefix) = (temporary.path().join("build"), temporary.path().join("my tools"));
    let output = run_tool(&mut create_make_command("dist", &build));
    let archive = output.lines().find_map(|line| line.strip_prefix("wrote ")).unwrap();
    fs::create_dir(&prefix).unwrap();
    run_tool(Command::new("tar").args(["--strip-components=1", "-xf", archive, "-C"]).arg(&prefix));
    fs::remove_dir_all(build).unwrap();
    let library = prefix.join("lib/offramp/libomptarget.so");
    assert_ran_on_library(
        &run_clang_16_program_with(&prefix).env("XDG_CACHE_HOME", temporary.path()).expect_success(),
        &library,
    );

    let project = temporary.path().join("project");
    let mut configure = Command::new("cmake");
    configure.arg("-S").arg(paths::get_source_directory().join("command/cmake")).arg("-B").arg(&project);
    run_tool(configure.env("CC", "clang-22").env("CMAKE_PREFIX_PATH", &prefix));
    let mut build_and_run = Command::new("cmake");
    build_and_run.arg("--build").arg(&project).args(["--target", "run"]).env("XDG_CACHE_HOME", temporary.path());
    assert!(run_tool(build_and_run.env_remove("OFFRAMP_LIBRARY")).contains("result 42"));
    assert_ran_on_library(&make_standalone_run(project.join("hello")).expect_success(), &library);
}

/// A repository with the whole working tree. The same files give the same commit, so cargo can reuse builds.
fn create_snapshot() -> PathBuf {
    let directory = paths::create_scratch_directory("install-snapshot");
    let git = || {
        let mut git = Command::new("git");
        git.current_dir(paths::get_repository_root()).arg("--git-dir").arg(&directory).env_remove("GIT_INDEX_FILE");
        for role in ["AUTHOR", "COMMITTER"] {
            let settings = [("NAME", "test"), ("EMAIL", "test@example.org"), ("DATE", "2020-01-01T00:00:00Z")];
            git.envs(settings.map(|(name, value)| (format!("GIT_{role}_{name}"), value)));
        }
        git.env("GIT_CONFIG_GLOBAL", "/dev/null");
        git
    };
    run_tool(git().args(["init", "--bare"]));
    run_tool(git().args(["--work-tree=.", "add", "--all"]));
    run_tool(git().args(["--work-tree=.", "commit", "--message=snapshot"]));
    directory
}

#[test]
fn each_documented_cargo_install_command_bundles_the_library() {
    let manual = fs::read_to_string(paths::get_repository_root().join("docs/install.md")).unwrap();
    let commands: Vec<_> = manual.split(['`', '\n']).filter(|text| text.starts_with("cargo install -")).collect();
    assert_eq!(commands.len(), 2, "{commands:?}");
    for command in commands {
        assert_command_installs(&command.replace("URL", &format!("'file://{}'", create_snapshot().display())));
    }
}

fn assert_command_installs(command: &str) {
    let temporary = tempfile::tempdir().unwrap();
    let (build, hidden) =
        (paths::create_build_directory("install-build"), paths::create_scratch_directory("install-build-hidden"));
    let mut install = Command::new("sh");
    install.args(["-c", command]).current_dir(paths::get_repository_root());
    install.env("CARGO_INSTALL_ROOT", temporary.path()).env("CARGO_TARGET_DIR", &build);
    // Optimizing would take minutes, and does not affect which files are installed.
    install.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").env("CARGO_PROFILE_RELEASE_LTO", "false");
    install.env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16");
    run_tool(&mut install);

    let cache = temporary.path().join("cache");
    let run = run_clang_16_program_with(temporary.path()).env("XDG_CACHE_HOME", &cache);
    fs::rename(&build, &hidden).unwrap();
    let outcome = run.capture_output();
    fs::rename(&hidden, &build).unwrap();
    let unpacked = fs::read_dir(cache.join("offramp/runtimes")).unwrap_or_else(|_| panic!("{outcome}")).next();
    assert_ran_on_library(&outcome, &unpacked.unwrap().unwrap().path().join("libomptarget.so"));
}
