//! Our solver. One kernel source serves every instruction set.
//!
//! Vectors are padded with zeros to whole cache lines and start on one, so no kernel has a scalar tail.

mod backend;
mod diagonals;
mod format;
mod registers;
mod slices;
mod square;
mod sweep;
mod tiles;

#[cfg(test)]
mod tests;

use quartet_campaign::workload::cg::Preconditioner;

use self::backend::Task;
use self::format::Format;
use super::buffer::Buffer;
use super::candidates::{Problem, Setup, Solver};
use super::policy::Outcome;
use super::team::{Crew, LINE};
use crate::blas::OpenBlas;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub problem: Problem<'a>,
    /// Multiplies in place of our own dense kernel.
    pub blas: Option<&'a OpenBlas>,
}

/// The matrix in the format that suits it, and its preconditioner.
pub struct Prepared<'a> {
    problem: Problem<'a>,
    format: Format<'a>,
    /// The inverse diagonal, in the format's order of rows.
    weights: Option<Buffer>,
    crew: Crew<'a>,
    padded: usize,
}

impl<'a> Prepared<'a> {
    pub fn new(options: Options<'a>) -> Self {
        Self::with_format(options.problem, Format::choose(options))
    }

    fn with_format(problem: Problem<'a>, format: Format<'a>) -> Self {
        let matrix = &problem.system.matrix;
        let padded = matrix.size().next_multiple_of(LINE);
        let weights = (problem.preconditioner == Preconditioner::Jacobi).then(|| {
            let mut weights = Buffer::zeroed(padded);
            format.diagonal(matrix, &mut weights);
            weights[..matrix.size()].iter_mut().for_each(|weight| *weight = weight.recip());
            weights
        });
        Self { problem, crew: problem.machine.team.crew(format.useful_threads()), format, weights, padded }
    }

    /// The length and margin of b, x, p, q, r, z and the format's scratch space.
    fn vectors(&self) -> [(usize, usize); 7] {
        let (plain, margin) = ((self.padded, 0), self.format.margin());
        let framed = (self.padded + 2 * margin, margin);
        let z = if self.weights.is_some() && !self.problem.fused { plain } else { (0, 0) };
        [plain, framed, framed, plain, plain, z, (self.format.scratch(self.crew.threads), 0)]
    }
}

/// Every vector of a solve, in one allocation.
pub struct Workspace(Buffer);

impl Workspace {
    pub fn new(prepared: &Prepared) -> Self {
        Self(Buffer::zeroed(prepared.vectors().iter().map(|(length, _)| length).sum()))
    }

    fn carve(&mut self, prepared: &Prepared) -> [(&mut [f64], usize); 7] {
        let mut rest = &mut *self.0;
        prepared.vectors().map(|(length, margin)| (rest.split_off_mut(..length).unwrap_or_default(), margin))
    }
}

pub struct Native<'a> {
    prepared: Prepared<'a>,
    workspace: Workspace,
}

impl<'a> Native<'a> {
    pub fn new(prepared: Prepared<'a>) -> Self {
        Self { workspace: Workspace::new(&prepared), prepared }
    }
}

impl Solver for Native<'_> {
    fn solve(&mut self, rhs: &[f64], answer: &mut [f64]) -> Outcome {
        let Prepared { problem, format, weights, crew, .. } = &self.prepared;
        assert!(rhs.len() == problem.system.matrix.size() && answer.len() == rhs.len());
        let (arch, policy, fused, weights) = (problem.machine.arch, problem.policy, problem.fused, weights.as_deref());
        let vectors = self.workspace.carve(&self.prepared);
        format.arrange(rhs, vectors[0].0);
        let outcome =
            crew.run(vectors, |member, parts| arch.dispatch(Task { policy, format, weights, fused, member, parts }));
        let [_, (x, margin), ..] = self.workspace.carve(&self.prepared);
        format.restore(&x[margin..], answer);
        outcome
    }

    fn setup(&self) -> anyhow::Result<Setup> {
        Ok(self.prepared.format.setup(self.prepared.crew.threads))
    }
}
