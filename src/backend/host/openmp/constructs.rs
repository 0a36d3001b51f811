//! What a kernel calls in place of libomp's routines for `teams`, `parallel`, `distribute`, barriers and reductions.
//!
//! libomp's leagues are not used: they take microseconds to fork, and crash or lose work when a team creates tasks. A
//! single team simply runs on the kernel's thread. Several teams are the threads of a parallel region, each of which
//! becomes an initial thread on a spare root.

use super::frame::{self, LeagueMembership, Team, enter_context, get_current_frame};
use super::icvs::DeviceIcvs;
use super::libomp::{Word, get_libomp};
use crate::error::{Result, abort_with_error};
use crate::os::sync::SpinMutex;
use crate::os::x86_64::call::call_with_words;
use smallvec::SmallVec;
use std::cell::Cell;

// From libomp's `sched_type`.
const STATIC_CHUNKED: i32 = 33;
const STATIC: i32 = 34;
const DISTRIBUTE_CHUNKED: i32 = 91;
const DISTRIBUTE: i32 = 92;
const SCHEDULE_MODIFIERS: i32 = 3 << 29;

/// The arguments of `__kmpc_fork_call` or `__kmpc_fork_teams`: a location, a count, an outlined body, and `count` words
/// for that body.
pub type ForkArguments = SmallVec<Word, 24>;

thread_local! {
    /// The `num_threads` clause of the next parallel region, or 0. If that region is serialized, older versions of libomp
    /// would apply the clause to the one after it.
    static REQUESTED_THREAD_COUNT: Cell<i32> = const { Cell::new(0) };
/// The teams, and the most threads in team 0, that this thread's kernels have forked.
static FORKED_SIZES: Cell<[u32; 2]> = const { Cell::new([1; 2]) };
}

/// Call this before a launch, and [`get_forked_sizes`] after it, to learn the sizes at which a region ran.
pub fn reset_forked_sizes() {
    FORKED_SIZES.set([1; 2]);
}

pub fn get_forked_sizes() -> [u32; 2] {
    FORKED_SIZES.get()
}

fn abort_on_error(result: Result<()>) {
    result.unwrap_or_else(|error| abort_with_error(&error));
}

/// Calls the outlined body of `arguments` on this thread, and overwrites `arguments`.
///
/// # Safety
/// `arguments` must be valid fork arguments, and `thread_ids` must be this thread's global ID and its thread number.
#[inline]
unsafe fn call_body(arguments: &mut [Word], mut thread_ids: [i32; 2]) {
    let body = arguments[2];
    (arguments[1], arguments[2]) = (&raw mut thread_ids[0] as Word, &raw mut thread_ids[1] as Word);
    // SAFETY: the body takes pointers to the two IDs, and then its words.
    abort_on_error(unsafe { call_with_words(body, &arguments[1..]) });
}

/// Calls `job` on each thread of a new parallel region, with the thread's global ID and its thread number.
fn run_in_parallel_region(location: Word, job: &dyn Fn([i32; 2])) {
    extern "C" fn run_job(global_id: &i32, thread_number: &i32, job: &&dyn Fn([i32; 2])) {
        job([*global_id, *thread_number]);
    }
    let arguments = [location, 1, run_job as *const () as Word, &raw const job as Word];
    // SAFETY: `run_job` takes the one word, and `job` lasts until the threads have joined.
    abort_on_error(unsafe { call_with_words(get_libomp().fork_call, &arguments) });
}

