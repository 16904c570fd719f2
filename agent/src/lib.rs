//! The agent places a process, runs an argv, and returns bytes and facts. It knows no solver, result format or
//! statistic.

mod access;
mod agent;
mod campaign;
mod identify;
mod inspect;
mod journal;
mod machine;
mod runner;
mod serve;
mod service;
mod stamp;
mod stdio;
mod store;
pub mod supervisor;
mod systemd;

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

const DEFAULT_QUOTA: &str = "20GiB";

/// Runs Quartet's benchmarks on this host
#[derive(Parser)]
#[command(name = "agent", version)]
enum Command {
    /// Serve controllers over mutual TLS
    #[command(after_help = "Example:\n  agent serve --listen 0.0.0.0:7411 --state-dir /var/lib/quartet \\\n    \
                            --ca pki/ca.pem --cert pki/gpu-01.pem --key pki/gpu-01.key")]
    Serve(serve::Args),
    /// Serve the one controller that started this process, on stdin and stdout
    Stdio(stdio::Args),
    /// Show this host's topology and capabilities
    Inspect(inspect::Args),
    #[command(flatten)]
    Manual(quartet_manual::Command),
    #[command(hide = true)]
    Supervise,
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Supervise => return supervisor::main(),
        Command::Inspect(args) => inspect::run(&args),
        Command::Manual(command) => command.run::<Command>().map_err(Into::into),
        Command::Serve(args) => block_on(serve::run(args)),
        Command::Stdio(args) => block_on(stdio::run(args)),
    };
    result.map_or_else(
        |error| {
            log(format_args!("error: {error:#}"));
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn block_on(service: impl Future<Output = Result<()>>) -> Result<()> {
    supervisor::prepare().context("cannot set up the delegated cgroup")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(service);
    // A call may still be asleep at the machine's gate.
    runtime.shutdown_background();
    result
}

/// One line on stderr, whatever a controller put in the text.
fn log(event: std::fmt::Arguments) {
    let line = event.to_string().replace(char::is_control, " ");
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Makes a private folder, and gives the path by which workers will see it.
fn real_folder(path: &Path) -> Result<PathBuf> {
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.canonicalize());
    let made =
        made.map_err(anyhow::Error::from).and_then(|real| Ok(real.to_str().context("its name is not UTF-8")?.into()));
    made.with_context(|| format!("cannot use {}; choose another `--state-dir`", path.display()))
}
