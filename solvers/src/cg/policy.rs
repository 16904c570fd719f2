//! The conjugate-gradient recurrence and its stopping rule, written once for every back end.

use quartet_campaign::workload::cg::{Algorithm, Solver};
use serde::{Deserialize, Serialize};

/// Holds A, b, the preconditioner M and the vectors x, r, p and q. It starts with x = p = 0.
pub trait Backend {
    /// r ← b − A·x.
    fn true_residual(&mut self) -> Residual;

    /// p ← M⁻¹·r + β·p, then q ← A·p. Returns pᵀq.
    fn search(&mut self, beta: f64) -> f64;

    /// x ← x + α·p and r ← r − α·q. A back end may put off the first until x is needed.
    fn advance(&mut self, alpha: f64) -> Residual;

    /// rᵀp.
    fn residual_dot_direction(&mut self) -> f64;

    /// rᵀq.
    fn residual_dot_product(&mut self) -> f64;
}

#[derive(Clone, Copy)]
pub struct Residual {
    /// rᵀr.
    pub squared: f64,
    /// rᵀM⁻¹r.
    pub weighted: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Converged,
    MaxIterations,
    NonPositiveCurvature,
    NonFinite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub solver_status: Status,
    pub iterations: u64,
    pub matvecs: u64,
    /// Null for a solver that does not follow this policy.
    pub restarts: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub algorithm: Algorithm,
    pub rtol: f64,
    pub atol: f64,
    pub maxiter: u64,
    pub residual_refresh: u64,
}

impl Policy {
    pub fn new(solver: &Solver, size: usize) -> Self {
        let Solver { algorithm, rtol, atol, maxiter, residual_refresh, .. } = *solver;
        Self { algorithm, rtol, atol, maxiter: maxiter.unwrap_or(10 * size as u64), residual_refresh }
    }

    /// The residual norm at which a solve has converged.
    pub fn threshold(&self, rhs_norm: f64) -> f64 {
        self.atol.max(self.rtol * rhs_norm)
    }

    #[inline(always)]
    pub fn solve(&self, backend: &mut impl Backend) -> Outcome {
        let mut work = Work::default();
        let solver_status = self.iterate(backend, &mut work).err().unwrap_or(Status::Converged);
        Outcome { solver_status, iterations: work.iterations, matvecs: work.matvecs, restarts: Some(work.restarts) }
    }

    /// Each turn of the outer loop starts from the true residual, and only that one can end a solve well.
    #[inline(always)]
    fn iterate(&self, backend: &mut impl Backend, work: &mut Work) -> Result<(), Status> {
        let explicit = self.algorithm == Algorithm::Explicit;
        let (mut threshold, mut curvature) = (0.0, 0.0);
        loop {
            let mut residual = backend.true_residual();
            work.matvecs += 1;
            let first = work.iterations == 0;
            let norm = finite(residual.squared)?.sqrt();
            if first {
                // With x = 0 the residual is b.
                threshold = self.threshold(norm);
            }
            if norm <= threshold {
                return Ok(());
            }
            if work.iterations == self.maxiter {
                return Err(Status::MaxIterations);
            }
            usable(residual.weighted)?;
            work.restarts += u64::from(!first && !explicit);
            let mut beta = if explicit && !first { finite(-backend.residual_dot_product() / curvature)? } else { 0.0 };
            let checkpoint = self.next_checkpoint(work.iterations);
            loop {
                curvature = backend.search(beta);
                work.matvecs += 1;
                if curvature < 0.0 {
                    return Err(Status::NonPositiveCurvature);
                }
                let slope = if explicit { backend.residual_dot_direction() } else { residual.weighted };
                let next = backend.advance(usable(slope / usable(curvature)?)?);
                work.iterations += 1;
                if finite(next.squared)? <= threshold * threshold || work.iterations == checkpoint {
                    break;
                }
                // The reciprocal is ready long before the new norm, so no division waits for that.
                beta = usable(usable(next.weighted)? * residual.weighted.recip())?;
                residual = next;
            }
        }
    }

    /// The first update after `done` that must be followed by the true residual.
    fn next_checkpoint(&self, done: u64) -> u64 {
        let period = if self.algorithm == Algorithm::Explicit { 1 } else { self.residual_refresh };
        (done + 1).checked_next_multiple_of(period).map_or(self.maxiter, |due| due.min(self.maxiter))
    }
}

#[derive(Default)]
struct Work {
    iterations: u64,
    matvecs: u64,
    restarts: u64,
}

fn finite(scalar: f64) -> Result<f64, Status> {
    if scalar.is_finite() { Ok(scalar) } else { Err(Status::NonFinite) }
}

fn usable(scalar: f64) -> Result<f64, Status> {
    if scalar.is_normal() { Ok(scalar) } else { Err(Status::NonFinite) }
}
