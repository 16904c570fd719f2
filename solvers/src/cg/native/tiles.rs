//! A dense symmetric matrix as the 8 × 8 tiles of its lower triangle. Each value is read once and used twice.
//!
//! A panel is the tiles of eight rows, up to and including the one on the diagonal. Panels are cut into upright
//! strips, and multiplied a strip at a time, so that the matrix cannot push x and y out of the first-level cache.

use std::ops::Range;

use pulp::Simd;

use super::registers::{compiled, load, store, sum_each};
use super::sweep::combine;
use crate::cg::buffer::Buffer;
use crate::cg::system::{Dense, Matrix};
use crate::cg::team::{LINE, Member, Part};

/// In tiles. A narrower strip would sum across lanes more often.
const STRIP: usize = 64;

type Row = [f64; LINE];
type Tile = [Row; LINE];

pub struct Tiles<'a> {
    size: usize,
    /// The tiles across one of its strips.
    width: usize,
    /// The first `borrowed` panels are read from the caller's rows.
    rows: &'a [f64],
    borrowed: usize,
    /// The other panels' tiles, in the order of a forward product.
    packed: Buffer,
}

/// The tiles of a triangle with this many panels.
fn triangle(panels: usize) -> usize {
    panels * (panels + 1) / 2
}

impl<'a> Tiles<'a> {
    pub fn packed(matrix: &Matrix) -> Self {
        Self::new(matrix, STRIP, &[], 0)
    }

    /// Copies only a last panel that needs padding. Short pieces of rows would defeat the prefetcher, so there is
    /// one strip.
    pub fn in_place(matrix: &Matrix, dense: &'a Dense) -> Self {
        Self::new(matrix, dense.size.div_ceil(LINE), &dense.values, dense.size / LINE)
    }

    fn new(matrix: &Matrix, width: usize, rows: &'a [f64], borrowed: usize) -> Self {
        let size = matrix.size();
        let layout = Self { size, width, rows, borrowed, packed: Buffer::zeroed(0) };
        let mut packed = Buffer::zeroed(layout.values() - triangle(borrowed) * LINE * LINE);
        let tiles: &mut [Tile] = bytemuck::cast_slice_mut(&mut packed);
        let mut spread = vec![[0.0; LINE]; if borrowed * LINE < size { size.div_ceil(LINE) } else { 0 }];
        for row in borrowed * LINE..size {
            matrix.spread_row(row, spread.as_flattened_mut());
            let panel = row / LINE;
            for (first, lines) in (0..).step_by(width).zip(spread[..=panel].chunks(width)) {
                let tiles = tiles[layout.start(first, panel)..].iter_mut();
                tiles.zip(lines).for_each(|(tile, line)| tile[row % LINE] = *line);
            }
        }
        Self { packed, ..layout }
    }

    /// Where a panel's piece of the strip that begins at tile `first` is packed.
    #[inline(always)]
    fn start(&self, first: usize, panel: usize) -> usize {
        let count = self.size.div_ceil(LINE);
        let (strips_before, above) = (triangle(count) - triangle(count - first), panel - first);
        strips_before + triangle(above) - triangle(above.saturating_sub(self.width)) - triangle(self.borrowed)
    }

    pub fn is_packed(&self) -> bool {
        self.borrowed == 0
    }

    pub fn values(&self) -> usize {
        triangle(self.size.div_ceil(LINE)) * LINE * LINE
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
        for strip in ordered(0..panels.end.div_ceil(self.width), backward) {
            let first = strip * self.width;
            for panel in ordered(panels.start.max(first)..panels.end, backward) {
                let (x, y) = (&x[first..=panel], &mut y[first..=panel]);
                let count = x.len().min(self.width);
                if panel < self.borrowed {
                    let mut rows: [&[Row]; LINE] = [&[]; LINE];
                    let mut rest = &self.rows[panel * LINE * self.size..];
                    for row in &mut rows {
                        let whole;
                        (whole, rest) = rest.split_at(self.size);
                        *row = &whole.as_chunks().0[..count];
                    }
                    add_panel(
                        simd,
                        count,
                        x,
                        y,
                        &mut curvature,
                        #[inline(always)]
                        |tile, row| &rows[row][tile],
                    );
                } else {
                    let tiles = &packed[self.start(first, panel)..][..count];
                    add_panel(
                        simd,
                        count,
                        x,
                        y,
                        &mut curvature,
                        #[inline(always)]
                        |tile, row| &tiles[tile][row],
                    );
                }
            }
        }
        simd.reduce_sum_f64s(curvature)
    }
}

