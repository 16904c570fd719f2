//! The compiled kernels for one system, and the memory that a solve works in.

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};

use super::phases::Phases;
use super::plan::{Job, Plan};
use crate::cg::candidates::Problem;
use crate::cg::policy::{Outcome, Policy, Status};
use crate::cuda::{Buffer, Card, Geometry, Kernel, Mapped, Module, Product, Region, Span, Stream};

/// `Arguments` in solve.cuh.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Arguments {
    pub values: u64,
    pub starts: u64,
    pub columns: u64,
    pub b: u64,
    pub weights: u64,
    pub x: u64,
    pub r: u64,
    pub p: u64,
    pub q: u64,
    pub sums: u64,
    pub barrier: u64,
    pub policy: u64,
    pub scratch: u64,
    pub report: u64,
    pub rtol: f64,
    pub atol: f64,
    pub maxiter: u64,
    pub refresh: u64,
    pub scalar: f64,
    pub epoch: u64,
}

/// `Report` in solve.cuh, in host memory.
pub struct Report(Mapped);

impl Report {
    const ENDS: [Status; 4] =
        [Status::Converged, Status::MaxIterations, Status::NonPositiveCurvature, Status::NonFinite];

    pub fn wants_true_residual(&self) -> bool {
        self.0.get(0) == 0
    }

    /// Changes with every step of the policy.
    pub fn progress(&self) -> [u64; 2] {
        [self.0.get(0), self.0.get(2)]
    }

    pub fn updates_to_checkpoint(&self) -> u64 {
        self.0.get(4).saturating_sub(self.0.get(1))
    }

    /// `None` while the solve goes on.
    pub fn outcome(&self) -> Option<Outcome> {
        let [status, iterations, matvecs, restarts] = std::array::from_fn(|index| self.0.get(index));
        let solver_status = *Self::ENDS.get(status.checked_sub(2)? as usize)?;
        Some(Outcome { solver_status, iterations, matvecs, restarts: Some(restarts) })
    }
}

enum Route {
    Whole(Kernel<Arguments>),
    Phases(Box<Phases>),
}

pub struct Program {
    route: Route,
    invert_diagonal: Kernel<Arguments>,
    report: Report,
    policy: Policy,
    pub plan: Plan,
    pub stream: Stream,
}

impl Program {
    /// With a `product`, a library multiplies.
    pub fn new(card: &Card, stream: Stream, job: Job, problem: Problem, product: Option<Product>) -> Result<Self> {
        let whole = if problem.device_scalars && product.is_none() { job.whole_solves(card.limits) } else { vec![] };
        let (plan, module, route) = 'chosen: {
            for plan in whole {
                let module = Module::compile(card, &plan.source)?;
                let kernel = module.kernel(c"solve", plan.source.geometry)?;
                if kernel.fits(card, &stream)? {
                    break 'chosen (plan, module, Route::Whole(kernel));
                }
            }
            let plan = job.phases(card.limits, product.is_some(), problem.device_scalars);
            let module = Module::compile(card, &plan.source)?;
            let phases = Phases::new(&module, plan.source.geometry, &stream, problem.device_scalars, product)?;
            (plan, module, Route::Phases(Box::new(phases)))
        };
        let plain = Geometry { shared_bytes: 0, span: Span::Block, ..plan.source.geometry };
        let (invert_diagonal, report) = (module.kernel(c"invert_diagonal", plain)?, Report(Mapped::zeros(&stream, 5)?));
        Ok(Self { route, invert_diagonal, report, policy: problem.policy, plan, stream })
    }

    pub fn invert_diagonal(&self, arguments: &Arguments) -> Result<()> {
        self.invert_diagonal.launch(&self.stream, arguments)
    }

    /// `system` names A, b, the weights and `x`. Returns once the card has finished.
    pub fn solve(&self, system: Arguments, workspace: &mut Workspace, x: &Buffer<f64>) -> Result<Outcome> {
        let Policy { rtol, atol, maxiter, residual_refresh: refresh, .. } = self.policy;
        let [barrier, policy, sums, r, p, q, scratch] = workspace.parts();
        let arguments = Arguments {
            r: r.address,
            p: p.address,
            q: q.address,
            sums: sums.address,
            barrier: barrier.address,
            policy: policy.address,
            scratch: scratch.address,
            report: self.report.0.address(),
            rtol,
            atol,
            maxiter,
            refresh,
            epoch: workspace.products,
            ..system
        };
        self.report.0.words()[0].store(0, std::sync::atomic::Ordering::Relaxed);
        let outcome = match &self.route {
            Route::Whole(kernel) => {
                kernel.launch(&self.stream, &arguments)?;
                self.stream.finish()?;
                self.report.outcome().context("the kernel ended without a report")?
            }
            Route::Phases(phases) => {
                phases.solve(&self.stream, arguments, [x.all(), r, p, q], &self.policy, &self.report)?
            }
        };
        workspace.products += outcome.matvecs;
        Ok(outcome)
    }
}

/// Everything that a solve writes but its output, in one allocation.
pub struct Workspace {
    buffer: Buffer<f64>,
    lengths: [usize; 7],
    /// Since it was zeroed. Each product's packets carry the next number, so none of an earlier solve can pass.
    products: u64,
}

impl Workspace {
    /// Each part starts on 256 bytes, as an allocation of its own would.
    const ALIGNMENT: usize = 32;

    pub fn new(program: &Program, size: usize) -> Result<Self> {
        let sums = 2 * 2 * program.plan.source.geometry.blocks;
        let lengths = [1, Self::ALIGNMENT, sums, size, size, size, program.plan.scratch_bytes.div_ceil(8)];
        let total = lengths.iter().map(|length| length.next_multiple_of(Self::ALIGNMENT)).sum();
        Ok(Self { buffer: Buffer::zeros(&program.stream, total)?, lengths, products: 0 })
    }

    fn parts(&self) -> [Region<'_, f64>; 7] {
        let mut end = 0usize;
        self.lengths.map(|length| {
            let start = end.next_multiple_of(Self::ALIGNMENT);
            end = start + length;
            self.buffer.all().part(start..end)
        })
    }
}
