//! A machine's state at a slot boundary, and what two such states say about the time between them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::process::Outcome;

/// Counters run from boot. A missing sensor is `None`, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Since the Unix epoch.
    pub utc_ns: u64,
    pub monotonic_ns: u64,
    /// Over 1, 5 and 15 minutes.
    pub load_average: Option<[f64; 3]>,
    pub measured_cpus: Option<CpuTime>,
    /// The other hardware threads of the measured cores.
    pub smt_siblings: Option<CpuTime>,
    pub all_cpus: Option<CpuTime>,
    pub pressure: Option<Pressure>,
    /// Pages swapped in, plus pages swapped out.
    pub swapped_pages: Option<u64>,
    /// Periods in which a cgroup's CPU quota ran out.
    pub quota_throttles: Option<u64>,
    pub instruments: Instruments,
}

/// Summed over a set of CPUs. The kernel counts in steps of 10 ms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuTime {
    pub cpus: u32,
    pub busy_ms: u64,
    /// Time that the hypervisor gave to another guest.
    pub steal_ms: u64,
}

/// Time in which some task waited for each resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pressure {
    pub cpu_us: u64,
    pub memory_us: u64,
    pub io_us: u64,
}

/// Hardware sensors. Some take milliseconds to read, so neighbouring snapshots may share one reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Instruments {
    /// When they were read.
    pub monotonic_ns: u64,
    /// The lowest and highest among the campaign's measured cores, or a sample of 16 of them.
    pub frequency_khz: Option<[u64; 2]>,
    pub temperatures_celsius: Option<BTreeMap<String, f64>>,
    pub thermal_throttles: Option<u64>,
    pub gpus: Option<Vec<GpuReading>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuReading {
    pub uuid: String,
    pub sm_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    pub temperature_celsius: Option<u32>,
    pub power_milliwatts: Option<u32>,
    /// Why the clocks are held down, idleness and chosen clock settings aside.
    pub throttle_reasons: Option<Vec<String>>,
    /// No worker lives at a slot boundary, so every process on the card is someone else's.
    pub foreign_processes: Option<u32>,
}

/// What a slot's own workers account for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    cpu_ms: f64,
    wall_ms: f64,
}

impl Work {
    pub fn add(&mut self, outcome: &Outcome) {
        self.cpu_ms += outcome.usage.cpu_ns() as f64 / 1e6;
        self.wall_ms += outcome.wall_ns as f64 / 1e6;
    }
}

/// Less than this is within the rounding of the kernel's counters.
const NOTICEABLE_MS: f64 = 50.0;

impl Snapshot {
    /// What disturbed the time between two snapshots, in which a slot did `work`.
    /// The phrases hold no figures, so that a report can group slots by them.
    pub fn disturbances(before: &Self, after: &Self, work: Work) -> Vec<String> {
        let elapsed_ms = after.monotonic_ns.saturating_sub(before.monotonic_ns) as f64 / 1e6;
        let exceeds = |ms: f64, share: f64, cpus: u32| ms > NOTICEABLE_MS.max(share * elapsed_ms * f64::from(cpus));
        let grew = |counter: fn(&Self) -> Option<u64>| counter(before).zip(counter(after)).is_some_and(|(a, b)| b > a);
        let measured = CpuTime::between(before.measured_cpus, after.measured_cpus).unwrap_or_default();
        let siblings = CpuTime::between(before.smt_siblings, after.smt_siblings).unwrap_or_default();
        // Between launches the agent itself keeps one CPU busy, which may be any of these.
        let agent_ms = (elapsed_ms - work.wall_ms).max(0.0);
        let foreign_ms = measured.busy_ms as f64 - work.cpu_ms - agent_ms;
        let stalled_us =
            before.pressure.zip(after.pressure).map_or(0, |(a, b)| b.memory_us.saturating_sub(a.memory_us));

        let checks = [
            (exceeds(foreign_ms, 0.2, measured.cpus), "other processes ran on the measured CPUs"),
            (
                exceeds(siblings.busy_ms as f64 - agent_ms, 0.2, siblings.cpus),
                "SMT siblings of the measured CPUs were busy",
            ),
            (exceeds(measured.steal_ms as f64, 0.05, measured.cpus), "the hypervisor took CPU time"),
            (exceeds(stalled_us as f64 / 1e3, 0.05, 1), "tasks waited for memory"),
            (grew(|snapshot| snapshot.swapped_pages), "the host swapped"),
            (grew(|snapshot| snapshot.quota_throttles), "a cgroup's CPU quota ran out"),
            (grew(|snapshot| snapshot.instruments.thermal_throttles), "the CPU was throttled by heat"),
        ];
        let mut found: Vec<String> = checks.into_iter().filter(|check| check.0).map(|check| check.1.into()).collect();
        let gpus = [before, after].into_iter().flat_map(|snapshot| snapshot.instruments.gpus.iter().flatten());
        for phrase in gpus.flat_map(GpuReading::disturbances) {
            if !found.contains(&phrase) {
                found.push(phrase);
            }
        }
        found
    }
}

