//! Gives each call site, variable and kernel its row. Names are read once, while the program's strings are mapped.

use super::file::{ProfileFile, Row};
use super::format::{CodeAddress, Label, LaunchSizes};
use super::trace::{SpanLabel, quote_json};
use crate::address::HostAddr;
use crate::event::ConstructKind;
use crate::source::{SourceLocation, VariableName};
use crate::tools::caller::ReturnSlot;
use crate::tools::fortran::{self, FortranNames};
use offramp_formats::kernel::{format_kernel_name, parse_region_symbol};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_ENTRIES: usize = 1 << 16;
/// A kernel's further launch sizes share one row.
const MAX_SIZES_PER_KERNEL: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    Construct(ConstructKind),
    Routine(&'static str),
}

impl Action {
    pub fn get_name(self) -> &'static str {
        match self {
            Action::Construct(kind) => kind.get_directive_name(),
            Action::Routine(name) => name,
        }
    }
}

pub struct Entry {
    label: Label,
    pub row: Row,
    pub span_label: SpanLabel,
}

/// What a row is about within its call site, with strings identified by their addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Kernel(usize),
    Sizes(LaunchSizes),
    Variable(usize, Option<(usize, u64)>),
    Blocker(&'static str),
}

#[derive(Default)]
pub struct Rows {
    /// By thread and innermost caller: the stack word that held the next return address.
    outer_slots: FxHashMap<(i32, ReturnSlot), HostAddr>,
    sites: FxHashMap<([HostAddr; 2], usize, Action), Arc<Entry>>,
    subjects: FxHashMap<(Row, Subject), Arc<Entry>>,
    size_counts: FxHashMap<Row, usize>,
    fortran_names: FortranNames,
}

fn add_entry(file: &mut ProfileFile, label: Label) -> Arc<Entry> {
    let name = label.variable.clone().or_else(|| label.kernel.as_deref().map(format_kernel_name));
    let name = quote_json(name.as_ref().unwrap_or(&label.construct));
    Arc::new(Entry {
        row: file.add_row(&label),
        span_label: SpanLabel { name, location: quote_json(&label.location) },
        label,
    })
}

impl Rows {
    /// Finds a site without unwinding, if the calling `thread` has had `caller` at the same stack address before.
    pub fn predict_site(
        &self,
        thread: i32,
        caller: ReturnSlot,
        location: SourceLocation,
        action: Action,
    ) -> Option<Arc<Entry>> {
        let slot = *self.outer_slots.get(&(thread, caller))?;
        // SAFETY: `slot` is in this thread's stack, above a frame that is live.
        let outer = if slot.0 == 0 { slot } else { unsafe { slot.as_ptr().cast::<HostAddr>().read_volatile() } };
        self.sites.get(&([caller.value, outer], location.get_address(), action)).cloned()
    }

    pub fn find_site(
        &mut self,
        thread: i32,
        callers: [ReturnSlot; 2],
        location: SourceLocation,
        action: Action,
    ) -> Option<Arc<Entry>> {
        if self.outer_slots.len() >= MAX_ENTRIES {
            self.outer_slots.clear();
        }
        self.outer_slots.insert((thread, callers[0]), callers[1].slot);
        self.sites.get(&(callers.map(|caller| caller.value), location.get_address(), action)).cloned()
    }

    pub fn add_site(
        &mut self,
        file: &mut ProfileFile,
        (callers, call_stack): ([ReturnSlot; 2], Vec<CodeAddress>),
        location: SourceLocation,
        action: Action,
    ) -> Arc<Entry> {
        let key = (callers.map(|caller| caller.value), location.get_address(), action);
        let source = location.with_fields(|fields| {
            // flang names a target region's kernel here.
            let function = parse_region_symbol(fields.name).map_or_else(|| fields.name.into(), |region| region.0);
            let file = if fields.file == fortran::PLACEHOLDER_FILE { &format!("{function}()") } else { fields.file };
            (format!("{file}:{}", fields.line), Some(function))
        });
        let (location, function) = source.unwrap_or_else(|| {
            let describe =
                |call: &CodeAddress| format!("{}+{:#x}", call.path.rsplit('/').next().unwrap_or_default(), call.offset);
            (call_stack.first().map_or("unknown".into(), describe), None)
        });
        let label = Label { location, construct: action.get_name().into(), function, call_stack, ..Label::default() };
        self.sites.entry(key).or_insert_with(|| add_entry(file, label)).clone()
    }

    fn get_subject(
        &mut self,
        file: &mut ProfileFile,
        site: &Entry,
        subject: Subject,
        edit: impl FnOnce(&mut Label),
    ) -> Arc<Entry> {
        if self.subjects.len() >= MAX_ENTRIES {
            self.subjects.clear();
        }
        let add = || {
            let mut label = site.label.clone();
            edit(&mut label);
            add_entry(file, label)
        };
        self.subjects.entry((site.row, subject)).or_insert_with(add).clone()
    }

    pub fn get_kernel(&mut self, file: &mut ProfileFile, site: &Entry, symbol: &str) -> Arc<Entry> {
        self.get_subject(file, site, Subject::Kernel(symbol.as_ptr() as usize), |label| {
            label.kernel = Some(symbol.into())
        })
    }

    pub fn get_sizes(&mut self, file: &mut ProfileFile, kernel: Arc<Entry>, sizes: LaunchSizes) -> Arc<Entry> {
        if !self.subjects.contains_key(&(kernel.row, Subject::Sizes(sizes))) {
            let count = self.size_counts.entry(kernel.row).or_default();
            if *count >= MAX_SIZES_PER_KERNEL {
                return kernel;
            }
            *count += 1;
        }
        self.get_subject(file, &kernel, Subject::Sizes(sizes), |label| label.sizes = Some(sizes))
    }

    /// `item` is the index and the map type of the list item, which identify a variable that has no name.
    pub fn get_variable(
        &mut self,
        file: &mut ProfileFile,
        site: &Entry,
        name: VariableName,
        item: Option<(usize, u64)>,
        all_names: impl Iterator<Item = VariableName>,
    ) -> Arc<Entry> {
        let subject = Subject::Variable(name.as_ptr() as usize, item);
        if let Some(entry) = self.subjects.get(&(site.row, subject)) {
            return entry.clone();
        }
        let text = name.get_text().or_else(|| {
            all_names.for_each(|other| self.fortran_names.record_name(other));
            self.fortran_names.find_name(name)
        });
        self.get_subject(file, site, subject, |label| {
            let index = item.filter(|_| name.as_ptr().is_null()).map(|(index, _)| format!("item {}", index + 1));
            label.variable = text.or(index).or(Some("unnamed".into()));
            label.map_type = item.map(|(_, map_type)| map_type);
        })
    }

    pub fn get_blocker(&mut self, file: &mut ProfileFile, site: &Entry, blocker: &'static str) -> Arc<Entry> {
        self.get_subject(file, site, Subject::Blocker(blocker), |label| label.blocker = Some(blocker.into()))
    }
}
