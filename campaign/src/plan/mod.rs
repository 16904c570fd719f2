//! A plan as its author writes it. The doc comments here are also the descriptions in the JSON Schema.

mod either;
mod parse;
mod validate;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::either::Either;
pub use self::parse::{PlanError, SyntaxError};
pub use self::validate::{stage_paths, starts_with_placeholder};
use crate::digest::Digest;
use crate::machine::placement;
use crate::process::TurnRule;
use crate::qualification;
use crate::samples::Format;
use crate::statistics::Schedule;
use crate::study::{Mode, Side};
use crate::workload::{cg, step};

pub type Environment = BTreeMap<String, String>;

/// A Quartet campaign. Relative paths are relative to this file.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a plan, such as `controller init` writes")]
pub struct Plan {
    /// For editors; ignored.
    #[serde(rename = "$schema")]
    pub schema: Option<String>,
    /// Always 1.
    pub schema_version: u32,
    /// `comparison` by default, or `calibration` for built-in workloads with no stages.
    pub mode: Option<Mode>,
    #[serde(default)]
    pub schedule: Schedule,
    /// The slowdown that counts as a regression, as a fraction: 0.05 by default.
    pub budget: Option<f64>,
    /// Also look at the evidence after four pairs. For costly benchmarks.
    #[serde(default)]
    pub early_look: bool,
    /// Seeds the coins that say which side goes first. Drawn at freezing by default.
    pub seed: Option<u32>,
    /// How the two processes of a `paired` schedule take turns.
    pub turns: Option<TurnRule>,
    /// What a host must meet in a qualification.
    pub qualification: Option<qualification::Request>,
    /// What each side runs from: `baseline` and `current`.
    #[serde(default)]
    pub stages: BTreeMap<Side, Stage>,
    /// A folder that is sent once, and that both sides read as `{inputs}`.
    pub inputs: Option<String>,
    /// Absolute paths that are already on the hosts. They are hashed there and never sent.
    #[serde(default)]
    pub host_inputs: Vec<String>,
    /// Which hosts of the fleet take part, such as `gpu=h100` or `rack-*`.
    pub hosts: Option<String>,
    /// Added to every worker's environment.
    #[serde(default)]
    pub env: Environment,
    /// Variables that every worker takes from its host, or "all" in a local run.
    pub inherit_env: Option<Inherit>,
    pub configurations: Vec<Configuration>,
    /// Fail when a benchmark exists on one side only, instead of listing it as added or removed.
    #[serde(default)]
    pub require_same_rows: bool,
    /// The rest between the two windows of a `balanced` schedule: 60 by default.
    pub window_pause_seconds: Option<f64>,
    /// The longest that one process may run: 600 by default.
    pub worker_timeout_seconds: Option<f64>,
    /// Recorded only; the built-in comparator is always used.
    pub comparator: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a stage, such as {\"package_root\": \"build/old\"}")]
pub struct Stage {
    /// The folder that is frozen and sent to the hosts, where it is `{stage}`.
    pub package_root: Option<String>,
    /// Host selector to another `package_root`, for a mixed fleet.
    #[serde(default)]
    pub variants: BTreeMap<String, String>,
    /// Path to SHA-256, for every staged file. Paths outside `package_root` are checked and kept as provenance.
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    pub files: Option<BTreeMap<String, Digest>>,
    /// Globs. If given, only what they match is staged.
    #[serde(default)]
    pub include: Vec<String>,
    /// Globs to leave out.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// Stage symlinks that resolve inside `package_root` as copies.
    #[serde(default)]
    pub copy_links: bool,
    /// Added to this side's environment.
    #[serde(default)]
    pub env: Environment,
    /// Recorded as a declaration.
    pub compiled_revision: Option<String>,
    /// Recorded as a declaration.
    pub compiled_tree: Option<String>,
}

/// One benchmark. It has exactly one of `command`, `spec` and `step`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a configuration, such as {\"name\": \"cli\", \"command\": [\"{stage}/app\"]}"
)]
pub struct Configuration {
    pub name: String,
    /// An argv, never a shell line, or one for each side.
    pub command: Option<Either<Vec<String>, Commands>>,
    /// Where a command's samples come from: `wall` by default, or `artifact` under `paired`.
    pub format: Option<Format>,
    /// How many launches make a block of the `wall` format.
    pub sampling: Option<Sampling>,
    /// What the `wall` format gates on.
    pub metric: Option<Metric>,
    /// An argv that runs, untimed, before each launch of the command.
    pub prepare: Option<Vec<String>>,
    /// Runs the stage's `solvers cg`.
    pub spec: Option<cg::Request>,
    /// Runs `spec` as `PYTHON -m cgbench run` instead.
    pub python: Option<String>,
    /// Recorded only.
    pub preset: Option<String>,
    /// Runs the stage's `solvers step`.
    pub step: Option<step::Request>,
    /// Which of the campaign's hosts run this configuration.
    pub hosts: Option<String>,
    #[serde(default)]
    pub env: Environment,
    pub inherit_env: Option<Inherit>,
    /// The working folder: a fresh one by default.
    pub cwd: Option<String>,
    #[serde(default)]
    pub host_inputs: Vec<String>,
    /// Sets the thread-pool variables of OpenMP, OpenBLAS, MKL, BLIS, vecLib and NumExpr for a command.
    pub threads: Option<u32>,
    /// Logical CPUs, ascending.
    pub affinity: Option<Vec<u32>>,
    /// Physical cores, each named by its first logical CPU.
    pub cpu_set: Option<Vec<u32>>,
    /// At most this many physical cores.
    pub thread_cap: Option<u32>,
    /// Binds CPUs and memory to this node.
    pub numa_node: Option<u32>,
    /// GPUs in PCI order; the first is the root.
    pub device_ids: Option<Vec<u32>>,
    /// Needs a cgroup that is delegated to the agent.
    pub memory_limit_bytes: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Commands {
    pub baseline: Vec<String>,
    pub current: Vec<String>,
}

pub type Inherit = Either<Vec<String>, Everything>;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Everything {
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sampling {
    /// Untimed launches at the start of a block.
    pub warmups: u32,
    /// Timed launches in a block.
    pub rounds: u32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { warmups: 1, rounds: 5 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    #[default]
    Time,
    #[value(alias = "cpu_time")]
    CpuTime,
    #[value(alias = "peak_memory")]
    PeakMemory,
}

impl Plan {
    pub fn mode(&self) -> Mode {
        let has_sides = !self.stages.is_empty() || self.configurations.iter().any(|it| it.command.is_some());
        self.mode.unwrap_or(if has_sides { Mode::Comparison } else { Mode::Calibration })
    }

    pub fn sides(&self) -> &'static [Side] {
        match self.mode() {
            Mode::Qualification => &[Side::Current],
            Mode::Comparison | Mode::Calibration => &[Side::Baseline, Side::Current],
        }
    }
}

impl Configuration {
    pub fn placement(&self) -> placement::Request {
        placement::Request {
            affinity: self.affinity.clone(),
            cpu_set: self.cpu_set.clone(),
            thread_cap: self.thread_cap,
            numa_node: self.numa_node,
            device_ids: self.device_ids.clone(),
        }
    }

    pub fn argv(&self, side: Side) -> Option<&[String]> {
        Some(match (self.command.as_ref()?, side) {
            (Either::List(argv), _) => argv,
            (Either::Other(commands), Side::Baseline) => &commands.baseline,
            (Either::Other(commands), Side::Current) => &commands.current,
        })
    }
}
