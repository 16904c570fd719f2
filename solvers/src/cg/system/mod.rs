//! The linear systems that are solved, and the plain arithmetic that judges an answer.

mod fixture;
mod market;
mod spd;

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::buffer::Buffer;

pub type Csr = sprs::CsMatI<f64, u32>;

/// Exactly symmetric, with both triangles stored. So its rows are its columns too.
#[derive(Debug)]
pub enum Matrix {
    Dense(Dense),
    Sparse(Csr),
}

#[derive(Debug)]
pub struct Dense {
    pub size: usize,
    /// Row after row.
    pub values: Buffer,
    csr: OnceLock<Csr>,
}

impl Matrix {
    /// `fill` gets the rows, zeroed. They are aligned for every candidate's benefit.
    pub fn dense(size: usize, fill: impl FnOnce(&mut [f64])) -> Self {
        let mut values = Buffer::zeroed(size * size);
        fill(&mut values);
        Self::Dense(Dense { size, values, csr: OnceLock::new() })
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Dense(dense) => dense.size,
            Self::Sparse(csr) => csr.rows(),
        }
    }

    /// Calls `visit` with the column and value of each stored entry of a row, from left to right.
    #[inline]
    pub fn for_row(&self, row: usize, mut visit: impl FnMut(usize, f64)) {
        match self {
            Self::Dense(Dense { size, values, .. }) => {
                values[row * size..][..*size].iter().enumerate().for_each(|(column, &value)| visit(column, value));
            }
            Self::Sparse(csr) => entries(csr, row).for_each(|(column, value)| visit(column, value)),
        }
    }

    /// Writes a whole row, zeros included, to the start of `target`.
    pub fn spread_row(&self, row: usize, target: &mut [f64]) {
        let target = &mut target[..self.size()];
        match self {
            Self::Dense(Dense { size, values, .. }) => target.copy_from_slice(&values[row * size..][..*size]),
            Self::Sparse(csr) => {
                target.fill(0.0);
                entries(csr, row).for_each(|(column, value)| target[column] = value);
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> f64 {
        match self {
            Self::Dense(dense) => dense.values[row * dense.size + column],
            Self::Sparse(csr) => csr.get(row, column).copied().unwrap_or(0.0),
        }
    }

    pub fn diagonal(&self) -> impl Iterator<Item = f64> {
        (0..self.size()).map(|row| self.get(row, row))
    }

    /// The matrix for a library that takes only sparse ones.
    pub fn csr(&self) -> &Csr {
        match self {
            Self::Sparse(csr) => csr,
            Self::Dense(Dense { size, values, csr }) => {
                csr.get_or_init(|| assemble(*size, |row| values[row * size..][..*size].iter().copied().enumerate()))
            }
        }
    }

    /// A·x, summed from left to right with no fused operation, so that every host gets the same bits.
    pub fn multiply(&self, x: &[f64]) -> Vec<f64> {
        let row = |row| {
            let mut sum = 0.0;
            self.for_row(row, |column, value| sum += value * x[column]);
            sum
        };
        (0..self.size()).map(row).collect()
    }
}

/// The columns and values of one row.
#[inline]
pub fn entries(csr: &Csr, row: usize) -> impl ExactSizeIterator<Item = (usize, f64)> + DoubleEndedIterator {
    let span = csr.indptr().outer_inds_sz(row);
    csr.indices()[span.clone()].iter().zip(&csr.data()[span]).map(|(&column, &value)| (column as usize, value))
}

/// Builds a matrix from rows whose columns ascend, leaving zeros out.
pub fn assemble<R: Iterator<Item = (usize, f64)>>(size: usize, row: impl Fn(usize) -> R) -> Csr {
    let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
    for index in 0..size {
        for (column, value) in row(index).filter(|&(_, value)| value != 0.0) {
            columns.push(column as u32);
            values.push(value);
        }
        starts.push(values.len() as u32);
    }
    Csr::new((size, size), starts, columns, values)
}

/// A·x = b, to be solved from x = 0.
#[derive(Debug)]
pub struct System {
    pub matrix: Matrix,
    pub rhs: Vec<f64>,
}

impl System {
    /// Reads Matrix Market files. Without a right-hand side, b = A·1.
    pub fn read(matrix: &Path, rhs: Option<&Path>) -> Result<Self> {
        let name = |path: &Path| format!("{path:?}");
        let read = market::read(matrix).and_then(market::Contents::into_matrix).and_then(spd::admit);
        let read = read.with_context(|| name(matrix))?;
        let rhs = match rhs {
            Some(path) => {
                market::read(path).and_then(|rhs| rhs.into_vector(read.size())).with_context(|| name(path))?
            }
            None => {
                let sums = read.multiply(&vec![1.0; read.size()]);
                let noise = f64::EPSILON * norm(&Vec::from_iter(read.diagonal()));
                let singular = "is not positive definite: every row sums to zero, so it is singular";
                ensure!(norm(&sums) > noise, "{}: the matrix {singular}", name(matrix));
                sums
            }
        };
        Ok(Self { matrix: read, rhs })
    }

    /// ‖b − A·x‖, by none of the code that is timed.
    pub fn residual_norm(&self, x: &[f64]) -> f64 {
        let mut residual = self.matrix.multiply(x);
        residual.iter_mut().zip(&self.rhs).for_each(|(product, rhs)| *product = rhs - *product);
        norm(&residual)
    }

    /// The identity of the exact bytes of A and b.
    pub fn sha256(&self) -> String {
        const { assert!(cfg!(target_endian = "little"), "input hashes are of little-endian bytes") };
        let mut digest = Sha256::new_with_prefix((self.matrix.size() as u64).to_le_bytes());
        let parts: [&[u8]; 4] = match &self.matrix {
            Matrix::Dense(dense) => [b"dense", &[], &[], bytemuck::cast_slice(&dense.values)],
            Matrix::Sparse(csr) => [
                b"csr",
                bytemuck::cast_slice(csr.indptr().into_raw_storage()),
                bytemuck::cast_slice(csr.indices()),
                bytemuck::cast_slice(csr.data()),
            ],
        };
        parts.into_iter().chain([bytemuck::cast_slice(&self.rhs)]).for_each(|part| digest.update(part));
        hex::encode(digest.finalize())
    }
}

/// The Euclidean norm, scaled so that the squares neither overflow nor vanish. NaN if any value is not finite.
pub fn norm(vector: &[f64]) -> f64 {
    let scale = vector.iter().fold(f64::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    scale * vector.iter().map(|value| (value / scale) * (value / scale)).sum::<f64>().sqrt()
}

#[cfg(test)]
mod tests {
    use super::norm;

    #[test]
    fn the_norm_survives_extreme_scales_and_hides_no_nan() {
        for scale in [1e-300, 1.0, 1e300] {
            assert!((norm(&[3.0 * scale, -4.0 * scale]) / (5.0 * scale) - 1.0).abs() < 1e-15);
        }
        assert_eq!(norm(&[0.0]), 0.0);
        assert!(norm(&[0.0, f64::NAN]).is_nan() && norm(&[f64::INFINITY]).is_nan());
    }
}
