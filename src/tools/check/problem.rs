//! The problems that the tool reports, and their wording.

use crate::address::Direction;
use crate::source::{SourceLocation, VariableName};
use offramp_formats::finding::Kind;
use std::ffi::c_int;

/// The variable that a finding is about.
#[derive(Clone, Copy, Default)]
pub struct Subject {
    pub name: VariableName,
    pub size: usize,
    /// The first affected byte, which for an overrun lies outside.
    pub offset: isize,
    pub map_location: SourceLocation,
}

pub enum Problem {
    StaleRead,
    /// `routine` is the MPI routine that was given the bytes, if any.
    StaleHostRead {
        is_mapped: bool,
        routine: Option<&'static str>,
    },
    UnsynchronizedRead {
        routine: Option<&'static str>,
    },
    LostUpdate,
    /// The variable is a pointer to host memory.
    UnmappedPointer {
        is_write: bool,
    },
    /// The variable contains such a pointer, at `path` if debug information gives it.
    UnmappedMember {
        path: Option<String>,
        is_pointee_mapped: bool,
        is_write: bool,
    },
    Overrun {
        is_write: bool,
    },
    /// The subject's offset is that of the first byte past the allocation.
    OversizedSection {
        allocation_size: usize,
    },
    UninitializedRead,
    UninitializedCopy {
        byte_count: usize,
        is_used: bool,
    },
    UninitializedResult,
    FreedWhileMapped {
        function: &'static str,
    },
    Crash(Crash),
    MappedAtExit,
    DroppedResults,
    PossiblyStale,
}

pub struct Crash {
    pub signal: c_int,
    pub address: Option<usize>,
    pub cause: CrashCause,
}

pub enum CrashCause {
    /// The subject was being copied.
    Copy(Direction),
    /// The address may derive from one of these pointers.
    Pointers {
        names: Vec<String>,
        is_uninitialized: bool,
    },
    /// The subject is the mapping that is nearest to the address.
    NearestMapping,
    StackOverflow,
    /// Neither a copy nor a kernel was in progress.
    Construct,
    Unknown,
}

/// The resolved texts for a message. Each location is empty or has the form ` at FILE:LINE`.
pub struct MessageParts {
    pub variable: Option<String>,
    pub map_location: String,
    pub construct_location: String,
    /// The line of the program's code that made the access.
    pub code_location: String,
    pub is_fortran: bool,
}

impl Problem {
    pub fn get_kind(&self) -> Kind {
        match self {
            Problem::StaleRead => Kind::StaleRead,
            Problem::StaleHostRead { .. } => Kind::StaleHostRead,
            Problem::UnsynchronizedRead { .. } => Kind::UnsynchronizedRead,
            Problem::LostUpdate => Kind::LostUpdate,
            Problem::UnmappedPointer { .. } | Problem::UnmappedMember { .. } => Kind::UnmappedAccess,
            Problem::Overrun { .. } => Kind::Overrun,
            Problem::OversizedSection { .. } => Kind::OversizedSection,
            Problem::UninitializedRead => Kind::UninitializedRead,
            Problem::UninitializedCopy { .. } => Kind::UninitializedCopy,
            Problem::UninitializedResult => Kind::UninitializedResult,
            Problem::FreedWhileMapped { .. } => Kind::FreedWhileMapped,
            Problem::Crash(_) => Kind::Crash,
            Problem::MappedAtExit => Kind::MappedAtExit,
            Problem::DroppedResults => Kind::DroppedResults,
            Problem::PossiblyStale => Kind::PossiblyStale,
        }
    }

    /// A note does not fail the run.
    pub fn is_note(&self) -> bool {
        use Problem::*;
        matches!(self, MappedAtExit | DroppedResults | PossiblyStale | UninitializedCopy { is_used: false, .. })
    }

    /// The variable to report, if it is not a list item.
    pub fn get_pointer_name(&self) -> Option<String> {
        let Problem::Crash(Crash { cause: CrashCause::Pointers { names, .. }, .. }) = self else { return None };
        names.first().cloned()
    }

    /// Whether it is reported at the line of the host code, and not at a construct.
    pub fn is_host_read(&self) -> bool {
        matches!(self, Problem::StaleHostRead { .. } | Problem::UnsynchronizedRead { .. })
    }

