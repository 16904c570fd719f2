//! Short ways to start workers and to look at the machine.

use std::path::Path;
use std::time::{Duration, Instant};

use quartet_agent::supervisor::{Finished, Launch, Options, Supervisor};
use quartet_campaign::machine::Facts;

/// Long enough for an emulated guest on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn launch(argv: &[&str]) -> Launch {
    Launch {
        argv: argv.iter().map(Into::into).collect(),
        env: vec![("PATH".into(), "/usr/bin:/bin".into())],
        cwd: "/".into(),
        placement: Default::default(),
        timeout: PATIENCE,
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

pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The process id that a worker writes to `file`.
pub fn await_pid(file: &Path) -> u32 {
    eventually("a worker has started", || std::fs::read_to_string(file).ok()?.strip_suffix('\n')?.parse().ok())
}

pub fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
pub fn assert_contains(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}
