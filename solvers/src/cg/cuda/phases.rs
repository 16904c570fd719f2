//! A solve as one launch for each operation: under the host's policy, or under the card's.

use anyhow::{Result, ensure};
use quartet_campaign::workload::cg::Algorithm;

use super::program::{Arguments, Report};
use crate::cg::policy::{Backend, Outcome, Policy, Residual};
use crate::cuda::{Geometry, Kernel, Mapped, Module, Product, Region, Stream};

/// How many iterations are queued between two looks at the card's report.
const LOOKAHEAD: u64 = 8;

pub struct Phases {
    start: Kernel<Arguments>,
    turn_direction: Kernel<Arguments>,
    /// In the order of [`Operation`].
    operations: [Kernel<Arguments>; 3],
    scalars: Scalars,
    product: Option<Product>,
}

enum Scalars {
    /// Each block's two sums.
    Host(Mapped),
    /// The policy's step after each operation.
    Device([Kernel<Arguments>; 3]),
}

#[derive(Clone, Copy)]
enum Operation {
    TrueResidual,
    Search,
    Advance,
}

impl Phases {
    pub fn new(
        module: &Module<Arguments>,
        geometry: Geometry,
        stream: &Stream,
        device_scalars: bool,
        product: Option<Product>,
    ) -> Result<Self> {
        let all = |name| module.kernel(name, geometry);
        let warp = |name| module.kernel(name, Geometry { blocks: 1, threads: 32, ..geometry });
        Ok(Self {
            start: all(c"start")?,
            turn_direction: all(c"turn_direction")?,
            operations: [all(c"true_residual")?, all(c"search")?, all(c"advance")?],
            scalars: match device_scalars {
                true => {
                    Scalars::Device([warp(c"after_true_residual")?, warp(c"after_search")?, warp(c"after_advance")?])
                }
                false => Scalars::Host(Mapped::zeros(stream, 2 * geometry.blocks)?),
            },
            product,
        })
    }

    pub fn solve(
        &self,
        stream: &Stream,
        arguments: Arguments,
        vectors: [Region<f64>; 4],
        policy: &Policy,
        report: &Report,
    ) -> Result<Outcome> {
        self.start.launch(stream, &arguments)?;
        let queue = Queue { phases: self, stream, arguments, vectors };
        match &self.scalars {
            Scalars::Device(decisions) => queue.follow(decisions, report),
            Scalars::Host(sums) => {
                let queue = Queue { arguments: Arguments { sums: sums.address(), ..arguments }, ..queue };
                let mut backend = HostScalars {
                    queue,
                    sums,
                    second: 0.0,
                    explicit: policy.algorithm == Algorithm::Explicit,
                    state: Ok(()),
                };
                let outcome = policy.solve(&mut backend);
                backend.state.map(|()| outcome)
            }
        }
    }
}

struct Queue<'a> {
    phases: &'a Phases,
    stream: &'a Stream,
    arguments: Arguments,
    /// x, r, p and q.
    vectors: [Region<'a, f64>; 4],
}

impl Queue<'_> {
    fn push(&self, operation: Operation, scalar: f64) -> Result<()> {
        let (Self { phases, stream, .. }, [x, r, p, q]) = (self, self.vectors);
        let arguments = Arguments { scalar, ..self.arguments };
        let multiply = |from, to| phases.product.iter().try_for_each(|product| product.apply(stream, from, to));
        match operation {
            Operation::TrueResidual => multiply(x, r)?,
            Operation::Search => phases.turn_direction.launch(stream, &arguments).and_then(|()| multiply(p, q))?,
            Operation::Advance => {}
        }
        phases.operations[operation as usize].launch(stream, &arguments)
    }

    /// Queues whatever the card's policy asks for, until it has ended the solve.
    fn follow(&self, decisions: &[Kernel<Arguments>; 3], report: &Report) -> Result<Outcome> {
        let push = |operation| {
            self.push(operation, 0.0).and_then(|()| decisions[operation as usize].launch(self.stream, &self.arguments))
        };
        loop {
            let before = report.progress();
            if report.wants_true_residual() {
                push(Operation::TrueResidual)?;
            } else {
                let updates = report.updates_to_checkpoint().min(LOOKAHEAD);
                (0..updates).try_for_each(|_| push(Operation::Search).and_then(|()| push(Operation::Advance)))?;
            }
            self.stream.finish()?;
            if let Some(outcome) = report.outcome() {
                return Ok(outcome);
            }
            ensure!(report.progress() != before, "the card's policy made no progress");
        }
    }
}

struct HostScalars<'a> {
    queue: Queue<'a>,
    sums: &'a Mapped,
    /// The last operation's second sum, which is all that the explicit algorithm asks for afterwards.
    second: f64,
    explicit: bool,
    state: Result<()>,
}

impl HostScalars<'_> {
    /// The operation's first sum. After an error it is a NaN, which ends the solve.
    fn run(&mut self, operation: Operation, scalar: f64) -> f64 {
        if self.state.is_ok() {
            self.state = self.queue.push(operation, scalar).and_then(|()| self.queue.stream.finish());
        }
        let sum = |half| (half..self.sums.words().len()).step_by(2).map(|at| f64::from_bits(self.sums.get(at))).sum();
        self.second = sum(1);
        if self.state.is_ok() { sum(0) } else { f64::NAN }
    }

    fn residual(&mut self, operation: Operation, scalar: f64) -> Residual {
        let squared = self.run(operation, scalar);
        Residual { squared, weighted: if self.explicit { squared } else { self.second } }
    }
}

impl Backend for HostScalars<'_> {
    fn true_residual(&mut self) -> Residual {
        self.residual(Operation::TrueResidual, 0.0)
    }

    fn search(&mut self, beta: f64) -> f64 {
        self.run(Operation::Search, beta)
    }

    fn advance(&mut self, alpha: f64) -> Residual {
        self.residual(Operation::Advance, alpha)
    }

    fn residual_dot_direction(&mut self) -> f64 {
        self.second
    }

    fn residual_dot_product(&mut self) -> f64 {
        self.second
    }
}
