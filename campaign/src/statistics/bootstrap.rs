//! Percentile bootstraps of medians.
//!
//! No resample is ever built. Its median lies near a rank that its blocks alone predict, so it is enough to know how
//! many draws fall below that rank, which is one binomial for each block, and then to make only the draws between there
//! and the median. The distribution is the same, and the time goes with the square root of the samples.

use std::cell::OnceCell;

use super::describe::quantile;
use super::dice::{Binomial, Dice, First};
use super::{Interval, Rule, TAIL};
use crate::samples::Direction;

/// The interval for the ratio of pooled medians. Each side draws blocks, and then rounds within each drawn block.
///
/// Each side needs a block, and each block a sample.
pub fn ratio_of_medians(rule: &Rule, direction: Direction, baseline: &[&[f64]], current: &[&[f64]]) -> Interval {
    let mut dice = Dice::new(rule.seed);
    let [baseline, current] = [baseline, current].map(|side| Pool::new(side).medians(rule.resamples, &mut dice));
    percentiles(baseline.into_iter().zip(current).map(|(baseline, current)| direction.cost_ratio(baseline, current)))
}

/// The interval for one pair of processes, from the log ratios of its turns, resampled as ten whole, contiguous runs.
///
/// It is conditional on those two processes, and says nothing of the next pair.
pub fn within_pair(rule: &Rule, log_ratios: &[f64]) -> Interval {
    const RUNS: usize = 10;
    let runs = Vec::from_iter(log_ratios.chunks(log_ratios.len().div_ceil(RUNS)));
    let (sorted, mut dice) = (sort(&runs), Dice::new(rule.seed));
    let logs = percentiles((0..rule.resamples).map(|_| {
        let (mut copies, mut total) = ([0; RUNS], 0);
        for run in runs.iter().map(|_| dice.below(runs.len())) {
            copies[run] += 1;
            total += runs[run].len() as u32;
        }
        let [low, high] = walk(sorted.iter(), middles(total), |sample| copies[sample.block]);
        low.midpoint(high)
    }));
    Interval { lower: logs.lower.exp(), upper: logs.upper.exp() }
}

fn percentiles(estimates: impl Iterator<Item = f64>) -> Interval {
    let mut estimates = Vec::from_iter(estimates);
    Interval { lower: quantile(&mut estimates, TAIL), upper: quantile(&mut estimates, 1.0 - TAIL) }
}

/// The places, from 0, of the two draws whose midpoint is the median. They are the same in an odd total.
fn middles(total: u32) -> [u32; 2] {
    [(total - 1) / 2, total / 2]
}

struct Sample {
    value: f64,
    block: usize,
}

fn sort(blocks: &[&[f64]]) -> Vec<Sample> {
    let samples =
        blocks.iter().enumerate().flat_map(|(block, all)| all.iter().map(move |&value| Sample { value, block }));
    let mut sorted = Vec::from_iter(samples);
    sorted.sort_by(|a, b| a.value.total_cmp(&b.value));
    sorted
}

/// The values at two ascending places among the draws, given how often each of `samples` in turn was drawn.
#[inline]
fn walk<'a>(
    samples: impl Iterator<Item = &'a Sample>,
    places: [u32; 2],
    mut draws: impl FnMut(&Sample) -> u32,
) -> [f64; 2] {
    let (mut found, mut passed) = ([f64::NAN; 2], 0);
    for sample in samples {
        found = [[found[0], sample.value][usize::from(passed <= places[0])], sample.value];
        passed += draws(sample);
        if passed > places[1] {
            break;
        }
    }
    found
}

/// One side's samples.
struct Pool {
    sorted: Vec<Sample>,
    sizes: Vec<u32>,
    /// The ranks from one pivot to the next.
    spacing: usize,
    pivots: Vec<Pivot>,
    /// Indexed by the number of samples that a block has left.
    firsts: Vec<First>,
}

