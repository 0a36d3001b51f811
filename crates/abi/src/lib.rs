//! The binary contract with clang, flang and libomp: `#[repr(C)]` mirrors, and what differs between compilers.

#[macro_use]
extern crate offramp_base;

/// Asserts at compile time a mirror's size, alignment and the offset of every field.
macro_rules! assert_layout {
    ($name:ident, $size:literal, $align:literal, { $($field:ident: $offset:literal),+ $(,)? }) => {
        const _: () = {
            assert!(size_of::<$name>() == $size && align_of::<$name>() == $align);
            $(assert!(std::mem::offset_of!($name, $field) == $offset);)+
            // The pattern fails to compile if the list above leaves a field out.
            let _ = |$name { $($field: _),+ }: $name| ();
        };
    };
}

mod async_info;
mod compiler_abi;
mod entries;
mod environment;
mod kernel;
mod map;
mod registration;
mod replay;
mod section;
mod section_syntax;
mod tasks;

pub use async_info::*;
pub use compiler_abi::{CallingConvention, CompilerAbi, EnvironmentSlot};
pub use entries::{Entry, EntryKind, EntryTable};
pub use environment::*;
pub use kernel::*;
pub use map::*;
pub use registration::*;
pub use replay::*;
pub use section::Section;
pub use section_syntax::{Operand, SectionSyntax, Triplet};
pub use tasks::*;

use offramp_base::error::Result;

/// The C array of `len` elements at `start`.
///
/// # Safety
/// Unless null, `start` must point at that many elements, which outlive the result.
#[inline]
pub unsafe fn borrow_c_array<'a, T>(start: *const T, len: usize, description: &str) -> Result<&'a [T]> {
    match (len, start.is_null()) {
        (0, _) => Ok(&[]),
        (_, true) => bail!("the array of {description} is null, but its length is {len}"),
        // SAFETY: `start` is not null, so it points at `len` elements.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, len) }),
    }
}

/// The bytes between two pointers.
///
/// # Safety
/// If `start` and `end` are in order and not null, the bytes between them must outlive the result.
pub unsafe fn borrow_c_bytes<'a>(start: *const u8, end: *const u8, description: &str) -> Result<&'a [u8]> {
    match (end as usize).checked_sub(start as usize) {
        // SAFETY: the `len` bytes from `start` to `end` are valid, unless `start` is null.
        Some(len) if len < 1 << 40 => unsafe { borrow_c_array(start, len, description) },
        _ => bail!("the bounds of the {description} are not valid: {start:p} to {end:p}"),
    }
}
