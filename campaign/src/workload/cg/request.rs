//! A benchmark as a plan or the command line asks for it, and the defaults that complete it.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spec::file_name;
use super::{
    Algorithm, Candidate, Case, Comparison, Device, ExecutionMode, Preconditioner, Sampling, Scope, Solver, Spec,
    Storage, suite,
};
use crate::workload::SpecError;

/// The conjugate-gradient benchmark. What is left out takes the default of `solvers cg`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CgRequest")]
pub struct Request {
    /// Follows from the suite.
    pub comparison: Option<Comparison>,
    /// A named set of cases; `cpu-dense-f64-v1` without `cases` or `matrix`.
    pub suite: Option<String>,
    /// A Matrix Market file to solve, in place of a suite.
    pub matrix: Option<String>,
    /// A Matrix Market file with the right-hand side for `matrix`; A·1 without it.
    pub rhs: Option<String>,
    /// Some of the suite's cases, or without a suite any generated cases. With `matrix`, one name for it.
    pub cases: Option<Vec<Case>>,
    /// The candidates to time.
    pub implementations: Option<Vec<String>>,
    pub scope: Option<Scope>,
    pub threads: Option<u32>,
    /// Seeds the generated cases.
    pub seed: Option<u64>,
    pub sampling: Option<SamplingRequest>,
    pub solver: Option<SolverRequest>,
    pub device: Option<Device>,
    /// Counts the GPUs that the worker is shown, so 0 is the root of `device_ids`.
    pub cuda_device: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CgSamplingRequest")]
pub struct SamplingRequest {
    /// Untimed solves before the first round.
    pub warmups: Option<u32>,
    /// Samples for each candidate, rounded up to whole Williams cycles.
    pub rounds: Option<u32>,
    /// Solves in each sample.
    pub repetitions: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SolverRequest {
    pub algorithm: Option<Algorithm>,
    /// A solve ends when ‖b − Ax‖ ≤ max(atol, rtol·‖b‖).
    pub rtol: Option<f64>,
    pub atol: Option<f64>,
    pub maxiter: Option<u64>,
    /// Restart from the true residual after this many updates; 0 for never.
    pub residual_refresh: Option<u64>,
    /// Whether native vector operations share their passes over memory.
    pub fused: Option<bool>,
    pub preconditioner: Option<Preconditioner>,
    pub execution_mode: Option<ExecutionMode>,
}

impl Request {
    /// The device that was named, or else the one that the suite is for.
    pub fn device(&self) -> Device {
        let cuda_suite = self.suite.as_ref().is_some_and(|suite| suite.contains("cuda-"));
        self.device.unwrap_or(if cuda_suite { Device::Cuda } else { Device::Cpu })
    }

    /// The spec that `solvers cg` runs for this request.
    pub fn resolve(&self) -> Result<Spec, SpecError> {
        let cuda = self.device() == Device::Cuda;
        let cases = match &self.matrix {
            Some(path) => vec![self.matrix_case(path)?],
            None => self.generated_cases()?,
        };
        let defaults: &[&str] = match self.suite_comparison() {
            _ if cuda => &["cuda-native", "cuda-cublas"],
            Comparison::SparseSolvers => &[
                "native-cg",
                "native-pcg",
                "faer-cg",
                "faer-pcg",
                "faer-lu-total",
                "faer-lu-reuse",
                "faer-cholesky-total",
                "faer-cholesky-reuse",
            ],
            _ if self.matrix.is_none() && all_dense(&cases) => &["native", "faer-out"],
            _ => &["native", "faer-out", "sprs-out"],
        };
        let spec = self.complete(cases, defaults)?;
        if spec.comparison != self.suite_comparison() {
            return Err(SpecError::new("comparison", "it contradicts the suite; leave it out"));
        }
        if cuda && !spec.solver.fused {
            return Err(SpecError::new("solver.fused", "the CUDA kernels are always fused; leave it out"));
        }
        for name in &spec.implementations {
            let candidate: Candidate = name.parse().map_err(|message| SpecError::new("implementations", message))?;
            if candidate.is_cuda() != cuda {
                let needed = if cuda { "cpu" } else { "cuda" };
                return Err(SpecError::new("implementations", format!("{name} needs the device `{needed}`")));
            }
            if spec.solver.algorithm == Algorithm::Explicit
                && candidate.preconditioner() == Some(Preconditioner::Jacobi)
            {
                return Err(SpecError::new("implementations", format!("{name} needs the standard algorithm")));
            }
        }
        Ok(spec)
    }

