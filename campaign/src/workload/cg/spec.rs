//! A benchmark with every default spelled out, and the command line that runs it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Case;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CgSpec")]
pub struct Spec {
    pub comparison: Comparison,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suite: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matrix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rhs: Option<String>,
    pub cases: Vec<Case>,
    pub implementations: Vec<String>,
    pub scope: Scope,
    pub threads: u32,
    pub seed: u64,
    pub sampling: Sampling,
    pub solver: Solver,
    /// Left out for the CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cuda_device: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CgSampling")]
pub struct Sampling {
    pub warmups: u32,
    pub rounds: u32,
    pub repetitions: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Solver {
    pub algorithm: Algorithm,
    pub rtol: f64,
    pub atol: f64,
    /// Null means ten times the number of unknowns, which only the matrix file can tell.
    pub maxiter: Option<u64>,
    pub residual_refresh: u64,
    pub fused: bool,
    pub preconditioner: Preconditioner,
    /// Left out for `host`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_mode: Option<ExecutionMode>,
}

/// Whether the candidates are implementations of one policy, or different ways to solve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "CgComparison")]
pub enum Comparison {
    Implementations,
    SparseSolvers,
}

/// What a timed call includes: the solve (`prepared`), or its allocations and set-up too (`api`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Prepared,
    Api,
    Session,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Standard,
    Explicit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Preconditioner {
    None,
    Jacobi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "CgDevice")]
pub enum Device {
    Cpu,
    Cuda,
}

/// Where a CUDA solver keeps its scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExecutionMode {
    Host,
    Device,
}

impl Spec {
    /// The arguments of `solvers` that run this spec.
    pub fn arguments(&self) -> Vec<String> {
        let names: Vec<&str> = self.cases.iter().map(|case| case.name.as_str()).collect();
        // A file's name may start with a dash, so these values are joined to their flags.
        let inputs = [("matrix", &self.matrix), ("rhs", &self.rhs), ("cases", &Some(names.join(",")))]
            .map(|(flag, value)| value.as_ref().map(|value| format!("--{flag}={value}")));
        ["cg".to_owned()].into_iter().chain(inputs.into_iter().flatten()).chain(self.foreign_arguments()).collect()
    }

    /// The arguments of `PYTHON -m cgbench run` that run this spec.
    pub fn foreign_arguments(&self) -> Vec<String> {
        let Self { sampling, solver, .. } = self;
        let flags = [
            ("--suite", json!(self.suite)),
            ("--implementations", json!(self.implementations.join(","))),
            ("--scope", json!(self.scope)),
            ("--threads", json!(self.threads)),
            ("--seed", json!(self.seed)),
            ("--algorithm", json!(solver.algorithm)),
            ("--rtol", json!(solver.rtol)),
            ("--atol", json!(solver.atol)),
            ("--maxiter", json!(solver.maxiter)),
            ("--residual-refresh", json!(solver.residual_refresh)),
            ("--preconditioner", json!(solver.preconditioner)),
            ("--warmups", json!(sampling.warmups)),
            ("--rounds", json!(sampling.rounds)),
            ("--repetitions", json!(sampling.repetitions)),
            ("--device", json!(self.device)),
            ("--cuda-device", json!(self.cuda_device)),
            ("--cuda-execution-mode", json!(solver.execution_mode)),
        ];
        let mut arguments = Vec::new();
        for (flag, value) in flags {
            match value {
                Value::Null => {}
                Value::String(text) => arguments.extend([flag.to_owned(), text]),
                number => arguments.extend([flag.to_owned(), number.to_string()]),
            }
        }
        arguments.push(if solver.fused { "--fused" } else { "--no-fused" }.to_owned());
        arguments
    }

    /// Every case and candidate that the artifact must hold, in its order.
    pub fn rows(&self) -> Vec<(String, String)> {
        let rows = |case: &Case| self.implementations.iter().map(|name| (case.name.clone(), name.clone())).collect();
        self.cases.iter().flat_map::<Vec<_>, _>(rows).collect()
    }

    /// The same benchmark, narrowed to one of its rows.
    pub fn only(&self, case: &str, candidate: &str) -> Self {
        let mut spec = self.clone();
        spec.cases.retain(|kept| kept.name == case);
        spec.implementations.retain(|kept| kept == candidate);
        spec
    }

    /// The `spec` of the artifact. Files appear by name, since each host keeps them in a folder of its own.
    pub fn reported(&self) -> Value {
        let name = |path: &Option<String>| path.as_deref().map(|path| file_name(path).to_owned());
        json!(Self { matrix: name(&self.matrix), rhs: name(&self.rhs), ..self.clone() })
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
