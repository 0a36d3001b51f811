//! Decodes an instruction that has faulted: which bytes it accesses, and how to apply it to other memory.
//!
//! Uncertainty must not cause a finding, so a read is never reported wider than it is, nor a write narrower.

use super::signal_context::SignalContext;
use crate::address::PAGE_SIZE;
use iced_x86::Mnemonic::*;
use iced_x86::{
    Decoder, DecoderOptions, Encoder, FlowControl, Instruction, InstructionInfoFactory, OpAccess, OpKind, Register,
};
use std::ops::Range;

/// The size of the widest vector.
pub const MAX_OPERAND_SIZE: usize = 64;
const MAX_INSTRUCTION_SIZE: usize = 15;
/// The number of instructions that are searched for the first use of a loaded vector.
const LOOK_AHEAD_COUNT: usize = 12;

/// The addresses that an instruction accesses, from the fault address on.
#[derive(Debug)]
pub struct MemoryAccess {
    pub read: Range<usize>,
    pub written: Range<usize>,
    /// The instruction may be setting a bit-field, which loads the bits around it.
    pub is_bit_masked: bool,
    /// It loads a whole vector, which the following instructions only store.
    pub is_vector_copy: bool,
}

/// An instruction whose memory operand has been replaced by `[address_register]`.
#[derive(Debug)]
pub struct RelocatedInstruction {
    pub(super) code: [u8; MAX_INSTRUCTION_SIZE],
    pub(super) code_size: usize,
    /// The encoding of a general register that the instruction does not otherwise use.
    pub(super) address_register: usize,
    pub(super) operand_address: usize,
    pub(super) next_instruction: usize,
    pub(super) is_call: bool,
}

/// Only [`InstructionDecoder::default`] allocates, so the other methods may run in a signal handler.
pub struct InstructionDecoder {
    info_factory: InstructionInfoFactory,
    encoder: Encoder,
}

impl Default for InstructionDecoder {
    fn default() -> Self {
        // The first decoder builds the opcode tables.
        _ = Decoder::new(64, &[0x90], DecoderOptions::NONE).decode();
        let encoder = Encoder::try_with_capacity(64, 2 * MAX_INSTRUCTION_SIZE).expect("64 is a valid bitness");
        Self { info_factory: InstructionInfoFactory::new(), encoder }
    }
}

fn create_decoder(context: &SignalContext) -> Decoder<'static> {
    Decoder::with_ip(64, context.get_code(), context.get_instruction_pointer() as u64, DecoderOptions::NONE)
}

/// `None` for a vector index and for thread-local storage.
fn get_address_component(context: &SignalContext, register: Register) -> Option<u64> {
    match register {
        Register::ES | Register::CS | Register::SS | Register::DS => Some(0),
        _ => register.is_gpr().then(|| context.get_register(register.full_register().number()) as u64),
    }
}

