//! Seeded draws that no upgrade can change.
//!
//! Only ChaCha's raw stream is promised to stay the same, so a library's ranges and distributions will not do.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use statrs::function::factorial::ln_binomial;

/// Rolls come from this many words side by side, because each roll from one word must wait for the last.
const LANES: usize = 4;

/// Each outcome of a word's rolls is left at least this many of the word's values, which keeps the last roll fair.
const RESERVE: u64 = 128;

pub struct Dice {
    stream: ChaCha8Rng,
    words: [u64; LANES],
    /// `RESERVE` times the number of outcomes that the rolls from `words` could have had so far.
    spent: u64,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { stream: ChaCha8Rng::seed_from_u64(seed), words: [0; LANES], spent: u64::MAX }
    }

    /// Draws `times` items with replacement.
    #[inline]
    pub fn choose<T: Copy>(&mut self, items: &[T], times: usize, mut each: impl FnMut(T)) {
        let faces = items.len() as u64;
        let mut roll = |word: &mut u64| {
            // A word is a fraction: multiplying takes off one digit in base `faces`, and leaves a fraction.
            let product = u128::from(*word) * u128::from(faces);
            *word = product as u64;
            each(items[(product >> 64) as usize]);
        };
        let (mut words, mut spent) = (self.words, self.spent);
        let mut spend = |words: &mut [u64; LANES]| match spent.checked_mul(faces) {
            Some(outcomes) => spent = outcomes,
            None => (*words, spent) = (self.fresh_words(), RESERVE * faces),
        };
        for _ in 0..times / LANES {
            spend(&mut words);
            words.iter_mut().for_each(&mut roll);
        }
        if !times.is_multiple_of(LANES) {
            spend(&mut words);
            for (lane, word) in words.iter_mut().enumerate() {
                if lane < times % LANES {
                    roll(word);
                }
            }
        }
        (self.words, self.spent) = (words, spent);
    }

    fn fresh_words(&mut self) -> [u64; LANES] {
        std::array::from_fn(|_| self.stream.next_u64())
    }

    /// A number in [0, 1).
    pub fn uniform(&mut self) -> f64 {
        (self.stream.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// How many of `trials` succeed, each with probability `chance`. Takes time in the square root of `trials`.
    pub fn binomial(&mut self, trials: usize, chance: f64) -> usize {
        let n = trials as f64;
        let mode = ((n + 1.0) * chance).floor().min(n);
        if chance <= 0.0 || chance >= 1.0 {
            return mode as usize;
        }
        // Inversion, working outward from the most likely count.
        let odds = chance / (1.0 - chance);
        let peak = (ln_binomial(trials as u64, mode as u64) + mode * odds.ln() + n * (-chance).ln_1p()).exp();
        let (mut low, mut high, mut at_low, mut at_high) = (mode, mode, peak, peak);
        let mut rest = self.uniform() - peak;
        while rest >= 0.0 && at_low + at_high > f64::EPSILON {
            at_high *= odds * (n - high) / (high + 1.0);
            at_low *= low / (odds * (n - low + 1.0));
            (low, high, rest) = (low - 1.0, high + 1.0, rest - at_low - at_high);
            if rest < 0.0 {
                return if rest < -at_low { high } else { low } as usize;
            }
        }
        mode as usize
    }
}

#[cfg(test)]
mod tests {
    use statrs::distribution::{Binomial, DiscreteCDF};

    use super::*;

    #[test]
    fn every_item_is_as_likely_as_any_other() {
        for faces in [1, 2, 7, 36, 100] {
            let (items, mut counts) = (Vec::from_iter(0..faces), vec![0; faces]);
            Dice::new(1).choose(&items, 2001 * faces, |item| counts[item] += 1);
            assert_eq!(counts.iter().sum::<usize>(), 2001 * faces);
            assert!(counts.iter().all(|count| (1820..2180).contains(count)), "{counts:?}");
        }
    }

    #[test]
    fn binomial_draws_follow_their_distribution() {
        const DRAWS: usize = 10_000;
        for (trials, chance) in [(0, 0.5), (1, 0.3), (9, 0.99), (40, 0.02), (5000, 0.4), (7, 0.0), (7, 1.0)] {
            let mut dice = Dice::new(2);
            let mut drawn = Vec::from_iter((0..DRAWS).map(|_| dice.binomial(trials, chance)));
            drawn.sort();
            let exact = Binomial::new(chance, trials as u64).unwrap();
            for count in drawn[0]..=drawn[DRAWS - 1] {
                let seen = drawn.partition_point(|&each| each <= count) as f64 / DRAWS as f64;
                assert!((seen - exact.cdf(count as u64)).abs() < 0.02, "{count} of {trials} at {chance}");
            }
        }
    }
}
