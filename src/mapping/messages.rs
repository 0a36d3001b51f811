//! The errors and the warning for list items that break the mapping rules.

use super::construct::MapItem;
use super::entry::EntryRef;
use crate::address::HostRange;
use crate::config;
use crate::error::{Error, write_diagnostic};
use crate::source::{SourceLocation, VariableName};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[cold]
pub(super) fn make_null_pointer_error(name: VariableName, range: HostRange) -> Error {
    error!("{name} is mapped through a null pointer, with the range {range}")
}

#[cold]
pub(super) fn make_not_present_error(name: VariableName, range: HostRange) -> Error {
    error!("{name} {range} has the 'present' modifier, but is not mapped")
}

#[cold]
pub(super) fn make_overlap_error(item: &MapItem, entry: EntryRef) -> Error {
    error!("{}; a mapping cannot be extended", describe_overlap(item, entry))
}

/// OpenMP ignores an item that is not present at the end, but one that is partly present is likely a mistake.
#[cold]
pub(super) fn warn_of_partial_exit(item: &MapItem, entry: EntryRef, location: SourceLocation) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if !config::get_config().quiet && !WARNED.swap(true, Relaxed) {
        let overlap = describe_overlap(item, entry);
        write_diagnostic(format_args!(
            "offramp: warning: leaving target data{location}: {overlap}, so it is neither copied back nor unmapped \
             (shown once; OFFRAMP_QUIET=1 hides it)"
        ));
    }
}

fn describe_overlap(item: &MapItem, entry: EntryRef) -> String {
    let origin =
        Some(entry.location.to_string()).filter(|location| !location.is_empty()).unwrap_or_else(|| " earlier".into());
    let (name, range) = (item.name, item.range);
    format!(
        "{name} {range} overlaps the mapping of {} {}, made{origin}, without lying inside it",
        entry.name, entry.host
    )
}
