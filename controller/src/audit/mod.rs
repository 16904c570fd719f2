//! Holds one host's journal to the frozen plan, entry by entry, and gathers its samples. The same audit runs while
//! the campaign does, to stop it early, and over the evidence folder, for every report.

mod loads;
mod pace;
mod reading;
mod rows;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use quartet_campaign::frozen::{Frozen, Host, Launch, Role, Slot};
use quartet_campaign::journal::{self, Ending, Entry, Launched, SlotEnded, Started};
use quartet_campaign::machine::{Snapshot, Work};
use quartet_campaign::process::End;
use quartet_campaign::samples::Reading;
use quartet_campaign::study::{Block, HostStudy, Mode, Side, Status, Study};
use quartet_campaign::workload::step::MatrixProfile;
use serde_json::{Value, json};

use self::pace::Pace;
use self::rows::Rows;

const TAIL_LINES: usize = 15;
const TAIL_BYTES: usize = 2000;

/// A launch's files, by their paths in the journal.
pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Audit<'a> {
    plan: &'a Frozen,
    host: &'a Host,
    started: Option<Started>,
    /// Later slots have this number or a higher one.
    next_slot: usize,
    open: Option<OpenSlot>,
    rows: BTreeMap<usize, Rows<'a>>,
    pace: Pace<'a>,
    /// The first thing that was wrong with a launch. Later entries are only checked for their order.
    failure: Option<String>,
    ending: Option<Ending>,
}

/// A slot whose closing entry has not come yet.
struct OpenSlot {
    index: usize,
    seen: usize,
    readings: Vec<(Side, Reading)>,
    work: Work,
}

impl<'a> Audit<'a> {
    pub fn new(plan: &'a Frozen, host: &'a Host) -> Self {
        let rows =
            host.configurations.iter().map(|&index| (index, Rows::new(plan, &plan.configurations[index]))).collect();
        Self {
            plan,
            host,
            started: None,
            next_slot: 0,
            open: None,
            rows,
            pace: Pace::new(plan, host),
            failure: None,
            ending: None,
        }
    }

    /// An error means that the entry has no place in the schedule. A bad launch is a failure, and is kept.
    pub fn take(&mut self, entry: &Entry, files: &Files) -> Result<()> {
        ensure!(self.ending.is_none(), "an entry follows the ending");
        match (entry, &self.started) {
            (Entry::Ended(ending), _) => self.end(ending),
            (Entry::Started(started), None) => self.started = Some((**started).clone()),
            (Entry::Launch(launched), Some(_)) => self.launch(launched, files)?,
            (Entry::Slot(ended), Some(_)) => self.close_slot(ended)?,
            _ => bail!("the campaign does not start exactly once"),
        }
        Ok(())
    }

    fn launch(&mut self, launched: &Launched, files: &Files) -> Result<()> {
        let misplaced = || format!("launch {} of slot {} is out of order", launched.launch, launched.slot);
        let slot = self.plan.slots.get(launched.slot).filter(|slot| self.rows.contains_key(&slot.configuration));
        let slot = slot.filter(|_| launched.slot >= self.next_slot).with_context(misplaced)?;
        let mut open = self.open.take().unwrap_or_else(|| OpenSlot {
            index: launched.slot,

            seen: 0,
            readings: Vec::new(),
            work: Work::default(),
        });
        let is_next = (open.index, open.seen) == (launched.slot, launched.launch);
        let launch = self.plan.launch(slot, open.seen).filter(|_| is_next).with_context(misplaced)?;
        open.seen += 1;
        open.work.add(&launched.outcome);
        // A launch is cancelled for a reason that is recorded elsewhere.
        if self.failure.is_none()
            && launched.outcome.end != End::Cancelled
            && let Err(error) = self.read(slot, launch, launched, files, &mut open.readings)
        {
            let role = match launch.role {
                Role::Prepare => ", prepare",
                Role::Preflight => ", preflight",
                Role::Warmup | Role::Measure => "",
            };
            let name = &self.plan.configurations[slot.configuration].name;
            self.failure =
                Some(format!("slot {} ({name}, {}{role}): {error:#}{}", open.index, launch.side, log_tail(files)));
        }
        self.open = Some(open);
        Ok(())
    }

