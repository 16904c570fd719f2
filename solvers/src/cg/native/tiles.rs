//! A dense symmetric matrix as the 8 × 8 tiles of its lower triangle. Each value is read once and used twice.
//!
//! A panel is the tiles of eight rows, up to and including the one on the diagonal.

use std::ops::Range;

use pulp::Simd;

use super::registers::{compiled, load, store, sum_each};
use super::sweep::combine;
use crate::cg::buffer::Buffer;
use crate::cg::system::{Dense, Matrix};
use crate::cg::team::{LINE, Member, Part};

const STRETCH: usize = 32;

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

    /// Every panel adds to the rows above it, so each of several threads sums into a vector of its own.
    pub fn scratch(&self, threads: usize) -> usize {
        if threads > 1 { threads * self.size.next_multiple_of(LINE) } else { 0 }
    }

    /// This member's rows of A·x, and all of xᵀA·x. Going `backward` every other time starts on the panels that are
    /// still in the cache.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        member: &mut Member,
        [x, y, scratch]: [&mut Part; 3],
        backward: bool,
    ) -> f64 {
        let (count, threads) = (self.size.div_ceil(LINE), member.threads());
        let (panels, sums) = if threads == 1 {
            (0..count, y.own())
        } else {
            // The triangle down to a panel grows with the square of its number.
            let [first, end] = [member.index, member.index + 1].map(|index| (count * count * index / threads).isqrt());
            (first..end, scratch.own())
        };
        let curvature = member.read_all(
            x,
            #[inline(always)]
            |x| {
                compiled(
                    simd,
                    #[inline(always)]
                    move || self.panels(simd, panels, backward, x, sums),
                )
            },
        );
        if threads > 1 {
            member.read_all(
                scratch,
                #[inline(always)]
                |scratch| {
                    let (first, y) = (y.first_row(), y.own());
                    y.fill(0.0);
                    scratch.chunks(count * LINE).for_each(|sums| combine(simd, 1.0, &sums[first..][..y.len()], 1.0, y));
                    0.0
                },
            );
        }
        curvature
    }

    #[inline(always)]
    fn panels<S: Simd>(&self, simd: S, panels: Range<usize>, backward: bool, x: &[f64], y: &mut [f64]) -> f64 {
        y.fill(0.0);
        let mut curvature = simd.splat_f64s(0.0);
        let (x, y) = (x.as_chunks().0, y.as_chunks_mut().0);
        let packed: &[Tile] = bytemuck::cast_slice(&self.packed);
        for step in 0..panels.len() {
            let panel = if backward { panels.end - 1 - step } else { panels.start + step };
            let (x, y) = (&x[..=panel], &mut y[..=panel]);
            if panel < self.borrowed {
                let mut rows: [&[Row]; LINE] = [&[]; LINE];
                let mut rest = &self.rows[panel * LINE * self.size..];
                for row in &mut rows {
                    let whole;
                    (whole, rest) = rest.split_at(self.size);
                    *row = &whole.as_chunks().0[..=panel];
                }
                add_panel(
                    simd,
                    x,
                    y,
                    &mut curvature,
                    #[inline(always)]
                    |tile, row| &rows[row][tile],
                );
            } else {
                let tiles = &packed[tiles_before(panel) - tiles_before(self.borrowed)..][..=panel];
                add_panel(
                    simd,
                    x,
                    y,
                    &mut curvature,
                    #[inline(always)]
                    |tile, row| &tiles[tile][row],
                );
            }
        }
        simd.reduce_sum_f64s(curvature)
    }
}

/// Adds the panel whose own rows are the last line of x and y.
#[inline(always)]
fn add_panel<'a, S: Simd>(
    simd: S,
    x: &[Row],
    y: &mut [Row],
    curvature: &mut S::f64s,
    tile_row: impl Fn(usize, usize) -> &'a Row + Copy,
) {
    let last = x.len() - 1;
    let zero = simd.splat_f64s(0.0);
    let mut across = [zero; LINE];
    if const { S::REGISTER_COUNT >= 32 } {
        add_tiles::<S, LINE>(simd, 0..last, &x[last], x, y, &mut across, tile_row);
    } else {
        // Eight rows would not fit the registers. Four at a time do, over stretches that stay in the first-level cache.
        for first in (0..last).step_by(STRETCH) {
            let (tiles, (own, across)) =
                (first..last.min(first + STRETCH), (x[last].as_chunks().0, across.as_chunks_mut().0));
            add_tiles::<S, 4>(simd, tiles.clone(), &own[0], x, y, &mut across[0], tile_row);
            add_tiles::<S, 4>(
                simd,
                tiles,
                &own[1],
                x,
                y,
                &mut across[1],
                #[inline(always)]
                |tile, row| tile_row(tile, 4 + row),
            );
        }
    }
    let across = sum_each(simd, across);
    for lane in (0..LINE).step_by(S::F64_LANES) {
        let mut down = [zero; 2];
        for row in 0..LINE {
            down[row % 2] = simd.mul_add_e_f64s(
                load::<S, 1>(tile_row(last, row), lane)[0],
                simd.splat_f64s(x[last][row]),
                down[row % 2],
            );
        }
        let ([across], [x], [below]) =
            (load::<S, 1>(&across, lane), load::<S, 1>(&x[last], lane), load::<S, 1>(&y[last], lane));
        let sum = simd.add_f64s(simd.add_f64s(down[0], down[1]), across);
        store::<S, 1>(&mut y[last], lane, [simd.add_f64s(below, sum)]);
        // The tiles left of the diagonal count twice in xᵀA·x.
        *curvature = simd.mul_add_e_f64s(x, simd.add_f64s(sum, across), *curvature);
    }
}

/// Multiplies `ROWS` rows of some tiles both ways: by x into `across`, and transposed by the rows' `own` x into y.
#[inline(always)]
fn add_tiles<'a, S: Simd, const ROWS: usize>(
    simd: S,
    tiles: Range<usize>,
    own: &[f64; ROWS],
    x: &[Row],
    y: &mut [Row],
    across: &mut [S::f64s; ROWS],
    tile_row: impl Fn(usize, usize) -> &'a Row,
) {
    let own = *own;
    for tile in tiles {
        for lane in (0..LINE).step_by(S::F64_LANES) {
            let ([x], [above]) = (load::<S, 1>(&x[tile], lane), load::<S, 1>(&y[tile], lane));
            // Summed apart from y, so that the next panel need not wait for this chain.
            let mut down = [simd.splat_f64s(0.0); 2];
            for row in 0..ROWS {
                let [values] = load::<S, 1>(tile_row(tile, row), lane);
                across[row] = simd.mul_add_e_f64s(values, x, across[row]);
                down[row % 2] = simd.mul_add_e_f64s(values, simd.splat_f64s(own[row]), down[row % 2]);
            }
            store::<S, 1>(&mut y[tile], lane, [simd.add_f64s(above, simd.add_f64s(down[0], down[1]))]);
        }
    }
}
