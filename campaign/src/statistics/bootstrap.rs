//! Percentile bootstraps of medians.
//!
//! A resample is never built or sorted. The samples are ranked once, each draw adds one to its rank's tally, and the
//! median is read off the tallies. In a large pool, most draws need not even be made: it is enough to know how many
//! fall on the far side of a cut from the median, and that is one binomial draw for each block.

use std::ops::Range;

use super::describe::quantile;
use super::dice::Dice;
use super::{Interval, Rule, TAIL};
use crate::samples::Direction;

/// Past this many ranks, halving them is quicker than drawing from them all.
const MOST_TO_TALLY: usize = 1024;

/// How often each rank was drawn: once, on average.
type Tallies = [u16; MOST_TO_TALLY];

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
    let (ranked, indices) = (rank(&runs), Vec::from_iter(0..runs.len()));
    let mut dice = Dice::new(rule.seed);
    let logs = percentiles((0..rule.resamples).map(|_| {
        let (mut copies, mut total) = ([0; RUNS], 0);
        dice.choose(&indices, runs.len(), |run| {
            copies[run] += 1;
            total += runs[run].len();
        });
        let [low, high] = walk(middles(total), 0, 0, |rank| copies[ranked[rank].1]);
        ranked[low].0.midpoint(ranked[high].0)
    }));
    Interval { lower: logs.lower.exp(), upper: logs.upper.exp() }
}

fn percentiles(estimates: impl Iterator<Item = f64>) -> Interval {
    let mut estimates = Vec::from_iter(estimates);
    Interval { lower: quantile(&mut estimates, TAIL), upper: quantile(&mut estimates, 1.0 - TAIL) }
}

/// The places, from 0, of the two draws whose midpoint is the median. They are the same in an odd total.
fn middles(total: usize) -> [usize; 2] {
    [(total - 1) / 2, total / 2]
}

/// Every sample in ascending order, with the index of its block.
fn rank(blocks: &[&[f64]]) -> Vec<(f64, usize)> {
    let owned = blocks.iter().enumerate().flat_map(|(owner, block)| block.iter().map(move |&sample| (sample, owner)));
    let mut ranked = Vec::from_iter(owned);
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked
}

/// The ranks at two ascending places in the sorted draws, starting from a `rank` with `before` draws below it.
fn walk(places: [usize; 2], mut rank: usize, mut before: usize, draws_at: impl Fn(usize) -> usize) -> [usize; 2] {
    let mut advance = |place| {
        while before + draws_at(rank) <= place {
            before += draws_at(rank);
            rank += 1;
        }
        rank
    };
    [advance(places[0]), advance(places[1])]
}

struct Pool {
    sorted: Vec<f64>,
    /// Where each block's samples stand in `sorted`, ascending.
    blocks: Vec<Vec<u32>>,
}

/// Some draws that are still to be made from some of a block's samples.
#[derive(Clone, Copy)]
struct Share<'a> {
    ranks: &'a [u32],
    draws: usize,
}

impl Pool {
    fn new(samples: &[&[f64]]) -> Self {
        let ranked = rank(samples);
        let mut blocks = vec![Vec::new(); samples.len()];
        for (rank, &(_, owner)) in (0..).zip(&ranked) {
            blocks[owner].push(rank);
        }
        Self { sorted: ranked.into_iter().map(|(sample, _)| sample).collect(), blocks }
    }

    /// The median of each of `resamples` resamples.
    fn medians(&self, resamples: usize, dice: &mut Dice) -> Vec<f64> {
        let blocks = Vec::from_iter(self.blocks.iter().map(|ranks| Share { ranks, draws: ranks.len() }));
        let (mut shares, mut tallies) = (Vec::new(), [0; MOST_TO_TALLY]);
        let median = |_| {
            shares.clear();
            dice.choose(&blocks, blocks.len(), |share| shares.push(share));
            let places = middles(shares.iter().map(|share| share.draws).sum());
            let [low, high] = select(&shares, 0..self.sorted.len(), places, dice, &mut tallies);
            self.sorted[low].midpoint(self.sorted[high])
        };
        (0..resamples).map(median).collect()
    }
}

/// The ranks at two `places` in the sorted draws of `shares`, whose ranks all lie `within`.
fn select<'a>(
    shares: &[Share<'a>],
    within: Range<usize>,
    places: [usize; 2],
    dice: &mut Dice,
    tallies: &mut Tallies,
) -> [usize; 2] {
    if within.len() <= MOST_TO_TALLY {
        return tally(shares, within, places, dice, tallies);
    }
    let cut = within.start + within.len().div_ceil(MOST_TO_TALLY) / 2 * MOST_TO_TALLY;
    let split = |share: &Share<'a>| {
        let (below, above) = share.ranks.split_at(share.ranks.partition_point(|&rank| (rank as usize) < cut));
        let draws = dice.binomial(share.draws, below.len() as f64 / share.ranks.len() as f64);
        (Share { ranks: below, draws }, Share { ranks: above, draws: share.draws - draws })
    };
    let (below, above): (Vec<_>, Vec<_>) = shares.iter().filter(|share| share.draws > 0).map(split).unzip();
    let count = below.iter().map(|share| share.draws).sum();
    match places.map(|place| place.checked_sub(count)) {
        [Some(low), Some(high)] => select(&above, cut..within.end, [low, high], dice, tallies),
        [None, Some(high)] => [
            select(&below, within.start..cut, [places[0]; 2], dice, tallies)[0],
            select(&above, cut..within.end, [high; 2], dice, tallies)[0],
        ],
        [_, None] => select(&below, within.start..cut, places, dice, tallies),
    }
}

/// As [`select`], by making every draw. `within` starts at a multiple of [`MOST_TO_TALLY`], and is no longer.
fn tally(
    shares: &[Share],
    within: Range<usize>,
    places: [usize; 2],
    dice: &mut Dice,
    tallies: &mut Tallies,
) -> [usize; 2] {
    // Summing this many at a time lets the compiler use vector adds.
    const STRIDE: usize = 16;
    tallies[..within.len().next_multiple_of(STRIDE)].fill(0);
    for share in shares {
        dice.choose(share.ranks, share.draws, |rank| tallies[rank as usize % MOST_TO_TALLY] += 1);
    }
    let (mut offset, mut before) = (0, 0);
    for stride in tallies.as_chunks::<STRIDE>().0 {
        let through = before + usize::from(stride.iter().sum::<u16>());
        if through > places[0] {
            break;
        }
        (offset, before) = (offset + STRIDE, through);
    }
    walk(places, within.start + offset, before, |rank| tallies[rank % MOST_TO_TALLY].into())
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
        let mut pick = |count: usize| (dice.uniform() * count as f64) as usize;
        let resample = |_| {
            let drawn = Vec::from_iter(blocks.iter().map(|_| blocks[pick(blocks.len())]));
            median(drawn.iter().flat_map(|block| Vec::from_iter(block.iter().map(|_| block[pick(block.len())]))))
        };
        (0..resamples).map(resample).collect()
    }

    #[test]
    fn tallying_and_halving_give_the_plain_procedures_distribution() {
        const RESAMPLES: usize = 1500;
        let shapes: [(&[usize], f64); 5] =
            [(&[1, 1, 1], 0.1), (&[5, 2, 8, 7], 0.1), (&[4500], 0.0), (&[1500, 700, 2001], 0.02), (&[1100, 1100], 5.0)];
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
            assert!(gap < 0.07, "{sizes:?}: the distributions are {gap} apart");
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
