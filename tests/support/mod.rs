//! Runs the real binaries in a folder of their own, with their own machine lock and state.
#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const CONTROLLER: &str = env!("CARGO_BIN_EXE_controller");
pub const AGENT: &str = env!("CARGO_BIN_EXE_agent");
pub const SOLVERS: &str = env!("CARGO_BIN_EXE_solvers");

/// Only ever reached by a failing test. Long enough for an emulated guest on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Site {
    folder: TempDir,
}

impl Site {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The path as text, for a plan.
    pub fn at(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// An executable shell script.
    pub fn script(&self, name: &str, body: &str) {
        self.write(name, format!("#!/bin/sh\nset -e\n{body}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// The file's text, or nothing if it is not there.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// A host's journal entries of one kind: `started`, `launch`, `slot` or `ended`.
    pub fn journal(&self, folder: &str, host: &str, kind: &str) -> Vec<Value> {
        let text = self.read(&format!("{folder}/hosts/{host}/journal.jsonl"));
        text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()?.get(kind).cloned()).collect()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("QUARTET_LOCK_FILE", self.path("machine.lock")).env("XDG_STATE_HOME", self.path("state"));
        command
    }

    /// Starts the controller, and does not wait.
    pub fn start(&self, arguments: &[&str]) -> Running {
        Running::of(self.command(CONTROLLER).args(arguments))
    }

    pub fn controller(&self, arguments: &[&str]) -> Ran {
        self.start(arguments).finish()
    }

    /// Writes `plan.json` and submits it, with the evidence in `out`.
    pub fn submit(&self, plan: &Value, arguments: &[&str]) -> Ran {
        self.start_submit(plan, arguments).finish()
    }

    pub fn start_submit(&self, plan: &Value, arguments: &[&str]) -> Running {
        self.write("plan.json", format!("{plan:#}"));
        self.start(&[&["submit", "plan.json", "--output-dir", "out"], arguments].concat())
    }

    /// Stages `old` and `new`, whose `bench OUTPUT` runs `prologue` and then reports fixed samples. `$SIDE` is A or B.
    pub fn fixed_stages(&self, old_ns: u64, new_ns: u64, prologue: &str) {
        for (stage, side, ns) in [("old", "A", old_ns), ("new", "B", new_ns)] {
            let write = format!("echo '{}' > \"$1\"", artifact(&[("work", ns)]));
            self.script(&format!("{stage}/bench"), &format!("SIDE={side}\n{prologue}\n{write}"));
        }
    }

    /// The certificates of a host, and of the fleet if these are its first.
    pub fn certify(&self, host: &str) {
        if !self.path("pki/ca.pem").exists() {
            self.controller(&["pki", "init", "pki"]).expect(0);
        }
        if !self.path(&format!("pki/{host}.pem")).exists() {
            self.controller(&["pki", "issue", "pki", "--host", host]).expect(0);
        }
    }

    /// Starts `agent serve` on loopback, as a machine of its own.
    pub fn serve(&self, host: &str) -> Service {
        self.serve_with(host, self.command(AGENT), "127.0.0.1:0", &[])
    }

    /// `command` is the agent, or something that starts it.
    pub fn serve_with(&self, host: &str, mut command: Command, listen: &str, arguments: &[&str]) -> Service {
        self.certify(host);
        self.write(&format!("{host}/.keep"), "");
        command.env("QUARTET_LOCK_FILE", self.path(&format!("{host}.lock")));
        command.args(["serve", "--listen", listen, "--state-dir", &format!("{host}/state"), "--ca", "pki/ca.pem"]);
        command.args(["--cert", &format!("pki/{host}.pem"), "--key", &format!("pki/{host}.key")]).args(arguments);
        let process = Running::of(&mut command);
        let log = process.await_stderr("listening on ");
        let address = log.split("listening on ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
        Service { name: host.into(), address, process }
    }

    /// Writes `fleet.toml`. Each host has the label `name`.
    pub fn fleet<'a>(&self, services: impl IntoIterator<Item = &'a Service>) {
        let mut text = "[tls]\nca = 'pki/ca.pem'\ncert = 'pki/controller.pem'\nkey = 'pki/controller.key'\n".to_owned();
        for Service { name, address, .. } in services {
            text += &format!("[hosts.{name}]\naddress = '{address}'\nlabels = {{ name = '{name}' }}\n");
        }
        self.write("fleet.toml", text);
    }
}

/// An artifact whose cases each have three rounds of one fixed time.
pub fn artifact(cases: &[(&str, u64)]) -> Value {
    let case = |&(name, ns): &(&str, u64)| {
        json!({"case": {"name": name}, "sampling": {"repetitions": 1},
               "results": [{"name": "main", "round_elapsed_ns": [ns, ns, ns]}]})
    };
    json!({"schema_version": 1, "cases": Vec::from_iter(cases.iter().map(case))})
}

/// A `balanced` comparison of `Site::fixed_stages`, with no pause.
pub fn fixed_plan() -> Value {
    json!({
        "schema_version": 1,
        "stages": {"baseline": {"package_root": "old"}, "current": {"package_root": "new"}},
        "configurations": [{"name": "bench", "command": ["{stage}/bench", "{output}"], "format": "artifact"}],
        "window_pause_seconds": 0,
    })
}

pub struct Service {
    pub name: String,
    pub address: String,
    pub process: Running,
}

/// A process in a group of its own, which is killed if the test ends first.
pub struct Running {
    child: Child,
    stderr: Arc<Mutex<String>>,
    reader: Option<std::thread::JoinHandle<()>>,
}

impl Running {
    pub fn of(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn().unwrap();
        let (pipe, stderr) = (BufReader::new(child.stderr.take().unwrap()), Arc::<Mutex<String>>::default());
        let log = stderr.clone();
        let read = move || pipe.lines().map_while(Result::ok).for_each(|line| *log.lock().unwrap() += &(line + "\n"));
        Self { child, stderr, reader: Some(std::thread::spawn(read)) }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn await_stderr(&self, text: &str) -> String {
        eventually(&format!("stderr has {text:?}"), || {
            let (has_closed, log) = (self.reader.as_ref().unwrap().is_finished(), self.stderr());
            assert!(!has_closed || log.contains(text), "expected {text:?} in:\n{log}");
            log.contains(text).then_some(log)
        })
    }

    pub fn finish(mut self) -> Ran {
        let mut stdout = String::new();
        self.child.stdout.take().unwrap().read_to_string(&mut stdout).unwrap();
        let code = self.child.wait().unwrap().code();
        self.reader.take().unwrap().join().unwrap();
        Ran { code, stdout, stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert_contains(format!("{}\n{}", self.stdout, self.stderr), text);
        self
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

#[track_caller]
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
#[track_caller]
pub fn await_pid(file: &Path) -> u32 {
    eventually("a worker has started", || fs::read_to_string(file).ok()?.strip_suffix('\n')?.parse().ok())
}

pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// A file or folder of the outside reference data, where that is available.
pub fn reference_data(name: &str) -> Option<PathBuf> {
    Some(PathBuf::from(std::env::var_os("QUARTET_TEST_DATA")?).join(name))
}

/// Trials for plain test functions, each of which is ignored unless its condition holds.
#[macro_export]
macro_rules! trials {
    ($($test:ident $(if $condition:expr)?),* $(,)?) => {
        vec![$(libtest_mimic::Trial::test(
            concat!(module_path!(), "::", stringify!($test)).split_once("::").unwrap().1,
            || Ok($test()),
        ).with_ignored_flag(!(true $(&& $condition)?))),*]
    };
}
