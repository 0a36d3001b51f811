//! The tuning file, and the log through which a search reports to `offramp tune`. See `docs/tuning.md`.

use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;
use std::path::Path;

/// Names the tuning file to apply.
pub const FILE_VARIABLE: &str = "OFFRAMP_TUNING";
/// Names the log of a search, in which each line is a [`LogEntry`].
pub const LOG_VARIABLE: &str = "OFFRAMP_TUNE_LOG";
/// Restricts a search to the kernels that it selects.
pub const KERNEL_VARIABLE: &str = "OFFRAMP_TUNE_KERNEL";

const FORMAT: &str = "offramp tuning";
const VERSION: u64 = 1;

/// `None` leaves a size to the clauses and the defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TunedSizes {
    pub teams: Option<NonZeroU32>,
    pub threads: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TuningKey {
    /// A selector, as [`crate::kernel::matches_kernel`] takes.
    pub kernel: String,
    pub device: String,
    /// The first and the last trip count.
    pub trip_count: [u64; 2],
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TuningEntry {
    #[serde(flatten)]
    pub key: TuningKey,
    #[serde(flatten)]
    pub sizes: TunedSizes,
}

#[derive(Deserialize)]
struct TuningFile<T> {
    format: String,
    version: u64,
    kernels: T,
}

/// One entry a line.
pub fn format_tuning_file(entries: &[TuningEntry]) -> String {
    let lines: Vec<_> =
        entries.iter().map(|entry| format!("\n    {}", serde_json::to_string(entry).expect("plain data"))).collect();
    format!(
        "{{\n  \"format\": \"{FORMAT}\",\n  \"version\": {VERSION},\n  \"kernels\": [{}\n  ]\n}}\n",
        lines.join(",")
    )
}

fn parse_tuning_file(text: &str) -> Result<Vec<TuningEntry>, Box<dyn std::error::Error>> {
    let text = text.trim_start_matches('\u{feff}');
    let TuningFile::<Option<serde::de::IgnoredAny>> { format, version, .. } = serde_json::from_str(text)?;
    if (&*format, version) != (FORMAT, VERSION) {
        return Err(format!("it has format {format:?} version {version}, expected {FORMAT:?} version {VERSION}").into());
    }
    let entries = serde_json::from_str::<TuningFile<Vec<TuningEntry>>>(text)?.kernels;
    match entries.iter().map(|entry| &entry.key).find(|key| key.trip_count[0] > key.trip_count[1]) {
        Some(key) => {
            Err(format!("the trip_count {:?} of {:?} is not [first, last]", key.trip_count, key.kernel).into())
        }
        None => Ok(entries),
    }
}

pub fn read_tuning_file(path: &Path) -> Result<Vec<TuningEntry>, String> {
    let entries = std::fs::read_to_string(path).map_err(Box::from).and_then(|text| parse_tuning_file(&text));
    entries.map_err(|cause| format!("cannot read the tuning file {}: {cause}", path.display()))
}

/// One timed launch of a search.
#[derive(Clone, Serialize, Deserialize)]
pub struct LogEntry {
    pub key: TuningKey,
    pub sizes: TunedSizes,
    pub nanoseconds_per_iteration: f64,
    /// How many more launches the search needs.
    pub remaining_count: usize,
    /// Only in the search's last entry.
    pub result: Option<SearchResult>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SearchResult {
    /// `None` if no size is faster than the default by more than the noise.
    pub sizes: Option<TunedSizes>,
    /// Before and after, at the trip count of one launch: teams and threads, and the median time.
    pub launched: [[u32; 2]; 2],
    pub nanoseconds: [u64; 2],
}

/// Skips a line that is still being written.
pub fn read_log(path: &Path) -> Vec<LogEntry> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_file_is_read_or_rejected_with_its_cause() {
        let key = TuningKey { kernel: "a \"b\".c:3".into(), device: "GPU".into(), trip_count: [4, 7] };
        let entries = [TuningEntry { key, sizes: TunedSizes { teams: NonZeroU32::new(8), threads: None } }];
        let text = format_tuning_file(&entries);
        assert_eq!(parse_tuning_file(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(), entries);
        for (old, new, cause) in [
            ("\"version\": 1", "\"version\": 2", "version 2"),
            ("\"teams\":8", "\"teams\":0", "nonzero"),
            ("\"teams\"", "\"team\"", "unknown field `team`"),
            ("[4,7]", "[7,4]", "[first, last]"),
        ] {
            let message = parse_tuning_file(&text.replace(old, new)).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
