//! A campaign's audited samples: what the audit fills in, and every report is computed from.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::qualification::Criteria;
use crate::samples::{Direction, Measurement, RowId, Skipped, Unit, Work};
use crate::spelling::spelled_as_in_json;
use crate::statistics::describe::median;
use crate::statistics::{Rule, Schedule, sequential};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Baseline,
    Current,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Baseline, Self::Current];
}

/// What a campaign is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Is the current build slower than the baseline?
    #[default]
    Comparison,
    /// How often are two copies of one build called different?
    Calibration,
    /// Does each host run one build as it should?
    Qualification,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Planned,
    Running,
    #[default]
    Complete,
    Failed,
    Cancelled,
}

spelled_as_in_json!(Side, Mode, Status);

#[derive(Clone, Debug, PartialEq)]
pub struct Study {
    pub mode: Mode,
    pub rule: Rule,
    /// In a qualification, these judge the rows instead of `rule`.
    pub criteria: Option<Criteria>,
    pub status: Status,
    /// The frozen number of host-and-configuration pairs, however many of them ran.
    pub host_configurations: usize,
    /// The blocks came from loose files, so nothing pairs them or says in what order they ran.
    pub loose: bool,
    pub plan_sha256: Option<String>,
    /// Remarks on the whole campaign, shown under the verdict.
    pub notes: Vec<String>,
    /// What was measured, by label: each stage's digest and revision, say.
    pub hashes: BTreeMap<String, String>,
    /// The limits that were in force, by label.
    pub limits: BTreeMap<String, String>,
    pub hosts: Vec<HostStudy>,
}

impl Study {
    /// A complete study with no hosts yet.
    pub fn new(mode: Mode, rule: Rule, host_configurations: usize) -> Self {
        Self {
            mode,
            rule,
            criteria: None,
            status: Status::Complete,
            host_configurations,
            loose: false,
            plan_sha256: None,
            notes: Vec::new(),
            hashes: BTreeMap::new(),
            limits: BTreeMap::new(),
            hosts: Vec::new(),
        }
    }

    /// Every configuration of every host, in order.
    pub fn configurations(&self) -> impl Iterator<Item = (&HostStudy, &ConfigurationStudy)> {
        self.hosts.iter().flat_map(|host| host.configurations.iter().map(move |configuration| (host, configuration)))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostStudy {
    pub name: String,
    pub status: Status,
    /// Why the campaign is not complete on this host. None of its rows is judged then.
    pub failure: Option<String>,
    pub fingerprint: Value,
    pub configurations: Vec<ConfigurationStudy>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigurationStudy {
    pub name: String,
    /// The rows that the verdict rests on.
    pub series: Vec<Series>,
    /// Rows that are reported and never gated, such as a command's CPU time and peak memory.
    pub observed: Vec<Series>,
    pub skipped: Vec<Skipped>,
    /// Rows that only the current side has.
    pub added: Vec<RowId>,
    /// Rows that only the baseline has.
    pub removed: Vec<RowId>,
    pub warnings: Vec<String>,
    /// The placement that was read back.
    pub placement: Value,
    /// The host time that one pair of blocks took, pauses left out.
    pub host_seconds_per_pair: Option<f64>,
}

/// Where a block stands in the schedule.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    /// Orders blocks by launch.
    pub slot: usize,
    /// Counts from 0 within a row. A pair's two blocks ran next to each other.
    pub pair: usize,
    /// What the host's sensors noticed meanwhile.
    pub disturbances: Vec<String>,
}

/// A block with its samples.
#[derive(Clone, Debug, PartialEq)]
pub struct Rounds {
    pub block: Block,
    /// How many of the row's blocks came before it, which orders two that share a slot.
    pub arrival: usize,
    pub samples: Vec<f64>,
}

impl Rounds {
    pub fn median(&self) -> f64 {
        median(self.samples.iter().copied())
    }
}

/// Why a block cannot join its row.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Mismatch {
    #[error(
        "`{row}` has {field} {found} on the {side} side and {expected} on the other; times are compared only for equal \
         work, so leave this case out, or time both builds whole with \"format\": \"wall\""
    )]
    Builds { row: Box<RowId>, side: Side, field: String, expected: String, found: String },
    #[error("`{row}` has {field} {found} here and {expected} in its first block; make every launch do the same work")]
    Launches { row: Box<RowId>, field: String, expected: String, found: String },
    #[error("`{0}` has no samples")]
    NoSamples(RowId),
    #[error("`{0}` has a sample of {1}; samples must be positive and finite")]
    Sample(RowId, f64),
    #[error("`{0}` has no {1} block in pair {2}")]
    MissingBlock(RowId, Side, usize),
}

