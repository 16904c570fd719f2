use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use quartet_campaign::workload::cg::Request;

use crate::cg::benchmark::Benchmark;
use crate::cg::flags::Flags;
use crate::failure::Failure;
use crate::turns::Turns;

#[derive(Args)]
pub struct Run {
    /// Write the artifact to this file, or to stdout for -
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

impl Run {
    pub fn execute(self) -> Result<(), Failure> {
        let spec = Request::from(self.flags).resolve().map_err(Failure::bad_input)?;
        let mut turns = Turns::from_environment().map_err(Failure::BadInput)?;
        if turns.is_some() && spec.rows().len() != 1 {
            return Err(Failure::BadInput(anyhow!("taking turns needs exactly one case and one implementation")));
        }
        let benchmark = Benchmark::new(spec)?;
        let cases =
            benchmark.spec.cases.iter().map(|case| benchmark.measure(case, &benchmark.load(case)?, turns.take()));
        let cases = cases.collect::<Result<_, _>>()?;
        super::deliver(&benchmark.into_artifact(cases), self.output.as_deref())
    }
}
