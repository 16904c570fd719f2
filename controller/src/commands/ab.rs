//! `ab`: a verdict on two command lines, through an ordinary plan that it writes.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use quartet_campaign::machine::placement;
use quartet_campaign::plan::{Metric, Sampling};
use quartet_campaign::samples::Format;
use serde_json::{Value, json};

use crate::campaign;
use crate::exit::{self, OrFailed};
use crate::fleet::Fleet;
use crate::freeze::Source;
use crate::rehearsal::Rehearsal;

/// Enough launches in a block for its median to be steady, and few enough for the first look to come soon.
const BLOCK: Duration = Duration::from_millis(100);
const MAX_ROUNDS: u32 = 100;
/// A launch this long needs no warm-up, and is worth an extra look after four pairs.
const COSTLY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The baseline's command line
    old: String,
    /// The command line to judge
    new: String,
    /// Run the command lines with this shell, such as `sh`. Without one they are only split into words
    #[arg(long, value_name = "SHELL")]
    shell: Option<String>,
    /// An untimed command line to run before each launch
    #[arg(long, value_name = "COMMAND")]
    prepare: Option<String>,
    /// Where samples come from: wall, artifact, google-benchmark, criterion, go, pytest-benchmark, pyperf, jmh, nvbench
    #[arg(long, default_value = "wall")]
    format: Format,
    /// What a `wall` verdict is about
    #[arg(long, value_enum)]
    metric: Option<Metric>,
    /// Untimed launches before each block [default: 1, or 0 for a slow command]
    #[arg(long, visible_alias = "warmup", value_name = "N")]
    warmups: Option<u32>,
    /// Timed launches in each block [default: as many as take about 0.1 s]
    #[arg(long, value_name = "N")]
    rounds: Option<u32>,
    /// The longest that one launch may take [default: 600]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<f64>,
    /// The slowdown that counts as a regression, as 5% or 0.05 [default: 5%]
    #[arg(long, value_parser = quartet_campaign::statistics::Rule::parse_budget)]
    budget: Option<f64>,
    /// The two sides are the same: measure how small a change this host can detect
    #[arg(long)]
    calibrate: bool,
    /// Send this folder, and run the old command in it. Needed with `--fleet`
    #[arg(long, value_name = "DIR", requires = "current_dir")]
    baseline_dir: Option<String>,
    /// Send this folder, and run the new command in it
    #[arg(long, value_name = "DIR", requires = "baseline_dir")]
    current_dir: Option<String>,
    /// Leave these files out of both folders, besides .git, .env and quartet-results
    #[arg(long, value_name = "GLOB", requires = "baseline_dir")]
    exclude: Vec<String>,
    #[command(flatten)]
    placement: placement::Request,
    #[command(flatten)]
    campaign: campaign::Args,
}

pub async fn run(args: &Args) -> exit::Result {
    let mut plan = args.plan()?;
    let fleet = Fleet::load(args.campaign.fleet.fleet.as_deref())?;
    let frozen_earlier = args.campaign.output_dir.as_deref().map(campaign::pristine).transpose()?.flatten();
    let (sampling, early_look) = match frozen_earlier {
        Some(earlier) => {
            let earlier = quartet_campaign::plan::Plan::parse(&earlier.source()?)?;
            (earlier.configurations.first().and_then(|it| it.sampling).unwrap_or_default(), earlier.early_look)
        }
        None => size(pilot(&plan, &fleet, &args.campaign).await?),
    };
    plan["early_look"] = json!(early_look);
    if args.format == Format::Wall {
        let (warmups, rounds) = (args.warmups.unwrap_or(sampling.warmups), args.rounds.unwrap_or(sampling.rounds));
        plan["configurations"][0]["sampling"] = json!(Sampling { warmups, rounds });
    }
    campaign::submit_to(fleet, &Source::written(&plan)?, &args.campaign).await
}

