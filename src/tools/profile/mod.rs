//! The profiler: counts and times by source line, finds waste, and writes a timeline. See `docs/profile.md`.

mod accounts;
mod allocations;
mod async_model;
mod contents;
mod file;

mod profiler;
mod repeats;
mod rows;
mod time_split;
mod trace;
mod unused;

use super::caller;
use crate::error::{Result, write_diagnostic};
use crate::event::{self, Event};
use crate::os::fork;
use crate::os::sync::{BlockingMutex, SpinMutex};
use crate::source::SourceLocation;
use accounts::Accounts;
use file::ProfileFile;
use format::Process;
use offramp_formats::profile as format;
use once_cell::race::OnceBox;
use profiler::Profiler;
use rows::{Action, Entry};
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs};
use trace::Trace;

struct Settings {
    directory: Option<PathBuf>,
    has_trace_in_directory: bool,
    trace_file: Option<PathBuf>,
}

struct ProcessState {
    origin: Instant,
    /// The start and end of each registration before the profiler was opened.
    setup_intervals: SpinMutex<Vec<(Instant, Instant)>>,
    /// Opened when a device starts, so that a process that never offloads leaves no files. `None` if that failed.
    profiler: OnceLock<Option<BlockingMutex<Profiler>>>,
}

static SETTINGS: OnceBox<Settings> = OnceBox::new();
static STATE: AtomicPtr<ProcessState> = AtomicPtr::new(std::ptr::null_mut());

thread_local!(static THREAD_ID: Cell<i32> = const { Cell::new(0) });

/// Subscribes the profiler if the environment enables it.
pub fn start_profiler() {
    // Absolute, since the program may change its working directory.
    let get_path = |name| std::path::absolute(env::var_os(name)?).ok();
    let (directory, trace_file) = (get_path(format::DIRECTORY_VARIABLE), get_path("LIBOMPTARGET_PROFILE"));
    if directory.is_none() && trace_file.is_none() {
        return;
    }
    let has_trace_in_directory = env::var_os(format::TRACE_VARIABLE).is_some();
    SETTINGS.get_or_init(|| Box::new(Settings { directory, has_trace_in_directory, trace_file }));
    reset_state();
    fork::register_handler(|| {
        Box::new(|is_child| {
            if is_child {
                reset_state()
            }
        })
    });
    // SAFETY: the handler is a function of a library that is never unloaded.
    unsafe { libc::atexit(record_exit) };
    event::enable_device_times();
    event::add_passive_listener(handle_event);
}

/// A forked child gets files of its own. It leaks its parent's profiler, whose lock another thread may have held.
fn reset_state() {
    let state = ProcessState { origin: Instant::now(), setup_intervals: Default::default(), profiler: OnceLock::new() };
    STATE.store(Box::into_raw(Box::new(state)), Ordering::Release);
    THREAD_ID.set(0);
}

fn get_state() -> &'static ProcessState {
    // SAFETY: the pointer is set before anything that calls this is registered, and is never freed.
    unsafe { &*STATE.load(Ordering::Acquire) }
}

extern "C" fn record_exit() {
    let Some(Some(profiler)) = get_state().profiler.get() else { return };
    // With a timeout, since a signal handler may have called `exit` while its thread held the lock.
    for _attempt in 0..1000 {
        if let Some(mut profiler) = profiler.try_lock() {
            let now = profiler.get_time();
            return profiler.accounts.record_exit(now);
        }
        std::thread::sleep(Duration::from_micros(100));
    }
}

fn open_profiler(state: &ProcessState) -> Result<Profiler> {
    let (settings, process) = (SETTINGS.get().expect("set before subscribing"), describe_process(state.origin));
    let make_error = |path: &Path, cause| error!("cannot write the profile {}: {cause}", path.display());
    let make_path = |extension| {
        let rank = format::format_name_prefix(process.rank);
        let name = format!("{rank}{}.{}.{}.{extension}", process.host, process.pid, process.origin);
        Some(settings.directory.as_ref()?.join(name))
    };
    let path = make_path(format::PROFILE_EXTENSION);
    let file = ProfileFile::create(path.as_deref(), &process);
    let file = file.map_err(|cause| make_error(path.as_deref().unwrap_or("in memory".as_ref()), cause))?;
    let trace = make_path(format::TRACE_EXTENSION).filter(|_| settings.has_trace_in_directory);
    let trace = trace.or_else(|| Some(format::insert_rank(settings.trace_file.as_ref()?, process.rank)));
    let trace = trace
        .and_then(|path| Trace::create(&path, &process).map_err(|cause| write_warning(make_error(&path, cause))).ok());
    let mut profiler = Profiler::new(Accounts::new(file, trace), path.is_some(), state.origin);
    let intervals = std::mem::take(&mut *state.setup_intervals.lock());
    intervals.into_iter().for_each(|(start, end)| profiler.add_setup_time(start, end));
    Ok(profiler)
}

fn write_warning(error: crate::error::Error) {
    write_diagnostic(format_args!("offramp: warning: {error}; the program continues without it"));
}

fn describe_process(origin: Instant) -> Process {
    let program = env::current_exe().ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    Process {
        program: program.unwrap_or_default(),
        host: fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().replace('/', "-"),
        pid: std::process::id(),
        rank: offramp_formats::rank::get_rank(),
        origin: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(origin.elapsed()).as_nanos() as u64,
    }
}

fn handle_event(device: usize, event: &Event) {
    let state = get_state();
    if let Event::Setup { start } = *event {
        return match state.profiler.get() {
            Some(profiler) => {
                profiler.iter().for_each(|profiler| profiler.lock().add_setup_time(start, Instant::now()))
            }
            None => state.setup_intervals.lock().push((start, Instant::now())),
        };
    }
    let open = || open_profiler(state).map(BlockingMutex::new).map_err(write_warning).ok();
    let Some(mutex) = state.profiler.get_or_init(open) else { return };
    if THREAD_ID.get() == 0 {
        // SAFETY: the call takes nothing and cannot fail.
        THREAD_ID.set(unsafe { libc::gettid() });
    }
    let thread = THREAD_ID.get();
    let (location, action) = match *event {
        Event::Begin { kind, location, .. } => (location, Action::Construct(kind)),
        Event::Allocated { .. } => (SourceLocation::default(), Action::Routine("omp_target_alloc")),
        Event::Copy { .. } if mutex.lock().is_outside_construct(thread) => {
            (SourceLocation::default(), Action::Routine("omp_target_memcpy"))
        }
        _ => return mutex.lock().handle_event(thread, device, event),
    };
    // The caller of a task is a runtime, whose addresses say nothing.
    let depth = if matches!(event, Event::Begin { nowait: true, .. }) { 1 } else { 2 };
    let site = get_site(mutex, thread, location, action, depth);
    mutex.lock().begin_construct(thread, device, site, event);
}

/// The loader's lock must not be taken under the profiler's, since a library's constructors can offload.
fn get_site(
    mutex: &BlockingMutex<Profiler>,
    thread: i32,
    location: SourceLocation,
    action: Action,
    depth: usize,
) -> Arc<Entry> {
    caller::find_callers(|caller| mutex.lock().rows.predict_site(thread, caller, location, action)).unwrap_or_else(
        |callers| {
            let known = mutex.lock().rows.find_site(thread, callers, location, action);
            known.unwrap_or_else(|| {
                let call_stack =
                    callers[..depth].iter().map_while(|caller| caller::locate_call(caller.value)).collect();
                let Profiler { rows, accounts, .. } = &mut *mutex.lock();
                rows.add_site(&mut accounts.file, (callers, call_stack), location, action)
            })
        },
    )
}
