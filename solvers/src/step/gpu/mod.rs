//! The step on one or more GPUs.
//!
//! `plan` lays a model out and `shard` puts one card's rows there. `engine` steps them all, and `row` times that.

mod engine;
mod mailbox;
mod plan;
mod row;
mod shard;

use anyhow::{Context, Result};
use quartet_campaign::machine::{Facts, placement};
use quartet_campaign::workload::step::{Case, Spec};
use quartet_host::affinity;
use serde_json::{Value, json};

use self::row::Row;
use super::table::columns;
use super::{Measured, bad_flag};
use crate::cuda::{Card, Cards};
use crate::environment::Environment;
use crate::failure::Failure;
use crate::turns::Turns;

pub fn run(
    spec: &Spec,
    request: &placement::Request,
    facts: &Facts,
    mut turns: Option<Turns>,
    show: impl Fn(String) -> Result<()>,
) -> Result<Measured, Failure> {
    check_placement(request)?;
    let mut environment = json!(Environment::capture(1)?);
    let visible = Cards::find()?;
    let ids = request.device_ids.clone().unwrap_or_else(|| visible.default_ids());
    let cards = ids.iter().map(|&id| visible.open(id)).collect::<Result<Vec<_>, _>>()?;
    visible.describe(&cards, &mut environment);
    if request.device_ids.is_some() {
        environment["pinned_cpus"] = json!(move_near(&cards[0], facts)?);
    }
    let peer_links = link(&cards)?;

    let names = Vec::from_iter(cards.iter().map(|card| format!("GPU {} ({})", card.id, card.name()))).join(", ");
    let titles = ["steps", "median", "mean", "p95", "CV", "error"];
    show(format!("{names}, {} evidence. Times are ns a step.\n", spec.evidence_class))?;
    show(columns(&label("row", "mode"), &titles))?;
    let mut rows = Vec::new();
    for case in spec.cases() {
        let row = measure(&cards, spec, case, turns.take()).with_context(|| case.name())?;
        show(lines(&row))?;
        rows.push(row);
    }

    let largest = rows.iter().max_by_key(|row| row.residency.iter().map(|card| card.resident_bytes).sum::<usize>());
    let artifact = json!({
        "environment": environment,
        "provider": { "name": spec.provider },
        "accelerator": {
            "device_ids": ids,
            "peer_links": peer_links,
            "largest_case": largest.map(|row| row.case.name()),
            "devices": largest.map(|row| &row.residency),
            // A run in which they did not has ended with an error.
            "committed_same_epoch": true,
        },
        "cases": Vec::from_iter(rows.iter().map(|row| row.describe(spec))),
    });
    let failures = rows.iter().filter_map(|row| Some(format!("{}: {}", row.case.name(), row.failure()?))).collect();
    Ok(Measured { artifact, failures })
}

fn check_placement(request: &placement::Request) -> Result<(), Failure> {
    let cpu_only = [
        ("affinity", request.affinity.is_some()),
        ("cpu_set", request.cpu_set.is_some()),
        ("thread_cap", request.thread_cap.is_some()),
        ("numa_node", request.numa_node.is_some()),
    ];
    match cpu_only.into_iter().find(|&(_, given)| given) {
        Some((field, _)) => Err(bad_flag(field, "it bounds the CPU step only; leave it out")),
        None => request.validate().map_err(|error| bad_flag(error.field, &error.message)),
    }
}

/// Pins this thread to the CPUs next to the card, where those are known and allowed.
fn move_near(root: &Card, facts: &Facts) -> Result<Option<Vec<u32>>> {
    let topology = &facts.topology;
    let nearby = topology.gpus.iter().filter(|gpu| gpu.uuid == root.uuid()).flat_map(|gpu| &gpu.nearby_cpus);
    let cpus = Vec::from_iter(nearby.copied().filter(|cpu| topology.allowed_cpus.contains(cpu)));
    (!cpus.is_empty()).then(|| affinity::pin(&cpus).map(|()| cpus)).transpose().context("cannot run near the root GPU")
}

/// Each worker reads inputs and writes outputs in the root's memory, and the root reads each worker's epoch.
fn link(cards: &[Card]) -> Result<Vec<Value>> {
    let directions = cards[1..].iter().flat_map(|worker| [(&cards[0], worker), (worker, &cards[0])]);
    directions.map(|(from, to)| from.link_to(to).map(|()| json!({ "from": from.id, "to": to.id }))).collect()
}

fn measure(cards: &[Card], spec: &Spec, case: Case, turns: Option<Turns>) -> Result<Row> {
    match case.dtype {
        32 => Row::measure::<f32>(cards, spec, case, turns),
        _ => Row::measure::<f64>(cards, spec, case, turns),
    }
}

fn label(row: &str, mode: &str) -> String {
    format!("{row:<18} {mode:<12}")
}

fn lines(row: &Row) -> String {
    let line = |result: &row::ModeResult| {
        let cells = result.statistics.as_ref().map_or(vec!["failed".to_owned()], |statistics| {
            let times = [statistics.median_ns, statistics.mean_ns, statistics.p95_ns].map(|time| format!("{time:.1}"));
            let spread = format!("{:.1}%", 100.0 * statistics.coefficient_of_variation);
            [&[row.steps.to_string()], &times[..], &[spread, format!("{:.1e}", result.correctness.max_relative_error)]]
                .concat()
        });
        columns(&label(&row.case.name(), &result.name.to_string()), &cells)
    };
    row.results.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use quartet_campaign::workload::step::{Device, Request};

    use super::*;

    /// No command lists a card twice. This is how one card can test the protocol between several.
    #[test]
    #[ignore = "needs a GPU"]
    fn card_runs_several_shards() {
        let card = Cards::find().unwrap().open(0).unwrap();
        for (shards, np, nh) in [(2, 19, 70), (3, 4, 40)] {
            let (np, nh, max_steps) = (Some(np), Some(nh), Some(50));
            let request =
                Request { device: Some(Device::Gpu), np, nh, max_steps, repeats: Some(1), ..Request::default() };
            let spec = request.resolve().unwrap();
            for case in spec.cases() {
                let row = measure(&vec![card.clone(); shards], &spec, case, None).unwrap();
                assert_eq!((row.failure(), row.residency.len()), (None, shards));
            }
        }
    }
}
