//! Routes events and faults to the checks, under one lock.
//!
//! The fault handler takes the lock too. That cannot deadlock, because only kernels fault on watched pages: code that
//! holds the lock ends the watch before it uses device memory. Any other fault under the lock is a crash.

use super::budget::scale_limit;
use super::bytes::take_allocation_failure;
use super::device_memory::{find_device, is_cpu};
use super::problem::Problem;
use super::reachability::{report_dereference, scan_reachable_memory};
use super::report::SourceSite;
use super::signals::{self, Fault, get_current_thread};
use super::state::{Construct, ListItem, State};
use super::watchpoints::Watchpoints;
use super::{
    allocations, arena, child, copies, crash, host_dry_run, host_watch, kernel_dry_run, redzones, scope, tasks,
};
use crate::abi::MapType;
use crate::address::{HostAddr, HostRange, PAGE_SIZE};
use crate::event::{ConstructKind, Event, Launch};
use crate::os::sync::BlockingMutex;
use crate::runtime::registry;
use crate::source::SourceLocation;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};
use offramp_formats::finding::Entry;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, LazyLock, MutexGuard};
use std::time::{Duration, Instant};

/// How long other threads wait for a watched kernel, which may in turn be waiting for them.
const WATCH_TIMEOUT: Duration = Duration::from_millis(500);
const CRASH_REPORT_TIMEOUT: Duration = Duration::from_secs(20);
/// The signal handlers are installed again at each new construct, and at this interval.
const HANDLER_INSTALL_INTERVAL: u64 = 61;
const FILE_ROUTINES: [&str; 9] = ["read", "pread", "fread", "recv", "write", "open", "fopen", "system", "popen"];
const SEGV_ACCERR: i32 = 2;

#[derive(Default)]
pub struct Checker {
    pub state: State,
    constructs: FxHashMap<libc::pthread_t, Construct>,
    last_construct_id: u64,
    /// The last construct that ended, and the number of host dry runs that were possible since.
    last_site: SourceSite,
    resume_count: usize,
    /// The constructs that have begun before, by location and argument count.
    known_constructs: FxHashSet<(usize, usize)>,
    kernels: FxHashMap<&'static str, KernelInfo>,
    /// By image address: whether it imports one of [`FILE_ROUTINES`].
    image_uses_files: FxHashMap<usize, bool>,
    watchpoints: Watchpoints,
    has_used_device: bool,
}

#[derive(Clone, Copy)]
struct KernelInfo {
    /// A copy that outlives the kernel's library.
    name: &'static str,
    /// Set if its construct has no location of its own.
    location: Option<SourceLocation>,
    is_selected: bool,
}

pub struct CheckerGuard(MutexGuard<'static, Checker>);

static CHECKER: LazyLock<BlockingMutex<Checker>> = LazyLock::new(Default::default);
static WATCH_ENDED: Condvar = Condvar::new();
/// The thread whose construct was reported as crashed, or 0.
static CRASHED_THREAD: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// A thread holds the lock from its fault until its trap, which keeps an atomic instruction atomic.
    static STEP_GUARD: Cell<Option<ManuallyDrop<CheckerGuard>>> = const { Cell::new(None) };
    /// The last thing that the tool saw of this thread was its return to the program.
    static IS_IN_PROGRAM: Cell<bool> = const { Cell::new(false) };
    /// Not null while this thread holds the lock.
    static LOCKED_CHECKER: Cell<*mut Checker> = const { Cell::new(std::ptr::null_mut()) };
}

impl CheckerGuard {
    fn new(mut guard: MutexGuard<'static, Checker>) -> Self {
        LOCKED_CHECKER.set(&raw mut *guard);
        Self(guard)
    }
}

impl Drop for CheckerGuard {
    fn drop(&mut self) {
        LOCKED_CHECKER.set(std::ptr::null_mut());
    }
}

impl std::ops::Deref for CheckerGuard {
    type Target = Checker;
    fn deref(&self) -> &Checker {
        &self.0
    }
}

impl std::ops::DerefMut for CheckerGuard {
    fn deref_mut(&mut self) -> &mut Checker {
        &mut self.0
    }
}

pub fn lock_checker() -> CheckerGuard {
    CheckerGuard::new(CHECKER.lock())
}

/// Locks the checker, and ends any watch.
pub fn lock_unwatched() -> CheckerGuard {
    lock_after_watch(false)
}

