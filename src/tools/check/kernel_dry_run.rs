//! Determines whether a kernel dereferences a host pointer, without changing what the program computes.
//!
//! A forked child runs the kernel first, with no open file, with shared memory read-only, and with each candidate pointer changed to an alias that
//! faults. Any other outcome of the child is ignored. The program then runs the unmodified kernel.

use super::bytes::read_word;
use super::child::{self, SharedArray, exit_child};
use super::signals::{self, Fault};
use crate::address::{HostAddr, HostRange};
use crate::os::loader::{find_global_function, find_object_extent};
use crate::os::x86_64::signal_context::USER_ADDRESS_LIMIT;
use std::io;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

/// Moves an address into the upper half of the address space.
const ALIAS_BITS: usize = !(USER_ADDRESS_LIMIT - 1);
/// A kernel nearly always dereferences a pointer early. A kernel that waits for another thread never ends. There is a
/// second attempt, since a child also hangs on a lock that another thread held during the fork.
const TIMEOUTS: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(2)];
const MAX_FAULT_COUNT: usize = 1000;
/// The largest offset from a pointer at which an access is attributed to it.
const MAX_ACCESS_OFFSET: usize = 1 << 34;

const READ_FLAG: u8 = 1;
const WRITE_FLAG: u8 = 2;

/// The word at `address` in this process, whose `value` is a host address.
#[derive(Clone, Copy)]
pub struct CandidatePointer {
    pub address: usize,
    pub value: usize,
}

struct DryRun {
    pointers: Vec<CandidatePointer>,
    /// One for each pointer, shared with the parent.
    access_flags: SharedArray<AtomicU8>,
    fault_count: AtomicUsize,
}

static DRY_RUN: OnceLock<DryRun> = OnceLock::new();
/// Handles such as allocators are host pointers that only libomp dereferences.
static LIBOMP_EXTENT: LazyLock<HostRange> = LazyLock::new(|| {
    // SAFETY: the function is never called.
    unsafe { find_global_function::<usize>(c"__kmpc_fork_call") }.and_then(find_object_extent).unwrap_or_default()
});

pub fn is_in_progress() -> bool {
    DRY_RUN.get().is_some()
}

/// Returns the index of each of `pointers` that the kernel dereferenced, and whether it wrote through it.
///
/// The child gets `None`, and must continue to the kernel. No lock may be held.
pub fn run_kernel(pointers: Vec<CandidatePointer>) -> io::Result<Option<Vec<(usize, bool)>>> {
    LazyLock::force(&LIBOMP_EXTENT);
    let access_flags = SharedArray::<AtomicU8>::new(pointers.len())?;
    for timeout in TIMEOUTS {
        // SAFETY: fork handlers restore the state of the child's libraries. libomp needs that to start new threads.
        let child = unsafe { libc::fork() };
        let has_ended = match child {
            ..0 => return Err(io::Error::last_os_error()),
            0 => {
                start_child(DryRun { pointers, access_flags, fault_count: 0.into() });
                return Ok(None);
            }
            _ => child::wait_for_child(child, timeout),
        };
        // libomp registers each process in a file that it removes only at a normal exit.
        for directory in ["/dev/shm", "/tmp"] {
            // SAFETY: `getuid` has no preconditions.
            _ = std::fs::remove_file(format!("{directory}/__KMP_REGISTERED_LIB_{child}_{}", unsafe { libc::getuid() }));
        }
        if has_ended {
            break;
        }
    }
    let flags = access_flags.iter().map(|flags| flags.load(Relaxed)).enumerate();
    Ok(Some(flags.filter(|&(_, flags)| flags != 0).map(|(index, flags)| (index, flags & WRITE_FLAG != 0)).collect()))
}

fn start_child(dry_run: DryRun) {
    extern "C" fn skip_exit_handlers() {
        exit_child()
    }
    child::protect_shared_memory(libc::PROT_READ, &dry_run.access_flags);
    child::initialize_child();
    // SAFETY: this process exists only to run the kernel, and each pointer is a word of its private memory.
    unsafe {
        libc::atexit(skip_exit_handlers);
        for pointer in &dry_run.pointers {
            (pointer.address as *mut usize).write_unaligned(pointer.value | ALIAS_BITS);
        }
    }
    DRY_RUN.get_or_init(|| dry_run);
    signals::install_handler(libc::SIGSEGV);
}

/// Records which pointer was dereferenced, and removes its alias so that the kernel can continue.
pub fn handle_fault(fault: &mut Fault) -> bool {
    let dry_run = DRY_RUN.get().expect("this process is the child");
    let (address, instruction) = (fault.address.wrapping_sub(ALIAS_BITS), fault.context.get_instruction_pointer());
    // Indexes are seldom negative, so a pointer below the address is more likely.
    let get_distance =
        |value: usize| if value <= address { address - value } else { (value - address).saturating_mul(64) };
    let nearest = dry_run.pointers.iter().map(|pointer| pointer.value).min_by_key(|&value| get_distance(value));
    let nearest = nearest.filter(|&value| address < USER_ADDRESS_LIMIT && get_distance(value) < MAX_ACCESS_OFFSET);
    let Some(value) = nearest.filter(|_| dry_run.fault_count.fetch_add(1, Relaxed) < MAX_FAULT_COUNT) else {
        exit_child()
    };
    // On a CPU device, an indirect call jumps to the address of a host function.
    let is_data_access =
        instruction != fault.address && !LIBOMP_EXTENT.contains(HostRange::new(HostAddr(instruction), 0));
    let mut matching =
        dry_run.pointers.iter().zip(dry_run.access_flags.iter()).filter(|(pointer, _)| pointer.value == value);
    if let Some((_, flags)) = matching.clone().next().filter(|_| is_data_access) {
        flags.fetch_or(if fault.context.is_write_fault() { WRITE_FLAG } else { READ_FLAG }, Relaxed);
    }
    // SAFETY: each pointer is a word of this process's private memory.
    matching.try_for_each(|(pointer, _)| unsafe {
        (read_word(pointer.address) == value | ALIAS_BITS)
            .then(|| (pointer.address as *mut usize).write_unaligned(value))
    });
    let derived_addresses = value.min(address).saturating_sub(64)..=value.max(address) + 64;
    fault.context.update_registers(|register| {
        Some(register.wrapping_sub(ALIAS_BITS))
            .filter(|address| derived_addresses.contains(address))
            .unwrap_or(register)
    });
    true
}
