//! Explains a crash in a kernel or a copy. It runs in a child process, so that the fault handler need not allocate.

use super::bytes::{copy_if_readable, read_word};
use super::object_file::find_object;
use super::poison::is_poison_address;
use super::problem::{Crash, CrashCause, Problem, Subject, strip_section};
use super::signals::Fault;
use super::source_lines::capture_backtrace;
use super::state::{Construct, State};
use super::{arena, pointers};
use crate::address::{HostAddr, HostRange, WORD_SIZE};
use crate::os::x86_64::instruction::InstructionDecoder;
use crate::source::VariableName;

/// The largest offset from a pointer at which an access is attributed to it.
const MAX_ACCESS_OFFSET: usize = 1 << 32;
const MAX_SEARCHED_SIZE: usize = 64 << 10;
const MAX_POINTER_NAMES: usize = 4;

/// `is_own_construct` says whether the faulting thread is the one that executes `construct`.
pub fn report_crash(state: &mut State, construct: &Construct, fault: &Fault, is_own_construct: bool) {
    let instruction = fault.context.get_instruction_pointer();
    let mut frames = vec![instruction + 1];
    if instruction != fault.address {
        frames.extend(capture_backtrace().into_iter().skip_while(|&frame| frame != instruction).skip(1));
    }
    // Linux gives no address for a pointer that is not canonical, as one that holds poison.
    let address = match (fault.signal, fault.code) {
        (libc::SIGSEGV | libc::SIGBUS, libc::SI_KERNEL) => {
            InstructionDecoder::default().find_operand_address(&fault.context)
        }
        (libc::SIGSEGV | libc::SIGBUS, 1..) => Some(fault.address),
        _ => None,
    };
    let is_in_image = frames.iter().any(|&frame| find_object(frame).is_some_and(|object| object.is_image));
    let is_copied = |host: HostRange| address.is_none_or(|address| host.contains(HostRange::new(HostAddr(address), 0)));
    let copy = construct.copies.iter().find(|(_, data)| is_copied(data.host)).or(construct.copies.first());
    let (cause, subject) = match (copy, address) {
        (Some(&(direction, data)), _) => {
            let offset = address.map_or(0, |address| address.wrapping_sub(data.host.begin.0) as isize);
            (
                CrashCause::Copy(direction),
                Subject { name: data.name, size: data.host.len(), offset, ..Subject::default() },
            )
        }
        _ if !is_own_construct && !is_in_image => return,
        _ if construct.image.is_none() => (CrashCause::Construct, Subject::default()),
        (None, Some(_)) if copy_if_readable(fault.context.get_stack_pointer() - WORD_SIZE, WORD_SIZE).is_none() => {
            (CrashCause::StackOverflow, Subject::default())
        }
        (None, Some(address)) => explain_address(state, construct, address),
        (None, None) => (CrashCause::Unknown, Subject::default()),
    };
    state.report.running_image = construct.image;
    let frames = if construct.image.is_none() { &[] } else { &frames[..] };
    let problem = Problem::Crash(Crash { signal: fault.signal, address, cause });
    state.report.add_finding_with_backtrace(problem, construct.site, subject, frames);
}

/// Finds the pointers from which the kernel may have derived `address`, and else the nearest allocation.
fn explain_address(state: &mut State, construct: &Construct, address: usize) -> (CrashCause, Subject) {
    let is_source = |value: usize| {
        address.wrapping_sub(value) < MAX_ACCESS_OFFSET || (is_poison_address(address) && is_poison_address(value))
    };
    let mut pointers = Vec::new();
    let items = construct.items.iter().filter(|_| !arena::contains_address(address));
    let null_arguments = items.filter(|item| item.host.is_empty() && is_source(item.base.0));
    pointers.extend(null_arguments.filter_map(|item| item.name.get_text()));
    // A member that is not mapped holds poison, whether it lies between the mapped members or in a redzone.
    if is_poison_address(address) {
        let item_names = construct.items.iter().map(|item| item.name);
        let mapped_names = item_names.clone().chain(state.shadows.iter().map(|shadow| shadow.name));
        let mapped_names: Vec<_> = mapped_names.filter_map(VariableName::get_text).collect();
        let siblings = item_names.flat_map(|name| state.layouts.list_sibling_pointers(name));
        pointers.extend(siblings.filter(|sibling| mapped_names.iter().all(|name| strip_section(name) != sibling)));
    }
    for shadow in
        construct.reachable.iter().filter_map(|&key| state.shadows.get(key)).filter(|shadow| shadow.is_on_cpu())
    {
        let offsets = (0..shadow.size.min(MAX_SEARCHED_SIZE) / WORD_SIZE).map(|index| index * WORD_SIZE);
        for offset in offsets.filter(|&offset| !shadow.is_attached(offset)) {
            // SAFETY: the word lies in the allocation, which is in this address space.
            let value = unsafe { read_word(shadow.device_address + offset) };
            let subject = shadow.get_subject(offset as isize);
            if is_source(value) && !arena::contains_address(value) && pointers.len() < 16 * MAX_POINTER_NAMES {
                pointers.extend(state.layouts.get_pointer_name(subject));
            }
        }
    }
    let mut names: Vec<String> = Vec::new();
    for name in pointers {
        if !names.contains(&name) && names.len() < MAX_POINTER_NAMES {
            names.push(name);
        }
    }
    let is_uninitialized = is_poison_address(address);
    let is_far = !arena::contains_address(address) && !pointers::is_host_address(address);
    match state.shadows.find_nearest(construct.device, address) {
        Some((shadow, distance)) if names.is_empty() && !is_uninitialized && (!is_far || distance < 1 << 40) => {
            (CrashCause::NearestMapping, shadow.get_subject(address.wrapping_sub(shadow.device_address) as isize))
        }
        _ => (CrashCause::Pointers { names, is_uninitialized }, Subject::default()),
    }
}