    pub fn format_message_and_fix(
        &self,
        Subject { size, offset, .. }: Subject,
        parts: &MessageParts,
    ) -> (String, String) {
        let MessageParts { variable, map_location, construct_location, code_location, is_fortran } = parts;
        let name = variable.as_ref().map_or("an unnamed item".into(), |variable| format!("'{variable}'"));
        let item = variable.as_deref().unwrap_or("...");
        let mapped = if map_location.is_empty() { String::new() } else { format!(", mapped{map_location}") };
        let description = format!("{name} ({size} bytes{mapped})");
        let (omp, section) = if *is_fortran { ("!$omp", "(1:n)") } else { ("#pragma omp", "[0:n]") };
        let get_verb = |is_write: &bool| if *is_write { "wrote" } else { "read" };
        let get_map_type = |is_write: &bool| if *is_write { "tofrom" } else { "to" };
        let get_reader = |routine: &Option<&'static str>| routine.unwrap_or("the host");
        let update = format!("'{omp} target update to({item})' after the host's change");
        let release = format!("'{omp} target exit data map(delete: {item})'");
        let initialize = format!("use 'map(to: {item})' or 'tofrom', or add '{omp} target update to({item})'");
        match self {
            Problem::StaleRead => (
                format!(
                    "the host changed {description}, and the kernel then read the old device copy, at byte {offset}"
                ),
                format!("add {update}, or 'map(always, to: {item})' to this region"),
            ),
            Problem::StaleHostRead { is_mapped: true, routine } => (
                format!(
                    "a kernel changed {description}, and {} then read the old host copy, at byte {offset}",
                    get_reader(routine)
                ),
                format!("add '{omp} target update from({item})' before this read"),
            ),
            Problem::StaleHostRead { is_mapped: false, routine } => (
                format!(
                    "a kernel changed {description}, which was unmapped{construct_location} without a copy of byte \
                     {offset}, and {} then read the old host copy",
                    get_reader(routine)
                ),
                format!(
                    "use 'map(from: {item})' or 'tofrom' there, or add '{omp} target update from({item})' before it"
                ),
            ),
            Problem::UnsynchronizedRead { routine } => (
                format!(
                    "{} read {description} at byte {offset} without waiting for its 'nowait' copy back{construct_location}",
                    get_reader(routine)
                ),
                format!("add '{omp} taskwait' before this read, or remove 'nowait'"),
            ),
            Problem::PossiblyStale => (
                format!("the host changed {description} at byte {offset}, and the kernel ran with the old device copy"),
                format!("if the kernel reads those bytes, add {update}"),
            ),
            Problem::LostUpdate => (
                format!("the copy back of {description} overwrote newer host data, from byte {offset}"),
                format!("add {update}, or leave the changed part out of 'from'"),
            ),
            Problem::UnmappedPointer { is_write } => (
                format!("the kernel {} host memory through {name}, which points to nothing mapped", get_verb(is_write)),
                format!(
                    "add 'map({}: {}{section})', with its length for n",
                    get_map_type(is_write),
                    strip_section(item)
                ),
            ),
            Problem::UnmappedMember { path, is_pointee_mapped, is_write } => {
                let pointer = format!("{}{}", strip_section(item), path.as_deref().unwrap_or(".POINTER"));
                let described = if path.is_some() {
                    format!("'{pointer}'")
                } else {
                    format!("the pointer at byte {offset} of {name}")
                };
                let state = if *is_pointee_mapped { "is mapped, but was never attached" } else { "is not mapped" };
                (
                    format!("the kernel {} host memory through {described}, whose target {state}", get_verb(is_write)),
                    format!(
                        "add 'map({}: {pointer}{section})' once {name} is mapped, or declare a mapper",
                        get_map_type(is_write)
                    ),
                )
            }
            Problem::Overrun { is_write } => {
                let side = if offset < 0 { "before the start" } else { "past the end" };
                (
                    format!("the kernel {} {side} of {description}, at byte {offset}", get_verb(is_write)),
                    format!("widen the section in 'map({item})', or correct the kernel's bounds"),
                )
            }
            Problem::OversizedSection { allocation_size } => (
                format!(
                    "the section {description} extends past its host allocation of {allocation_size} bytes, from byte {offset}"
                ),
                format!("shorten the section in '{item}', whose length counts elements, or enlarge the allocation"),
            ),
            Problem::UninitializedRead => (
                format!("the kernel read {description} at byte {offset}, which nothing had copied in or written"),
                initialize,
            ),
            Problem::UninitializedCopy { byte_count, is_used } => {
                let usage = if *is_used {
                    format!("and the host used byte {offset}{code_location}")
                } else {
                    format!("from byte {offset}")
                };
                (
                    format!("{byte_count} uninitialized bytes of {description} were copied back, {usage}"),
                    format!("use 'map(tofrom: {item})', or copy back only the part that kernels write"),
                )
            }
            Problem::UninitializedResult => (
                format!(
                    "{description} was copied back with a NaN at byte {offset} that a kernel computed from uninitialized device memory"
                ),
                "look for a missing 'to' or 'update to' on its inputs, or a short section; --thorough finds the read"
                    .into(),
            ),
            Problem::FreedWhileMapped { function } => (
                format!(
                    "the host memory of {description} was released by {function}{code_location} while still mapped"
                ),
                format!("release it only after {release}, or after the data region ends"),
            ),
            Problem::Crash(crash) => crash.format_message_and_fix(&description, offset, code_location, section),
            Problem::MappedAtExit => (format!("{description} was still mapped at exit"), format!("add {release}")),
            Problem::DroppedResults => (
                format!("a kernel changed {description} at byte {offset}, and it was unmapped without a copy back"),
                format!("if the host needs the results, use 'map(from: {item})' or 'tofrom'"),
            ),
        }
    }
}

