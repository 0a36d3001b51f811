//! Divides the elapsed time among activities that may overlap, and whose intervals arrive out of order.

use super::format::Activity;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Past this many, a construct that runs for very long no longer delays the accounting of the others.
const MAX_EDGES: usize = 1 << 16;

#[derive(Default)]
pub struct TimeSplit {
    /// A time, an activity, and whether one of its intervals begins or ends then.
    edges: BinaryHeap<Reverse<(u64, Activity, bool)>>,
    open_counts: [i32; 4],
    accounted_until: u64,
}

impl TimeSplit {
    pub fn add_interval(&mut self, activity: Activity, start: u64, end: u64) {
        if start < end {
            self.edges.extend([Reverse((start, activity, true)), Reverse((end, activity, false))]);
        }
    }

    /// Adds each instant before `limit` to the first activity in progress. No interval may start before `limit` later.
    pub fn account_until(&mut self, limit: u64, times: &mut [u64; 4]) {
        while let Some(&Reverse((time, activity, begins))) = self.edges.peek()
            && (time <= limit || self.edges.len() > MAX_EDGES)
        {
            self.edges.pop();
            if let Some(index) = self.open_counts.iter().position(|&count| count > 0) {
                times[index] += time.saturating_sub(self.accounted_until);
            }
            self.accounted_until = self.accounted_until.max(time);
            self.open_counts[activity as usize] += if begins { 1 } else { -1 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const ACTIVITIES: [Activity; 4] = [Activity::Kernel, Activity::Copy, Activity::Waiting, Activity::Runtime];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_instant_counts_once(intervals in prop::collection::vec((0..4usize, 0..80u64, 0..20u64), 0..30)) {
            let (mut split, mut actual, mut expected) = (TimeSplit::default(), [0; 4], [0; 4]);
            for (index, &(activity, start, length)) in intervals.iter().enumerate() {
                split.add_interval(ACTIVITIES[activity], start, start + length);
                let later_starts = intervals[index + 1..].iter().map(|interval| interval.1);
                split.account_until(later_starts.min().unwrap_or(u64::MAX), &mut actual);
            }
            for time in 0..100 {
                let active = intervals.iter().filter(|(_, start, length)| (*start..start + length).contains(&time));
                active.map(|interval| interval.0).min().into_iter().for_each(|activity| expected[activity] += 1);
            }
            prop_assert_eq!(actual, expected);
        }
    }
}
