//! Seeded draws that no upgrade can change.
//!
//! Only ChaCha's raw stream is promised to stay the same, so a library's ranges and distributions will not do.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

/// The number of values that a word of the stream can have.
const WORDS: f64 = (1u64 << 32) as f64;

pub struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// An index below `count`.
    pub fn below(&mut self, count: usize) -> usize {
        ((u64::from(self.0.next_u32()) * count as u64) >> 32) as usize
    }

    /// A number in [0, 1).
    pub fn uniform(&mut self) -> f64 {
        f64::from(self.0.next_u32()) / WORDS
    }
}

/// The first of some equally likely places.
#[derive(Clone, Copy)]
pub struct First {
    odds: f64,
    ln_miss: f64,
}

impl First {
    pub fn of(places: u32) -> Self {
        Self { odds: (f64::from(places) - 1.0).recip(), ln_miss: (-f64::from(places).recip()).ln_1p() }
    }

    /// How many of `draws` land on it. Quick when that is a handful.
    #[inline]
    pub fn hits(self, draws: u32, dice: &mut Dice) -> u32 {
        if self.odds.is_infinite() {
            return draws;
        }
        let n = f64::from(draws);
        let (mut chance, mut rest) = ((n * self.ln_miss).exp(), dice.uniform());
        let mut pass = |count: f64| {
            rest -= chance;
            chance *= self.odds * (n - count) * (count + 1.0).recip();
            u32::from(rest >= 0.0)
        };
        // The likely counts are tried with no branch between them, since none could be predicted.
        let mut hits = pass(0.0) + pass(1.0) + pass(2.0) + pass(3.0) + pass(4.0);
        if hits == 5 {
            while hits < draws && pass(f64::from(hits)) == 1 {
                hits += 1;
            }
        }
        hits.min(draws)
    }
}

/// A binomial distribution, tabulated for many draws.
pub struct Binomial {
    least: u32,
    /// The chance of each count from `least`, or a smaller one, in words.
    cumulative: Vec<u32>,
    /// Where to start looking, by a word's leading bits.
    starts: [u16; 1 << Self::LEADING_BITS],
}

impl Binomial {
    const LEADING_BITS: u32 = 7;

    /// The number of `trials` that land on the first `favourable` of `trials` equally likely places.
    pub fn new(trials: u32, favourable: u32) -> Self {
        let (n, odds) = (f64::from(trials), f64::from(favourable) / f64::from(trials - favourable));
        // Weights beside that of the likeliest count, which is `favourable`, for as long as a word could show them.
        let tail = |counts: &mut dyn Iterator<Item = f64>| {
            let weights = counts.scan(1.0, |weight, step| {
                *weight *= step;
                Some(*weight)
            });
            Vec::from_iter(weights.take_while(|&weight| weight * WORDS > 0.5))
        };
        let lower = tail(&mut (1..=favourable).rev().map(f64::from).map(|count| count / (odds * (n - count + 1.0))));
        let upper = tail(&mut (favourable..trials).map(f64::from).map(|count| odds * (n - count) / (count + 1.0)));
        let weights = || lower.iter().rev().chain(&[1.0]).chain(&upper);
        let (scale, mut sum) = (WORDS / weights().sum::<f64>(), 0.0);
        let cumulative = weights().take(lower.len() + upper.len()).map(|weight| {
            sum += weight;
            (sum * scale) as u32
        });
        let (cumulative, mut start) = (Vec::from_iter(cumulative), 0);
        let starts = std::array::from_fn(|leading| {
            start = search(&cumulative, start, (leading as u32) << (32 - Self::LEADING_BITS));
            start as u16
        });
        Self { least: favourable - lower.len() as u32, cumulative, starts }
    }

    #[inline]
    pub fn draw(&self, dice: &mut Dice) -> u32 {
        let word = dice.0.next_u32();
        let start = self.starts[word as usize >> (32 - Self::LEADING_BITS)];
        self.least + search(&self.cumulative, start.into(), word) as u32
    }
}

#[inline]
fn search(cumulative: &[u32], mut index: usize, word: u32) -> usize {
    while cumulative.get(index).is_some_and(|&limit| limit <= word) {
        index += 1;
    }
    index
}

#[cfg(test)]
mod tests {
    use statrs::distribution::DiscreteCDF;

    use super::*;

    fn assert_binomial(trials: u32, chance: f64, mut draw: impl FnMut(&mut Dice) -> u32) {
        const DRAWS: usize = 40_000;
        let mut dice = Dice::new(2);
        let mut drawn = Vec::from_iter((0..DRAWS).map(|_| draw(&mut dice)));
        drawn.sort();
        let exact = statrs::distribution::Binomial::new(chance, trials.into()).unwrap();
        for count in drawn[0]..=drawn[DRAWS - 1] {
            let seen = drawn.partition_point(|&each| each <= count) as f64 / DRAWS as f64;
            assert!((seen - exact.cdf(count.into())).abs() < 0.01, "{count} of {trials} at {chance}");
        }
    }

    #[test]
    fn a_tabulated_binomial_has_the_right_distribution() {
        for (trials, favourable) in [(1, 0), (1, 1), (2, 1), (36, 1), (36, 17), (36, 35), (50_000, 20_000)] {
            let table = Binomial::new(trials, favourable);
            assert_binomial(trials, f64::from(favourable) / f64::from(trials), |dice| table.draw(dice));
        }
    }

    #[test]
    fn hits_on_one_place_are_binomial() {
        for (draws, places) in [(0, 1), (9, 1), (0, 5), (3, 2), (20, 2), (36, 36), (90_000, 20_000)] {
            assert_binomial(draws, f64::from(places).recip(), |dice| First::of(places).hits(draws, dice));
        }
    }
}
