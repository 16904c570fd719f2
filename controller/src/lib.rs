//! The controller freezes a plan, drives the fleet through it, and turns the evidence into a verdict.

mod audit;
mod campaign;
mod commands;
mod compare;
mod doctor;
mod evidence;
mod exit;
mod fleet;
pub mod formats;
mod freeze;
mod progress;
mod qualify;
mod rehearsal;
pub mod render;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::commands::{ab, attach, hosts, init, pki, report, schema};
use self::exit::{Exit, Inconclusive};

/// Did this change make it slower on any of our machines?
#[derive(Parser)]
#[command(
    name = "controller",
    version,
    after_help = "\
Examples:
  controller ab './old input' './new input'
  controller submit plan.json --fleet fleet.toml

Exit codes:
  0  pass, frozen or detached    1  regression, or a host did not qualify    2  bad input; nothing was run
  3  inconclusive                4  the campaign failed, or its evidence is incomplete"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Write the command's status, exit code, paths and error as JSON; `-` for stdout
    #[arg(long, global = true, value_name = "FILE")]
    json_out: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Compare two command lines, with no plan to write
    #[command(after_help = "\
Examples:
  controller ab 'gzip -1 -c big.txt' 'gzip -6 -c big.txt'
  controller ab --shell sh 'sort words | uniq' 'sort -u words'
  controller ab --fleet fleet.toml --baseline-dir old --current-dir new ./bench ./bench")]
    Ab(Box<ab::Args>),
    /// Freeze a plan and run it
    #[command(after_help = "\
Examples:
  controller submit plan.json
  controller submit plan.json --fleet fleet.toml --hosts gpu=h100 --output-dir run-1 --detach")]
    Submit {
        /// The plan, as `controller init` writes one
        plan: PathBuf,
        #[command(flatten)]
        args: campaign::Args,
    },
    /// Run the formal step matrix on every host, and say which qualify
    #[command(after_help = "\
Examples:
  controller qualify --fleet fleet.toml --device cpu --output-dir known-good
  controller qualify --fleet fleet.toml --device cpu --reference known-good")]
    Qualify(Box<qualify::Args>),
    /// Follow a started campaign to its verdict. Ctrl-C only stops following
    Attach {
        #[command(flatten)]
        args: attach::Args,
        #[command(flatten)]
        follow: campaign::FollowArgs,
    },
    /// Show how far each host of a campaign is
    Status(attach::Args),
    /// Stop a started campaign, and keep what it has recorded
    Cancel(attach::Args),
    /// Render a campaign's evidence
    #[command(after_help = "Example:\n  controller report run-1 --format markdown > comment.md")]
    Report(report::Args),
    /// Hash a campaign's evidence again, and recompute its verdict
    Verify {
        /// The campaign's evidence folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Judge result files that you already have, one file a process
    Compare {
        #[command(flatten)]
        args: compare::Args,
        /// What an inconclusive verdict does to the exit code
        #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
        inconclusive: Inconclusive,
    },
    /// Write a plan to start from
    #[command(after_help = "Example:\n  controller init --baseline-dir old --current-dir new -- '{stage}/app' --bench")]
    Init(init::Args),
    /// Print the JSON Schema of a file that you write
    #[command(after_help = "Example:\n  controller schema > plan.schema.json")]
    Schema {
        #[arg(value_enum, default_value = "plan")]
        file: schema::File,
    },
    /// List each host's hardware, version, certificate and queue
    Hosts(fleet::Args),
    /// Check how fit each host is for measuring, and say how to fix what is wrong. Changes nothing
    #[command(after_help = "Examples:\n  controller doctor\n  controller doctor --fleet fleet.toml --affinity 2")]
    Doctor(doctor::Args),
    /// Make the certificates that controllers and agents know each other by
    #[command(subcommand, after_help = "Example:\n  controller pki init pki\n  controller pki issue pki --host gpu-01")]
    Pki(pki::Command),
    #[command(flatten)]
    Manual(quartet_manual::Command),
}

pub fn main() -> ExitCode {
    let Cli { command, json_out } = Cli::parse();
    let (Ok(exit) | Err(exit)) = block_on(run(command));
    exit.deliver(json_out.as_deref()).into()
}

fn block_on(command: impl Future<Output = exit::Result>) -> exit::Result {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let exit = runtime.block_on(command);
    runtime.shutdown_background();
    exit
}

async fn run(command: Command) -> exit::Result {
    match command {
        Command::Ab(args) => ab::run(&args).await,
        Command::Submit { plan, args } => campaign::submit(&freeze::Source::read(&plan)?, &args).await,
        Command::Qualify(args) => qualify::run(&args).await,
        Command::Attach { args, follow } => attach::attach(&args, &follow).await,
        Command::Status(args) => attach::status(&args).await,
        Command::Cancel(args) => attach::cancel(&args).await,
        Command::Report(args) => report::report(&args),
        Command::Verify { folder } => report::verify(&folder),
        Command::Compare { args, inconclusive } => {
            let (report, shown) = compare::run(&args)?;
            Ok(Exit::of(&report, inconclusive, shown))
        }
        Command::Init(args) => init::run(&args),
        Command::Schema { file } => Ok(schema::run(file)),
        Command::Hosts(args) => hosts::run(&args).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Pki(command) => pki::run(&command),
        Command::Manual(command) => Ok(command.run::<Cli>().map(|()| Exit::ok(""))?),
    }
}
