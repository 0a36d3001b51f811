//! The OpenMP context of the kernel that a thread is running.
//!
//! A launch only notes that a kernel has begun. The kernel's first call to libomp sets the context up, in one of two ways:
//!
//! - **In place**, on a thread of the program that is outside every host `parallel` and `teams` construct. Only its ICVs
//!   are exchanged, and kernels share their worker threads with the host's parallel regions.
//! - **On a spare root** everywhere else, and for an *isolated* image: one whose routines could reach the host's tasks or
//!   loops. If only the image is the reason, its outermost parallel regions still fork in place.

use super::icvs::TaskIcvs;
use super::libomp::{Libomp, get_libomp};
use super::roots::{self, Defaults, RootGuard};
use crate::error::{Result, abort_with_error};
use crate::os::sync::SpinMutex;
use crate::os::thread::is_background_thread;
use std::cell::{Cell, OnceCell};

/// What the threads of one team have in common.
#[derive(Clone, Copy)]
pub struct Team {
    pub number: i32,
    pub count: i32,
    /// The limit of the region's `thread_limit` clauses.
    pub thread_limit: i32,
    /// The team's share of the cores, which bounds its outermost parallel regions.
    pub core_share: i32,
}

impl Team {
    /// Outside any `teams` construct, with no limit.
    pub const INITIAL: Self = Self { number: 0, count: 1, thread_limit: i32::MAX, core_share: i32::MAX };
}

/// What a team's initial thread needs of a league of several teams.
#[derive(Clone, Copy)]
pub struct LeagueMembership {
    /// The thread's ID in the parallel region that has one thread for each team.
    pub thread_id: i32,
    pub reduction_lock: *const SpinMutex<()>,
}

pub struct Frame {
    pub team: Cell<Team>,
    pub league: Option<LeagueMembership>,
    /// The clauses of the next `teams` construct: `num_teams` and `thread_limit`, or 0 for one that is absent.
    pub teams_clauses: Cell<(i32, i32)>,
    /// False on the other threads of a team, whose context is libomp's.
    is_initial_thread: bool,
    context: OnceCell<Context>,
}

pub struct Context {
    pub defaults: &'static Defaults,
    /// The size of the launching thread's host team, whose threads may each launch a kernel.
    pub host_team_size: i32,
    /// The ICVs before the kernel, and those with which it started.
    outer_icvs: TaskIcvs,
    initial_icvs: TaskIcvs,
    is_isolated: bool,
    /// Whether a parallel region of the thread's own would be an outermost one.
    can_fork_in_place: bool,
    root: Option<RootGuard>,
}

thread_local!(static CURRENT_FRAME: Cell<*const Frame> = const { Cell::new(std::ptr::null()) });

/// Calls `kernel` as the initial task of a device.
#[inline(always)]
pub fn run_as_initial_task<T>(thread_limit: u32, kernel: impl FnOnce() -> T) -> T {
    run_in_frame(
        Team { thread_limit: thread_limit.try_into().unwrap_or(i32::MAX), ..Team::INITIAL },
        None,
        true,
        kernel,
    )
}

/// Calls `body` as the initial task of `team`.
pub fn run_as_team_leader(team: Team, league: LeagueMembership, body: impl FnOnce()) {
    run_in_frame(team, Some(league), true, body)
}

/// Calls `body` on a thread of a parallel region in `team`.
pub fn run_as_team_member(team: Team, body: impl FnOnce()) {
    if get_current_frame().is_some() { body() } else { run_in_frame(team, None, false, body) }
}

#[inline(always)]
fn run_in_frame<T>(
    team: Team,
    league: Option<LeagueMembership>,
    is_initial_thread: bool,
    body: impl FnOnce() -> T,
) -> T {
    let (team, teams_clauses) = (Cell::new(team), Cell::default());
    let frame = Frame { team, league, teams_clauses, is_initial_thread, context: OnceCell::new() };
    // SAFETY: a thread-local without a destructor lasts as long as its thread.
    let current = unsafe { &*CURRENT_FRAME.with(std::ptr::from_ref) };
    let outer = current.replace(&frame);
    let result = body();
    if let Some(context) = frame.context.get() {
        context.finish_kernel();
    }
    current.set(outer);
    result
}

/// The frame must not be used after the routine that the kernel called has returned.
#[inline]
pub fn get_current_frame<'a>() -> Option<&'a Frame> {
    // SAFETY: the pointer is null or that of a frame further up this thread's stack.
    unsafe { CURRENT_FRAME.get().as_ref() }
}

