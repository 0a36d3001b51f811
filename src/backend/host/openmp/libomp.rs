//! The routines of libomp through which the CPU device runs kernels.

use crate::error::abort_with_error;
use crate::os::loader::{Library, find_global_function};
use once_cell::race::OnceBox;
use std::ffi::CStr;
use std::mem::ManuallyDrop;

/// A pointer or an integer that is only passed on.
pub type Word = usize;
pub type Getter = unsafe extern "C" fn() -> i32;
pub type Setter = unsafe extern "C" fn(i32);
/// Takes a source location, which may be null, and the calling thread's global ID.
pub type Directive = unsafe extern "C" fn(Word, i32);
pub type StartLoop = unsafe extern "C" fn(Word, i32, i32, Word, Word, Word, Word, Word, Word);

pub const STATIC_LOOP_ROUTINES: [&CStr; 4] = [
    c"__kmpc_for_static_init_4",
    c"__kmpc_for_static_init_4u",
    c"__kmpc_for_static_init_8",
    c"__kmpc_for_static_init_8u",
];

pub struct Libomp {
    /// Any `omp_*` routine by its index in the list that [`load_libomp`] was given, or 0 if this version lacks it.
    pub api_routines: Vec<usize>,
    global_thread_num: unsafe extern "C" fn(Word) -> i32,
    get_parent_task_id: unsafe extern "C" fn() -> u64,
    pub fork_call: usize,
    pub push_num_threads: unsafe extern "C" fn(Word, i32, i32),
    pub start_loop: [StartLoop; 4],
    pub begin_serialized_parallel: Directive,
    pub barrier: Directive,
    pub begin_taskgroup: Directive,
    pub end_taskgroup: Directive,
    /// With and without a barrier.
    pub begin_reduction: [unsafe extern "C" fn(Word, i32, i32, Word, Word, Word, Word) -> i32; 2],
    pub end_reduction: [unsafe extern "C" fn(Word, i32, Word); 2],
    pub count_threads: unsafe extern "C" fn(Word) -> i32,
    pub pause_resource: unsafe extern "C" fn(i32) -> i32,
    pub get_level: Getter,
    pub get_thread_num: Getter,
    pub get_num_threads: Getter,
    pub get_num_teams: Getter,
    pub get_num_procs: Getter,
    pub get_thread_limit: Getter,
    pub get_max_threads: Getter,
    pub set_num_threads: Setter,
    pub get_dynamic: Getter,
    pub set_dynamic: Setter,
    pub get_max_active_levels: Getter,
    pub set_max_active_levels: Setter,
    pub get_default_device: Getter,
    pub set_default_device: Setter,
    pub get_schedule: unsafe extern "C" fn(&mut i32, &mut i32),
    pub set_schedule: unsafe extern "C" fn(i32, i32),
    pub get_default_allocator: unsafe extern "C" fn() -> Word,
    pub set_default_allocator: unsafe extern "C" fn(Word),
}

static LIBOMP: OnceBox<Libomp> = OnceBox::new();

/// Looks the routines up, without starting libomp. It takes the loader's lock, which a kernel's threads must never wait
/// for: the thread that launched the kernel may hold it. `prepare` runs after the look-up.
pub fn load_libomp(api_names: impl Iterator<Item = &'static CStr>, prepare: fn(&Libomp)) {
    if LIBOMP.get().is_none()
        && let Some(libomp) = Libomp::resolve_routines(api_names)
    {
        prepare(LIBOMP.get_or_init(|| Box::new(libomp)));
    }
}

#[inline]
pub fn get_libomp() -> &'static Libomp {
    LIBOMP.get().unwrap_or_else(|| {
        abort_with_error(&error!("a CPU kernel calls OpenMP routines, and libomp 16 or later is not loaded"))
    })
}

/// libomp, even if it came with a library that was opened with `RTLD_LOCAL`, as Python opens its modules. The reference
/// is never closed, so libomp outlives that library.
pub fn open_libomp() -> Option<ManuallyDrop<Library>> {
    [c"libomp.so.5", c"libomp.so"].into_iter().find_map(Library::find_loaded).map(ManuallyDrop::new)
}

impl Libomp {
    fn resolve_routines(api_names: impl Iterator<Item = &'static CStr>) -> Option<Self> {
        let library = open_libomp();
        // SAFETY: the fields' types follow libomp's `kmp.h` and `omp.h`.
        unsafe {
            macro_rules! find {
                ($name:expr) => {
                    find_global_function($name).or_else(|| library.as_ref()?.find_function($name))
                };
            }
            let [int32, uint32, int64, uint64] = STATIC_LOOP_ROUTINES.map(|name| find!(name));
            Some(Self {
                api_routines: api_names.map(|name| find!(name).unwrap_or(0)).collect(),
                global_thread_num: find!(c"__kmpc_global_thread_num")?,
                get_parent_task_id: find!(c"__kmpc_get_parent_taskid")?,
                fork_call: find!(c"__kmpc_fork_call")?,
                push_num_threads: find!(c"__kmpc_push_num_threads")?,
                start_loop: [int32?, uint32?, int64?, uint64?],
                begin_serialized_parallel: find!(c"__kmpc_serialized_parallel")?,
                barrier: find!(c"__kmpc_barrier")?,
                begin_taskgroup: find!(c"__kmpc_taskgroup")?,
                end_taskgroup: find!(c"__kmpc_end_taskgroup")?,
                begin_reduction: [find!(c"__kmpc_reduce")?, find!(c"__kmpc_reduce_nowait")?],
                end_reduction: [find!(c"__kmpc_end_reduce")?, find!(c"__kmpc_end_reduce_nowait")?],
                count_threads: find!(c"__kmpc_global_num_threads")?,
                pause_resource: find!(c"__kmpc_pause_resource")?,
                get_level: find!(c"omp_get_level")?,
                get_thread_num: find!(c"omp_get_thread_num")?,
                get_num_threads: find!(c"omp_get_num_threads")?,
                get_num_teams: find!(c"omp_get_num_teams")?,
                get_num_procs: find!(c"omp_get_num_procs")?,
                get_thread_limit: find!(c"omp_get_thread_limit")?,
                get_max_threads: find!(c"omp_get_max_threads")?,
                set_num_threads: find!(c"omp_set_num_threads")?,
                get_dynamic: find!(c"omp_get_dynamic")?,
                set_dynamic: find!(c"omp_set_dynamic")?,
                get_max_active_levels: find!(c"omp_get_max_active_levels")?,
                set_max_active_levels: find!(c"omp_set_max_active_levels")?,
                get_default_device: find!(c"omp_get_default_device")?,
                set_default_device: find!(c"omp_set_default_device")?,
                get_schedule: find!(c"omp_get_schedule")?,
                set_schedule: find!(c"omp_set_schedule")?,
                get_default_allocator: find!(c"omp_get_default_allocator")?,
                set_default_allocator: find!(c"omp_set_default_allocator")?,
            })
        }
    }

    /// Whether the calling thread is an initial thread outside every construct. Only its task has no parent.
    #[inline]
    pub fn is_in_initial_task(&self) -> bool {
        // SAFETY: the getter has no preconditions.
        unsafe { (self.get_parent_task_id)() == 0 }
    }

    /// The calling thread's global ID. A thread that has none becomes a root: the initial thread of a new contention group.
    #[inline]
    pub fn get_thread_id(&self) -> i32 {
        // SAFETY: the location is optional.
        unsafe { (self.global_thread_num)(0) }
    }
}
