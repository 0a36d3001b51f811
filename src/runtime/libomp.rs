//! The host OpenMP runtime, found at run time: C harnesses and kernel-language programs have none.

use crate::abi::{Dependence, Ident};
pub use crate::backend::host::openmp::open_libomp;
use crate::config;
use crate::os::loader::{Library, find_global_function};
use once_cell::race::OnceBox;
use std::ffi::{CStr, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};

/// libomp's `kmp_task_t`. The compiler's private variables follow it.
#[repr(C)]
pub struct Task {
    pub shareds: *mut c_void,
    pub entry: TaskEntry,
    pub part_id: i32,
    /// Initialized only if the task's flags say that it has one.
    pub destructor: Option<TaskEntry>,
    pub priority: usize,
}

pub type TaskEntry = unsafe extern "C" fn(i32, *mut Task) -> i32;
type Location = *const Ident;
type Dependences = *mut Dependence;

/// The routines, with the types of libomp's `kmp.h`. An `i32` after a location is the thread's ID.
pub struct Libomp {
    pub default_device: unsafe extern "C" fn() -> i32,
    pub set_default_device: unsafe extern "C" fn(i32),
    get_team_size: unsafe extern "C" fn() -> i32,
    get_ancestor_team_size: unsafe extern "C" fn(i32) -> i32,
    pub get_level: unsafe extern "C" fn() -> i32,
    pub get_team_count: unsafe extern "C" fn() -> i32,
    pub is_in_explicit_task: Option<unsafe extern "C" fn() -> i32>,
    get_parent_task_id: unsafe extern "C" fn() -> u64,
    pub is_in_final: unsafe extern "C" fn() -> i32,
    count_threads: unsafe extern "C" fn(Location) -> i32,
    register_thread: unsafe extern "C" fn(Location) -> i32,
    pub allocate_task: unsafe extern "C" fn(Location, i32, i32, usize, usize, TaskEntry) -> *mut Task,
    pub allocate_target_task: unsafe extern "C" fn(Location, i32, i32, usize, usize, TaskEntry, i64) -> *mut Task,
    pub submit_task: unsafe extern "C" fn(Location, i32, *mut Task) -> i32,
    pub submit_with_dependences:
        unsafe extern "C" fn(Location, i32, *mut Task, i32, Dependences, i32, Dependences) -> i32,
    pub allow_completion_event: unsafe extern "C" fn(Location, i32, *mut Task) -> *mut c_void,
    pub fulfill_event: unsafe extern "C" fn(*mut c_void),
    pub yield_task: unsafe extern "C" fn(Location, i32, i32) -> i32,
    pub wait_for_children: unsafe extern "C" fn(Location, i32) -> i32,
    pub begin_undeferred_task: unsafe extern "C" fn(Location, i32, *mut Task),
    pub end_undeferred_task: unsafe extern "C" fn(Location, i32, *mut Task),
    wait_dependences: unsafe extern "C" fn(Location, i32, i32, Dependences, i32, Dependences),
    pub get_async_handle: Option<unsafe extern "C" fn(i32) -> *mut *mut c_void>,
    /// Before version 19, a nested parallel region makes a team of one forget its detached tasks.
    pub keeps_serial_tasks: bool,
}

static LIBOMP: OnceBox<Libomp> = OnceBox::new();

/// Called at each registration, since libomp may arrive with a library that is opened later.
pub fn find_libomp() {
    if LIBOMP.get().is_none()
        && let Some(libomp) = Libomp::resolve_routines(&SymbolResolver(open_libomp()))
    {
        let _ = LIBOMP.set(Box::new(libomp));
    }
}

#[inline]
pub fn get_libomp() -> Option<&'static Libomp> {
    LIBOMP.get()
}

/// For the code that only a call from the program to libomp leads to.
#[inline]
pub fn require_libomp() -> &'static Libomp {
    get_libomp().expect("found before any import was rebound")
}

/// # Safety
/// `F` must be the pointer type of each routine in `names`.
pub unsafe fn find_routines<F: Copy>(names: impl Iterator<Item = &'static CStr>) -> Vec<Option<F>> {
    let resolver = SymbolResolver(open_libomp());
    // SAFETY: `F` is each routine's type.
    names.map(|name| unsafe { resolver.find_function(name) }).collect()
}

/// libomp, if the program has started it. Starting it only for a query would cost 2 ms and 3 MiB.
#[inline]
pub fn get_running_libomp() -> Option<&'static Libomp> {
    // SAFETY: this routine only reads a counter, and its location is optional.
    get_libomp().filter(|libomp| unsafe { (libomp.count_threads)(null()) } > 0)
}

/// Until libomp runs, nothing can have changed the default device.
#[inline]
pub fn get_default_device() -> i32 {
    // SAFETY: the routine takes nothing.
    get_running_libomp()
        .map_or_else(|| config::get_config().default_device, |libomp| unsafe { (libomp.default_device)() })
}

