//! Reads the traces of several processes, a line at a time, onto one clock.

use super::read::Profile;
use anyhow::Result;
use serde::de::IgnoredAny;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};

pub struct TraceEvent<'a> {
    /// Processes on different machines may share an id, so they are renumbered from 1.
    pub pid: usize,
    /// In nanoseconds since the first process started.
    pub time: u64,
    pub json: &'a str,
    /// The part of `json` after `pid` and `ts`.
    other_fields: &'a str,
}

pub fn visit_events(profiles: &[Profile], mut visit: impl FnMut(TraceEvent) -> Result<()>) -> Result<()> {
    let earliest = profiles.iter().map(|profile| profile.process.origin).min().unwrap_or(0);
    for (pid, profile) in (1..).zip(profiles) {
        let trace = match File::open(profile.get_trace_path()) {
            // The process wrote no trace, or was killed as it started.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            trace => BufReader::with_capacity(1 << 16, trace?),
        };
        for line in trace.split(b'\n') {
            if let Some(event) = parse_event(pid, &line?) {
                visit(TraceEvent { time: event.time.saturating_add(profile.process.origin - earliest), ..event })?;
            }
        }
    }
    Ok(())
}

pub fn merge_traces(profiles: &[Profile], output: File) -> Result<()> {
    let (mut output, mut separator) = (BufWriter::with_capacity(1 << 16, output), "");
    output.write_all(b"[")?;
    visit_events(profiles, |TraceEvent { pid, time, other_fields, .. }| {
        let separator = std::mem::replace(&mut separator, ",");
        Ok(write!(output, "{separator}\n{{\"pid\":{pid},\"ts\":{}.{:03},{other_fields}", time / 1000, time % 1000)?)
    })?;
    output.write_all(b"\n]\n")?;
    Ok(output.flush()?)
}

/// `None` for padding, or a line that was truncated when its process was killed.
fn parse_event(pid: usize, line: &[u8]) -> Option<TraceEvent<'_>> {
    let json = str::from_utf8(line).ok()?.trim_start_matches(['\u{feff}', ' ', '[', ',']).trim_end();
    serde_json::from_str::<IgnoredAny>(json).ok()?;
    let (time, other_fields) = json.split_once(",\"ts\":")?.1.split_once(',')?;
    let (microseconds, nanoseconds) = time.split_once('.')?;
    let time = microseconds.parse::<u64>().ok()?.checked_mul(1000)?.checked_add(nanoseconds.parse().ok()?)?;
    Some(TraceEvent { pid, time, json, other_fields })
}
