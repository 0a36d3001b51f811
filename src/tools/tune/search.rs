//! Finds the fastest of some sizes by successive halving, and then tests it against the default on fresh samples.

use offramp_formats::statistics::{compute_median, is_faster};
use offramp_formats::tuning::TunedSizes;

/// For each round: how many candidates take part, and how many launches each gets.
const ROUNDS: [(usize, usize); 3] = [(usize::MAX, 1), (6, 2), (2, 3)];
/// The samples that selected the winner are biased in its favor, so the comparison takes new ones, interleaved.
const COMPARISON_LAUNCHES: usize = 9;

struct Candidate {
    sizes: TunedSizes,
    samples: Vec<f64>,
    /// Launches in this round that are still to be issued, and that are still to be timed.
    unissued_count: usize,
    untimed_count: usize,
}

pub struct Search {
    /// An index in `ROUNDS`, or its length during the comparison, whose candidates are the default and the winner.
    round: usize,
    candidates: Vec<Candidate>,
}

fn make_candidate(sizes: TunedSizes) -> Candidate {
    Candidate { sizes, samples: Vec::new(), unissued_count: 0, untimed_count: 0 }
}

impl Search {
    /// `candidates` must not be empty.
    pub fn new(candidates: Vec<TunedSizes>) -> Self {
        let mut search = Self { round: 0, candidates: candidates.into_iter().map(make_candidate).collect() };
        search.begin_round();
        search
    }

    fn begin_round(&mut self) {
        // Interference only ever adds time, so a candidate's minimum ranks it.
        let get_minimum = |candidate: &Candidate| candidate.samples.iter().copied().fold(f64::INFINITY, f64::min);
        self.candidates.sort_by(|a, b| get_minimum(a).total_cmp(&get_minimum(b)));
        let launch_count = if let Some(&(candidate_count, launch_count)) = ROUNDS.get(self.round) {
            self.candidates.truncate(candidate_count);
            launch_count
        } else {
            self.candidates = [TunedSizes::default(), self.candidates[0].sizes].map(make_candidate).into();
            COMPARISON_LAUNCHES
        };
        for candidate in &mut self.candidates {
            (candidate.unissued_count, candidate.untimed_count) = (launch_count, launch_count);
        }
    }

    /// The sizes to time next. `None` if the search is over, or awaits the times of launches that are in flight.
    pub fn issue_launch(&mut self) -> Option<TunedSizes> {
        let candidate = self.candidates.iter_mut().rev().max_by_key(|candidate| candidate.unissued_count)?;
        candidate.unissued_count = candidate.unissued_count.checked_sub(1)?;
        Some(candidate.sizes)
    }

    pub fn add_sample(&mut self, sizes: TunedSizes, time: f64) {
        let is_expected = |candidate: &&mut Candidate| candidate.sizes == sizes && candidate.untimed_count > 0;
        let Some(candidate) = self.candidates.iter_mut().find(is_expected) else { return };
        candidate.samples.push(time);
        candidate.untimed_count -= 1;
        // A sample from an earlier run's log was never issued in this one.
        candidate.unissued_count = candidate.unissued_count.min(candidate.untimed_count);
        if self.round < ROUNDS.len() && self.candidates.iter().all(|candidate| candidate.untimed_count == 0) {
            self.round += 1;
            self.begin_round();
        }
    }

    pub fn count_remaining_launches(&self) -> usize {
        let later_rounds =
            ROUNDS.iter().skip(self.round + 1).map(|&(count, launches)| count.min(self.candidates.len()) * launches);
        let comparison = if self.round < ROUNDS.len() { 2 * COMPARISON_LAUNCHES } else { 0 };
        self.candidates.iter().map(|candidate| candidate.untimed_count).chain(later_rounds).sum::<usize>() + comparison
    }

    /// Once the search is over: the sizes to keep, if any, and the median times before and after.
    pub fn get_result(&self) -> Option<(Option<TunedSizes>, [f64; 2])> {
        let [default, winner] = &self.candidates[..] else { return None };
        (self.count_remaining_launches() == 0).then(|| {
            let wins = is_faster(&winner.samples, &default.samples);
            (
                wins.then_some(winner.sizes),
                [default, if wins { winner } else { default }].map(|kept| compute_median(&kept.samples)),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::num::NonZeroU32;

    /// Times have up to 10% of noise, and arrive in batches of `batch_size`. The default counts as 0 teams.
    fn run_search(seed: u64, batch_size: usize, get_time: impl Fn(u32) -> f64) -> Option<u32> {
        let mut search =
            Search::new((1..=20).map(|teams| TunedSizes { teams: NonZeroU32::new(teams), threads: None }).collect());
        let planned_count = search.count_remaining_launches();
        while search.get_result().is_none() {
            for sizes in Vec::from_iter((0..batch_size).map_while(|_| search.issue_launch())) {
                let noise =
                    xxhash_rust::xxh3::xxh3_64_with_seed(&search.count_remaining_launches().to_le_bytes(), seed) % 1000;
                search.add_sample(sizes, get_time(sizes.teams.map_or(0, NonZeroU32::get)) * (1.0 + noise as f64 / 1e4));
            }
        }
        assert_eq!(planned_count, 20 + 12 + 6 + 18);
        Some(search.get_result()?.0?.teams?.get())
    }

    #[test]
    fn the_best_size_is_found_despite_noise() {
        for seed in 0..100 {
            let best = 1 + seed as u32 % 20;
            assert_eq!(
                run_search(seed, 1 + seed as usize % 7, |teams| 1.0 + 0.2 * f64::from(teams.abs_diff(best))),
                Some(best)
            );
        }
    }

    #[test]
    fn noise_alone_seldom_wins() {
        assert!((0..1000).filter_map(|seed| run_search(seed, 1, |_| 1.0)).count() <= 10);
    }
}
