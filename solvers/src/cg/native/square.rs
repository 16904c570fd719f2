//! A dense matrix that fits the first-level cache whole. Reading both triangles costs it nothing, and spares the sums
//! across lanes that using each value twice would need.

use pulp::Simd;

use super::registers::{load, store, total};
use crate::cg::buffer::Buffer;
use crate::cg::system::Matrix;
use crate::cg::team::LINE;

pub const LARGEST: usize = 64;

pub struct Square<'a> {
    /// The length of a column, in whole lines.
    height: usize,
    /// The caller's rows, which are its columns too, unless they need padding.
    borrowed: Option<&'a [f64]>,
    padded: Buffer,
}

impl<'a> Square<'a> {
    pub fn new(matrix: &'a Matrix) -> Self {
        let height = matrix.size().next_multiple_of(LINE);
        if let Matrix::Dense(dense) = matrix
            && dense.size == height
        {
            return Self { height, borrowed: Some(&dense.values), padded: Buffer::zeroed(0) };
        }
        let mut padded = Buffer::zeroed(height * matrix.size());
        for (index, column) in padded.chunks_mut(height).enumerate() {
            matrix.spread_row(index, column);
        }
        Self { height, borrowed: None, padded }
    }

    #[inline(always)]
    pub fn values(&self) -> &[f64] {
        self.borrowed.unwrap_or(&self.padded)
    }

    /// The rows of A·x from `first` on that fill y, and their share of xᵀA·x.
    #[inline(always)]
    pub fn multiply<S: Simd>(&self, simd: S, x: &[f64], first: usize, y: &mut [f64]) -> f64 {
        let mut curvature = [simd.splat_f64s(0.0); 4];
        for (index, y) in y.chunks_mut(8 * S::F64_LANES).enumerate() {
            let (first, sums) = (first + index * 8 * S::F64_LANES, &mut curvature);
            match y.len() / S::F64_LANES {
                1 => self.rows::<S, 1>(simd, x, first, y, sums),
                2 => self.rows::<S, 2>(simd, x, first, y, sums),
                3 => self.rows::<S, 3>(simd, x, first, y, sums),
                4 => self.rows::<S, 4>(simd, x, first, y, sums),
                5 => self.rows::<S, 5>(simd, x, first, y, sums),
                6 => self.rows::<S, 6>(simd, x, first, y, sums),
                7 => self.rows::<S, 7>(simd, x, first, y, sums),
                _ => self.rows::<S, 8>(simd, x, first, y, sums),
            }
        }
        total(simd, curvature)
    }

    /// `U` registers of rows, which stay in those registers while every column is added to them.
    #[inline(always)]
    fn rows<S: Simd, const U: usize>(
        &self,
        simd: S,
        x: &[f64],
        first: usize,
        y: &mut [f64],
        curvature: &mut [S::f64s; 4],
    ) {
        let mut sums = [simd.splat_f64s(0.0); U];
        let (mut rest, mut factors) = (self.values(), x.iter());
        while let (Some(column), Some(&factor)) = (rest.split_off(..self.height), factors.next()) {
            let (values, factor) = (load::<S, U>(column, first), simd.splat_f64s(factor));
            for index in 0..U {
                sums[index] = simd.mul_add_e_f64s(values[index], factor, sums[index]);
            }
        }
        store::<S, U>(y, 0, sums);
        let own = load::<S, U>(x, first);
        for index in 0..U {
            curvature[index % 4] = simd.mul_add_e_f64s(own[index], sums[index], curvature[index % 4]);
        }
    }
}
