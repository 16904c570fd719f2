//! The samples of one launch, and whether what it reports of itself is what the plan froze.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use quartet_campaign::frozen::{Configuration, Expected, Frozen, Host, Payload, Slot};
use quartet_campaign::journal::{OUTPUT, STDOUT};
use quartet_campaign::plan::Metric;
use quartet_campaign::process::{Outcome, Turns};
use quartet_campaign::samples::{Measurement, Reading, RowId};
use quartet_campaign::study::{Side, first_difference};
use quartet_campaign::workload::THREAD_VARIABLES;
use serde_json::{Value, json};

use super::Files;
use crate::formats;

pub fn read(plan: &Frozen, host: &Host, slot: &Slot, side: Side, outcome: &Outcome, files: &Files) -> Result<Reading> {
    let configuration = &plan.configurations[slot.configuration];
    let part = &configuration.parts[slot.part];
    let only = |measurement| Reading { measurements: vec![measurement], ..Reading::default() };
    if let Some(metric) = configuration.metric {
        return Ok(only(measure(&configuration.name, metric, outcome)));
    }
    let mut texts = part.argv[&side].iter().chain(configuration.env[&side].values());
    if plan.turns.is_some() && !texts.any(|text| text.contains("{output")) {
        return Ok(only(Measurement::nanoseconds(RowId::only(&configuration.name), Vec::new())));
    }
    let outputs = files.iter().filter_map(|(path, bytes)| Some((path.strip_prefix(OUTPUT)?.to_owned(), bytes.clone())));
    let stdout = files.get(STDOUT).map_or(&[][..], Vec::as_slice);
    let reading = formats::read(configuration.format, &formats::Output { stdout, files: &outputs.collect() })?;
    let mut reported = expected_environment(configuration, outcome);
    let stage = plan.stage_of(host, side);
    if let Some(expected) = &part.expected {
        check_built_in(expected, &reading, configuration.python.is_some())?;
    }
    if configuration.runs_solvers() {
        reported.push(("/binary_sha256".into(), json!(stage.and_then(|stage| Some(stage.file("solvers")?.sha256)))));
    } else if let (Some(_), Some(stage), Some(environment)) = (&configuration.python, stage, &reading.environment) {
        check_cgbench(environment, stage, configuration.threads)?;
    }
    for (pointer, wanted) in reported {
        // Anybody's artifact is held to what it chooses to report, and ours to everything.
        match reading.environment.as_ref().and_then(|environment| environment.pointer(&pointer)) {
            None if !configuration.runs_solvers() => {}
            found => ensure!(
                found == Some(&wanted),
                "the worker reports {} as its {}, but the plan froze {wanted}",
                found.unwrap_or(&Value::Null),
                &pointer[1..]
            ),
        }
    }
    Ok(reading)
}

/// One launch as one sample.
pub fn measure(name: &str, metric: Metric, outcome: &Outcome) -> Measurement {
    // A ratio needs a positive sample, and the kernel may round a very short CPU time to nothing.
    let sample = |value: u64| vec![value.max(1) as f64];
    match metric {
        Metric::Time => Measurement::nanoseconds(RowId::only(name), sample(outcome.wall_ns)),
        Metric::CpuTime => Measurement::nanoseconds(RowId::new(name, "cpu_time"), sample(outcome.usage.cpu_ns())),
        Metric::PeakMemory => {
            Measurement::bytes(RowId::new(name, "peak_memory"), sample(outcome.usage.peak_memory_bytes))
        }
    }
}

/// Gives a pair's two readings the samples that the agent took from their turns.
pub fn fill_from_turns(readings: &mut [(Side, Reading)], turns: &Turns) -> Result<()> {
    ensure!(turns.first_ns.len() == turns.second_ns.len(), "the two workers took different numbers of turns");
    for ((_, reading), elapsed) in readings.iter_mut().zip([&turns.first_ns, &turns.second_ns]) {
        let [measurement] = &mut reading.measurements[..] else {
            bail!("a worker that takes turns reports exactly one result; give each its own configuration");
        };
        measurement.samples = elapsed.iter().map(|&ns| ns as f64 / f64::from(turns.calls)).collect();
    }
    Ok(())
}

