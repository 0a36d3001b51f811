//! Vector comparison of bytes.

use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8};

/// Returns a mask with one bit for each of at most 64 bytes, which is set where `left` and `right` differ.
#[inline]
pub fn compare_bytes(left: &[u8], right: &[u8]) -> u64 {
    let (Ok(left), Ok(right)) = (<&[u8; 64]>::try_from(left), <&[u8; 64]>::try_from(right)) else {
        return left.iter().zip(right).enumerate().map(|(bit, (left, right))| u64::from(left != right) << bit).sum();
    };
    // SAFETY: every x86-64 processor has SSE2, and each load of 16 bytes stays inside its array.
    let compare_vector = |offset: usize| unsafe {
        let load_vector = |bytes: &[u8; 64]| _mm_loadu_si128(bytes[offset..].as_ptr().cast());
        _mm_movemask_epi8(_mm_cmpeq_epi8(load_vector(left), load_vector(right)))
    };
    ![0, 16, 32, 48].map(|offset| (compare_vector(offset) as u64) << offset).iter().sum::<u64>()
}
