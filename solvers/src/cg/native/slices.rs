//! An irregular matrix in slices of eight rows (sliced ELLPACK), one row to a lane.
//!
//! Rows and columns are reordered so that rows of one length share a slice, and the whole solve works in that order.
//! x is fetched by plain loads, which beat gather instructions.
#![allow(unsafe_code)]

use std::cmp::Reverse;

use pulp::Simd;

use super::buffer::Buffer;
use super::registers::{load, store, vectorized};
use crate::cg::system::{Csr, entries};
use crate::cg::team::{Crew, LINE};

/// Rows move only within windows of this many, which keeps neighbours close in x and threads evenly loaded.
const WINDOW: usize = 512;

enum Columns {
    Short(Vec<[u16; LINE]>),
    Long(Vec<[u32; LINE]>),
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
        let mut order = Vec::from_iter(0..csr.rows() as u32);
        order.chunks_mut(WINDOW).for_each(|window| window.sort_by_cached_key(|&row| Reverse(width(row))));
        let mut starts = vec![0];
        order.chunks(LINE).for_each(|slice| starts.push(starts[starts.len() - 1] + width(slice[0])));
        let mut values = Buffer::zeroed((starts.len() - 1 + starts[starts.len() - 1]) * LINE);
        let columns = if csr.rows() <= 1 << 16 {
            Columns::Short(fill(csr, &order, &starts, &mut values, |column| column as u16))
        } else {
            Columns::Long(fill(csr, &order, &starts, &mut values, |column| column))
        };
        Self { order, values, columns, starts }
    }

    pub fn order(&self) -> impl ExactSizeIterator<Item = usize> {
        self.order.iter().map(|&row| row as usize)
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

    #[inline(always)]
    pub fn multiply<S: Simd>(&self, simd: S, crew: Crew, x: &[f64], y: &mut [f64]) -> f64 {
        crew.share(
            y.len(),
            [y],
            #[inline(always)]
            move |rows, [y]| {
                vectorized(
                    simd,
                    #[inline(always)]
                    move || match &self.columns {
                        Columns::Short(columns) => [self.rows(simd, columns, rows.start, x, y), 0.0],
                        Columns::Long(columns) => [self.rows(simd, columns, rows.start, x, y), 0.0],
                    },
                )
            },
        )[0]
    }

    #[inline(always)]
    fn rows<S: Simd, I: Copy + Into<u32>>(
        &self,
        simd: S,
        columns: &[[I; LINE]],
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
                for (value, &column) in fetched.iter_mut().zip(columns) {
                    // SAFETY: every column is below the number of rows, which x was just seen to hold.
                    *value = unsafe { *x.get_unchecked(column.into() as usize) };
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

#[inline(always)]
fn add_line<S: Simd>(simd: S, sums: &mut [S::f64s], a: &[f64; LINE], b: &[f64; LINE]) {
    for (part, sum) in sums.iter_mut().enumerate() {
        let ([a], [b]) = (load::<S, 1>(a, part * S::F64_LANES), load::<S, 1>(b, part * S::F64_LANES));
        *sum = simd.mul_add_e_f64s(a, b, *sum);
    }
}

/// Writes the values and returns their columns. A short row is padded with zeros in column 0.
fn fill<I: Copy>(
    csr: &Csr,
    order: &[u32],
    starts: &[usize],
    values: &mut [f64],
    narrow: impl Fn(u32) -> I,
) -> Vec<[I; LINE]> {
    let mut positions = vec![0; order.len()];
    order.iter().zip(0..).for_each(|(&row, position)| positions[row as usize] = position);
    let (diagonal, lines) = values.split_at_mut((starts.len() - 1) * LINE);
    let mut columns = vec![[narrow(0); LINE]; lines.len() / LINE];
    for (position, &row) in order.iter().enumerate() {
        let (mut line, lane) = (starts[position / LINE], position % LINE);
        for (column, value) in entries(csr, row as usize) {
            if column == row as usize {
                diagonal[position] = value;
            } else {
                lines[line * LINE + lane] = value;
                columns[line][lane] = narrow(positions[column]);
                line += 1;
            }
        }
    }
    columns
}
