//! Runs workers from a small process of its own, one a campaign.
//!
//! A worker's peak memory starts from that of the process that forked it, and something must outlive a killed agent
//! to kill its workers. So the agent starts itself again as `agent supervise` and sends it orders over a socket.

mod log;
mod server;
mod turns;
mod watch;
mod wire;
mod worker;

use std::ffi::OsString;
use std::io::{self, BufReader, ErrorKind};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use quartet_campaign::machine::placement::Placement;
use quartet_campaign::process::{Outcome, TurnRule, Turns};
use quartet_host::affinity::Aside;
use quartet_host::{cgroup, topology};
use serde::{Deserialize, Serialize};

use wire::{Order, Report, Setup};

/// How long the supervisor may take beyond its workers' timeouts before it counts as stuck.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub sandbox: Option<Sandbox>,
    /// Every CPU that a worker of the campaign is pinned to. The agent and the supervisor keep off them.
    pub measured_cpus: Vec<u32>,
}

/// What workers may neither read nor change, where the kernel has Landlock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sandbox {
    pub hidden: Vec<PathBuf>,
    /// Folders inside hidden ones that workers may use. They must exist.
    pub exposed: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The program is looked up in the `PATH` of `env`.
    pub argv: Vec<OsString>,
    /// The whole environment, but for the variables that select GPUs and that name the turn-taking pipes.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub placement: Placement,
    /// A worker that takes turns is not charged for the other's.
    pub timeout: Duration,
    /// In bytes. It needs a delegated cgroup.
    pub memory_limit: Option<u64>,
    /// The bytes kept of each output stream: past it, half from the head and half from the tail.
    pub log_limit: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Finished {
    pub outcome: Outcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Call once as the agent starts, before it starts any other process.
pub fn prepare() -> io::Result<()> {
    cgroup::adopt()
}

/// The hidden `agent supervise` subcommand. Call it before starting any thread.
pub fn main() -> ExitCode {
    match server::serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("agent supervise: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The agent's handle on a supervisor process. Dropping it ends the process.
pub struct Supervisor {
    process: Child,
    reports: BufReader<UnixStream>,
    link: Arc<Link>,
    _aside: Option<Aside>,
}

struct Link {
    socket: UnixStream,
    cancelled: AtomicBool,
}

/// Stops a campaign's workers from any thread.
#[derive(Clone)]
pub struct Canceller(Arc<Link>);

impl Canceller {
    /// The running launch and all later ones end as cancelled.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Ordering::SeqCst);
        self.0.socket.shutdown(Shutdown::Write).ok();
    }
}

impl Supervisor {
    pub fn start(options: Options) -> io::Result<Self> {
        let topology = topology::read(Path::new("/"))?;
        let aside = topology.spare_cpus(&options.measured_cpus).map(|cpus| Aside::to(&cpus)).transpose()?;

        let (socket, theirs) = UnixStream::pair()?;
        // Unlike its path, this link still leads to the running agent after an upgrade.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("agent").arg("supervise").stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).process_group(0);
        let supervisor = Self {
            reports: BufReader::new(socket.try_clone()?),
            process: command.spawn()?,
            link: Arc::new(Link { socket, cancelled: AtomicBool::new(false) }),
            _aside: aside,
        };
        let cgroup = cgroup::adopted().map(Path::to_owned);
        let setup = Setup { sandbox: options.sandbox, cgroup, unpinned_cpus: topology.allowed_cpus };
        wire::send(&supervisor.link.socket, &setup)?;
        Ok(supervisor)
    }

    pub fn canceller(&self) -> Canceller {
        Canceller(self.link.clone())
    }

    /// Runs one worker to its end. An error means that the supervisor failed; a worker's failure is in its outcome.
    pub fn run(&mut self, launch: &Launch) -> io::Result<Finished> {
        let ([finished], _) = self.order(&Order::Run(launch.clone()), launch.timeout)?;
        Ok(finished)
    }

    /// Runs two workers that take turns. The turns are returned only if both kept to the protocol and succeeded.
    pub fn run_in_turns(
        &mut self,
        first: &Launch,
        second: &Launch,
        rule: &TurnRule,
    ) -> io::Result<([Finished; 2], Option<Turns>)> {
        let order = Order::TakeTurns(Box::new([first.clone(), second.clone()]), *rule);
        self.order(&order, first.timeout.saturating_add(second.timeout))
    }

    fn order<const N: usize>(&mut self, order: &Order, limit: Duration) -> io::Result<([Finished; N], Option<Turns>)> {
        let mut finished = std::array::from_fn(|_| Finished::default());
        match self.exchange(order, limit, &mut finished) {
            Ok(turns) => Ok((finished, turns)),
            Err(_) if self.link.cancelled.load(Ordering::SeqCst) => Ok((finished, None)),
            Err(error) => Err(io::Error::other(match error.kind() {
                _ if wire::is_closed(&error) => "the supervisor has died".into(),
                ErrorKind::WouldBlock => "the supervisor has stopped answering".into(),
                _ => format!("the supervisor failed: {error}"),
            })),
        }
    }

    fn exchange(&mut self, order: &Order, limit: Duration, finished: &mut [Finished]) -> io::Result<Option<Turns>> {
        self.link.socket.set_read_timeout(Some(limit.saturating_add(GRACE)))?;
        wire::send(&self.link.socket, order)?;
        let report = wire::receive::<Result<Report, String>>(&mut self.reports)?.map_err(io::Error::other)?;
        for (worker, outcome) in finished.iter_mut().zip(report.outcomes) {
            let (stdout, stderr) = (wire::receive_bytes(&mut self.reports)?, wire::receive_bytes(&mut self.reports)?);
            *worker = Finished { outcome, stdout, stderr };
        }
        Ok(report.turns)
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.canceller().cancel();
        // It closes the socket by exiting, which it does once its workers are dead.
        self.link.socket.set_read_timeout(Some(GRACE)).ok();
        io::copy(&mut self.reports, &mut io::sink()).ok();
        self.process.kill().ok();
        self.process.wait().ok();
        cgroup::adopted().into_iter().for_each(cgroup::remove_abandoned);
    }
}
