//! A recording on disk, as `docs/record-replay.md` describes it.

use super::changes::apply_changes;
use crate::error::{Error, Result};
use crate::tools::output_file::check_size_limit;
pub use offramp_formats::recording::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const FORMAT: &str = "offramp recording";
const VERSION: u64 = 2;

/// Every version has the first two fields.
#[derive(Serialize, Deserialize)]
struct Manifest {
    format: String,
    version: u64,
    #[serde(default)]
    checksums: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
pub struct LaunchDescription {
    pub kernel: String,
    pub architecture: String,
    pub call: Call,
    /// For information: 0 for a grid kernel.
    pub kernel_args_version: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub cooperative: bool,
    pub shared_bytes: u32,
    /// The libomp that the program used, for a machine whose loader finds none.
    pub libomp: Option<String>,
    /// In the order of their bytes in the two snapshots.
    pub regions: Vec<Region>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    Grid,
    /// The rest are OpenMP regions.
    Words,
    EnvironmentFirst,
    EnvironmentLast,
    PointerArray,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Region {
    pub kind: RegionKind,
    pub name: Option<String>,
    pub address: usize,
    pub size: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RegionKind {
    /// A mapping, or memory that the program allocated.
    Memory,
    /// A variable of the image, whose address is the loader's choice.
    Variable,
    /// Restored, but not compared.
    Scratch,
}

fn format_checksum(checksum: u64) -> String {
    format!("{checksum:016x}")
}

/// A recording under a temporary name. Unless it is finished, dropping it removes it.
pub struct Writer {
    directory: PathBuf,
    temporary: PathBuf,
    checksums: BTreeMap<&'static str, String>,
}

impl Writer {
    pub fn new(directory: &Path) -> io::Result<Self> {
        let mut temporary = directory.components().as_path().as_os_str().to_owned();
        temporary.push(format!(".partial-{}", std::process::id()));
        fs::create_dir(&temporary)?;
        Ok(Self { directory: directory.into(), temporary: temporary.into(), checksums: BTreeMap::new() })
    }

    /// Writes a file from the chunks that `produce` passes to its argument.
    pub fn write_file(
        &mut self,
        name: &'static str,
        produce: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let failed = |error| error!("cannot write {name}: {error}");
        let (mut file, mut hash) = (File::create_new(self.temporary.join(name)).map_err(failed)?, Xxh3::new());
        let mut size = 0;
        produce(&mut |bytes| {
            hash.update(bytes);
            size += bytes.len();
            check_size_limit(size).and_then(|()| file.write_all(bytes)).map_err(failed)
        })?;
        self.checksums.insert(name, format_checksum(hash.digest()));
        file.sync_all().map_err(failed)
    }

    pub fn map_written_file(&self, name: &str) -> Result<memmap2::Mmap> {
        // SAFETY: the file is complete, and only this writer knows its directory.
        let mapping = File::open(self.temporary.join(name)).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
        mapping.map_err(|error| error!("cannot read {name}: {error}"))
    }

    pub fn write_json(&mut self, name: &'static str, value: &impl Serialize) -> Result<()> {
        let text = serde_json::to_string_pretty(value).expect("plain data") + "\n";
        self.write_file(name, |write| write(text.as_bytes()))
    }

    pub fn commit_recording(mut self) -> Result<()> {
        let checksums = serde_json::to_value(&self.checksums).expect("plain data");
        self.write_json(MANIFEST, &Manifest { format: FORMAT.into(), version: VERSION, checksums })?;
        // Making the name first claims it on any file system, and a directory may be renamed over an empty one.
        fs::create_dir(&self.directory)
            .and_then(|()| {
                fs::rename(&self.temporary, &self.directory).inspect_err(|_| _ = fs::remove_dir(&self.directory))
            })
            .map_err(|error| error!("{error}"))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // After `commit_recording` it no longer exists.
        let _ = fs::remove_dir_all(&self.temporary);
    }
}

pub struct Recording {
    pub description: LaunchDescription,
    pub image: Vec<u8>,
    pub parameters: Vec<u8>,
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

impl Recording {
    pub fn read_directory(directory: &Path) -> Result<Self> {
        let read_file = |name: &str| {
            fs::read(directory.join(name))
                .map(|bytes| if name.ends_with(".json") { normalize_text(&bytes) } else { bytes })
        };
        let manifest = match read_file(MANIFEST) {
            Ok(manifest) => manifest,
            Err(cause) => bail!(NotFound: "it is no recording: {MANIFEST}: {cause}"),
        };
        let manifest: Manifest =
            serde_json::from_slice(&manifest).map_err(|error| make_corruption_error(MANIFEST, error))?;
        match (&*manifest.format, manifest.version) {
            (FORMAT, 1..=VERSION) => {}
            (FORMAT, newer) if newer > VERSION => {
                bail!(Unsupported: "it has version {newer} of the format, and this offramp reads 1 to {VERSION}")
            }
            _ => {
                return Err(make_corruption_error(
                    MANIFEST,
                    format_args!("format {:?} version {} is not {FORMAT:?}", manifest.format, manifest.version),
                ));
            }
        }
        let file = |name: &str| {
            let bytes = read_file(name).map_err(|error| make_corruption_error(name, error))?;
            if manifest.checksums[name] == format_checksum(xxh3_64(&bytes)) {
                Ok(bytes)
            } else {
                Err(make_corruption_error(name, "wrong checksum"))
            }
        };
        let description =
            serde_json::from_slice(&file(LAUNCH)?).map_err(|error| make_corruption_error(LAUNCH, error))?;
        let (image, parameters, before) = (file(IMAGE)?, file(PARAMETERS)?, file(BEFORE)?);
        let after = match manifest.version {
            1 => file(AFTER)?,
            _ => apply_changes(&before, &file(CHANGES)?).ok_or_else(|| {
                make_corruption_error(
                    CHANGES,
                    format_args!("a run is truncated, or exceeds the {} bytes of {BEFORE}", before.len()),
                )
            })?,
        };
        let recording = Self { description, image, parameters, before, after };
        recording.validate_sizes().map(|()| recording)
    }

    /// Checksums do not help against a file that a tool has rewritten.
    fn validate_sizes(&self) -> Result<()> {
        let LaunchDescription { regions, grid, block, cluster, .. } = &self.description;
        let in_range = |region: &Region| region.address.saturating_add(region.size) < crate::address::ADDRESS_LIMIT;
        let total = regions.iter().try_fold(0usize, |total, region| total.checked_add(region.size));
        if !regions.iter().all(in_range) || total != Some(self.before.len()) || total != Some(self.after.len()) {
            return Err(make_corruption_error(
                LAUNCH,
                format_args!(
                    "its regions exceed the address space, or do not add up to the {} and {} bytes of the snapshots",
                    self.before.len(),
                    self.after.len()
                ),
            ));
        }
        if [grid, block, cluster].into_iter().flatten().any(|&size| size == 0) {
            return Err(make_corruption_error(
                LAUNCH,
                format_args!("grid {grid:?}, block {block:?} or cluster {cluster:?} has a size of 0"),
            ));
        }
        if !self.parameters.len().is_multiple_of(crate::address::WORD_SIZE) {
            return Err(make_corruption_error(
                PARAMETERS,
                format_args!("its size {} is not a multiple of 8", self.parameters.len()),
            ));
        }
        Ok(())
    }
}

/// Undoes what an editor or a checkout on Windows does to a text file.
fn normalize_text(bytes: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").into()
}

pub fn make_corruption_error(file: &str, cause: impl std::fmt::Display) -> Error {
    error!(InvalidArgument: "it is damaged: {file}: {cause}")
}
