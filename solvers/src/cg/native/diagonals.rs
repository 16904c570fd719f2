//! A symmetric matrix as its main diagonal and those above it. A product has no indices and only contiguous loads.

use pulp::Simd;

use super::buffer::Buffer;
use super::registers::{accumulate, load, store, total, vectorized};
use crate::cg::system::{Csr, entries};
use crate::cg::team::{Crew, LINE};

/// The distances above the main diagonal at which there are entries, ascending.
pub fn offsets(csr: &Csr) -> Vec<usize> {
    let mut used = vec![false; csr.rows()];
    for row in 0..csr.rows() {
        entries(csr, row).for_each(|(column, _)| used[column.abs_diff(row)] = true);
    }
    (1..csr.rows()).filter(|&offset| used[offset]).collect()
}

#[derive(Clone, Copy)]
struct Band {
    offset: usize,
    /// Where A[0][offset] lies. At least `offset` zeros come before it, which stand for the mirrored band's first rows.
    start: usize,
}

pub struct Diagonals {
    /// The main diagonal, and then each band.
    values: Buffer,
    bands: Vec<Band>,
    rows: usize,
}

impl Diagonals {
    pub fn new(csr: &Csr, offsets: &[usize]) -> Self {
        let rows = csr.rows().next_multiple_of(LINE);
        let mut starts = vec![0; offsets.last().map_or(1, |last| last + 1)];
        let mut end = rows;
        for &offset in offsets {
            starts[offset] = end + offset.next_multiple_of(LINE);
            end = starts[offset] + rows;
        }
        let mut buffer = Buffer::zeroed(end);
        let values = &mut *buffer;
        for row in 0..csr.rows() {
            for (column, value) in entries(csr, row).rev().take_while(|&(column, _)| column >= row) {
                values[starts[column - row] + row] = value;
            }
        }
        Self {
            values: buffer,
            bands: offsets.iter().map(|&offset| Band { offset, start: starts[offset] }).collect(),
            rows,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn values(&self) -> usize {
        self.values.len()
    }

    pub fn margin(&self) -> usize {
        self.bands.last().map_or(0, |band| band.offset.next_multiple_of(LINE))
    }

    #[inline(always)]
    pub fn multiply<S: Simd>(&self, simd: S, crew: Crew, x: &[f64], y: &mut [f64]) -> f64 {
        let product = Product { values: &self.values, bands: &self.bands, x, margin: self.margin() };
        crew.share(
            self.rows,
            [y],
            #[inline(always)]
            move |rows, [y]| {
                vectorized(
                    simd,
                    #[inline(always)]
                    move || {
                        let mut curvature = [simd.splat_f64s(0.0); 4];
                        let mut at = 0;
                        while at + 4 * S::F64_LANES <= y.len() {
                            store::<S, 4>(y, at, product.rows(simd, rows.start + at, &mut curvature));
                            at += 4 * S::F64_LANES;
                        }
                        while at < y.len() {
                            store::<S, 1>(y, at, product.rows(simd, rows.start + at, &mut curvature));
                            at += S::F64_LANES;
                        }
                        [total(simd, curvature), 0.0]
                    },
                )
            },
        )[0]
    }
}

#[derive(Clone, Copy)]
struct Product<'a> {
    values: &'a [f64],
    bands: &'a [Band],
    x: &'a [f64],
    margin: usize,
}

impl Product<'_> {
    /// `U` registers of A·x from `row` on.
    #[inline(always)]
    fn rows<S: Simd, const U: usize>(self, simd: S, row: usize, curvature: &mut [S::f64s; 4]) -> [S::f64s; U] {
        let Self { values, bands, x, margin } = self;
        let (own, mut y) = (load::<S, U>(x, margin + row), load::<S, U>(values, row));
        for (y, own) in y.iter_mut().zip(own) {
            *y = simd.mul_f64s(*y, own);
        }
        for &Band { offset, start } in bands {
            accumulate(simd, &mut y, load::<S, U>(values, start + row), load::<S, U>(x, margin + row + offset));
            accumulate(
                simd,
                &mut y,
                load::<S, U>(values, start + row - offset),
                load::<S, U>(x, margin + row - offset),
            );
        }
        accumulate(simd, curvature, own, y);
        y
    }
}