/// One row's blocks.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub id: RowId,
    pub case: Value,
    pub unit: Unit,
    pub direction: Direction,
    pub work: Work,
    sides: [Vec<Rounds>; 2],
}

impl Series {
    pub fn new(id: RowId) -> Self {
        let Measurement { id, case, unit, direction, work, .. } = Measurement::nanoseconds(id, Vec::new());
        Self { id, case, unit, direction, work, sides: Default::default() }
    }

    /// Adds a block, or extends the one that this side already has in this pair.
    pub fn push(&mut self, side: Side, block: Block, measurement: Measurement) -> Result<(), Mismatch> {
        if measurement.samples.is_empty() {
            return Err(Mismatch::NoSamples(self.id.clone()));
        }
        if let Some(sample) = measurement.unusable_sample() {
            return Err(Mismatch::Sample(self.id.clone(), sample));
        }
        if block.pair > self.blocks(side).len() {
            return Err(Mismatch::MissingBlock(self.id.clone(), side, self.blocks(side).len()));
        }
        let Measurement { case, unit, direction, work, samples, .. } = measurement;
        if self.sides.iter().all(Vec::is_empty) {
            (self.case, self.unit, self.direction, self.work) = (case, unit, direction, work);
        } else if (&self.case, self.unit, self.direction, &self.work) != (&case, unit, direction, &work) {
            let facts = |case, unit, direction, work| {
                [json!(work), json!({"case": case, "unit": unit, "direction": direction})]
            };
            let expected = facts(&self.case, self.unit, self.direction, &self.work);
            let found = facts(&case, unit, direction, &work);
            let (field, expected, found) =
                expected.iter().zip(&found).find_map(|(a, b)| first_difference(a, b)).unwrap_or_default();
            let row = Box::new(self.id.clone());
            return Err(match self.blocks(side) {
                [] => Mismatch::Builds { row, side, field, expected, found },
                _ => Mismatch::Launches { row, field, expected, found },
            });
        }
        let arrival = self.sides.iter().map(Vec::len).sum();
        let blocks = &mut self.sides[side as usize];
        match blocks.get_mut(block.pair) {
            None => blocks.push(Rounds { block, arrival, samples }),
            Some(rounds) => {
                rounds.samples.extend(samples);
                let known = &mut rounds.block.disturbances;
                known.extend(Vec::from_iter(block.disturbances.into_iter().filter(|new| !known.contains(new))));
            }
        }
        Ok(())
    }

    /// One side's blocks, by pair.
    pub fn blocks(&self, side: Side) -> &[Rounds] {
        &self.sides[side as usize]
    }

    /// The pairs that have both their blocks, baseline first.
    pub fn pairs(&self) -> impl ExactSizeIterator<Item = (&Rounds, &Rounds)> {
        self.blocks(Side::Baseline).iter().zip(self.blocks(Side::Current))
    }

    /// The log ratio of each turn that two processes took.
    pub fn turn_log_ratios(&self, (baseline, current): (&Rounds, &Rounds)) -> Vec<f64> {
        baseline.samples.iter().zip(&current.samples).map(|(&a, &b)| self.direction.cost_ratio(a, b).ln()).collect()
    }

    /// One log ratio for each pair.
    pub fn log_ratios(&self, schedule: Schedule) -> Vec<f64> {
        let log_ratio = |pair: (&Rounds, &Rounds)| match schedule {
            Schedule::Paired => median(self.turn_log_ratios(pair)),
            Schedule::Balanced | Schedule::Sequential => {
                self.direction.cost_ratio(pair.0.median(), pair.1.median()).ln()
            }
        };
        self.pairs().map(log_ratio).collect()
    }

    /// Whether further pairs could not change this row's verdict.
    ///
    /// `rows` is the study's `host_configurations` times the gated rows of this row's configuration.
    pub fn decided(&self, rule: &Rule, rows: usize) -> bool {
        match rule.schedule {
            Schedule::Balanced => self.pairs().len() >= rule.max_pairs(),
            schedule => sequential::decide(rule, rows, &self.log_ratios(schedule)).is_some(),
        }
    }
}

/// The dotted path of the first field in which two JSON values differ, and what each has there.
pub fn first_difference(left: &Value, right: &Value) -> Option<(String, String, String)> {
    let (Some(a), Some(b)) = (left.as_object(), right.as_object()) else {
        let show = |value: &Value| if value.is_null() { "unknown".to_owned() } else { value.to_string() };
        return (left != right).then(|| (String::new(), show(left), show(right)));
    };
    BTreeSet::from_iter(a.keys().chain(b.keys())).into_iter().find_map(|key| {
        let (path, left, right) = first_difference(&left[key], &right[key])?;
        Some((if path.is_empty() { key.clone() } else { format!("{key}.{path}") }, left, right))
    })
}
