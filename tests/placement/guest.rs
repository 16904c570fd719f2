//! Runs this whole suite again on two NUMA nodes, in each mode of containment.

use std::process::Command;

use libtest_mimic::Trial;

use crate::support::*;

pub fn trials() -> Vec<Trial> {
    let has_kernel = std::env::var_os("QUARTET_GUEST_KERNEL").is_some();
    crate::trials![with_a_subreaper if has_kernel, with_a_delegated_cgroup if has_kernel]
}

/// Root could write to any cgroup here, and must still use none.
fn with_a_subreaper() {
    assert_contains(run_suite(r#"exec "$@""#), "a_memory_limit_needs_a_cgroup ... ok");
}

/// Delegated as a service manager does it, to an ordinary user.
fn with_a_delegated_cgroup() {
    let delegate = r#"cd /sys/fs/cgroup && echo +cpuset +memory >cgroup.subtree_control && mkdir service &&
        chown bench service service/cgroup.procs service/cgroup.subtree_control && echo $$ >service/cgroup.procs &&
        cd /tmp && exec su bench -c 'exec "$@"' -- sh "$@""#;
    assert_contains(run_suite(delegate), "running_out_of_memory_is_told_apart ... ok");
}

/// Gives `script` the command that runs the suite, and returns the suite's report.
fn run_suite(script: &str) -> String {
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rigs/guest.sh"));
    for file in [&this_binary(), env!("CARGO_BIN_EXE_agent"), env!("CARGO_BIN_EXE_controller")] {
        guest.args(["--file", file]);
    }
    let output =
        guest.args(["sh", "-c", script, "sh", &this_binary(), "--test-threads=1", "--color=never"]).output().unwrap();
    let report = text(&output.stdout).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(output.status.success(), "{}\n{}", text(&output.stdout), text(&output.stderr));
    assert_contains(&report, "a_sandbox_hides_only_what_it_is_told_to ... ok");
    report
}
