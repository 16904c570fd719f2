//! An irregular matrix in slices of eight rows (sliced ELLPACK), one row to a lane.
//!
//! Rows and columns are reordered so that rows of one length share a slice, and the whole solve works in that order.
//! x is fetched by plain loads, which beat gather instructions.
#![allow(unsafe_code)]

use std::cmp::Reverse;

use pulp::Simd;

use super::registers::{compiled, load, store};
use crate::cg::buffer::Buffer;
use crate::cg::system::{Csr, entries};
use crate::cg::team::LINE;

/// Rows move only within windows of this many, which keeps neighbours close in x and threads evenly loaded.
const WINDOW: usize = 512;

/// The eight columns of each line, packed into words: taking a word apart is cheaper than loading each column.
enum Columns {
    Short(Vec<[u64; 2]>),
    Long(Vec<[u64; 4]>),
}

pub struct Slices {
    /// The original row at each position.
    order: Vec<u32>,
    /// The main diagonal, and then a line for each line of `columns`.
    values: Buffer,
    /// Each is below the number of rows.
    columns: Columns,
    /// The first line of each slice, and the end of the last.
    starts: Vec<usize>,
}

impl Slices {
    pub fn new(csr: &Csr) -> Self {
        let width = |row: u32| entries(csr, row as usize).len().saturating_sub(1);
        let mut order = if is_scattered(csr) { breadth_first(csr) } else { Vec::from_iter(0..csr.rows() as u32) };
        order.chunks_mut(WINDOW).for_each(|window| window.sort_by_cached_key(|&row| Reverse(width(row))));
        let mut starts = vec![0];
        order.chunks(LINE).for_each(|slice| starts.push(starts[starts.len() - 1] + width(slice[0])));
        let mut values = Buffer::zeroed((starts.len() - 1 + starts[starts.len() - 1]) * LINE);
        let columns = if csr.rows() <= 1 << 16 {
            Columns::Short(fill(csr, &order, &starts, &mut values))
        } else {
            Columns::Long(fill(csr, &order, &starts, &mut values))
        };
        Self { order, values, columns, starts }
    }

    pub fn order(&self) -> impl ExactSizeIterator<Item = usize> {
        self.order.iter().map(|&row| row as usize)
    }

    pub fn diagonal(&self) -> &[f64] {
        &self.values[..(self.starts.len() - 1) * LINE]
    }

    pub fn values(&self) -> usize {
        self.values.len()
    }

    pub fn bytes(&self) -> usize {
        let columns = match &self.columns {
            Columns::Short(columns) => size_of_val(&columns[..]),
            Columns::Long(columns) => size_of_val(&columns[..]),
        };
        size_of_val(&*self.values) + size_of_val(&self.starts[..]) + size_of_val(&self.order[..]) + columns
    }

    /// The rows of A·x from `first` on that fill y, and their share of xᵀA·x.
    #[inline(always)]
    pub fn multiply<S: Simd>(&self, simd: S, x: &[f64], first: usize, y: &mut [f64]) -> f64 {
        match &self.columns {
            Columns::Short(columns) => compiled(
                simd,
                #[inline(always)]
                move || self.rows(simd, columns, first, x, y),
            ),
            Columns::Long(columns) => compiled(
                simd,
                #[inline(always)]
                move || self.rows(simd, columns, first, x, y),
            ),
        }
    }