impl Crash {
    fn format_message_and_fix(
        &self,
        description: &str,
        offset: isize,
        code_location: &str,
        section: &str,
    ) -> (String, String) {
        let signal = match self.signal {
            libc::SIGSEGV => "SIGSEGV",
            libc::SIGBUS => "SIGBUS",
            libc::SIGFPE => "SIGFPE",
            libc::SIGILL => "SIGILL",
            _ => "SIGABRT",
        };
        let access = self.address.map_or(String::new(), |address| format!(" on address {address:#x}"));
        let kernel_crash = format!("the kernel crashed with {signal}{code_location}{access}");
        match &self.cause {
            CrashCause::Copy(direction) => {
                let copy = if *direction == Direction::ToDevice { "copy to the device" } else { "copy back" };
                let byte = if self.address.is_some() { format!(", at byte {offset}") } else { String::new() };
                (
                    format!("the {copy} of {description} crashed with {signal}{access}{byte}"),
                    "make sure that the section lies in live host memory, which 'from' needs to be writable".into(),
                )
            }
            CrashCause::Pointers { names, is_uninitialized } => {
                let state =
                    if *is_uninitialized { "was never copied to the device" } else { "points to nothing mapped" };
                let pointer = if names.is_empty() { "a pointer".into() } else { format!("'{}'", names.join("' or '")) };
                let example = names.first().map_or("POINTER", String::as_str);
                (
                    format!("{kernel_crash}, through {pointer}, which {state}"),
                    format!(
                        "make sure that the pointer is valid, and add 'map({example}{section})', with its length for n"
                    ),
                )
            }
            CrashCause::NearestMapping => (
                format!("{kernel_crash}, which is byte {offset} of the nearest mapping, {description}"),
                "correct the kernel's index, or widen the section".into(),
            ),
            CrashCause::StackOverflow => (
                format!("{kernel_crash}, because its stack overflowed"),
                "make its private variables smaller, or raise OMP_STACKSIZE and 'ulimit -s'".into(),
            ),
            CrashCause::Construct => (
                format!("the construct ended the program with {signal}{access}"),
                "see the runtime's message above, if there is one, and check the construct's list items".into(),
            ),
            CrashCause::Unknown => (kernel_crash, "correct the kernel; a debugger stops at the same line".into()),
        }
    }
}

/// `a[0:n]` without its `[0:n]`.
pub fn strip_section(item: &str) -> &str {
    item.rsplit_once('[').filter(|(_, last)| last.contains(':') && last.ends_with(']')).map_or(item, |(rest, _)| rest)
}
