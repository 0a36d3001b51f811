//! An ordered map from addresses: a B+ tree of three levels, which are the map, its directories and their chunks.
//!
//! One search finds both neighbours of an address, and a table that keeps emptying and filling allocates nothing.
//! `BTreeMap` can do neither.

const CHUNK_CAPACITY: usize = 128;
/// A chunk with fewer entries is merged with a neighbour that has room.
const MIN_CHUNK_LEN: usize = CHUNK_CAPACITY / 8;
/// In chunks. Ten million keys then need about a thousand directories, so no insertion moves more than a few pages.
const DIRECTORY_CAPACITY: usize = if cfg!(test) { 4 } else { 256 };

/// Two cache lines of keys.
const KEYS_PER_GROUP: usize = 16;

/// The number of `keys`, which ascend, that are at most `key`.
#[inline(always)]
fn count_up_to(keys: &[usize], key: usize) -> usize {
    match keys {
        [] => 0,
        // Constructs mostly add keys in ascending order, and remove them in descending order.
        [.., last] if *last <= key => keys.len(),
        [first, ..] if *first > key => 0,
        _ => keys.partition_point(|&other| other <= key),
    }
}

struct Chunk<V> {
    len: usize,
    keys: [usize; CHUNK_CAPACITY],
    values: [V; CHUNK_CAPACITY],
}

impl<V: Copy + Default> Chunk<V> {
    fn allocate_empty() -> Box<Self> {
        Box::new(Self { len: 0, keys: [0; CHUNK_CAPACITY], values: [V::default(); CHUNK_CAPACITY] })
    }

    /// The position after every key up to and including `key`.
    #[inline(always)]
    fn seek_after(&self, key: usize) -> usize {
        let keys = &self.keys[..self.len];
        if keys.len() <= 2 * KEYS_PER_GROUP { count_up_to(keys, key) } else { Self::search_groups(keys, key) }
    }

    /// A large table's chunks are seldom in the cache. The misses of these loads overlap, unlike a binary search's.
    #[inline(never)]
    fn search_groups(keys: &[usize], key: usize) -> usize {
        if keys[keys.len() - 1] <= key {
            return keys.len();
        }
        let groups = keys.as_chunks::<KEYS_PER_GROUP>().0;
        let start = KEYS_PER_GROUP * groups.iter().filter(|group| group[KEYS_PER_GROUP - 1] <= key).count();
        start + keys[start..keys.len().min(start + KEYS_PER_GROUP)].partition_point(|&other| other <= key)
    }

    /// Moves the entries from `from` on so that they start at `to`.
    #[inline(always)]
    fn shift_entries(&mut self, from: usize, to: usize) {
        if from == self.len { self.len = to } else { self.move_tail(from, to) }
    }

    #[inline(never)]
    fn move_tail(&mut self, from: usize, to: usize) {
        let count = self.len - from;
        if count > 4 {
            self.keys.copy_within(from..self.len, to);
            self.values.copy_within(from..self.len, to);
        } else {
            for step in 0..count {
                let offset = if to > from { count - 1 - step } else { step };
                self.keys[to + offset] = self.keys[from + offset];
                self.values[to + offset] = self.values[from + offset];
            }
        }
        self.len = to + count;
    }

    /// Moves the entries of `other` from `from` on to the end of this chunk.
    fn take_tail(&mut self, other: &mut Self, from: usize) {
        let end = self.len + other.len - from;
        self.keys[self.len..end].copy_from_slice(&other.keys[from..other.len]);
        self.values[self.len..end].copy_from_slice(&other.values[from..other.len]);
        (self.len, other.len) = (end, from);
    }
}

struct Directory<V> {
    /// `bounds[i]` is above every key of `chunks[i]`, and at or below every key of `chunks[i + 1]`.
    bounds: Vec<usize>,
    /// Never empty. A chunk is empty only if it is the only one.
    chunks: Vec<Box<Chunk<V>>>,
    spare: Option<Box<Chunk<V>>>,
}

