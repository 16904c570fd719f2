//! faer's LU and Cholesky factorisations.

use faer::linalg::solvers::SolveCore;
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
    /// `None` after a pivot that a positive definite matrix cannot have.
    factors: Option<Box<dyn SolveCore<f64>>>,
}

impl Factors {
    pub fn new(method: Method, matrix: FaerMatrix, parallelism: Par) -> Self {
        fn boxed(factors: impl SolveCore<f64> + 'static) -> Box<dyn SolveCore<f64>> {
            Box::new(factors)
        }
        let factors = match (method, matrix) {
            (Method::Lu, FaerMatrix::Dense(dense)) => Some(boxed(dense.partial_piv_lu())),
            (Method::Lu, FaerMatrix::Sparse(sparse)) => sparse.sp_lu().ok().map(boxed),
            (Method::Cholesky, FaerMatrix::Dense(dense)) => dense.llt(Side::Lower).ok().map(boxed),
            (Method::Cholesky, FaerMatrix::Sparse(sparse)) => sparse.sp_cholesky(Side::Lower).ok().map(boxed),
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

    fn setup(&self) -> Setup {
        let format = match self.method {
            Method::Lu => "lu",
            Method::Cholesky => "cholesky",
        };
        Setup { library: "faer".into(), format: format.into(), threads: self.parallelism.degree(), stored_bytes: None }
    }
}