    /// The spec that `PYTHON -m cgbench run` runs for this request. Its suites and candidates are its own affair.
    pub fn resolve_foreign(&self) -> Result<Spec, SpecError> {
        if self.matrix.is_some() {
            return Err(SpecError::new("matrix", "cgbench reads no files; leave out `python` to use `solvers cg`"));
        }
        let suite = self.suite.as_deref().unwrap_or(suite::DEFAULT);
        let whole = Self { suite: Some(suite.to_owned()), cases: None, ..self.clone() };
        let cases = match (&self.cases, whole.generated_cases()) {
            (Some(given), Ok(all)) if !given.iter().map(|case| &case.name).eq(all.iter().map(|case| &case.name)) => {
                return Err(SpecError::new("cases", format!("cgbench runs all of {suite}; leave `cases` out")));
            }
            (Some(_), Ok(_)) => self.generated_cases()?,
            (Some(given), Err(_)) => given.clone(),
            (None, all) => all?,
        };
        let defaults: &[&str] = match self.suite_comparison() {
            Comparison::SparseSolvers => {
                &["native-cg", "native-pcg", "scipy-cg", "scipy-pcg", "scipy-lu-total", "scipy-lu-reuse"]
            }
            _ if self.device() == Device::Cuda => &["cuda-native", "torch-cuda-eager"],
            _ if all_dense(&cases) => &["native", "numpy-out", "torch-eager-out"],
            _ => &["native", "scipy-out", "torch-eager-out"],
        };
        whole.complete(cases, defaults)
    }

    fn suite(&self) -> Option<&str> {
        let default = if self.device == Some(Device::Cuda) { suite::CUDA_DEFAULT } else { suite::DEFAULT };
        self.suite.as_deref().or((self.matrix.is_none() && self.cases.is_none()).then_some(default))
    }

    fn suite_comparison(&self) -> Comparison {
        match self.suite() {
            Some(suite) if suite.contains("sparse-solvers") => Comparison::SparseSolvers,
            _ => Comparison::Implementations,
        }
    }

    fn matrix_case(&self, path: &str) -> Result<Case, SpecError> {
        if self.suite.is_some() {
            return Err(SpecError::new("suite", "give a suite or a matrix, not both"));
        }
        let file = file_name(path);
        if file.is_empty() {
            return Err(SpecError::new("matrix", format!("{path:?} names no file")));
        }
        let fit = |c: char| c != ',' && !c.is_control();
        match self.cases.as_deref() {
            None => {
                let stem = [".gz", ".mtx"].iter().fold(file, |name, ending| {
                    name.strip_suffix(ending).filter(|stem| !stem.is_empty()).unwrap_or(name)
                });
                Ok(Case::label(stem.replace(|c| !fit(c), "_")))
            }
            Some([case]) if *case == Case::label(&case.name) && !case.name.is_empty() && case.name.chars().all(fit) => {
                Ok(case.clone())
            }
            Some(_) => Err(SpecError::new("cases", "a matrix is one case: give just a name, without commas")),
        }
    }

    fn generated_cases(&self) -> Result<Vec<Case>, SpecError> {
        let members = self.suite().map(suite::cases).transpose().map_err(|message| SpecError::new("suite", message))?;
        let whole_suite = || members.unwrap_or_default().iter().copied().map(Case::label).collect();
        let complete = |case: &Case| match members {
            Some(members) if !members.contains(&case.name.as_str()) => Err(format!(
                "the suite has no case {:?}; choose from {}, or leave the suite out",
                case.name,
                members.join(", ")
            )),
            _ => case.completed(),
        };
        let cases = self.cases.clone().unwrap_or_else(whole_suite);
        cases.iter().map(|case| complete(case).map_err(|message| SpecError::new("cases", message))).collect()
    }

