//! What `offramp check` and the library exchange.

use serde::{Deserialize, Serialize};

/// Names the file to which each process appends [`Entry`] lines as it runs, so that they survive a crash.
pub const JOURNAL_VARIABLE: &str = "OFFRAMP_CHECK_JOURNAL";
/// Holds a [`ThoroughScope`] as JSON.
pub const THOROUGH_VARIABLE: &str = "OFFRAMP_CHECK_THOROUGH";
/// The mode that a process gives the journal if it cannot append to it.
pub const INCOMPLETE_JOURNAL_MODE: u32 = 0o700;

/// What is checked without a time budget.
#[derive(Default, Serialize, Deserialize)]
pub struct ThoroughScope {
    pub includes_everything: bool,
    pub kernels: Vec<String>,
    pub variables: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    StaleRead,
    StaleHostRead,
    UnsynchronizedRead,
    LostUpdate,
    UnmappedAccess,
    Overrun,
    OversizedSection,
    UninitializedRead,
    UninitializedCopy,
    UninitializedResult,
    FreedWhileMapped,
    Crash,
    MappedAtExit,
    DroppedResults,
    PossiblyStale,
}

/// Another line that a finding involves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RelatedLocation {
    /// `construct`, `mapping` or `access`.
    pub role: String,
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub variable: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    /// Without `-g`, its name still gives the function and the line.
    pub kernel: Option<String>,
    pub message: String,
    pub fix: String,
    pub count: u64,
    pub ranks: Vec<u32>,
    pub related: Vec<RelatedLocation>,
}

/// The counts of findings with the same location add up.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// A process has registered device code.
    Started,
    /// A process has used a device.
    DeviceUsed,
    Finding(Finding),
    Note(Finding),
    Crash {
        process_id: u32,
        finding: Finding,
    },
    /// The program's own signal handler resolved the last crash of that process.
    Recovered {
        process_id: u32,
    },
    /// A pattern of the [`ThoroughScope`] selected something.
    Matched(String),
    /// Why a check could not be made.
    Incomplete(String),
    /// The number of checks that were omitted to save time.
    Skipped(u64),
}

/// Whether `suffix` is `path`, or its last components.
pub fn is_path_suffix(suffix: &str, path: &str) -> bool {
    !suffix.is_empty() && std::path::Path::new(path).ends_with(suffix.trim_start_matches("./"))
}
