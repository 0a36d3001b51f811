//! OpenMP's internal control variables (ICVs), as far as a program can change them.

use super::libomp::Libomp;
use crate::config;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// The ICVs of a task's data environment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TaskIcvs {
    pub thread_count: i32,
    dynamic: i32,
    max_active_levels: i32,
    default_device: i32,
    /// The kind and the chunk size.
    schedule: (i32, i32),
    allocator: usize,
}

impl TaskIcvs {
    /// Those of the calling thread's current task.
    #[inline]
    pub fn read_current(libomp: &Libomp) -> Self {
        let mut schedule = (0, 0);
        // SAFETY: the getters have no preconditions.
        unsafe {
            (libomp.get_schedule)(&mut schedule.0, &mut schedule.1);
            Self {
                thread_count: (libomp.get_max_threads)(),
                dynamic: (libomp.get_dynamic)(),
                max_active_levels: (libomp.get_max_active_levels)(),
                default_device: (libomp.get_default_device)(),
                schedule,
                allocator: (libomp.get_default_allocator)(),
            }
        }
    }

    /// Assigns these values to the current task, whose values are `current`.
    #[inline]
    pub fn replace_current(&self, libomp: &Libomp, current: &Self) {
        if self == current {
            return;
        }
        // SAFETY: the getters returned these values, apart from a `thread_count` that was lowered to at least 1.
        unsafe {
            (libomp.set_num_threads)(self.thread_count);
            (libomp.set_dynamic)(self.dynamic);
            (libomp.set_max_active_levels)(self.max_active_levels);
            (libomp.set_default_device)(self.default_device);
            (libomp.set_default_allocator)(self.allocator);
            if self.schedule != current.schedule {
                (libomp.set_schedule)(self.schedule.0, self.schedule.1);
            }
        }
    }
}

/// The ICVs whose scope is a device. libomp has one copy of them, which is the host's. 0 stands for the initial value.
pub struct DeviceIcvs {
    team_count: AtomicI32,
    teams_thread_limit: AtomicI32,
}

impl DeviceIcvs {
    pub const fn new() -> Self {
        Self { team_count: AtomicI32::new(0), teams_thread_limit: AtomicI32::new(0) }
    }

    /// `nteams-var`, or 0 if it is unset.
    #[inline]
    pub fn get_team_count(&self) -> i32 {
        read_icv(&self.team_count, config::get_config().team_limit)
    }

    /// `teams-thread-limit-var`, or 0 if it is unset.
    #[inline]
    pub fn get_teams_thread_limit(&self) -> i32 {
        read_icv(&self.teams_thread_limit, config::get_config().thread_limit)
    }

    pub fn set_team_count(&self, count: i32) {
        write_icv(&self.team_count, count);
    }

    pub fn set_teams_thread_limit(&self, limit: i32) {
        write_icv(&self.teams_thread_limit, limit);
    }
}

#[inline]
fn read_icv(icv: &AtomicI32, initial_value: Option<u32>) -> i32 {
    match icv.load(Relaxed) {
        0 => initial_value.unwrap_or(0).try_into().unwrap_or(i32::MAX),
        value => value,
    }
}

/// Like libomp, this ignores a `value` that is not positive.
fn write_icv(icv: &AtomicI32, value: i32) {
    if value > 0 {
        icv.store(value, Relaxed);
    }
}
