//! Single-steps an instruction whose operand is on a protected page.
//!
//! Unprotecting the page would hide the accesses of other threads. Instead a relocated copy of the instruction runs on a
//! copy of the page, and its changes are written back through `/proc/self/mem`, which ignores protection.

use super::instruction::{MAX_OPERAND_SIZE, RelocatedInstruction};
use super::signal_context::SignalContext;
use crate::address::PAGE_SIZE;
use crate::os::pages::{self, READ_WRITE};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Runs one step at a time.
pub struct Stepper {
    /// Four pages: the instruction, then the page copy between the edges of its two neighbours.
    buffer: usize,
    /// Open only while pages are protected, since it would not follow a `fork` and the program may close it.
    memory_file: Option<File>,
    step: Option<Step>,
}

/// A protected page at the time of a fault, with [`MAX_OPERAND_SIZE`] bytes on each side of the fault address.
#[derive(Clone, Copy)]
pub struct PageCopy {
    /// From an address to its copy.
    displacement: usize,
    page: usize,
}

impl PageCopy {
    pub fn get_bytes(self, addresses: Range<usize>) -> &'static [u8] {
        assert!(self.page - PAGE_SIZE <= addresses.start && addresses.end <= self.page + 2 * PAGE_SIZE);
        // SAFETY: the buffer is never unmapped, and has one page on each side of the copy.
        unsafe { std::slice::from_raw_parts(addresses.start.wrapping_add(self.displacement) as _, addresses.len()) }
    }
}

/// The state that [`Stepper::end_step`] restores.
struct Step {
    page_copy: PageCopy,
    operand: Range<usize>,
    original_bytes: [u8; 2 * MAX_OPERAND_SIZE],
    instruction: RelocatedInstruction,
    register_value: usize,
    signal_mask: u64,
}

impl Stepper {
    /// `None` on a hardened system that forbids executable data or forced writes.
    pub fn new() -> Option<Self> {
        let buffer = pages::map_anonymous(0, 4 * PAGE_SIZE, READ_WRITE | libc::PROT_EXEC, libc::MAP_PRIVATE).ok()?;
        let probe_page = pages::get_page_range(buffer + PAGE_SIZE);
        // SAFETY: nothing else knows the page, and it is unprotected again below.
        unsafe { pages::protect_pages(probe_page.clone(), libc::PROT_NONE) };
        let can_write = open_memory_file()?.write_all_at(&[0], probe_page.start as u64).is_ok();
        (pages::unprotect_pages(probe_page) && can_write).then_some(Self { buffer, memory_file: None, step: None })
    }

    /// Returns whether steps can be taken.
    pub fn open_memory(&mut self) -> bool {
        self.memory_file = open_memory_file();
        self.memory_file.is_some()
    }

    pub fn close_memory(&mut self) {
        self.memory_file = None;
    }

    /// Replaces the previous copy.
    pub fn copy_page(&mut self, fault_address: usize) -> Option<PageCopy> {
        let page = pages::get_page_range(fault_address);
        let displacement = (self.buffer + 2 * PAGE_SIZE).wrapping_sub(page.start);
        let file = self.memory_file.as_ref()?;
        let copy_range = |range: Range<usize>| {
            // SAFETY: the copy of the page and of its neighbours' edges lies in the buffer.
            let copy =
                unsafe { std::slice::from_raw_parts_mut(range.start.wrapping_add(displacement) as _, range.len()) };
            file.read_exact_at(copy, range.start as u64).ok()
        };
        // A neighbour need not be mapped.
        copy_range(fault_address - MAX_OPERAND_SIZE..page.start);
        copy_range(page.end..fault_address + MAX_OPERAND_SIZE);
        copy_range(page.clone()).map(|()| PageCopy { displacement, page: page.start })
    }

    /// Makes the thread resume at the relocated instruction, and trap after it.
    pub fn begin_step(
        &mut self,
        context: &mut SignalContext,
        fault_address: usize,
        page_copy: PageCopy,
        instruction: RelocatedInstruction,
    ) {
        let register_value = context.get_register(instruction.address_register);
        let copy_address = instruction.operand_address.wrapping_add(page_copy.displacement);
        context.set_register(instruction.address_register, copy_address);
        context.set_instruction_pointer(self.buffer);
        context.set_single_step(true);
        // SAFETY: the first page of the buffer is reserved for the instruction.
        unsafe { (self.buffer as *mut u8).copy_from(instruction.code.as_ptr(), instruction.code_size) };
        let operand = fault_address - MAX_OPERAND_SIZE..fault_address + MAX_OPERAND_SIZE;
        let original_bytes = page_copy.get_bytes(operand.clone()).try_into().expect("the lengths are equal");
        // The program's signal handlers must not run during the step.
        let signal_mask = context.replace_signal_mask(!(1 << (libc::SIGTRAP - 1)));
        self.step = Some(Step { page_copy, operand, original_bytes, instruction, register_value, signal_mask });
    }

    /// Called from the trap that follows [`Stepper::begin_step`].
    pub fn end_step(&mut self, context: &mut SignalContext) {
        let (Some(step), Some(file)) = (self.step.take(), &self.memory_file) else { return };
        let bytes = step.page_copy.get_bytes(step.operand.clone());
        let is_changed = |offset: &usize| bytes[*offset] != step.original_bytes[*offset];
        // Only changed bytes are written, since other threads may be using a neighbouring page.
        let mut end = 0;
        while let Some(start) = (end..bytes.len()).find(is_changed) {
            end = start + (start..bytes.len()).take_while(is_changed).count();
            file.write_all_at(&bytes[start..end], (step.operand.start + start) as u64).expect("the page is mapped");
        }
        context.replace_signal_mask(step.signal_mask);
        context.set_single_step(false);
        context.set_register(step.instruction.address_register, step.register_value);
        if step.instruction.is_call {
            // SAFETY: the call has just pushed its return address there.
            unsafe { *(context.get_stack_pointer() as *mut usize) = step.instruction.next_instruction };
        } else if context.get_instruction_pointer() == self.buffer + step.instruction.code_size {
            context.set_instruction_pointer(step.instruction.next_instruction);
        }
    }
}

fn open_memory_file() -> Option<File> {
    File::options().read(true).write(true).open("/proc/self/mem").ok()
}
