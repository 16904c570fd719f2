//! The `native` provider: the newest inputs are summed directly, and the older ones in the frequency domain.
//!
//! The step is a convolution, so a block of B inputs reaches a block of B outputs through a Toeplitz matrix, which a
//! transform over the B odd frequencies of 4B points makes diagonal. That divides the coefficients loaded in a step
//! by about B/2. Every step does the same share of the work: it adds its input's term to one transform, takes its
//! output's term from another, and does one B-th of the products for the next block.

mod coefficients;
mod kernel;
mod layout;

use std::io;
use std::ops::Range;

use pulp::{Simd, WithSimd};

use self::kernel::{Native, SMALL_BLOCK};
use self::layout::Layout;
use super::engine::Engine;
use super::model::Model;
use super::real::Real;

/// An engine for these output rows, on the widest instructions that the processor has.
pub fn engine<T: Real>(model: &Model<T>, rows: Range<usize>) -> io::Result<Box<dyn Engine<T>>> {
    let layout = Layout::choose(model.shape, rows.len(), size_of::<T>());
    pulp::Arch::new().dispatch(Build { model, rows, layout })
}

/// The width of the registers that [`engine`] uses.
pub fn vector_bits() -> usize {
    struct Width;
    impl WithSimd for Width {
        type Output = usize;

        fn with_simd<S: Simd>(self, _: S) -> usize {
            64 * S::F64_LANES
        }
    }
    pulp::Arch::new().dispatch(Width)
}

struct Build<'a, T> {
    model: &'a Model<T>,
    rows: Range<usize>,
    layout: Layout,
}

impl<T: Real> WithSimd for Build<'_, T> {
    type Output = io::Result<Box<dyn Engine<T>>>;

    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { model, rows, layout } = self;
        let small = rows.len() == model.shape.np && layout.frequencies() == SMALL_BLOCK;
        Ok(match rows.len() {
            1 if small => Box::new(Native::<T, S, 1, true>::new(simd, model, rows, layout)?),
            2 if small => Box::new(Native::<T, S, 2, true>::new(simd, model, rows, layout)?),
            4 if small => Box::new(Native::<T, S, 4, true>::new(simd, model, rows, layout)?),
            1 => Box::new(Native::<T, S, 1, false>::new(simd, model, rows, layout)?),
            // Tiles of four would hold too much padding.
            2 | 5 | 6 | 9 | 10 => Box::new(Native::<T, S, 2, false>::new(simd, model, rows, layout)?),
            _ => Box::new(Native::<T, S, 4, false>::new(simd, model, rows, layout)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use quartet_campaign::workload::step::Shape;

    use super::*;
    use crate::cg::machine::instruction_sets;
    use crate::step::engine::Action;
    use crate::step::model::signal;

    /// Every output of every step, from an empty history until it has been replaced, with stray trials between.
    fn matches_the_definition<T: Real>(shape: Shape, rows: Range<usize>, block: usize) {
        let (model, np) = (Model::<T>::synthetic(shape), shape.np);
        let inputs: Vec<T> = signal().take((shape.nh + 3 * block) * np).collect();
        let build = || Build { model: &model, rows: rows.clone(), layout: Layout::new(block, shape.nh) };
        let mut engines = Vec::from_iter(instruction_sets().into_iter().map(|(_, set)| set.dispatch(build()).unwrap()));
        let mut y = vec![T::ZERO; rows.len()];
        for (step, u) in inputs.chunks(np).enumerate() {
            let history = || inputs[..(step + 1) * np].rchunks(np).flatten();
            let sum = |row| model.row(row).iter().zip(history()).map(|(&h, &u)| h.into() * u.into()).sum::<f64>();
            let expected = Vec::from_iter(rows.clone().map(sum));
            for engine in &mut engines {
                engine.apply(Action::Trial, &vec![T::rounded(f64::NAN); np], &mut y);
                engine.apply(if step % 3 == 0 { Action::Trial } else { Action::Step }, u, &mut y);
                for (&found, expected) in y.iter().zip(&expected) {
                    assert!(
                        (found.into() - expected).abs() < 64.0 * T::EPSILON,
                        "step {step}: {found:?}, not {expected}"
                    );
                }
                if step % 3 == 0 {
                    engine.apply(Action::Commit, u, &mut y);
                }
            }
        }
    }

    #[test]
    fn lengths_around_a_block_match_the_definition() {
        for nh in [1, 2, 31, 32, 33, 34, 48, 49, 63, 64, 65, 66, 97, 1100] {
            for np in 1..=4 {
                matches_the_definition::<f32>(Shape { np, nh }, 0..np, SMALL_BLOCK);
                matches_the_definition::<f64>(Shape { np, nh }, 0..np, SMALL_BLOCK);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_rows_of_any_shape_match_the_definition(
            np in 1usize..14,
            nh in 1usize..600,
            skipped in 0usize..3,
            block in prop::sample::select(&Layout::BLOCKS[..]),
        ) {
            matches_the_definition::<f32>(Shape { np, nh }, skipped % np..np, block);
            matches_the_definition::<f64>(Shape { np, nh }, skipped % np..np, block);
        }
    }
}