/// `is_kernel_finished` refers to the kernel of this thread.
fn lock_after_watch(is_kernel_finished: bool) -> CheckerGuard {
    let mut checker = CHECKER.lock();
    if let Some(owner) = checker.watchpoints.owner {
        let is_owner = owner == get_current_thread();
        let must_wait = |checker: &mut Checker| !is_owner && checker.watchpoints.owner.is_some();
        checker = WATCH_ENDED.wait_timeout_while(checker, WATCH_TIMEOUT, must_wait).expect("a panic aborts").0;
        let Checker { watchpoints, state, .. } = &mut *checker;
        watchpoints.end_watch(state, is_owner && is_kernel_finished);
        WATCH_ENDED.notify_all();
    }
    let mut checker = CheckerGuard::new(checker);
    checker.state.report.flush_deferred_findings();
    checker
}

/// Whether this thread has used a device, and is now running the program's host code.
pub fn is_between_constructs() -> bool {
    IS_IN_PROGRAM.get() && LOCKED_CHECKER.get().is_null()
}

pub fn handle_event(device: usize, event: &Event) {
    IS_IN_PROGRAM.set(false);
    let mut checker = lock_after_watch(matches!(event, Event::Finished));
    let is_device_use = matches!(event, Event::Begin { .. } | Event::Allocated { .. } | Event::Copy { .. });
    if is_device_use && !std::mem::replace(&mut checker.has_used_device, true) {
        checker.state.report.append_unique_entry(Entry::DeviceUsed);
    }
    if matches!(event, Event::Finished | Event::Copied) && CRASHED_THREAD.load(Relaxed) == get_current_thread() {
        CRASHED_THREAD.store(0, Relaxed);
        checker.state.report.retract_crash();
    }
    match event {
        Event::Launch(launch) => begin_kernel(checker, device, launch),
        Event::End => end_construct(checker),
        _ => checker.apply_event(device, event),
    }
}

/// MPI is about to use the device address `address`.
pub fn expose_device_address(address: usize) {
    let is_watched = {
        let mut checker = lock_checker();
        checker.state.shadows.mark_exposed(address) && checker.watchpoints.owner.is_some()
    };
    if is_watched {
        lock_unwatched();
    }
}

/// Runs in the signal handler. Returns whether the tool caused the signal.
pub fn handle_fault(fault: &mut Fault) -> bool {
    if fault.signal == libc::SIGTRAP {
        let checker = STEP_GUARD.take().map(ManuallyDrop::into_inner);
        return checker.map(|mut checker| checker.watchpoints.end_step(&mut fault.context)).is_some();
    }
    // SAFETY: this thread holds the lock, and its interrupted code does not continue while the reference is in use.
    if let Some(checker) = unsafe { LOCKED_CHECKER.get().as_mut() } {
        checker.handle_crash(fault);
        return false;
    }
    let mut checker = lock_checker();
    let Checker { watchpoints, state, .. } = &mut *checker;
    if (fault.signal, fault.code) == (libc::SIGSEGV, SEGV_ACCERR) && watchpoints.has_protected(fault.address) {
        if watchpoints.handle_fault(state, fault) {
            STEP_GUARD.set(Some(ManuallyDrop::new(checker)));
        }
        return true;
    }
    let is_guard_fault =
        fault.signal == libc::SIGSEGV && arena::contains_address(fault.address) && checker.handle_guard_fault(fault);
    if !is_guard_fault {
        checker.handle_crash(fault);
    }
    is_guard_fault
}

