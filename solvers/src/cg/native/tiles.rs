//! A dense symmetric matrix as the 8 × 8 tiles of its lower triangle. Each value is read once and used twice.
//!
//! A panel is the tiles of eight rows, up to and including the one on the diagonal.

use std::ops::Range;

use pulp::Simd;

use super::buffer::Buffer;
use super::registers::{load, store, vectorized};
use super::sweep::combine;
use crate::cg::system::{Dense, Matrix};
use crate::cg::team::{Crew, LINE};

type Row = [f64; LINE];
type Tile = [Row; LINE];

pub struct Tiles<'a> {
    size: usize,
    /// The first `borrowed` panels are read from the caller's rows.
    rows: &'a [f64],
    borrowed: usize,
    /// The other panels, tile after tile.
    packed: Buffer,
}

fn tiles_before(panel: usize) -> usize {
    panel * (panel + 1) / 2
}

impl<'a> Tiles<'a> {
    pub fn packed(matrix: &Matrix) -> Self {
        Self::new(matrix, &[], 0)
    }

    /// Copies only a last panel that needs padding.
    pub fn in_place(matrix: &Matrix, dense: &'a Dense) -> Self {
        Self::new(matrix, &dense.values, dense.size / LINE)
    }

    fn new(matrix: &Matrix, rows: &'a [f64], borrowed: usize) -> Self {
        let size = matrix.size();
        let mut packed = Buffer::zeroed((tiles_before(size.div_ceil(LINE)) - tiles_before(borrowed)) * LINE * LINE);
        let tiles: &mut [Tile] = bytemuck::cast_slice_mut(&mut packed);
        for row in borrowed * LINE..size {
            let panel = &mut tiles[tiles_before(row / LINE) - tiles_before(borrowed)..][..=row / LINE];
            matrix.for_row(row, |column, value| {
                if let Some(tile) = panel.get_mut(column / LINE) {
                    tile[row % LINE][column % LINE] = value;
                }
            });
        }
        Self { size, rows, borrowed, packed }
    }

    pub fn is_packed(&self) -> bool {
        self.borrowed == 0
    }

    pub fn values(&self) -> usize {
        tiles_before(self.size.div_ceil(LINE)) * LINE * LINE
    }

    /// Every panel adds to the rows above it, so each thread sums into a vector of its own.
    pub fn scratch(&self, crew: Crew) -> usize {
        if crew.threads() > 1 { crew.threads() * self.size.next_multiple_of(LINE) } else { 0 }
    }

    /// Going `backward` every other time starts on the panels that are still in the cache.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        crew: Crew,
        x: &[f64],
        y: &mut [f64],
        scratch: &mut [f64],
        backward: bool,
    ) {
        let (length, threads) = (y.len(), crew.threads());
        // The triangle down to a panel grows with the square of its number.
        let boundary = move |thread: usize| ((length / LINE).pow(2) * thread / threads).isqrt();
        crew.share(
            threads * length,
            [if threads > 1 { &mut *scratch } else { &mut *y }],
            #[inline(always)]
            move |part, [y]| {
                let thread = part.start / length;
                let panels = if threads > 1 { boundary(thread)..boundary(thread + 1) } else { 0..length / LINE };
                vectorized(
                    simd,
                    #[inline(always)]
                    move || self.panels(simd, panels, backward, x, y),
                );
                [0.0; 2]
            },
        );
        if let Some((first, others)) = scratch.split_at_checked(length) {
            y.copy_from_slice(first);
            for part in others.chunks(length) {
                combine(simd, Crew::default(), 1.0, part, 1.0, y);
            }
        }
    }

    #[inline(always)]
    fn panels<S: Simd>(&self, simd: S, panels: Range<usize>, backward: bool, x: &[f64], y: &mut [f64]) {
        y.fill(0.0);
        let (x, y) = (x.as_chunks().0, y.as_chunks_mut().0);
        let packed: &[Tile] = bytemuck::cast_slice(&self.packed);
        for step in 0..panels.len() {
            let panel = if backward { panels.end - 1 - step } else { panels.start + step };
            let (x, y) = (&x[..=panel], &mut y[..=panel]);
            if panel < self.borrowed {
                let mut rows: [&[Row]; LINE] = [&[]; LINE];
                for (index, row) in rows.iter_mut().enumerate() {
                    *row = &self.rows[(panel * LINE + index) * self.size..].as_chunks().0[..=panel];
                }
                add_panel(
                    simd,
                    x,
                    y,
                    #[inline(always)]
                    |tile, row| &rows[row][tile],
                );
            } else {
                let tiles = &packed[tiles_before(panel) - tiles_before(self.borrowed)..][..=panel];
                add_panel(
                    simd,
                    x,
                    y,
                    #[inline(always)]
                    |tile, row| &tiles[tile][row],
                );
            }
        }
    }
}

/// Adds the panel whose own rows are the last line of x and y.
#[inline(always)]
fn add_panel<'a, S: Simd>(simd: S, x: &[Row], y: &mut [Row], tile_row: impl Fn(usize, usize) -> &'a Row) {
    let last = x.len() - 1;
    let zero = simd.splat_f64s(0.0);
    let (mut own, mut across) = ([zero; LINE], [zero; LINE]);
    for (own, &value) in own.iter_mut().zip(&x[last]) {
        *own = simd.splat_f64s(value);
    }
    for tile in 0..last {
        for lane in (0..LINE).step_by(S::F64_LANES) {
            let ([x], [above]) = (load::<S, 1>(&x[tile], lane), load::<S, 1>(&y[tile], lane));
            let mut down = [zero; 2];
            for row in 0..LINE {
                let [values] = load::<S, 1>(tile_row(tile, row), lane);
                across[row] = simd.mul_add_e_f64s(values, x, across[row]);
                down[row % 2] = simd.mul_add_e_f64s(values, own[row], down[row % 2]);
            }
            store::<S, 1>(&mut y[tile], lane, [simd.add_f64s(above, simd.add_f64s(down[0], down[1]))]);
        }
    }
    let mut sums = [0.0; LINE];
    for (sum, across) in sums.iter_mut().zip(across) {
        *sum = simd.reduce_sum_f64s(across);
    }
    for lane in (0..LINE).step_by(S::F64_LANES) {
        let mut down = [load::<S, 1>(&y[last], lane)[0], zero];
        for row in 0..LINE {
            down[row % 2] = simd.mul_add_e_f64s(load::<S, 1>(tile_row(last, row), lane)[0], own[row], down[row % 2]);
        }
        let total = simd.add_f64s(simd.add_f64s(down[0], down[1]), load::<S, 1>(&sums, lane)[0]);
        store::<S, 1>(&mut y[last], lane, [total]);
    }
}
