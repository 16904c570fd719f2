//! Who computes each row and where its pages lie: here, on recorded machines, and in a guest with two nodes.

use std::process::Command;

use libtest_mimic::Trial;
use quartet_campaign::workload::step::plan_tasks;
use serde_json::{Value, json};

use crate::support::{Running, SOLVERS, Site, assert_contains, reference_data};
use crate::{BRIEF, list, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        each_task_is_read_back_on_its_own_core,
        rows_are_spread_over_recorded_machines if reference_data("topologies").is_some(),
        pages_lie_on_the_node_of_their_rows if std::env::var_os("QUARTET_GUEST_KERNEL").is_some(),
    ]
}

fn tasks(artifact: &Value) -> &[Value] {
    list(&artifact["cases"][0]["results"][0]["tasks"])
}

fn each_task_is_read_back_on_its_own_core() {
    let site = Site::new();
    let topology = quartet_host::facts().unwrap().topology;
    let cores = topology.physical_cores(&topology.allowed_cpus);
    let run = |flags: &str| {
        site.step(&format!("--provider native --np 5 --nh 100 --dtype 32 {BRIEF} {flags}"), &[]).expect(0);
        let artifact = site.json("matrix.json");
        assert_eq!(artifact["environment"]["affinity"], json!(topology.allowed_cpus));
        assert!(tasks(&artifact).iter().all(|task| task["observed_affinity"] == json!([task["cpu"]])));
        Vec::from(tasks(&artifact))
    };
    assert_eq!(run("").len(), cores.len().min(5));
    assert_eq!(run("--thread-cap 1")[0]["rows"], json!({"start": 0, "end": 5}));
    let last = cores[cores.len() - 1];
    assert_eq!(Vec::from_iter(run(&format!("--cpu-set {last}")).iter().map(|task| task["cpu"].clone())), [last]);
}

fn rows_are_spread_over_recorded_machines() {
    let rows_by_domain = |machine: &str, domains: usize, rows: usize| {
        let (site, capture) = (Site::new(), reference_data(&format!("topologies/{machine}.tar.gz")).unwrap());
        assert!(site.command("tar").arg("-xzf").arg(capture).status().unwrap().success());
        let topology = quartet_host::topology::read(&site.path("")).unwrap();
        let mut all = topology.locality_domains(&topology.allowed_cpus);
        all.truncate(domains);
        let tasks = plan_tasks(rows, &all);
        assert!(tasks.iter().flat_map(|task| task.rows.clone()).eq(0..rows), "{machine}");
        let cpus = Vec::from_iter(tasks.iter().map(|task| task.cpu));
        assert_eq!(topology.physical_cores(&cpus).len(), tasks.len(), "{machine} has two tasks on one core");
        assert!(tasks.iter().all(|task| task.numa_node == topology.node_of(task.cpu)), "{machine}");
        let groups = tasks.chunk_by(|a, b| a.domain == b.domain);
        Vec::from_iter(groups.map(|group| group.iter().map(|task| task.rows.len()).sum::<usize>()))
    };
    for machine in ["amd-4s-sparse-nodes", "arm-2s-128c", "power9-gpu-memory-nodes"] {
        assert_eq!(rows_by_domain(machine, 3, 6), [2, 2, 2], "{machine}");
    }
    for (machine, rows, expected) in [
        ("amd-4s-sparse-nodes", 6, &[1; 6][..]),
        ("amd-4s-sparse-nodes", 128, &[16; 8]),
        // Its cpuset leaves four cores in one domain and two in the other.
        ("amd-4s-cpuset-cgroup2", 128, &[84, 44]),
        ("arm-2s-128c", 6, &[2, 2, 1, 1]),
        ("intel-2s-smt", 128, &[64, 64]),
        ("intel-hybrid", 6, &[6]),
        ("intel-offline-cpu0-node0", 6, &[3, 3]),
        ("power9-gpu-memory-nodes", 128, &[32; 4]),
    ] {
        assert_eq!(rows_by_domain(machine, usize::MAX, rows), expected, "{machine}");
    }
}

fn pages_lie_on_the_node_of_their_rows() {
    let step = format!("{SOLVERS} step --provider native --np 6 --nh 40 --dtype 64 --max-steps 2 --repeats 1");
    let script = format!(
        "set -e; {step} --output -; {step} --output - --numa-node 1; {step} --output - --cpu-set 2,4; \
         {step} --output - --affinity 0 --numa-node 1; ! {step} --cpu-set 1"
    );
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rigs/guest.sh"));
    let ran = Running::of(guest.args(["--file", SOLVERS, "sh", "-c", &script])).finish().expect(0);
    assert_contains(&ran.stderr, "CPU 1 is an SMT sibling");

    let describe = |task: &Value| {
        let nodes = Vec::from_iter(task["observed_pages"].as_object().unwrap().keys().cloned()).join(",");
        format!("{}..{} on {} from {nodes}", task["rows"]["start"], task["rows"]["end"], task["observed_affinity"])
    };
    let artifacts = serde_json::Deserializer::from_str(&ran.stdout).into_iter::<Value>();
    let plans = artifacts.map(|artifact| Vec::from_iter(tasks(&artifact.unwrap()).iter().map(describe)).join("; "));
    assert_eq!(
        Vec::from_iter(plans),
        [
            "0..2 on [0] from 0; 2..3 on [2] from 0; 3..5 on [4] from 1; 5..6 on [6] from 1",
            "0..3 on [4] from 1; 3..6 on [6] from 1",
            "0..3 on [2] from 0; 3..6 on [4] from 1",
            "0..6 on [0] from 1",
        ]
    );
}
