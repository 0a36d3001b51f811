//! The devices that a program can run on without a GPU.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::build::run_tool;
use crate::paths;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Cpu,
    /// The simulated CUDA driver.
    Cuda,
    /// The simulated HIP runtime.
    Hip,
}

impl Backend {
    /// The `scripts/ompcc` target that runs on this back end.
    pub fn get_offload_target(self) -> &'static str {
        match self {
            Backend::Cpu => "cpu",
            Backend::Cuda => "sm_90",
            Backend::Hip => "gfx90a",
        }
    }
}

/// Returns the directory of the simulated `libcuda` and `libamdhip64`, which are built on first use.
pub fn build_simulated_drivers() -> &'static Path {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let directory = paths::create_build_directory("sim");
        let _lock = paths::lock_directory(&directory);
        let out = format!("OUT={}", directory.display());
        run_tool(Command::new("make").arg("-C").arg(paths::get_source_directory().join("sim")).arg(out));
        directory
    });
    &DIRECTORY
}
