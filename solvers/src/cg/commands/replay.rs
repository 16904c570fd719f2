use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use quartet_campaign::workload::cg::{Request, Spec};
use serde::Deserialize;

use crate::cg::artifact::{Artifact, CaseRecord, Schedule};
use crate::cg::benchmark::Benchmark;
use crate::failure::Failure;

#[derive(Args)]
pub struct Replay {
    /// An artifact of `solvers cg`
    artifact: PathBuf,
    /// Write the new artifact to this file, or to stdout for -
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where the run's matrix file is now
    #[arg(long, value_name = "FILE")]
    matrix: Option<String>,
    /// Where the run's right-hand side is now
    #[arg(long, value_name = "FILE")]
    rhs: Option<String>,
}

impl Replay {
    pub fn execute(self) -> Result<(), Failure> {
        let saved = Artifact::read(&self.artifact).map_err(Failure::BadInput)?;
        let spec = self.spec(&saved).with_context(|| format!("cannot replay {:?}", self.artifact));
        let benchmark = Benchmark::new(spec.map_err(Failure::BadInput)?)?;
        let mut cases = Vec::new();
        for (case, before) in benchmark.spec.cases.iter().zip(&saved.cases) {
            let system = benchmark.load(case)?;
            if system.sha256() != before.input_sha256 {
                return Err(anyhow!("{}: the inputs differ from those that were measured", case.name).into());
            }
            cases.push(benchmark.measure(case, &system, None)?);
        }
        let replayed = benchmark.into_artifact(cases);
        super::deliver(&replayed, self.output.as_deref())?;
        Ok(saved.cases.iter().zip(&replayed.cases).try_for_each(|(before, now)| same_schedule(before, now))?)
    }

    fn spec(&self, saved: &Artifact) -> Result<Spec> {
        let canonical = |path: &Path| path.canonicalize().ok();
        ensure!(
            self.output.as_deref().and_then(canonical).is_none_or(|output| Some(output) != canonical(&self.artifact)),
            "--output would overwrite it; name another file"
        );
        let mut request = Request::deserialize(&saved.spec)?;
        request.matrix = self.matrix.clone().or(saved.files.matrix.clone());
        request.rhs = self.rhs.clone().or(saved.files.rhs.clone());
        let spec = request.resolve()?;
        let listed = saved.cases.iter().map(|record| &record.case.name);
        ensure!(listed.eq(spec.cases.iter().map(|case| &case.name)), "its cases are not those of its spec");
        let scheduled = saved.cases.iter().all(|case| case.schedule == Schedule::Williams);
        ensure!(scheduled, "it took turns with another process, so it has no schedule of its own");
        Ok(spec)
    }
}

fn same_schedule(before: &CaseRecord, now: &CaseRecord) -> Result<()> {
    ensure!(
        (before.sampling, &before.round_orders) == (now.sampling, &now.round_orders),
        "{}: the schedule differs from the saved one; is a candidate eligible on only one of the two hosts?",
        now.case.name
    );
    Ok(())
}