impl Args {
    /// The plan, with blocks of one launch.
    fn plan(&self) -> Result<Value> {
        let is_local = self.campaign.fleet.fleet.is_none();
        let is_staged = self.baseline_dir.is_some();
        ensure!(
            is_local || is_staged,
            "`--fleet` needs `--baseline-dir` and `--current-dir`; your working folder is never sent"
        );
        ensure!(!is_local || !self.campaign.detach, "cannot detach from a local run; only `agent serve` outlives it");
        let (old, new) = (self.words(&self.old)?, self.words(&self.new)?);
        ensure!(
            old != new || is_staged || self.calibrate,
            "the two commands are the same; add `--calibrate` to measure this host's noise"
        );
        let is_wall = self.format == Format::Wall;
        ensure!(
            is_wall || self.warmups.or(self.rounds).is_none(),
            "`--warmups` and `--rounds` go with `--format wall`"
        );
        let mut configuration = json!({
            "name": "ab",
            "command": { "baseline": old, "current": new },
            "prepare": self.prepare.as_deref().map(|line| self.words(line)).transpose()?,
            "format": self.format,
            "metric": self.metric,
            "sampling": is_wall.then_some(Sampling { warmups: 0, rounds: 1 }),
            "cwd": if is_staged { "{stage}" } else { "." },
            "inherit_env": is_local.then_some("all"),
        });
        if let (Value::Object(keys), Value::Object(placement)) = (&mut configuration, json!(self.placement)) {
            keys.extend(placement);
            keys.retain(|_, value| !value.is_null());
        }
        let exclude =
            [[".git", ".env", ".env.*", "quartet-results"].map(String::from).to_vec(), self.exclude.clone()].concat();
        let stage = |root| json!({ "package_root": root, "exclude": exclude, "copy_links": true });
        Ok(json!({
            "schema_version": 1,
            "mode": if self.calibrate { "calibration" } else { "comparison" },
            "schedule": "sequential",
            "budget": self.budget,
            "worker_timeout_seconds": self.timeout,
            "stages": if is_staged { json!({ "baseline": stage(&self.baseline_dir), "current": stage(&self.current_dir) }) } else { json!({}) },
            "configurations": [configuration],
        }))
    }

    fn words(&self, line: &str) -> Result<Vec<String>> {
        if let Some(shell) = &self.shell {
            return Ok([self.split(shell)?, vec!["-c".into(), line.into()]].concat());
        }
        self.split(line)
    }

    fn split(&self, line: &str) -> Result<Vec<String>> {
        if let Some(operator) = unquoted_operator(line) {
            bail!("`{operator}` in {line:?} means something only to a shell; add `--shell sh`, or quote it");
        }
        let words = shlex::split(line).with_context(|| format!("{line:?} has a quote that is not closed"))?;
        ensure!(!line.starts_with("~/") && !line.contains(" ~/"), "only a shell expands `~`; write the whole path");
        let program = words.first().context("a command line is empty")?;
        ensure!(
            !program.contains('=') || program.starts_with(['.', '/']),
            "only a shell sets a variable this way; write `env {line}`"
        );
        Ok(words)
    }
}

fn unquoted_operator(line: &str) -> Option<char> {
    let (mut letters, mut quote) = (line.chars(), None);
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (None | Some('"'), '\\') => _ = letters.next(),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '|' | '>' | '<' | '&' | ';' | '`' | '$' | '*' | '?') => return Some(letter),
            _ if quote == Some(letter) => quote = None,
            _ => {}
        }
    }
    None
}

fn size(launch: Duration) -> (Sampling, bool) {
    let rounds = (BLOCK.div_duration_f64(launch).ceil() as u32).clamp(1, MAX_ROUNDS);
    (Sampling { warmups: (launch < COSTLY).into(), rounds }, launch >= COSTLY)
}

/// Runs the plan's preflight alone, into a folder that is thrown away, and gives the length of a launch.
async fn pilot(plan: &Value, fleet: &Fleet, args: &campaign::Args) -> exit::Result<Duration> {
    // A host that fails alone fails again in the campaign, where the report shows it beside the others.
    let rehearsal = Rehearsal::run(plan, |slot| slot.pair.is_none(), fleet, args).await?;
    Ok(rehearsal.evidence.preflight_time().or_failed()? / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unquoted_operator_needs_a_shell() {
        assert_eq!(unquoted_operator("sort a | uniq"), Some('|'));
        assert_eq!(unquoted_operator(r#"grep 'a|b' "c > \" d" e\;"#), None);
    }
}
