//! Our solver. One kernel source serves every instruction set.
//!
//! Vectors are padded with zeros to whole cache lines and start on one, so no kernel has a scalar tail.

mod backend;
mod buffer;
mod diagonals;
mod format;
mod registers;
mod slices;
mod sweep;
mod tiles;

#[cfg(test)]
mod tests;

use pulp::{Simd, WithSimd};

use self::backend::Vectors;
use self::buffer::Buffer;
use self::format::Format;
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
        let padded = problem.system.matrix.size().next_multiple_of(LINE);
        let weights = problem.weights().map(|weights| {
            let mut ordered = Buffer::zeroed(padded);
            format.arrange(&weights, &mut ordered);
            ordered
        });
        Self { problem, crew: problem.machine.team.crew(format.useful_threads()), format, weights, padded }
    }
}

/// Every vector of a solve, in one allocation.
pub struct Workspace(Buffer);

impl Workspace {
    pub fn new(prepared: &Prepared) -> Self {
        Self(Buffer::zeroed(Vectors::lengths(prepared).iter().sum()))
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
    fn solve(&mut self, rhs: &[f64], x: &mut [f64]) -> Outcome {
        struct Solve<'s, 'a>(&'s mut Native<'a>, &'s [f64], &'s mut [f64]);

        impl WithSimd for Solve<'_, '_> {
            type Output = Outcome;

            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) -> Outcome {
                let Self(Native { prepared, workspace }, rhs, x) = self;
                backend::solve(simd, prepared, Vectors::carve(prepared, &mut workspace.0), rhs, x)
            }
        }

        let problem = self.prepared.problem;
        assert!(rhs.len() == problem.system.matrix.size() && x.len() == rhs.len());
        problem.machine.arch.dispatch(Solve(self, rhs, x))
    }

    fn setup(&self) -> Setup {
        self.prepared.format.setup(self.prepared.crew.threads())
    }
}