/// Finds libomp's routines as the program's own code would.
struct SymbolResolver(Option<ManuallyDrop<Library>>);

impl SymbolResolver {
    /// # Safety
    /// `F` must be the pointer type of the routine `name`.
    unsafe fn find_function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: `F` is the routine's type, and libomp is never closed.
        unsafe { find_global_function(name).or_else(|| self.0.as_ref()?.find_function(name)) }
    }
}

impl Libomp {
    fn resolve_routines(library: &SymbolResolver) -> Option<Self> {
        // SAFETY: each field has its routine's type.
        unsafe {
            Some(Self {
                register_thread: library.find_function(c"__kmpc_global_thread_num")?,
                count_threads: library.find_function(c"__kmpc_global_num_threads")?,
                default_device: library.find_function(c"omp_get_default_device")?,
                set_default_device: library.find_function(c"omp_set_default_device")?,
                get_team_size: library.find_function(c"omp_get_num_threads")?,
                get_ancestor_team_size: library.find_function(c"omp_get_team_size")?,
                get_level: library.find_function(c"omp_get_level")?,
                get_team_count: library.find_function(c"omp_get_num_teams")?,
                is_in_explicit_task: library.find_function(c"omp_in_explicit_task"),
                get_parent_task_id: library.find_function(c"__kmpc_get_parent_taskid")?,
                is_in_final: library.find_function(c"omp_in_final")?,
                allocate_task: library.find_function(c"__kmpc_omp_task_alloc")?,
                allocate_target_task: library.find_function(c"__kmpc_omp_target_task_alloc")?,
                submit_task: library.find_function(c"__kmpc_omp_task")?,
                submit_with_dependences: library.find_function(c"__kmpc_omp_task_with_deps")?,
                allow_completion_event: library.find_function(c"__kmpc_task_allow_completion_event")?,
                fulfill_event: library.find_function(c"omp_fulfill_event")?,
                yield_task: library.find_function(c"__kmpc_omp_taskyield")?,
                wait_for_children: library.find_function(c"__kmpc_omp_taskwait")?,
                begin_undeferred_task: library.find_function(c"__kmpc_omp_task_begin_if0")?,
                end_undeferred_task: library.find_function(c"__kmpc_omp_task_complete_if0")?,
                wait_dependences: library.find_function(c"__kmpc_omp_wait_deps")?,
                keeps_serial_tasks: library.find_function::<usize>(c"__kmpc_dispatch_deinit").is_some(),
                get_async_handle: library.find_function(c"__kmpc_omp_get_target_async_handle_ptr"),
            })
        }
    }

    /// Registers this thread with libomp unless it is known.
    pub fn get_thread_id(&self) -> i32 {
        // SAFETY: the location is optional.
        unsafe { (self.register_thread)(null()) }
    }

    /// Identifies the task that `thread`, the calling thread, is running.
    pub fn get_current_task(&self, thread: i32) -> usize {
        // SAFETY: the routine returns the address of a field of the thread's current task.
        unsafe { self.get_async_handle.expect("checked before any import was rebound")(thread) as usize }
    }

    /// Whether the calling thread is outside every parallel region, league and task. Only that task has no parent.
    pub fn is_in_initial_task(&self) -> bool {
        // SAFETY: the routine takes nothing.
        unsafe { (self.get_parent_task_id)() == 0 }
    }

    /// Whether the enclosing team at the nesting `level` has one thread.
    pub fn is_serial_at(&self, level: i32) -> bool {
        // SAFETY: the routine accepts any level.
        unsafe { (self.get_ancestor_team_size)(level) == 1 }
    }

    pub fn is_in_serial_team(&self) -> bool {
        // SAFETY: the routine takes nothing.
        unsafe { (self.get_team_size)() == 1 }
    }

    /// # Safety
    /// `task` must be one that `thread`, the calling thread, has allocated and not submitted. `location` must be null or
    /// valid, and libomp must accept each of `records`, which it may edit.
    pub unsafe fn submit_with_records(
        &self,
        location: Location,
        thread: i32,
        task: *mut Task,
        records: &mut [Dependence],
    ) -> i32 {
        let (count, list) = (records.len() as i32, records.as_mut_ptr());
        // SAFETY: `task` is unsubmitted, and the list has that many records.
        unsafe { (self.submit_with_dependences)(location, thread, task, count, list, 0, null_mut()) }
    }

    /// Waits for the tasks that libomp knows to precede `records`.
    ///
    /// # Safety
    /// libomp must accept each of `records`, which it may edit.
    pub unsafe fn wait_for_records(&self, records: &mut [Dependence]) {
        let (count, list) = (records.len() as i32, records.as_mut_ptr());
        // SAFETY: the list has that many records.
        unsafe { (self.wait_dependences)(null(), self.get_thread_id(), count, list, 0, null_mut()) }
    }
}
