//! The noise probe: an ordinary calibration of a shell loop, and what its journal shows.

use quartet_campaign::journal::{Ending, Entry, SlotEnded};
use quartet_campaign::machine::{CpuTime, Snapshot, placement};
use quartet_campaign::process::Outcome;
use quartet_campaign::statistics::describe::robust_deviation;
use serde_json::{Value, json};

use crate::evidence::{Evidence, JOURNAL};

/// About 10 ms of work that every host can do with nothing sent to it.
const WORK: &str = "i=0; while [ $i -lt 10000 ]; do i=$((i + 1)); done";

/// A figure is `None` where the host lacks the sensor.
#[derive(Debug, Default)]
pub struct Probe {
    pub cpus: Vec<u32>,
    /// The relative spread of the launches' times.
    pub noise: f64,
    /// The CPUs' worth of time that other processes used, anywhere on the host.
    pub foreign_cpus: Option<f64>,
    pub sibling_share: Option<f64>,
    pub steal_share: Option<f64>,
    pub swapped: bool,
    pub gpu_disturbances: Vec<String>,
}

pub fn plan(hosts: &[&str], mut placement: placement::Request) -> Value {
    if placement.affinity.is_none() && placement.cpu_set.is_none() {
        placement.thread_cap.get_or_insert(1);
    }
    let mut configuration = json!(placement);
    configuration["name"] = json!("probe");
    configuration["command"] = json!(["sh", "-c", WORK]);
    json!({
        "schema_version": 1,
        "mode": "calibration",
        "hosts": hosts.join(","),
        "window_pause_seconds": 0,
        "configurations": [configuration],
    })
}

impl Probe {
    /// `None` unless the host finished the probe.
    pub fn read(evidence: &Evidence, host: &str) -> Option<Self> {
        let journal = std::fs::read_to_string(evidence.host_folder(host).join(JOURNAL)).ok()?;
        let (mut launches, mut slots) = (Vec::new(), Vec::new());
        for line in journal.lines() {
            match serde_json::from_str(line).ok()? {
                Entry::Launch(launched) => launches.push(launched.outcome),
                Entry::Slot(slot) => slots.push(*slot),
                Entry::Ended(Ending::Complete) => return Self::of(&launches, &slots),
                Entry::Started(_) | Entry::Ended(_) => {}
            }
        }
        None
    }

    fn of(launches: &[Outcome], slots: &[SlotEnded]) -> Option<Self> {
        let cpus = launches.first()?.placement.observed.clone()?.cpus;
        let (first, last) = (&slots.first()?.before, &slots.last()?.after);
        let log_times = Vec::from_iter(launches.iter().map(|launch| (launch.wall_ns.max(1) as f64).ln()));
        let own_ms: f64 = launches.iter().map(|launch| launch.usage.cpu_ns() as f64 / 1e6).sum();
        let length_ms =
            |slot: &SlotEnded| slot.after.monotonic_ns.saturating_sub(slot.before.monotonic_ns) as f64 / 1e6;
        let elapsed_ms: f64 = slots.iter().map(length_ms).sum();
        // Only the time inside slots counts: between them the agent and the controller are themselves at work.
        let total = |of: fn(&Snapshot) -> Option<CpuTime>, figure: fn(CpuTime) -> f64| {
            slots
                .iter()
                .map(|slot| CpuTime::between(of(&slot.before), of(&slot.after)).map(figure))
                .sum::<Option<f64>>()
        };
        let busy_ms = total(|at| at.all_cpus, |time| time.busy_ms as f64);
        let sibling_ms = total(|at| at.smt_siblings, |time| time.busy_ms as f64 / f64::from(time.cpus));
        // An idle CPU asks for no time, so none is stolen from it; the probe keeps one busy.
        let steal_ms = total(|at| at.measured_cpus, |time| time.steal_ms as f64);
        Some(Self {
            cpus,
            noise: robust_deviation(&log_times),
            foreign_cpus: busy_ms.map(|ms| (ms - own_ms) / elapsed_ms),
            sibling_share: sibling_ms.map(|ms| ms / elapsed_ms),
            steal_share: steal_ms.map(|ms| ms / elapsed_ms),
            swapped: last.swapped_pages > first.swapped_pages,
            gpu_disturbances: last.instruments.gpus.iter().flatten().flat_map(|gpu| gpu.disturbances()).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use quartet_campaign::process::Observed;

    use super::*;

    #[test]
    fn the_probes_own_work_is_no_load() {
        let time = |cpus, busy_ms, steal_ms| Some(CpuTime { cpus, busy_ms, steal_ms });
        let at = |seconds: u64| Snapshot {
            monotonic_ns: seconds * 1_000_000_000,
            measured_cpus: time(1, seconds * 900, seconds * 100),
            smt_siblings: time(2, seconds * 500, 0),
            all_cpus: time(8, seconds * 1400, seconds * 100),
            ..Snapshot::default()
        };
        let mut outcome = Outcome { wall_ns: 1_000_000_000, ..Outcome::default() };
        (outcome.usage.user_ns, outcome.placement.observed) = (900_000_000, Some(Observed::default()));

        let probe = Probe::of(&[outcome], &[SlotEnded { slot: 0, before: at(3), after: at(4) }]).unwrap();
        assert_eq!([probe.foreign_cpus, probe.sibling_share, probe.steal_share], [0.5, 0.25, 0.1].map(Some));
    }
}
