//! Turns a candidate's name into a call that can be timed, with the boundaries of its scope.

mod control;
mod direct;
mod krylov;

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{MatRef, Par};
use quartet_campaign::workload::cg::{Candidate, Preconditioner, Scope};
use serde::{Deserialize, Serialize};

use self::control::{Control, Product};
use self::direct::{Factors, Method};
use super::cuda::{Cuda, Resident};
use super::machine::Machine;
use super::native;
use super::policy::{Outcome, Policy};
use super::system::{Csr, Matrix, System};
use crate::blas::OpenBlas;

/// A solver that has its matrix, workspace and preconditioner.
pub trait Solver {
    /// Solves from x = 0, whatever `x` holds.
    fn solve(&mut self, rhs: &[f64], x: &mut [f64]) -> Outcome;

    /// Brings the last answer to `x`, for a solver that leaves it on a card. Never timed.
    fn collect(&mut self, _x: &mut [f64]) -> Result<()> {
        Ok(())
    }

    /// An error means that the preparation did not fit this host.
    fn setup(&self) -> Result<Setup>;
}

/// Marks the error of a candidate that should have run here, which fails the run.
#[derive(Debug)]
pub struct Fault;

impl std::fmt::Display for Fault {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("its preparation failed")
    }
}

/// What a candidate chose at preparation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub library: String,
    pub format: String,
    pub threads: usize,
    /// The matrix as the solver reads it, without workspace. Null where a library does not tell.
    pub stored_bytes: Option<usize>,
}

/// What the candidates of a case have in common.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub system: &'a System,
    pub machine: &'a Machine,
    pub policy: Policy,
    pub preconditioner: Preconditioner,
    pub fused: bool,
    pub scope: Scope,
    /// Whether the card runs the policy itself.
    pub device_scalars: bool,
}

impl<'a> Problem<'a> {
    /// The problem as this candidate sees it.
    pub fn for_candidate(self, candidate: Candidate) -> Self {
        Self { preconditioner: candidate.preconditioner().unwrap_or(self.preconditioner), ..self }
    }

    /// The inverse of the diagonal, under Jacobi.
    pub fn weights(&self) -> Option<Vec<f64>> {
        (self.preconditioner == Preconditioner::Jacobi).then(|| self.system.matrix.diagonal().map(f64::recip).collect())
    }

    /// The native solver's options, for the candidates that it stands behind.
    pub fn native(self, candidate: Candidate) -> Result<Option<native::Options<'a>>> {
        let blas = match (candidate, &self.system.matrix) {
            (Candidate::Native | Candidate::NativeCg | Candidate::NativePcg, _) => None,
            (Candidate::NativeBlas, matrix) => {
                ensure!(matches!(matrix, Matrix::Dense(_)), "native-blas takes dense matrices only");
                Some(OpenBlas::load()?)
            }
            _ => return Ok(None),
        };
        Ok(Some(native::Options { problem: self.for_candidate(candidate), blas }))
    }
}

