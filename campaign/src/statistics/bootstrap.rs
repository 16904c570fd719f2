//! Percentile bootstraps of medians.
//!
//! A resample is never built or sorted. The samples are ranked once, each draw adds one to its rank's tally, and the
//! median is read off the tallies.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use super::describe::quantile;
use super::{Interval, Rule, TAIL};
use crate::samples::Direction;

/// The interval for the ratio of pooled medians. Each side draws blocks, and then rounds within each drawn block.
///
/// Each side needs a block, and each block a sample.
pub fn ratio_of_medians(rule: &Rule, direction: Direction, baseline: &[&[f64]], current: &[&[f64]]) -> Interval {
    let (mut baseline, mut current) = (Pool::new(baseline), Pool::new(current));
    percentiles(rule, |random| {
        let baseline = baseline.resample(random, Block::draw_rounds);
        direction.cost_ratio(baseline, current.resample(random, Block::draw_rounds))
    })
}

/// The interval for one pair of processes, from the log ratios of its turns, resampled as ten contiguous runs.
///
/// It is conditional on those two processes, and says nothing of the next pair.
pub fn within_pair(rule: &Rule, log_ratios: &[f64]) -> Interval {
    const RUNS: usize = 10;
    let mut pool = Pool::new(&Vec::from_iter(log_ratios.chunks(log_ratios.len().div_ceil(RUNS))));
    percentiles(rule, |random| pool.resample(random, |run, _, tallies| run.keep_rounds(tallies)).exp())
}

fn percentiles(rule: &Rule, mut resample: impl FnMut(&mut ChaCha8Rng) -> f64) -> Interval {
    let mut random = ChaCha8Rng::seed_from_u64(rule.seed);
    let mut ratios: Vec<f64> = (0..rule.resamples).map(|_| resample(&mut random)).collect();
    Interval { lower: quantile(&mut ratios, TAIL), upper: quantile(&mut ratios, 1.0 - TAIL) }
}

/// Draws indices below a bound, several from each random word, with no bias.
///
/// Only ChaCha's raw stream is promised never to change, so a library's range sampling will not do.
pub(crate) struct Die {
    faces: u64,
    rolls_per_word: usize,
    /// `faces` to the power of `rolls_per_word`.
    outcomes: u64,
    /// Lemire's threshold: words whose remainder is below it would favour some outcomes.
    biased_below: u64,
}

impl Die {
    pub(crate) fn new(faces: usize) -> Self {
        let faces = faces as u64;
        // Six spare bits keep rejections under one word in 64.
        let rolls = (1u64 << 58).ilog(faces.max(2));
        let outcomes = faces.pow(rolls);
        Self { faces, rolls_per_word: rolls as usize, outcomes, biased_below: outcomes.wrapping_neg() % outcomes }
    }

    #[inline]
    pub(crate) fn roll(&self, random: &mut ChaCha8Rng, mut times: usize, mut each: impl FnMut(usize)) {
        while times > 0 {
            let mut word = random.next_u64();
            if word.wrapping_mul(self.outcomes) < self.biased_below {
                continue;
            }
            let rolls = times.min(self.rolls_per_word);
            for _ in 0..rolls {
                let product = u128::from(word) * u128::from(self.faces);
                each((product >> 64) as usize);
                word = product as u64;
            }
            times -= rolls;
        }
    }
}

struct Block {
    /// Where each of the block's samples stands in the sorted pool.
    ranks: Vec<u32>,
    die: Die,
}

impl Block {
    fn draw_rounds(&self, random: &mut ChaCha8Rng, tallies: &mut [u32]) {
        self.die.roll(random, self.ranks.len(), |round| tallies[self.ranks[round] as usize] += 1);
    }

    fn keep_rounds(&self, tallies: &mut [u32]) {
        self.ranks.iter().for_each(|&rank| tallies[rank as usize] += 1);
    }
}

struct Pool {
    sorted: Vec<f64>,
    blocks: Vec<Block>,
    die: Die,
    drawn: Vec<usize>,
    tallies: Vec<u32>,
}

impl Pool {
    /// Tallies are summed this many at a time, which the compiler turns into vector adds.
    const STRIDE: usize = 16;

    fn new(samples: &[&[f64]]) -> Self {
        let owned = samples.iter().enumerate().flat_map(|(owner, block)| block.iter().map(move |&x| (x, owner)));
        let mut pooled: Vec<(f64, usize)> = owned.collect();
        pooled.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut blocks: Vec<Block> =
            samples.iter().map(|block| Block { ranks: Vec::new(), die: Die::new(block.len()) }).collect();
        for (rank, &(_, owner)) in pooled.iter().enumerate() {
            blocks[owner].ranks.push(rank as u32);
        }
        Self {
            tallies: vec![0; pooled.len().next_multiple_of(Self::STRIDE)],
            sorted: pooled.into_iter().map(|(sample, _)| sample).collect(),
            die: Die::new(blocks.len()),
            drawn: Vec::new(),
            blocks,
        }
    }

    /// Draws blocks with replacement, lets `tally` count each one's rounds, and returns their pooled median.
    fn resample(&mut self, random: &mut ChaCha8Rng, tally: impl Fn(&Block, &mut ChaCha8Rng, &mut [u32])) -> f64 {
        self.drawn.clear();
        self.die.roll(random, self.blocks.len(), |block| self.drawn.push(block));
        self.tallies.fill(0);
        let mut total = 0;
        for &block in &self.drawn {
            tally(&self.blocks[block], random, &mut self.tallies);
            total += self.blocks[block].ranks.len() as u32;
        }
        self.median(total)
    }

    fn median(&self, total: u32) -> f64 {
        let middles = [(total - 1) / 2, total / 2];
        let (mut rank, mut before) = (0, 0);
        for stride in self.tallies.as_chunks::<{ Self::STRIDE }>().0 {
            let through = before + stride.iter().sum::<u32>();
            if through > middles[0] {
                break;
            }
            (rank, before) = (rank + Self::STRIDE, through);
        }
        let [low, high] = middles.map(|middle| {
            while before + self.tallies[rank] <= middle {
                before += self.tallies[rank];
                rank += 1;
            }
            self.sorted[rank]
        });
        low.midpoint(high)
    }
}
