//! The flags that describe a benchmark. They fill the same request as a plan's `spec`.

use clap::Args;
use quartet_campaign::workload::cg::{
    Algorithm, Case, Device, ExecutionMode, Preconditioner, Request, SUITES, SamplingRequest, Scope, SolverRequest,
};
use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Flags {
    #[arg(long, value_name = "NAME", help_heading = "Inputs", help = suite_help())]
    suite: Option<String>,
    /// Some of the suite's cases or, without a suite, any of dense-N, poisson-G, poisson-3d-G, scaled-poisson-2d-G
    /// and scaled-poisson-3d-G
    #[arg(long, visible_alias = "case", value_name = "NAMES", value_delimiter = ',', help_heading = "Inputs")]
    cases: Option<Vec<String>>,
    /// Solve this Matrix Market file (.mtx or .mtx.gz) in place of a suite
    #[arg(long, value_name = "FILE", help_heading = "Inputs")]
    matrix: Option<String>,
    /// The right-hand side for --matrix [default: A·1]
    #[arg(long, value_name = "FILE", help_heading = "Inputs")]
    rhs: Option<String>,
    /// Seeds the generated cases [default: 20261015]
    #[arg(long, value_name = "N", help_heading = "Inputs")]
    seed: Option<u64>,

    /// Any of native, native-blas, faer-out, sprs-out, native-cg, native-pcg, faer-cg, faer-pcg, faer-lu-total,
    /// faer-lu-reuse, faer-cholesky-total and faer-cholesky-reuse; on a GPU, cuda-native and cuda-cublas [default: by
    /// suite]
    #[arg(
        long,
        visible_alias = "implementation",
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Solver"
    )]
    implementations: Option<Vec<String>>,
    /// standard or explicit [default: standard]
    #[arg(long, value_name = "NAME", value_parser = word::<Algorithm>, help_heading = "Solver")]
    algorithm: Option<Algorithm>,
    /// none or jacobi [default: none, or jacobi for --matrix]
    #[arg(long, value_name = "NAME", value_parser = word::<Preconditioner>, help_heading = "Solver")]
    preconditioner: Option<Preconditioner>,
    /// A solve ends when ‖b − Ax‖ ≤ max(atol, rtol·‖b‖) [default: 1e-8]
    #[arg(long, value_name = "X", help_heading = "Solver")]
    rtol: Option<f64>,
    /// See --rtol [default: 1e-12]
    #[arg(long, value_name = "X", help_heading = "Solver")]
    atol: Option<f64>,
    /// The limit on iterations [default: 2000, or 10 a row for --matrix]
    #[arg(long, value_name = "N", help_heading = "Solver")]
    maxiter: Option<u64>,
    /// Restart from the true residual every N updates; 0 for never [default: 50, or 0 for --matrix]
    #[arg(long, value_name = "N", help_heading = "Solver")]
    residual_refresh: Option<u64>,
    /// Let native vector operations share their passes over memory [default]
    #[arg(long, overrides_with = "no_fused", help_heading = "Solver")]
    fused: bool,
    /// Give each native vector operation a pass of its own
    #[arg(long, help_heading = "Solver")]
    no_fused: bool,
    /// The most threads that a solve may use [default: 1]
    #[arg(long, value_name = "N", help_heading = "Solver")]
    threads: Option<u32>,
    /// cpu or cuda [default: cuda for a CUDA suite, otherwise cpu]
    #[arg(long, value_name = "NAME", value_parser = word::<Device>, help_heading = "Solver")]
    device: Option<Device>,
    /// The GPU, counted in PCI order among those that are visible [default: 0]
    #[arg(long, visible_alias = "device-ids", value_name = "ID", help_heading = "Solver")]
    cuda_device: Option<u32>,
    /// Who keeps the scalars and decides when to stop: host or device [default: host]
    #[arg(long, value_name = "NAME", value_parser = word::<ExecutionMode>, help_heading = "Solver")]
    cuda_execution_mode: Option<ExecutionMode>,

    /// prepared times the solve; api times its allocations and set-up too; on a GPU, session reuses only
    /// the workspace [default: prepared]
    #[arg(long, value_name = "NAME", value_parser = word::<Scope>, help_heading = "Timing")]
    scope: Option<Scope>,
    /// Untimed solves before the first round [default: 3]
    #[arg(long, value_name = "N", help_heading = "Timing")]
    warmups: Option<u32>,
    /// Samples for each candidate, rounded up to whole Williams cycles [default: 30]
    #[arg(long, value_name = "N", help_heading = "Timing")]
    rounds: Option<u32>,
    /// Solves in each sample [default: 3]
    #[arg(long, value_name = "N", help_heading = "Timing")]
    repetitions: Option<u32>,
}

impl From<Flags> for Request {
    fn from(flags: Flags) -> Self {
        let Flags { algorithm, preconditioner, rtol, atol, maxiter, residual_refresh, .. } = flags;
        let Flags { suite, matrix, rhs, seed, implementations, scope, threads, device, .. } = flags;
        Self {
            suite,
            matrix,
            rhs,
            cases: flags.cases.map(|names| names.into_iter().map(Case::label).collect()),
            implementations,
            scope,
            threads,
            seed,
            device,
            cuda_device: flags.cuda_device,
            sampling: Some(SamplingRequest {
                warmups: flags.warmups,
                rounds: flags.rounds,
                repetitions: flags.repetitions,
            }),
            solver: Some(SolverRequest {
                algorithm,
                rtol,
                atol,
                maxiter,
                residual_refresh,
                fused: (flags.fused || flags.no_fused).then_some(flags.fused),
                preconditioner,
                execution_mode: flags.cuda_execution_mode,
            }),
            ..Self::default()
        }
    }
}

fn suite_help() -> String {
    format!("One of {} [default: {}]", SUITES.map(|(name, _)| name).join(", "), SUITES[0].0)
}

/// Reads a choice as a plan spells it.
fn word<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    T::deserialize(StrDeserializer::new(text))
}
