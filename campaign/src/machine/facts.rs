//! All that an agent tells about its machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Topology;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub hostname: String,
    /// As Rust spells it: `x86_64`, `aarch64`.
    pub arch: String,
    pub topology: Topology,
    pub fingerprint: Fingerprint,
    pub tuning: Tuning,
    pub capabilities: Capabilities,
}

/// The hardware and software that results depend on. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A digest of the other fields: equal on machines that are built and installed alike.
    pub id: String,
    pub cpu_model: Option<String>,
    pub microcode: Option<String>,
    pub logical_cpus: usize,
    pub physical_cores: usize,
    pub numa_nodes: usize,
    /// Rounded, because the kernel's total moves a little from boot to boot.
    pub memory_gib: Option<u64>,
    pub product: Option<String>,
    pub virtual_machine: bool,
    pub gpus: Vec<String>,
    pub gpu_driver: Option<String>,
    pub os: Option<String>,
    pub kernel: Option<String>,
    pub libc: Option<String>,
}

impl Fingerprint {
    /// Sets `id` from the other fields.
    pub fn identified(mut self) -> Self {
        self.id.clear();
        let json = serde_json::to_vec(&self).expect("a fingerprint is plain data");
        self.id = hex::encode(&Sha256::digest(json)[..8]);
        self
    }
}

/// Settings that an administrator can change and that move timings. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// The allowed CPUs under each frequency governor.
    pub governors: BTreeMap<String, Vec<u32>>,
    pub turbo: Option<bool>,
    /// Whether turbo is switched by `intel_pstate/no_turbo`, not by `cpufreq/boost`.
    pub intel_pstate: bool,
    pub clock_source: Option<String>,
    pub available_clock_sources: Vec<String>,
    pub swap_bytes: Option<u64>,
    pub numa_balancing: Option<bool>,
    pub transparent_hugepages: Option<String>,
    /// The CPUs' worth of time that a cgroup quota leaves this process; `None` without a quota.
    pub cpu_quota: Option<f64>,
}

/// What the kernel lets the agent do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capabilities {
    /// The controllers of the cgroup delegated to the agent; `None` without one.
    pub cgroup_controllers: Option<Vec<String>>,
    pub numa_calls: bool,
    pub landlock: bool,
    /// Why GPUs could not be listed; `None` if they could.
    pub gpu_error: Option<String>,
}