impl InstructionDecoder {
    pub fn decode_access(&mut self, context: &SignalContext, fault_address: usize) -> MemoryAccess {
        let mut decoder = create_decoder(context);
        let instruction = decoder.decode();
        let operand = self.info_factory.info(&instruction).used_memory().iter().find_map(|memory| {
            let start = memory.virtual_address(0, |register, _, _| get_address_component(context, register))? as usize;
            // The operand of a repeated string instruction has no size of its own.
            let size = Some(memory.memory_size().size()).filter(|&size| size > 0);
            let range = start..start.wrapping_add(size.unwrap_or(instruction.memory_size().size()));
            range.contains(&fault_address).then_some((range, memory.access()))
        });
        let exact_operand = operand.filter(|_| !is_masked(&instruction));
        let make_range = |end: usize| fault_address..end.max(fault_address);

        if context.is_write_fault() {
            // The loader saves the registers in an area of its own stack frame, whose size is not in the instruction.
            let saves_state = matches!(instruction.mnemonic(), Xsave | Xsave64 | Xsavec | Xsavec64);
            let max_size = if saves_state { 1 } else { MAX_OPERAND_SIZE };
            let written = make_range(exact_operand.as_ref().map_or(fault_address + max_size, |o| o.0.end));
            // An exchange is how compilers implement an atomic store.
            let is_update = matches!(exact_operand, Some((_, OpAccess::ReadWrite | OpAccess::ReadCondWrite)))
                && instruction.mnemonic() != Xchg;
            let read = if is_update { written.clone() } else { make_range(0) };
            return MemoryAccess { read, written, is_bit_masked: is_bit_mask(&instruction), is_vector_copy: false };
        }

        let mut block = [instruction; LOOK_AHEAD_COUNT];
        let mut count = 1;
        while count < block.len() && block[count - 1].flow_control() == FlowControl::Next {
            (block[count], count) = (decoder.decode(), count + 1);
        }
        let end = match exact_operand {
            None => fault_address + 1,
            Some((operand, _)) if instruction.has_rep_prefix() && instruction.is_string_instruction() => {
                let size = operand.len().saturating_mul(context.get_register(Register::RCX.number()));
                operand.start.saturating_add(size).min((fault_address + 1).next_multiple_of(PAGE_SIZE))
            }
            Some((operand, _)) => operand.start + operand.len().min(get_used_size(&block[..count])),
        };
        let is_bit_masked =
            !instruction.op0_register().is_vector_register() && block[..count].iter().take(5).any(is_bit_mask);
        let is_vector_copy = is_vector_move(&instruction)
            && instruction.memory_size().size() >= 16
            && find_first_use(&block[..count]).is_none();
        MemoryAccess { read: make_range(end), written: make_range(0), is_bit_masked, is_vector_copy }
    }

    /// The address of the instruction's first memory operand.
    pub fn find_operand_address(&mut self, context: &SignalContext) -> Option<usize> {
        let memory = *self.info_factory.info(&create_decoder(context).decode()).used_memory().first()?;
        Some(memory.virtual_address(0, |register, _, _| get_address_component(context, register))? as usize)
    }

    /// `None` unless the instruction has one explicit memory operand of at most [`MAX_OPERAND_SIZE`] bytes.
    pub fn relocate_instruction(&mut self, context: &SignalContext) -> Option<RelocatedInstruction> {
        let mut instruction = create_decoder(context).decode();
        let operand = (0..instruction.op_count()).find(|&operand| instruction.op_kind(operand) == OpKind::Memory)?;
        let operand_address =
            instruction.virtual_address(operand, 0, |register, _, _| get_address_component(context, register))?;
        let info = self.info_factory.info(&instruction);
        let is_used = |register| info.used_registers().iter().any(|used| used.register().full_register() == register);
        let candidates = [Register::RSI, Register::RDI, Register::RBX, Register::R8, Register::R9];
        let address_register = candidates.into_iter().find(|&register| !is_used(register))?;
        let has_one_operand = info.used_memory().len() == 1 || matches!(instruction.mnemonic(), Call | Push);
        if !has_one_operand || !(1..=MAX_OPERAND_SIZE).contains(&instruction.memory_size().size()) {
            return None;
        }
        instruction.set_memory_base(address_register);
        instruction.set_memory_index(Register::None);
        instruction.set_memory_index_scale(1);
        instruction.set_memory_displacement64(0);
        instruction.set_memory_displ_size(0);

        let code_size = self.encoder.encode(&instruction, 0).ok();
        let (mut buffer, mut code) = (self.encoder.take_buffer(), [0; MAX_INSTRUCTION_SIZE]);
        code.iter_mut().zip(buffer.drain(..)).for_each(|(byte, encoded)| *byte = encoded);
        self.encoder.set_buffer(buffer);
        Some(RelocatedInstruction {
            code,
            code_size: code_size?,
            address_register: address_register.number(),
            operand_address: operand_address as usize,
            next_instruction: instruction.next_ip() as usize,
            is_call: instruction.mnemonic() == Call,
        })
    }
}

fn is_masked(instruction: &Instruction) -> bool {
    instruction.op_mask() != Register::None
        || matches!(instruction.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq | Maskmovdqu)
}

fn is_bit_mask(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), And | Or)
}