/// A position between two entries of a directory.
#[derive(Clone, Copy)]
struct Position {
    chunk: usize,
    slot: usize,
}

impl<V: Copy + Default> Default for Directory<V> {
    fn default() -> Self {
        Self { bounds: Vec::new(), chunks: vec![Chunk::allocate_empty()], spare: None }
    }
}

impl<V: Copy + Default> Directory<V> {
    /// The position after every key up to and including `key`.
    #[inline(always)]
    fn seek_after(&self, key: usize) -> Position {
        let chunk = count_up_to(&self.bounds, key);
        Position { chunk, slot: self.chunks[chunk].seek_after(key) }
    }

    #[inline]
    fn get_previous(&self, Position { chunk, slot }: Position) -> Option<(usize, V)> {
        let chunk = &self.chunks[if slot > 0 { chunk } else { chunk.checked_sub(1)? }];
        let slot = if slot > 0 { slot } else { chunk.len } - 1;
        Some((chunk.keys[slot], chunk.values[slot]))
    }

    #[inline]
    fn get_next(&self, Position { chunk, slot }: Position) -> Option<(usize, V)> {
        let (chunk, slot) = if slot < self.chunks[chunk].len { (chunk, slot) } else { (chunk + 1, 0) };
        self.chunks.get(chunk).map(|chunk| (chunk.keys[slot], chunk.values[slot]))
    }

    /// The entries from `key` on, in order.
    fn iter_from(&self, key: usize) -> impl Iterator<Item = (usize, V)> {
        let start = key.checked_sub(1).map_or(Position { chunk: 0, slot: 0 }, |below| self.seek_after(below));
        self.chunks[start.chunk..].iter().enumerate().flat_map(move |(index, chunk)| {
            (if index == 0 { start.slot } else { 0 }..chunk.len).map(|slot| (chunk.keys[slot], chunk.values[slot]))
        })
    }

    /// Adds an entry, or replaces its value.
    #[inline(always)]
    fn insert(&mut self, key: usize, value: V) {
        let mut cursor = self.seek_after(key);
        let chunk = &mut *self.chunks[cursor.chunk];
        if cursor.slot > 0 && chunk.keys[cursor.slot - 1] == key {
            chunk.values[cursor.slot - 1] = value;
            return;
        }
        if chunk.len == CHUNK_CAPACITY {
            cursor = self.split_chunk(cursor);
        }
        let chunk = &mut *self.chunks[cursor.chunk];
        chunk.shift_entries(cursor.slot, cursor.slot + 1);
        (chunk.keys[cursor.slot], chunk.values[cursor.slot]) = (key, value);
    }

    #[inline(never)]
    fn split_chunk(&mut self, Position { chunk, slot }: Position) -> Position {
        // Ascending keys leave full chunks behind them. The new chunk gets every key above the full one's last, so
        // that descending keys fill it too.
        let split_index = if slot == CHUNK_CAPACITY { slot } else { CHUNK_CAPACITY / 2 };
        let mut upper = self.spare.take().unwrap_or_else(Chunk::allocate_empty);
        upper.take_tail(&mut self.chunks[chunk], split_index);
        let bound = if slot == CHUNK_CAPACITY { self.chunks[chunk].keys[slot - 1] + 1 } else { upper.keys[0] };
        self.bounds.insert(chunk, bound);
        self.chunks.insert(chunk + 1, upper);
        if slot > split_index || split_index == CHUNK_CAPACITY {
            Position { chunk: chunk + 1, slot: slot - split_index }
        } else {
            Position { chunk, slot }
        }
    }

