//! The quick tests that a symmetric positive definite matrix passes. Only solving can tell the rest.

use anyhow::{Result, bail, ensure};

use super::{Matrix, assemble, entries};

/// How far mirrored entries may differ, as a share of √(aᵢᵢ·aⱼⱼ).
const ASYMMETRY: f64 = 1e-12;

/// Refuses what cannot be SPD. A matrix that is symmetric only to rounding becomes (A + Aᵀ) / 2.
pub fn admit(matrix: Matrix) -> Result<Matrix> {
    let roots = Vec::from_iter(matrix.diagonal().map(|value| value.abs().sqrt()));
    let mut exact = true;
    let asymmetric = find(&matrix, |row, column, value| {
        let difference = (value - matrix.get(column, row)).abs();
        exact &= difference == 0.0;
        difference > ASYMMETRY * roots[row] * roots[column]
    });
    if let Some((row, column)) = asymmetric {
        let (here, there, row, column) = (matrix.get(row, column), matrix.get(column, row), row + 1, column + 1);
        bail!(
            "the matrix is not symmetric: ({row}, {column}) is {here:?} but ({column}, {row}) is {there:?}; \
             if the file holds one triangle, its first line must say `symmetric`"
        );
    }
    for (value, row) in matrix.diagonal().zip(1..) {
        ensure!(value > 0.0, "the matrix is not positive definite: the diagonal entry of row {row} is {value:?}");
    }
    let dominant = find(&matrix, |row, column, value| value.abs() > (1.0 + ASYMMETRY) * roots[row] * roots[column]);
    if let Some((row, column)) = dominant {
        let (row, column) = (row + 1, column + 1);
        bail!("the matrix is not positive definite: ({row}, {column}) outweighs the diagonal of its row and column");
    }
    Ok(if exact { matrix } else { symmetrised(&matrix) })
}

fn find(matrix: &Matrix, mut test: impl FnMut(usize, usize, f64) -> bool) -> Option<(usize, usize)> {
    (0..matrix.size()).find_map(|row| {
        let mut found = None;
        matrix
            .for_row(row, |column, value| found = found.or_else(|| test(row, column, value).then_some((row, column))));
        found
    })
}

fn symmetrised(matrix: &Matrix) -> Matrix {
    let size = matrix.size();
    match matrix {
        Matrix::Dense(_) => {
            let mean = |at| matrix.get(at / size, at % size).midpoint(matrix.get(at % size, at / size));
            Matrix::dense(size, |values| values.iter_mut().enumerate().for_each(|(at, value)| *value = mean(at)))
        }
        Matrix::Sparse(csr) => {
            let sum = csr + &csr.transpose_view().to_csr();
            Matrix::Sparse(assemble(size, |row| entries(&sum, row).map(|(column, value)| (column, value / 2.0))))
        }
    }
}
