//! Resolves the names and locations of each finding, and writes it to the journal the first time that it occurs.

use super::problem::{MessageParts, Problem, Subject};
use super::source_lines::{SourceLine, SourceLines, capture_backtrace};
use crate::source::{SourceLocation, VariableName, is_fortran};
use crate::tools::fortran::{self, FortranNames};
use offramp_formats::finding::{Entry, Finding, INCOMPLETE_JOURNAL_MODE, Kind, RelatedLocation};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::CString;
use std::fs::{self, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

const MAX_DEFERRED_COUNT: usize = 256;

/// A construct, and its kernel once it has launched one.
#[derive(Clone, Copy, Default)]
pub struct SourceSite {
    pub location: SourceLocation,
    pub kernel: &'static str,
}

impl SourceSite {
    pub fn new(location: SourceLocation) -> Self {
        Self { location, kernel: "" }
    }

    pub fn get_id(self) -> (usize, usize) {
        (self.location.get_address(), self.kernel.as_ptr() as usize)
    }
}

#[derive(Clone)]
pub struct ResolvedLocation {
    pub file: String,
    pub function: String,
    pub line: u32,
    column: u32,
}

/// The kind, whether it is a note, the site and the address of the name.
type FindingKey = (Kind, bool, (usize, usize), usize);

#[derive(Default)]
pub struct Report {
    journal: PathBuf,
    /// The program's process ID, also in a child that reports a crash.
    process_id: u32,
    /// Each count covers the occurrences that are not yet in the journal.
    findings: FxHashMap<FindingKey, Finding>,
    /// Findings from the fault handler. Its capacity is fixed.
    deferred: Vec<(Problem, SourceSite, Subject)>,
    /// The entries that are written only once.
    written_entries: FxHashSet<String>,
    has_reported_poison_read: bool,
    source_lines: SourceLines,
    /// The device image for the frames of a kernel's backtrace.
    pub running_image: Option<&'static [u8]>,
    /// By the address of each of flang's construct locations, the same location with its real file.
    fortran_locations: FxHashMap<usize, SourceLocation>,
    fortran_names: FortranNames,
}

fn parse_location(location: SourceLocation) -> Option<ResolvedLocation> {
    location.with_fields(|fields| ResolvedLocation {
        file: fields.file.into(),
        function: fields.name.into(),
        line: fields.line,
        column: fields.column,
    })
}

impl Report {
    pub fn new(journal: PathBuf) -> Self {
        let deferred = Vec::with_capacity(MAX_DEFERRED_COUNT);
        let report = Self { journal, process_id: std::process::id(), deferred, ..Self::default() };
        report.append_entry(&Entry::Started);
        report
    }

    /// A location at the line that called the runtime on this thread, or at `line` of the same file.
    fn create_caller_location(&mut self, function: &str, line: Option<u32>, column: u32) -> Option<SourceLocation> {
        let caller = self.source_lines.find_line(&capture_backtrace(), None)?;
        let text =
            CString::new(format!(";{};{function};{};{column};;", caller.file, line.unwrap_or(caller.line))).ok()?;
        // SAFETY: the C string is leaked.
        Some(unsafe { SourceLocation::new(text.into_raw()) })
    }

    /// Must be called when a construct first begins, on its thread.
    pub fn record_construct(&mut self, location: SourceLocation) {
        if let Some(parsed) = parse_location(location).filter(|parsed| parsed.file == fortran::PLACEHOLDER_FILE)
            && let Some(corrected) = self.create_caller_location(&parsed.function, Some(parsed.line), parsed.column)
        {
            self.fortran_locations.insert(location.get_address(), corrected);
        }
    }

    pub fn get_corrected_location(&self, location: SourceLocation) -> SourceLocation {
        self.fortran_locations.get(&location.get_address()).copied().unwrap_or(location)
    }

    /// flang passes no location for a target region. Must be called on the thread that launches `kernel`.
    pub fn find_kernel_location(&mut self, kernel: &str, location: SourceLocation) -> Option<SourceLocation> {
        let (function, line) = kernel.rsplit_once("_l").filter(|_| parse_location(location).is_none())?;
        // A mangled Fortran name has a capital letter before the name of each scope.
        let function = function.split_once("__Q")?.1.rsplit(char::is_uppercase).next()?;
        self.create_caller_location(function, line.parse().ok(), 1)
    }

    pub fn record_list_item(&mut self, name: VariableName) {
        if !self.fortran_locations.is_empty() {
            self.fortran_names.record_name(name);
        }
    }

    /// Without a line table, the file of a construct of flang's is taken from the declaration of `name`.
    pub fn resolve_location(&self, location: SourceLocation, name: VariableName) -> Option<ResolvedLocation> {
        let resolved = parse_location(location)?;
        let file =
            if resolved.file == fortran::PLACEHOLDER_FILE { name.get_declaration()?.0 } else { resolved.file.clone() };
        Some(ResolvedLocation { file, ..resolved })
    }

    pub fn resolve_name(&self, name: VariableName) -> Option<String> {
        name.get_text().or_else(|| self.fortran_names.find_name(name))
    }

    /// Whether a kernel was seen reading poison.
    pub fn has_reported_poison_read(&self) -> bool {
        self.has_reported_poison_read
    }

    pub fn add_finding(&mut self, problem: Problem, site: SourceSite, subject: Subject) {
        self.add_finding_with_backtrace(problem, site, subject, &[]);
    }

    /// `frames` leads to the program's code that made the access.
    pub fn add_finding_with_backtrace(
        &mut self,
        problem: Problem,
        site: SourceSite,
        subject: Subject,
        frames: &[usize],
    ) {
        self.has_reported_poison_read |=
            matches!(problem, Problem::UninitializedRead | Problem::Overrun { is_write: false });
        let key = (problem.get_kind(), problem.is_note(), site.get_id(), subject.name.as_ptr() as usize);
        if let Some(finding) = self.findings.get_mut(&key) {
            finding.count += 1;
            return;
        }
        let code = self.source_lines.find_line(frames, self.running_image);
        let finding = self.create_finding(&problem, site, subject, code);
        self.append_entry(&self.create_entry(key, finding.clone()));
        self.findings.insert(key, Finding { count: 0, ..finding });
    }

    fn create_entry(&self, (kind, is_note, ..): FindingKey, finding: Finding) -> Entry {
        match kind {
            Kind::Crash => Entry::Crash { process_id: self.process_id, finding },
            _ if is_note => Entry::Note(finding),
            _ => Entry::Finding(finding),
        }
    }

    fn create_finding(
        &self,
        problem: &Problem,
        site: SourceSite,
        subject: Subject,
        code: Option<SourceLine>,
    ) -> Finding {
        let (construct, mapping) =
            [site.location, subject.map_location].map(|location| self.resolve_location(location, subject.name)).into();
        let format_location = |location: &Option<ResolvedLocation>| {
            location.as_ref().map_or(String::new(), |ResolvedLocation { file, line, column, .. }| {
                format!(" at {file}:{line}:{column}")
            })
        };
        let parts = MessageParts {
            variable: problem.get_pointer_name().or_else(|| self.resolve_name(subject.name)),
            map_location: format_location(&mapping),
            construct_location: format_location(&construct),
            code_location: code
                .as_ref()
                .map_or(String::new(), |SourceLine { file, line }| format!(" at {file}:{line}")),
            is_fortran: construct.iter().chain(&mapping).any(|location| is_fortran(&location.file))
                || site.kernel.contains("__Q"),
        };
        let (message, fix) = problem.format_message_and_fix(subject, &parts);
        let relate = |role: &str, file: &String, line| RelatedLocation { role: role.into(), file: file.clone(), line };
        let mut locations =
            Vec::from_iter(construct.iter().map(|location| relate("construct", &location.file, location.line)));
        let access = code.iter().map(|code| relate("access", &code.file, code.line));
        let access_index = if problem.is_host_read() { 0 } else { locations.len() };
        locations.splice(access_index..access_index, access);
        let is_at_construct = construct.is_some() && !(problem.is_host_read() && code.is_some());
        let primary = (!locations.is_empty()).then(|| locations.remove(0));
        locations.extend(mapping.iter().map(|location| relate("mapping", &location.file, location.line)));
        Finding {
            kind: problem.get_kind(),
            variable: parts.variable,
            line: primary.as_ref().map(|location| location.line),
            file: primary.map(|location| location.file),
            function: construct.filter(|_| is_at_construct).map(|location| location.function),
            kernel: (!site.kernel.is_empty()).then(|| site.kernel.into()),
            message,
            fix,
            count: 1,
            ranks: offramp_formats::rank::get_rank().into_iter().collect(),
            related: locations,
        }
    }

    /// Does not allocate. [`Report::flush_deferred_findings`] adds the finding.
    pub fn defer_finding(&mut self, problem: Problem, site: SourceSite, subject: Subject) {
        let is_same = |(other_problem, _, other): &(Problem, _, Subject)| {
            other_problem.get_kind() == problem.get_kind() && other.name.as_ptr() == subject.name.as_ptr()
        };
        if self.deferred.len() < self.deferred.capacity() && !self.deferred.iter().any(is_same) {
            self.deferred.push((problem, site, subject));
        }
    }

    pub fn flush_deferred_findings(&mut self) {
        while !self.deferred.is_empty() {
            let (problem, site, subject) = self.deferred.remove(0);
            self.add_finding(problem, site, subject);
        }
    }

    /// The program's own handler resolved the fault that was reported as a crash.
    pub fn retract_crash(&self) {
        self.append_entry(&Entry::Recovered { process_id: self.process_id });
    }

    pub fn write_totals(&mut self, skipped_count: u64) {
        let repeated = std::mem::take(&mut self.findings).into_iter().filter(|(_, finding)| finding.count > 0);
        let entries = repeated.map(|(key, finding)| self.create_entry(key, finding));
        entries.chain([Entry::Skipped(skipped_count)]).for_each(|entry| self.append_entry(&entry));
    }

    /// The parent reports what happened before the fork.
    pub fn reset_in_forked_child(&mut self) {
        self.findings.clear();
        self.process_id = std::process::id();
    }

    /// Writes `entry` unless this process has written it before.
    pub fn append_unique_entry(&mut self, entry: Entry) {
        if self.written_entries.insert(serde_json::to_string(&entry).expect("plain data")) {
            self.append_entry(&entry);
        }
    }

    /// Opens the file each time, since the program may close any descriptor.
    fn append_entry(&self, entry: &Entry) {
        let line = serde_json::to_string(entry).expect("plain data") + "\n";
        let file = OpenOptions::new().append(true).open(&self.journal);
        if let Err(cause) = file.and_then(|mut file| file.write_all(line.as_bytes())) {
            // Changing the mode needs neither disk space nor a descriptor.
            _ = fs::set_permissions(&self.journal, Permissions::from_mode(INCOMPLETE_JOURNAL_MODE));
            let journal = self.journal.display();
            crate::error::report_error(&error!("check: cannot write to {journal}: {cause}: {}", line.trim_end()));
        }
    }
}
