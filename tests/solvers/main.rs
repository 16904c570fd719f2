//! `solvers cg`, `summary`, `replay` and `profile`, through the real binary.

mod artifacts;
mod matrices;
mod policy;
#[path = "../support/mod.rs"]
mod support;
mod turns;

use std::process::ExitCode;

use libtest_mimic::Arguments;
use serde_json::Value;
use support::{Ran, Running, SOLVERS, Site};

const BRIEF: &str = "--warmups 0 --rounds 1 --repetitions 1";

fn main() -> ExitCode {
    let suites = [artifacts::trials, matrices::trials, policy::trials, turns::trials];
    libtest_mimic::run(&Arguments::from_args(), suites.iter().flat_map(|trials| trials()).collect()).exit_code()
}

impl Site {
    fn solvers(&self, arguments: &str) -> Ran {
        self.solvers_with(arguments, &[])
    }

    fn solvers_with(&self, arguments: &str, environment: &[(&str, &str)]) -> Ran {
        Running::of(self.command(SOLVERS).args(arguments.split_whitespace()).envs(environment.iter().copied())).finish()
    }

    /// The artifact of a brief run that succeeds. It is also left in `run.json`.
    #[track_caller]
    fn cg(&self, flags: &str) -> Value {
        self.solvers(&format!("cg {flags} {BRIEF} --output run.json")).expect(0);
        self.json("run.json")
    }
}

fn results(artifact: &Value) -> Vec<&Value> {
    artifact["cases"].as_array().unwrap().iter().flat_map(|case| case["results"].as_array().unwrap()).collect()
}

/// Iterations, matvecs and restarts.
fn work(result: &Value) -> [u64; 3] {
    ["iterations", "matvecs", "restarts"].map(|count| result[count].as_u64().unwrap())
}

#[track_caller]
fn assert_all_measured(artifact: &Value) {
    for result in results(artifact) {
        assert!(result["status"] == "measured" && result["solver_status"] == "converged", "{result}");
        assert!(result["true_residual_norm"].as_f64().unwrap() <= result["residual_threshold"].as_f64().unwrap());
    }
}