/// It takes the guard, since the lock is released for a dry run.
fn begin_kernel(mut checker: CheckerGuard, device: usize, launch: &Launch) {
    let is_cpu = find_device(device).is_some_and(is_cpu);
    let can_intercept = is_cpu && !checker.uses_files(launch.image);
    let KernelInfo { name: kernel, location, is_selected } = checker.get_kernel_info(launch.kernel);
    let (state, construct, _) = checker.split_for_thread();
    redzones::poison_new_allocations(state);
    (construct.site.kernel, construct.device, construct.is_selected) = (kernel, device, is_selected);
    construct.site.location = location.unwrap_or(construct.site.location);
    // SAFETY: the image stays loaded while its kernel runs, and the reference is removed when that ends.
    construct.image = Some(unsafe { &*std::ptr::from_ref(launch.image) });
    construct.copies.clear();
    construct.reachable.clear();
    let site = construct.site;
    let is_admitted = state.budgets.comparisons.admit_site(site.get_id(), is_selected);
    state.shadows.epoch += u64::from(!is_admitted);
    if !is_admitted && !scope::has_selection() {
        return;
    }
    let start_time = Instant::now();
    let candidates = scan_reachable_memory(state, construct, launch, is_cpu, is_admitted);
    state.budgets.comparisons.charge_time(start_time.elapsed());

    let names = candidates.iter().map(|candidate| candidate.subject.name.as_ptr() as usize + 1);
    let names_hash = names.fold(0, usize::wrapping_add);
    if !candidates.is_empty()
        && can_intercept
        && !registry::requires_unified_memory()
        && state.budgets.kernel_dry_runs.admit_site((site.get_id(), names_hash), is_selected)
    {
        drop(checker);
        let (start_time, pointers) = (Instant::now(), candidates.iter().map(|candidate| candidate.pointer).collect());
        let Some(result) = kernel_dry_run::run_kernel(pointers).transpose() else { return };
        checker = lock_unwatched();
        let state = &mut checker.state;
        state.budgets.kernel_dry_runs.charge_time(start_time.elapsed());
        let report_failure =
            |cause| Entry::Incomplete(format!("host pointers are not checked, since fork failed: {cause}"));
        for (index, is_write) in
            result.map_err(|cause| state.report.append_unique_entry(report_failure(cause))).unwrap_or_default()
        {
            report_dereference(state, device, site, &candidates[index], is_write);
        }
    }
    let (state, construct, watchpoints) = checker.split_for_thread();
    watchpoints.begin_watch(state, construct, can_intercept);
}

fn finish_kernel(state: &mut State, construct: &mut Construct) {
    let start_time = Instant::now();
    construct.image = None;
    while let Some(key) = construct.reachable.pop() {
        // Most overruns begin at the edge, so the rest of a redzone is checked at exponentially growing intervals.
        let is_full_check = state.shadows.get(key).is_some_and(|shadow| shadow.launch_count.is_power_of_two());
        let max_size = if is_full_check { PAGE_SIZE } else { arena::MIN_REDZONE_SIZE };
        redzones::check_redzones(state, key, max_size, construct.site);
    }
    arena::close_guard_pages();
    state.budgets.comparisons.charge_time(start_time.elapsed());
}

fn end_construct(mut checker: CheckerGuard) {
    let (state, construct, _) = checker.split_for_thread();
    redzones::poison_new_allocations(state);
    state.hazards.expire_dropped_results(construct.id, 0..0);
    if let Some(size) = take_allocation_failure() {
        let cause = format!("some checks are missing, since {size} more bytes could not be allocated; see 'ulimit -v'");
        state.report.append_unique_entry(Entry::Incomplete(cause));
    }
    let hazards = state.hazards.as_slice();
    let is_exit = construct.kind == Some(ConstructKind::ExitData);
    let leaves_hazard = hazards.last().is_some_and(|hazard| is_exit || hazard.construct_id == construct.id);
    let (site, is_nowait) = (std::mem::take(&mut construct.site), std::mem::take(&mut construct.is_nowait));
    (construct.kind, construct.id, construct.image) = (None, 0, None);
    (construct.is_over_budget, construct.is_selected) = (false, false);
    construct.items.clear();
    construct.copies.clear();
    construct.downloads.clear();
    (checker.last_site, checker.resume_count) = (site, 0);
    if is_nowait {
        // The program continues on the thread that submitted the task, and not here.
        tasks::record_end();
    } else {
        continue_in_dry_run(checker, usize::MAX, leaves_hazard);
    }
}

/// Checks the host code to which this thread is about to return. `resume_point` identifies the call that is returning.
pub fn run_host_dry_run(resume_point: usize) {
    continue_in_dry_run(lock_checker(), resume_point, false);
}

