//! `controller doctor` on live hosts.

use libtest_mimic::Trial;
use serde_json::json;

use crate::campaigns::fixed;
use crate::direct::*;
use crate::support::*;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        it_probes_the_host_and_leaves_nothing if !in_guest(),
        a_held_host_is_not_waited_for_and_a_lost_one_fails if !in_guest(),
    ]
}

fn it_probes_the_host_and_leaves_nothing() {
    let (site, cpu) = (Site::new(), *facts().topology.allowed_cpus.last().unwrap());
    let _neighbour = neighbour(facts().topology.allowed_cpus[0]);
    let ran = site.controller(&["doctor", "--affinity", &cpu.to_string()]).expect(0);
    let ran = ran.says(&format!("noise between launches, on CPUs {cpu}")).says("other processes kept");
    assert_eq!(ran.stdout.contains("Delegate=yes"), !has_cgroup());
    assert!(!site.path("quartet-results").exists());
    site.controller(&["doctor", "--affinity", "5000"]).expect(2).says("CPU 5000");
}

fn a_held_host_is_not_waited_for_and_a_lost_one_fails() {
    let (site, plan) = fixed(|_| "sleep 600".into(), json!({}));
    let services = ["held", "idle", "lost"].map(|name| site.serve(name));
    site.fleet(&services);
    let [_held, _idle, lost] = services;
    drop(lost);
    site.submit(&plan, &["--fleet", "fleet.toml", "--hosts", "held", "--detach"]).expect(0);
    let ran = site.controller(&["doctor", "--fleet", "fleet.toml"]).expect(4).says("lost: cannot reach the agent");
    let (held, idle) = ran.stdout.split_once("\nidle: ").unwrap();
    assert_contains(held, "not run: the host is held by");
    assert_contains(idle, "noise between launches");
}