/// Sets the kernel's context up unless that is done, and returns it on the kernel's initial thread.
#[inline]
pub fn enter_context<'a>(is_isolated: bool) -> Option<(&'a Frame, &'a Context)> {
    let frame = get_current_frame().filter(|frame| frame.is_initial_thread)?;
    let create =
        || Context::new(frame.team.get().thread_limit, is_isolated).unwrap_or_else(|error| abort_with_error(&error));
    Some((frame, frame.context.get_or_init(create)))
}

#[inline]
pub fn get_current_team() -> Team {
    get_current_frame().map_or(Team::INITIAL, |frame| frame.team.get())
}

/// The most threads in a parallel region of the current team.
pub fn get_thread_limit() -> i32 {
    let defaults = roots::get_defaults(get_libomp()).unwrap_or_else(|error| abort_with_error(&error));
    defaults.thread_limit.min(get_current_team().thread_limit)
}

impl Frame {
    /// Whether the kernel has yet to call libomp.
    #[inline]
    pub fn is_pending(&self) -> bool {
        self.is_initial_thread && self.context.get().is_none()
    }

    /// Whether this is a team's initial thread, outside any parallel region.
    #[inline]
    pub fn is_sequential(&self, libomp: &Libomp) -> bool {
        // SAFETY: the getter has no preconditions.
        self.is_initial_thread && unsafe { (libomp.get_level)() } == 0
    }
}

impl Context {
    #[inline(never)]
    fn new(thread_limit: i32, is_isolated: bool) -> Result<Self> {
        let libomp = get_libomp();
        // This registers the thread, so that an OMPT tool has seen it begin.
        let host_id = libomp.get_thread_id();
        let defaults = roots::get_defaults(libomp)?;
        // SAFETY: the getters have no preconditions.
        let is_in_sequential_task = || unsafe {
            [libomp.get_level, libomp.get_num_teams, libomp.get_num_threads, libomp.get_thread_limit].map(|get| get())
                == [0, 1, 1, defaults.root_thread_limit]
        };
        let can_fork_in_place = !is_background_thread() && (libomp.is_in_initial_task() || is_in_sequential_task());
        // SAFETY: the getter has no preconditions.
        let host_team_size = if can_fork_in_place { 1 } else { unsafe { (libomp.get_num_threads)() } };
        let runs_in_place = can_fork_in_place && !is_isolated;
        let root = (!runs_in_place).then(|| RootGuard::switch_to_spare_root(libomp, defaults, host_id)).transpose()?;
        let outer_icvs = if runs_in_place { TaskIcvs::read_current(libomp) } else { defaults.icvs };
        let mut initial_icvs = defaults.icvs;
        initial_icvs.thread_count = initial_icvs.thread_count.min(thread_limit);
        initial_icvs.replace_current(libomp, &outer_icvs);
        if is_isolated {
            // SAFETY: the ID is the calling thread's, and `finish_kernel` ends the group.
            unsafe { (libomp.begin_taskgroup)(0, libomp.get_thread_id()) };
        }
        Ok(Self { defaults, host_team_size, outer_icvs, initial_icvs, is_isolated, can_fork_in_place, root })
    }

    /// Calls `fork`, which runs an outermost parallel region, on the host's worker threads if they are free. Two pools
    /// would spin against each other in a program that alternates between the host and the device.
    #[inline]
    pub fn share_host_threads(&self, fork: impl FnOnce()) {
        let Some(root) = self.root.as_ref().filter(|_| self.can_fork_in_place) else { return fork() };
        let libomp = get_libomp();
        let kernel_icvs = TaskIcvs::read_current(libomp);
        root.run_as_host_thread(|| {
            let host_icvs = TaskIcvs::read_current(libomp);
            kernel_icvs.replace_current(libomp, &host_icvs);
            fork();
            host_icvs.replace_current(libomp, &kernel_icvs);
        });
    }

    /// Waits for the kernel's tasks and restores the ICVs. Only an isolated image can create tasks or set ICVs.
    #[inline(never)]
    fn finish_kernel(&self) {
        let libomp = get_libomp();
        if self.is_isolated {
            // SAFETY: `new` began the group on this thread.
            unsafe { (libomp.end_taskgroup)(0, libomp.get_thread_id()) };
        }
        let final_icvs = if self.is_isolated { TaskIcvs::read_current(libomp) } else { self.initial_icvs };
        self.outer_icvs.replace_current(libomp, &final_icvs);
    }
}