    #[inline(always)]
    fn rows<S: Simd, const WORDS: usize>(
        &self,
        simd: S,
        columns: &[[u64; WORDS]],
        first: usize,
        x: &[f64],
        y: &mut [f64],
    ) -> f64 {
        assert!(x.len() >= self.order.len());
        let (diagonal, lines) = self.values.as_chunks::<LINE>().0.split_at(self.starts.len() - 1);
        let first = first / LINE;
        let own = x.as_chunks::<LINE>().0[first..].iter().zip(&diagonal[first..]);
        let mut curvature = simd.splat_f64s(0.0);
        for ((y, (own, diagonal)), span) in
            y.as_chunks_mut::<LINE>().0.iter_mut().zip(own).zip(self.starts[first..].windows(2))
        {
            let mut sums = [simd.splat_f64s(0.0); LINE];
            let sums = &mut sums[..LINE / S::F64_LANES];
            add_line(simd, sums, diagonal, own);
            for (values, columns) in lines[span[0]..span[1]].iter().zip(&columns[span[0]..span[1]]) {
                let mut fetched = [0.0; LINE];
                for (lane, value) in fetched.iter_mut().enumerate() {
                    let (word, shift) = place::<WORDS>(lane);
                    let column = (columns[word] >> shift) & ((1 << (8 * WORDS)) - 1);
                    // SAFETY: every column is below the number of rows, which x was just seen to hold.
                    *value = unsafe { *x.get_unchecked(column as usize) };
                }
                add_line(simd, sums, values, &fetched);
            }
            for (part, &sum) in sums.iter().enumerate() {
                store::<S, 1>(y, part * S::F64_LANES, [sum]);
                curvature = simd.mul_add_e_f64s(load::<S, 1>(own, part * S::F64_LANES)[0], sum, curvature);
            }
        }
        simd.reduce_sum_f64s(curvature)
    }
}

/// The word that holds a lane's column, and its first bit there.
#[inline(always)]
fn place<const WORDS: usize>(lane: usize) -> (usize, usize) {
    (lane * WORDS / LINE, lane * WORDS % LINE * 8)
}

#[inline(always)]
fn add_line<S: Simd>(simd: S, sums: &mut [S::f64s], a: &[f64; LINE], b: &[f64; LINE]) {
    for (part, sum) in sums.iter_mut().enumerate() {
        let ([a], [b]) = (load::<S, 1>(a, part * S::F64_LANES), load::<S, 1>(b, part * S::F64_LANES));
        *sum = simd.mul_add_e_f64s(a, b, *sum);
    }
}

/// Whether a typical entry is so far from the diagonal that fetching x misses the first-level cache.
fn is_scattered(csr: &Csr) -> bool {
    let far = |row| entries(csr, row).filter(|(column, _)| column.abs_diff(row) > 2 * WINDOW).count();
    csr.rows() > 4 * WINDOW && 3 * (0..csr.rows()).map(far).sum::<usize>() > csr.nnz()
}

/// The rows in the order that a breadth-first search meets them, which brings neighbours together (Cuthill-McKee).
fn breadth_first(csr: &Csr) -> Vec<u32> {
    let (mut order, mut met) = (Vec::with_capacity(csr.rows()), vec![false; csr.rows()]);
    let mut roots = 0..csr.rows();
    for visited in 0..csr.rows() {
        let row = order.get(visited).map(|&row| row as usize).or_else(|| roots.find(|&row| !met[row]));
        for next in row.into_iter().flat_map(|row| [row].into_iter().chain(entries(csr, row).map(|entry| entry.0))) {
            if !std::mem::replace(&mut met[next], true) {
                order.push(next as u32);
            }
        }
    }
    order
}

/// Writes the values and returns their columns. A short row is padded with zeros in column 0.
fn fill<const WORDS: usize>(csr: &Csr, order: &[u32], starts: &[usize], values: &mut [f64]) -> Vec<[u64; WORDS]> {
    let mut positions = vec![0u32; order.len()];
    order.iter().zip(0..).for_each(|(&row, position)| positions[row as usize] = position);
    let (diagonal, lines) = values.split_at_mut((starts.len() - 1) * LINE);
    let mut columns = vec![[0; WORDS]; lines.len() / LINE];
    for (position, &row) in order.iter().enumerate() {
        let (mut line, lane) = (starts[position / LINE], position % LINE);
        for (column, value) in entries(csr, row as usize) {
            if column == row as usize {
                diagonal[position] = value;
            } else {
                lines[line * LINE + lane] = value;
                let (word, shift) = place::<WORDS>(lane);
                columns[line][word] |= u64::from(positions[column]) << shift;
                line += 1;
            }
        }
    }
    columns
}
