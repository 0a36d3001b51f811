//! Reads the profiles that processes wrote in a directory.

use super::format::{self, Counters, Header, Label, Process, Totals};
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Profile {
    path: PathBuf,
    pub process: Process,
    pub exited: bool,
    /// `None` in version 1.
    pub totals: Option<Totals>,
    pub rows: Vec<(Label, Counters)>,
}

impl Profile {
    /// Where its trace is, if it wrote one.
    pub fn get_trace_path(&self) -> PathBuf {
        self.path.with_extension(format::TRACE_EXTENSION)
    }

    /// Stores the command's `elapsed` time, which includes the loader, exit handlers and the time before a crash.
    pub fn extend_elapsed_time(&mut self, elapsed: Duration) -> Result<()> {
        let Some(totals) = &mut self.totals else { return Ok(()) };
        totals.elapsed = totals.elapsed.max(elapsed.as_nanos() as u64);
        let offset = size_of::<Header>() + std::mem::offset_of!(Totals, elapsed);
        let file = File::options().write(true).open(&self.path);
        let written = file.and_then(|file| file.write_all_at(&totals.elapsed.to_le_bytes(), offset as u64));
        written.with_context(|| format!("cannot update the profile {}", self.path.display()))
    }
}

/// The profiles of one rank, or all of them.
pub fn list_profiles(directory: &Path, rank: Option<u32>) -> Result<Vec<PathBuf>> {
    let (prefix, mut paths) = (format::format_name_prefix(rank), Vec::new());
    for entry in fs::read_dir(directory).with_context(|| format!("cannot read {}", directory.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // macOS stores a file's attributes in "._NAME".
        if name.starts_with(&prefix)
            && !name.starts_with("._")
            && entry.path().extension() == Some(format::PROFILE_EXTENSION.as_ref())
        {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

pub fn read_directory(directory: &Path, rank: Option<u32>) -> Result<Vec<Profile>> {
    let is_empty = |path: &PathBuf| path.metadata().is_ok_and(|metadata| metadata.len() == 0);
    let (empty, paths): (Vec<_>, Vec<_>) = list_profiles(directory, rank)?.into_iter().partition(is_empty);
    if let Some(path) = empty.first() {
        let cause = format!("{} is empty: its process could not write there, or was killed first", path.display());
        ensure!(!paths.is_empty(), "{cause}; if the disk is full, set TMPDIR or use --output");
        eprintln!("offramp: warning: {cause}");
    }
    let read =
        |path: &PathBuf| read_profile(path).with_context(|| format!("cannot read the profile {}", path.display()));
    let mut profiles = paths.iter().map(read).collect::<Result<Vec<_>>>()?;
    profiles.sort_by_key(|profile| (profile.process.rank, profile.process.origin));
    Ok(profiles)
}

fn read_profile(path: &Path) -> Result<Profile> {
    let bytes = fs::read(path)?;
    let is_version_1 = bytes.starts_with(&format::VERSION_1_MAGIC);
    ensure!(is_version_1 || bytes.starts_with(&format::MAGIC), "it is no profile of version 1 or 2");
    let header: Header = Cursor(&bytes).read_value()?;
    // A process that is still running may have added more than this header counts.
    let mut rest = Cursor(Cursor(&bytes).take_bytes(header.length as usize)?);
    rest.take_bytes(size_of::<Header>())?;
    let totals = if is_version_1 { None } else { Some(rest.read_value()?) };
    let (process, mut rows) = (rest.read_json()?, Vec::new());
    let counters_size = if is_version_1 { Counters::VERSION_1_SIZE } else { size_of::<Counters>() };
    while !rest.0.is_empty() {
        let mut counters = Counters::default();
        bytemuck::bytes_of_mut(&mut counters)[..counters_size].copy_from_slice(rest.take_bytes(counters_size)?);
        rows.push((rest.read_json()?, counters));
    }
    Ok(Profile { path: path.into(), process, exited: header.exited != 0, totals, rows })
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take_bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        let remaining = self.0.len();
        self.0
            .split_off(..len)
            .with_context(|| format!("it is truncated: expected {len} more bytes, found {remaining}"))
    }

    fn read_value<T: bytemuck::Pod>(&mut self) -> Result<T> {
        Ok(bytemuck::pod_read_unaligned(self.take_bytes(size_of::<T>())?))
    }

    fn read_json<T: DeserializeOwned>(&mut self) -> Result<T> {
        let len: u64 = self.read_value()?;
        serde_json::from_slice(self.take_bytes(len as usize)?).context("it is corrupt")
    }
}
