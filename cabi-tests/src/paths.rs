//! Locations of the sources, the tools and the build outputs.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// The `cabi-tests` directory, which is the base of relative source paths.
pub fn get_source_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn get_repository_root() -> &'static Path {
    get_source_directory().parent().expect("the crate is inside the repository")
}

/// The directory of the tools that `scripts/setup` installs without apt.
pub fn get_tools_directory() -> PathBuf {
    let default = || env::home_dir().expect("HOME is not set").join(".cache/offramp");
    let tools = env::var_os("OFFRAMP_TOOLS").map_or_else(default, PathBuf::from);
    assert!(tools.join("libomp22/lib/libomp.so.5").exists(), "no tools in {}: run scripts/setup", tools.display());
    tools
}

/// The directory of `libomp.so.5` in the version `major`.
pub fn get_libomp_directory(major: u32) -> PathBuf {
    let directory = get_tools_directory().join(format!("libomp{major}/lib"));
    assert!(directory.join("libomp.so.5").exists(), "no libomp in {}: run scripts/setup", directory.display());
    directory
}

/// Creates, if absent, a directory for build outputs in cargo's target directory. It persists between runs.
pub fn create_build_directory(name: &str) -> PathBuf {
    let target = get_repository_root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let directory = target.join("cabi-tests").join(name);
    fs::create_dir_all(&directory).unwrap();
    directory
}

/// Creates an empty directory. `name` must be unique to the calling test.
pub fn create_scratch_directory(name: &str) -> PathBuf {
    let directory = create_build_directory("scratch").join(name);
    if directory.exists() {
        fs::remove_dir_all(&directory).unwrap();
    }
    fs::create_dir(&directory).unwrap();
    directory
}

/// Locks `directory` against other test threads and processes until the returned file is dropped.
pub(crate) fn lock_directory(directory: &Path) -> File {
    let file = File::create(directory.join(".lock")).unwrap();
    file.lock().unwrap();
    file
}
