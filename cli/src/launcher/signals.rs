//! Passes signals, signal dispositions and the exit status between a program and this command's parent.

use super::SpawnError;
use anyhow::{Context, Result};
use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int, c_void};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};
use std::{io, mem, ptr};

const FORWARDED_SIGNALS: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

static CHILD_ID: AtomicI32 = AtomicI32::new(0);
/// A signal that came before the child's id was known.
static PENDING_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// One bit for each signal that was ignored when this command started, by its number minus 1.
static IGNORED_SIGNALS: AtomicU64 = AtomicU64::new(0);
const SIGNAL_NUMBERS: std::ops::RangeInclusive<c_int> = 1..=64;

/// This runs before Rust's runtime, which ignores `SIGPIPE` here and resets it in a child.
#[used]
#[unsafe(link_section = ".init_array")]
static RECORD_IGNORED_SIGNALS: extern "C" fn() = {
    extern "C" fn record_ignored_signals() {
        let ignored = SIGNAL_NUMBERS.filter(|&signal| get_action(signal).sa_sigaction == libc::SIG_IGN);
        IGNORED_SIGNALS.store(ignored.map(|signal| 1 << (signal - 1)).sum(), SeqCst);
    }
    record_ignored_signals
};

fn get_action(signal: c_int) -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and the call only writes to it.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// Makes the program of `command` ignore the signals that this command was started to ignore.
pub fn keep_ignored_signals(command: &mut Command) {
    // SAFETY: the closure only reads an atomic and calls `signal`, which is allowed between `fork` and `exec`.
    unsafe {
        // With `SIGCHLD` ignored, this command could not get a child's exit status.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        command.pre_exec(|| {
            for signal in SIGNAL_NUMBERS.filter(|signal| IGNORED_SIGNALS.load(SeqCst) >> (signal - 1) & 1 != 0) {
                libc::signal(signal, libc::SIG_IGN);
            }
            Ok(())
        })
    };
}

/// Runs the command to its end, passing on the signals that this process gets meanwhile. One command at a time.
pub fn run_and_wait(mut command: Command) -> Result<ExitStatus> {
    // SIGKILL cannot be forwarded, so the kernel is asked to send it.
    // SAFETY: the closure makes one system call, which is allowed between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
    let _handlers = FORWARDED_SIGNALS.map(HandlerGuard::install_handler);
    let mut child = command.spawn().map_err(|cause| SpawnError::new(&command, cause))?;
    CHILD_ID.store(child.id() as i32, SeqCst);
    send_pending_signal();
    let status = child.wait();
    CHILD_ID.store(0, SeqCst);
    status.context("waiting for the program")
}

fn send_pending_signal() {
    let child = CHILD_ID.load(SeqCst);
    if child != 0 {
        // SAFETY: no memory is involved, and signal 0 does nothing.
        unsafe { libc::kill(child, PENDING_SIGNAL.swap(0, SeqCst)) };
    }
}

extern "C" fn forward_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: with `SA_SIGINFO` the kernel passes valid info.
    let is_from_terminal = matches!(signal, SIGINT | SIGQUIT) && unsafe { (*info).si_code } == libc::SI_KERNEL;
    // The terminal signals the whole process group, so the child has those already.
    if !is_from_terminal {
        PENDING_SIGNAL.store(signal, SeqCst);
        send_pending_signal();
    }
}

struct HandlerGuard {
    signal: c_int,
    previous: libc::sigaction,
}

impl HandlerGuard {
    fn install_handler(signal: c_int) -> Self {
        // SAFETY: zeroes are a valid `sigaction`, and the handler uses only atomics and `kill`.
        unsafe {
            let (mut action, previous): (libc::sigaction, _) = (mem::zeroed(), get_action(signal));
            action.sa_sigaction = forward_signal as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            // The child has to inherit what `nohup` ignores.
            if previous.sa_sigaction != libc::SIG_IGN {
                libc::sigaction(signal, &action, ptr::null_mut());
            }
            Self { signal, previous }
        }
    }
}

impl Drop for HandlerGuard {
    fn drop(&mut self) {
        // SAFETY: this is the action that was in force before.
        unsafe { libc::sigaction(self.signal, &self.previous, ptr::null_mut()) };
    }
}

/// The program's exit code. If a signal ended it, this process dies of the same one, so clean up first.
pub fn propagate_exit_status(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    let _ = io::stdout().flush();
    // SAFETY: the limit is a valid value, and the rest involves no memory.
    unsafe {
        // A core file of this process would replace the program's.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
