//! Bounds the run time. Each costly check covers the first executions of a site, and later ones within a time share.

use super::scope;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const INITIAL_BUDGET: Duration = Duration::from_millis(20);
/// With thousands of sites, their first executions may take this long, plus half of the run time.
const FIRST_EXECUTIONS_BUDGET: Duration = Duration::from_secs(1);

static MPI_WAIT_NANOSECONDS: AtomicU64 = AtomicU64::new(0);

/// Time in MPI earns no budget. It includes the checks of other ranks, which would otherwise feed each other.
pub fn record_mpi_wait(duration: Duration) {
    MPI_WAIT_NANOSECONDS.fetch_add(duration.as_nanos() as u64, Relaxed);
}

fn get_run_time(start_time: Instant) -> Duration {
    start_time.elapsed().saturating_sub(Duration::from_nanos(MPI_WAIT_NANOSECONDS.load(Relaxed)))
}

/// Raises a limit on steps, pages or time for a thorough check.
pub fn scale_limit(default_limit: usize, is_selected: bool) -> usize {
    if is_selected || scope::includes_everything() { default_limit * 64 } else { default_limit }
}

pub struct Budget {
    /// The number of executions of each site that are checked outside the time share.
    first_count: u64,
    /// The check may take the run time divided by this.
    share_divisor: u32,
    /// Whether [`FIRST_EXECUTIONS_BUDGET`] applies.
    limits_first_executions: bool,
    execution_counts: FxHashMap<u64, u64>,
    start_time: Instant,
    /// Excludes the executions that are not charged to the share.
    charged_time: Duration,
    total_time: Duration,
    /// It stays set until a burst is affordable, since a change is detected only between two checked launches.
    is_exhausted: bool,
    is_charging: bool,
    skipped_count: u64,
}

impl Budget {
    fn new(first_count: u64, share_divisor: u32) -> Self {
        Self {
            first_count,
            share_divisor,
            limits_first_executions: false,
            execution_counts: FxHashMap::default(),
            start_time: Instant::now(),
            charged_time: Duration::ZERO,
            total_time: Duration::ZERO,
            is_exhausted: false,
            is_charging: false,
            skipped_count: 0,
        }
    }

    /// Returns whether this execution of `site` is to be checked. If `is_selected`, it is.
    pub fn admit_site(&mut self, site: impl Hash, is_selected: bool) -> bool {
        self.is_charging = false;
        if is_selected || scope::includes_everything() {
            return true;
        }
        let execution_count = self.execution_counts.entry(FxBuildHasher.hash_one(site)).or_default();
        *execution_count += 1;
        self.is_charging = *execution_count > 1;
        let can_afford_first = || self.total_time < FIRST_EXECUTIONS_BUDGET + get_run_time(self.start_time) / 2;
        if *execution_count <= self.first_count && (!self.limits_first_executions || can_afford_first()) {
            return true;
        }
        let share = get_run_time(self.start_time) / self.share_divisor;
        self.is_charging = true;
        // A rare site gets a larger share, so that frequent sites do not starve it.
        if self.limits_first_executions && execution_count.is_power_of_two() && self.charged_time < 2 * share {
            return true;
        }
        self.is_exhausted = self.charged_time > if self.is_exhausted { share } else { share + INITIAL_BUDGET };
        self.skipped_count += u64::from(self.is_exhausted);
        !self.is_exhausted
    }

    /// Returns whether `site` is new.
    pub fn insert_site(&mut self, site: impl Hash) -> bool {
        self.execution_counts.insert(FxBuildHasher.hash_one(site), 1).is_none()
    }

    pub fn charge_time(&mut self, duration: Duration) {
        self.total_time += duration;
        self.charged_time += if self.is_charging { duration } else { Duration::ZERO };
    }
}

pub struct Budgets {
    pub copies: Budget,
    pub comparisons: Budget,
    pub stale_watches: Budget,
    /// Unwritten bytes and redzones.
    pub unwritten_watches: Budget,
    pub kernel_dry_runs: Budget,
    pub host_dry_runs: Budget,
    /// Waiting for a target task to see what it downloads.
    pub task_waits: Budget,
    /// Including a large number of `declare target` variables in a host dry run.
    pub variable_scans: Budget,
}

/// No program uses all shares in full. If it used two thirds of its run time, that would be tripled.
impl Default for Budgets {
    fn default() -> Self {
        let make_limited =
            |first_count, divisor| Budget { limits_first_executions: true, ..Budget::new(first_count, divisor) };
        Self {
            copies: Budget::new(4, 6),
            comparisons: Budget::new(32, 5),
            stale_watches: Budget::new(4, 10),
            unwritten_watches: make_limited(2, 32),
            kernel_dry_runs: Budget::new(4, 16),
            host_dry_runs: make_limited(2, 16),
            task_waits: make_limited(2, 64),
            variable_scans: Budget::new(0, 64),
        }
    }
}

impl Budgets {
    pub fn count_skipped(&self) -> u64 {
        let Self { copies, comparisons, stale_watches, unwritten_watches, kernel_dry_runs, host_dry_runs, .. } = self;
        let budgets = [copies, comparisons, stale_watches, unwritten_watches, kernel_dry_runs, host_dry_runs];
        budgets.iter().map(|budget| budget.skipped_count).sum()
    }
}
