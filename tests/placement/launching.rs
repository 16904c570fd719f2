//! What a worker is given, and what is recorded of it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use libtest_mimic::Trial;
use quartet_agent::supervisor::Launch;
use quartet_campaign::machine::placement::Placement;
use quartet_campaign::process::{End, Output};

use crate::direct::*;
use crate::support::*;

pub fn trials() -> Vec<Trial> {
    let facts = facts();
    crate::trials![
        a_worker_gets_only_what_it_was_given,
        each_way_of_ending_is_told_apart,
        a_program_that_cannot_run_is_explained,
        a_long_log_keeps_its_head_and_tail,
        peak_memory_is_the_workers_own,
        a_pinned_worker_sees_its_cpu,
        a_request_that_the_kernel_would_narrow_is_refused,
        a_worker_cannot_leave_its_cpus_unnoticed if facts.topology.allowed_cpus.len() > 1,
        memory_is_bound_to_the_node if facts.capabilities.numa_calls,
        a_worker_is_shown_only_its_gpus,
    ]
}

fn on_cpus(cpus: &[u32], launch: Launch) -> Launch {
    Launch { placement: Placement { cpus: Some(cpus.into()), ..Placement::default() }, ..launch }
}

fn a_worker_gets_only_what_it_was_given() {
    let mut supervisor = supervisor();
    let mut output = |launch| text(&supervisor.run(&launch).unwrap().stdout);
    let env = output(launch(&["env"]));
    assert_eq!(Vec::from_iter(env.lines().filter(|line| !line.starts_with("CUDA_"))), ["PATH=/usr/bin:/bin"]);
    assert_eq!(output(launch(&["readlink", "/proc/self/fd/0"])), "/dev/null");
    assert_eq!(output(launch(&["ls", "/proc/self/fd"])), "0\n1\n2\n3", "3 is the listing's own");
    assert_eq!(output(shell_in("/proc".as_ref(), "pwd")), "/proc");
    assert_eq!(output(shell("[ $(cut -d' ' -f5 /proc/$$/stat) = $$ ] && echo leader")), "leader");
    assert_contains(output(launch(&["cat", "/proc/self/status"])), "SigBlk:\t0000000000000000");
}

fn each_way_of_ending_is_told_apart() {
    let mut supervisor = supervisor();
    let mut end = |launch| supervisor.run(&launch).unwrap().outcome.end;
    assert_eq!(end(shell("exit 3")), End::Exited(3));
    assert_eq!(end(shell("kill -PIPE $$")), End::Signalled(13));
    assert_eq!(end(Launch { timeout: Duration::from_millis(50), ..launch(&["yes"]) }), End::TimedOut);
    assert_eq!(end(Launch { timeout: Duration::MAX, ..launch(&["true"]) }), End::Exited(0));
}

fn a_program_that_cannot_run_is_explained() {
    let folder = tempfile::tempdir().unwrap();
    let real = fs::read(this_binary()).unwrap();
    let patched = |offset: usize, byte| {
        let mut head = real[..1 << 16].to_vec();
        head[offset] = byte;
        head
    };
    let loader = real.windows(4).position(|bytes| bytes == b"/ld-").unwrap();
    let programs = [
        (b"#!/bin/sh\n".to_vec(), 0o644, "is not executable"),
        (b"#!/no/such/python -u\n".to_vec(), 0o755, "needs the interpreter \"/no/such/python\""),
        (b"#!/bin/sh\r\n".to_vec(), 0o755, "has Windows line endings"),
        (b"\xef\xbb\xbf#!/bin/sh\n".to_vec(), 0o755, "byte order mark"),
        (b"echo\n".to_vec(), 0o755, "neither a Linux program nor a script"),
        (patched(18, 21), 0o755, "is built for powerpc64"),
        (patched(loader + 1, b'X'), 0o755, "needs the loader \"/lib"),
    ];
    let mut supervisor = supervisor();
    let mut refuses = |launch, expected| {
        let end = supervisor.run(&launch).unwrap().outcome.end;
        assert!(matches!(end, End::NotStarted(_)), "{end}");
        assert_contains(end, expected);
    };
    for (bytes, mode, expected) in programs {
        // A copy made by another process cannot be open in one that a neighbouring test has just forked.
        fs::write(folder.path().join("source"), bytes).unwrap();
        assert!(run(&shell_in(folder.path(), "cp source program")).outcome.end.succeeded());
        fs::set_permissions(folder.path().join("program"), fs::Permissions::from_mode(mode)).unwrap();
        refuses(Launch { cwd: folder.path().into(), ..launch(&["./program"]) }, expected);
    }
    refuses(launch(&["no-such-program"]), "in its PATH (/usr/bin:/bin)");
    refuses(launch(&["/no/such/program"]), "does not exist");
    refuses(launch(&["true", "a\0b"]), "NUL");
    refuses(launch(&[]), "empty");
    refuses(shell_in("/no/such/folder".as_ref(), "true"), "cannot work in /no/such/folder");
}