/// # Safety
/// `arguments` must be valid for `__kmpc_fork_call`.
#[inline]
pub unsafe fn fork_parallel(arguments: &[Word], is_isolated: bool) {
    let (libomp, requested_count) = (get_libomp(), REQUESTED_THREAD_COUNT.take());
    let outermost = enter_context(is_isolated).filter(|(frame, _)| frame.is_sequential(libomp));
    let team = frame::get_current_team();
    // SAFETY: the getter has no preconditions.
    let default_count = unsafe { (libomp.get_max_threads)() };
    // libomp would try to start as many threads as were meant for a GPU, and abort.
    let count = if requested_count > 0 { requested_count.min(frame::get_thread_limit()) } else { default_count };
    let count = count.min(if outermost.is_some() { team.core_share } else { team.thread_limit });
    if outermost.is_some() {
        FORKED_SIZES.update(|[teams, threads]| [teams, threads.max(count as u32)]);
    }
    // SAFETY: `arguments` are valid for the routine, and the ID is this thread's.
    let fork = || unsafe {
        if count != default_count {
            (libomp.push_num_threads)(arguments[0], libomp.get_thread_id(), count);
        }
        if count == 1 || (team.count == 1 && team.thread_limit == i32::MAX) {
            return abort_on_error(call_with_words(libomp.fork_call, arguments));
        }
        run_in_parallel_region(arguments[0], &|thread_ids| {
            frame::run_as_team_member(team, || call_body(&mut ForkArguments::from(arguments), thread_ids))
        });
    };
    match outermost {
        Some((_, context)) if count > 1 => context.share_host_threads(fork),
        _ => fork(),
    }
}

/// # Safety
/// `arguments` must be valid for `__kmpc_fork_teams`.
#[inline]
pub unsafe fn fork_teams(arguments: &mut [Word], icvs: &DeviceIcvs, is_isolated: bool) {
    let libomp = get_libomp();
    let Some((frame, context)) = enter_context(is_isolated) else {
        abort_with_error(&error!("a teams construct in a CPU kernel is not directly inside its target construct"));
    };
    let (outer_team, defaults, (team_count, thread_limit)) =
        (frame.team.get(), context.defaults, frame.teams_clauses.take());
    let team_count = if team_count > 0 { team_count } else { icvs.get_team_count() };
    let team_count = team_count.clamp(1, defaults.league_thread_limit.min(defaults.thread_limit));
    let thread_limit = if thread_limit > 0 { thread_limit } else { icvs.get_teams_thread_limit() };
    let core_count = defaults.processor_count / context.host_team_size;
    let (thread_limit, core_share) =
        if thread_limit > 0 { (thread_limit, thread_limit) } else { (i32::MAX, core_count / team_count) };
    let thread_limit = thread_limit.min(outer_team.thread_limit);
    let core_share = core_share.min(defaults.league_thread_limit / team_count).min(defaults.icvs.thread_count);
    let team = Team { number: 0, count: team_count, thread_limit, core_share: core_share.clamp(1, thread_limit) };
    if team_count > 1 {
        // SAFETY: `arguments` are valid fork arguments.
        return context.share_host_threads(|| unsafe { fork_league(arguments, team, is_isolated) });
    }
    frame.team.set(team);
    // SAFETY: `arguments` are valid fork arguments, and this is thread 0.
    unsafe { call_body(arguments, [libomp.get_thread_id(), 0]) };
    frame.team.set(outer_team);
}

/// # Safety
/// `arguments` must be valid fork arguments.
#[inline(never)]
unsafe fn fork_league(arguments: &[Word], team: Team, is_isolated: bool) {
    let (libomp, reduction_lock) = (get_libomp(), SpinMutex::new(()));
    // SAFETY: the ID is this thread's.
    unsafe { (libomp.push_num_threads)(arguments[0], libomp.get_thread_id(), team.count) };
    run_in_parallel_region(arguments[0], &|[thread_id, number]| {
        // libomp may have granted fewer threads.
        // SAFETY: the getter has no preconditions.
        let team = Team { number, count: unsafe { (libomp.get_num_threads)() }, ..team };
        FORKED_SIZES.update(|[_, threads]| [team.count as u32, threads]);
        frame::run_as_team_leader(team, LeagueMembership { thread_id, reduction_lock: &reduction_lock }, || {
            enter_context(is_isolated);
            // SAFETY: `arguments` are valid fork arguments, and this is now thread 0.
            unsafe { call_body(&mut ForkArguments::from(arguments), [libomp.get_thread_id(), 0]) }
        });
    });
}

pub extern "C" fn push_num_teams(_location: Word, _thread_id: i32, team_count: i32, thread_limit: i32) {
    if let Some(frame) = get_current_frame() {
        frame.teams_clauses.set((team_count, thread_limit));
    }
}

