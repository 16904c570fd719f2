//! One candidate on one case, with the gates that stand between a solve and a sample.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use quartet_campaign::workload::cg::Candidate;

use super::artifact::{Check, Preparation, ResultRecord, Standing};
use super::candidates::{Fault, Problem, Runner};
use super::policy::{Outcome, Status};
use super::system::norm;

/// Two orders of summation may put the same norm on either side of the threshold.
const SUMMATION_MARGIN: f64 = 64.0 * f64::EPSILON;

pub struct Entrant<'a> {
    problem: Problem<'a>,
    /// `None` once the candidate is ineligible or invalid.
    runner: Option<Runner<'a>>,
    pub record: ResultRecord,
}

impl<'a> Entrant<'a> {
    /// Prepares the candidate and puts it through the first gate.
    pub fn admit(name: &str, problem: Problem<'a>) -> Self {
        let runner = name.parse::<Candidate>().map_err(|error| anyhow!(error));
        let runner = runner.and_then(|candidate| Runner::new(candidate, problem));
        let record = ResultRecord {
            name: name.to_owned(),
            status: match &runner {
                Ok(_) => Standing::Measured,
                Err(error) if error.is::<Fault>() => Standing::Invalid,
                Err(_) => Standing::Ineligible,
            },
            reason: runner.as_ref().err().map(|reason| format!("{reason:#}")),
            check: None,
            round_elapsed_ns: Vec::new(),
            preparation: runner.as_ref().ok().map(|runner| Preparation {
                setup: runner.setup.clone(),
                prepare_probe_ns: runner.preparation.as_nanos() as u64,
            }),
        };
        let mut entrant = Self { problem, runner: runner.ok(), record };
        entrant.gate();
        entrant
    }

    pub fn is_running(&self) -> bool {
        self.runner.is_some()
    }

    /// Solves once. The solver must converge, with the same work as before, to an answer that holds on its own.
    pub fn gate(&mut self) {
        let Some(runner) = &mut self.runner else { return };
        let Problem { system, policy, .. } = self.problem;
        let outcome = runner.call();
        let (residual, threshold) = match runner.answer() {
            Ok(answer) => (system.residual_norm(answer), policy.threshold(norm(&system.rhs))),
            Err(fault) => return self.disqualify(format!("{fault:#}")),
        };
        self.expect_same_work(outcome);
        self.record.check = Some(Check {
            outcome,
            true_residual_norm: Some(residual).filter(|norm| norm.is_finite()),
            residual_threshold: threshold,
        });
        let Outcome { iterations, .. } = outcome;
        let miss = format!("the residual is {residual:.3e}, and {threshold:.3e} is needed");
        self.disqualify(match outcome.solver_status {
            Status::Converged if residual <= threshold * (1.0 + SUMMATION_MARGIN) => return,
            Status::Converged => format!("wrong answer: {miss}"),
            Status::MaxIterations => format!(
                "no convergence in {iterations} iterations: {miss}; raise maxiter or rtol, or use jacobi with \
                 residual_refresh 0"
            ),
            Status::NonPositiveCurvature => "the matrix is not positive definite".to_owned(),
            Status::NonFinite => format!(
                "a scalar overflowed or vanished after {iterations} iterations; is the matrix singular or badly scaled?"
            ),
        });
    }

    /// Times a batch of solves, and holds the last one to the gate's status and counts.
    pub fn time(&mut self, calls: u64) -> Result<Duration> {
        if let Some(runner) = &mut self.runner {
            let start = Instant::now();
            let last = (0..calls).fold(None, |_, _| Some(runner.call()));
            let elapsed = start.elapsed();
            last.into_iter().for_each(|outcome| self.expect_same_work(outcome));
            if self.is_running() {
                return Ok(elapsed);
            }
        }
        Err(self.complaint())
    }

    /// Why the candidate is not running.
    pub fn complaint(&self) -> anyhow::Error {
        anyhow!("{}: {}", self.record.name, self.record.reason.as_deref().unwrap_or_default())
    }

    fn expect_same_work(&mut self, outcome: Outcome) {
        if let Some(first) = self.record.check.map(|check| check.outcome).filter(|&first| first != outcome) {
            let fault = self.runner.as_mut().and_then(|runner| runner.answer().err()).map(|fault| format!("{fault:#}"));
            self.disqualify(fault.unwrap_or(format!("the work changed between solves, from {first:?} to {outcome:?}")));
        }
    }

    fn disqualify(&mut self, reason: String) {
        self.runner = None;
        self.record.status = Standing::Invalid;
        self.record.reason = Some(reason);
        self.record.round_elapsed_ns.clear();
    }
}
