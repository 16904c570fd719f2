use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use quartet_campaign::digest::Digest;
use quartet_campaign::workload::cg::{Device, Request};
use serde::Serialize;
use serde_json::{Value, json};

use super::summary::timing;
use crate::cg::artifact::SCHEMA_VERSION;
use crate::cg::benchmark::{Benchmark, described};
use crate::cg::cuda::Resident;
use crate::cg::flags::Flags;
use crate::cg::native::{Prepared, Workspace};
use crate::cuda::Profiler;
use crate::failure::Failure;
use crate::{environment, output};

#[derive(Args)]
pub struct Profile {
    /// What to time
    #[arg(long, value_enum, default_value_t = Probe::Solve)]
    probe: Probe,
    /// Write the samples to this file, or to stdout for -
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Have Nsight Systems record only the timed calls, each as an NVTX range
    #[arg(long)]
    cuda_profiler: bool,
    /// Hold this program, before and after, to the digests under `files` in a stage's JSON declaration
    #[arg(long, value_name = "FILE")]
    stage_identity: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Probe {
    /// One call, with the boundaries of its scope
    Solve,
    /// Making and freeing a native solver's vectors
    Workspace,
    /// Making and freeing a native solver's copy of the matrix and its preconditioner
    Prepare,
}

impl Profile {
    pub fn execute(self) -> Result<(), Failure> {
        let mut request = Request::from(self.flags);
        let ours = if request.device() == Device::Cuda { "cuda-native" } else { "native" };
        request.implementations.get_or_insert_with(|| vec![ours.into()]);
        let spec = request.resolve().map_err(Failure::bad_input)?;
        if self.cuda_profiler && spec.device.is_none() {
            return Err(Failure::BadInput(anyhow!("--cuda-profiler needs --device cuda")));
        }
        let [(_, name)] = &spec.rows()[..] else {
            return Err(Failure::BadInput(anyhow!("name exactly one --case and one --implementation to profile")));
        };
        let identify = || self.stage_identity.as_deref().map(declared_stage).transpose();
        let stage = identify().map_err(Failure::BadInput)?;
        let benchmark = Benchmark::new(spec)?;
        let (case, sampling) = (&benchmark.spec.cases[0], benchmark.spec.sampling);
        let system = benchmark.load(case)?;
        let mut entrant = benchmark.admit(&system)?.remove(0);
        let before = entrant.record.check;
        entrant.time(0)?;

        let (problem, candidate) = (benchmark.problem(&system), name.parse().map_err(anyhow::Error::msg)?);
        let mut call: Box<dyn FnMut() -> Result<Duration>> = if self.probe == Probe::Solve {
            Box::new(|| entrant.time(1))
        } else if let Some(resident) = Resident::new(candidate, problem)? {
            Box::new(move || {
                let start = Instant::now();
                match self.probe {
                    Probe::Workspace => resident.discard(resident.workspace())?,
                    _ => resident.discard(resident.weights())?,
                }
                Ok(start.elapsed())
            })
        } else {
            let options = problem.native(candidate)?;
            let options = options.context("this probe needs a native implementation").map_err(Failure::BadInput)?;
            let prepared = Prepared::new(options);
            Box::new(move || {
                let start = Instant::now();
                match self.probe {
                    Probe::Workspace => drop(black_box(Workspace::new(&prepared))),
                    _ => drop(black_box(Prepared::new(options))),
                }
                Ok(start.elapsed())
            })
        };
        (0..sampling.warmups).try_for_each(|_| call().map(drop))?;
        let calls = 0..sampling.repetitions;
        let samples: Vec<Duration> = match problem.machine.card.as_ref().filter(|_| self.cuda_profiler) {
            Some(card) => {
                Profiler::capture(card, |profiler| calls.map(|_| profiler.range(c"call", &mut call)).collect())
            }
            None => calls.map(|_| call()).collect(),
        }?;
        let samples = Vec::from_iter(samples.iter().map(|elapsed| elapsed.as_nanos() as u64));
        drop(call);
        entrant.gate();
        entrant.time(0)?;
        identify()?;

        if let Some(path) = &self.output {
            let profile = json!({
                "schema_version": SCHEMA_VERSION,
                "metric": "diagnostic_phase_completed_wall",
                "framework_score": false,
                "probe": self.probe,
                "spec": benchmark.spec.reported(),
                "case": described(case, &system),
                "input_sha256": system.sha256(),
                "setup": entrant.record.preparation.map(|preparation| preparation.setup),
                "gates": { "before": before, "after": entrant.record.check },
                "elapsed_ns": samples,
                "stage_identity": stage,
                "environment": benchmark.environment,
            });
            output::write_json(path, &profile)?;
        }
        if self.output.as_deref() != Some(Path::new("-")) {
            let [median, spread] = timing(&samples, 1);
            output::print(&format!("{}, {name}: median {median} µs, p5–p95 {spread} µs (diagnostic)\n", case.name))?;
        }
        Ok(())
    }
}

/// A stage's declaration, if this program is one of its files.
fn declared_stage(path: &Path) -> Result<Value> {
    let read = || anyhow::Ok(serde_json::from_str(&crate::cg::read_text(path)?)?);
    let stage: Value = read().with_context(|| format!("cannot read {path:?}"))?;
    let files: BTreeMap<String, Digest> = serde_json::from_value(stage["files"].clone())
        .with_context(|| format!("{path:?}: `files` must map each path to its SHA-256"))?;
    let own = environment::binary_sha256()?;
    ensure!(
        files.values().any(|&digest| digest == own),
        "{path:?} declares no file with this program's SHA-256, {own}; run the `solvers` of that stage"
    );
    Ok(stage)
}
