//! Decides which idle memory goes back to the driver, and moves it to `Pool::pending_frees`.

use super::{CLASS_COUNT, Chunk, Pool, SizeClass, get_slot_size, iter_slots};
use std::cmp::Reverse;

/// From this size on, a block is cached only if its size recurs. Such a block takes far longer to fill than to allocate.
const MIN_RECURRENCE_SIZE: usize = 32 << 20;
/// Less idle memory than this is not worth a timer thread.
const MIN_TIMED_BYTES: usize = 4 << 20;

/// Bit masks of large sizes, with two bits for each doubling.
#[derive(Default)]
pub(super) struct SizeHistory {
    freed_mask: u128,
    /// The sizes that were requested after a similar one had been freed.
    recurring_mask: u128,
}

fn get_size_bit(size: usize) -> u128 {
    1 << (size as u128 * size as u128).max(1).ilog2()
}

impl SizeHistory {
    pub fn record_request(&mut self, size: usize) {
        self.recurring_mask |= get_size_bit(size) & (self.freed_mask | self.freed_mask << 1 | self.freed_mask >> 1);
    }

    /// Returns whether a block of this size is worth caching.
    pub fn record_free(&mut self, size: usize) -> bool {
        self.freed_mask |= get_size_bit(size);
        size < MIN_RECURRENCE_SIZE || self.recurring_mask & get_size_bit(size) != 0
    }
}

impl Pool {
    /// Lowers the cache's limit to `budget`, or restores it. A limit that the user set stays.
    pub fn set_budget(&mut self, budget: Option<usize>) {
        self.limit = self.configured_limit.unwrap_or(self.default_limit.min(budget.unwrap_or(usize::MAX)));
    }

    /// A quick test for whether `enforce_limit` has anything to do, or chunks wait to be freed.
    #[inline(always)]
    pub fn needs_maintenance(&self) -> bool {
        let idle_bytes = self.idle_large_bytes + self.idle_slot_bytes;
        idle_bytes > self.limit || (idle_bytes >= MIN_TIMED_BYTES && !self.has_timer) || !self.pending_frees.is_empty()
    }

    /// Trims the cache to its limit. Returns true if the caller must start a timer that calls `release_idle_memory`.
    #[inline]
    pub fn enforce_limit(&mut self) -> bool {
        if self.idle_large_bytes + self.idle_slot_bytes.saturating_sub(self.fragmented_slot_bytes) > self.limit {
            self.trim_pool(self.limit / 4 * 3);
        }
        let needs_timer = self.idle_large_bytes + self.idle_slot_bytes >= MIN_TIMED_BYTES && !self.has_timer;
        if needs_timer {
            self.has_timer = true;
        }
        needs_timer
    }

    /// Ends one period of the timer, and releases what was idle for all of it. Returns whether the timer must go on.
    pub fn release_idle_memory(&mut self) -> bool {
        let period_start = std::mem::replace(&mut self.period_start_clock, self.clock);
        for ((size, _), address) in self.idle_large_blocks.extract_if(.., |&(_, Reverse(time)), _| time <= period_start)
        {
            self.pending_frees.push(Chunk { address, size });
            self.idle_large_bytes -= size;
        }
        let mut may_release_more = self.idle_large_bytes > 0;
        for index in 0..CLASS_COUNT {
            let class = &mut self.classes[index];
            let peak_live_count = std::mem::replace(&mut class.peak_live_count, class.live_count);
            let slot_count = class.free.iter().map(Vec::len).sum::<usize>() + class.live_count;
            let unused_count = slot_count.saturating_sub(peak_live_count);
            may_release_more |= peak_live_count > class.live_count;
            class.fragmented_count = class.fragmented_count.min(unused_count);
            // A sweep sorts the free slots, so it is repeated only when it has clearly more to find.
            if unused_count > class.fragmented_count / 8 * 9 + 8 || (peak_live_count == 0 && unused_count > 0) {
                self.classes[index].fragmented_count = self.release_empty_slabs(index, unused_count);
            }
        }
        self.has_timer = may_release_more && self.idle_large_bytes + self.idle_slot_bytes >= MIN_TIMED_BYTES;
        self.has_timer
    }

    /// Moves memory to `pending_frees` until at most `max_idle_bytes` idle bytes are left, or none can be freed.
    #[cold]
    pub fn trim_pool(&mut self, max_idle_bytes: usize) {
        self.fragmented_slot_bytes = self.fragmented_slot_bytes.min(self.idle_slot_bytes);
        if max_idle_bytes == 0 || self.idle_slot_bytes - self.fragmented_slot_bytes > max_idle_bytes / 2 {
            (0..CLASS_COUNT).for_each(|class| _ = self.release_empty_slabs(class, usize::MAX));
            self.fragmented_slot_bytes = self.idle_slot_bytes;
        }
        self.trim_large(max_idle_bytes - (self.idle_slot_bytes - self.fragmented_slot_bytes));
    }

    pub(super) fn trim_large(&mut self, max_idle_bytes: usize) {
        if self.idle_large_bytes <= max_idle_bytes {
            return;
        }
        let mut oldest_first: Vec<_> = self.idle_large_blocks.keys().copied().collect();
        oldest_first.sort_unstable_by_key(|&(_, Reverse(time))| time);
        for key in oldest_first {
            if self.idle_large_bytes > max_idle_bytes {
                let address = self.idle_large_blocks.remove(&key).expect("a listed key");
                self.pending_frees.push(Chunk { address, size: key.0 });
                self.idle_large_bytes -= key.0;
            }
        }
    }

    /// Releases slabs of a class whose slots are all free, up to `max_slot_count` slots. Returns what is left of that.
    fn release_empty_slabs(&mut self, class: usize, mut max_slot_count: usize) -> usize {
        let SizeClass { free, slabs, live_count, peak_live_count, .. } = std::mem::take(&mut self.classes[class]);
        (self.classes[class].live_count, self.classes[class].peak_live_count) = (live_count, peak_live_count);
        let mut free = free.concat();
        free.sort_unstable();
        for slab in slabs {
            let position = |address| free.partition_point(|&slot| slot < address);
            let inside = &free[position(slab.address.0)..position(slab.address.0 + slab.size)];
            if inside.len() == iter_slots(slab, get_slot_size(class)).len() && inside.len() <= max_slot_count {
                max_slot_count -= inside.len();
                self.idle_slot_bytes -= inside.len() * get_slot_size(class);
                self.pending_frees.push(slab);
            } else {
                inside.iter().rev().for_each(|&slot| self.classes[class].push(slot));
                self.classes[class].slabs.push(slab);
            }
        }
        max_slot_count
    }
}
