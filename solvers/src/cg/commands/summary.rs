use std::path::PathBuf;

use clap::Args;
use quartet_campaign::statistics::describe::quantile;

use crate::cg::artifact::{Artifact, CaseRecord, ResultRecord, Standing};
use crate::failure::Failure;
use crate::output;

const HEADER: [&str; 8] =
    ["case", "candidate", "median µs", "p5–p95 µs", "iterations", "matvecs", "restarts", "format"];
const NUMERIC: std::ops::Range<usize> = 2..7;

#[derive(Args)]
pub struct Summary {
    /// Artifacts of `solvers cg`. Each gets a table of its own
    #[arg(required = true, value_name = "ARTIFACT")]
    artifacts: Vec<PathBuf>,
}

impl Summary {
    pub fn execute(self) -> Result<(), Failure> {
        let artifacts = self.artifacts.iter().map(|path| Artifact::read(path));
        let artifacts: Vec<_> = artifacts.collect::<Result<_, _>>().map_err(Failure::BadInput)?;
        let section = |(path, artifact): (&PathBuf, &Artifact)| {
            let alike = artifact.spec == artifacts[0].spec && artifact.environment == artifacts[0].environment;
            let note = if alike { "" } else { " (its spec or environment differs from the first artifact's)" };
            format!("{}{note}\n{}", path.to_string_lossy().escape_debug(), table(artifact))
        };
        Ok(output::print(&Vec::from_iter(self.artifacts.iter().zip(&artifacts).map(section)).join("\n"))?)
    }
}

/// The time of one solve for each case and candidate. The spread is that of round averages within one process.
pub fn table(artifact: &Artifact) -> String {
    let results = artifact.cases.iter().flat_map(|case| case.results.iter().map(move |result| row(case, result)));
    let rows = Vec::from_iter([HEADER.map(String::from).to_vec()].into_iter().chain(results));
    // A row's last cell may run on, so that a reason does not widen its column.
    let width = |column: usize| {
        rows.iter().filter(|row| column + 1 < row.len()).map(|row| row[column].chars().count()).max().unwrap_or(0)
    };
    let widths = Vec::from_iter((0..HEADER.len()).map(width));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if NUMERIC.contains(&column) { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        format!("{}\n", Vec::from_iter(cells).join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

fn row(case: &CaseRecord, result: &ResultRecord) -> Vec<String> {
    let reason = result.reason.as_deref().unwrap_or_default();
    let rest = match result.status {
        Standing::Ineligible => vec![format!("ineligible: {reason}")],
        Standing::Invalid => vec![format!("invalid: {reason}")],
        Standing::Measured => {
            let [median, spread] = timing(&result.round_elapsed_ns, case.sampling.repetitions);
            let counts = result.check.map(|check| check.outcome);
            let counts = counts.map(|work| [Some(work.iterations), Some(work.matvecs), work.restarts]);
            let counts = counts.unwrap_or_default().map(|count| count.map_or("n/a".into(), |count| count.to_string()));
            let format = result.preparation.as_ref().map(|preparation| preparation.setup.format.clone());
            [median, spread].into_iter().chain(counts).chain([format.unwrap_or_default()]).collect()
        }
    };
    let cells = [case.case.name.clone(), result.name.clone()].into_iter().chain(rest);
    cells.map(|cell| cell.replace(char::is_control, "\u{fffd}")).collect()
}

/// The median and the p5-p95 range of one call, in microseconds.
pub fn timing(elapsed_ns: &[u64], calls: u32) -> [String; 2] {
    if elapsed_ns.is_empty() {
        return ["n/a".into(), "n/a".into()];
    }
    let mut micros = Vec::from_iter(elapsed_ns.iter().map(|&elapsed| elapsed as f64 / 1e3 / f64::from(calls)));
    let [low, median, high] = [0.05, 0.5, 0.95].map(|probability| quantile(&mut micros, probability));
    [format!("{median:.2}"), format!("{low:.2}–{high:.2}")]
}
