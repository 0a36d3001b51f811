//! Intercepts the calls in which the host waits for tasks or communicates. The host dry run resumes after them.

use super::checker::{self, lock_checker, lock_unwatched};
use super::child::{exit_child, is_child_process};
use super::host_dry_run::end_pending_downloads;
use super::host_watch::find_watches_at;
use super::object_file::{is_image, is_in_this_library};
use super::source_lines::capture_backtrace;
use super::{arena, budget, libomp, tasks};
use crate::os::imports::{Hook, Rebinder};
use crate::os::loader::find_global_function;
use std::cell::Cell;
use std::ffi::{CString, c_int};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

/// Each intercepted routine takes at most this many integers or pointers. Passing more is harmless.
type Arguments = [usize; 12];
#[rustfmt::skip]
type Routine = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> usize;

#[derive(Clone, Copy)]
enum Behaviour {
    AllocatesTargetTask,
    /// Its third argument is a task.
    SubmitsTask,
    /// It may wait for tasks. If it waits for all child tasks, the dry run resumes after it.
    WaitsForTasks,
    /// It sends to the rank in its fourth argument.
    SendsMessage,
    /// It reads the buffer, count and datatype in these arguments.
    ReadsBuffer(usize, usize, usize),
    Communicates,
}

use Behaviour::*;

const OPENMP_ROUTINES: [(&str, Behaviour); 9] = [
    ("__kmpc_omp_target_task_alloc", AllocatesTargetTask),
    ("__kmpc_omp_task", SubmitsTask),
    ("__kmpc_omp_task_with_deps", SubmitsTask),
    ("__kmpc_omp_taskwait", WaitsForTasks),
    ("__kmpc_omp_taskwait_deps_51", WaitsForTasks),
    ("__kmpc_omp_wait_deps", WaitsForTasks),
    ("__kmpc_end_taskgroup", WaitsForTasks),
    ("__kmpc_barrier", WaitsForTasks),
    ("__kmpc_cancel_barrier", WaitsForTasks),
];

/// Each also exists with the prefix `P`, which the Fortran bindings call.
const MPI_ROUTINES: [(&str, Behaviour); 23] = [
    ("MPI_Send", SendsMessage),
    ("MPI_Ssend", SendsMessage),
    ("MPI_Bsend", SendsMessage),
    ("MPI_Isend", SendsMessage),
    ("MPI_Issend", SendsMessage),
    ("MPI_Sendrecv", SendsMessage),
    ("MPI_Gather", ReadsBuffer(0, 1, 2)),
    ("MPI_Gatherv", ReadsBuffer(0, 1, 2)),
    ("MPI_Allgather", ReadsBuffer(0, 1, 2)),
    ("MPI_Allgatherv", ReadsBuffer(0, 1, 2)),
    ("MPI_Alltoall", ReadsBuffer(0, 1, 2)),
    ("MPI_Reduce", ReadsBuffer(0, 2, 3)),
    ("MPI_Allreduce", ReadsBuffer(0, 2, 3)),
    ("MPI_File_write", ReadsBuffer(1, 2, 3)),
    ("MPI_File_write_all", ReadsBuffer(1, 2, 3)),
    ("MPI_File_write_at", ReadsBuffer(2, 3, 4)),
    ("MPI_File_write_at_all", ReadsBuffer(2, 3, 4)),
    ("MPI_Recv", Communicates),
    ("MPI_Irecv", Communicates),
    ("MPI_Bcast", Communicates),
    ("MPI_Wait", Communicates),
    ("MPI_Waitall", Communicates),
    ("MPI_Barrier", Communicates),
];

const HOOK_COUNT: usize = OPENMP_ROUTINES.len() + 2 * MPI_ROUTINES.len();

static ORIGINALS: [AtomicUsize; HOOK_COUNT] = [const { AtomicUsize::new(0) }; _];
/// `PMPI_Type_size` and `PMPI_Type_get_true_extent`, and then `PMPI_Type_get_extent`.
static DATATYPE_ROUTINES: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; _];

thread_local!(static LAST_TARGET_TASK: Cell<usize> = const { Cell::new(0) });

/// The name without the prefix `P`.
fn get_routine(index: usize) -> (&'static str, Behaviour) {
    index.checked_sub(OPENMP_ROUTINES.len()).map_or_else(|| OPENMP_ROUTINES[index], |index| MPI_ROUTINES[index / 2])
}

