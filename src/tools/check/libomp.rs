//! The few routines of the host's OpenMP runtime that the host dry run needs.

use crate::os::loader::find_global_function;
use std::sync::LazyLock;

struct Routines {
    get_level: extern "C" fn() -> i32,
    get_num_threads: extern "C" fn() -> i32,
    set_max_active_levels: extern "C" fn(i32),
}

// SAFETY: the types are those of the routines.
static ROUTINES: LazyLock<Option<Routines>> = LazyLock::new(|| unsafe {
    Some(Routines {
        get_level: find_global_function(c"omp_get_level")?,
        get_num_threads: find_global_function(c"omp_get_num_threads")?,
        set_max_active_levels: find_global_function(c"omp_set_max_active_levels")?,
    })
});

/// Looks the routines up, which takes the loader's lock.
pub fn load_routines() {
    LazyLock::force(&ROUTINES);
}

/// Identifies the innermost parallel region of a thread, as far as a child process can leave it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct TeamState {
    pub level: i32,
    pub thread_count: i32,
}

pub fn get_team_state() -> TeamState {
    let get_state =
        |routines: &Routines| TeamState { level: (routines.get_level)(), thread_count: (routines.get_num_threads)() };
    ROUTINES.as_ref().map(get_state).unwrap_or_default()
}

impl TeamState {
    /// Whether this thread has not passed the barrier at the end of that region.
    pub fn is_current(self) -> bool {
        self.level == 0 || self == get_team_state()
    }
}

/// A child process lacks the worker threads, so its one thread has to run all iterations.
pub fn serialize_parallel_regions() {
    ROUTINES.as_ref().inspect(|routines| (routines.set_max_active_levels)(0));
}
