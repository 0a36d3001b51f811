//! The files that a profiled process writes.
//!
//! A profile is a [`Header`], [`Totals`] and a [`Process`], then for each row its [`Counters`] and its [`Label`].
//! Processes and labels are JSON, preceded by a 64-bit length and padded with spaces to a multiple of eight bytes.
//! Version 1 has no [`Totals`], and its [`Counters`] end before `durations`.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// Names the directory in which each process writes its profile.
pub const DIRECTORY_VARIABLE: &str = "OFFRAMP_PROFILE";
/// If set, each process writes a trace in that directory as well.
pub const TRACE_VARIABLE: &str = "OFFRAMP_PROFILE_TRACE";
pub const PROFILE_EXTENSION: &str = "profile";
pub const TRACE_EXTENSION: &str = "json";
pub const MAGIC: [u8; 8] = *b"offramp2";
pub const VERSION_1_MAGIC: [u8; 8] = *b"offramp1";

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub magic: [u8; 8],
    /// The number of bytes that are complete, the header included.
    pub length: u64,
    /// 1 once the process has called `exit`.
    pub exited: u64,
}

/// Figures for the whole process. Times are in nanoseconds, and each instant counts for the first activity that applies.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Totals {
    pub elapsed: u64,
    /// Indexed by [`Activity`].
    pub activity_times: [u64; 4],
    pub peak_device_bytes: u64,
    /// The estimated time that `--async` would save.
    pub async_saving: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Kernel,
    Copy,
    /// A thread waits for a GPU.
    Waiting,
    Runtime,
}

#[derive(Serialize, Deserialize)]
pub struct Process {
    pub program: String,
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    /// Time 0 of its trace, in nanoseconds since 1970.
    pub origin: u64,
}

/// A call instruction in an executable or library.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CodeAddress {
    pub path: String,
    /// The virtual address in the file.
    pub offset: u64,
    /// The file's modification time in seconds since 1970, by which a rebuilt file is detected.
    pub modified: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LaunchSizes {
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

/// A construct's own row has none of `variable`, `kernel` and `blocker`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    /// `file:line`, or without debug information `program+0xoffset`.
    #[serde(rename = "place")]
    pub location: String,
    pub construct: String,
    pub function: Option<String>,
    /// The call of the runtime, and the call of the function that contains it.
    pub call_stack: Vec<CodeAddress>,
    pub variable: Option<String>,
    /// The compiler's map type for `variable`, if it is a list item of the construct.
    pub map_type: Option<u64>,
    /// The kernel's symbol.
    pub kernel: Option<String>,
    /// `None` in the row that counts all of a kernel's less common sizes.
    pub sizes: Option<LaunchSizes>,
    /// Why `--async` would stop deferring at this construct. The row's `calls` counts the constructs that then wait.
    pub blocker: Option<String>,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable, Serialize)]
pub struct Counter {
    pub count: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
}

impl Counter {
    pub fn from_operation(bytes: usize, nanoseconds: u64) -> Self {
        Self { count: 1, bytes: bytes as u64, nanoseconds }
    }

    pub fn remove(&mut self, part: Counter) {
        self.count -= part.count;
        self.bytes -= part.bytes;
        self.nanoseconds -= part.nanoseconds;
    }

    pub fn add(&mut self, other: Counter) {
        self.count = self.count.saturating_add(other.count);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
    }
}

/// In nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable, Serialize)]
pub struct Durations {
    pub count: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
}

impl Durations {
    pub fn add_sample(&mut self, nanoseconds: u64) {
        self.add(Self { count: 1, total: nanoseconds, min: nanoseconds, max: nanoseconds });
    }

    pub fn add(&mut self, other: Self) {
        if other.count > 0 {
            self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
            self.max = self.max.max(other.max);
            (self.count, self.total) = (self.count.saturating_add(other.count), self.total.saturating_add(other.total));
        }
    }
}

/// Copies whose fingerprints indicate that they changed nothing, and the results of the full comparisons.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct RepeatCandidates {
    pub counter: Counter,
    pub confirmed: u64,
    pub refuted: u64,
}

/// The counters of redundant copies have no times, since a GPU reports those later.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Counters {
    pub calls: u64,
    pub kernels_started: u64,
    pub kernels: Counter,
    pub to_device: Counter,
    pub from_device: Counter,
    pub allocations: Counter,
    /// Uploads of what an earlier upload had left on the device.
    pub duplicate_uploads: RepeatCandidates,
    /// Uploads of what had been downloaded from the device.
    pub round_trip_uploads: RepeatCandidates,
    /// Downloads of what the host had already.
    pub redundant_downloads: RepeatCandidates,
    pub reallocations: Counter,
    /// Uploads that were overwritten or unmapped before any kernel ran.
    pub unused: Counter,
    /// Uploads that no kernel has followed so far.
    pub awaiting_kernel: Counter,
    /// Of each execution of the construct, or in a kernel's row of each launch.
    pub durations: Durations,
}

impl Counters {
    pub const VERSION_1_SIZE: usize = std::mem::offset_of!(Self, durations);

    pub fn add(&mut self, other: &Self) {
        let sums = bytemuck::cast_slice_mut::<_, u64>(&mut bytemuck::bytes_of_mut(self)[..Self::VERSION_1_SIZE]);
        for (sum, word) in sums.iter_mut().zip(bytemuck::cast_slice::<_, u64>(bytemuck::bytes_of(other))) {
            *sum = sum.saturating_add(*word);
        }
        self.durations.add(other.durations);
    }
}

/// The prefix of the names of a rank's files in the directory.
pub fn format_name_prefix(rank: Option<u32>) -> String {
    rank.map(|rank| format!("rank{rank}.")).unwrap_or_default()
}

/// Turns `trace.json` into `trace.TAG.json`.
pub fn insert_tag(path: &Path, tag: &str) -> PathBuf {
    let mut extension = std::ffi::OsString::from(tag);
    if let Some(original) = path.extension() {
        extension.extend([".".as_ref(), original]);
    }
    path.with_extension(extension)
}

/// Ranks that were all given one path get a file each.
pub fn insert_rank(path: &Path, rank: Option<u32>) -> PathBuf {
    rank.map_or_else(|| path.into(), |rank| insert_tag(path, &format!("rank{rank}")))
}
