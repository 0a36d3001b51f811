//! The data that the checks share.

use super::budget::Budgets;
use super::dirty::DirtyPageTracker;
use super::hazards::HostHazards;
use super::host_index::ShadowKey;
use super::layout::Layouts;
use super::pointers::AllowedHostMemory;
use super::problem::Subject;
use super::report::{Report, SourceSite};
use super::sections::HostAllocations;
use super::shadow::ShadowAllocation;
use super::table::ShadowTable;
use super::variable_filter::VariableFilter;
use crate::abi::MapType;
use crate::address::{Direction, HostAddr, HostRange};
use crate::event::{ConstructKind, MappedRange};
use crate::source::VariableName;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct ListItem {
    pub name: VariableName,
    pub base: HostAddr,
    pub host: HostRange,
    pub map_type: MapType,
    /// The end of its host allocation, if it extends past that.
    pub exceeded_allocation_end: Option<usize>,
}

/// A download of `offsets` of one allocation to host memory.
pub struct Download {
    pub key: ShadowKey,
    pub offsets: Range<usize>,
    pub host_address: usize,
    /// Its offset is that of the first byte.
    pub item: Subject,
    /// It is within the time budget.
    pub is_checked: bool,
}

/// The construct that one thread is executing.
#[derive(Default)]
pub struct Construct {
    /// `None` between constructs, as in an API routine.
    pub kind: Option<ConstructKind>,
    pub device: usize,
    pub site: SourceSite,
    pub items: Vec<ListItem>,
    /// Increases with each construct. It is 0 between constructs.
    pub id: u64,
    pub is_nowait: bool,
    /// The host may change its mapped data while it runs.
    pub is_concurrent: bool,
    /// Its copies are only scanned for poison.
    pub is_over_budget: bool,
    /// Its kernel is selected for a thorough check.
    pub is_selected: bool,
    /// The copies in progress.
    pub copies: Vec<(Direction, MappedRange)>,
    pub downloads: Vec<Download>,
    /// The image of its kernel, while that is running.
    pub image: Option<&'static [u8]>,
    /// The allocations that its kernel can reach.
    pub reachable: Vec<ShadowKey>,
}

impl Construct {
    /// Whether the host may change the data of `shadow` while it is mapped.
    pub fn needs_snapshot(&self, shadow: &ShadowAllocation) -> bool {
        self.is_concurrent || !shadow.is_owned_by_region(self.id)
    }
}

/// A thread that waits to see the downloads of its target task.
#[derive(Clone, Copy)]
pub struct TaskObserver {
    pub thread: libc::pthread_t,
    pub is_in_parallel_region: bool,
}

#[derive(Default)]
pub struct State {
    pub shadows: ShadowTable,
    pub report: Report,
    /// New allocations. They are poisoned once it is known which bytes an upload fills.
    pub unpoisoned: Vec<ShadowKey>,
    pub budgets: Budgets,
    pub dirty_pages: DirtyPageTracker,
    pub layouts: Layouts,
    pub allowed_host_memory: AllowedHostMemory,
    pub host_allocations: HostAllocations,
    pub variable_filter: VariableFilter,
    pub hazards: HostHazards,
    pub task_observer: Option<TaskObserver>,
    /// The last construct used an allocation that is selected for a thorough check.
    pub has_used_selection: bool,
}