    /// Removes the entries with keys from `first` to `last`, both included.
    #[inline]
    fn remove(&mut self, first: usize, mut last: usize) {
        loop {
            let Position { chunk: index, slot: end } = self.seek_after(last);
            let chunk = &mut *self.chunks[index];
            let start = chunk.keys[..end].iter().rposition(|&key| key < first).map_or(0, |below| below + 1);
            chunk.shift_entries(end, start);
            let lower_bound = index.checked_sub(1).map(|below| self.bounds[below]);
            if chunk.len < MIN_CHUNK_LEN && self.chunks.len() > 1 {
                self.merge_chunk(index);
            }
            match lower_bound {
                Some(bound) if bound > first => last = bound - 1,
                _ => return,
            }
        }
    }

    /// Merges a nearly empty chunk with a neighbour that has room, so that memory follows the number of entries.
    #[inline(never)]
    fn merge_chunk(&mut self, index: usize) {
        let lower = index.saturating_sub(1);
        let [left, right] = self.chunks.get_disjoint_mut([lower, lower + 1]).expect("two chunks");
        if left.len + right.len <= CHUNK_CAPACITY * 3 / 4 || left.len == 0 || right.len == 0 {
            left.take_tail(right, 0);
            self.bounds.remove(lower);
            self.spare = Some(self.chunks.remove(lower + 1));
        }
    }
}

pub struct AddressMap<V> {
    /// `bounds[i]` is above every key of `directories[i]`, and at or below every key of `directories[i + 1]`.
    bounds: Vec<usize>,
    /// Never empty. A directory is empty only if it is the only one.
    directories: Vec<Directory<V>>,
}

/// A position between two entries.
#[derive(Clone, Copy)]
pub struct Cursor<'a, V> {
    /// The chunk that `directory` and `position` select.
    chunk: &'a Chunk<V>,
    directory: usize,
    position: Position,
}

impl<V: Copy + Default> Default for AddressMap<V> {
    fn default() -> Self {
        Self { bounds: Vec::new(), directories: vec![Directory::default()] }
    }
}

impl<V: Copy + Default> AddressMap<V> {
    #[inline(always)]
    fn find_directory(&self, key: usize) -> usize {
        count_up_to(&self.bounds, key)
    }

