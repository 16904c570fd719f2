//! A frozen plan: every default spelled out, every file hashed and every slot listed. Nothing that decides what
//! runs or how it is judged lies outside it.

mod configuration;
mod slots;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::configuration::{Configuration, Expected, Part};
pub use self::slots::{Launch, Role, Slot};
use crate::digest::{Digest, Hasher};
use crate::plan::{Plan, PlanError};
use crate::process::TurnRule;
use crate::qualification::Criteria;
use crate::statistics::{Rule, Schedule};
use crate::study::{Mode, Side};

/// Of the frozen plan, and of the evidence folder that holds it.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frozen {
    pub format_version: u32,
    pub mode: Mode,
    pub rule: Rule,
    /// What a qualification holds its hosts to.
    pub criteria: Option<Criteria>,
    /// Seeds the coins in `slots`.
    pub seed: u32,
    pub turns: Option<TurnRule>,
    pub require_same_rows: bool,
    pub window_pause_seconds: f64,
    pub worker_timeout_seconds: f64,
    pub comparator: Option<String>,
    pub stages: BTreeMap<Side, Stage>,
    /// An index in `payloads`.
    pub inputs: Option<usize>,
    pub configurations: Vec<Configuration>,
    pub hosts: BTreeMap<String, Host>,
    /// The whole schedule. A host runs the slots of its own configurations, in this order.
    pub slots: Vec<Slot>,
    pub payloads: Vec<Payload>,
}

/// What a plan declares about a side's origin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub compiled_revision: Option<String>,
    pub compiled_tree: Option<String>,
    /// Declared files that were checked but not staged.
    pub provenance: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub labels: BTreeMap<String, String>,
    /// Indices in `configurations`, ascending.
    pub configurations: Vec<usize>,
    /// Indices in `payloads`.
    pub stages: BTreeMap<Side, usize>,
    /// The programs, interpreters and host inputs that the campaign uses there.
    pub identities: BTreeMap<String, Digest>,
}

/// Files that are sent to hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    /// The folder on the controller's machine.
    pub root: String,
    /// Of the listing, so equal for equal contents wherever they lie.
    pub sha256: Digest,
    pub files: Vec<File>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub size: u64,
    pub sha256: Digest,
    pub executable: bool,
}

impl Payload {
    pub fn new(root: String, mut files: Vec<File>) -> Self {
        files.sort_by(|a, b| a.path.cmp(&b.path));
        let mut hasher = Hasher::default();
        for file in &files {
            hasher.update(file.path.as_bytes());
            hasher.update(&[0, file.executable.into()]);
            hasher.update(&file.sha256.0);
        }
        Self { root, sha256: hasher.finish(), files }
    }

    pub fn file(&self, path: &str) -> Option<&File> {
        self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok().map(|index| &self.files[index])
    }

    pub fn has_python(&self) -> bool {
        self.files.iter().any(|file| file.path.ends_with(".py"))
    }
}

impl Frozen {
    /// Freezes what follows from a valid plan alone; the caller adds the hosts and the payloads. `folder` is the
    /// plan's, and `seed` is used if the plan has none.
    pub fn outline(plan: &Plan, folder: &Path, seed: u32) -> Result<Self, PlanError> {
        let configurations = (plan.configurations.iter().enumerate())
            .map(|(index, configuration)| {
                Configuration::freeze(plan, configuration, folder)
                    .map_err(|error| PlanError::new(format!("configurations[{index}].{}", error.path), error.message))
            })
            .collect::<Result<Vec<_>, _>>()?;
        let stage = |side| {
            let stage = plan.stages.get(&side).cloned().unwrap_or_default();
            Stage { compiled_revision: stage.compiled_revision, compiled_tree: stage.compiled_tree, ..Stage::default() }
        };
        let mut frozen = Self {
            format_version: FORMAT_VERSION,
            mode: plan.mode(),
            rule: Rule::new(plan.schedule, plan.budget.unwrap_or(Rule::DEFAULT_BUDGET), plan.early_look),
            criteria: None,
            seed: plan.seed.unwrap_or(seed),
            turns: (plan.schedule == Schedule::Paired).then(|| plan.turns.unwrap_or_default()),
            require_same_rows: plan.require_same_rows,
            window_pause_seconds: plan.window_pause_seconds.unwrap_or(60.0),
            worker_timeout_seconds: plan.worker_timeout_seconds.unwrap_or(600.0),
            comparator: plan.comparator.clone(),
            stages: plan.sides().iter().map(|&side| (side, stage(side))).collect(),
            inputs: None,
            configurations,
            hosts: BTreeMap::new(),
            slots: Vec::new(),
            payloads: Vec::new(),
        };
        frozen.slots = slots::schedule(&frozen);
        Ok(frozen)
    }

    pub fn sides(&self) -> impl Iterator<Item = Side> + '_ {
        self.stages.keys().copied()
    }

    /// A host's slots, with their numbers.
    pub fn slots_of<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = (usize, &'a Slot)> {
        self.slots.iter().enumerate().filter(|(_, slot)| host.configurations.binary_search(&slot.configuration).is_ok())
    }

    pub fn stage_of(&self, host: &Host, side: Side) -> Option<&Payload> {
        host.stages.get(&side).map(|&index| &self.payloads[index])
    }

    /// Whether a host's two sides have payloads, and the same ones.
    pub fn stages_are_identical(&self, host: &Host) -> bool {
        let digest = |side| self.stage_of(host, side).map(|payload| payload.sha256);
        digest(Side::Current).is_some() && digest(Side::Baseline) == digest(Side::Current)
    }

    /// The number of host-and-configuration pairs, which sets the campaign's level.
    pub fn host_configurations(&self) -> usize {
        self.hosts.values().map(|host| host.configurations.len()).sum()
    }

    /// Whether every index points at something, so that a damaged file cannot cause a panic.
    pub fn is_consistent(&self) -> bool {
        let payload = |index: &usize| *index < self.payloads.len();
        let has_sides = |configuration: &Configuration| {
            configuration.env.keys().eq(self.stages.keys())
                && configuration.parts.iter().all(|part| part.argv.keys().eq(self.stages.keys()))
        };
        self.inputs.iter().all(payload)
            && self.configurations.iter().all(|it| it.payloads.iter().all(payload) && has_sides(it))
            && self.configurations.iter().all(|configuration| crate::names::is_safe(&configuration.name))
            && self.hosts.iter().all(|(name, host)| {
                crate::names::is_safe(name)
                    && host.stages.values().all(payload)
                    && host.configurations.iter().all(|&index| index < self.configurations.len())
            })
            && self.slots.iter().all(|slot| {
                self.configurations.get(slot.configuration).is_some_and(|it| slot.part < it.parts.len())
                    && slot.order.iter().all(|side| self.stages.contains_key(side))
            })
    }
}
