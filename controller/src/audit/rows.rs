//! One configuration's rows on one host, and what must stay the same from block to block.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail, ensure};
use quartet_campaign::frozen::{Configuration, Frozen, Slot};
use quartet_campaign::machine::{Topology, placement};
use quartet_campaign::plan::Metric;
use quartet_campaign::process::Outcome;
use quartet_campaign::samples::{Measurement, Reading, RowId, Skipped};
use quartet_campaign::study::{Block, ConfigurationStudy, Series, Side, first_difference};
use serde_json::{Value, json};

use super::reading::measure;

pub struct Rows<'a> {
    plan: &'a Frozen,
    configuration: &'a Configuration,
    /// The rows of each part and side, as its first launch fixed them.
    fixed: BTreeMap<(usize, Side), BTreeSet<RowId>>,
    /// The spec that each part reported in its first block.
    specs: BTreeMap<usize, Value>,
    series: Table,
    observed: Table,
    /// The open slot's samples for `observed`.
    observations: Vec<(Side, Measurement)>,
    skipped: BTreeSet<Skipped>,
    warnings: BTreeSet<String>,
    receipt: Value,
}

/// Series in the order in which the worker lists them.
#[derive(Default)]
struct Table {
    series: Vec<Series>,
    places: BTreeMap<RowId, usize>,
}

impl Table {
    fn push(&mut self, side: Side, block: &Block, measurement: Measurement) -> Result<()> {
        let place = *self.places.entry(measurement.id.clone()).or_insert(self.series.len());
        if place == self.series.len() {
            self.series.push(Series::new(measurement.id.clone()));
        }
        Ok(self.series[place].push(side, block.clone(), measurement)?)
    }
}

impl<'a> Rows<'a> {
    pub fn new(plan: &'a Frozen, configuration: &'a Configuration) -> Self {
        let (fixed, specs, series, observed, observations, skipped, warnings, receipt) = Default::default();
        Self { plan, configuration, fixed, specs, series, observed, observations, skipped, warnings, receipt }
    }

    pub fn check_placement(&mut self, outcome: &Outcome, topology: &Topology) -> Result<()> {
        let receipt = &outcome.placement;
        receipt.mismatch().map_or(Ok(()), |mismatch| Err(anyhow!(mismatch)))?;
        if self.receipt.is_null() {
            let planned = placement::resolve(&self.configuration.placement, topology)?;
            ensure!(receipt.requested == planned && receipt.observed.is_some(), "the worker was not placed as planned");
            self.receipt =
                json!({"requested": planned, "observed": receipt.observed, "containment": outcome.containment});
        }
        if outcome.stragglers > 0 {
            self.warnings
                .insert("The worker left processes running, which were killed; their work was not timed.".into());
        }
        Ok(())
    }

    pub fn note_missing_variables(&mut self, inherited: &[String]) {
        for name in self.configuration.inherit_env.iter().filter(|name| !inherited.contains(name)) {
            self.warnings.insert(format!("`inherit_env` names {name}, which the host does not set."));
        }
    }

    /// Checks that a launch has the rows and the spec of those before it.
    pub fn admit(&mut self, slot: &Slot, side: Side, reading: &Reading) -> Result<()> {
        self.skipped.extend(reading.skipped.iter().cloned());
        self.warnings.extend(reading.warnings.iter().cloned());
        let rows: BTreeSet<_> = reading.measurements.iter().map(|measurement| measurement.id.clone()).collect();
        match self.fixed.get(&(slot.part, side)).map(|fixed| fixed.symmetric_difference(&rows).next()) {
            Some(Some(row)) if rows.contains(row) => {
                bail!("the row `{row}` is new; every launch must have the same rows")
            }
            Some(Some(row)) => bail!("the row `{row}` has vanished; every launch must have the same rows"),
            Some(None) => {}
            None => self.fix(slot.part, side, rows)?,
        }
        if slot.pair.is_some() {
            let spec = reading.spec.as_ref().unwrap_or(&Value::Null);
            if let Some((field, first, found)) =
                first_difference(self.specs.entry(slot.part).or_insert_with(|| spec.clone()), spec)
            {
                bail!(
                    "its spec's {field} is {found} here and {first} in the first block; both sides must run one spec"
                );
            }
        }
        Ok(())
    }

