//! The `solvers` program: the built-in workloads and the harness that times them.

pub mod blas;
mod cg;
mod cuda;
pub mod environment;
pub mod failure;
mod memory;
pub mod output;
mod step;
pub mod turns;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::failure::Failure;
pub use crate::memory::Allocator;

/// Quartet's built-in workloads.
#[derive(Parser)]
#[command(name = "solvers", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Time conjugate-gradient solvers on generated systems or on a matrix file
    Cg(cg::commands::Run),
    /// Show the median and spread of each row of CG artifacts
    Summary(cg::commands::Summary),
    /// Run a CG artifact's benchmark again, on the same inputs and schedule
    Replay(cg::commands::Replay),
    /// Time single calls of one CG candidate on one case, as a diagnostic
    Profile(cg::commands::Profile),
    #[command(flatten)]
    Manual(quartet_manual::Command),
    /// Time one step of a linear subsystem, over a matrix of shapes and precisions
    Step(Box<step::Arguments>),
}

pub fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|failure| {
        let _ = writeln!(std::io::stderr(), "error: {failure}");
        failure.exit_code()
    })
}

fn run(command: Command) -> Result<ExitCode, Failure> {
    memory::fail_on_unhandled_refusal()?;
    match command {
        Command::Cg(run) => run.execute()?,
        Command::Summary(summary) => summary.execute()?,
        Command::Replay(replay) => replay.execute()?,
        Command::Profile(profile) => profile.execute()?,
        Command::Manual(command) => command.run::<Cli>().map_err(Failure::bad_input)?,
        Command::Step(arguments) => step::run(&arguments)?,
    }
    Ok(ExitCode::SUCCESS)
}
