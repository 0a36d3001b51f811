//! Receives the signals that the tool causes, and forwards all others to the program's handlers.

use super::child::is_child_process;
use crate::os::pages::{READ_WRITE, map_anonymous, unmap_pages};
use crate::os::x86_64::signal_context::SignalContext;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::sync::{LazyLock, OnceLock};

pub struct Fault<'a> {
    pub signal: c_int,
    /// The `si_code`.
    pub code: c_int,
    pub address: usize,
    pub context: SignalContext<'a>,
}

/// Returns whether the tool caused the signal. It must not allocate.
pub type FaultHandler = fn(&mut Fault) -> bool;

static FAULT_HANDLER: OnceLock<FaultHandler> = OnceLock::new();
/// The program's own actions, by signal number.
static PROGRAM_ACTIONS: [AtomicPtr<libc::sigaction>; 32] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

pub fn get_current_thread() -> libc::pthread_t {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() }
}

pub fn set_fault_handler(handler: FaultHandler) {
    FAULT_HANDLER.get_or_init(|| handler);
}

/// Programs, MPI libraries and Fortran runtimes install handlers at any time, so this is repeated before kernels.
pub fn install_handler(signal: c_int) {
    // SAFETY: zeroes are a valid action, and the handler belongs to a library that is never unloaded.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = handle_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        if libc::sigaction(signal, &action, &mut previous) == 0 && previous.sa_sigaction != action.sa_sigaction {
            PROGRAM_ACTIONS[signal as usize].store(Box::leak(Box::new(previous)), SeqCst);
        }
    }
}

pub fn install_crash_handlers() {
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT].into_iter().for_each(install_handler);
}

/// Gives this thread a stack for signal handlers, unless it has one. The stack is freed when the thread ends.
pub fn install_alternate_stack() {
    /// A crash report parses DWARF on it.
    const STACK_SIZE: usize = 512 << 10;
    /// # Safety
    /// `stack` must be the alternate stack of this thread, which is ending.
    unsafe extern "C" fn free_stack(stack: *mut c_void) {
        let disabled = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: no handler uses `stack` once it is disabled.
        unsafe {
            libc::sigaltstack(&disabled, std::ptr::null_mut());
            unmap_pages(stack as usize..stack as usize + STACK_SIZE);
        }
    }
    static KEY: LazyLock<libc::pthread_key_t> = LazyLock::new(|| {
        let mut key = libc::pthread_key_t::MAX;
        // SAFETY: the destructor belongs to a library that is never unloaded.
        unsafe { libc::pthread_key_create(&mut key, Some(free_stack)) };
        key
    });
    // SAFETY: `sigaltstack` fills `current`, and the new stack stays mapped until `free_stack` disables it.
    unsafe {
        let mut current: libc::stack_t = std::mem::zeroed();
        libc::sigaltstack(std::ptr::null(), &mut current);
        if (current.ss_flags & libc::SS_DISABLE != 0 || is_child_process())
            && let Ok(stack) = map_anonymous(0, STACK_SIZE, READ_WRITE, libc::MAP_PRIVATE | libc::MAP_NORESERVE)
        {
            libc::sigaltstack(
                &libc::stack_t { ss_sp: stack as _, ss_flags: 0, ss_size: STACK_SIZE },
                std::ptr::null_mut(),
            );
            libc::pthread_setspecific(*KEY, stack as _);
        }
    }
}

/// A blocked fault kills the process, and libomp's threads inherit the signal mask of the program's thread.
pub fn are_fault_signals_blocked() -> bool {
    // SAFETY: `pthread_sigmask` fills the set before it is read.
    unsafe {
        let mut blocked = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        [libc::SIGSEGV, libc::SIGTRAP].iter().any(|&signal| libc::sigismember(&blocked, signal) == 1)
    }
}

/// # Safety
/// `info` and `context` must be the arguments that Linux passes to a handler with `SA_SIGINFO`.
unsafe extern "C" fn handle_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: `info` and `context` come from Linux, and `errno` belongs to this thread.
    unsafe {
        let (code, address, errno) = ((*info).si_code, (*info).si_addr() as usize, *libc::__errno_location());
        let mut fault = Fault { signal, code, address, context: SignalContext::from_raw(context) };
        if !FAULT_HANDLER.get().is_some_and(|handle_fault| handle_fault(&mut fault)) {
            forward_signal(signal, code);
        }
        *libc::__errno_location() = errno;
    }
}

/// Restores the program's action. A fault then repeats and reaches it, and any other signal is raised again.
fn forward_signal(signal: c_int, code: c_int) {
    // SAFETY: the action was leaked. It is null while `install_handler` is in progress, which changes nothing.
    unsafe {
        libc::sigaction(signal, PROGRAM_ACTIONS[signal as usize].load(SeqCst), std::ptr::null_mut());
        if signal == libc::SIGTRAP || code <= 0 {
            libc::raise(signal);
        }
    }
}
