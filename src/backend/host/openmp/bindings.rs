//! Chooses what each import of a device's copy of an image is bound to.
//!
//! libomp's `__kmpc_*` routines take the thread ID that the kernel got from `__kmpc_global_thread_num` or from a fork. So
//! only those and the `omp_*` routines can be a kernel's first call, and have to set its context up.

use super::constructs::{self, ForkArguments};
use super::frame::{self, Frame, enter_context, get_current_frame};
use super::icvs::DeviceIcvs;
use super::libomp::{self, STATIC_LOOP_ROUTINES, StartLoop, Word, get_libomp};
use super::{fortran, threads};
use crate::error::abort_with_error;
use crate::image::Import;
use std::ffi::CStr;

/// As many as LLVM's runtime offers, so that device numbers mean the same.
pub const DEVICE_COUNT: usize = 4;
pub static DEVICE_ICVS: [DeviceIcvs; DEVICE_COUNT] = [const { DeviceIcvs::new() }; _];

/// Prefixes of the `__kmpc_` routines that neither see nor change the host's tasks and loops.
const IN_PLACE_ROUTINES: [&str; 27] = [
    "global_thread_num",
    "fork_",
    "push_",
    "for_static_",
    "distribute_",
    "serialized_parallel",
    "end_serialized_parallel",
    "barrier",
    "reduce",
    "end_reduce",
    "critical",
    "end_critical",
    "single",
    "end_single",
    "master",
    "end_master",
    "masked",
    "end_masked",
    "flush",
    "atomic_",
    "alloc",
    "aligned_alloc",
    "free",
    "target_init",
    "target_deinit",
    "parallel_",
    "error",
];

/// An `omp_*` routine that depends on the calling thread's context.
struct ApiRoutine {
    name: &'static CStr,
    /// Its result at the start of any kernel, which needs no context.
    initial_result: Option<Word>,
    /// For images that run in place, and for isolated ones.
    replacements: [unsafe extern "C" fn(Word, Word, Word, Word) -> Word; 2],
}

macro_rules! list_api_routines {
    ($($index:literal $name:literal $(= $result:literal)?,)*) => {
        &[$(ApiRoutine {
            name: $name,
            initial_result: list_api_routines!(@result $($result)?),
            replacements: [forward_call::<$index, false>, forward_call::<$index, true>],
        }),*]
    };
    (@result) => { None };
    (@result $result:literal) => { Some($result) };
}

const API_ROUTINES: &[ApiRoutine] = list_api_routines![
    0 c"omp_get_thread_num" = 0, 1 c"omp_get_num_threads" = 1, 2 c"omp_unset_lock", 3 c"omp_unset_nest_lock",
    4 c"omp_get_level" = 0, 5 c"omp_get_active_level" = 0, 6 c"omp_in_parallel" = 0, 7 c"omp_in_final" = 0,
    8 c"omp_in_explicit_task" = 0, 9 c"omp_get_ancestor_thread_num", 10 c"omp_get_team_size",
    11 c"omp_get_max_threads", 12 c"omp_get_dynamic", 13 c"omp_set_dynamic", 14 c"omp_get_nested", 15 c"omp_set_nested",
    16 c"omp_get_max_active_levels", 17 c"omp_set_max_active_levels", 18 c"omp_get_schedule", 19 c"omp_set_schedule",
    20 c"omp_get_default_device", 21 c"omp_set_default_device", 22 c"omp_get_default_allocator",
    23 c"omp_set_default_allocator", 24 c"omp_get_proc_bind", 25 c"omp_get_place_num",
    26 c"omp_get_partition_num_places", 27 c"omp_get_partition_place_nums", 28 c"omp_alloc", 29 c"omp_calloc",
    30 c"omp_realloc", 31 c"omp_aligned_alloc", 32 c"omp_aligned_calloc", 33 c"omp_set_lock", 34 c"omp_test_lock",
    35 c"omp_set_nest_lock", 36 c"omp_test_nest_lock", 37 c"ompc_capture_affinity", 38 c"ompc_display_affinity",
];

