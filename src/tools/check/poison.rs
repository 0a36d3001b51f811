//! The pattern that fills uninitialized device memory and redzones.

use crate::address::{PAGE_SIZE, WORD_SIZE};
use std::ops::Range;

/// A quiet NaN as a float, half of a signalling NaN as a double, and an unlikely integer. It repeats every four addresses.
const POISON_WORD: u32 = 0xfff7_a5db;
const POISON_DOUBLE: u64 = (POISON_WORD as u64) << 32 | POISON_WORD as u64;
/// The results of converting the float to a double, and the double to a float.
const WIDENED_POISON: u64 = 0xfffe_f4bb_6000_0000;
const NARROWED_POISON: u32 = 0xfffd_2edf;
/// Arithmetic keeps the payload of a NaN, sets its quiet bit, and may change its sign.
const DOUBLE_QUIET_BIT: u64 = 1 << 51;
const DOUBLE_SIGN_BIT: u64 = 1 << 63;
const FLOAT_SIGN_BIT: u32 = 1 << 31;

/// A larger allocation is not poisoned, so that pages that the program never touches stay unallocated.
pub const MAX_POISONED_SIZE: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoisonState {
    /// A kernel may merely have copied it.
    Unchanged,
    /// A floating-point operation produced it from poison.
    Computed,
}

/// The poison for `size` bytes at `address`. `size` is at most a page.
pub fn get_poison(address: usize, size: usize) -> &'static [u8] {
    static POISON_PAGE: [[u8; 4]; PAGE_SIZE / 4 + 1] = [POISON_WORD.to_le_bytes(); _];
    &POISON_PAGE.as_flattened()[address % 4..][..size]
}

/// Whether `address` is a small offset from a pointer that holds poison.
pub fn is_poison_address(address: usize) -> bool {
    (address as u64).abs_diff(POISON_DOUBLE) < 1 << 36
}

/// The offset of the first word of `bytes` whose device address is a multiple of `N`, and the words from there.
fn get_aligned_words<const N: usize>(device_address: usize, bytes: &[u8]) -> (usize, &[[u8; N]]) {
    let first_offset = (device_address.wrapping_neg() % N).min(bytes.len());
    (first_offset, bytes[first_offset..].as_chunks().0)
}

/// The number of 4-byte words that may be part of a poison value. It runs at about the speed of a copy.
pub fn count_poison_words(device_address: usize, bytes: &[u8]) -> usize {
    let is_poison =
        |word: u32| (word == POISON_WORD) | (word == NARROWED_POISON) | (word == (WIDENED_POISON >> 32) as u32);
    let count_block = |block: &[[u8; 4]]| {
        block.iter().map(|&word| u32::from(is_poison(u32::from_le_bytes(word) | FLOAT_SIGN_BIT))).sum::<u32>()
    };
    get_aligned_words::<4>(device_address, bytes).1.chunks(1 << 20).map(|block| count_block(block) as usize).sum()
}

/// The offsets of the values in `bytes` that derive from poison. Four bytes match by chance too often, unless
/// `has_floats` says that they are a NaN.
pub fn find_poison_values(
    device_address: usize,
    bytes: &[u8],
    has_floats: bool,
) -> impl Iterator<Item = (Range<usize>, PoisonState)> {
    let (first_offset, doubles) = get_aligned_words::<WORD_SIZE>(device_address, if has_floats { &[] } else { bytes });
    let doubles = doubles.iter().zip((first_offset..).step_by(WORD_SIZE)).filter_map(|(&word, offset)| {
        let value = u64::from_le_bytes(word);
        let is_computed =
            [POISON_DOUBLE | DOUBLE_QUIET_BIT, WIDENED_POISON].contains(&(value | DOUBLE_SIGN_BIT | DOUBLE_QUIET_BIT));
        let state = if value == POISON_DOUBLE { PoisonState::Unchanged } else { PoisonState::Computed };
        is_computed.then_some((offset..offset + WORD_SIZE, state))
    });
    let (first_offset, floats) = get_aligned_words::<4>(device_address, if has_floats { bytes } else { &[] });
    let floats = floats.iter().zip((first_offset..).step_by(4)).filter_map(|(&word, offset)| {
        let value = u32::from_le_bytes(word);
        let state = if value == POISON_WORD { PoisonState::Unchanged } else { PoisonState::Computed };
        [POISON_WORD, NARROWED_POISON].contains(&(value | FLOAT_SIGN_BIT)).then_some((offset..offset + 4, state))
    });
    doubles.chain(floats)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hint::black_box;

    #[test]
    fn arithmetic_and_conversions_keep_poison_recognizable() {
        let (double, float) = (black_box(f64::from_bits(POISON_DOUBLE)), black_box(f32::from_bits(POISON_WORD)));
        let find_states = |bytes: &[u8], has_floats| {
            assert!(count_poison_words(0, bytes) > 0, "{bytes:x?}");
            find_poison_values(0, bytes, has_floats).map(|(_, state)| state).collect::<Vec<_>>()
        };
        assert_eq!(find_states(&double.to_le_bytes(), false), [PoisonState::Unchanged]);
        for result in [double + 1.0, -(double * 2.0), double.abs(), f64::from(float)] {
            assert_eq!(find_states(&result.to_le_bytes(), false), [PoisonState::Computed]);
        }
        for result in [double as f32, float.abs()] {
            assert_eq!(find_states(&result.to_le_bytes(), true), [PoisonState::Computed]);
        }
        assert_eq!(find_poison_values(0, &f64::NAN.to_le_bytes(), false).count(), 0);
    }
}
