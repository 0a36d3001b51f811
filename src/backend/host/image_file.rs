//! The file from which the dynamic loader loads a CPU image.
//!
//! perf, valgrind and debuggers read symbols from a library's path, in part after the process has ended. So images are
//! kept in a bounded directory under names that depend on their contents, and a program that runs again adds nothing.
//! Where that directory is unusable, the file exists only in memory.

use crate::config;
use std::ffi::CString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

const MAX_DIRECTORY_BYTES: u64 = 256 << 20;
const MAX_FILE_COUNT: usize = 256;
/// A process that loads one image more often than this keeps the further copies in memory.
const MAX_COPY_COUNT: usize = 16;

pub struct ImageFile {
    pub path: CString,
    /// For a file in memory, which has a path only while it is open.
    _descriptor: Option<File>,
}

impl ImageFile {
    /// The loader has not seen the new file's path or inode in this process.
    pub fn create(bytes: &[u8]) -> io::Result<Self> {
        create_in_directory(bytes).or_else(|_| create_in_memory(bytes))
    }
}

fn create_in_directory(bytes: &[u8]) -> io::Result<ImageFile> {
    // Images that share a counter only skip numbers.
    static COPY_COUNTS: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; _];
    let hash = xxhash_rust::xxh3::xxh3_64(bytes);
    let copy_index = COPY_COUNTS[hash as usize % COPY_COUNTS.len()].fetch_add(1, Relaxed);
    if copy_index >= MAX_COPY_COUNT {
        return Err(io::ErrorKind::QuotaExceeded.into());
    }
    let directory = prepare_directory()?;
    let path = directory.join(format!("image-{hash:016x}-{copy_index}.so"));
    if reuse_file(&path, bytes).is_err() {
        remove_oldest_files(&directory)?;
        // Other ranks may be doing the same, and none may load half a file.
        let temporary = path.with_extension(format!("{}-{:?}", std::process::id(), get_nanoseconds()));
        let written = File::create_new(&temporary)?.write_all(bytes).and_then(|()| fs::rename(&temporary, &path));
        written.inspect_err(|_| _ = fs::remove_file(&temporary))?;
    }
    Ok(ImageFile { path: CString::new(path.as_os_str().as_bytes())?, _descriptor: None })
}

/// Tells apart processes in different PID namespaces.
fn get_nanoseconds() -> u32 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos()
}

/// A directory that only this user can write to, on a file system that allows code to run.
fn prepare_directory() -> io::Result<PathBuf> {
    // SAFETY: the call has no preconditions.
    let user = unsafe { libc::geteuid() };
    let directory = std::path::absolute(&config::get_config().image_directory)?.join(format!("offramp-images-{user}"));
    let _ = DirBuilder::new().mode(0o700).create(&directory);
    let (metadata, path) = (fs::symlink_metadata(&directory)?, CString::new(directory.as_os_str().as_bytes())?);
    // SAFETY: zeroes are a valid `statvfs`, and `path` is a C string.
    let allows_code = unsafe {
        let mut file_system: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut file_system) == 0 && file_system.f_flag & libc::ST_NOEXEC == 0
    };
    let is_private = metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o022 == 0;
    if is_private && allows_code { Ok(directory) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// Marks the file at `path` as recently used, if it holds `bytes`.
fn reuse_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (mut file, mut buffer) = (File::open(path)?, vec![0; bytes.len().min(64 << 10)]);
    for expected in bytes.chunks(buffer.len()) {
        file.read_exact(&mut buffer[..expected.len()])?;
        if buffer[..expected.len()] != *expected {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
    file.set_modified(SystemTime::now())
}

/// Makes room for one more file. A process that has loaded a removed file keeps its mapping.
fn remove_oldest_files(directory: &Path) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(directory)?.flatten().filter_map(describe).collect();
    files.sort_unstable();
    let mut total_bytes = 0;
    for (index, (time, size, path)) in files.into_iter().rev().enumerate() {
        total_bytes += size;
        // Another process may be about to load a file that it has just used.
        let is_in_use = time.elapsed().is_ok_and(|age| age.as_secs() < 60);
        if (total_bytes > MAX_DIRECTORY_BYTES || index + 1 >= MAX_FILE_COUNT) && !is_in_use {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

fn create_in_memory(bytes: &[u8]) -> io::Result<ImageFile> {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"offramp-image".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(bytes)?;
    // The loader answers a path that it has seen with the object that it loaded then, and descriptors are reused. So the
    // path spells a serial number in binary, with components that change nothing.
    let serial = format!("{:b}", SERIAL.fetch_add(1, Relaxed)).replace('0', "/").replace('1', "./");
    // A debugger would take `self` to mean its own process, and the main thread may have ended.
    let thread = fs::read_link("/proc/thread-self")?;
    let path = CString::new(format!("/proc/{}/fd/{serial}{}", thread.display(), file.as_raw_fd()))?;
    Ok(ImageFile { path, _descriptor: Some(file) })
}