/// `cgbench` names its thread pools and its native module in its own way.
fn check_cgbench(environment: &Value, stage: &Payload, threads: Option<u32>) -> Result<()> {
    let variables = THREAD_VARIABLES.map(|name| (name, &environment["thread_environment"][name]));
    let pools =
        environment["threadpools"].as_array().into_iter().flatten().map(|pool| ("a pool", &pool["num_threads"]));
    let torch = ("Torch", &environment["torch"]["intraop_threads"]);
    for (name, count) in variables.into_iter().chain(pools).chain([torch]).filter(|(_, count)| !count.is_null()) {
        let planned = json!(threads);
        ensure!(
            *count == planned || count.as_str().and_then(|text| text.parse().ok()) == threads,
            "{name} has {count} threads, but the plan froze {planned}"
        );
    }
    let is_staged = |digest| stage.files.iter().any(|file| Ok(file.sha256) == str::parse(digest));
    ensure!(
        environment["native"]["module_sha256"].as_str().is_none_or(is_staged),
        "its native module is not the staged one"
    );
    Ok(())
}

/// `value` without the keys that `other` does not have.
fn shared_keys(value: &Value, other: &Value) -> Value {
    match (value, other) {
        (Value::Object(value), Value::Object(other)) => {
            value.iter().filter_map(|(key, value)| Some((key.clone(), shared_keys(value, other.get(key)?)))).collect()
        }
        (Value::Array(value), Value::Array(other)) if value.len() == other.len() => {
            value.iter().zip(other).map(|(value, other)| shared_keys(value, other)).collect()
        }
        _ => value.clone(),
    }
}

/// Another tool's spec may have keys that ours lacks, and lack some of ours.
fn check_built_in(expected: &Expected, reading: &Reading, is_foreign: bool) -> Result<()> {
    let (frozen, found) = (&expected.spec, reading.spec.as_ref().context("its artifact has no `spec`")?);
    let difference = match is_foreign {
        true => first_difference(&shared_keys(frozen, found), &shared_keys(found, frozen)),
        false => first_difference(frozen, found),
    };
    if let Some((field, frozen, found)) = difference {
        bail!("the worker reports {found} as its spec's {field}, but the plan froze {frozen}");
    }
    let measured = reading.measurements.iter().map(|measurement| &measurement.id);
    let listed: BTreeSet<_> = measured.chain(reading.skipped.iter().map(|skipped| &skipped.id)).collect();
    match listed.symmetric_difference(&expected.rows.iter().collect()).next() {
        Some(row) if listed.contains(row) => bail!("the worker reports `{row}`, which the plan does not have"),
        Some(row) => bail!("the row `{row}` is missing"),
        None => Ok(()),
    }
}

/// JSON pointers into an artifact's `environment`, with their values.
fn expected_environment(configuration: &Configuration, outcome: &Outcome) -> Vec<(String, Value)> {
    let mut expected =
        Vec::from_iter(outcome.placement.requested.cpus.iter().map(|cpus| ("/affinity".into(), json!(cpus))));
    let uuids = &outcome.placement.requested.device_uuids;
    let on_cpu = |settings: &Value| settings["device"] != "cuda" && settings["device"] != "gpu";
    if !uuids.is_empty() && !configuration.spec.iter().chain(&configuration.step).any(on_cpu) {
        expected.push(("/visible_device_uuids".into(), json!(uuids)));
    }
    if let Some(threads) = configuration.threads {
        expected.push(("/threads".into(), json!(threads)));
        expected.extend(THREAD_VARIABLES.map(|name| (format!("/thread_variables/{name}"), json!(threads.to_string()))));
    }
    expected
}
