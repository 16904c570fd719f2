//! Runs this whole suite again on two NUMA nodes, in each mode of containment.

use std::process::Command;

use libtest_mimic::Trial;

use crate::direct::*;
use crate::support::*;

/// Makes the cgroup `service`, with controllers to pass on.
const SERVICE: &str = "cd /sys/fs/cgroup; echo +cpuset +memory >cgroup.subtree_control; mkdir service; cd service";
/// Hands it to an ordinary user, as a service manager does.
const DELEGATE: &str = "chown bench . cgroup.procs cgroup.subtree_control";

pub fn trials() -> Vec<Trial> {
    let has_kernel = std::env::var_os("QUARTET_GUEST_KERNEL").is_some();
    crate::trials![
        with_a_subreaper if has_kernel,
        with_a_cgroup if has_kernel,
        only_a_delegated_cgroup_is_taken if has_kernel,
    ]
}

fn with_a_subreaper() {
    run_suite(r#"exec "$@""#, "a_memory_limit_needs_a_cgroup");
}

fn with_a_cgroup() {
    let enter = r#"echo $$ >cgroup.procs; export QUARTET_CGROUP=$PWD; exec su bench -c 'exec "$@"' -- sh "$@""#;
    run_suite(&format!("{SERVICE}; {DELEGATE}; {enter}"), "running_out_of_memory_is_told_apart");
}

fn only_a_delegated_cgroup_is_taken() {
    let alone = |user| format!(r#"sh -c 'echo $$ >cgroup.procs; exec su {user} -c "exec {AGENT} inspect"'"#);
    let mark = format!("{} worker mark-delegated", this_binary());
    let shared = format!("echo $$ >cgroup.procs; sleep 600 & {}; kill $!; wait", alone("root"));
    let with_its_parent = format!("{AGENT} stdio || true; {AGENT} inspect; grep -q quartet-agent /proc/$$/cgroup");
    let steps = [SERVICE, &alone("root"), DELEGATE, &alone("bench"), &mark, &alone("root"), &shared, &with_its_parent];
    let report = in_a_guest(&steps.join("; "), &[]);
    let modes = report.lines().filter_map(|line| line.strip_prefix("Containment")?.split_whitespace().next());
    // Root's right to write is no delegation; ownership and the mark are; only the agent's parent may share it.
    assert_eq!(Vec::from_iter(modes), ["subreaper", "cgroup", "cgroup", "subreaper", "cgroup"]);
}

/// `script` is given the command that runs the suite. The tests that need this guest must not be ignored there.
fn run_suite(script: &str, only_in_this_mode: &str) {
    let report = in_a_guest(script, &[&this_binary(), "--test-threads=1", "--color=never"]);
    let report = Vec::from_iter(report.split_whitespace()).join(" ");
    for test in [only_in_this_mode, "a_served_worker_runs_on_node_1", "a_served_worker_cannot_read_the_agents_secrets"]
    {
        assert_contains(&report, &format!("{test} ... ok"));
    }
}

fn in_a_guest(script: &str, arguments: &[&str]) -> String {
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rigs/guest.sh"));
    for file in [&this_binary(), AGENT, CONTROLLER] {
        guest.args(["--file", file]);
    }
    Running::of(guest.args(["sh", "-ec", script, "sh"]).args(arguments)).finish().expect(0).stdout
}
