//! The subsystem that a row steps: `y[n] = ir[n] + Σ H[k]·u[n−k]`, and the inputs that drive it.

use quartet_campaign::workload::step::Shape;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use sha2::{Digest, Sha256};

use super::real::Real;

const MODEL_SEED: u64 = 20_261_015;
const SIGNAL_SEED: u64 = 20_261_016;

pub struct Model<T> {
    pub shape: Shape,
    /// `[output][tap][input]`, so that an output's coefficients lie together.
    pub h: Vec<T>,
    /// `[step][output]`; empty for a model that can run for ever.
    pub ir: Vec<T>,
}

impl<T: Real> Model<T> {
    /// Coefficients that do not decay, so that a fault in any tap shows in the output.
    pub fn synthetic(shape: Shape) -> Self {
        let width = shape.np * shape.nh;
        let h = uniform(MODEL_SEED, 1.0 / (width as f64).sqrt()).take(shape.np * width).collect();
        Self { shape, h, ir: Vec::new() }
    }

    /// One output's coefficients, newest tap first.
    pub fn row(&self, output: usize) -> &[T] {
        let width = self.shape.np * self.shape.nh;
        &self.h[output * width..][..width]
    }

    /// How many steps a finite `ir` allows.
    pub fn horizon(&self) -> Option<u64> {
        (!self.ir.is_empty()).then_some((self.ir.len() / self.shape.np) as u64)
    }

    pub fn sha256(&self) -> String {
        let sizes = [self.shape.np, self.shape.nh, size_of::<T>()].map(|size| (size as u64).to_le_bytes());
        let digest = Sha256::new().chain_update(sizes.as_flattened());
        hex::encode(
            digest.chain_update(bytemuck::cast_slice(&self.h)).chain_update(bytemuck::cast_slice(&self.ir)).finalize(),
        )
    }
}

impl Model<f64> {
    pub fn rounded<T: Real>(&self) -> Model<T> {
        let round = |values: &[f64]| values.iter().copied().map(T::rounded).collect();
        Model { shape: self.shape, h: round(&self.h), ir: round(&self.ir) }
    }
}

/// The inputs of every run, `np` values a step; the first `nh` steps prime the history.
pub fn signal<T: Real>() -> impl Iterator<Item = T> {
    uniform(SIGNAL_SEED, 1.0)
}

/// Uniform within ±`bound`, by arithmetic that gives the same bytes on every host.
fn uniform<T: Real>(seed: u64, bound: f64) -> impl Iterator<Item = T> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    std::iter::repeat_with(move || T::rounded((random.next_u64() as i64 >> 10) as f64 / (1u64 << 53) as f64 * bound))
}
