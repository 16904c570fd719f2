//! A symmetric matrix as its main diagonal and those above it. A product has no indices and only contiguous loads.
#![allow(unsafe_code)]

use pulp::Simd;

use super::registers::{compiled, read, shuffle, store, total};
use crate::cg::buffer::Buffer;
use crate::cg::system::{Csr, entries};
use crate::cg::team::LINE;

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
    /// Where A[0][offset] lies. Before it are `offset` zeros or more, in whole lines, which its mirror image reads.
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

    pub fn diagonal(&self) -> &[f64] {
        &self.values[..self.rows]
    }

    pub fn values(&self) -> usize {
        self.values.len()
    }

    pub fn margin(&self) -> usize {
        self.bands.last().map_or(0, |band| band.offset.next_multiple_of(LINE))
    }

    /// The rows of A·x from `first` on that fill y, and their share of xᵀA·x.
    #[inline(always)]
    pub fn multiply<S: Simd>(&self, simd: S, x: &[f64], first: usize, y: &mut [f64]) -> f64 {
        compiled(
            simd,
            #[inline(always)]
            move || self.kernel(simd, x, first, y),
        )
    }

    #[inline(always)]
    fn kernel<S: Simd>(&self, simd: S, x: &[f64], first: usize, y: &mut [f64]) -> f64 {
        let margin = self.margin();
        assert!(first + y.len() <= self.rows && x.len() == self.rows + 2 * margin);
        // Where a register is a whole cache line, an unaligned load costs three aligned ones. The band beside the main
        // diagonal needs no such load, since its neighbours are in registers already.
        let (adjacent, bands) = match &self.bands[..] {
            [Band { offset: 1, start }, others @ ..] if S::F64_LANES == LINE => (Some(*start), others),
            bands => (None, bands),
        };
        let (values, x) = (self.values.as_ptr().wrapping_add(first), x.as_ptr().wrapping_add(margin + first));
        let mut product = Product { simd, adjacent, bands, values, x, y, curvature: [simd.splat_f64s(0.0); 4] };
        // SAFETY: the assertion holds y's rows within the matrix, and x to its margins.
        unsafe {
            if const { S::REGISTER_COUNT >= 32 } {
                product.blocks::<8>();
            }
            product.blocks::<4>();
            product.blocks::<1>();
        }
        total(simd, product.curvature)
    }
}

/// `values`, `x` and `y` all start at the next row to be multiplied.
struct Product<'a, S: Simd> {
    simd: S,
    adjacent: Option<usize>,
    bands: &'a [Band],
    values: *const f64,
    x: *const f64,
    y: &'a mut [f64],
    curvature: [S::f64s; 4],
}

impl<S: Simd> Product<'_, S> {
    /// Fills y for as long as `U` registers fit. Its loads are unchecked, since their checks would outnumber them.
    ///
    /// # Safety
    ///
    /// Each band and x must be readable for the rest of y's rows, and for each offset, in whole lines, around them.
    #[inline(always)]
    unsafe fn blocks<const U: usize>(&mut self) {
        let (simd, width) = (self.simd, U * S::F64_LANES);
        while let Some(y) = self.y.split_off_mut(..width) {
            let (values, x) = (self.values, self.x);
            // SAFETY: see above.
            unsafe {
                let (own, mut sums) = (read::<S, U>(x), [simd.splat_f64s(0.0); U]);
                if let Some(start) = self.adjacent.filter(|_| S::F64_LANES == LINE) {
                    let (band, [after]) = (read::<S, U>(values.add(start)), read::<S, 1>(x.add(width)));
                    let mut before =
                        simd.mul_f64s(read::<S, 1>(values.add(start - LINE))[0], read::<S, 1>(x.sub(LINE))[0]);
                    for index in 0..U {
                        let right =
                            shuffle::<S>(own[index], if index + 1 < U { own[index + 1] } else { after }, |lane| {
                                lane + 1
                            });
                        let mirrored = simd.mul_f64s(band[index], own[index]);
                        let left = shuffle::<S>(before, mirrored, |lane| lane + S::F64_LANES - 1);
                        (sums[index], before) = (simd.mul_add_e_f64s(band[index], right, left), mirrored);
                    }
                }
                add_products(simd, &mut sums, read::<S, U>(values), own);
                for &Band { offset, start } in self.bands {
                    add_products(simd, &mut sums, read::<S, U>(values.add(start)), read::<S, U>(x.add(offset)));
                    add_products(
                        simd,
                        &mut sums,
                        read::<S, U>(values.add(start - offset)),
                        read::<S, U>(x.sub(offset)),
                    );
                }
                add_products(simd, &mut self.curvature, own, sums);
                store::<S, U>(y, 0, sums);
                (self.values, self.x) = (values.add(width), x.add(width));
            }
        }
    }
}

#[inline(always)]
fn add_products<S: Simd, const N: usize, const U: usize>(
    simd: S,
    sums: &mut [S::f64s; N],
    a: [S::f64s; U],
    b: [S::f64s; U],
) {
    for index in 0..U {
        sums[index % N] = simd.mul_add_e_f64s(a[index], b[index], sums[index % N]);
    }
}
