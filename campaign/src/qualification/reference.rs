//! What an earlier qualification measured, for each kind of machine in it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::frozen::{Configuration, Frozen};
use crate::report::{Report, Verdict};
use crate::samples::{RowId, Unit, Work};
use crate::statistics::describe::median;
use crate::study::{HostStudy, Mode, Side, Study, first_difference};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub plan_sha256: Option<String>,
    pub machines: Vec<Machines>,
}

/// The hosts of one fingerprint that qualified.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machines {
    pub fingerprint: Value,
    pub rows: Vec<ReferenceRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReferenceRow {
    pub configuration: String,
    pub id: RowId,
    pub unit: Unit,
    pub work: Work,
    /// Each host's repeats.
    pub repeats: BTreeMap<String, Vec<f64>>,
}

impl ReferenceRow {
    /// Each host counts once.
    pub fn median(&self) -> f64 {
        median(self.repeats.values().map(|repeats| median(repeats.iter().copied())))
    }
}

impl Reference {
    /// Takes from an `earlier` plan's `study` the rows that `plan` runs again. An error says why it cannot serve.
    pub fn new(plan: &Frozen, earlier: &Frozen, study: &Study) -> Result<Self, String> {
        if earlier.mode != Mode::Qualification {
            return Err(format!("it is a {}; give the evidence of a qualification", earlier.mode));
        }
        for configuration in &plan.configurations {
            check_alike(configuration, earlier)?;
        }
        let report = Report::of(study);
        let qualified = study.hosts.iter().zip(&report.hosts).filter(|(_, host)| host.verdict == Verdict::Pass);
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        qualified.for_each(|(host, _)| kinds.entry(host.fingerprint.to_string()).or_default().push(host));
        if kinds.is_empty() {
            return Err("no host qualified in it; give one in which some did".to_owned());
        }
        let machines = kinds.values().map(|hosts| Machines::of(hosts, plan)).collect();
        Ok(Self { plan_sha256: study.plan_sha256.clone(), machines })
    }

    /// The machines that are like this one, or else how it differs from the first.
    pub fn like(&self, fingerprint: &Value) -> Result<&Machines, String> {
        let without_id = |fingerprint: &Value| {
            let mut fields = fingerprint.as_object().cloned().unwrap_or_default();
            fields.remove("id");
            Value::Object(fields)
        };
        self.machines.iter().find(|machines| machines.fingerprint == *fingerprint).ok_or_else(|| {
            let first = self.machines.first().map(|machines| without_id(&machines.fingerprint));
            let difference = first.and_then(|first| first_difference(&without_id(fingerprint), &first));
            let how = difference.map(|(field, here, there)| format!(" (its {field} is {here}, not {there})"));
            format!("no host in the reference has its fingerprint{}", how.unwrap_or_default())
        })
    }
}

impl Machines {
    fn of(hosts: &[&HostStudy], plan: &Frozen) -> Self {
        let mut rows = BTreeMap::new();
        for (host, study) in hosts.iter().flat_map(|host| host.configurations.iter().map(move |study| (host, study))) {
            let Some(configuration) = plan.configurations.iter().find(|it| it.name == study.name) else { continue };
            let wanted = known_rows(configuration);
            for series in study.series.iter().filter(|series| wanted.is_none_or(|rows| rows.contains(&series.id))) {
                let row = rows.entry((&study.name, &series.id)).or_insert_with(|| ReferenceRow {
                    configuration: study.name.clone(),
                    id: series.id.clone(),
                    unit: series.unit,
                    work: series.work.clone(),
                    repeats: BTreeMap::new(),
                });
                let repeats = series.blocks(Side::Current).iter().flat_map(|rounds| rounds.samples.iter().copied());
                row.repeats.insert(host.name.clone(), repeats.collect());
            }
        }
        Self { fingerprint: hosts[0].fingerprint.clone(), rows: rows.into_values().collect() }
    }
}

/// Those of a built-in workload, which has one part in a qualification.
fn known_rows(configuration: &Configuration) -> Option<&[RowId]> {
    Some(&configuration.parts.first()?.expected.as_ref()?.rows)
}

/// The build may differ from the reference's. What it is asked to do may not, except that it may run fewer rows.
fn check_alike(configuration: &Configuration, earlier: &Frozen) -> Result<(), String> {
    let name = &configuration.name;
    let other = earlier.configurations.iter().find(|other| other.name == *name);
    let other =
        other.ok_or_else(|| format!("it has no configuration `{name}`; qualify a known good host with this plan"))?;
    if let Some((field, here, there)) = first_difference(&task(configuration), &task(other)) {
        return Err(format!("`{name}` has {field} {here} here and {there} in it; run both in the same way"));
    }
    let measured = known_rows(other).unwrap_or_default();
    match known_rows(configuration).into_iter().flatten().find(|row| !measured.contains(row)) {
        Some(row) => Err(format!("it lacks the row `{row}`; run only its rows, or make a new reference")),
        None => Ok(()),
    }
}

fn task(configuration: &Configuration) -> Value {
    let part = configuration.parts.first();
    let mut spec = part.and_then(|part| part.expected.as_ref()).map(|expected| expected.spec.clone());
    if let (Some(Value::Object(step)), true) = (&mut spec, configuration.step.is_some()) {
        step.retain(|key, _| !["np", "nh", "dtype", "matrix_profile", "step_deadline_ns"].contains(&key.as_str()));
    }
    json!({
        "command": part.filter(|_| spec.is_none()).and_then(|part| part.argv.get(&Side::Current)),
        "spec": spec,
        "format": configuration.format,
        "metric": configuration.metric,
        "threads": configuration.threads,
        "placement": configuration.placement,
    })
}
