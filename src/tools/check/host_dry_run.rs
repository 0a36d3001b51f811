//! Determines whether the host code that follows reads invalid bytes, without changing what the program does.
//!
//! A child process runs ahead of the program, with the watched pages protected, and single-steps each access to them.
//! It has no descriptors and no shared memory. Its output is discarded, and it ends at the next construct, MPI call or
//! other system call. The program itself never runs with protected host pages, so its system calls always work.

use super::child::{self, SharedArray, exit_child};
use super::host_watch::HostWatch;
use super::libomp::{self, TeamState};
use super::object_file::{is_in_libc, is_in_this_library};
use super::signals::install_alternate_stack;
use super::source_lines::{Backtrace, capture_backtrace};
use super::state::State;
use crate::address::PAGE_SIZE;
use crate::os::pages::{get_page_range, get_page_start, protect_pages, unprotect_pages};
use crate::os::x86_64::instruction::InstructionDecoder;
use crate::os::x86_64::signal_context::SignalContext;
use bytemuck::Zeroable;
use std::ffi::{c_int, c_long, c_void};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// The child's processor time, and its elapsed time in case it blocks on a lock of a thread that it lacks.
const MAX_CPU_MICROSECONDS: usize = 200_000;
const TIMEOUT: Duration = Duration::from_secs(3);
/// Beyond this many steps for a watch, only the first access to each of its pages is observed.
const MAX_STEP_COUNT: usize = 2048;
const SEGV_ACCERR: c_int = 2;

/// These have no effect outside a process whose only descriptors are its own anonymous files.
#[rustfmt::skip]
const ALLOWED_SYSTEM_CALLS: [c_long; 28] = {
    use libc::*;
    [
        SYS_mprotect, SYS_rt_sigreturn, SYS_exit_group, SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_rt_sigprocmask,
        SYS_clock_gettime, SYS_gettimeofday, SYS_getrusage, SYS_times, SYS_getpid, SYS_gettid, SYS_getrandom,
        SYS_sched_getaffinity, SYS_sysinfo, SYS_getcwd, SYS_memfd_create, SYS_close, SYS_fstat, SYS_newfstatat,
        SYS_faccessat, SYS_lseek, SYS_ftruncate, SYS_fcntl, SYS_ioctl, SYS_msync,
    ]
};

#[derive(Clone, Copy, Zeroable)]
struct WatchResult {
    /// The invalid byte that was read, or 0.
    read_address: usize,
    frames: Backtrace,
    /// The smallest range that contains the invalid bytes that were overwritten.
    written_start: usize,
    written_end: usize,
    step_count: usize,
    is_ended: bool,
    /// In the first result: the child's system calls could not be restricted, with this `errno`.
    seccomp_error: c_int,
}

struct HostDryRun {
    state: &'static State,
    watches: Vec<HostWatch>,
    results: SharedArray<WatchResult>,
    decoder: InstructionDecoder,
    /// Pending downloads are valid only while the thread stays in this team.
    team: TeamState,
}

static DRY_RUN: AtomicPtr<HostDryRun> = AtomicPtr::new(std::ptr::null_mut());
// The handler's own data may share a page with watched data. These statics never do, so a nested fault can use them.
static IS_IN_HANDLER: AtomicBool = AtomicBool::new(false);
static OPEN_PAGES: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; _];
static OPEN_PAGE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Reports what the host code that follows reads of `watches`. In the child it returns at once, and the caller must
/// return to the program without changing `state`.
pub fn run_host_code(state: &mut State, watches: Vec<HostWatch>, time_scale: usize) -> io::Result<()> {
    let (results, decoder) = (SharedArray::<WatchResult>::new(watches.len())?, InstructionDecoder::default());
    let team = libomp::get_team_state();
    match child::clone_process()? {
        0 => {
            // SAFETY: the state is in a static, and the child ends before it would handle another event.
            let state = unsafe { &*std::ptr::from_ref(state) };
            start_child(HostDryRun { state, watches, results, decoder, team }, time_scale);
            return Ok(());
        }
        child => _ = child::wait_for_child(child, TIMEOUT * time_scale as u32),
    }
    for (watch, result) in watches.iter().zip(results.iter()) {
        if result.read_address != 0 {
            watch.report_read(state, result.read_address, &result.frames, None);
        }
        watch.record_write(state, result.written_start..result.written_end);
    }
    match results[0].seccomp_error {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

fn start_child(dry_run: HostDryRun, time_scale: usize) {
    let dry_run = Box::leak(Box::new(dry_run));
    let shared_ranges = child::protect_shared_memory(libc::PROT_NONE, &dry_run.results);
    child::initialize_child();
    install_alternate_stack();
    let microseconds = MAX_CPU_MICROSECONDS * time_scale;
    let it_value = libc::timeval { tv_sec: (microseconds / 1_000_000) as _, tv_usec: (microseconds % 1_000_000) as _ };
    let timer = libc::itimerval { it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 }, it_value };
    // SAFETY: zeroes are a valid action, the handler has the signature for `SA_SIGINFO`, and `timer` is only read.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
        for signal in [libc::SIGSEGV, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
        libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, 0);
    }
    DRY_RUN.store(dry_run, SeqCst);
    if let Err(error) = restrict_system_calls() {
        dry_run.results[0].seccomp_error = error.raw_os_error().unwrap_or(libc::ENOSYS);
        exit_child();
    }
    libomp::serialize_parallel_regions();
    // Unprotecting a page of shared memory would let the child write to it.
    for (watch, result) in dry_run.watches.iter().zip(dry_run.results.iter_mut()) {
        result.is_ended = shared_ranges.iter().any(|shared| overlaps(shared, &watch.host));
    }
    for (watch, _) in dry_run.watches.iter().zip(dry_run.results.iter()).filter(|(_, result)| !result.is_ended) {
        // SAFETY: `handle_signal` resolves each fault on these pages.
        unsafe { protect_pages(get_watched_pages(watch), libc::PROT_NONE) };
    }
}

