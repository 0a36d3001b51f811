//! Lays arguments out as their kernels expect them: one list's tasks one after another, each from a new line.

use crate::address::{WORD_SIZE, move_bytes};
use crate::error::Result;
use crate::image::{MAX_PARAMETER_BYTES, Parameter};
use std::ops::Range;

/// No argument may need more alignment, and each task's parameters start at a multiple of it.
const CACHE_LINE_SIZE: usize = 64;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; CACHE_LINE_SIZE]);

/// Positions count bytes from the start of the list's first task.
#[derive(Clone, Default)]
pub struct Packer {
    lines: Vec<CacheLine>,
    /// Of the current task: its position, its arguments so far, and the offset at which the last of them ends.
    start: usize,
    count: usize,
    end: usize,
}

impl Packer {
    pub const fn new() -> Self {
        Self { lines: Vec::new(), start: 0, count: 0, end: 0 }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.lines.clear();
    }

    #[inline]
    pub fn start_task(&mut self) {
        (self.start, self.count, self.end) = (self.lines.len() * CACHE_LINE_SIZE, 0, 0);
    }

    pub fn get_task_position(&self) -> usize {
        self.start
    }

    /// Makes room for the next argument, and returns its position. An alignment of 0 is guessed.
    #[inline(always)]
    pub fn append_argument(&mut self, layout: Option<&[Parameter]>, size: usize, align: usize) -> Result<usize> {
        let align = if align == 0 { 1 << (size | WORD_SIZE).trailing_zeros() } else { align };
        if !align.is_power_of_two() || align > CACHE_LINE_SIZE {
            bail!(InvalidArgument: "the alignment {} is not a power of two up to {CACHE_LINE_SIZE}", { align });
        }
        let parameter = match layout {
            Some(layout) => layout.get(self.count).copied().filter(|expected| expected.size == size),
            None => Parameter::append_after(self.end, size, align),
        };
        let Some(parameter) = parameter else { return self.make_size_error(layout, size) };
        (self.count, self.end) = (self.count + 1, parameter.get_end_offset());
        while self.lines.len() * CACHE_LINE_SIZE < self.start + self.end {
            self.lines.push(CacheLine([0; CACHE_LINE_SIZE]));
        }
        Ok(self.start + parameter.offset)
    }

    #[cold]
    fn make_size_error(&self, layout: Option<&[Parameter]>, size: usize) -> Result<usize> {
        match layout.map(|layout| layout.get(self.count)) {
            Some(Some(expected)) => bail!(InvalidArgument: "the kernel takes {} bytes, not {size}", expected.size),
            Some(None) => bail!(InvalidArgument: "the kernel takes only {} arguments", self.count),
            None => bail!(InvalidArgument: "the arguments exceed {MAX_PARAMETER_BYTES} bytes"),
        }
    }

    #[inline(always)]
    pub fn as_words_mut(&mut self) -> &mut [usize] {
        bytemuck::must_cast_slice_mut(&mut self.lines)
    }

    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::must_cast_slice(&self.lines)
    }

    /// Writes `bytes` at each of `positions`.
    #[inline]
    pub fn write_copies(&mut self, positions: &[usize], bytes: &[u8]) {
        let words = self.as_words_mut();
        positions.iter().for_each(|&position| write_bytes(words, position, bytes));
    }

    #[inline(always)]
    pub fn write_bytes(&mut self, position: usize, bytes: &[u8]) {
        write_bytes(self.as_words_mut(), position, bytes);
    }

    pub fn read_word(&self, position: usize) -> usize {
        bytemuck::pod_read_unaligned(&self.as_bytes()[position..][..WORD_SIZE])
    }

    /// The task's part of [`Packer::words`].
    #[inline]
    pub fn end_task(&self, layout: Option<&[Parameter]>) -> Result<Range<usize>> {
        if let Some(layout) = layout.filter(|layout| layout.len() != self.count) {
            bail!(InvalidArgument: "the kernel takes {} arguments, not {}", layout.len(), self.count);
        }
        Ok(self.start / WORD_SIZE..(self.start + self.end).div_ceil(WORD_SIZE))
    }
}

#[inline(always)]
pub fn write_bytes(words: &mut [usize], position: usize, bytes: &[u8]) {
    assert!(position + bytes.len() <= size_of_val(words));
    // SAFETY: the bounds were just checked, and any bytes make valid words.
    unsafe { move_bytes(words.as_mut_ptr() as usize + position, bytes.as_ptr() as usize, bytes.len()) };
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use std::alloc::Layout;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn each_task_is_packed_as_a_c_struct(tasks in vec(vec((vec(any::<u8>(), 1..40), 0..=6u32), 0..12), 1..4)) {
            let (mut packer, mut expected) = (Packer::default(), Vec::new());
            for arguments in tasks {
                let (start, mut c_struct) = (expected.len(), Layout::new::<()>());
                packer.start_task();
                for (value, log) in arguments {
                    let position = packer.append_argument(None, value.len(), 1 << log).unwrap();
                    packer.write_bytes(position, &value);
                    let offset;
                    let member = Layout::from_size_align(value.len(), 1 << log).unwrap();
                    (c_struct, offset) = c_struct.extend(member).unwrap();
                    expected.resize(start + offset, 0);
                    expected.extend(value);
                }
                prop_assert_eq!(packer.end_task(None).unwrap(), start / WORD_SIZE..expected.len().div_ceil(WORD_SIZE));
                expected.resize(expected.len().next_multiple_of(CACHE_LINE_SIZE), 0);
            }
            prop_assert_eq!(packer.as_words_mut().iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), expected);
        }
    }
}
