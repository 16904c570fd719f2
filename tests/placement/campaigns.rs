//! Placement, containment and host evidence, through the real controller and agent.

use libtest_mimic::Trial;
use quartet_campaign::machine::id_list;
use serde_json::{Value, json};

use crate::containment::DAEMON;
use crate::direct::*;
use crate::support::*;

pub fn trials() -> Vec<Trial> {
    let facts = facts();
    let several_cpus = facts.topology.allowed_cpus.len() > 1;
    crate::trials![
        a_served_worker_runs_on_node_1 if in_guest(),
        an_impossible_request_exits_before_anything_runs,
        a_sibling_is_no_core if in_guest(),
        the_agent_steps_aside_but_unpinned_workers_do_not if several_cpus,
        a_worker_that_moves_fails_the_campaign if several_cpus && !has_cgroup(),
        nothing_outlives_its_slot,
        a_memory_limit_ends_the_worker if has_cgroup(),
        growth_from_2_to_4_megabytes_is_a_regression if !in_guest(),
        cpu_time_leaves_sleep_out if !in_guest(),
        a_disturbed_slot_is_footnoted_and_kept if !in_guest(),
        a_served_worker_cannot_read_the_agents_secrets if facts.capabilities.landlock,
    ]
}

/// A site with `fixed_stages` that run `prologue`, and its plan, with `keys` added to the configuration.
pub fn fixed(prologue: impl FnOnce(&Site) -> String, keys: Value) -> (Site, Value) {
    let (site, mut plan) = (Site::new(), fixed_plan());
    site.fixed_stages(1000, 1000, &prologue(&site));
    plan["configurations"][0].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    (site, plan)
}

/// The distinct lines that the campaign's workers printed.
pub fn printed(site: &Site, host: &str) -> Vec<String> {
    let mut cat = site.command("sh");
    let ran = Running::of(cat.args(["-c", &format!("cat out/hosts/{host}/*/*/stdout | sort -u")])).finish();
    ran.stdout.lines().map(String::from).collect()
}

fn a_served_worker_runs_on_node_1() {
    let (site, plan) = fixed(|_| format!("{} worker pages", this_binary()), json!({"numa_node": 1, "cpu_set": [6]}));
    let service = site.serve("two-nodes");
    site.fleet([&service]);
    site.submit(&plan, &["--fleet", "fleet.toml"]).expect(0);
    assert_eq!(printed(&site, "two-nodes"), ["cpus [6], pages on 1"]);
    for launch in site.journal("out", "two-nodes", "launch") {
        let receipt = &launch["outcome"]["placement"];
        assert_eq!(receipt["requested"], json!({"cpus": [6], "numa_node": 1, "device_uuids": []}));
        assert_eq!([&receipt["observed"]["cpus"], &receipt["observed"]["memory_nodes"]], [&json!([6]), &json!([1])]);
    }
}

fn refused(keys: Value, expected: &str) {
    let (site, plan) = fixed(|site| format!("touch {}", site.at("ran")), keys);
    site.submit(&plan, &[]).expect(2).says("plan.json:").says(expected);
    assert!(!site.path("ran").exists() && !site.path("out").exists());
}

fn an_impossible_request_exits_before_anything_runs() {
    refused(json!({"affinity": [facts().topology.allowed_cpus[0], 5000]}), "CPU 5000 is absent or offline");
    refused(json!({"numa_node": 5000}), "numa_node");
    refused(json!({"device_ids": [5000]}), "device_ids");
}

fn a_sibling_is_no_core() {
    refused(json!({"cpu_set": [4, 5]}), "CPU 5 is an SMT sibling; choose from 0,2,4,6");
}

fn the_agent_steps_aside_but_unpinned_workers_do_not() {
    let look = r#"field() { awk -v key=$2: '$1 == key { print $2 }' /proc/$1/status; }
        echo $(field $$ Cpus_allowed_list) $(field $PPID Cpus_allowed_list) $(field $(field $PPID PPid) Cpus_allowed_list)"#;
    let topology = facts().topology;
    let cpu = topology.allowed_cpus[0];
    let (site, mut plan) = fixed(|_| look.into(), json!({"affinity": [cpu]}));
    let unpinned = json!({"name": "free", "command": ["{stage}/bench", "{output}"], "format": "artifact"});
    plan["configurations"].as_array_mut().unwrap().push(unpinned);
    site.submit(&plan, &[]).expect(0);

    let spare = topology.spare_cpus(&[cpu]).unwrap();
    assert!(!spare.contains(&cpu) && (!in_guest() || spare == [2, 3, 4, 5, 6, 7]));
    let [spare, all] = [&spare, &topology.allowed_cpus].map(|cpus| id_list::format(cpus));
    let (seen, expected) =
        (printed(&site, "local"), [cpu.to_string(), all].map(|own| format!("{own} {spare} {spare}")));
    assert!(seen.len() == 2 && expected.iter().all(|line| seen.contains(line)), "{seen:?}");
}