fn overlaps(left: &Range<usize>, right: &Range<usize>) -> bool {
    left.start < right.end && right.start < left.end
}

fn get_watched_pages(watch: &HostWatch) -> Range<usize> {
    get_page_start(watch.host.start)..watch.host.end.next_multiple_of(PAGE_SIZE)
}

/// Makes each system call raise `SIGSYS`, except for [`ALLOWED_SYSTEM_CALLS`].
fn restrict_system_calls() -> io::Result<()> {
    let make_instruction =
        |code: u32, k: u32, jt: usize| libc::sock_filter { code: code as u16, jt: jt as u8, jf: 0, k };
    let count = ALLOWED_SYSTEM_CALLS.len();
    let mut filter = vec![make_instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for (index, &number) in ALLOWED_SYSTEM_CALLS.iter().enumerate() {
        filter.push(make_instruction(libc::BPF_JMP | libc::BPF_JEQ, number as u32, count - index));
    }
    filter.extend(
        [libc::SECCOMP_RET_TRAP, libc::SECCOMP_RET_ALLOW].map(|action| make_instruction(libc::BPF_RET, action, 0)),
    );
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: Linux copies `program`, and the filter applies only to this disposable process.
    let is_installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) == 0
    };
    if is_installed { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Calls `update` in a child of a host dry run. Faults in it are not attributed to the program.
fn update_dry_run(update: impl FnOnce(&mut HostDryRun)) {
    IS_IN_HANDLER.store(true, SeqCst);
    // SAFETY: the child has one thread, and a nested fault does not use the pointer while `IS_IN_HANDLER` is set.
    unsafe { DRY_RUN.load(SeqCst).as_mut() }.map(update);
    IS_IN_HANDLER.store(false, SeqCst);
}

fn end_watches(is_ended: impl Fn(&State, &HostWatch) -> bool) {
    if !DRY_RUN.load(SeqCst).is_null() {
        update_dry_run(|dry_run| {
            for (watch, result) in dry_run.watches.iter().zip(dry_run.results.iter_mut()) {
                result.is_ended |= is_ended(dry_run.state, watch);
            }
        });
        close_pages();
    }
}

/// In a child: the program is about to release `host`.
pub fn release_host_range(host: Range<usize>) {
    end_watches(|_, watch| overlaps(&watch.host, &host));
}

/// In a child: the program is about to wait for its tasks.
pub fn end_pending_downloads() {
    end_watches(|state, watch| watch.is_pending_download(state));
}

/// Unprotects the page at `address` until [`close_pages`].
fn open_page(address: usize) {
    match OPEN_PAGES.get(OPEN_PAGE_COUNT.fetch_add(1, SeqCst)) {
        Some(page) if unprotect_pages(get_page_range(address)) => page.store(address, SeqCst),
        _ => exit_child(),
    }
}

fn close_pages() {
    // Protecting the page of this stack makes the rest of this function fault, which uses the list again.
    while let Some(index) = OPEN_PAGE_COUNT.load(SeqCst).checked_sub(1) {
        let address = OPEN_PAGES[index].load(SeqCst);
        OPEN_PAGE_COUNT.store(index, SeqCst);
        if address != 0 {
            // SAFETY: `handle_signal` resolves each fault on a watched page.
            unsafe { protect_pages(get_page_range(address), libc::PROT_NONE) };
        }
    }
}

/// # Safety
/// `info` and `context` must be the arguments that Linux passes to a handler with `SA_SIGINFO`.
unsafe extern "C" fn handle_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: `info` and `context` come from Linux.
    let (code, address, mut context) =
        unsafe { ((*info).si_code, (*info).si_addr() as usize, SignalContext::from_raw(context)) };
    match (signal, code) {
        (libc::SIGSEGV, SEGV_ACCERR) if IS_IN_HANDLER.load(SeqCst) => open_page(address),
        (libc::SIGSEGV, SEGV_ACCERR) => {
            update_dry_run(|dry_run| dry_run.handle_access(&context, address));
            context.set_single_step(true);
        }
        (libc::SIGTRAP, libc::TRAP_TRACE) => {
            context.set_single_step(false);
            close_pages();
        }
        (libc::SIGSYS, _) if !IS_IN_HANDLER.load(SeqCst) => {
            update_dry_run(|dry_run| dry_run.emulate_system_call(&mut context));
            close_pages();
        }
        _ => exit_child(),
    }
}

