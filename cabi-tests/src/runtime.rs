//! The offload runtimes that a program can run on.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs};

use crate::build::compute_hash;
use crate::paths;

/// The suffixes of the sonames that clang 16 to 23 link against.
const SONAME_VERSIONS: [&str; 8] = ["16", "17", "18.1", "19.1", "20.1", "21.1", "22.1", "23.1"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// `$OFFRAMP_LIBRARY`, or else the release build.
    Offramp,
    Llvm22,
    Llvm19,
}

impl Runtime {
    pub fn get_library_path(self) -> PathBuf {
        let path = match self {
            Runtime::Offramp => env::var_os("OFFRAMP_LIBRARY")
                .map_or_else(|| paths::get_repository_root().join("target/release/libomptarget.so"), PathBuf::from),
            Runtime::Llvm22 => "/usr/lib/llvm-22/lib/libomptarget.so.22.1".into(),
            Runtime::Llvm19 => "/usr/lib/llvm-19/lib/libomptarget.so.19.1".into(),
        };
        path.canonicalize()
            .unwrap_or_else(|error| panic!("{}: {error}: run scripts/setup and cargo build --release", path.display()))
    }

    /// Creates a directory in which `libomptarget.so` and every versioned soname are symlinks to this runtime.
    pub fn create_soname_links(self) -> PathBuf {
        let library = self.get_library_path();
        let directory = paths::create_build_directory(&format!("runtimes/{self:?}-{:x}", compute_hash(&library)));
        let _lock = paths::lock_directory(&directory);
        let versioned = SONAME_VERSIONS.map(|version| format!("libomptarget.so.{version}"));
        for name in versioned.iter().map(String::as_str).chain(["libomptarget.so"]) {
            if fs::read_link(directory.join(name)).is_err() {
                symlink(&library, directory.join(name)).unwrap();
            }
        }
        directory
    }
}