    fn read(
        &mut self,
        slot: &Slot,
        launch: Launch,
        launched: &Launched,
        files: &Files,
        readings: &mut Vec<(Side, Reading)>,
    ) -> Result<()> {
        let (outcome, Launch { side, role }) = (&launched.outcome, launch);
        let started = self.started.as_ref().context("the campaign has not started")?;
        let rows = self.rows.get_mut(&slot.configuration).context("the slot is another host's")?;
        match &outcome.end {
            End::TimedOut => {
                bail!("the worker timed out after {} s (`worker_timeout_seconds`)", self.plan.worker_timeout_seconds)
            }
            end => ensure!(end.succeeded(), "the worker {end}"),
        }
        if let Some(reason) = &launched.uncollected {
            bail!("{reason}");
        }
        rows.note_missing_variables(&started.inherited_env);
        rows.check_placement(outcome, &started.facts.topology)?;
        if role == Role::Preflight {
            let stderr = files.get(journal::STDERR).map(|log| String::from_utf8_lossy(log)).unwrap_or_default();
            ensure!(
                !stderr.contains("cannot be preloaded"),
                "the loader ignored a library of LD_PRELOAD; correct its path"
            );
            self.pace.preflighted(slot, Duration::from_nanos(outcome.wall_ns));
            if let Some((stage, loaded)) = self.plan.stage_of(self.host, side).zip(files.get(journal::LOADED)) {
                let root = crate::fleet::job::stage_tree(self.host, side).and_then(|tree| started.trees.get(tree));
                loads::check(
                    stage,
                    root.context("the stage's folder is not recorded")?,
                    &String::from_utf8_lossy(loaded),
                )?;
            }
        }
        if matches!(role, Role::Preflight | Role::Measure) {
            let reading = reading::read(self.plan, self.host, slot, side, outcome, files)?;
            rows.admit(slot, side, &reading)?;
            readings.push((side, reading));
            if role == Role::Measure {
                rows.observe(side, outcome);
            }
        }
        launched.turns.as_ref().map_or(Ok(()), |turns| reading::fill_from_turns(readings, turns))
    }

    fn close_slot(&mut self, ended: &SlotEnded) -> Result<()> {
        let is_whole = |open: &OpenSlot| self.plan.launch(&self.plan.slots[open.index], open.seen).is_none();
        let open = self.open.take().filter(|open| open.index == ended.slot && is_whole(open));
        let open = open.with_context(|| format!("slot {} ends before its launches do", ended.slot))?;
        let slot = &self.plan.slots[open.index];
        self.next_slot = open.index + 1;
        let rows = self.rows.get_mut(&slot.configuration).context("the slot is another host's")?;
        let time = Duration::from_nanos(ended.after.monotonic_ns.saturating_sub(ended.before.monotonic_ns));
        if let Some(pair) = slot.pair.filter(|_| self.failure.is_none()) {
            let disturbances = Snapshot::disturbances(&ended.before, &ended.after, open.work);
            if let Err(error) = rows.add(&Block { slot: open.index, pair, disturbances }, open.readings) {
                let name = &self.plan.configurations[slot.configuration].name;
                self.failure = Some(format!("slot {} ({name}): {error:#}", open.index));
            }
        }
        self.pace.slot_done(slot, time, || rows.are_decided(slot));
        Ok(())
    }

    fn end(&mut self, ending: &Ending) {
        if *ending == Ending::Complete && self.failure.is_none() {
            self.failure = (self.pace.unfinished().map(|index| &self.plan.configurations[index].name))
                .map(|name| format!("the journal lacks slots of `{name}`"));
        }
        self.ending = Some(ending.clone());
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn pace(&self) -> &Pace<'a> {
        &self.pace
    }