/// A rank from which a search for the median can start.
struct Pivot {
    /// How many of each block's samples are below it.
    below: Vec<u32>,
    /// For each block, how many of its draws fall below it. Most pivots are never used.
    draws_below: OnceCell<Vec<Binomial>>,
}

impl Pool {
    fn new(blocks: &[&[f64]]) -> Self {
        let sorted = sort(blocks);
        // Closer pivots would gain little: the median strays about this far from where it is expected.
        let spacing = sorted.len().isqrt().div_ceil(2);
        let mut below = vec![0; blocks.len()];
        let pivot = |samples: &[Sample]| {
            let pivot = Pivot { below: below.clone(), draws_below: OnceCell::new() };
            samples.iter().for_each(|sample| below[sample.block] += 1);
            pivot
        };
        let pivots = sorted.chunks(spacing).map(pivot).collect();
        let firsts = (0..=below.iter().copied().max().unwrap_or(0)).map(First::of).collect();
        Self { sorted, sizes: below, spacing, pivots, firsts }
    }

    /// The median of each of `resamples` resamples.
    fn medians(&self, resamples: usize, dice: &mut Dice) -> Vec<f64> {
        let count = self.sizes.len();
        let drawn = Vec::from_iter((0..resamples * count).map(|_| dice.below(count) as u32));
        let start = |blocks| Resample { blocks, total: sum(blocks, &self.sizes), pivot: 0 };
        let mut resamples = Vec::from_iter(drawn.chunks(count).map(start));
        // A binary search for each one's nearest pivot. They go in step, so that none waits on its own last result.
        for step in (0..=self.pivots.len().ilog2()).rev() {
            for Resample { blocks, total, pivot } in &mut resamples {
                let next = (*pivot + (1 << step)).min(self.pivots.len() - 1);
                let is_nearer = 2 * sum(blocks, &self.pivots[next].below) <= *total + self.spacing as u32;
                *pivot = std::hint::select_unpredictable(is_nearer, next, *pivot);
            }
        }
        let mut shares = vec![Default::default(); count];
        resamples.iter().map(|resample| self.median(resample, &mut shares, dice)).collect()
    }

    /// `shares` is scratch space: each block's share below the pivot, and above it.
    fn median(&self, resample: &Resample, shares: &mut [[Share; 2]], dice: &mut Dice) -> f64 {
        let Pivot { below, draws_below } = &self.pivots[resample.pivot];
        let sizes = || self.sizes.iter().zip(below);
        let draws_below =
            draws_below.get_or_init(|| sizes().map(|(&size, &below)| Binomial::new(size, below)).collect());

        for (shares, (size, &below)) in shares.iter_mut().zip(sizes()) {
            *shares = [below, size - below].map(|samples| Share { samples, draws: 0 });
        }
        let mut count = 0;
        for block in resample.blocks.iter().map(|&block| block as usize) {
            let draws = draws_below[block].draw(dice);
            shares[block][0].draws += draws;
            shares[block][1].draws += self.sizes[block] - draws;
            count += draws;
        }

        let (lower, upper) = self.sorted.split_at(resample.pivot * self.spacing);
        let mut search = |downward: bool, places| {
            let step = |sample: &Sample| shares[sample.block][usize::from(!downward)].step(&self.firsts, dice);
            if downward { walk(lower.iter().rev(), places, step) } else { walk(upper.iter(), places, step) }
        };
        let [first, second] = match middles(resample.total) {
            [low, high] if count <= low => search(false, [low - count, high - count]),
            [low, high] if count > high => search(true, [count - 1 - high, count - 1 - low]),
            _ => [search(true, [0, 0])[0], search(false, [0, 0])[0]],
        };
        first.midpoint(second)
    }
}

struct Resample<'a> {
    /// The blocks that were drawn.
    blocks: &'a [u32],
    /// Their rounds.
    total: u32,
    pivot: usize,
}

fn sum(blocks: &[u32], by_block: &[u32]) -> u32 {
    blocks.iter().map(|&block| by_block[block as usize]).sum()
}