fn a_long_log_keeps_its_head_and_tail() {
    let script = "echo head; head -c 3000000 /dev/zero; echo tail; echo short >&2";
    let finished = run(&Launch { log_limit: 10, ..shell(script) });
    assert_eq!(text(&finished.stdout), "head\n\n[... 3000000 bytes left out ...]\ntail");
    assert_eq!(finished.outcome.stdout, Output { bytes: 3_000_010, truncated: true });
    assert_eq!((text(&finished.stderr).as_str(), finished.outcome.stderr.truncated), ("short", false));
}

fn peak_memory_is_the_workers_own() {
    let mut supervisor = supervisor();
    let mut peak = |launch| supervisor.run(&launch).unwrap().outcome.usage.peak_memory_bytes;
    peak(Launch { log_limit: 64 << 20, ..shell("head -c 16000000 /dev/zero") });
    let [small, large] = ["2", "4"].map(|mebibytes| peak(worker(&["touch", mebibytes])));
    assert!(large > small + (1 << 20), "{small} and {large}");
    let seen_from_inside = run(&launch(&["grep", "VmHWM", "/proc/self/status"]));
    let own_kib: u64 = text(&seen_from_inside.stdout).split_whitespace().nth(1).unwrap().parse().unwrap();
    let recorded = peak(launch(&["grep", "VmHWM", "/proc/self/status"]));
    assert!(recorded < (own_kib + 512).max(2048) << 10, "{recorded} bytes recorded, but the worker saw {own_kib} KiB");
}

fn a_pinned_worker_sees_its_cpu() {
    let cpu = *facts().topology.allowed_cpus.last().unwrap();
    let finished = run(&on_cpus(&[cpu], launch(&["cat", "/proc/self/status"])));
    assert_contains(text(&finished.stdout), &format!("Cpus_allowed_list:\t{cpu}\n"));
    assert_eq!(finished.outcome.placement.mismatch(), None);
    assert_eq!(finished.outcome.placement.observed.unwrap().cpus_at_exit, Some(vec![cpu]));
}

fn a_request_that_the_kernel_would_narrow_is_refused() {
    let finished = run(&on_cpus(&[facts().topology.allowed_cpus[0], 1023], shell("echo ran")));
    assert!(matches!(finished.outcome.end, End::NotStarted(_)), "{}", finished.outcome.end);
    assert_contains(finished.outcome.end, "1023");
    assert!(finished.stdout.is_empty());
}

fn a_worker_cannot_leave_its_cpus_unnoticed() {
    let cpus = facts().topology.allowed_cpus;
    let outcome = run(&on_cpus(&cpus[..1], worker(&["repin", &cpus[1].to_string()]))).outcome;
    if has_cgroup() {
        assert_eq!((outcome.end, outcome.placement.mismatch()), (End::Exited(9), None));
    } else {
        assert_contains(outcome.placement.mismatch().unwrap(), &format!("moved itself to {}", cpus[1]));
    }
}

fn memory_is_bound_to_the_node() {
    let node = *facts().topology.allowed_nodes.last().unwrap();
    let placement = Placement { numa_node: Some(node), ..Placement::default() };
    let finished = run(&Launch { placement, ..worker(&["pages"]) });
    assert!(text(&finished.stdout).ends_with(&format!("pages on {node}")), "{finished:?}");
    assert_eq!(finished.outcome.placement.observed.unwrap().memory_nodes, Some(vec![node]));
}

fn a_worker_is_shown_only_its_gpus() {
    let placement = Placement { device_uuids: vec!["GPU-b".into(), "GPU-a".into()], ..Placement::default() };
    let finished = run(&Launch { placement, ..shell("echo $CUDA_VISIBLE_DEVICES") });
    assert_eq!(text(&finished.stdout), "GPU-b,GPU-a");
    assert_eq!(finished.outcome.placement.mismatch(), None);
}
