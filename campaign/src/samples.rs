//! What a worker measured, whatever format it wrote.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::spelling::spelled_as_in_json;

/// Where a configuration's samples come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// The wall time of the whole process: one launch is one round.
    #[default]
    Wall,
    /// Quartet's own JSON, which the worker writes to `{output}`.
    Artifact,
    /// A Google Benchmark program.
    GoogleBenchmark,
    /// A criterion bench binary.
    Criterion,
    /// A test binary from `go test -c`.
    Go,
    /// A pytest run with the pytest-benchmark plugin.
    PytestBenchmark,
    /// A pyperf script.
    Pyperf,
    /// A JMH jar.
    Jmh,
    /// An nvbench program.
    Nvbench,
}

spelled_as_in_json!(Format);

/// Names a row within one host's configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowId {
    pub case: String,
    pub candidate: String,
}

impl RowId {
    /// The candidate's name in formats that time one thing a case.
    pub const ONLY_CANDIDATE: &str = "main";

    pub fn new(case: impl Into<String>, candidate: impl Into<String>) -> Self {
        Self { case: case.into(), candidate: candidate.into() }
    }

    /// The row of a case that has no rival candidates.
    pub fn only(case: impl Into<String>) -> Self {
        Self::new(case, Self::ONLY_CANDIDATE)
    }
}

impl fmt::Display for RowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.candidate.as_str() {
            Self::ONLY_CANDIDATE => f.write_str(&self.case),
            candidate => write!(f, "{}/{candidate}", self.case),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    Nanoseconds,
    Bytes,
    OperationsPerSecond,
    Count,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    #[default]
    LowerIsBetter,
    HigherIsBetter,
}

impl Direction {
    /// The current cost over the baseline's, so that above 1 is always worse.
    pub fn cost_ratio(self, baseline: f64, current: f64) -> f64 {
        match self {
            Self::LowerIsBetter => current / baseline,
            Self::HigherIsBetter => baseline / current,
        }
    }
}

/// What a row computed. Times are comparable only while this stays equal. `None` is unknown, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub input_sha256: Option<String>,
    pub iterations: Option<u64>,
    pub matvecs: Option<u64>,
    pub restarts: Option<u64>,
    /// Any other counts that the worker declares.
    #[serde(rename = "work", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other: BTreeMap<String, Value>,
}

/// One process's samples for one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub id: RowId,
    /// The artifact's case object, which has at least a `name`.
    pub case: Value,
    pub unit: Unit,
    pub direction: Direction,
    pub samples: Vec<f64>,
    pub work: Work,
}

impl Measurement {
    /// Samples with no declared work. Only a rate is better when higher.
    pub fn new(id: RowId, unit: Unit, samples: Vec<f64>) -> Self {
        let direction = match unit {
            Unit::OperationsPerSecond => Direction::HigherIsBetter,
            Unit::Nanoseconds | Unit::Bytes | Unit::Count => Direction::LowerIsBetter,
        };
        Self { case: json!({ "name": id.case }), id, unit, direction, samples, work: Work::default() }
    }

    pub fn nanoseconds(id: RowId, samples: Vec<f64>) -> Self {
        Self::new(id, Unit::Nanoseconds, samples)
    }

    pub fn bytes(id: RowId, samples: Vec<f64>) -> Self {
        Self::new(id, Unit::Bytes, samples)
    }

    /// The first sample that is not positive, or so extreme that a ratio with it could overflow.
    pub fn unusable_sample(&self) -> Option<f64> {
        self.samples.iter().copied().find(|sample| !(1e-100..=1e100).contains(sample))
    }
}

/// A row that the worker listed and did not measure.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skipped {
    pub id: RowId,
    pub reason: String,
}

/// Everything that one launch reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub measurements: Vec<Measurement>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
    /// The artifact's `spec`, which must be equal in every block.
    pub spec: Option<Value>,
    /// The artifact's `environment`: what the worker saw of its binary and placement.
    pub environment: Option<Value>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_is_spelled_as_in_a_plan() {
        assert_eq!("google-benchmark".parse(), Ok(Format::GoogleBenchmark));
        assert_eq!(Format::PytestBenchmark.to_string(), "pytest-benchmark");
        assert!("gbench".parse::<Format>().unwrap_err().to_string().contains("`criterion`"));
    }
}
