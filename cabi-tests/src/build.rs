//! Compiles test programs on demand, and again only when their inputs change.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Backend, paths};

#[derive(Clone, Debug, Hash)]
enum Toolchain {
    OpenMp { version: u32, targets: String },
    PlainC,
}

/// How to compile one source file. Programs can include the headers of `include/` and `cabi-tests/support/`.
#[derive(Clone, Debug, Hash)]
pub struct Build {
    source: PathBuf,
    toolchain: Toolchain,
    flags: Vec<OsString>,
}

impl Build {
    /// A C, C++ or Fortran offload program, by default from version 22 and for the CPU device.
    pub fn openmp(source: impl AsRef<Path>) -> Self {
        Self::new(source.as_ref(), Toolchain::OpenMp { version: 22, targets: Backend::Cpu.get_offload_target().into() })
    }

    /// A C program that is linked to no OpenMP library unless a flag says so.
    pub fn plain_c(source: impl AsRef<Path>) -> Self {
        Self::new(source.as_ref(), Toolchain::PlainC)
    }

    fn new(source: &Path, toolchain: Toolchain) -> Self {
        Self { source: paths::get_source_directory().join(source), toolchain, flags: Vec::new() }
    }

    /// The compiler's major version: 16, 18, 19, 22 or 23.
    pub fn compiler(mut self, major: u32) -> Self {
        let Toolchain::OpenMp { version, .. } = &mut self.toolchain else { panic!("plain C has one compiler") };
        *version = major;
        self
    }

    /// A comma list of `scripts/ompcc` targets.
    pub fn targets(mut self, target_list: &str) -> Self {
        let Toolchain::OpenMp { targets, .. } = &mut self.toolchain else { panic!("plain C has no offload targets") };
        *targets = target_list.into();
        self
    }

    pub fn backend(self, backend: Backend) -> Self {
        self.targets(backend.get_offload_target())
    }

    pub fn flag(mut self, flag: impl AsRef<OsStr>) -> Self {
        self.flags.push(flag.as_ref().into());
        self
    }

    pub fn flags(self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        flags.into_iter().fold(self, Self::flag)
    }

    /// Makes a shared library instead of an executable.
    pub fn shared(self) -> Self {
        self.flags(["-shared", "-fPIC"])
    }

    /// Compiles if an input changed, and returns the output path. Each configuration has its own directory.
    pub fn build(&self) -> PathBuf {
        let stem = self.source.file_stem().unwrap().to_string_lossy();
        let directory =
            paths::create_build_directory(&format!("programs/{stem}-{}-{:x}", self.format_label(), compute_hash(self)));
        let is_library = self.flags.iter().any(|flag| flag == "-shared");
        let output_path = directory.join(if is_library { format!("lib{stem}.so") } else { stem.into_owned() });

        let _lock = paths::lock_directory(&directory);
        let stamp = directory.join(".inputs");
        let inputs = self.hash_inputs().to_string();
        if !fs::read_to_string(&stamp).is_ok_and(|previous| previous == inputs) {
            fs::write(&stamp, "").unwrap();
            run_tool(&mut self.make_command(&output_path));
            fs::write(&stamp, inputs).unwrap();
        }
        output_path
    }

    fn format_label(&self) -> String {
        match &self.toolchain {
            Toolchain::OpenMp { version, targets } => format!("{version}-{}", targets.replace(',', "+")),
            Toolchain::PlainC => "plain".into(),
        }
    }

    fn make_command(&self, output_path: &Path) -> Command {
        let mut command;
        match &self.toolchain {
            Toolchain::OpenMp { version, targets } => {
                command = Command::new(get_ompcc_path());
                command.arg(version.to_string()).arg(targets).arg(&self.source).arg(output_path);
            }
            Toolchain::PlainC => {
                command = Command::new("clang-22");
                command.args(["-O1", "-g", "-Wall", "-Werror"]).arg(&self.source).arg("-o").arg(output_path);
            }
        }
        command.args(get_include_directories().map(|directory| format!("-I{}", directory.display()))).args(&self.flags);
        command
    }

    /// Hashes the source, the compiler script, files named as flags, and every header that the source might include.
    fn hash_inputs(&self) -> u64 {
        let source_directory = self.source.parent().unwrap().to_owned();
        let headers = get_include_directories().into_iter().chain([source_directory]).flat_map(fs::read_dir).flatten();
        let headers = headers.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("h".as_ref()));
        let named_files = self.flags.iter().map(PathBuf::from).filter(|path| path.is_file());
        let mut files: Vec<_> = headers.chain(named_files).chain([self.source.clone(), get_ompcc_path()]).collect();
        files.sort();
        let read = |path: &PathBuf| fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        compute_hash(&files.iter().map(read).collect::<Vec<_>>())
    }
}

fn get_ompcc_path() -> PathBuf {
    paths::get_repository_root().join("scripts/ompcc")
}

fn get_include_directories() -> [PathBuf; 2] {
    [paths::get_repository_root().join("include"), paths::get_source_directory().join("support")]
}

pub(crate) fn compute_hash(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Runs a compiler or another tool that must succeed, and returns its standard output.
#[track_caller]
pub fn run_tool(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}: run scripts/setup"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}
