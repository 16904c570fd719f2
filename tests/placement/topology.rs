//! `agent inspect`, most of all on captures of real machines, against hwloc's answers.

use std::path::Path;
use std::process::Command;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::direct::in_guest;
use crate::support::*;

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
    let captured = |machine| {
        let capture = reference_data(&format!("topologies/{machine}"));
        let is_missing = capture.is_none();
        let test = move || capture.map(|capture| agrees_with_hwloc(&capture)).ok_or("no reference data".into());
        Trial::test(format!("topology::{machine}"), test).with_ignored_flag(is_missing)
    };
    let mut trials = crate::trials![
        a_folder_that_is_no_sysroot_is_refused,
        packages_stand_in_for_caches_that_cannot_be_read,
        the_guest_is_seen_within_the_allowed_cpus if in_guest(),
    ];
    trials.extend(MACHINES.map(captured));
    trials
}

fn inspect(command: &mut Command) -> Value {
    serde_json::from_str(&Running::of(command.arg("--json")).finish().expect(0).stdout).unwrap()
}

fn a_folder_that_is_no_sysroot_is_refused() {
    let ran = Running::of(Command::new(AGENT).args(["inspect", "--sysroot", "/dev"])).finish();
    ran.expect(2).says("/dev/sys/devices/system/cpu/online");
}

fn packages_stand_in_for_caches_that_cannot_be_read() {
    let site = Site::new();
    site.write("sys/devices/system/cpu/online", "0-3\n");
    for (cpu, package) in ["5", "a", "5", "a"].into_iter().enumerate() {
        site.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/core_siblings"), package);
    }
    let found = inspect(site.command(AGENT).args(["inspect", "--sysroot", "."]));
    assert_eq!((&found["llc_groups"], &found["llc_level"]), (&json!([[0, 2], [1, 3]]), &Value::Null));
    assert_eq!(found["locality_domains"][1], json!({"numa_node": null, "llc_group": 1, "cpus": [1, 3]}));
}

fn the_guest_is_seen_within_the_allowed_cpus() {
    let found = inspect(Command::new("taskset").args(["-c", "1-5", AGENT, "inspect"]));
    assert_eq!(found["allowed_cpus"], json!([1, 2, 3, 4, 5]));
    assert_eq!(found["cores"], json!([[0, 1], [2, 3], [4, 5], [6, 7]]));
    assert_eq!(
        found["locality_domains"],
        json!([{"numa_node": 0, "llc_group": 0, "cpus": [1, 2]}, {"numa_node": 1, "llc_group": 1, "cpus": [4]}])
    );
}

fn agrees_with_hwloc(capture: &Path) {
    let site = Site::new();
    Running::of(site.command("tar").arg("-xzf").arg(capture.with_extension("tar.gz"))).finish().expect(0);
    let found = inspect(site.command(AGENT).args(["inspect", "--sysroot", "."]));

    let mut expected = site.json(capture.with_extension("expected.json").to_str().unwrap());
    // hwloc gives a memory-only node the CPUs near it.
    for node in expected["cpuless_nodes_per_sysfs"].as_array().unwrap().clone() {
        expected["numa_nodes"][node.to_string()] = json!([]);
    }
    for key in ["online_cpus", "allowed_cpus", "allowed_nodes", "packages", "cores", "llc_groups", "numa_nodes"] {
        assert_eq!(found[key], expected[key], "{key}");
    }
    assert_eq!(format!("L{}Cache", found["llc_level"]), expected["llc_type"]);
}
