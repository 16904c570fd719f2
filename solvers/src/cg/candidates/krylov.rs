//! faer's own conjugate gradient, with its own recurrence and stopping rule.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::matrix_free::conjugate_gradient::{CgError, CgParams, conjugate_gradient, conjugate_gradient_scratch};
use faer::matrix_free::{IdentityPrecond, LinOp, Precond};
use faer::{Col, ColMut, ColRef, Par};

use super::{FaerMatrix, Problem, Setup, Solver};
use crate::cg::policy::{Outcome, Policy, Status};

struct Krylov<'a, A, M> {
    matrix: FaerMatrix<'a>,
    operator: A,
    preconditioner: M,
    parameters: CgParams<f64>,
    parallelism: Par,
    scratch: MemBuffer,
}

pub fn prepare<'a>(matrix: FaerMatrix<'a>, problem: &Problem) -> Box<dyn Solver + 'a> {
    match matrix {
        FaerMatrix::Dense(dense) => on_operator(matrix, dense.transpose(), problem),
        FaerMatrix::Sparse(sparse) => on_operator(matrix, sparse.transpose(), problem),
    }
}

fn on_operator<'a>(matrix: FaerMatrix<'a>, operator: impl LinOp<f64> + 'a, problem: &Problem) -> Box<dyn Solver + 'a> {
    let identity = IdentityPrecond { dim: operator.nrows() };
    match problem.weights() {
        Some(weights) => Box::new(Krylov::new(matrix, operator, Col::from_iter(weights).into_diagonal(), problem)),
        None => Box::new(Krylov::new(matrix, operator, identity, problem)),
    }
}

impl<'a, A: LinOp<f64>, M: Precond<f64>> Krylov<'a, A, M> {
    fn new(matrix: FaerMatrix<'a>, operator: A, preconditioner: M, problem: &Problem) -> Self {
        let Policy { rtol, atol, maxiter, .. } = problem.policy;
        let parameters =
            CgParams { rel_tolerance: rtol, abs_tolerance: atol, max_iters: maxiter as usize, ..CgParams::default() };
        let parallelism = problem.machine.parallelism;
        let scratch = MemBuffer::new(conjugate_gradient_scratch(&preconditioner, &operator, 1, parallelism));
        Self { matrix, operator, preconditioner, parameters, parallelism, scratch }
    }
}

impl<A: LinOp<f64>, M: Precond<f64>> Solver for Krylov<'_, A, M> {
    fn solve(&mut self, rhs: &[f64], x: &mut [f64]) -> Outcome {
        x.fill(0.0);
        let mut iterations = 0;
        let result = conjugate_gradient(
            ColMut::from_slice_mut(x).as_mat_mut(),
            &self.preconditioner,
            &self.operator,
            ColRef::from_slice(rhs).as_mat(),
            self.parameters,
            |_| iterations += 1,
            self.parallelism,
            MemStack::new(&mut self.scratch),
        );
        let solver_status = match result {
            Ok(_) => Status::Converged,
            Err(CgError::NoConvergence { .. }) => Status::MaxIterations,
            Err(_) => Status::NonPositiveCurvature,
        };
        Outcome { solver_status, iterations, matvecs: iterations + 1, restarts: None }
    }

    fn setup(&self) -> anyhow::Result<Setup> {
        Ok(self.matrix.setup(self.parallelism))
    }
}
