//! `solvers step` and qualification, through the real binaries.

mod matrix;
mod ownership;
mod packs;
mod providers;
mod qualification;
#[path = "../support/mod.rs"]
mod support;

use std::process::{Command, ExitCode};

use libtest_mimic::Arguments;
use serde_json::Value;
use support::{Ran, Running, SOLVERS, Site};

/// Flags that make a row last a moment.
const BRIEF: &str = "--max-steps 100 --repeats 3";

fn main() -> ExitCode {
    let suites = [matrix::trials, ownership::trials, packs::trials, providers::trials, qualification::trials];
    libtest_mimic::run(&Arguments::from_args(), suites.iter().flat_map(|trials| trials()).collect()).exit_code()
}

impl Site {
    /// Runs `solvers step`, with the artifact in `matrix.json`.
    fn step(&self, flags: &str, environment: &[(&str, &str)]) -> Ran {
        let mut command = self.command(SOLVERS);
        command.args(["step", "--output", "matrix.json"]).args(flags.split_whitespace());
        Running::of(command.envs(environment.iter().copied())).finish()
    }

    /// Builds the library of `openblas.c`, and gives its path.
    fn stand_in(&self) -> String {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/step/openblas.c");
        let built = Command::new("cc").args(["-shared", "-fPIC", source, "-o", &self.at("openblas.so")]).status();
        assert!(built.unwrap().success());
        self.at("openblas.so")
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// Each case's one result.
fn results(artifact: &Value) -> impl Iterator<Item = &Value> {
    list(&artifact["cases"]).iter().map(|case| &case["results"][0])
}
