//! Everything that depends on the host's instruction set or calling convention. A port adds a sibling of this module.

pub mod call;
pub mod instruction;
pub mod out_of_line;
pub mod signal_context;
pub mod simd;

use crate::image::Architecture;

/// The architecture of the images that the CPU device runs.
pub const HOST_ARCHITECTURE: Architecture = Architecture::X86_64;
/// The relocations that store the address of an imported function.
pub const IMPORT_RELOCATION_TYPES: [u32; 2] = [6, 7]; // R_X86_64_GLOB_DAT and R_X86_64_JUMP_SLOT
