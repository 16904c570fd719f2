//! Chooses how to store a matrix from where its entries lie, never from their values.

use pulp::Simd;
use quartet_campaign::workload::cg::Scope;

use super::Options;
use super::diagonals::{self, Diagonals};
use super::slices::Slices;
use super::square::{self, Square};
use super::sweep::dot;
use super::tiles::Tiles;
use crate::blas::OpenBlas;
use crate::cg::candidates::Setup;
use crate::cg::system::{Dense, Matrix};
use crate::cg::team::{Member, Part};

/// Rough processor cycles for one stored value in a product, and for one row in the other passes.
const TILE_COST: f64 = 0.2;
const DIAGONAL_COST: f64 = 0.25;
const SLICE_COST: f64 = 0.7;
const ROW_COST: f64 = 1.0;

/// The cycles an iteration that repay a thread's meetings, even between cores that are far apart.
const THREAD_COST: f64 = 20_000.0;

pub enum Format<'a> {
    Square(Square<'a>),
    Tiles(Tiles<'a>),
    Diagonals(Diagonals),
    Slices(Slices),
    Blas(&'a OpenBlas, &'a Dense),
}

impl<'a> Format<'a> {
    pub fn choose(Options { problem, blas }: Options<'a>) -> Self {
        let matrix = &problem.system.matrix;
        match (matrix, blas) {
            (Matrix::Dense(dense), Some(blas)) => Self::Blas(blas, dense),
            (Matrix::Dense(dense), None) if dense.size <= square::LARGEST => Self::Square(Square::new(matrix)),
            // A copy costs more than the few products of one well-preconditioned solve.
            (Matrix::Dense(dense), None) if problem.scope == Scope::Api => Self::Tiles(Tiles::in_place(matrix, dense)),
            (Matrix::Dense(_), None) => Self::Tiles(Tiles::packed(matrix)),
            (Matrix::Sparse(csr), _) => {
                let (size, offsets) = (csr.rows() as f64, diagonals::offsets(csr));
                let tiles = TILE_COST * size * (size + 24.0) / 2.0;
                let diagonals = DIAGONAL_COST * size * (2 * offsets.len() + 1) as f64;
                let slices = SLICE_COST * (csr.nnz() - csr.rows()) as f64 + DIAGONAL_COST * size;
                if diagonals <= tiles.min(slices) {
                    Self::Diagonals(Diagonals::new(csr, &offsets))
                } else if slices <= tiles {
                    Self::Slices(Slices::new(csr))
                } else if csr.rows() <= square::LARGEST {
                    Self::Square(Square::new(matrix))
                } else {
                    Self::Tiles(Tiles::packed(matrix))
                }
            }
        }
    }

    /// y ← A·x, for the vectors x, y and scratch. Returns xᵀy. Only tiles gain from going `backward`.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        member: &mut Member,
        [x, y, scratch]: [&mut Part; 3],
        backward: bool,
    ) -> f64 {
        let first = y.first_row();
        match self {
            Self::Square(format) => member.read_all(
                x,
                #[inline(always)]
                |x| format.multiply(simd, x, first, y.own()),
            ),
            Self::Tiles(tiles) => tiles.multiply(simd, member, [x, y, scratch], backward),
            Self::Diagonals(format) => member.read_all(
                x,
                #[inline(always)]
                |x| format.multiply(simd, x, first, y.own()),
            ),
            Self::Slices(format) => member.read_all(
                x,
                #[inline(always)]
                |x| format.multiply(simd, x, first, y.own()),
            ),
            Self::Blas(blas, dense) => {
                blas.symv(&dense.values, &x.own()[..dense.size], &mut y.own()[..dense.size]);
                dot(simd, x.own(), y.own())
            }
        }
    }

    /// The main diagonal, in the format's order of rows. A sparse format has it at hand.
    pub fn diagonal(&self, matrix: &Matrix, ordered: &mut [f64]) {
        match self {
            Self::Diagonals(format) => ordered.copy_from_slice(format.diagonal()),
            Self::Slices(format) => ordered.copy_from_slice(format.diagonal()),
            _ => ordered.iter_mut().zip(matrix.diagonal()).for_each(|(slot, value)| *slot = value),
        }
    }

    /// Puts a vector in the format's order of rows.
    #[inline(always)]
    pub fn arrange(&self, vector: &[f64], ordered: &mut [f64]) {
        match self {
            Self::Slices(slices) => slices.order().zip(ordered).for_each(|(row, value)| *value = vector[row]),
            _ => ordered[..vector.len()].copy_from_slice(vector),
        }
    }

    /// Undoes `arrange`.
    #[inline(always)]
    pub fn restore(&self, ordered: &[f64], vector: &mut [f64]) {
        match self {
            Self::Slices(slices) => slices.order().zip(ordered).for_each(|(row, &value)| vector[row] = value),
            _ => vector.copy_from_slice(&ordered[..vector.len()]),
        }
    }

    /// The zeros that a product reads before and after x.
    pub fn margin(&self) -> usize {
        if let Self::Diagonals(diagonals) = self { diagonals.margin() } else { 0 }
    }

    pub fn scratch(&self, threads: usize) -> usize {
        if let Self::Tiles(tiles) = self { tiles.scratch(threads) } else { 0 }
    }

    pub fn useful_threads(&self) -> usize {
        let cycles = match self {
            Self::Tiles(tiles) => TILE_COST * tiles.values() as f64,
            Self::Diagonals(format) => {
                2.0 * DIAGONAL_COST * format.values() as f64 + ROW_COST * format.diagonal().len() as f64
            }
            Self::Slices(format) => SLICE_COST * format.values() as f64 + ROW_COST * format.diagonal().len() as f64,
            Self::Square(_) => 0.0,
            // OpenBLAS has threads of its own.
            Self::Blas(..) => 0.0,
        };
        (cycles / THREAD_COST) as usize
    }

    pub fn setup(&self, threads: usize) -> Setup {
        let native = |format: &str, bytes| Setup {
            library: "native".into(),
            format: format.into(),
            threads,
            stored_bytes: Some(bytes),
        };
        match self {
            Self::Square(square) => native("square", size_of_val(square.values())),
            Self::Tiles(tiles) => native(if tiles.is_packed() { "tiles" } else { "dense" }, 8 * tiles.values()),
            Self::Diagonals(diagonals) => native("diagonals", 8 * diagonals.values()),
            Self::Slices(slices) => native("slices", slices.bytes()),
            Self::Blas(blas, dense) => Setup {
                library: blas.config.clone(),
                threads: blas.threads() as usize,
                ..native("dense", 8 * dense.values.len())
            },
        }
    }
}
