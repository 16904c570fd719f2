//! The record of a run: schema 1.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use quartet_campaign::workload::cg::{Case, Sampling};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::candidates::Setup;
use super::policy::Outcome;

pub const SCHEMA_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Artifact {
    pub schema_version: u32,
    pub metric: String,
    pub spec: Value,
    #[serde(default)]
    pub files: Files,
    #[serde(default)]
    pub environment: Value,
    pub cases: Vec<CaseRecord>,
}

/// Where the spec's files were.
#[derive(Default, Serialize, Deserialize)]
pub struct Files {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matrix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rhs: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct CaseRecord {
    pub case: Case,
    pub dtype: String,
    pub input_sha256: String,
    /// As it ran, with the rounds rounded up to whole cycles.
    pub sampling: Sampling,
    pub schedule: Schedule,
    pub cycle_rows: usize,
    pub round_orders: Vec<Vec<String>>,
    pub results: Vec<ResultRecord>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Williams,
    Turns,
}

#[derive(Serialize, Deserialize)]
pub struct ResultRecord {
    pub name: String,
    pub status: Standing,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(flatten)]
    pub check: Option<Check>,
    #[serde(default)]
    pub round_elapsed_ns: Vec<u64>,
    #[serde(flatten)]
    pub preparation: Option<Preparation>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Measured,
    /// It cannot run on this case or this host.
    Ineligible,
    /// It gave a wrong answer.
    Invalid,
}

/// One solve, as the residual gate saw it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Check {
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Null if it is not finite.
    pub true_residual_norm: Option<f64>,
    pub residual_threshold: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Preparation {
    pub setup: Setup,
    /// The first preparation alone, with cold caches: a probe, not a sample.
    pub prepare_probe_ns: u64,
}

impl Artifact {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = super::read_text(path)?;
            let artifact: Self = serde_json::from_str(&text).context("it is not an artifact of `solvers cg`")?;
            ensure!(artifact.schema_version == SCHEMA_VERSION, "its schema_version is not {SCHEMA_VERSION}");
            Ok(artifact)
        };
        read().with_context(|| format!("cannot read {path:?}"))
    }
}
