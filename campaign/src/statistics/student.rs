//! Student's t intervals for a ratio, from its logarithms.

use std::cell::RefCell;
use std::collections::BTreeMap;

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::Interval;
use super::describe::{mean, variance};

/// The estimate of a log ratio.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogRatio {
    mean: f64,
    standard_error: f64,
    freedom: f64,
}

impl LogRatio {
    /// From one log ratio for each pair; `None` with under two.
    pub fn paired(log_ratios: &[f64]) -> Option<Self> {
        let count = log_ratios.len() as f64;
        (count >= 2.0).then(|| Self {
            mean: mean(log_ratios),
            standard_error: (variance(log_ratios) / count).sqrt(),
            freedom: count - 1.0,
        })
    }

    /// Welch's estimate from each side's log costs; `None` with under two a side.
    pub fn unpaired(baseline: &[f64], current: &[f64]) -> Option<Self> {
        let (baseline, current) = (Self::paired(baseline)?, Self::paired(current)?);
        // `hypot` would need glibc 2.35, which RHEL 9 lacks.
        let standard_error = (baseline.standard_error.powi(2) + current.standard_error.powi(2)).sqrt();
        let share = |side: Self| (side.standard_error / standard_error).powi(4) / side.freedom;
        let freedom = if standard_error > 0.0 { (share(baseline) + share(current)).recip() } else { 1.0 };
        Some(Self { mean: current.mean - baseline.mean, standard_error, freedom })
    }

    pub fn ratio(self) -> f64 {
        self.mean.exp()
    }

    /// The interval for the ratio that misses on each side with probability `tail`.
    pub fn interval(self, tail: f64) -> Interval {
        let margin = critical_value(self.freedom, tail) * self.standard_error;
        // JSON has no infinity.
        let end = |log: f64| log.exp().clamp(f64::MIN_POSITIVE, f64::MAX);
        Interval { lower: end(self.mean - margin), upper: end(self.mean + margin) }
    }
}

/// The value that a t variable exceeds with probability `tail`.
pub fn critical_value(freedom: f64, tail: f64) -> f64 {
    // Each takes an iterative solve, and every row asks for the same few after every pair.
    thread_local!(static SOLVED: RefCell<BTreeMap<[u64; 2], f64>> = RefCell::default());
    let solve = || StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| -t.inverse_cdf(tail));
    SOLVED.with_borrow_mut(|solved| *solved.entry([freedom.to_bits(), tail.to_bits()]).or_insert_with(solve))
}
