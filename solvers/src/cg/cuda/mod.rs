//! The CUDA candidates. A and b are resident before any timing, and a call ends when the card has finished.
//!
//! `plan` chooses the kernels. `program` runs them: a whole solve in one launch, or `phases`, one for each operation.

mod phases;
mod plan;
mod program;

use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use quartet_campaign::workload::cg::{Algorithm, Candidate, Preconditioner, Scope};

use self::plan::{Fill, Job};
use self::program::{Arguments, Program, Workspace};
use super::candidates::{Fault, Problem, Setup, Solver};
use super::policy::{Outcome, Status};
use super::system::{Matrix, System};
use crate::cuda::{Buffer, Operand, Product, Stream};

/// A system on the card, with the kernels for it.
pub struct Resident {
    program: Program,
    matrix: Operand,
    rhs: Buffer<f64>,
    jacobi: bool,
    setup: Setup,
}

impl Resident {
    /// `None` for a CPU candidate. An error that is not a [`Fault`] means that the candidate is ineligible.
    pub fn new(candidate: Candidate, problem: Problem) -> Result<Option<Rc<Self>>> {
        let library = match candidate {
            Candidate::CudaNative => None,
            Candidate::CudaCublas => Some(Product::library(matches!(problem.system.matrix, Matrix::Sparse(_)))?),
            _ => return Ok(None),
        };
        Ok(Some(Rc::new(Self::upload(problem, library).context(Fault)?)))
    }

    fn upload(problem: Problem, library: Option<&str>) -> Result<Self> {
        let (System { matrix, rhs }, card) =
            (problem.system, problem.machine.card.as_ref().context("no card is open")?);
        let stream = Stream::new(card)?;
        let job = Job {
            size: rhs.len(),
            fill: Fill::of(matrix),
            jacobi: problem.preconditioner == Preconditioner::Jacobi,
            explicit: problem.policy.algorithm == Algorithm::Explicit,
        };
        let (values, pattern) = match matrix {
            Matrix::Dense(dense) => (&dense.values[..], None),
            Matrix::Sparse(csr) => {
                let starts = Buffer::of(&stream, csr.indptr().into_raw_storage())?;
                (csr.data(), Some([starts, Buffer::of(&stream, csr.indices())?]))
            }
        };
        let matrix = Operand { size: job.size, values: Buffer::of(&stream, values)?, pattern };
        let stored_bytes =
            size_of_val(values) + matrix.pattern.iter().flatten().map(|part| part.all().bytes()).sum::<usize>();
        let rhs = Buffer::of(&stream, rhs)?;
        let product = library.map(|_| Product::new(&stream, &matrix)).transpose()?;
        let program = Program::new(card, stream, job, problem, product)?;
        let geometry = program.plan.source.geometry;
        let setup = Setup {
            library: library.unwrap_or("quartet").into(),
            format: program.plan.name.into(),
            threads: geometry.blocks * geometry.threads,
            stored_bytes: Some(stored_bytes),
        };
        Ok(Self { program, matrix, rhs, jacobi: job.jacobi, setup })
    }

    fn inputs(&self) -> Arguments {
        let [starts, columns] =
            self.matrix.pattern.as_ref().map_or([0; 2], |parts| parts.each_ref().map(Buffer::address));
        Arguments {
            values: self.matrix.values.address(),
            starts,
            columns,
            b: self.rhs.address(),
            ..Arguments::default()
        }
    }

    fn vector(&self) -> Result<Buffer<f64>> {
        Buffer::unwritten(&self.program.stream, self.matrix.size)
    }

    /// The inverse of the diagonal, under Jacobi.
    pub fn weights(&self) -> Result<Option<Buffer<f64>>> {
        let Some(weights) = self.jacobi.then(|| self.vector()).transpose()? else { return Ok(None) };
        self.program.invert_diagonal(&Arguments { weights: weights.address(), ..self.inputs() })?;
        Ok(Some(weights))
    }

    pub fn workspace(&self) -> Result<Workspace> {
        Workspace::new(&self.program, self.matrix.size)
    }

    /// Waits for the work that made `made`, and then frees it.
    pub fn discard<T>(&self, made: Result<T>) -> Result<()> {
        made.and_then(|_kept| self.program.stream.finish())
    }
}

/// Holds what its scope reuses, and makes the rest in each call.
pub struct Cuda {
    resident: Rc<Resident>,
    scope: Scope,
    workspace: Option<Workspace>,
    weights: Option<Buffer<f64>>,
    output: Option<Buffer<f64>>,
    /// CUDA's first error. No solve is tried after it.
    fault: Option<anyhow::Error>,
}

impl Cuda {
    pub fn new(resident: Rc<Resident>, scope: Scope) -> Self {
        let mut cuda = Self { resident, scope, workspace: None, weights: None, output: None, fault: None };
        cuda.fault = cuda.prepare().and_then(|()| cuda.resident.program.stream.finish()).err();
        cuda
    }

    fn prepare(&mut self) -> Result<()> {
        self.output = None;
        if self.workspace.is_none() {
            self.workspace = Some(self.resident.workspace()?);
        }
        (self.weights, self.output) = (self.resident.weights()?, Some(self.resident.vector()?));
        Ok(())
    }

    fn call(&mut self) -> Result<Outcome> {
        if self.scope != Scope::Prepared {
            self.prepare()?;
        }
        let address = |vector: &Option<Buffer<f64>>| vector.as_ref().map_or(0, Buffer::address);
        let arguments =
            Arguments { weights: address(&self.weights), x: address(&self.output), ..self.resident.inputs() };
        let (workspace, output) = self.workspace.as_mut().zip(self.output.as_ref()).expect("both were prepared");
        let outcome = self.resident.program.solve(arguments, workspace, output)?;
        match self.scope {
            Scope::Prepared => {}
            Scope::Session => self.weights = None,
            Scope::Api => (self.weights, self.workspace) = (None, None),
        }
        Ok(outcome)
    }
}

impl Solver for Cuda {
    fn solve(&mut self, _resident_rhs: &[f64], _x: &mut [f64]) -> Outcome {
        if self.fault.is_none() {
            match self.call() {
                Ok(outcome) => return outcome,
                Err(error) => self.fault = Some(error),
            }
        }
        Outcome { solver_status: Status::NonFinite, iterations: 0, matvecs: 0, restarts: None }
    }

    fn collect(&mut self, x: &mut [f64]) -> Result<()> {
        if let Some(fault) = &self.fault {
            return Err(anyhow!("{fault:#}"));
        }
        let (stream, output) = (&self.resident.program.stream, self.output.as_ref().expect("it was prepared").all());
        x.copy_from_slice(&stream.download(output)?);
        // All ones is a NaN, so a later solve that writes nothing cannot pass on this answer.
        stream.fill(output, u8::MAX)?;
        stream.finish()
    }

    fn setup(&self) -> Result<Setup> {
        Ok(self.resident.setup.clone())
    }
}