fn is_vector_move(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Movups | Movupd | Movaps | Movapd | Movdqu | Movdqa | Movss | Movsd)
        || matches!(instruction.mnemonic(), Vmovups | Vmovupd | Vmovaps | Vmovapd | Vmovdqu | Vmovdqa)
        || matches!(instruction.mnemonic(), Vmovdqu32 | Vmovdqu64 | Vmovdqa32 | Vmovdqa64)
}

/// The first instruction, other than a move, that uses the register that `block[0]` loads.
fn find_first_use(block: &[Instruction]) -> Option<&Instruction> {
    let (load, following) = block.split_first().expect("the block holds the faulting instruction");
    let uses_result = |instruction: &&Instruction| {
        let mut registers = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
        !is_vector_move(instruction)
            && registers.any(|register| register.full_register() == load.op0_register().full_register())
    };
    following.iter().find(uses_result)
}

/// How many bytes of the operand of `block[0]` are certain to be used.
///
/// To gather one member of several structs, compilers load whole vectors and then shuffle the other members away.
fn get_used_size(block: &[Instruction]) -> usize {
    let load = &block[0];
    let first_use = find_first_use(block).filter(|_| is_vector_move(load));
    match load.mnemonic() {
        // String routines compare whole vectors, past the terminator.
        Pcmpeqb | Vpcmpeqb | Vpcmpb | Vpcmpub | Pminub | Vpminub | Pcmpistri | Vpcmpistri => 1,
        _ => get_shuffle_element_size(load).or_else(|| get_shuffle_element_size(first_use?)).unwrap_or(usize::MAX),
    }
}

