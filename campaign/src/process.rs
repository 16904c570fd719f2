//! What became of one launch, and how two launches take turns.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::machine::id_list;
use crate::machine::placement::Placement;

/// Everything that the supervisor saw of one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub end: End,
    /// From just before `exec` until the process had ended.
    pub wall_ns: u64,
    pub usage: Usage,
    pub placement: Receipt,
    pub containment: Containment,
    pub stdout: Output,
    pub stderr: Output,
    /// Processes that outlived the worker, or its pair, and were killed.
    pub stragglers: u32,
}

/// Why a process ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    OutOfMemory,
    NotStarted(String),
    /// It broke the turn-taking protocol.
    Protocol(String),
    /// The campaign was cancelled, or the other worker of its pair failed.
    #[default]
    Cancelled,
}

impl End {
    pub fn succeeded(&self) -> bool {
        *self == Self::Exited(0)
    }
}

/// Reads after "the worker".
impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Signalled(signal) => write!(f, "was killed by signal {signal}{}", signal_name(*signal)),
            Self::TimedOut => f.write_str("timed out"),
            Self::OutOfMemory => f.write_str("ran out of memory"),
            Self::NotStarted(reason) => write!(f, "could not start: {reason}"),
            Self::Protocol(reason) => write!(f, "did not take turns: {reason}"),
            Self::Cancelled => f.write_str("was cancelled"),
        }
    }
}

/// Linux's numbers, whichever system reads the evidence.
fn signal_name(signal: i32) -> &'static str {
    match signal {
        1 => " (SIGHUP)",
        2 => " (SIGINT)",
        4 => " (SIGILL, an instruction that this CPU lacks)",
        6 => " (SIGABRT)",
        7 => " (SIGBUS)",
        8 => " (SIGFPE)",
        9 => " (SIGKILL)",
        11 => " (SIGSEGV)",
        13 => " (SIGPIPE)",
        15 => " (SIGTERM)",
        31 => " (SIGSYS, a forbidden system call)",
        _ => "",
    }
}

/// What the process used, with the children that it waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub user_ns: u64,
    pub system_ns: u64,
    /// The largest resident set of any one of those processes.
    pub peak_memory_bytes: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
}

impl Usage {
    pub fn cpu_ns(&self) -> u64 {
        self.user_ns.saturating_add(self.system_ns)
    }

    /// The counts since an `earlier` reading. The peak is kept.
    pub fn since(&self, earlier: &Self) -> Self {
        let grown = |count: fn(&Self) -> u64| count(self).saturating_sub(count(earlier));
        Self {
            user_ns: grown(|usage| usage.user_ns),
            system_ns: grown(|usage| usage.system_ns),
            peak_memory_bytes: self.peak_memory_bytes,
            minor_faults: grown(|usage| usage.minor_faults),
            major_faults: grown(|usage| usage.major_faults),
            voluntary_switches: grown(|usage| usage.voluntary_switches),
            involuntary_switches: grown(|usage| usage.involuntary_switches),
        }
    }
}

/// Where a process was asked to run, and where the kernel says that it ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub requested: Placement,
    /// `None` if the process never started.
    pub observed: Option<Observed>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    /// Read back just before `exec`.
    pub cpus: Vec<u32>,
    /// The nodes that its memory was bound to, read back just before `exec`; `None` if it was not bound.
    pub memory_nodes: Option<Vec<u32>>,
    /// The main thread's CPUs once it had ended.
    pub cpus_at_exit: Option<Vec<u32>>,
    /// The value of `CUDA_VISIBLE_DEVICES` that it was given.
    pub visible_devices: Option<String>,
}

impl Receipt {
    /// How the observed placement departs from the requested one, if it does.
    pub fn mismatch(&self) -> Option<String> {
        let observed = self.observed.as_ref()?;
        if let Some(cpus) = &self.requested.cpus {
            let departure = |verb, seen| {
                Some(format!("CPUs {} were requested, but {verb} {}", id_list::format(cpus), id_list::format(seen)))
            };
            if observed.cpus != *cpus {
                return departure("the kernel granted", &observed.cpus);
            }
            if let Some(last) = observed.cpus_at_exit.as_ref().filter(|last| last.iter().any(|c| !cpus.contains(c))) {
                return departure("the worker moved itself to", last);
            }
        }
        if let Some(node) = self.requested.numa_node.filter(|&node| observed.memory_nodes != Some(vec![node])) {
            return Some(format!("memory node {node} was requested, but the worker was not bound to it"));
        }
        let devices = self.requested.device_uuids.join(",");
        (!devices.is_empty() && observed.visible_devices.as_ref() != Some(&devices))
            .then(|| format!("GPUs {devices} were requested, but the worker was not shown exactly those"))
    }
}

/// What made sure that nothing outlived the launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Containment {
    Cgroup,
    #[default]
    Subreaper,
}

/// The size of one output stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// All that the process wrote.
    pub bytes: u64,
    /// Only the head and the tail were kept.
    pub truncated: bool,
}

/// How two live workers take turns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TurnRule {
    /// Unrecorded pairs of turns, which size the batch.
    pub warmup_pairs: u32,
    /// Recorded pairs of turns.
    pub pairs: u32,
    /// How long a turn should take, in milliseconds.
    pub target_ms: u32,
    /// The most calls in one turn.
    pub max_calls: u32,
}

impl Default for TurnRule {
    fn default() -> Self {
        Self { warmup_pairs: 5, pairs: 50, target_ms: 10, max_calls: 1000 }
    }
}

impl TurnRule {
    /// The batch that brings a turn to the target, given that the slower worker took `elapsed_ns` for `calls`.
    pub fn resize(&self, calls: u32, elapsed_ns: u64) -> u32 {
        let wanted = f64::from(self.target_ms) * 1e6 * f64::from(calls) / elapsed_ns.max(1) as f64;
        (wanted.round() as u32).min(self.max_calls).max(1)
    }
}

/// The recorded turns of one pair of workers. Entry `j` of each list belongs to pair `j`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turns {
    /// Calls in every turn of both workers.
    pub calls: u32,
    pub first_ns: Vec<u64>,
    pub second_ns: Vec<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_aims_at_the_target_within_its_limits() {
        let rule = TurnRule::default();
        assert_eq!(rule.resize(4, 400_000), 100);
        assert_eq!(rule.resize(1, 0), 1000);
        assert_eq!(rule.resize(1, u64::MAX), 1);
    }

    #[test]
    fn a_receipt_shows_any_departure_from_the_request() {
        let requested = Placement { cpus: Some(vec![2, 3]), numa_node: Some(1), device_uuids: vec!["GPU-a".into()] };
        let right = Observed {
            cpus: vec![2, 3],
            memory_nodes: Some(vec![1]),
            cpus_at_exit: Some(vec![3]),
            visible_devices: Some("GPU-a".into()),
        };
        let mismatch = |observed| Receipt { requested: requested.clone(), observed: Some(observed) }.mismatch();
        assert_eq!(mismatch(right.clone()), None);
        for (observed, expected) in [
            (Observed { cpus: vec![2], ..right.clone() }, "the kernel granted 2"),
            (Observed { cpus_at_exit: Some(vec![0, 2]), ..right.clone() }, "moved itself to 0,2"),
            (Observed { memory_nodes: None, ..right.clone() }, "memory node 1"),
            (Observed { visible_devices: None, ..right.clone() }, "GPUs GPU-a"),
        ] {
            assert!(mismatch(observed).unwrap().contains(expected), "{expected}");
        }
    }
}