fn a_worker_that_moves_fails_the_campaign() {
    let cpus = facts().topology.allowed_cpus;
    let (site, plan) = fixed(|_| format!("taskset -pc {} $$", cpus[1]), json!({"affinity": [cpus[0]]}));
    site.submit(&plan, &[]).expect(4).says(&format!("the worker moved itself to {}", cpus[1]));
}

fn nothing_outlives_its_slot() {
    let prologue = |site: &Site| {
        let list = site.at("daemons");
        format!("for pid in $(cat {list}); do [ ! -e /proc/$pid ]; done\n{DAEMON}\ncat pid >>{list}")
    };
    let (site, plan) = fixed(prologue, json!({}));
    site.write("daemons", "");
    site.submit(&plan, &[]).expect(0);
    let launches = site.journal("out", "local", "launch");
    assert_eq!(site.read("daemons").lines().filter(|pid| !is_alive(pid.parse().unwrap())).count(), launches.len());
    for launch in launches {
        assert_eq!(launch["outcome"]["stragglers"], 1);
        assert_eq!(launch["outcome"]["containment"], if has_cgroup() { "cgroup" } else { "subreaper" });
    }
    let subtree = quartet_host::cgroup::adopted().into_iter().flat_map(|subtree| subtree.read_dir().unwrap());
    assert_eq!(subtree.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), usize::from(has_cgroup()));
}

fn a_memory_limit_ends_the_worker() {
    let (site, plan) = fixed(|_| format!("{} worker touch 64", this_binary()), json!({"memory_limit_bytes": 32 << 20}));
    site.submit(&plan, &[]).expect(4).says("ran out of memory");
    assert_eq!(site.journal("out", "local", "launch")[0]["outcome"]["end"], "out_of_memory");
}

fn gate_on(metric: &str, old: &str, new: &str) -> Ran {
    Site::new().controller(&["ab", "--metric", metric, "--rounds", "1", "--warmups", "0", old, new])
}

fn growth_from_2_to_4_megabytes_is_a_regression() {
    let [old, new] = ["4k", "2M"].map(|size| format!("dd if=/dev/zero of=/dev/null count=1 bs={size}"));
    gate_on("peak-memory", &old, &new).expect(1);
}

fn cpu_time_leaves_sleep_out() {
    gate_on("cpu-time", "sleep 0.05", "dd if=/dev/zero of=/dev/null count=50000 bs=1").expect(1);
}

fn a_disturbed_slot_is_footnoted_and_kept() {
    let cpu = facts().topology.allowed_cpus[0];
    let once = |site: &Site| format!("[ $QUARTET_PREFLIGHT ] || ! mkdir {} || sleep 1", site.at("slept"));
    let (site, plan) = fixed(once, json!({"affinity": [cpu]}));
    let _neighbour = neighbour(cpu);
    site.submit(&plan, &[]).expect(0).says("other processes ran on the measured CPUs");

    let slot = &site.journal("out", "local", "slot")[0];
    assert_eq!(slot["before"]["measured_cpus"]["cpus"], 1);
    assert!(slot["after"]["monotonic_ns"].as_u64() > slot["before"]["monotonic_ns"].as_u64());
    assert_eq!(site.journal("out", "local", "started")[0]["facts"]["fingerprint"]["id"], facts().fingerprint.id);
    let samples = site.controller(&["report", "out", "--format", "samples-csv"]).expect(0).stdout;
    assert_eq!(samples.lines().count(), 1 + 16 * 3);
}

fn a_served_worker_cannot_read_the_agents_secrets() {
    let files = ["pki/ca.pem", "pki/one.key", "pki/ca.key", "one/state/other-campaign"];
    let try_each =
        |site: &Site| files.map(|file| format!("! cat {} >/dev/null || echo {file}\n", site.at(file))).concat();
    let (site, plan) = fixed(try_each, json!({}));
    let service = site.serve("one");
    site.write("one/state/other-campaign", "samples");
    site.fleet([&service]);
    site.submit(&plan, &["--fleet", "fleet.toml"]).expect(0);
    assert_eq!(printed(&site, "one"), ["pki/ca.pem"]);
}
