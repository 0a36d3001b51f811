//! Observes which stale, unwritten or redzone bytes a kernel reads, by protecting their pages and single-stepping each access.
//!
//! A byte stays stale only while no write to it can have been missed. So when a page is released early, to save time or
//! because an instruction cannot be stepped, its stale bytes are discarded.

use super::budget::{Budget, scale_limit};
use super::bytes::split_range;
use super::host_index::ShadowKey;
use super::layout::Layouts;
use super::object_file::is_in_libc;
use super::poison::get_poison;
use super::problem::Problem;
use super::report::SourceSite;
use super::shadow::ShadowAllocation;
use super::signals::{self, Fault};
use super::state::{Construct, State};
use super::{arena, scope};
use crate::address::{PAGE_SIZE, WORD_SIZE};
use crate::os::pages::{get_page_range, get_page_start, protect_pages, unprotect_pages};
use crate::os::x86_64::instruction::{InstructionDecoder, MemoryAccess};
use crate::os::x86_64::out_of_line::{PageCopy, Stepper};
use crate::os::x86_64::signal_context::SignalContext;
use std::ops::Range;
use std::time::{Duration, Instant};

/// The limits on steps for a page and for an allocation. Beyond them, only the first access to a page is observed.
const MAX_STEPS_PER_PAGE: usize = 4096;
const MAX_STALE_STEPS: usize = 8192;
const MAX_UNWRITTEN_STEPS: usize = 256;
/// For each redzone, in addition to one step for every two bytes of the allocation's last page.
const MAX_REDZONE_STEPS: usize = 48;
const MAX_FAULTS_PER_LAUNCH: usize = 32768;
/// The number of unwritten pages that are watched at each end of an allocation.
const MAX_UNWRITTEN_PAGES: usize = 32;
/// An allocation up to this size is assumed to be a struct of parameters.
const MAX_PARAMETER_STRUCT_SIZE: usize = 256;
/// Each run of consecutive pages takes two virtual memory areas.
const MAX_RUN_COUNT: usize = 2048;
/// The approximate cost of a fault and its step.
const FAULT_DURATION: Duration = Duration::from_micros(15);

struct WatchedPage {
    address: usize,
    step_count: usize,
    is_released: bool,
}

#[derive(Default)]
pub struct Watchpoints {
    /// The thread whose kernel is being watched.
    pub owner: Option<libc::pthread_t>,
    device: usize,
    site: SourceSite,
    watches_stale: bool,
    /// The watch includes an allocation that is selected for a thorough check.
    has_selection: bool,
    /// All pages were released before the kernel ended.
    is_aborted: bool,
    /// Sorted. They outlive the watch, since a thread that faulted may still be waiting for the lock.
    pages: Vec<WatchedPage>,
    previous_pages: Vec<WatchedPage>,
    /// The step count of each watched allocation, sorted by key.
    allocations: Vec<(ShadowKey, usize)>,
    fault_count: usize,
    /// Created at the first watch. The inner `None` means that the system forbids stepping.
    tools: Option<Option<(Stepper, InstructionDecoder)>>,
}

fn find_page_index(pages: &[WatchedPage], address: usize) -> Option<usize> {
    pages.binary_search_by_key(&get_page_start(address), |page| page.address).ok()
}

fn iter_runs(pages: &[WatchedPage]) -> impl Iterator<Item = Range<usize>> {
    let runs = pages.chunk_by(|left, right| right.address - left.address == PAGE_SIZE);
    runs.map(|run| run[0].address..run[0].address + run.len() * PAGE_SIZE)
}

/// The address of each page of `shadow`, with the offsets on it.
fn iter_pages(shadow: &ShadowAllocation) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
    let start = shadow.device_address;
    let chunks = split_range(shadow.get_addresses(), PAGE_SIZE);
    chunks.map(move |chunk| (get_page_start(chunk.start), chunk.start - start..chunk.end - start))
}

/// Also updates `unwritten` for the pages that kernels filled unobserved.
fn select_unwritten_pages(shadow: &mut ShadowAllocation) -> Vec<usize> {
    let (mut all_pages, mut selected): (Vec<_>, _) = (iter_pages(shadow).collect(), Vec::new());
    let max_page_count = scale_limit(MAX_UNWRITTEN_PAGES, shadow.is_selected);
    for _each_end in 0..2 {
        let unwritten_pages = all_pages.iter().filter(|(_, offsets)| {
            let is_unwritten = shadow.has_poison_word(offsets.clone());
            if !is_unwritten {
                shadow.unwritten.remove_range(offsets.clone());
            }
            is_unwritten
        });
        selected.extend(unwritten_pages.map(|(page, _)| page).take(max_page_count));
        all_pages.reverse();
    }
    selected
}