fn has_profiling_prefix(index: usize) -> bool {
    index >= OPENMP_ROUTINES.len() && (index - OPENMP_ROUTINES.len()) % 2 == 1
}

/// Must follow the runtime's own rebinding of task routines, whose hooks these then call.
pub fn hook_new_objects() {
    static REBINDER: Rebinder = Rebinder::new();
    if REBINDER.has_new_objects() {
        libomp::load_routines();
        load_originals();
        // SAFETY: each hook calls the routine that it replaces, with the same arguments.
        unsafe {
            REBINDER.rebind_by_object(|object, name, target| (!is_image(object)).then(|| find_hook(name, target))?)
        };
    }
}

/// Looks up the routines, whose symbols the runtime may have redirected since. This takes the loader's lock.
fn load_originals() {
    let load_routine = |slot: &AtomicUsize, name: String| {
        // SAFETY: the address is only stored.
        if let Some(address) = unsafe { find_global_function(&CString::new(name).expect("no NUL")) } {
            slot.store(address, Relaxed);
        }
    };
    for (slot, name) in DATATYPE_ROUTINES.iter().zip(["size", "get_true_extent", "get_extent"]) {
        load_routine(slot, format!("PMPI_Type_{name}"));
    }
    let has_mpi = DATATYPE_ROUTINES.iter().all(|slot| slot.load(Relaxed) != 0);
    for (index, slot) in ORIGINALS.iter().enumerate().take(if has_mpi { HOOK_COUNT } else { OPENMP_ROUTINES.len() }) {
        load_routine(slot, format!("{}{}", if has_profiling_prefix(index) { "P" } else { "" }, get_routine(index).0));
    }
}

/// `target` is the address that the import `name` is bound to.
fn find_hook(name: &[u8], target: usize) -> Option<Hook> {
    let (has_prefix, name) = name.strip_prefix(b"P").map_or((false, name), |name| (true, name));
    if !name.starts_with(b"MPI_") && !name.starts_with(b"__kmpc_") {
        return None;
    }
    let index = (0..HOOK_COUNT)
        .find(|&index| get_routine(index).0.as_bytes() == name && has_profiling_prefix(index) == has_prefix)?;
    macro_rules! select_hook {
        ($($index:literal)*) => { match index { $($index => hook_routine::<$index> as Routine as usize,)* _ => unreachable!() } };
    }
    const { assert!(HOOK_COUNT == 55) };
    let hook = select_hook!(
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40
        41 42 43 44 45 46 47 48 49 50 51 52 53 54
    );
    if target != hook && is_in_this_library(target) {
        ORIGINALS[index].store(target, Relaxed);
    }
    let original = Some(ORIGINALS[index].load(Relaxed)).filter(|&original| original != 0)?;
    Some(Hook { original: Some(original), replacement: hook })
}

/// # Safety
/// The arguments must begin with valid arguments for the routine `INDEX`.
#[rustfmt::skip]
unsafe extern "C" fn hook_routine<const INDEX: usize>(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize, l: usize,
) -> usize {
    // SAFETY: the arguments are valid for the routine `INDEX`.
    unsafe { intercept_call(INDEX, [a, b, c, d, e, f, g, h, i, j, k, l]) }
}

/// # Safety
/// `arguments` must begin with valid arguments for the function at `address`, all integers or pointers.
unsafe fn call_routine(address: &AtomicUsize, arguments: &[usize]) -> usize {
    let [a, b, c, d, e, f, g, h, i, j, k, l]: Arguments =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: `arguments` suits the function, which ignores the additional ones.
    unsafe { std::mem::transmute::<usize, Routine>(address.load(Relaxed))(a, b, c, d, e, f, g, h, i, j, k, l) }
}

