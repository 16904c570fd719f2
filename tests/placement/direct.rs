//! Short ways to start workers under a supervisor of the test's own, and to look at the machine.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use quartet_agent::supervisor::{Finished, Launch, Options, Supervisor};
use quartet_campaign::machine::Facts;

use crate::support::Running;

pub fn launch(argv: &[&str]) -> Launch {
    Launch {
        argv: argv.iter().map(Into::into).collect(),
        env: vec![("PATH".into(), "/usr/bin:/bin".into())],
        cwd: "/".into(),
        placement: Default::default(),
        timeout: Duration::from_secs(120),
        memory_limit: None,
        log_limit: 1 << 20,
    }
}

pub fn shell(script: &str) -> Launch {
    launch(&["sh", "-c", script])
}

pub fn shell_in(folder: &Path, script: &str) -> Launch {
    Launch { cwd: folder.into(), ..shell(script) }
}

pub fn this_binary() -> String {
    std::env::current_exe().unwrap().display().to_string()
}

/// One of the jobs in `worker.rs`.
pub fn worker(job: &[&str]) -> Launch {
    launch(&[&[this_binary().as_str(), "worker"], job].concat())
}

pub fn supervisor() -> Supervisor {
    Supervisor::start(Options::default()).unwrap()
}

pub fn run(launch: &Launch) -> Finished {
    supervisor().run(launch).unwrap()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().to_owned()
}

pub fn facts() -> Facts {
    quartet_host::facts().unwrap()
}

pub fn has_cgroup() -> bool {
    quartet_host::cgroup::adopted().is_some()
}

/// Keeps a CPU busy until it is dropped.
pub fn neighbour(cpu: u32) -> Running {
    let neighbour = Running::of(Command::new(this_binary()).args(["worker", "spin", &cpu.to_string()]));
    neighbour.await_stderr("spinning");
    neighbour
}

pub fn in_guest() -> bool {
    facts().hostname == "quartet-guest"
}
