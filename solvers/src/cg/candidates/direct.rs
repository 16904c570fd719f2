//! faer's LU and Cholesky factorisations.

use anyhow::{Result, bail};
use faer::linalg::solvers::SolveCore;
use faer::sparse::FaerError;
use faer::sparse::linalg::{LltError, LuError};
use faer::{ColMut, Conj, Par, Side};

use super::{FaerMatrix, Setup, Solver};
use crate::cg::policy::{Outcome, Status};

#[derive(Clone, Copy)]
pub enum Method {
    Lu,
    Cholesky,
}

pub struct Factors {
    method: Method,
    parallelism: Par,
    factors: Result<Box<dyn SolveCore<f64>>, Breakdown>,
}

enum Breakdown {
    /// A pivot that a positive definite matrix cannot have.
    Pivot,
    TooLarge(FaerError),
}

impl Factors {
    pub fn new(method: Method, matrix: FaerMatrix, parallelism: Par) -> Self {
        fn boxed(factors: impl SolveCore<f64> + 'static) -> Box<dyn SolveCore<f64>> {
            Box::new(factors)
        }
        let factors = match (method, matrix) {
            (Method::Lu, FaerMatrix::Dense(dense)) => Ok(boxed(dense.partial_piv_lu())),
            (Method::Lu, FaerMatrix::Sparse(sparse)) => sparse.sp_lu().map(boxed).map_err(|error| match error {
                LuError::Generic(error) => Breakdown::TooLarge(error),
                LuError::SymbolicSingular { .. } => Breakdown::Pivot,
            }),
            (Method::Cholesky, FaerMatrix::Dense(dense)) => dense.llt(Side::Lower).map(boxed).or(Err(Breakdown::Pivot)),
            (Method::Cholesky, FaerMatrix::Sparse(sparse)) => {
                sparse.sp_cholesky(Side::Lower).map(boxed).map_err(|error| match error {
                    LltError::Generic(error) => Breakdown::TooLarge(error),
                    LltError::Numeric(_) => Breakdown::Pivot,
                })
            }
        };
        Self { method, parallelism, factors }
    }
}

impl Solver for Factors {
    fn solve(&mut self, rhs: &[f64], x: &mut [f64]) -> Outcome {
        x.copy_from_slice(rhs);
        let solver_status = self.factors.as_ref().map_or(Status::NonPositiveCurvature, |factors| {
            factors.solve_in_place_with_conj(Conj::No, ColMut::from_slice_mut(x).as_mat_mut());
            Status::Converged
        });
        Outcome { solver_status, iterations: 0, matvecs: 0, restarts: None }
    }

    fn setup(&self) -> Result<Setup> {
        if let Err(Breakdown::TooLarge(error)) = &self.factors {
            bail!("the factors are too large for this host: {error}");
        }
        let format = match self.method {
            Method::Lu => "lu",
            Method::Cholesky => "cholesky",
        };
        Ok(Setup {
            library: "faer".into(),
            format: format.into(),
            threads: self.parallelism.degree(),
            stored_bytes: None,
        })
    }
}
