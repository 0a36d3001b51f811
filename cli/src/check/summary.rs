//! Merges what the processes found, and formats the report.

use super::suppressions::Suppressions;
use crate::text::format_count;
use offramp_formats::finding::{Entry, Finding, Kind, ThoroughScope};
use offramp_formats::kernel::parse_region_symbol;
use serde::Serialize;
use std::collections::HashMap;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

const MAX_CAUSE_COUNT: usize = 8;

/// As JSON, this is the documented report.
#[derive(Default, Serialize)]
pub struct Summary {
    version: u32,
    pub findings: Vec<Finding>,
    pub notes: Vec<Finding>,
    /// Why checks could not be made.
    pub incomplete: Vec<String>,
    suppressed: usize,
    processes: usize,
    skipped_checks: u64,
    exit_code: Option<i32>,
    signal: Option<i32>,
}

pub fn get_kind_name(kind: Kind) -> String {
    serde_json::to_value(kind).expect("a plain name").as_str().expect("a plain name").into()
}

/// Merges the findings with the same kind, variable and location. The flag says whether all of them were notes.
fn merge_findings(findings: impl Iterator<Item = (Finding, bool)>) -> Vec<(Finding, bool)> {
    let (mut merged, mut indexes) = (Vec::<(Finding, bool)>::new(), HashMap::new());
    for (mut finding, is_note) in findings {
        if let (None, Some((function, line))) = (finding.line, finding.kernel.as_deref().and_then(parse_region_symbol))
        {
            (finding.function, finding.line) = (Some(function), Some(line));
        }
        let function = finding.function.clone().filter(|_| finding.file.is_none());
        let key = (finding.kind, finding.variable.clone(), finding.file.clone(), finding.line, function);
        let index = *indexes.entry(key).or_insert(merged.len());
        match merged.get_mut(index) {
            Some((previous, was_note)) if *was_note == is_note => {
                previous.count += finding.count;
                previous.ranks.extend(finding.ranks);
                previous.ranks.sort_unstable();
                previous.ranks.dedup();
            }
            Some(_) if is_note => {}
            Some(note) => *note = (finding, false),
            None => merged.push((finding, is_note)),
        }
    }
    merged
}

impl Summary {
    /// `journal_failure` says why `journal` lacks entries, if it does.
    pub fn new(
        journal: &[u8],
        journal_failure: Option<String>,
        scope: &ThoroughScope,
        suppressions: &Suppressions,
        status: ExitStatus,
    ) -> Self {
        let mut summary = Self { version: 1, exit_code: status.code(), signal: status.signal(), ..Self::default() };
        let (mut findings, mut crashes, mut has_used_device) = (Vec::new(), Vec::new(), false);
        let mut unmatched: Vec<_> = scope.kernels.iter().chain(&scope.variables).collect();
        // A process that was killed may leave half a line.
        for entry in journal.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            match entry {
                Entry::Started => summary.processes += 1,
                Entry::DeviceUsed => has_used_device = true,
                Entry::Finding(finding) => findings.push((finding, false)),
                Entry::Note(note) => findings.push((note, true)),
                Entry::Crash { process_id, finding } => crashes.push((process_id, finding)),
                Entry::Recovered { process_id } => crashes.retain(|crash| crash.0 != process_id),
                Entry::Matched(pattern) => unmatched.retain(|&other| *other != pattern),
                Entry::Incomplete(cause)
                    if summary.incomplete.len() < MAX_CAUSE_COUNT && !summary.incomplete.contains(&cause) =>
                {
                    summary.incomplete.push(cause);
                }
                Entry::Incomplete(_) => {}
                Entry::Skipped(count) => summary.skipped_checks += count,
            }
        }
        let describe_pattern =
            |pattern| format!("'{pattern}' names no kernel that ran and no variable that was mapped; names need -g");
        match journal_failure {
            Some(cause) => summary.incomplete.push(cause),
            None if summary.processes == 0 => {
                summary.incomplete.push("nothing was checked: the program registered no OpenMP device code".into());
            }
            None if !has_used_device => {
                summary.incomplete.push("nothing was checked: the program used no device".into())
            }
            None => summary.incomplete.extend(unmatched.into_iter().map(describe_pattern)),
        }
        let crashes = crashes.into_iter().map(|(_, finding)| (finding, false));
        for (finding, is_note) in merge_findings(findings.into_iter().chain(crashes)) {
            match is_note {
                _ if suppressions.is_suppressed(&finding) => summary.suppressed += 1,
                true => summary.notes.push(finding),
                false => summary.findings.push(finding),
            }
        }
        summary
    }
}

fn write_finding(f: &mut fmt::Formatter, level: &str, finding: &Finding) -> fmt::Result {
    let Finding { kind, file, line, function, message, fix, count, ranks, .. } = finding;
    match (file, function, line) {
        (Some(file), _, Some(line)) => write!(f, "{file}:{line}: "),
        (_, Some(function), Some(line)) => write!(f, "{function}, line {line}: "),
        _ => write!(f, "offramp check: "),
    }?;
    write!(f, "{level}: {message} [{}]", get_kind_name(*kind))?;
    if *count > 1 {
        write!(f, " ({count} times)")?;
    }
    if !ranks.is_empty() {
        write!(f, " [rank {}]", ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(", "))?;
    }
    writeln!(f, "\n    fix: {fix}")
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| write_finding(f, "error", finding))?;
        self.notes.iter().try_for_each(|note| write_finding(f, "note", note))?;
        self.incomplete.iter().try_for_each(|cause| writeln!(f, "offramp check: error: {cause}"))?;
        let mut write_remark =
            |is_applicable: bool, text: &str| if is_applicable { writeln!(f, "offramp check: {text}") } else { Ok(()) };

        write_remark(
            self.findings.iter().any(|finding| finding.file.is_none() && finding.variable.is_none()),
            "build with -g to get names and lines",
        )?;
        let skipped = format_count(self.skipped_checks, "check", "checks");
        write_remark(
            self.skipped_checks > 0,
            &format!("left out {skipped} of repeated constructs; --thorough makes them all"),
        )?;
        write_remark(self.signal.is_some(), &format!("the program was ended by signal {}", self.signal.unwrap_or(0)))?;
        let (findings, notes) = (
            format_count(self.findings.len() as u64, "finding", "findings"),
            format_count(self.notes.len() as u64, "note", "notes"),
        );
        let suppressed = if self.suppressed > 0 { format!(", {} suppressed", self.suppressed) } else { String::new() };
        let completeness = if self.incomplete.is_empty() { "" } else { "the check is incomplete: " };
        write_remark(true, &format!("{completeness}{findings}, {notes}{suppressed}"))
    }
}
