//! Finds an installed LLVM without loading it, and runs its linker.

use crate::config;
use crate::error::Result;
use crate::os::loader;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

/// Its `Debug` text identifies the compiler in cache keys.
#[derive(Debug)]
pub struct Installation {
    pub library: PathBuf,
    pub major: u32,
    _size_and_time: (u64, Option<SystemTime>),
}

impl Installation {
    /// The oldest LLVM that reads bitcode from `required_major`, and of equal ones the first in the search order.
    pub fn find(required_major: u32) -> Result<Self> {
        let selected = config::get_config().llvm_path.as_ref();
        let paths = match selected {
            Some(path) => {
                [path.clone(), path.join("lib")].into_iter().flat_map(list_directory).chain([path.clone()]).collect()
            }
            None => list_search_directories().into_iter().flat_map(list_directory).collect::<Vec<_>>(),
        };
        let (usable, older): (Vec<_>, Vec<_>) =
            paths.iter().filter_map(|path| Self::from_library(path)).partition(|llvm| llvm.major >= required_major);
        usable.into_iter().min_by_key(|llvm| llvm.major).ok_or_else(|| {
            let found = match (older.iter().max_by_key(|llvm| llvm.major), selected) {
                (Some(llvm), _) => format!("the newest found is {}", llvm.library.display()),
                (None, Some(path)) => format!("OFFRAMP_LLVM={path:?} has none"),
                (None, None) => "none was found".into(),
            };
            error!(
                "this needs the shared library of LLVM {required_major} or later, and {found}; install it and set \
                 OFFRAMP_LLVM to its prefix, or build without -fopenmp-target-jit"
            )
        })
    }

    /// Accepts names such as `libLLVM.so.22.1`, `libLLVM-19.so` and `libLLVM.so.20.0git`.
    fn from_library(path: &Path) -> Option<Self> {
        let parse_major = |path: &Path| {
            let name = path.file_name()?.to_str()?;
            let version = name.strip_prefix("libLLVM.so.").or(name.strip_prefix("libLLVM-"))?;
            version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        let library = path.file_name()?.as_bytes().starts_with(b"libLLVM").then(|| path.canonicalize().ok())??;
        let (major, metadata) = (parse_major(&library)?, library.metadata().ok().filter(|file| file.is_file())?);
        Some(Self { library, major, _size_and_time: (metadata.len(), metadata.modified().ok()) })
    }

    /// Links a relocatable ELF object into the shared object that a loader takes.
    pub fn link_object(&self, object: &[u8]) -> Result<Vec<u8>> {
        let versioned_name = format!("ld.lld-{}", self.major);
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let directories =
            [self.library.with_file_name("../bin")].into_iter().chain(std::env::split_paths(&search_path));
        let mut linkers = directories.flat_map(|directory| [directory.join(&versioned_name), directory.join("ld.lld")]);
        let Some(linker) = linkers.find(|path| path.is_file()) else {
            bail!(
                "this needs the linker ld.lld or {versioned_name}, which is neither beside {:?} nor in PATH",
                self.library
            );
        };
        let run_linker = || {
            let mut input = tempfile::NamedTempFile::new()?;
            input.write_all(object)?;
            let mut command = Command::new(&linker);
            command.args(["-shared", "-Bsymbolic", "-o", "-"]).arg(input.path()).env_remove("LD_PRELOAD").output()
        };
        match run_linker() {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(output) => bail!("{linker:?} failed ({}): {}", output.status, String::from_utf8_lossy(&output.stderr)),
            Err(cause) => bail!("{linker:?} could not be run: {cause}"),
        }
    }
}

fn list_directory(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// `LD_LIBRARY_PATH`, the program's libomp, the compilers in `PATH`, and then the distributions' directories.
fn list_search_directories() -> Vec<PathBuf> {
    let split_variable = |name| {
        let value = std::env::var_os(name).unwrap_or_default();
        std::env::split_paths(&value).filter(|path| path.is_absolute()).collect::<Vec<_>>()
    };
    let mut directories = split_variable("LD_LIBRARY_PATH");
    directories.extend(loader::find_in_objects(|object| {
        let path = Path::new(OsStr::from_bytes(object.path.to_bytes()));
        path.parent().filter(|_| path.file_prefix() == Some("libomp".as_ref())).map(PathBuf::from)
    }));
    directories.extend(split_variable("PATH").iter().map(|directory| directory.with_file_name("lib")));
    directories.extend(["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"].map(PathBuf::from));
    directories
}
