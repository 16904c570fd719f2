//! The `solvers` program: the built-in workloads and the harness that times them.

pub mod blas;
pub mod environment;
pub mod failure;
pub mod output;
pub mod turns;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::failure::Failure;

/// Quartet's built-in workloads.
#[derive(Parser)]
#[command(name = "solvers", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print what an artifact would record about this process.
    Environment,
}

pub fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|failure| {
        eprintln!("error: {failure}");
        failure.exit_code()
    })
}

fn run(command: Command) -> Result<ExitCode, Failure> {
    match command {
        Command::Environment => output::write_json("-".as_ref(), &environment::Environment::capture(1)?)?,
    }
    Ok(ExitCode::SUCCESS)
}