impl WatchResult {
    fn find_invalid_byte(&self, state: &State, watch: &HostWatch, addresses: Range<usize>) -> Option<usize> {
        let before = addresses.start..addresses.end.min(self.written_start);
        let after = addresses.start.max(self.written_end)..addresses.end;
        let parts = [before, after].into_iter().filter(|part| !self.is_ended && overlaps(part, &watch.host));
        parts.filter(|part| !part.is_empty()).find_map(|part| watch.find_invalid_byte(state, part))
    }

    fn record_write(&mut self, addresses: Range<usize>) {
        self.written_start =
            if self.written_end == 0 { addresses.start } else { self.written_start.min(addresses.start) };
        self.written_end = self.written_end.max(addresses.end);
    }
}

impl HostDryRun {
    fn record_read(&mut self, index: usize, address: usize, instruction: usize) {
        let result = &mut self.results[index];
        result.is_ended = true;
        if !self.watches[index].is_pending_download(self.state) || self.team.is_current() {
            // The instruction is stored first, in case the unwinder fails.
            (result.read_address, result.frames[0]) = (address, instruction + 1);
            let frames = capture_backtrace();
            let callers = frames.iter().skip_while(|&&frame| frame != instruction).skip(1);
            result.frames[1..].iter_mut().zip(callers).for_each(|(frame, &caller)| *frame = caller);
        }
    }

    /// Opens the page at `address` for one instruction, or for good if nothing on it needs watching.
    fn handle_access(&mut self, context: &SignalContext, address: usize) {
        let (page, instruction) = (get_page_range(address), context.get_instruction_pointer());
        if !self.watches.iter().any(|watch| overlaps(&watch.host, &page)) {
            exit_child();
        }
        let access = self.decoder.decode_access(context, address);
        let mut needs_watching = false;
        for index in 0..self.watches.len() {
            let (state, watch, result) = (self.state, &self.watches[index], &mut self.results[index]);
            if result.find_invalid_byte(state, watch, page.clone()).is_none() {
                continue;
            }
            let is_invalid = |address| result.find_invalid_byte(state, watch, address..address + 1).is_some();
            let is_use = || !access.is_vector_copy && !is_in_libc(instruction);
            let first = result.find_invalid_byte(state, watch, access.read.clone()).filter(|_| {
                !is_in_this_library(instruction)
                    && (!watch.is_uninitialized(state) || (is_use() && access.read.clone().all(is_invalid)))
            });
            if let Some(first) = first {
                self.record_read(index, first, instruction);
                continue;
            }
            result.step_count += 1;
            let has_steps_left = result.step_count <= MAX_STEP_COUNT;
            if result.find_invalid_byte(state, watch, access.written.clone()).is_some() {
                result.record_write(if has_steps_left { access.written.clone() } else { page.clone() });
            }
            needs_watching |= has_steps_left;
        }
        if needs_watching {
            return open_page(address);
        }
        let is_this_page = |open_page: &&AtomicUsize| page.contains(&open_page.load(SeqCst));
        OPEN_PAGES
            .iter()
            .take(OPEN_PAGE_COUNT.load(SeqCst))
            .filter(is_this_page)
            .for_each(|page| page.store(0, SeqCst));
        if !unprotect_pages(page.clone()) {
            exit_child();
        }
    }

    /// Checks the bytes that a system call would write, and returns their count.
    fn check_output(&mut self, start: usize, size: usize, instruction: usize) -> usize {
        for index in 0..self.watches.len() {
            let addresses = start..start.saturating_add(size);
            if let Some(first) = self.results[index].find_invalid_byte(self.state, &self.watches[index], addresses) {
                self.record_read(index, first, instruction);
            }
        }
        size
    }

    /// Lets output appear to succeed. The child ends at any call whose result it cannot know.
    fn emulate_system_call(&mut self, context: &mut SignalContext) {
        let ((number, arguments), instruction) = (context.get_system_call(), context.get_instruction_pointer());
        let result = match number {
            libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_sendto => {
                self.check_output(arguments[1], arguments[2], instruction)
            }
            libc::SYS_writev | libc::SYS_pwritev => {
                // SAFETY: the program passed an array of this length. If it is invalid, the child ends.
                let vectors = unsafe { std::slice::from_raw_parts(arguments[1] as *const libc::iovec, arguments[2]) };
                vectors
                    .iter()
                    .map(|vector| self.check_output(vector.iov_base as usize, vector.iov_len, instruction))
                    .sum()
            }
            libc::SYS_openat if arguments[2] as c_int & libc::O_ACCMODE != libc::O_RDONLY => {
                // SAFETY: the name is a C string.
                unsafe { libc::memfd_create(c"discarded".as_ptr(), 0) as usize }
            }
            libc::SYS_futex if arguments[1] as c_int & libc::FUTEX_CMD_MASK == libc::FUTEX_WAKE => 0,
            libc::SYS_madvise | libc::SYS_fsync => 0,
            _ => exit_child(),
        };
        context.set_system_call_result(result);
    }
}