/// # Safety
/// The arguments must begin with those of the routine at `INDEX` of [`API_ROUTINES`].
unsafe extern "C" fn forward_call<const INDEX: usize, const IS_ISOLATED: bool>(
    first: Word,
    second: Word,
    third: Word,
    fourth: Word,
) -> Word {
    match API_ROUTINES[INDEX].initial_result {
        Some(result) if get_current_frame().is_some_and(Frame::is_pending) => return result,
        Some(_) => {}
        None => _ = enter_context(IS_ISOLATED),
    }
    type Routine = unsafe extern "C" fn(Word, Word, Word, Word) -> Word;
    // SAFETY: each routine takes at most four integers or pointers, and returns at most one.
    unsafe {
        match std::mem::transmute::<usize, Option<Routine>>(get_libomp().api_routines[INDEX]) {
            Some(routine) => routine(first, second, third, fourth),
            None => abort_with_error(&error!("a CPU kernel calls {:?}, which libomp lacks", API_ROUTINES[INDEX].name)),
        }
    }
}

/// The replacements for one device's copy of an image.
pub struct Bindings {
    /// The image needs a spare root even outside every host construct.
    is_isolated: bool,
    uses_libomp: bool,
    device_index: usize,
}

impl Bindings {
    pub fn new(imports: &[Import], device_index: usize) -> Self {
        let has_prefix = |name: &[u8], prefixes: &[&str]| prefixes.iter().any(|text| name.starts_with(text.as_bytes()));
        let needs_isolation = |name: &[u8]| match name.strip_prefix(b"__kmpc_") {
            Some(name) => !has_prefix(name, &IN_PLACE_ROUTINES),
            None => {
                has_prefix(name, &["omp_set_", "omp_in_final", "omp_in_explicit_task"]) && !name.ends_with(b"_lock")
            }
        };
        let names = || imports.iter().map(|import| import.name);
        Self {
            is_isolated: names().any(needs_isolation),
            uses_libomp: names().any(|name| has_prefix(name, &["__kmpc_", "omp"])),
            device_index,
        }
    }

    /// Call this with no lock held, before any code of the image runs.
    pub fn load_libomp(&self) {
        if self.uses_libomp {
            libomp::load_libomp(API_ROUTINES.iter().map(|routine| routine.name), threads::install_hooks);
        }
    }

    /// The address of the function that the image is to call in place of the import `name`.
    pub fn find_replacement(&self, name: &[u8]) -> Option<usize> {
        let find = if self.is_isolated { find_for_device::<true> } else { find_for_device::<false> };
        // A Fortran routine without arguments is its C counterpart.
        let c_name = name.strip_suffix(b"_").filter(|name| {
            API_ROUTINES.iter().any(|routine| routine.initial_result.is_some() && routine.name.to_bytes() == *name)
        });
        find(c_name.unwrap_or(name), self.device_index).map(|routine| routine as usize)
    }
}

fn find_for_device<const IS_ISOLATED: bool>(name: &[u8], index: usize) -> Option<*const ()> {
    macro_rules! select_device {
        ($function:ident $(, $parameter:ident)*) => {{
            let functions: [_; DEVICE_COUNT] = [
                $function::<0 $(, $parameter)*> as *const (),
                $function::<1 $(, $parameter)*> as *const (),
                $function::<2 $(, $parameter)*> as *const (),
                $function::<3 $(, $parameter)*> as *const (),
            ];
            functions[index]
        }};
    }
    Some(match name {
        b"__kmpc_global_thread_num" => get_thread_id::<IS_ISOLATED> as _,
        b"__kmpc_fork_call" => fork_call::<IS_ISOLATED> as _,
        b"__kmpc_fork_teams" => select_device!(fork_teams, IS_ISOLATED),
        b"__kmpc_push_num_teams" => constructs::push_num_teams as _,
        b"__kmpc_push_num_teams_51" => push_team_range as _,
        b"__kmpc_push_num_threads" => constructs::push_num_threads as _,
        b"__kmpc_serialized_parallel" => constructs::begin_serialized_parallel as _,
        b"__kmpc_barrier" => constructs::wait_at_barrier::<IS_ISOLATED> as _,
        b"__kmpc_reduce" => constructs::begin_reduction::<0> as _,
        b"__kmpc_reduce_nowait" => constructs::begin_reduction::<1> as _,
        b"__kmpc_end_reduce" => constructs::end_reduction::<0> as _,
        b"__kmpc_end_reduce_nowait" => constructs::end_reduction::<1> as _,
        b"omp_get_team_num" | b"omp_get_team_num_" => get_team_number as _,
        b"omp_get_num_teams" | b"omp_get_num_teams_" => get_league_size as _,
        b"__kmpc_parallel_60" => fortran::run_parallel_region::<IS_ISOLATED> as _,
        b"omp_set_num_threads" => set_thread_count as _,
        b"omp_get_thread_limit" => get_thread_limit::<IS_ISOLATED> as _,
        b"omp_get_max_teams" => select_device!(get_team_count),
        b"omp_set_num_teams" => select_device!(set_team_count),
        b"omp_get_teams_thread_limit" => select_device!(get_teams_thread_limit),
        b"omp_set_teams_thread_limit" => select_device!(set_teams_thread_limit),
        _ => match STATIC_LOOP_ROUTINES.iter().position(|routine| routine.to_bytes() == name) {
            Some(width) => {
                use constructs::start_loop;
                let routines: [StartLoop; 4] = [start_loop::<0>, start_loop::<1>, start_loop::<2>, start_loop::<3>];
                routines[width] as _
            }
            None => {
                let routine = API_ROUTINES.iter().find(|routine| routine.name.to_bytes() == name)?;
                routine.replacements[usize::from(IS_ISOLATED)] as _
            }
        },
    })
}