/// The page with the byte before `shadow` and the page with the byte after it, if reading those bytes is a bug.
fn find_redzone_pages(shadow: &ShadowAllocation) -> Option<[usize; 2]> {
    let is_array = shadow.size > WORD_SIZE && !shadow.is_struct_part;
    let slot = shadow.slot.as_ref().filter(|slot| is_array && arena::is_guarded(slot))?;
    Some([(shadow.device_address - 1).max(slot.start), shadow.get_addresses().end].map(get_page_start))
}

/// The offset of the first byte outside `shadow` that `access` reads.
fn find_redzone_read(shadow: &ShadowAllocation, access: &MemoryAccess) -> Option<isize> {
    let Range { start, end } = shadow.get_addresses();
    let first = if access.read.start < start { access.read.start } else { access.read.start.max(end) };
    (access.read.contains(&first) && access.written.is_empty()).then_some(first.wrapping_sub(start) as isize)
}

fn discard_stale_bytes(state: &mut State, device: usize, addresses: Range<usize>) {
    for shadow in state.shadows.iter_overlapping(device, addresses.clone()) {
        shadow.stale.remove_range(shadow.to_offsets(addresses.clone()));
    }
}

impl Watchpoints {
    /// Whether a watchpoint may have caused a fault at `address`.
    pub fn has_protected(&self, address: usize) -> bool {
        find_page_index(&self.pages, address).or(find_page_index(&self.previous_pages, address)).is_some()
    }