impl CpuTime {
    /// The time spent from one reading to a later one.
    pub fn between(before: Option<Self>, after: Option<Self>) -> Option<Self> {
        let (before, after) = before.zip(after)?;
        Some(Self {
            cpus: after.cpus,
            busy_ms: after.busy_ms.saturating_sub(before.busy_ms),
            steal_ms: after.steal_ms.saturating_sub(before.steal_ms),
        })
    }
}

impl GpuReading {
    pub fn disturbances(&self) -> impl Iterator<Item = String> {
        let shared = (self.foreign_processes > Some(0)).then(|| format!("other processes used {}", self.uuid));
        let reasons = self.throttle_reasons.iter().flatten();
        reasons.map(|reason| format!("{} was throttled ({reason})", self.uuid)).chain(shared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ms: u64, busy_ms: u64, steal_ms: u64) -> Snapshot {
        Snapshot {
            monotonic_ns: ms * 1_000_000,
            measured_cpus: Some(CpuTime { cpus: 1, busy_ms, steal_ms }),
            swapped_pages: Some(7),
            ..Snapshot::default()
        }
    }

    fn work(cpu_ms: f64, wall_ms: f64) -> Work {
        Work { cpu_ms, wall_ms }
    }

    #[test]
    fn an_ordinary_slot_is_quiet() {
        assert!(Snapshot::disturbances(&at(0, 0, 0), &at(1000, 1000, 10), work(980.0, 999.0)).is_empty());
        // Launches so short that half of the time is the agent's.
        assert!(Snapshot::disturbances(&at(0, 0, 0), &at(1000, 1000, 0), work(500.0, 500.0)).is_empty());
        // One tick of each counter can land in a slot of a millisecond.
        assert!(Snapshot::disturbances(&at(0, 0, 0), &at(1, 10, 10), work(0.5, 0.5)).is_empty());
    }

    #[test]
    fn a_missing_sensor_is_no_disturbance() {
        assert!(Snapshot::disturbances(&Snapshot::default(), &at(1000, 1000, 500), work(0.0, 1000.0)).is_empty());
    }

    #[test]
    fn each_disturbance_is_named_once() {
        let gpu = GpuReading { uuid: "GPU-a".into(), foreign_processes: Some(1), ..GpuReading::default() };
        let instruments = Instruments { gpus: Some(vec![gpu]), ..Instruments::default() };
        let before = Snapshot { instruments: instruments.clone(), ..at(0, 0, 0) };
        let after = Snapshot { instruments, swapped_pages: Some(8), ..at(1000, 900, 100) };
        assert_eq!(
            Snapshot::disturbances(&before, &after, work(450.0, 999.0)),
            [
                "other processes ran on the measured CPUs",
                "the hypervisor took CPU time",
                "the host swapped",
                "other processes used GPU-a"
            ]
        );
    }
}
