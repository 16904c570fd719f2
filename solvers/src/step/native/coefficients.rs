//! Arranges a model's coefficients in the order that the kernel reads them.

use std::f64::consts::PI;
use std::io;
use std::ops::Range;

use aligned_vec::AVec;
use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use pulp::Simd;

use super::layout::Layout;
use crate::memory::HugePages;
use crate::step::engine::aligned;
use crate::step::model::Model;
use crate::step::real::{Real, lanes};

/// The real and the imaginary parts of one register's worth of frequencies, here called a band.
pub type Band<T, S> = [<T as Real>::Vector<S>; 2];

/// `e^(−iωt)` as `[t][band]`, for `ω = π(2k + 1) / 2B`. Row t is both input t's term in the forward transform and
/// the weights of output t in the inverse.
pub fn waves<T: Real, S: Simd>(layout: Layout) -> AVec<Band<T, S>> {
    let (block, lanes) = (layout.frequencies(), lanes::<T, S>());
    let mut waves = aligned(block * block / lanes);
    for (index, band) in cast_slice_mut::<_, T>(&mut waves).chunks_exact_mut(2 * lanes).enumerate() {
        for lane in 0..lanes {
            let (t, k) = (index * lanes / block, index * lanes % block + lane);
            let (sin, cos) = (PI * ((2 * k + 1) * t % (4 * block)) as f64 / (2 * block) as f64).sin_cos();
            (band[lane], band[lanes + lane]) = (T::rounded(cos), T::rounded(-sin));
        }
    }
    waves
}

/// Rows are grouped in tiles of `TILE`, the last padded with zeros.
pub struct Coefficients<T: Real, S: Simd, const TILE: usize> {
    /// The newest taps as `[tile][tap and input]`, then the spectra as `[partition][band][tile][input][part]`, oldest
    /// partition first.
    matrix: HugePages<[T::Vector<S>; TILE]>,
    /// The registers in one row's newest taps.
    head: usize,
    /// Where the spectra start.
    split: usize,
}

impl<T: Real, S: Simd, const TILE: usize> Coefficients<T, S, TILE> {
    /// The direct taps start at tap `from`.
    pub fn new(simd: S, model: &Model<T>, rows: Range<usize>, layout: Layout, from: usize) -> io::Result<Self> {
        let (np, lanes, tiles) = (model.shape.np, lanes::<T, S>(), rows.len().div_ceil(TILE));
        let (head, bands) = (((layout.direct_taps - from) * np).div_ceil(lanes), layout.block / lanes);
        let split = tiles * head;
        let mut matrix =
            HugePages::<[T::Vector<S>; TILE]>::touched(split + layout.partitions * bands * tiles * np * 2)?;
        let (direct, spectra) = matrix.split_at_mut(split);
        let waves = waves::<T, S>(layout);
        let mut folded = vec![[T::ZERO; 2]; layout.block];
        for (index, row) in rows.map(|row| model.row(row)).enumerate() {
            let (tile, member) = (index / TILE, index % TILE);
            for (slot, values) in direct[tile * head..][..head].iter_mut().zip(row[from * np..].chunks(lanes)) {
                cast_slice_mut(&mut slot[member..=member])[..values.len()].copy_from_slice(values);
            }
            for (age, input) in (0..layout.partitions).flat_map(|age| (0..np).map(move |input| (age, input))) {
                let centre = (layout.partitions - age) * layout.block + layout.lead;
                fold(&mut folded, |lag| row.get(lag * np + input).copied().unwrap_or(T::ZERO), centre);
                simd.vectorize(
                    #[inline(always)]
                    || {
                        for band in 0..bands {
                            let at = 2 * (((age * bands + band) * tiles + tile) * np + input);
                            [spectra[at][member], spectra[at + 1][member]] =
                                transform(simd, &folded, &waves[band..], bands);
                        }
                    },
                );
            }
        }
        Ok(Self { matrix, head, split })
    }

    /// The first `registers` of a tile's taps.
    #[inline(always)]
    pub fn direct(&self, tile: usize, registers: usize) -> &[[T::Vector<S>; TILE]] {
        &self.matrix[tile * self.head..][..registers]
    }

    /// The real and imaginary parts of one product's spectra, for each input.
    #[inline(always)]
    pub fn spectra(&self, product: usize, ports: usize) -> &[[[T::Vector<S>; TILE]; 2]] {
        self.matrix[self.split + 2 * product * ports..][..2 * ports].as_chunks().0
    }

    pub fn bytes(&self) -> &[u8] {
        cast_slice(&self.matrix)
    }
}

/// The even and the odd part of the taps around `centre`, with the inverse transform's exact factor of 1/B.
fn fold<T: Real>(folded: &mut [[T; 2]], tap: impl Fn(usize) -> T, centre: usize) {
    let scale = T::rounded(1.0 / folded.len() as f64);
    folded[0] = [tap(centre) * scale, T::ZERO];
    for (distance, parts) in folded.iter_mut().enumerate().skip(1) {
        let (older, newer) = (tap(centre + distance), tap(centre - distance));
        *parts = [(older + newer) * scale, (older - newer) * scale];
    }
}

#[inline(always)]
fn transform<T: Real, S: Simd>(simd: S, folded: &[[T; 2]], waves: &[Band<T, S>], bands: usize) -> Band<T, S> {
    let mut sum = Band::<T, S>::zeroed();
    for (parts, wave) in folded.iter().zip(waves.iter().step_by(bands)) {
        for part in 0..2 {
            sum[part] = T::add_product(simd, sum[part], T::splat(simd, parts[part]), wave[part]);
        }
    }
    sum
}
