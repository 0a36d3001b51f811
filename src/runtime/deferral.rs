//! When a blocking construct may return before its work has run (`OFFRAMP_ASYNC`). `docs/async.md` has the rules.

use super::devices;
use crate::config;
use crate::device::{Completion, Device, Kernel};
use crate::error::{self, ErrorKind, Result};
use crate::event;
use crate::mapping::DataEnvironment;
use crate::os::imports::{self, Hook, Rebinder};
use crate::os::loader::find_global_function;
use crate::os::{exit, fork};
use once_cell::race::{OnceBool, OnceBox};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};

/// Why the program can now observe device work in a way that the runtime cannot see. It holds for every device, since
/// pinned memory and device addresses can reach any of them.
static EXPOSURE: OnceBox<&'static str> = OnceBox::new();
static HAS_PROGRAM_ALLOCATION: AtomicBool = AtomicBool::new(false);
/// The program has been given memory that both the host and a GPU's kernels can use.
static HAS_HOST_VISIBLE_MEMORY: AtomicBool = AtomicBool::new(false);

/// Waits for the deferred constructs of every device.
pub fn drain_devices() -> Result<()> {
    let mut environments = devices::iter_devices().filter_map(|slot| slot.get_if_started());
    environments.try_for_each(|environment| environment.device.drain_deferred_work())
}

/// Ends deferral for the process lifetime. `reason` says what the program has been given of `device`.
#[inline]
pub fn expose_memory(device: &Device, reason: &'static str) -> Result<()> {
    if device.get_streams().is_none() || (EXPOSURE.get().is_some() && !config::get_config().is_async) {
        return Ok(());
    }
    EXPOSURE.get_or_init(|| Box::new(reason));
    // Pairs with the fence in `finish_construct`: that sees the exposure, or this sees its work.
    fence(Ordering::SeqCst);
    drain_devices()
}

/// As [`expose_memory`], for pinned or managed memory.
pub fn expose_host_memory(device: &Device, reason: &'static str) -> Result<()> {
    if device.get_streams().is_some() {
        HAS_HOST_VISIBLE_MEMORY.store(true, Ordering::Relaxed);
    }
    expose_memory(device, reason)
}

/// Whether a CUDA-style launch may return at once. LLVM's headers declare nothing that synchronizes, so a program that
/// has no stream of its own relies on the launch to wait before it reads a result in place or expects output.
pub fn can_defer_stream_launch(environment: &DataEnvironment, kernel: &Kernel, stream: usize) -> bool {
    let is_observable = HAS_HOST_VISIBLE_MEMORY.load(Ordering::Relaxed)
        || environment.is_unified()
        || kernel.program.uses_host_services();
    watch_process();
    !exit::is_exiting() && (stream != 0 || !is_observable)
}

/// Call this when `omp_target_alloc` returns device memory.
#[inline]
pub fn note_program_allocation() {
    if !HAS_PROGRAM_ALLOCATION.load(Ordering::Relaxed) {
        HAS_PROGRAM_ALLOCATION.store(true, Ordering::Relaxed);
    }
}

/// Whether any code but the OpenMP runtimes can reach a GPU driver: by importing it, or through `dlopen`, as the static
/// CUDA runtime and MPI libraries do. Nothing else can load such code later.
fn has_other_driver_user() -> bool {
    const RUNTIME_LIBRARIES: [&str; 8] =
        ["libomp", "libLLVM", "libcuda.so", "libnvidia-", "libamdhip64", "libamd_comgr", "libhsa", "libdrm"];
    static ANSWER: OnceBool = OnceBool::new();
    let is_driver_call = |name: &[u8]| {
        let has_prefix =
            |prefix: &[u8]| name.strip_prefix(prefix).and_then(<[u8]>::first).is_some_and(u8::is_ascii_uppercase);
        name == b"dlopen" || has_prefix(b"cu") || has_prefix(b"cuda") || has_prefix(b"hip")
    };
    let is_candidate = |file_name: &str| !RUNTIME_LIBRARIES.iter().any(|prefix| file_name.starts_with(prefix));
    ANSWER.get_or_init(|| imports::has_importer(is_candidate, is_driver_call))
}

/// Why a blocking construct on a GPU, which runs `kernel` if it is a region, could not be deferred.
pub fn find_blocker(environment: &DataEnvironment, kernel: Option<&Kernel>) -> Option<&'static str> {
    if environment.is_unified() {
        Some("kernels can use any host memory (unified shared memory)")
    } else if let Some(reason) = EXPOSURE.get() {
        Some(reason)
    } else if HAS_PROGRAM_ALLOCATION.load(Ordering::Relaxed) && has_other_driver_user() {
        Some("omp_target_alloc returned memory that another library can use")
    } else if kernel.is_some_and(|kernel| kernel.program.uses_host_services()) {
        Some("the kernel's image uses printf or another host service")
    } else {
        exit::is_exiting().then_some("the process is exiting")
    }
}

#[inline]
pub fn select_completion(environment: &DataEnvironment, kernel: Option<&Kernel>) -> Completion {
    if config::get_config().is_async && !event::needs_waits() && find_blocker(environment, kernel).is_none() {
        watch_process();
        Completion::Deferred
    } else {
        Completion::Blocking
    }
}

/// Call this after a deferred construct, which may have overlapped the call that ended deferral.
pub fn finish_construct(environment: &DataEnvironment) -> Result<()> {
    fence(Ordering::SeqCst);
    if EXPOSURE.get().is_some() || exit::is_exiting() { environment.device.drain_deferred_work() } else { Ok(()) }
}

extern "C" fn drain_or_abort() {
    match drain_devices() {
        Err(error) if error.kind() != ErrorKind::ShutDown => error::abort_with_error(&error),
        _ => {}
    }
}

/// The exit handler is registered after the driver has started, so that it runs before the driver's own.
#[inline]
fn watch_process() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.load(Ordering::Relaxed) && !IS_WATCHING.swap(true, Ordering::Relaxed) {
        // SAFETY: the handler is a function of a library that is never unloaded.
        unsafe { libc::atexit(drain_or_abort) };
        fork::register_handler(|| {
            drain_or_abort();
            Box::new(drop)
        });
    }
}

/// Called at each registration: makes `omp_get_wtime` wait, so that a timed section includes its kernels.
pub fn intercept_clock() {
    static REBINDER: Rebinder = Rebinder::new();
    static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn read_clock() -> f64 {
        drain_or_abort();
        // SAFETY: the address is that of `omp_get_wtime`, stored before any import was rebound.
        unsafe { std::mem::transmute::<usize, extern "C" fn() -> f64>(ORIGINAL.load(Ordering::Acquire))() }
    }
    if !config::get_config().is_async {
        return;
    }
    // SAFETY: the address is only stored. C and Fortran call the routine alike, with no arguments.
    unsafe {
        let find_in_libomp = || super::libomp::open_libomp()?.find_function(c"omp_get_wtime");
        let Some(original) = find_global_function(c"omp_get_wtime").or_else(find_in_libomp) else { return };
        ORIGINAL.store(original, Ordering::Release);
        let hook = Hook { original: None, replacement: read_clock as *const () as usize };
        REBINDER.rebind_new_objects(|name| matches!(name, b"omp_get_wtime" | b"omp_get_wtime_").then_some(hook));
    }
}