#[inline(always)]
fn ordered(range: Range<usize>, backward: bool) -> impl Iterator<Item = usize> {
    range.clone().map(move |index| if backward { range.start + range.end - 1 - index } else { index })
}

/// Adds `count` tiles of the panel whose own rows are the last line of x and y.
#[inline(always)]
fn add_panel<'a, S: Simd>(
    simd: S,
    count: usize,
    x: &[Row],
    y: &mut [Row],
    curvature: &mut S::f64s,
    tile_row: impl Fn(usize, usize) -> &'a Row + Copy,
) {
    let last = x.len() - 1;
    let (zero, left) = (simd.splat_f64s(0.0), count.min(last));
    let mut across = [zero; LINE];
    add_tiles(simd, &x[last], &x[..left], &mut y[..left], &mut across, tile_row);
    let across = sum_each(simd, across);
    for lane in (0..LINE).step_by(S::F64_LANES) {
        let mut down = [zero; 2];
        if last < count {
            for row in 0..LINE {
                let [values] = load::<S, 1>(tile_row(last, row), lane);
                down[row % 2] = simd.mul_add_e_f64s(values, simd.splat_f64s(x[last][row]), down[row % 2]);
            }
        }
        let ([across], [x], [below]) =
            (load::<S, 1>(&across, lane), load::<S, 1>(&x[last], lane), load::<S, 1>(&y[last], lane));
        let sum = simd.add_f64s(simd.add_f64s(down[0], down[1]), across);
        store::<S, 1>(&mut y[last], lane, [simd.add_f64s(below, sum)]);
        // The tiles left of the diagonal count twice in xᵀA·x.
        *curvature = simd.mul_add_e_f64s(x, simd.add_f64s(sum, across), *curvature);
    }
}

/// Multiplies a tile for each line of x both ways: by x into `across`, and transposed by the rows' `own` x into y.
#[inline(always)]
fn add_tiles<'a, S: Simd>(
    simd: S,
    own: &Row,
    x: &[Row],
    y: &mut [Row],
    across: &mut [S::f64s; LINE],
    tile_row: impl Fn(usize, usize) -> &'a Row,
) {
    let mut factors = [simd.splat_f64s(0.0); LINE];
    for (factor, &own) in factors.iter_mut().zip(own) {
        *factor = simd.splat_f64s(own);
    }
    for (tile, (x, y)) in x.iter().zip(y).enumerate() {
        // Summed apart from y, so that the next panel need not wait, and in two chains if a line is one register.
        let (parts, mut down) = (LINE / S::F64_LANES, [simd.splat_f64s(0.0); LINE]);
        for row in 0..LINE {
            for part in 0..parts {
                let (lane, down) = (part * S::F64_LANES, &mut down[if parts == 1 { row % 2 } else { part }]);
                let ([values], [x]) = (load::<S, 1>(tile_row(tile, row), lane), load::<S, 1>(x, lane));
                across[row] = simd.mul_add_e_f64s(values, x, across[row]);
                // With few registers, spreading a value again is cheaper than spilling it.
                let factor = if const { S::REGISTER_COUNT >= 32 } { factors[row] } else { simd.splat_f64s(own[row]) };
                *down = simd.mul_add_e_f64s(values, factor, *down);
            }
        }
        if parts == 1 {
            down[0] = simd.add_f64s(down[0], down[1]);
        }
        for (part, &down) in down[..parts].iter().enumerate() {
            let lane = part * S::F64_LANES;
            let [above] = load::<S, 1>(y, lane);
            store::<S, 1>(y, lane, [simd.add_f64s(above, down)]);
        }
    }
}