/// A block's samples that a walk has yet to pass, and the draws that fell among them.
#[derive(Clone, Copy, Default)]
struct Share {
    samples: u32,
    draws: u32,
}

impl Share {
    /// Passes a sample, and says how often it was drawn.
    #[inline(always)]
    fn step(&mut self, firsts: &[First], dice: &mut Dice) -> u32 {
        let hits = firsts[self.samples as usize].hits(self.draws, dice);
        *self = Self { samples: self.samples - 1, draws: self.draws - hits };
        hits
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::Schedule;
    use super::super::describe::median;
    use super::*;

    /// The procedure as it is defined: build each resample, and take its median.
    fn plain_medians(blocks: &[&[f64]], resamples: usize, dice: &mut Dice) -> Vec<f64> {
        let mut pick = |count: usize| dice.below(count);
        let resample = |_| {
            let drawn = Vec::from_iter(blocks.iter().map(|_| blocks[pick(blocks.len())]));
            median(drawn.iter().flat_map(|block| Vec::from_iter(block.iter().map(|_| block[pick(block.len())]))))
        };
        (0..resamples).map(resample).collect()
    }

    #[test]
    fn the_shortcut_gives_the_plain_procedures_distribution() {
        const RESAMPLES: usize = 10_000;
        let shapes: [(&[usize], f64); 6] = [
            (&[1, 1, 1], 0.1),
            (&[5, 2, 8, 7], 0.1),
            (&[36; 8], 0.05),
            (&[450], 0.0),
            (&[150, 70, 201], 0.02),
            (&[110, 110], 5.0),
        ];
        for (sizes, shift) in shapes {
            let mut dice = Dice::new(3);
            let mut block =
                |index: usize| Vec::from_iter((0..sizes[index]).map(|_| dice.uniform() + shift * index as f64));
            let blocks = Vec::from_iter((0..sizes.len()).map(&mut block));
            let blocks = Vec::from_iter(blocks.iter().map(Vec::as_slice));
            let fast = Pool::new(&blocks).medians(RESAMPLES, &mut dice);
            let plain = plain_medians(&blocks, RESAMPLES, &mut dice);
            let share =
                |medians: &[f64], limit| medians.iter().filter(|&&x| x <= limit).count() as f64 / RESAMPLES as f64;
            let gap = plain.iter().take(200).map(|&x| (share(&fast, x) - share(&plain, x)).abs()).fold(0.0, f64::max);
            assert!(gap < 0.025, "{sizes:?}: the distributions are {gap} apart");
        }
    }

    #[test]
    fn a_pairs_interval_keeps_runs_of_turns_together() {
        // Three runs in ten are slow throughout. Drawn turn by turn, they would seldom reach the median.
        let turns = Vec::from_iter((0..50).map(|turn| if turn < 15 { 0.5_f64 } else { 0.0 }));
        let interval = within_pair(&Rule::new(Schedule::Paired, 0.05, false), &turns);
        assert_eq!(interval, Interval { lower: 1.0, upper: 0.5_f64.exp() });
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

        #[test]
        fn an_interval_stays_within_the_data_and_scales_with_it(
            blocks in prop::collection::vec(prop::collection::vec(1.0..9.0, 1..20), 1..10),
        ) {
            let rule = Rule { resamples: 100, ..Rule::new(Schedule::Balanced, 0.05, false) };
            let doubled = Vec::from_iter(blocks.iter().map(|block| Vec::from_iter(block.iter().map(|x| x * 2.0))));
            let [blocks, doubled] = [&blocks, &doubled].map(|side| Vec::from_iter(side.iter().map(Vec::as_slice)));
            let same = ratio_of_medians(&rule, Direction::LowerIsBetter, &blocks, &blocks);
            let slower = ratio_of_medians(&rule, Direction::LowerIsBetter, &blocks, &doubled);
            prop_assert!(1.0 / 9.0 <= same.lower && same.lower <= same.upper && same.upper <= 9.0);
            prop_assert_eq!(slower, Interval { lower: 2.0 * same.lower, upper: 2.0 * same.upper });
        }
    }
}