    pub fn conclude(self, name: &str) -> HostStudy {
        let status = match self.ending {
            None => Status::Running,
            _ if self.has_failed() => Status::Failed,
            Some(Ending::Failed { .. }) => Status::Failed,
            Some(Ending::Cancelled) => Status::Cancelled,
            Some(Ending::Complete) => Status::Complete,
        };
        let failure = self.failure.or(match self.ending {
            Some(Ending::Complete) => None,
            Some(Ending::Failed { reason }) => Some(reason),
            Some(Ending::Cancelled) => Some("the campaign was cancelled".into()),
            None => Some("its evidence has not been collected; run `controller attach`".into()),
        });
        let configurations =
            self.rows.into_iter().map(|(index, rows)| rows.conclude(self.pace.seconds_per_pair(index)));
        HostStudy {
            name: name.to_owned(),
            status,
            failure,
            fingerprint: json!(self.started.map(|started| started.facts.fingerprint)),
            configurations: configurations.collect(),
        }
    }
}

/// What a study says of the plan itself.
pub fn describe(plan: &Frozen) -> Study {
    let mut study = Study::new(plan.mode, plan.rule.clone(), plan.host_configurations());
    study.criteria = plan.criteria.clone();
    let mut note = |label: String, value: String| drop(study.hashes.insert(label, value));
    for (name, host) in &plan.hosts {
        for (side, &index) in &host.stages {
            note(format!("{side} stage {}", plan.payloads[index].root), plan.payloads[index].sha256.to_string());
        }
        host.identities.iter().for_each(|(path, digest)| note(format!("{path} on {name}"), digest.to_string()));
    }
    for (side, stage) in &plan.stages {
        let declared = [("revision", &stage.compiled_revision), ("tree", &stage.compiled_tree)];
        for (kind, id) in declared.into_iter().filter_map(|(kind, id)| Some((kind, id.clone()?))) {
            note(format!("{side} {kind}, as declared"), id);
        }
    }
    plan.inputs.iter().for_each(|&index| note("inputs".into(), plan.payloads[index].sha256.to_string()));
    study.limits.extend([
        ("worker timeout".into(), format!("{} s", plan.worker_timeout_seconds)),
        ("log".into(), format!("{} MiB a stream", journal::MAX_LOG_BYTES >> 20)),
        ("output".into(), format!("{} MiB a launch", journal::MAX_OUTPUT_BYTES >> 20)),
    ]);
    if plan.mode == Mode::Comparison && plan.hosts.values().any(|host| plan.stages_are_identical(host)) {
        study.notes.push("The two stages have identical payloads.".into());
    }
    let is_partial = |step: &Value| step["matrix_profile"] != MatrixProfile::Formal.to_string();
    if plan.mode == Mode::Qualification && plan.configurations.iter().flat_map(|it| &it.step).any(is_partial) {
        study.notes.push("This is not the whole formal matrix. The verdict covers only the rows shown.".into());
    }
    let wrappers = |host, side| {
        let files = plan.stage_of(host, side).into_iter().flat_map(|stage| &stage.files);
        Vec::from_iter(files.filter(|file| file.path.ends_with(".py")))
    };
    let differ = |host| wrappers(host, Side::Baseline) != wrappers(host, Side::Current);
    let runs_cgbench = plan.configurations.iter().any(|configuration| configuration.python.is_some());
    if plan.mode == Mode::Comparison && runs_cgbench && plan.hosts.values().any(differ) {
        study.notes.push("The stages' Python sources differ, so the harness is compared as well as the core.".into());
    }
    study
}

fn log_tail(files: &Files) -> String {
    let tail = |name| {
        let log = files.get(name)?;
        let text = String::from_utf8_lossy(&log[log.len().saturating_sub(TAIL_BYTES)..]);
        let lines: Vec<_> = text.trim_end().lines().collect();
        let lines: String =
            lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(|line| format!("\n  {line}")).collect();
        let advice = quartet_campaign::program::library_advice(&text).map(|advice| format!("\n{advice}"));
        Some(format!("\nIts {name} ends:{lines}{}", advice.unwrap_or_default()))
    };
    [journal::STDOUT, journal::STDERR].into_iter().filter_map(tail).collect()
}
