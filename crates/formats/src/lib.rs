//! What the library writes and the `offramp` command reads. Stored formats are versioned, and keep their key names.

pub mod finding;
pub mod inspect;
pub mod kernel;
pub mod profile;
pub mod rank;
pub mod recording;
pub mod statistics;
pub mod tuning;
