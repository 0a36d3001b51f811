//! The names by which the command and the library exchange a recording.

/// The directory to create.
pub const DIRECTORY_VARIABLE: &str = "OFFRAMP_RECORD";
pub const KERNEL_VARIABLE: &str = "OFFRAMP_RECORD_KERNEL";
pub const LAUNCH_VARIABLE: &str = "OFFRAMP_RECORD_LAUNCH";
/// A file to which each kernel's symbol, a tab and its `file:line` are appended at its first launch.
pub const NAMES_VARIABLE: &str = "OFFRAMP_RECORD_NAMES";

pub const MANIFEST: &str = "recording.json";
pub const LAUNCH: &str = "launch.json";
pub const IMAGE: &str = "image.bin";
pub const PARAMETERS: &str = "parameters.bin";
pub const BEFORE: &str = "before.bin";
pub const CHANGES: &str = "changes.bin";
/// Version 1 has this full snapshot in place of [`CHANGES`].
pub const AFTER: &str = "after.bin";