    fn fix(&mut self, part: usize, side: Side, rows: BTreeSet<RowId>) -> Result<()> {
        ensure!(!rows.is_empty(), "the worker measured nothing; check its filter, and why it skips");
        self.fixed.insert((part, side), rows);
        let [Some(baseline), Some(current)] = Side::BOTH.map(|side| self.fixed.get(&(part, side))) else {
            return Ok(());
        };
        ensure!(!baseline.is_disjoint(current), "the two sides have no row in common, so nothing can be compared");
        let must_agree =
            self.plan.require_same_rows || self.configuration.spec.is_some() || self.configuration.step.is_some();
        match baseline.symmetric_difference(current).next().filter(|_| must_agree) {
            Some(row) => bail!("only one side measures `{row}`"),
            None => Ok(()),
        }
    }

    /// Keeps the figures of a `wall` launch that the plan does not gate on.
    pub fn observe(&mut self, side: Side, outcome: &Outcome) {
        let Some(gated) = self.configuration.metric else { return };
        let others = [Metric::Time, Metric::CpuTime, Metric::PeakMemory].into_iter().filter(|&metric| metric != gated);
        self.observations.extend(others.map(|metric| (side, measure(&self.configuration.name, metric, outcome))));
    }

    /// Adds the samples of a slot that has ended.
    pub fn add(&mut self, block: &Block, readings: Vec<(Side, Reading)>) -> Result<()> {
        for (side, reading) in readings {
            reading.measurements.into_iter().try_for_each(|measurement| self.series.push(side, block, measurement))?;
        }
        self.observations.drain(..).try_for_each(|(side, measurement)| self.observed.push(side, block, measurement))
    }

    /// Whether more pairs of this slot's part could change no verdict.
    pub fn are_decided(&self, slot: &Slot) -> bool {
        let gated = Vec::from_iter(self.series.series.iter().filter(|series| self.lacks(series).is_none()));
        let level = self.plan.host_configurations() * gated.len();
        let in_part = |series: &&&Series| {
            self.fixed.get(&(slot.part, Side::Current)).is_some_and(|rows| rows.contains(&series.id))
        };
        gated.iter().filter(in_part).all(|series| series.decided(&self.plan.rule, level))
    }

    /// The side that does not have a row.
    fn lacks(&self, series: &Series) -> Option<Side> {
        // Only a command may differ between its sides, and a command has one part.
        let is_command = self.configuration.parts.len() == 1;
        self.plan
            .sides()
            .find(|&side| is_command && self.fixed.get(&(0, side)).is_some_and(|rows| !rows.contains(&series.id)))
    }

    pub fn conclude(mut self, host_seconds_per_pair: Option<f64>) -> ConfigurationStudy {
        let mut study =
            ConfigurationStudy { name: self.configuration.name.clone(), host_seconds_per_pair, ..Default::default() };
        for series in std::mem::take(&mut self.series.series) {
            match self.lacks(&series) {
                None => study.series.push(series),
                Some(Side::Baseline) => study.added.push(series.id),
                Some(Side::Current) => study.removed.push(series.id),
            }
        }
        let is_one_sided = |skipped: &Skipped| study.added.contains(&skipped.id) || study.removed.contains(&skipped.id);
        let (one_sided, skipped): (Vec<_>, _) = self.skipped.into_iter().partition(is_one_sided);
        let one_sided = one_sided.iter().map(|Skipped { id, reason }| format!("One side skips `{id}`: {reason}"));
        let warnings = self.warnings.into_iter().chain(one_sided).collect();
        ConfigurationStudy { observed: self.observed.series, skipped, warnings, placement: self.receipt, ..study }
    }
}