extern "C" fn get_thread_id<const IS_ISOLATED: bool>(_location: Word) -> i32 {
    enter_context(IS_ISOLATED);
    get_libomp().get_thread_id()
}

/// # Safety
/// `body` must be an outlined parallel region that takes the `count` words in `rest`.
unsafe extern "C" fn fork_call<const IS_ISOLATED: bool>(location: Word, count: i32, body: Word, mut rest: ...) {
    let mut arguments = ForkArguments::from([location, count as Word, body]);
    // SAFETY: `rest` has `count` words, which `body` takes.
    unsafe {
        arguments.extend((0..count).map(|_| rest.next_arg::<Word>()));
        constructs::fork_parallel(&arguments, IS_ISOLATED);
    }
}

/// # Safety
/// `body` must be an outlined teams region that takes the `count` words in `rest`.
unsafe extern "C" fn fork_teams<const DEVICE: usize, const IS_ISOLATED: bool>(
    location: Word,
    count: i32,
    body: Word,
    mut rest: ...
) {
    let mut arguments = ForkArguments::from([location, count as Word, body]);
    // SAFETY: `rest` has `count` words, which `body` takes.
    unsafe {
        arguments.extend((0..count).map(|_| rest.next_arg::<Word>()));
        constructs::fork_teams(&mut arguments, &DEVICE_ICVS[DEVICE], IS_ISOLATED);
    }
}

/// A count that exceeds the device's limit is lowered anyway, so the upper bound serves.
extern "C" fn push_team_range(location: Word, thread_id: i32, _lower: i32, upper: i32, thread_limit: i32) {
    constructs::push_num_teams(location, thread_id, upper, thread_limit);
}

extern "C" fn set_thread_count(count: i32) {
    enter_context(true);
    // SAFETY: the setter accepts any count.
    unsafe { (get_libomp().set_num_threads)(count.min(frame::get_thread_limit())) }
}

extern "C" fn get_thread_limit<const IS_ISOLATED: bool>() -> i32 {
    enter_context(IS_ISOLATED);
    // SAFETY: the getter has no preconditions.
    unsafe { (get_libomp().get_thread_limit)() }.min(frame::get_thread_limit())
}

extern "C" fn get_team_number() -> i32 {
    frame::get_current_team().number
}

extern "C" fn get_league_size() -> i32 {
    frame::get_current_team().count
}

extern "C" fn get_team_count<const DEVICE: usize>() -> i32 {
    DEVICE_ICVS[DEVICE].get_team_count()
}

extern "C" fn set_team_count<const DEVICE: usize>(count: i32) {
    DEVICE_ICVS[DEVICE].set_team_count(count);
}

extern "C" fn get_teams_thread_limit<const DEVICE: usize>() -> i32 {
    DEVICE_ICVS[DEVICE].get_teams_thread_limit()
}

extern "C" fn set_teams_thread_limit<const DEVICE: usize>(limit: i32) {
    DEVICE_ICVS[DEVICE].set_teams_thread_limit(limit);
}