/// # Safety
/// `arguments` must begin with valid arguments for the routine `index`.
#[inline(never)]
unsafe fn intercept_call(index: usize, arguments: Arguments) -> usize {
    let (name, behaviour) = get_routine(index);
    // SAFETY: `arguments` is valid for the routine `index`.
    let call_original = || unsafe { call_routine(&ORIGINALS[index], &arguments) };
    match behaviour {
        WaitsForTasks | SubmitsTask if is_child_process() => {
            end_pending_downloads();
            call_original()
        }
        _ if is_child_process() => exit_child(),
        AllocatesTargetTask => {
            LAST_TARGET_TASK.set(call_original());
            LAST_TARGET_TASK.get()
        }
        SubmitsTask if LAST_TARGET_TASK.replace(0) == arguments[2] => {
            // SAFETY: the second word of a task is its entry point, which identifies the construct.
            submit_target_task(unsafe { *(arguments[2] as *const usize).add(1) }, call_original)
        }
        // A host task may depend on a target task, and run before this call returns.
        WaitsForTasks | SubmitsTask => {
            if tasks::take_pending_flag() {
                lock_checker().state.hazards.remove_if(tasks::is_pending_download);
            }
            let result = call_original();
            if matches!(behaviour, WaitsForTasks) && tasks::take_completion_flag() {
                checker::run_host_dry_run(index);
            }
            result
        }
        SendsMessage | ReadsBuffer(..) | Communicates => {
            let (buffer, count, datatype) = if let ReadsBuffer(buffer, count, datatype) = behaviour {
                (buffer, count, datatype)
            } else {
                (0, 1, 2)
            };
            // A negative rank is `MPI_PROC_NULL`.
            let is_read = matches!(behaviour, ReadsBuffer(..))
                || (matches!(behaviour, SendsMessage) && arguments[3] as c_int >= 0);
            if arena::contains_address(arguments[buffer]) {
                checker::expose_device_address(arguments[buffer]);
            } else if is_read && arguments[count] as c_int > 0 {
                // SAFETY: the routine is about to use the datatype, if the buffer is in the program's memory.
                unsafe {
                    check_mpi_buffer(name, arguments[buffer], arguments[count] as c_int as usize, arguments[datatype])
                };
            }
            let start_time = Instant::now();
            let result = call_original();
            budget::record_mpi_wait(start_time.elapsed());
            checker::run_host_dry_run(index);
            result
        }
    }
}

/// For a sampled task, waits until it has run, and then finds out whether the host reads its downloads too early.
fn submit_target_task(entry_point: usize, submit: impl FnOnce() -> usize) -> usize {
    // The end of a parallel region of one thread waits for tasks, and cannot be detected.
    let team = libomp::get_team_state();
    let is_sampled = (team.level == 0 || team.thread_count > 1)
        && tasks::begin_observation(&mut lock_checker().state, entry_point, team.level > 0);
    tasks::record_submission();
    let result = submit();
    if is_sampled {
        let wait_time = tasks::wait_for_submitted_tasks();
        tasks::end_observation(&mut lock_checker().state, wait_time);
    }
    if tasks::has_pending_flag() {
        checker::run_host_dry_run(entry_point);
    }
    result
}

/// # Safety
/// `datatype` must be a valid MPI datatype if `buffer` is an address of the program's memory.
unsafe fn check_mpi_buffer(routine: &'static str, buffer: usize, count: usize, datatype: usize) {
    if find_watches_at(&lock_checker().state, buffer).is_empty() {
        return;
    }
    let (mut size, mut true_extent, mut extent): (c_int, [usize; 2], [usize; 2]) = Default::default();
    // SAFETY: `datatype` is valid, and each routine writes only the given integers.
    unsafe {
        call_routine(&DATATYPE_ROUTINES[0], &[datatype, &raw mut size as usize]);
        for (routine, bounds) in DATATYPE_ROUTINES[1..].iter().zip([&mut true_extent, &mut extent]) {
            call_routine(routine, &[datatype, &raw mut bounds[0] as usize, &raw mut bounds[1] as usize]);
        }
    }
    // Of a datatype with gaps, only the first element is known to be read.
    let size = size.max(0) as usize;
    let read_size =
        if size == extent[1] && size == true_extent[1] { size * count } else { 1 << (size | 8).trailing_zeros() };
    let start = buffer.wrapping_add(true_extent[0]);
    let state = &mut lock_unwatched().state;
    for watch in find_watches_at(state, buffer) {
        if let Some(address) =
            watch.find_invalid_byte(state, start..start + read_size).filter(|_| !watch.is_uninitialized(state))
        {
            watch.report_read(state, address, &capture_backtrace(), Some(routine));
        }
    }
}