/// If `is_priority`, the first execution is checked even when the budget is exhausted, as it may be at the end of a run.
fn continue_in_dry_run(mut checker: CheckerGuard, resume_point: usize, is_priority: bool) {
    /// Later calls after the same construct count as one site.
    const MAX_RESUME_COUNT: usize = 8;
    IS_IN_PROGRAM.set(true);
    checker.resume_count = (checker.resume_count + 1).min(MAX_RESUME_COUNT);
    let hazard_sites = checker.state.hazards.as_slice().iter().map(|hazard| hazard.subject.name.as_ptr() as usize + 1);
    let site =
        (checker.last_site.get_id(), checker.resume_count, resume_point, hazard_sites.fold(0, usize::wrapping_add));
    let is_selected = std::mem::take(&mut checker.state.has_used_selection);
    let is_forced =
        is_selected || (is_priority && checker.state.budgets.host_dry_runs.insert_site((site, is_priority)));
    if checker.has_used_device && checker.state.budgets.host_dry_runs.admit_site(site, is_forced) {
        drop(checker);
        checker = lock_unwatched();
        let (state, start_time) = (&mut checker.state, Instant::now());
        let watches = host_watch::select_watches(state);
        let forks = !watches.is_empty();
        if forks && let Err(cause) = host_dry_run::run_host_code(state, watches, scale_limit(1, is_selected).min(8)) {
            let cause = format!("host reads are not checked, since no restricted child process could start: {cause}");
            state.report.append_unique_entry(Entry::Incomplete(cause));
        }
        if child::is_child_process() {
            return;
        }
        // After a fork, the program's first write to each page faults again, which takes about as long.
        state.budgets.host_dry_runs.charge_time(start_time.elapsed() * if forks { 2 } else { 1 });
    }
    // Until the thread has waited for its task, the program cannot have used the task's other results.
    let is_task_pending = tasks::has_pending_flag();
    checker
        .state
        .hazards
        .remove_if(|hazard| hazard.is_transient && (!is_task_pending || tasks::is_pending_download(hazard)));
}

impl Checker {
    fn split_for_thread(&mut self) -> (&mut State, &mut Construct, &mut Watchpoints) {
        let create_construct = || {
            signals::install_alternate_stack();
            Construct::default()
        };
        let construct = self.constructs.entry(get_current_thread()).or_insert_with(create_construct);
        (&mut self.state, construct, &mut self.watchpoints)
    }

    fn apply_event(&mut self, device: usize, event: &Event) {
        if let Event::Begin { location, arguments, .. } = *event {
            self.last_construct_id += 1;
            let is_new = self.known_constructs.insert((location.get_address(), arguments));
            if is_new || self.last_construct_id.is_multiple_of(HANDLER_INSTALL_INTERVAL) {
                signals::install_crash_handlers();
            }
            if is_new {
                self.state.report.record_construct(location);
            }
        }
        let (id, has_other_threads) = (self.last_construct_id, self.constructs.len() > 1);
        let (state, construct, _) = self.split_for_thread();
        let is_timed = matches!(event, Event::Unmapping(_) | Event::Copy { .. } | Event::Copied);
        let start_time = (is_timed && !construct.is_over_budget).then(Instant::now);
        match *event {
            Event::Begin { kind, location, arguments, nowait } => {
                construct.is_over_budget =
                    !state.budgets.copies.admit_site((kind, location.get_address(), arguments), false);
                let site = SourceSite::new(state.report.get_corrected_location(location));
                (construct.kind, construct.site, construct.id) = (Some(kind), site, id);
                (construct.device, construct.is_nowait, construct.is_concurrent) =
                    (device, nowait, nowait || has_other_threads);
                if nowait {
                    tasks::record_begin();
                }
            }
            Event::Argument { name, base, begin, size, map_type } => {
                let (host, map_type) = (HostRange::new(begin, size as usize), MapType::from_bits_retain(map_type));
                allocations::add_list_item(
                    state,
                    construct,
                    ListItem { name, base, host, map_type, exceeded_allocation_end: None },
                );
            }
            Event::ImageLoaded { variables, .. } => {
                variables.iter().for_each(|&data| allocations::add_variable(state, device, data));
            }
            Event::ImageUnloading { variables, .. } => {
                variables.iter().for_each(|data| allocations::remove_shadow(state, (device, data.device.0)));
            }
            Event::Mapped(data) => allocations::add_mapping(state, construct, device, data),
            Event::Allocated { device: address, size } => allocations::add_allocation(state, device, address, size),
            Event::Associated(data) => allocations::add_association(state, device, data),
            Event::Unmapping(data) => allocations::remove_mapping(state, construct, (device, data.device.0)),
            Event::Freed { device: address } => allocations::remove_shadow(state, (device, address.0)),
            Event::Disassociated(data) => allocations::remove_shadow(state, (device, data.device.0)),
            Event::Attached { pointer, value } => copies::record_attachment(state, device, pointer, value),
            Event::Copy { direction, data, rows } => {
                copies::begin_copy(state, construct, device, direction, data, rows)
            }
            Event::Fill { device: address, size } => copies::record_fill(state, device, address, size),
            Event::Copied => copies::finish_copies(state, construct),
            Event::Finished => finish_kernel(state, construct),
            _ => {}
        }
        start_time.inspect(|start_time| state.budgets.copies.charge_time(start_time.elapsed()));
    }