    fn get_budget<'a>(&self, state: &'a mut State) -> &'a mut Budget {
        if self.watches_stale { &mut state.budgets.stale_watches } else { &mut state.budgets.unwritten_watches }
    }

    fn get_stepper(&mut self) -> Option<&mut Stepper> {
        let tools = self.tools.get_or_insert_with(|| Some((Stepper::new()?, InstructionDecoder::default())));
        tools.as_mut().map(|(stepper, _)| stepper)
    }

    /// Watches the kernel of `construct`, if it reaches bytes that it must not read and the budget allows.
    pub fn begin_watch(&mut self, state: &mut State, construct: &Construct, can_watch: bool) {
        let (mut has_selected_stale, mut has_selected_variable) = (false, false);
        let (site, can_watch) = (construct.site, can_watch && self.get_stepper().is_some());
        let (mut stale_names_hash, mut has_unwritten, mut has_new_member) = (0usize, false, false);
        for &key in &construct.reachable {
            let Some(shadow) = state.shadows.get_mut(key) else { continue };
            has_unwritten |= !shadow.unwritten.is_empty() || find_redzone_pages(shadow).is_some();
            has_selected_stale |= shadow.is_selected && !shadow.stale.is_empty();
            has_selected_variable |= shadow.is_selected && scope::has_selected_variables();
            let Some(offset) = shadow.stale.find_first(0..shadow.size) else { continue };
            stale_names_hash = stale_names_hash.wrapping_add(shadow.name.as_ptr() as usize + 1);
            // A member that only the host uses must not exhaust the budget for a change to its neighbour.
            for run in shadow.stale.iter_runs(0..if shadow.size <= MAX_PARAMETER_STRUCT_SIZE { shadow.size } else { 0 })
            {
                for word in run.start / 4..run.end.div_ceil(4) {
                    has_new_member |=
                        state.budgets.stale_watches.insert_site((site.get_id(), shadow.name.as_ptr(), word));
                }
            }
            if !can_watch || shadow.is_exposed {
                state.report.add_finding(Problem::PossiblyStale, site, shadow.get_subject(offset as isize));
            }
        }
        let (has_stale, budgets) = (stale_names_hash != 0, &mut state.budgets);
        self.watches_stale = can_watch
            && has_stale
            && (has_new_member
                || budgets.stale_watches.admit_site((site.get_id(), stale_names_hash), has_selected_stale));
        let is_selected = construct.is_selected || has_selected_variable;
        let watches_unwritten =
            can_watch && has_unwritten && budgets.unwritten_watches.admit_site(site.get_id(), is_selected);
        if (self.watches_stale || watches_unwritten) && !signals::are_fault_signals_blocked() {
            let start_time = Instant::now();
            (self.device, self.site, self.has_selection) = (construct.device, site, is_selected || has_selected_stale);
            self.protect_selected_pages(state, construct, watches_unwritten);
            self.get_budget(state).charge_time(start_time.elapsed());
        }
        if has_stale && !(self.watches_stale && self.owner.is_some()) {
            for &key in &construct.reachable {
                state.shadows.get_mut(key).into_iter().for_each(|shadow| shadow.stale.clear());
            }
        }
    }

    fn protect_selected_pages(&mut self, state: &mut State, construct: &Construct, watches_unwritten: bool) {
        let mut addresses = Vec::new();
        for &key in &construct.reachable {
            let Some(shadow) = state.shadows.get_mut(key) else { continue };
            if shadow.is_exposed {
                shadow.stale.clear();
                continue;
            }
            let previous_count = addresses.len();
            if self.watches_stale && !shadow.stale.is_empty() {
                let stale_pages =
                    iter_pages(shadow).filter(|(_, offsets)| shadow.stale.find_first(offsets.clone()).is_some());
                addresses.extend(stale_pages.map(|(page, _)| page));
            }
            if watches_unwritten && !shadow.unwritten.is_empty() {
                addresses.extend(select_unwritten_pages(shadow));
            }
            addresses.extend(find_redzone_pages(shadow).filter(|_| watches_unwritten).into_iter().flatten());
            if addresses.len() > previous_count {
                if !shadow.unwritten.is_empty() {
                    state.layouts.load_element_types(shadow);
                }
                self.allocations.push((key, 0));
            }
        }
        if addresses.is_empty() || !self.get_stepper().is_some_and(Stepper::open_memory) {
            return self.allocations.clear();
        }
        self.allocations.sort_unstable();
        addresses.sort_unstable();
        addresses.dedup();
        let pages = addresses.into_iter().map(|address| WatchedPage { address, step_count: 0, is_released: false });
        self.previous_pages = std::mem::replace(&mut self.pages, pages.collect());
        let first_excess_run = iter_runs(&self.pages).nth(MAX_RUN_COUNT);
        for page in
            self.pages.extract_if(.., |page| first_excess_run.as_ref().is_some_and(|run| page.address >= run.start))
        {
            discard_stale_bytes(state, self.device, get_page_range(page.address));
        }
        (self.owner, self.is_aborted, self.fault_count) = (Some(signals::get_current_thread()), false, 0);
        [libc::SIGSEGV, libc::SIGTRAP].into_iter().for_each(signals::install_handler);
        // SAFETY: the handler resolves the faults of kernels, and the tool ends the watch before it uses device memory.
        if !iter_runs(&self.pages).all(|run| unsafe { protect_pages(run, libc::PROT_NONE) }) {
            self.end_watch(state, false);
        }
    }

    fn release_all_pages(&mut self) {
        iter_runs(&self.pages).for_each(|run| _ = unprotect_pages(run));
    }

    /// Does nothing if no kernel is being watched.
    pub fn end_watch(&mut self, state: &mut State, is_kernel_finished: bool) {
        if self.owner.take().is_none() {
            return;
        }
        self.release_all_pages();
        let is_complete = is_kernel_finished && !self.is_aborted;
        for (key, _) in self.allocations.drain(..) {
            let Some(shadow) = state.shadows.get_mut(key) else { continue };
            let is_released =
                |(page, _)| find_page_index(&self.pages, page).is_some_and(|index| self.pages[index].is_released);
            if !is_complete {
                shadow.stale.clear();
            } else if shadow.size < PAGE_SIZE && !iter_pages(shadow).any(is_released) {
                // The count is needed only for allocations so small that their poison could be a coincidence.
                shadow.watched_launch_count += 1;
            }
        }
        self.get_stepper().into_iter().for_each(Stepper::close_memory);
        self.get_budget(state).charge_time(FAULT_DURATION * self.fault_count as u32);
    }

    /// Runs in the signal handler. Returns whether a step has begun; otherwise the page is no longer protected.
    pub fn handle_fault(&mut self, state: &mut State, fault: &mut Fault) -> bool {
        let index = find_page_index(&self.pages, fault.address).filter(|_| self.owner.is_some() && !self.is_aborted);
        let Some(page) = index.map(|index| &mut self.pages[index]).filter(|page| !page.is_released) else {
            return false;
        };
        let Some(Some((stepper, decoder))) = &mut self.tools else { return false };
        (self.fault_count, page.step_count) = (self.fault_count + 1, page.step_count + 1);
        let (page_range, access) = (get_page_range(page.address), decoder.decode_access(&fault.context, fault.address));
        let page_copy = stepper.copy_page(fault.address);
        let mut needs_watching = false;
        // A page may hold nothing but the redzone of an allocation that ends or begins at its edge.
        for shadow in state.shadows.iter_overlapping(self.device, page_range.start - 1..page_range.end + 1) {
            let index = self.allocations.binary_search_by_key(&shadow.get_key(), |&(key, _)| key).ok();
            let (Some(index), Some(page_copy)) = (index, page_copy) else { continue };
            let on_page = shadow.to_offsets(page_range.clone());
            if let Some((problem, offset)) = check_access(shadow, &state.layouts, &access, &on_page, page_copy) {
                state.report.defer_finding(problem, self.site, shadow.get_subject(offset));
            }
            let scale = |limit| scale_limit(limit, shadow.is_selected);
            if let Some([_, last_page]) = find_redzone_pages(shadow).filter(|pages| pages.contains(&page.address)) {
                // libc's string routines read whole aligned vectors.
                let is_exact = !access.is_bit_masked && !is_in_libc(fault.context.get_instruction_pointer());
                if let Some(offset) = find_redzone_read(shadow, &access).filter(|_| is_exact) {
                    state.report.defer_finding(
                        Problem::Overrun { is_write: false },
                        self.site,
                        shadow.get_subject(offset),
                    );
                }
                let tail_size = if page.address == last_page { on_page.len() } else { 0 };
                needs_watching |= page.step_count <= scale(MAX_REDZONE_STEPS + tail_size / 2);
            }
            let has_stale = shadow.stale.find_first(on_page.clone()).is_some();
            let has_unwritten = shadow.unwritten.find_first(on_page).is_some();
            let step_count = &mut self.allocations[index].1;
            *step_count += usize::from(has_stale || has_unwritten);
            needs_watching |= has_stale && *step_count <= scale(MAX_STALE_STEPS);
            needs_watching |= has_unwritten && *step_count <= scale(MAX_UNWRITTEN_STEPS);
        }
        if self.fault_count <= scale_limit(MAX_FAULTS_PER_LAUNCH, self.has_selection) {
            let has_steps_left = page.step_count <= scale_limit(MAX_STEPS_PER_PAGE, self.has_selection);
            if let Some(page_copy) = page_copy.filter(|_| needs_watching && has_steps_left)
                && let Some(instruction) = decoder.relocate_instruction(&fault.context)
            {
                stepper.begin_step(&mut fault.context, fault.address, page_copy, instruction);
                return true;
            }
            page.is_released = true;
            discard_stale_bytes(state, self.device, page_range.clone());
            if unprotect_pages(page_range) {
                return false;
            }
        }
        self.is_aborted = true;
        self.release_all_pages();
        false
    }

    /// Runs in the signal handler.
    pub fn end_step(&mut self, context: &mut SignalContext) {
        self.get_stepper().into_iter().for_each(|stepper| stepper.end_step(context));
    }
}

/// Updates `shadow` for `access`, and returns any problem with its offset. `page_copy` holds the offsets `on_page`.
fn check_access(
    shadow: &mut ShadowAllocation,
    layouts: &Layouts,
    access: &MemoryAccess,
    on_page: &Range<usize>,
    page_copy: PageCopy,
) -> Option<(Problem, isize)> {
    let is_unwritten = |offset: usize| {
        let address = shadow.device_address + offset;
        shadow.unwritten.contains(offset) && page_copy.get_bytes(address..address + 1) == get_poison(address, 1)
    };
    let read = shadow.to_offsets(access.read.clone());
    let problem =
        if !read.is_empty() && !access.is_bit_masked && layouts.is_unwritten_data(shadow, &read, on_page, is_unwritten)
        {
            shadow.unwritten.clear();
            Some(Problem::UninitializedRead)
        } else {
            shadow.stale.find_first(read.clone()).filter(|&offset| !is_unwritten(offset)).map(|_| Problem::StaleRead)
        };
    if problem.is_some() {
        shadow.stale.clear();
    }
    let written = shadow.to_offsets(access.written.clone());
    shadow.stale.remove_range(written.clone());
    shadow.unwritten.remove_range(written);
    problem.map(|problem| (problem, read.start as isize))
}
