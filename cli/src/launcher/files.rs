//! Finds the library, and a directory in which every soname leads to it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, iter};
use xxhash_rust::xxh3::xxh3_64;

pub const LIBRARY: &str = "libomptarget.so";
const SONAMES: &str = include_str!("../../../packaging/sonames.txt");
/// Empty unless `cargo install` built this command.
static BUNDLED_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/bundled-library"));

/// `$OFFRAMP_LIBRARY`, or else the library that was built or installed with this command.
pub fn find_library() -> Result<PathBuf> {
    if let Some(configured) = env::var_os("OFFRAMP_LIBRARY").filter(|path| !path.is_empty()) {
        let path =
            fs::canonicalize(&configured).with_context(|| format!("OFFRAMP_LIBRARY is {}", configured.display()))?;
        ensure!(path.is_file(), "OFFRAMP_LIBRARY is {}, which is not a file", configured.display());
        return Ok(path);
    }
    if !BUNDLED_LIBRARY.is_empty() {
        return Ok(prepare_private_directory(BUNDLED_LIBRARY, write_bundled_library)?.join(LIBRARY));
    }
    let command = env::current_exe().context("cannot determine the path of this command")?;
    let candidates = [command.with_file_name(LIBRARY), command.with_file_name("../lib/offramp").join(LIBRARY)];
    candidates.iter().find_map(|path| path.canonicalize().ok()).with_context(|| {
        let [built, installed] = candidates.each_ref().map(|path| path.display());
        format!("the library is at neither {built} nor {installed}; set OFFRAMP_LIBRARY to its path")
    })
}

fn write_bundled_library(directory: &Path) -> io::Result<()> {
    let path = directory.join(LIBRARY);
    if !fs::read(&path).is_ok_and(|bytes| bytes == BUNDLED_LIBRARY) {
        // Other ranks may be doing the same, and none may load half a file.
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(BUNDLED_LIBRARY)?;
        file.persist(path)?;
    }
    Ok(())
}

/// The installation's own links if the loader can use them, or else ones made for this user.
pub fn prepare_soname_links() -> Result<PathBuf> {
    let library = find_library()?;
    let names = || SONAMES.lines().chain(iter::once(LIBRARY));
    let is_link = |path: &Path| path.canonicalize().is_ok_and(|target| target == library);
    let library_directory = library.parent().expect("a file is in a directory");
    if is_valid_in_loader_list(library_directory) && names().all(|name| is_link(&library_directory.join(name))) {
        return Ok(library_directory.into());
    }
    prepare_private_directory(library.as_os_str().as_bytes(), |directory| {
        names().map(|name| directory.join(name)).try_for_each(|link| match symlink(&library, &link) {
            Err(_) if is_link(&link) => Ok(()),
            result => result,
        })
    })
}

/// The loader splits its lists at some characters and expands others, with no way to quote them.
fn is_valid_in_loader_list(directory: &Path) -> bool {
    directory.is_absolute() && !directory.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte))
}

/// A persistent directory, named after `key`, that only this user can write to. `fill` must be safe to repeat.
fn prepare_private_directory(key: &[u8], fill: impl Fn(&Path) -> io::Result<()>) -> Result<PathBuf> {
    // SAFETY: the call takes nothing and cannot fail.
    let user = unsafe { libc::geteuid() };
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let temporary = [env::temp_dir(), "/tmp".into()].map(|directory| directory.join(format!("offramp-{user}")));
    let mut failures = Vec::new();
    for root in cache.map(|cache| cache.join("offramp/runtimes")).into_iter().chain(temporary) {
        let directory = root.join(format!("{:016x}", xxh3_64(key)));
        let prepare = || {
            if !is_valid_in_loader_list(&root) {
                return Err(anyhow!("the path is relative or contains a space, colon, semicolon or dollar sign"));
            }
            DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
            let metadata = fs::symlink_metadata(&root)?;
            ensure!(metadata.uid() == user && metadata.mode() & 0o022 == 0, "the directory is writable by other users");
            fs::create_dir_all(&directory)?;
            Ok(fill(&directory)?)
        };
        match prepare() {
            Ok(()) => return Ok(directory),
            Err(error) => failures.push(format!("{}: {error}", root.display())),
        }
    }
    bail!("found no directory for the library's links ({}); set XDG_CACHE_HOME to one", failures.join("; "))
}
