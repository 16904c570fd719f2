//! Captures of real machines, against hwloc's answers.

use std::path::Path;
use std::process::Command;

use libtest_mimic::Trial;
use serde_json::{Value, json};

const MACHINES: [&str; 7] = [
    "amd-4s-cpuset-cgroup2",
    "amd-4s-sparse-nodes",
    "arm-2s-128c",
    "intel-2s-smt",
    "intel-hybrid",
    "intel-offline-cpu0-node0",
    "power9-gpu-memory-nodes",
];

pub fn trials() -> Vec<Trial> {
    let data = std::env::var_os("QUARTET_TEST_DATA");
    let trial = |machine| {
        let capture = Path::new(&data.clone().unwrap_or_default()).join("topologies").join(machine);
        crate::trial(&format!("topology::{machine}"), move || agrees_with_hwloc(&capture), data.is_some())
    };
    MACHINES.map(trial).into()
}

fn agrees_with_hwloc(capture: &Path) {
    let sysroot = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    assert!(
        tar.arg("-xzf").arg(capture.with_extension("tar.gz")).arg("-C").arg(sysroot.path()).status().unwrap().success()
    );
    let found = json!(quartet_host::topology::read(sysroot.path()).unwrap());

    let mut expected: Value =
        serde_json::from_slice(&std::fs::read(capture.with_extension("expected.json")).unwrap()).unwrap();
    // hwloc gives a memory-only node the CPUs near it.
    for node in expected["cpuless_nodes_per_sysfs"].as_array().unwrap().clone() {
        expected["numa_nodes"][node.to_string()] = json!([]);
    }
    for key in ["online_cpus", "allowed_cpus", "allowed_nodes", "packages", "cores", "llc_groups", "numa_nodes"] {
        assert_eq!(found[key], expected[key], "{key}");
    }
    assert_eq!(format!("L{}Cache", found["llc_level"]), expected["llc_type"]);
}
