//! Nothing outlives its launch. The guest runs these again with a cgroup.

use std::fs;
use std::process::Command;
use std::time::Duration;

use libtest_mimic::Trial;
use quartet_agent::supervisor::{Launch, Options, Sandbox, Supervisor};
use quartet_campaign::process::{Containment, End};

use crate::direct::*;
use crate::support::*;

/// Leaves a grandchild in a session of its own that ignores polite signals, and has its id written to `pid`.
pub const DAEMON: &str = r#"(setsid sh -c 'trap "" TERM HUP INT; echo $$ >pid; exec sleep 600' &)
until [ -s pid ]; do sleep 0.01; done"#;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_daemon_dies_with_its_worker,
        an_orphan_that_ends_is_reaped_at_once,
        cancelling_kills_everything,
        a_killed_agent_leaves_nothing,
        a_killed_supervisor_is_an_error,
        a_memory_limit_needs_a_cgroup if !has_cgroup(),
        running_out_of_memory_is_told_apart if has_cgroup(),
        a_sandbox_hides_only_what_it_is_told_to if facts().capabilities.landlock,
    ]
}

fn a_daemon_dies_with_its_worker() {
    let folder = tempfile::tempdir().unwrap();
    let mut supervisor = supervisor();
    let outcome = supervisor.run(&shell_in(folder.path(), DAEMON)).unwrap().outcome;
    assert!(!is_alive(await_pid(&folder.path().join("pid"))));
    assert_eq!((outcome.end, outcome.stragglers), (End::Exited(0), 1));
    assert_eq!(outcome.containment, if has_cgroup() { Containment::Cgroup } else { Containment::Subreaper });
}

fn an_orphan_that_ends_is_reaped_at_once() {
    let outcome = run(&shell("orphan=$(sleep 0.01 >/dev/null & echo $!); while kill -0 $orphan; do sleep 0.01; done"));
    assert_eq!((outcome.outcome.end, outcome.outcome.stragglers), (End::Exited(0), 0));
}

fn cancelling_kills_everything() {
    let folder = tempfile::tempdir().unwrap();
    let mut supervisor = supervisor();
    let (canceller, pid_file) = (supervisor.canceller(), folder.path().join("pid"));
    let daemon = std::thread::spawn(move || (await_pid(&pid_file), canceller.cancel()).0);
    let finished = supervisor.run(&shell_in(folder.path(), &format!("echo begun; {DAEMON}; sleep 600"))).unwrap();
    assert!(!is_alive(daemon.join().unwrap()));
    assert_eq!((finished.outcome.end, text(&finished.stdout).as_str()), (End::Cancelled, "begun"));

    assert_eq!(supervisor.run(&shell_in(folder.path(), "touch later")).unwrap().outcome.end, End::Cancelled);
    assert!(!folder.path().join("later").exists());
}

fn a_killed_agent_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("cd '{}'; {DAEMON}; sleep 600", folder.path().display());
    let mut agent = Command::new(this_binary()).args(["worker", "agent", &script]).spawn().unwrap();
    let daemon = await_pid(&folder.path().join("pid"));
    agent.kill().unwrap();
    agent.wait().unwrap();
    eventually("the daemon is dead", || (!is_alive(daemon)).then_some(()));
}

fn a_killed_supervisor_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let error =
        supervisor().run(&shell_in(folder.path(), "echo $$ >pid; kill -KILL $PPID; exec sleep 600")).unwrap_err();
    assert_contains(error, "the supervisor has died");
    let worker = await_pid(&folder.path().join("pid"));
    eventually("the worker is dead", || (!is_alive(worker)).then_some(()));
}

fn a_memory_limit_needs_a_cgroup() {
    assert_contains(run(&Launch { memory_limit: Some(1 << 30), ..shell("true") }).outcome.end, "delegated cgroup");
}

fn running_out_of_memory_is_told_apart() {
    let end = |mebibytes| run(&Launch { memory_limit: Some(32 << 20), ..worker(&["touch", mebibytes]) }).outcome.end;
    assert_eq!(["4", "64"].map(end), [End::Exited(0), End::OutOfMemory]);
    let killed = Launch { memory_limit: Some(32 << 20), timeout: Duration::MAX, ..shell("kill -KILL $$") };
    assert_eq!(run(&killed).outcome.end, End::Signalled(9));
}

fn a_sandbox_hides_only_what_it_is_told_to() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    for name in ["state/mine", "state/theirs", "public"] {
        fs::create_dir_all(path(name)).unwrap();
        fs::write(path(name).join("file"), "text").unwrap();
    }
    fs::write(path("key"), "text").unwrap();
    std::os::unix::fs::symlink(path("state"), path("link")).unwrap();
    let sandbox =
        Sandbox { hidden: vec![path("state"), path("key"), path("deleted")], exposed: vec![path("state/mine")] };
    let mut supervisor = Supervisor::start(Options { sandbox: Some(sandbox), ..Options::default() }).unwrap();
    let mut may = |script: &str| supervisor.run(&shell_in(folder.path(), script)).unwrap().outcome.end.succeeded();

    for script in ["cat state/mine/file", "mv state/mine/file public/moved", "ls /", "echo >/dev/stdout >/dev/null"] {
        assert!(may(script), "{script}");
    }
    for script in
        ["cat key", "cat state/theirs/file", "cat link/theirs/file", "rm key", "ln key public/key", "echo >key"]
    {
        assert!(!may(script), "{script}");
    }
}