pub extern "C" fn push_num_threads(_location: Word, _thread_id: i32, thread_count: i32) {
    REQUESTED_THREAD_COUNT.set(thread_count);
}

/// # Safety
/// `thread_id` must be the calling thread's global ID.
pub unsafe extern "C" fn begin_serialized_parallel(location: Word, thread_id: i32) {
    REQUESTED_THREAD_COUNT.set(0);
    // SAFETY: `thread_id` is this thread's.
    unsafe { (get_libomp().begin_serialized_parallel)(location, thread_id) }
}

/// `distribute` is a worksharing loop of the parallel region that holds the teams, or of one thread.
///
/// # Safety
/// The arguments must be valid for the routine at index `WIDTH` of `STATIC_LOOP_ROUTINES`.
pub unsafe extern "C" fn start_loop<const WIDTH: usize>(
    location: Word,
    thread_id: i32,
    schedule: i32,
    is_last: Word,
    lower: Word,
    upper: Word,
    stride: Word,
    step: Word,
    chunk: Word,
) {
    let get_league = || get_current_frame().and_then(|frame| frame.league);
    let (thread_id, schedule) = match schedule & !SCHEDULE_MODIFIERS {
        DISTRIBUTE => (get_league().map_or(thread_id, |league| league.thread_id), STATIC),
        DISTRIBUTE_CHUNKED => get_league().map_or((thread_id, STATIC), |league| (league.thread_id, STATIC_CHUNKED)),
        _ => (thread_id, schedule),
    };
    // SAFETY: both IDs are this thread's, and the other arguments are valid under any static schedule.
    unsafe { get_libomp().start_loop[WIDTH](location, thread_id, schedule, is_last, lower, upper, stride, step, chunk) }
}

/// The frame, on a team's initial thread outside any parallel region.
#[inline]
fn get_sequential_frame<'a>() -> Option<&'a frame::Frame> {
    get_current_frame().filter(|frame| frame.is_sequential(get_libomp()))
}

/// Outside a parallel region of an image that runs in place, libomp's barrier would wait for the host's tasks.
///
/// # Safety
/// `thread_id` must be the calling thread's global ID.
pub unsafe extern "C" fn wait_at_barrier<const IS_ISOLATED: bool>(location: Word, thread_id: i32) {
    if IS_ISOLATED || get_sequential_frame().is_none() {
        // SAFETY: `thread_id` is this thread's.
        unsafe { (get_libomp().barrier)(location, thread_id) }
    }
}

/// Teams combine their results one at a time.
///
/// # Safety
/// The arguments must be valid for `__kmpc_reduce`, or with a `VARIANT` of 1 for `__kmpc_reduce_nowait`.
pub unsafe extern "C" fn begin_reduction<const VARIANT: usize>(
    location: Word,
    thread_id: i32,
    count: i32,
    size: Word,
    data: Word,
    combiner: Word,
    lock: Word,
) -> i32 {
    const COMBINE_ON_THIS_THREAD: i32 = 1;
    let Some(frame) = get_sequential_frame() else {
        // SAFETY: the arguments are valid for the routine.
        return unsafe {
            get_libomp().begin_reduction[VARIANT](location, thread_id, count, size, data, combiner, lock)
        };
    };
    // SAFETY: the lock outlives the league's teams.
    std::mem::forget(frame.league.map(|league| unsafe { &*league.reduction_lock }.lock()));
    COMBINE_ON_THIS_THREAD
}

/// # Safety
/// `thread_id` and `lock` must be those of the matching [`begin_reduction`].
pub unsafe extern "C" fn end_reduction<const VARIANT: usize>(location: Word, thread_id: i32, lock: Word) {
    // SAFETY: `begin_reduction` either called libomp with `thread_id` and `lock`, or took the league's lock.
    unsafe {
        match get_sequential_frame() {
            None => get_libomp().end_reduction[VARIANT](location, thread_id, lock),
            Some(frame) => frame.league.iter().for_each(|league| (*league.reduction_lock).force_unlock(())),
        }
    }
}