/// The matrix as faer takes it. Making this view is never timed.
#[derive(Clone, Copy)]
enum FaerMatrix<'a> {
    Dense(MatRef<'a, f64>),
    Sparse(SparseColMatRef<'a, u32, f64>),
}

impl<'a> FaerMatrix<'a> {
    fn new(matrix: &'a Matrix) -> Self {
        let size = matrix.size();
        match matrix {
            Matrix::Dense(dense) => Self::Dense(MatRef::from_column_major_slice(&dense.values, size, size)),
            Matrix::Sparse(csr) => Self::sparse(csr),
        }
    }

    fn sparse(csr: &'a Csr) -> Self {
        let starts = csr.indptr().into_raw_storage();
        let pattern = SymbolicSparseColMatRef::new_checked(csr.rows(), csr.rows(), starts, None, csr.indices());
        Self::Sparse(SparseColMatRef::new(pattern, csr.data()))
    }

    fn setup(self, parallelism: Par) -> Setup {
        let (format, threads, stored_bytes) = match self {
            Self::Dense(dense) => ("dense", parallelism.degree(), 8 * dense.nrows() * dense.ncols()),
            // faer's sparse products use one thread.
            Self::Sparse(sparse) => ("csr", 1, 12 * sparse.val().len() + 4 * sparse.col_ptr().len()),
        };
        Setup { library: "faer".into(), format: format.into(), threads, stored_bytes: Some(stored_bytes) }
    }
}

type Prepare<'a> = Box<dyn Fn() -> Box<dyn Solver + 'a> + 'a>;

/// How to prepare a candidate, or why it cannot run on this problem here.
fn recipe<'a>(candidate: Candidate, problem: Problem<'a>) -> Result<Prepare<'a>> {
    fn boxed<'a, S: Solver + 'a>(prepare: impl Fn() -> S + 'a) -> Result<Prepare<'a>> {
        Ok(Box::new(move || Box::new(prepare())))
    }
    if let Some(resident) = Resident::new(candidate, problem)? {
        return boxed(move || Cuda::new(resident.clone(), problem.scope));
    }
    if let Some(options) = problem.native(candidate)? {
        return boxed(move || native::Native::new(native::Prepared::new(options)));
    }
    let problem = problem.for_candidate(candidate);
    let (matrix, parallelism) = (FaerMatrix::new(&problem.system.matrix), problem.machine.parallelism);
    match candidate {
        Candidate::SprsOut => {
            let csr = problem.system.matrix.csr();
            boxed(move || Control::new(Product::Sprs(csr), &problem))
        }
        Candidate::FaerCg | Candidate::FaerPcg => Ok(Box::new(move || krylov::prepare(matrix, &problem))),
        Candidate::FaerLuTotal | Candidate::FaerLuReuse => boxed(move || Factors::new(Method::Lu, matrix, parallelism)),
        Candidate::FaerCholeskyTotal | Candidate::FaerCholeskyReuse => {
            boxed(move || Factors::new(Method::Cholesky, matrix, parallelism))
        }
        _ => boxed(move || Control::new(Product::Faer(matrix, parallelism), &problem)),
    }
}

/// A candidate that is ready to be called.
pub struct Runner<'a> {
    rhs: &'a [f64],
    prepare: Prepare<'a>,
    /// `None` if each call prepares afresh.
    kept: Option<Box<dyn Solver + 'a>>,
    fresh_output: bool,
    x: Vec<f64>,
    pub setup: Setup,
    /// How long the first preparation took.
    pub preparation: Duration,
}

impl<'a> Runner<'a> {
    /// An error other than a [`Fault`] means that the candidate is ineligible.
    pub fn new(candidate: Candidate, problem: Problem<'a>) -> Result<Self> {
        let prepare = recipe(candidate, problem)?;
        let start = Instant::now();
        let solver = prepare();
        let preparation = start.elapsed();
        // A CUDA solver keeps to its scope itself.
        let api = problem.scope == Scope::Api && !candidate.is_cuda();
        let keep = match candidate {
            Candidate::FaerLuTotal | Candidate::FaerCholeskyTotal => false,
            Candidate::FaerLuReuse | Candidate::FaerCholeskyReuse => true,
            _ => !api,
        };
        let rhs = &problem.system.rhs;
        let (setup, x) = (solver.setup()?, vec![0.0; rhs.len()]);
        Ok(Self { rhs, prepare, kept: keep.then_some(solver), fresh_output: api, x, setup, preparation })
    }

    pub fn call(&mut self) -> Outcome {
        if self.fresh_output {
            self.x = vec![0.0; self.rhs.len()];
        }
        let (rhs, x) = black_box((self.rhs, &mut self.x));
        match &mut self.kept {
            Some(solver) => solver.solve(rhs, x),
            None => (self.prepare)().solve(rhs, x),
        }
    }

    /// The answer of the last call.
    pub fn answer(&mut self) -> Result<&[f64]> {
        self.kept.iter_mut().try_for_each(|solver| solver.collect(&mut self.x))?;
        Ok(&self.x)
    }
}
