//! What a calibration says about a host: how noisy it is, and so what it can detect and how soon.

use serde::{Deserialize, Serialize};

use super::row::Place;
use crate::statistics::describe::{median, robust_deviation, variance};
use crate::statistics::dice::Dice;
use crate::statistics::student::critical_value;
use crate::statistics::{Interval, Schedule, sequential};
use crate::study::Rounds;

/// Standard normal quantiles: of a 95% interval, and of catching a change nine times in ten.
const Z_INTERVAL: f64 = 1.96;
const Z_POWER: f64 = 1.282;
const REPLAYS: usize = 200;

/// Deviations and changes are fractions: 0.01 is 1%.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Noise {
    /// The typical deviation of rounds within a process. Absent with one round a block.
    pub within_processes: Option<f64>,
    /// The deviation of the processes' medians.
    pub between_processes: f64,
    /// The pairs whose ratio was beyond the budget either way: how often one run a side would have misled.
    pub pairs_called_different: usize,
    /// The smallest change that the schedule tells from none nine times in ten, at its full length.
    pub detectable_change: f64,
    /// The pairs that a comparison of unchanged code should take.
    pub expected_pairs: f64,
    pub expected_seconds: Option<f64>,
}

impl Noise {
    pub(super) fn of(place: Place, blocks: [&[Rounds]; 2], log_ratios: &[f64], interval: Interval) -> Self {
        let rule = &place.study.rule;
        let blocks = || blocks.into_iter().flatten();
        let spread = |rounds: &Rounds| robust_deviation(&Vec::from_iter(rounds.samples.iter().map(|x| x.ln())));
        let within = median(blocks().filter(|rounds| rounds.samples.len() > 1).map(spread));
        let most = rule.max_pairs() as f64;
        let (detectable, expected_pairs) = if rule.schedule == Schedule::Balanced {
            let standard_error = (interval.upper / interval.lower).ln() / (2.0 * Z_INTERVAL);
            ((Z_INTERVAL + Z_POWER) * standard_error, most)
        } else {
            let standard_error = (variance(log_ratios) / most).sqrt();
            let margin = critical_value(most - 1.0, sequential::LOOK_TAIL) + Z_POWER;
            (margin * standard_error, mean_pairs_to_decide(place, log_ratios))
        };
        Self {
            within_processes: within.is_finite().then_some(within),
            between_processes: variance(&Vec::from_iter(blocks().map(|rounds| rounds.median().ln()))).sqrt(),
            pairs_called_different: log_ratios.iter().filter(|log| log.abs() > rule.limit().ln()).count(),
            detectable_change: detectable.exp_m1().min(f64::MAX),
            expected_pairs,
            expected_seconds: place.configuration.host_seconds_per_pair.map(|seconds| seconds * expected_pairs),
        }
    }
}

/// Replays the stopping rule on the calibration's own pairs. The builds are identical, so either sign is as likely.
fn mean_pairs_to_decide(place: Place, log_ratios: &[f64]) -> f64 {
    let rule = &place.study.rule;
    let signed = Vec::from_iter(log_ratios.iter().flat_map(|&log| [log, -log]));
    let mut dice = Dice::new(rule.seed);
    let mut replay = || {
        let drawn = Vec::from_iter((0..rule.max_pairs()).map(|_| signed[dice.below(signed.len())]));
        sequential::decide(rule, place.rows(), &drawn).map_or(rule.max_pairs(), |decision| decision.pairs)
    };
    (0..REPLAYS).map(|_| replay()).sum::<usize>() as f64 / REPLAYS as f64
}
