//! Compiled images on disk, shared by concurrent processes. A cache that cannot be used only costs time.

use crate::config;
use crate::error::Result;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_128;

const MAX_CACHE_BYTES: u64 = 1 << 30;
const EXTENSION: &str = "offramp-image";
/// After this, the process that holds the lock is taken to be stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(300);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A file that holds an image and then its checksum.
pub struct CacheEntry {
    path: Option<PathBuf>,
}

impl CacheEntry {
    pub fn new(key: u128) -> Self {
        let directory = config::get_config().jit_cache_directory.as_ref();
        Self { path: directory.map(|directory| directory.join(format!("{key:032x}.{EXTENSION}"))) }
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let mut bytes = fs::read(self.path.as_ref()?).ok()?;
        let (image, checksum) = bytes.split_last_chunk()?;
        let length = (xxh3_128(image) == u128::from_le_bytes(*checksum)).then_some(image.len())?;
        bytes.truncate(length);
        Some(bytes)
    }

    /// Of the processes that call this at once, one runs `create` and the others read its result.
    pub fn read_or_create(&self, create: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let Some(path) = &self.path else { return create() };
        let (directory, lock_path) = (path.parent().expect("it was joined"), path.with_extension("lock"));
        let lock = DirBuilder::new().recursive(true).mode(0o700).create(directory).and_then(|()| lock_file(&lock_path));
        let image = self.read().map_or_else(|| create().inspect(|image| _ = write_entry(directory, path, image)), Ok);
        if let Ok(lock) = lock {
            // A forked child would keep the lock after the file is closed.
            _ = (fs::remove_file(lock_path), lock.unlock());
        }
        image
    }
}

fn lock_file(path: &Path) -> io::Result<File> {
    let (file, start) = (File::create(path)?, Instant::now());
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_TIMEOUT => std::thread::sleep(LOCK_POLL_INTERVAL),
            result => return Ok(result.map(|()| file)?),
        }
    }
}

/// The rename keeps readers from seeing a partial file, also on a file system without locks.
fn write_entry(directory: &Path, path: &Path, image: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(image)?;
    file.write_all(&xxh3_128(image).to_le_bytes())?;
    file.persist(path)?;
    remove_oldest_entries(directory)
}

fn remove_oldest_entries(directory: &Path) -> io::Result<()> {
    let paths = directory.read_dir()?.flatten().map(|entry| entry.path());
    let mut entries: Vec<_> = (paths.filter(|path| path.extension() == Some(EXTENSION.as_ref())))
        .filter_map(|path| path.metadata().and_then(|metadata| Ok((metadata.modified()?, metadata.len(), path))).ok())
        .collect();
    entries.sort_unstable();
    let mut total_bytes = 0;
    for (index, (_, bytes, path)) in entries.iter().rev().enumerate() {
        total_bytes += bytes;
        if index > 0 && total_bytes > MAX_CACHE_BYTES {
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}