    /// `name` is the kernel that this thread's construct is launching.
    fn get_kernel_info(&mut self, name: &str) -> KernelInfo {
        if let Some(&info) = self.kernels.get(name) {
            return info;
        }
        let (name, (state, construct, _)) = (&*String::leak(name.into()), self.split_for_thread());
        let location = state.report.find_kernel_location(name, construct.site.location);
        let patterns =
            match state.report.resolve_location(location.unwrap_or(construct.site.location), Default::default()) {
                Some(location) => scope::match_kernel(name, &location.file, &location.function, location.line),
                None => scope::match_kernel(name, "", "", 0),
            };
        patterns.iter().for_each(|&pattern| state.report.append_unique_entry(Entry::Matched(pattern.into())));
        signals::install_crash_handlers();
        *self.kernels.entry(name).or_insert(KernelInfo { name, location, is_selected: !patterns.is_empty() })
    }

    /// A system call fails on a watched page, and a dry run must not access files.
    fn uses_files(&mut self, image: &[u8]) -> bool {
        let imports_file_routine = || {
            let elf = ElfFile64::<Endianness>::parse(image).ok()?;
            let mut names =
                elf.dynamic_symbols().filter(|symbol| symbol.is_undefined()).flat_map(|symbol| symbol.name());
            Some(names.any(|name| FILE_ROUTINES.contains(&name.trim_end_matches("64"))))
        };
        *self.image_uses_files.entry(image.as_ptr() as usize).or_insert_with(|| imports_file_routine().unwrap_or(false))
    }

    /// Reports an access to a guard page while a kernel is running, and lets the access proceed.
    fn handle_guard_fault(&mut self, fault: &Fault) -> bool {
        let Some(shadow) = redzones::find_guarded_allocation(&self.state.shadows, fault.address) else { return false };
        let running = self.constructs.values().filter(|construct| construct.image.is_some());
        let Some(construct) = running.max_by_key(|construct| construct.id == shadow.last_kernel_id) else {
            return false;
        };
        // If a redzone is corrupt too, the overrun began there.
        let corruption = self.watchpoints.owner.is_none().then(|| redzones::find_redzone_corruption(shadow, PAGE_SIZE));
        let offset = corruption.flatten().unwrap_or(fault.address).wrapping_sub(shadow.device_address);
        let problem = Problem::Overrun { is_write: fault.context.is_write_fault() };
        self.state.report.defer_finding(problem, construct.site, shadow.get_subject(offset as isize));
        arena::open_guard_page(fault.address)
    }

    /// Runs in the signal handler, and changes the checker only in a child process, which writes the report.
    fn handle_crash(&mut self, fault: &Fault) {
        let (current_thread, address) = (get_current_thread(), HostRange::new(HostAddr(fault.address), 0));
        let get_priority = |(&thread, construct): (&libc::pthread_t, &Construct)| match () {
            _ if thread == current_thread && (construct.kind.is_some() || !construct.copies.is_empty()) => {
                Some((3, thread))
            }
            _ if construct.copies.iter().any(|(_, data)| data.host.contains(address)) => Some((2, thread)),
            _ => construct.image.map(|_| (1, thread)),
        };
        let Some((_, thread)) = self.constructs.iter().filter_map(get_priority).max() else { return };
        CRASHED_THREAD.store(thread, Relaxed);
        match child::clone_process() {
            Ok(0) => {
                child::initialize_child();
                self.watchpoints.end_watch(&mut self.state, false);
                self.state.report.flush_deferred_findings();
                crash::report_crash(&mut self.state, &self.constructs[&thread], fault, thread == current_thread);
                child::exit_child()
            }
            Ok(child) => _ = child::wait_for_child(child, CRASH_REPORT_TIMEOUT),
            Err(_) => {}
        }
    }

    /// The parent reports what happened before the fork.
    pub fn reset_in_forked_child(&mut self) {
        self.watchpoints.end_watch(&mut self.state, false);
        self.constructs.retain(|&thread, _| thread == get_current_thread());
        self.state.dirty_pages = Default::default();
        self.state.task_observer = None;
        self.state.report.reset_in_forked_child();
        self.state.shadows.last_inherited_id = self.last_construct_id;
    }
}