    /// The position after every key up to and including `key`.
    #[inline(always)]
    pub fn seek_after(&self, key: usize) -> Cursor<'_, V> {
        let directory = self.find_directory(key);
        let position = self.directories[directory].seek_after(key);
        Cursor { chunk: &self.directories[directory].chunks[position.chunk], directory, position }
    }

    #[inline(always)]
    pub fn get_previous(&self, Cursor { chunk, directory, position }: Cursor<V>) -> Option<(usize, V)> {
        match position.slot.checked_sub(1) {
            Some(slot) => Some((chunk.keys[slot], chunk.values[slot])),
            None if directory == 0 && position.chunk == 0 => None,
            None => self.get_last_of_previous_chunk(directory, position),
        }
    }

    #[inline(never)]
    fn get_last_of_previous_chunk(&self, directory: usize, position: Position) -> Option<(usize, V)> {
        self.directories[directory].get_previous(position).or_else(|| {
            let lower = &self.directories[directory.checked_sub(1)?];
            lower.get_previous(Position { chunk: lower.chunks.len(), slot: 0 })
        })
    }

    #[inline(always)]
    pub fn get_next(&self, Cursor { chunk, directory, position }: Cursor<V>) -> Option<(usize, V)> {
        if position.slot < chunk.len {
            return Some((chunk.keys[position.slot], chunk.values[position.slot]));
        }
        let get_first_of_upper = || self.directories.get(directory + 1)?.get_next(Position { chunk: 0, slot: 0 });
        self.directories[directory].get_next(position).or_else(get_first_of_upper)
    }

    #[inline]
    pub fn get(&self, key: usize) -> Option<V> {
        self.get_previous(self.seek_after(key)).filter(|&(found, _)| found == key).map(|(_, value)| value)
    }

    /// The entries from `key` on, in order.
    pub fn iter_from(&self, key: usize) -> impl Iterator<Item = (usize, V)> {
        self.directories[self.find_directory(key)..].iter().flat_map(move |directory| directory.iter_from(key))
    }

    /// Adds an entry, or replaces its value.
    #[inline]
    pub fn insert(&mut self, key: usize, value: V) {
        let index = self.find_directory(key);
        self.directories[index].insert(key, value);
        if self.directories[index].chunks.len() > DIRECTORY_CAPACITY {
            self.split_directory(index);
        }
    }

    #[cold]
    fn split_directory(&mut self, index: usize) {
        let lower = &mut self.directories[index];
        let (bounds, chunks) =
            (lower.bounds.split_off(DIRECTORY_CAPACITY / 2), lower.chunks.split_off(DIRECTORY_CAPACITY / 2));
        self.bounds.insert(index, lower.bounds.pop().expect("a bound between the halves"));
        self.directories.insert(index + 1, Directory { bounds, chunks, spare: None });
    }

    /// Removes the entry of `key`, if there is one.
    #[inline(always)]
    pub fn remove_key(&mut self, key: usize) {
        let Cursor { chunk, directory, position } = self.seek_after(key);
        let is_only_chunk = self.bounds.is_empty() && self.directories[directory].bounds.is_empty();
        if !is_only_chunk && chunk.len <= MIN_CHUNK_LEN {
            self.remove(key, key);
        } else if position.slot > 0 && chunk.keys[position.slot - 1] == key {
            self.directories[directory].chunks[position.chunk].shift_entries(position.slot, position.slot - 1);
        }
    }

    /// Removes the entries with keys from `first` to `last`, both included.
    #[inline(never)]
    pub fn remove(&mut self, first: usize, last: usize) {
        for index in (self.find_directory(first)..self.find_directory(last) + 1).rev() {
            self.directories[index].remove(first, last);
            if self.directories[index].chunks[0].len == 0 && !self.bounds.is_empty() {
                self.directories.remove(index);
                self.bounds.remove(index.saturating_sub(1));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeMap;

    #[test]
    fn chunks_stay_half_full_in_any_order() {
        const KEY_COUNT: usize = 20_000;
        for lower_count in [0, 100, 120, 125, 128] {
            for step in [1, KEY_COUNT - 1, 7919] {
                let mut map = AddressMap::default();
                let keys = (0..lower_count).chain((1..=KEY_COUNT).map(|index| 1000 + index * step % KEY_COUNT));
                keys.for_each(|key| map.insert(key, ()));
                let chunk_count: usize = map.directories.iter().map(|directory| directory.chunks.len()).sum();
                assert!(chunk_count <= 2 * KEY_COUNT / CHUNK_CAPACITY + 4, "{lower_count}, {step}: {chunk_count}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(48))]

        #[test]
        fn agrees_with_a_btree(steps in prop::collection::vec((0..5u8, 0..4000usize, 0..300usize), 1..120)) {
            let (mut index, mut model) = (AddressMap::default(), BTreeMap::new());
            for (operation, key, count) in steps {
                if operation < 3 {
                    let step = [1, 3999, 617][usize::from(operation)];
                    for key in (0..count).map(|turn| (key + turn * step) % 4000) {
                        index.insert(key, count);
                        model.insert(key, count);
                    }
                } else if operation == 3 {
                    for key in key..key + count {
                        index.remove_key(key);
                        model.remove(&key);
                    }
                } else {
                    let last = key + count * 3;
                    index.remove(key, last);
                    model.retain(|other, _| !(key..=last).contains(other));
                }
                let copied = |(key, value): (&usize, &usize)| (*key, *value);
                for probe in [0, key, count * 13, 4000] {
                    let cursor = index.seek_after(probe);
                    prop_assert_eq!(index.get_previous(cursor), model.range(..=probe).next_back().map(copied));
                    prop_assert_eq!(index.get_next(cursor), model.range(probe + 1..).next().map(copied));
                    prop_assert!(index.iter_from(probe).eq(model.range(probe..).map(copied)));
                }
            }
        }
    }
}
