//! The registers of a thread that a signal interrupted.

use crate::address::PAGE_SIZE;
use crate::source::is_in_address_space;
use std::ffi::{c_int, c_void};

/// The end of the lower half of the address space. Any access to the upper half faults and reports its address.
pub const USER_ADDRESS_LIMIT: usize = 1 << 47;

const TRAP_FLAG: i64 = 0x100;
const WRITE_FAULT_FLAG: i64 = 2;
/// Enough for the faulting instruction and the look-ahead of the decoder.
const MAX_CODE_SIZE: usize = 192;
/// The index in `gregs` of each general register, in the order of their encodings.
const REGISTER_INDEXES: [c_int; 16] = {
    use libc::*;
    [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9, REG_R10, REG_R11,
        REG_R12, REG_R13, REG_R14, REG_R15,
    ]
};

/// Changes take effect when the signal handler returns.
pub struct SignalContext<'a>(&'a mut libc::ucontext_t);

impl SignalContext<'_> {
    /// # Safety
    /// `context` must be the third argument of the running signal handler.
    pub unsafe fn from_raw(context: *mut c_void) -> Self {
        // SAFETY: the kernel passes a `ucontext_t` that only this handler uses.
        Self(unsafe { &mut *context.cast() })
    }

    fn get_saved_value(&self, index: c_int) -> usize {
        self.0.uc_mcontext.gregs[index as usize] as usize
    }

    fn set_saved_value(&mut self, index: c_int, value: usize) {
        self.0.uc_mcontext.gregs[index as usize] = value as i64;
    }

    pub fn get_instruction_pointer(&self) -> usize {
        self.get_saved_value(libc::REG_RIP)
    }

    pub(super) fn set_instruction_pointer(&mut self, address: usize) {
        self.set_saved_value(libc::REG_RIP, address);
    }

    pub fn get_stack_pointer(&self) -> usize {
        self.get_saved_value(libc::REG_RSP)
    }

    /// `number` is the encoding of a general register.
    pub(super) fn get_register(&self, number: usize) -> usize {
        self.get_saved_value(REGISTER_INDEXES[number])
    }

    pub(super) fn set_register(&mut self, number: usize, value: usize) {
        self.set_saved_value(REGISTER_INDEXES[number], value);
    }

    /// Applies `update` to each general register and to the instruction pointer.
    pub fn update_registers(&mut self, update: impl Fn(usize) -> usize) {
        (0..=libc::REG_RIP).for_each(|index| self.set_saved_value(index, update(self.get_saved_value(index))));
    }

    /// For `SIGSYS`: the number of the system call, and its first three arguments.
    pub fn get_system_call(&self) -> (std::ffi::c_long, [usize; 3]) {
        let arguments = [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX].map(|index| self.get_saved_value(index));
        (self.get_saved_value(libc::REG_RAX) as _, arguments)
    }

    pub fn set_system_call_result(&mut self, result: usize) {
        self.set_saved_value(libc::REG_RAX, result);
    }

    pub fn is_write_fault(&self) -> bool {
        self.get_saved_value(libc::REG_ERR) as i64 & WRITE_FAULT_FLAG != 0
    }

    /// While enabled, the thread gets `SIGTRAP` after each instruction.
    pub fn set_single_step(&mut self, is_enabled: bool) {
        let flags = &mut self.0.uc_mcontext.gregs[libc::REG_EFL as usize];
        *flags = if is_enabled { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
    }

    /// Bit `n - 1` stands for signal `n`. Only these 64 bits of the saved mask exist.
    pub(super) fn replace_signal_mask(&mut self, mask: u64) -> u64 {
        // SAFETY: a `sigset_t` begins with that word.
        unsafe { (&raw mut self.0.uc_sigmask).cast::<u64>().replace(mask) }
    }

    /// The machine code from the instruction pointer on.
    pub(super) fn get_code(&self) -> &'static [u8] {
        let start = self.get_instruction_pointer();
        let size_on_page = PAGE_SIZE - start % PAGE_SIZE;
        let is_readable = size_on_page >= MAX_CODE_SIZE || is_in_address_space(start + size_on_page);
        // SAFETY: the thread is executing the first page, and the second was found to be mapped.
        unsafe { std::slice::from_raw_parts(start as _, if is_readable { MAX_CODE_SIZE } else { size_on_page }) }
    }
}
