//! A set of byte offsets, one bit each.

use std::ops::Range;

#[derive(Default)]
pub struct ByteSet {
    words: Vec<u64>,
    len: usize,
}

/// The index of each word that `range` overlaps, with the mask of `range` in it.
fn iter_masks(range: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let words = if range.is_empty() { 0..0 } else { range.start / 64..range.end.div_ceil(64) };
    words.map(move |word| {
        let (low, high) = (range.start.saturating_sub(word * 64), (range.end - word * 64).min(64));
        (word, (u64::MAX >> (64 - high)) & (u64::MAX << low))
    })
}

impl ByteSet {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Keeps the capacity, so that the fault handler may call it.
    pub fn clear(&mut self) {
        self.words.clear();
        self.len = 0;
    }

    pub fn insert_range(&mut self, range: Range<usize>) {
        self.words.resize(self.words.len().max(range.end.div_ceil(64)), 0);
        for (word, mask) in iter_masks(range) {
            self.len += (mask & !self.words[word]).count_ones() as usize;
            self.words[word] |= mask;
        }
    }

    pub fn remove_range(&mut self, range: Range<usize>) {
        if range.start == 0 && range.end >= self.words.len() * 64 {
            return self.clear();
        }
        for (word, mask) in iter_masks(self.clip_range(range)) {
            self.len -= (mask & self.words[word]).count_ones() as usize;
            self.words[word] &= !mask;
        }
    }

    /// The members among the 64 offsets from `64 * word` on.
    pub fn get_word(&self, word: usize) -> u64 {
        self.words.get(word).copied().unwrap_or(0)
    }

    pub fn set_word(&mut self, word: usize, bits: u64) {
        if bits != self.get_word(word) {
            self.words.resize(self.words.len().max(word + 1), 0);
            self.len = self.len + bits.count_ones() as usize - self.words[word].count_ones() as usize;
            self.words[word] = bits;
        }
    }

    pub fn contains(&self, offset: usize) -> bool {
        self.get_word(offset / 64) >> (offset % 64) & 1 != 0
    }

    pub fn find_first(&self, range: Range<usize>) -> Option<usize> {
        self.find_bit(self.clip_range(range), 0)
    }

    /// The maximal runs of consecutive members.
    pub fn iter_runs(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let Range { mut start, end } = range;
        std::iter::from_fn(move || {
            let first = self.find_first(start..end)?;
            start = self.find_bit(first..end, u64::MAX).unwrap_or(end);
            Some(first..start)
        })
    }

    fn find_bit(&self, range: Range<usize>, invert_mask: u64) -> Option<usize> {
        let words = iter_masks(range).map(|(word, mask)| (word, (self.get_word(word) ^ invert_mask) & mask));
        words.filter(|&(_, bits)| bits != 0).map(|(word, bits)| word * 64 + bits.trailing_zeros() as usize).next()
    }

    fn clip_range(&self, range: Range<usize>) -> Range<usize> {
        range.start..range.end.min(if self.is_empty() { 0 } else { self.words.len() * 64 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]
        #[test]
        fn agrees_with_an_array(steps in prop::collection::vec((any::<bool>(), 0..300usize, 0..200usize), 1..12)) {
            let (mut set, mut model) = (ByteSet::default(), [false; 500]);
            for (is_insertion, start, len) in steps {
                if is_insertion { set.insert_range(start..start + len) } else { set.remove_range(start..start + len) }
                model[start..start + len].fill(is_insertion);
                let members: Vec<_> = (0..500).filter(|&offset| model[offset]).collect();
                prop_assert_eq!(set.is_empty(), members.is_empty());
                prop_assert_eq!(set.iter_runs(0..500).flatten().collect::<Vec<_>>(), members);
            }
        }
    }
}