#[rustfmt::skip]
fn get_shuffle_element_size(instruction: &Instruction) -> Option<usize> {
    match instruction.mnemonic() {
        Unpcklpd | Vunpcklpd | Unpckhpd | Vunpckhpd | Shufpd | Vshufpd | Blendpd | Vblendpd | Movddup | Vmovddup
        | Movlps | Vmovlps | Movlpd | Vmovlpd | Movhps | Vmovhps | Movhpd | Vmovhpd | Movlhps | Vmovlhps
        | Movhlps | Vmovhlps | Punpcklqdq | Vpunpcklqdq | Punpckhqdq | Vpunpckhqdq | Vpermq | Vpermpd | Vpermilpd
        | Vperm2f128 | Vperm2i128 | Vinsertf128 | Vinserti128 | Vpermi2pd | Vpermi2q | Vpermt2pd | Vpermt2q => Some(8),
        Unpcklps | Vunpcklps | Unpckhps | Vunpckhps | Shufps | Vshufps | Blendps | Vblendps | Movsldup | Vmovsldup
        | Movshdup | Vmovshdup | Punpckldq | Vpunpckldq | Punpckhdq | Vpunpckhdq | Pshufd | Vpshufd | Vpermd | Vpermps
        | Vpermilps | Vpermi2ps | Vpermi2d | Vpermt2ps | Vpermt2d | Vpblendd | Pblendw | Vpblendw | Palignr | Vpalignr
        | Insertps | Vinsertps => Some(4),
        Punpcklbw | Vpunpcklbw | Punpckhbw | Vpunpckhbw | Punpcklwd | Vpunpcklwd | Punpckhwd | Vpunpckhwd | Pshufb
        | Vpshufb | Pshuflw | Vpshuflw | Pshufhw | Vpshufhw | Packsswb | Vpacksswb | Packuswb | Vpackuswb | Packssdw
        | Vpackssdw | Packusdw | Vpackusdw | Pslld | Vpslld | Psrld | Vpsrld | Psrad | Vpsrad => Some(1),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: usize = 0x10000;

    /// Calls `inspect` as if `code` had faulted, with [`ADDRESS`] in each register.
    fn with_fault<T>(code: &[u8], is_write: bool, inspect: impl FnOnce(&SignalContext) -> T) -> T {
        const RETURN: u8 = 0xc3;
        let code = [code, &[RETURN; 256]].concat();
        // SAFETY: zeroes are a valid context.
        let mut raw_context: libc::ucontext_t = unsafe { std::mem::zeroed() };
        raw_context.uc_mcontext.gregs[libc::REG_ERR as usize] = i64::from(is_write) << 1;
        // SAFETY: the context outlives its use, and its instruction pointer addresses readable code.
        let mut context = unsafe { SignalContext::from_raw((&raw mut raw_context).cast()) };
        context.update_registers(|_| ADDRESS);
        context.set_instruction_pointer(code.as_ptr() as usize);
        inspect(&context)
    }

    fn decode_sizes(code: &[u8], is_write: bool) -> (usize, usize) {
        let access =
            with_fault(code, is_write, |context| InstructionDecoder::default().decode_access(context, ADDRESS));
        (access.read.len(), access.written.len())
    }

    #[test]
    fn access_sizes_are_the_operand_sizes() {
        assert_eq!(decode_sizes(&[0xf2, 0x0f, 0x10, 0x07], false), (8, 0), "movsd xmm0, [rdi]");
        assert_eq!(decode_sizes(&[0x0f, 0xb6, 0x07], false), (1, 0), "movzx eax, byte [rdi]");
        assert_eq!(decode_sizes(&[0xc5, 0xfd, 0x58, 0x07], false), (32, 0), "vaddpd ymm0, ymm0, [rdi]");
        assert_eq!(decode_sizes(&[0xc4, 0xe2, 0xf1, 0xb9, 0x07], false), (8, 0), "vfmadd231sd xmm0, xmm1, [rdi]");
        assert_eq!(decode_sizes(&[0x48, 0x89, 0x07], true), (0, 8), "mov [rdi], rax");
        assert_eq!(decode_sizes(&[0xf0, 0xff, 0x07], true), (4, 4), "lock inc dword [rdi]");
        assert_eq!(decode_sizes(&[0x5b], false), (8, 0), "pop rbx");
        assert_eq!(decode_sizes(&[0x48, 0x8b, 0x47, 0xfd], false), (5, 0), "mov rax, [rdi - 3]");
    }

    #[test]
    fn relocation_uses_a_free_register() {
        let relocate = |code: &[u8]| {
            let relocated =
                with_fault(code, false, |context| InstructionDecoder::default().relocate_instruction(context));
            relocated.map(|relocated| (relocated.code[..relocated.code_size].to_vec(), relocated.operand_address))
        };
        // mov rsi, [rax + r9 * 8 + 16] becomes mov rsi, [rdi]
        assert_eq!(relocate(&[0x4a, 0x8b, 0x74, 0xc8, 0x10]), Some((vec![0x48, 0x8b, 0x37], 9 * ADDRESS + 16)));
        // add dword [rip + 0x201], 5 becomes add dword [rsi], 5
        assert_eq!(relocate(&[0x83, 0x05, 1, 2, 0, 0, 5]).unwrap().0, [0x83, 0x06, 5]);
        // andn r14, r15, [r12] becomes andn r14, r15, [rsi]
        assert_eq!(
            relocate(&[0xc4, 0x42, 0x80, 0xf2, 0x34, 0x24]),
            Some((vec![0xc4, 0x62, 0x80, 0xf2, 0x36], ADDRESS))
        );
        assert_eq!(relocate(&[0xf3, 0xa4]), None, "rep movsb");
        assert_eq!(relocate(&[0xc4, 0xe2, 0x6d, 0x90, 0x04, 0x8f]), None, "vpgatherdd");
    }

    #[test]
    fn uncertainty_narrows_reads_and_widens_writes() {
        assert_eq!(decode_sizes(&[0x62, 0xf1, 0x7c, 0x49, 0x10, 0x07], false), (1, 0), "vmovups zmm0{{k1}}, [rdi]");
        assert_eq!(decode_sizes(&[0x62, 0xf1, 0x7c, 0x49, 0x11, 0x07], true), (0, 64), "vmovups [rdi]{{k1}}, zmm0");
        let gather = [0x0f, 0x10, 0x07, 0x0f, 0x10, 0x4f, 0x10, 0x0f, 0xc6, 0xc1, 0x88];
        assert_eq!(decode_sizes(&gather, false), (4, 0), "two loads and a shufps");
    }
}
