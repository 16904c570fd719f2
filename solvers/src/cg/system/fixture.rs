//! The generated systems. They use a stable random stream and software mathematics, so every host gets the same bytes.

use std::f64::consts::SQRT_2;

use quartet_campaign::workload::cg::Fixture;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use super::{Matrix, System, assemble};

impl System {
    /// The fixture's matrix, with b = A·x for a standard normal x.
    pub fn generate(fixture: Fixture, seed: u64) -> Self {
        let mut normals = normals(seed);
        let matrix = match fixture {
            Fixture::Dense { size, condition_scale } => dense(size, condition_scale, &mut normals),
            Fixture::Poisson { grid, dimensions, diagonal_scale } => poisson(grid, dimensions, diagonal_scale),
        };
        let rhs = matrix.multiply(&Vec::from_iter(normals.take(matrix.size())));
        Self { matrix, rhs }
    }
}

/// Marsaglia's polar method.
fn normals(seed: u64) -> impl Iterator<Item = f64> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut uniform = move || (random.next_u64() >> 11) as f64 * f64::EPSILON - 1.0;
    let pair = move || {
        let (u, v) = (uniform(), uniform());
        let square = u * u + v * v;
        (square > 0.0 && square < 1.0).then(|| {
            let scale = (-2.0 * libm::log(square) / square).sqrt();
            [u * scale, v * scale]
        })
    };
    std::iter::repeat_with(pair).flatten().flatten()
}

/// Geometric steps from 1 to `top`.
fn ramp(size: usize, top: f64) -> impl Iterator<Item = f64> {
    let rate = libm::log(top) / (size - 1).max(1) as f64;
    (0..size).map(move |index| libm::exp(rate * index as f64))
}

/// Off the diagonal (G + Gᵀ) / 2N, where the sum of two standard normals is drawn as √2 times one.
fn dense(size: usize, condition_scale: f64, normals: &mut impl Iterator<Item = f64>) -> Matrix {
    let scale = SQRT_2 / (2 * size) as f64;
    Matrix::dense(size, |values| {
        for row in 0..size {
            for (column, normal) in (0..row).zip(&mut *normals) {
                values[row * size + column] = scale * normal;
                values[column * size + row] = scale * normal;
            }
        }
        for (index, (row, margin)) in values.chunks_mut(size).zip(ramp(size, condition_scale)).enumerate() {
            row[index] = row.iter().map(|value| value.abs()).sum::<f64>() + margin;
        }
    })
}

/// D·P·D, where P is the Dirichlet Laplacian.
fn poisson(grid: usize, dimensions: u32, diagonal_scale: Option<f64>) -> Matrix {
    let size = grid.pow(dimensions);
    let weights = &Vec::from_iter(ramp(size, diagonal_scale.unwrap_or(1.0)));
    let strides = &Vec::from_iter((0..dimensions).map(|axis| grid.pow(axis)));
    Matrix::Sparse(assemble(size, |row| {
        let before = strides.iter().rev().filter(move |&stride| row / stride % grid > 0);
        let after = strides.iter().filter(move |&stride| row / stride % grid + 1 < grid);
        let stencil = (before.map(move |stride| (row - stride, -1.0)))
            .chain([(row, f64::from(2 * dimensions))])
            .chain(after.map(move |stride| (row + stride, -1.0)));
        stencil.map(move |(column, value)| (column, value * (weights[row] * weights[column])))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate(name: &str) -> System {
        System::generate(Fixture::named(name).unwrap(), 20_261_015)
    }

    /// Replays and fleets depend on these bytes.
    #[test]
    fn inputs_never_change() {
        for (name, digest) in [
            ("dense-16", "f2e8bd8ad58f516a"),
            ("poisson-4", "eee496a9351ff39b"),
            ("scaled-poisson-3d-6", "47ed6bc9dd73c08e"),
        ] {
            assert_eq!(&generate(name).sha256()[..16], digest, "{name}");
        }
    }

    #[test]
    fn the_stream_is_standard_normal() {
        let moment = |power| normals(1).take(100_000).map(|value| value.powi(power)).sum::<f64>() / 1e5;
        assert!(moment(1).abs() < 0.01 && (moment(2) - 1.0).abs() < 0.02 && (moment(4) - 3.0).abs() < 0.1);
    }

    #[test]
    fn matrices_follow_their_recipes() {
        let cube = generate("poisson-3d-3").matrix;
        assert_eq!(cube.csr().nnz(), 27 + 2 * 3 * 18);
        assert_eq!([4, 10, 12, 13, 14, 15].map(|column| cube.get(13, column)), [-1.0, -1.0, -1.0, 6.0, -1.0, 0.0]);
        let scaled = generate("scaled-poisson-2d-4").matrix;
        assert!(scaled.get(0, 0) == 4.0 && (scaled.get(15, 15) - 1600.0).abs() < 1e-9);
        let dense = generate("dense-9").matrix;
        let margin = |row| 2.0 * dense.get(row, row) - (0..9).map(|column| dense.get(row, column).abs()).sum::<f64>();
        assert!((margin(0) - 1.0).abs() < 1e-12 && (margin(4) - 10.0).abs() < 1e-12);
    }
}
