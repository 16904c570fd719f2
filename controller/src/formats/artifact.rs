//! Quartet's own format, schema 1.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use quartet_campaign::samples::{Measurement, Reading, RowId, Skipped, Work};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Flag, FormatError, Harness, Output, RESULT_FILE, parse};

pub(super) struct Artifact;

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Artifact")]
pub struct File {
    schema_version: u64,
    cases: Vec<Case>,
    schedule: Option<Value>,
    spec: Option<Value>,
    environment: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
struct Case {
    case: Value,
    results: Vec<Candidate>,
    #[serde(default)]
    sampling: Sampling,
    schedule: Option<Value>,
    input_sha256: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct Sampling {
    repetitions: Option<NonZeroU64>,
}

#[derive(Deserialize, JsonSchema)]
struct Candidate {
    name: String,
    status: Option<String>,
    reason: Option<String>,
    round_elapsed_ns: Option<Vec<f64>>,
    iterations: Option<u64>,
    matvecs: Option<u64>,
    restarts: Option<u64>,
    work: Option<BTreeMap<String, Value>>,
    solver_status: Option<String>,
    true_residual_norm: Option<f64>,
    residual_threshold: Option<f64>,
}

impl Harness for Artifact {
    fn flags(&self) -> &'static [Flag] {
        &[]
    }

    fn read(&self, output: &Output) -> Result<Reading, FormatError> {
        let file: File = parse(&output.text(RESULT_FILE, "a worker writes its artifact to the path `{output}`")?)?;
        if file.schema_version != 1 {
            return Err(FormatError::Malformed(format!("schema_version is {}, and must be 1", file.schema_version)));
        }
        let mut reading = Reading { spec: file.spec, environment: file.environment, ..Reading::default() };
        for (index, case) in file.cases.into_iter().enumerate() {
            let unnamed = || FormatError::Malformed(format!("cases[{index}].case needs a `name` that is a string"));
            let name = case.case["name"].as_str().ok_or_else(unnamed)?;
            if case.results.is_empty() {
                return Err(FormatError::Row(RowId::only(name), "has no results".into()));
            }
            let took_turns = [&file.schedule, &case.schedule].into_iter().flatten().any(|schedule| schedule == "turns");
            let repetitions = case.sampling.repetitions.map_or(1.0, |count| count.get() as f64);
            for candidate in case.results {
                let id = RowId::new(name, &candidate.name);
                if candidate.status.as_deref() == Some("ineligible") {
                    reading
                        .skipped
                        .push(Skipped { id, reason: candidate.reason.unwrap_or_else(|| "ineligible".into()) });
                    continue;
                }
                candidate.check(took_turns).map_err(|problem| FormatError::Row(id.clone(), problem))?;
                let Candidate { round_elapsed_ns, iterations, matvecs, restarts, work, .. } = candidate;
                let samples = round_elapsed_ns.into_iter().flatten().map(|elapsed| elapsed / repetitions).collect();
                let input_sha256 = case.input_sha256.clone();
                reading.measurements.push(Measurement {
                    case: case.case.clone(),
                    work: Work { input_sha256, iterations, matvecs, restarts, other: work.unwrap_or_default() },
                    ..Measurement::nanoseconds(id, samples)
                });
            }
        }
        Ok(reading)
    }
}

impl Candidate {
    /// The time of a wrong answer is not a sample.
    fn check(&self, took_turns: bool) -> Result<(), String> {
        const SUMMATION_MARGIN: f64 = 1.0 + 64.0 * f64::EPSILON;
        if let Some(status) = self.status.as_ref().filter(|&status| status != "measured") {
            let reason = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            return Err(format!("has status `{status}`, not `measured`{reason}"));
        }
        if let Some(status) = self.solver_status.as_ref().filter(|&status| status != "converged") {
            return Err(format!("did not converge: its solver_status is `{status}`"));
        }
        match (self.true_residual_norm, self.residual_threshold) {
            (Some(norm), Some(threshold)) if (0.0..=threshold * SUMMATION_MARGIN).contains(&norm) => {}
            (Some(norm), Some(threshold)) => {
                return Err(format!("fails the residual gate: {norm:e} is not within {threshold:e}"));
            }
            (None, None) => {}
            _ => return Err("reports only one of true_residual_norm and residual_threshold".into()),
        }
        if !took_turns && self.round_elapsed_ns.as_ref().is_none_or(Vec::is_empty) {
            return Err("has no round_elapsed_ns".into());
        }
        Ok(())
    }
}
