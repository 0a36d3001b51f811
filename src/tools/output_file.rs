//! A file that a tool writes inside the program's process.
//!
//! The descriptor table belongs to the program, which may close every descriptor and reuse its number. So the file is
//! opened by path for each operation, and no descriptor is kept.

use memmap2::{MmapMut, MmapOptions};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

pub struct OutputFile {
    pub path: PathBuf,
    inode: u64,
}

impl OutputFile {
    /// `file` is `path`, opened by the caller.
    pub fn new(path: &Path, file: &File) -> io::Result<Self> {
        Ok(Self { path: path.into(), inode: file.metadata()?.ino() })
    }

    pub fn create_new(path: &Path) -> io::Result<Self> {
        Self::new(path, &File::create_new(path)?)
    }

    pub fn open_file(&self) -> io::Result<File> {
        let file = File::options().read(true).write(true).open(&self.path)?;
        if file.metadata()?.ino() != self.inode {
            return Err(io::Error::other("another file has replaced it"));
        }
        Ok(file)
    }

    pub fn write_at(&self, bytes: &[u8], offset: usize) -> io::Result<()> {
        check_size_limit(offset + bytes.len())?;
        self.open_file()?.write_all_at(bytes, offset as u64)
    }
}

/// A write past `RLIMIT_FSIZE` would end the program with `SIGXFSZ`.
pub fn check_size_limit(size: usize) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call writes one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    match limit.rlim_cur {
        limit if size as u64 > limit => {
            Err(io::Error::other(format!("size {size} exceeds the file size limit {limit}")))
        }
        _ => Ok(()),
    }
}

/// Maps `len` bytes of `file`. What is stored there reaches the file even if the process is killed.
///
/// Bytes must be written to the file before they are accessed, which makes a full disk an error and not a `SIGBUS`.
pub fn map_file(file: &File, offset: usize, len: usize) -> io::Result<MmapMut> {
    // SAFETY: only this process writes the file.
    unsafe { MmapOptions::new().offset(offset as u64).len(len).map_mut(file) }
}

/// Appends `line` in one write, so that processes do not interleave.
pub fn append_line(path: &Path, line: &str) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).open(path)?;
    check_size_limit(file.metadata()?.len() as usize + line.len() + 1)?;
    file.write_all(format!("{line}\n").as_bytes())
}
