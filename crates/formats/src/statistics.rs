//! Decides whether one set of times is lower than another by more than the noise.

/// One-sided p = 0.005. Five samples each reach it only if they do not overlap.
const MIN_Z_SCORE: f64 = 2.576;
const MIN_GAIN: f64 = 0.02;

/// `samples` must not be empty.
pub fn compute_median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// A Mann-Whitney U test, which assumes no distribution, and a minimum gain of the median.
pub fn is_faster(candidate: &[f64], baseline: &[f64]) -> bool {
    let (n, m) = (candidate.len() as f64, baseline.len() as f64);
    let win_count: usize = candidate.iter().map(|time| baseline.iter().filter(|other| time < other).count()).sum();
    let z_score = (win_count as f64 - n * m / 2.0) / (n * m * (n + m + 1.0) / 12.0).sqrt();
    z_score >= MIN_Z_SCORE && compute_median(candidate) <= compute_median(baseline) * (1.0 - MIN_GAIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_must_be_both_consistent_and_large() {
        let baseline = [100.0, 101.0, 102.0, 103.0, 104.0];
        assert!(is_faster(&[90.0, 91.0, 92.0, 93.0, 94.0], &baseline));
        assert!(!is_faster(&[50.0, 51.0, 52.0, 53.0, 110.0], &baseline));
        assert!(!is_faster(&[99.99; 5], &[100.0; 5]));
        assert!(!is_faster(&[50.0, 51.0], &baseline) && !is_faster(&[], &baseline));
    }
}