    fn complete(&self, cases: Vec<Case>, default_candidates: &[&str]) -> Result<Spec, SpecError> {
        let implementations = self
            .implementations
            .clone()
            .unwrap_or_else(|| default_candidates.iter().map(|&name| name.into()).collect());
        distinct("cases", cases.iter().map(|case| &case.name))?;
        distinct("implementations", implementations.iter())?;
        if self.rhs.is_some() && self.matrix.is_none() {
            return Err(SpecError::new("rhs", "a right-hand side needs a matrix file"));
        }
        let cuda = self.device() == Device::Cuda;
        let solver = self.solver()?;
        for (field, needs_cuda) in
            [("cuda_device", self.cuda_device.is_some()), ("solver.execution_mode", solver.execution_mode.is_some())]
        {
            if needs_cuda && !cuda {
                return Err(SpecError::new(field, "it applies to CUDA only; leave it out on the CPU"));
            }
        }
        if self.scope == Some(Scope::Session) && !cuda {
            return Err(SpecError::new("scope", "there is no session scope on the CPU; use prepared or api"));
        }
        let sampling = self.sampling.unwrap_or_default();
        Ok(Spec {
            comparison: self.comparison.unwrap_or(self.suite_comparison()),
            suite: self.suite().map(str::to_owned),
            matrix: self.matrix.clone(),
            rhs: self.rhs.clone(),
            cases,
            implementations,
            scope: self.scope.unwrap_or(Scope::Prepared),
            threads: within("threads", self.threads.unwrap_or(1), 1..=1024)?,
            seed: self.seed.unwrap_or(20_261_015),
            sampling: Sampling {
                warmups: sampling.warmups.unwrap_or(3),
                rounds: within("sampling.rounds", sampling.rounds.unwrap_or(30), 1..=1_000_000)?,
                repetitions: within("sampling.repetitions", sampling.repetitions.unwrap_or(3), 1..=1_000_000_000)?,
            },
            solver,
            device: cuda.then_some(Device::Cuda),
            cuda_device: cuda.then(|| self.cuda_device.unwrap_or(0)),
        })
    }

    /// Restarts and a fixed limit belong to the generated cases; they make real matrices fail.
    fn solver(&self) -> Result<Solver, SpecError> {
        let asked = self.solver.unwrap_or_default();
        let from_file = self.matrix.is_some();
        let algorithm = asked.algorithm.unwrap_or(Algorithm::Standard);
        let preconditioner = match (algorithm, asked.preconditioner) {
            (Algorithm::Explicit, Some(Preconditioner::Jacobi)) => {
                return Err(SpecError::new("solver.preconditioner", "jacobi needs the standard algorithm"));
            }
            (Algorithm::Standard, None) if from_file => Preconditioner::Jacobi,
            (_, asked) => asked.unwrap_or(Preconditioner::None),
        };
        Ok(Solver {
            algorithm,
            rtol: tolerance("solver.rtol", asked.rtol.unwrap_or(1e-8))?,
            atol: tolerance("solver.atol", asked.atol.unwrap_or(1e-12))?,
            maxiter: asked.maxiter.or((!from_file).then_some(2000)),
            residual_refresh: asked.residual_refresh.unwrap_or(if from_file { 0 } else { 50 }),
            fused: asked.fused.unwrap_or(true),
            preconditioner,
            execution_mode: asked.execution_mode.filter(|&mode| mode == ExecutionMode::Device),
        })
    }
}

fn all_dense(cases: &[Case]) -> bool {
    cases.iter().all(|case| case.storage != Some(Storage::Csr))
}

fn distinct<'a>(field: &str, names: impl Iterator<Item = &'a String>) -> Result<(), SpecError> {
    let mut seen = HashSet::new();
    for name in names {
        if !seen.insert(name) {
            return Err(SpecError::new(field, format!("{name:?} is listed twice")));
        }
    }
    if seen.is_empty() { Err(SpecError::new(field, "name at least one, or leave the list out")) } else { Ok(()) }
}

fn within<T: PartialOrd + Display>(field: &str, value: T, range: RangeInclusive<T>) -> Result<T, SpecError> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(SpecError::new(field, format!("{value} is not between {} and {}", range.start(), range.end())))
    }
}

fn tolerance(field: &str, value: f64) -> Result<f64, SpecError> {
    if value.is_finite() && value >= 0.0 {
        Ok(value)
    } else {
        Err(SpecError::new(field, format!("{value} is not a finite number of at least 0")))
    }
}
