//! One Slurm job. `salloc` holds it for as long as its stdin is open, so it ends with the controller however that does.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio::time::{sleep, timeout};

use super::{NO_SLURM, Request, command};
use crate::exit::tell;
use crate::fleet::bootstrap;
use crate::fleet::process::Tail;

const GRANTED: &str = "quartet granted ";
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// Slurm's controller serves the whole cluster, and is asked seldom.
const LONGEST_LOOK: Duration = Duration::from_secs(60);
const END_LIMIT: Duration = Duration::from_secs(5);

pub struct Allocation {
    job: String,
    cpus: String,
    gres: Option<String>,
    _salloc: Salloc,
}

impl Allocation {
    pub(super) async fn obtain(host: &str, request: &Request) -> Result<Self> {
        let mut salloc = Salloc::start(&request.flags)?;
        let (stdout, stderr) = salloc.0.stdout.take().zip(salloc.0.stderr.take()).context("the pipes are missing")?;
        let (mut lines, mut stderr) =
            (BufReader::new(ChildStdout::from_std(stdout)?).lines(), Tail::of(ChildStderr::from_std(stderr)?));
        let grant = async {
            loop {
                if let Some(grant) = lines.next_line().await.ok()??.strip_prefix(GRANTED) {
                    return Some(Vec::from_iter(grant.split(' ').map(String::from)));
                }
            }
        };
        let waited = tokio::select! {
            waited = timeout(request.patience, grant) => waited,
            never = show_pending(host, &stderr) => match never {},
        };
        match waited.as_ref().map(Option::as_deref) {
            Ok(Some([job, node, cpus])) => {
                tell(&format!("{host}: Slurm job {job} has {node}"));
                Ok(Self { job: job.clone(), cpus: cpus.clone(), gres: request.gres.clone(), _salloc: salloc })
            }
            Ok(_) => bail!("Slurm gave no node:\n{}", stderr.last_words().await),
            Err(_) => {
                kill_process(Pid::from_child(&salloc.0), Signal::TERM)?;
                bail!("Slurm gave no node in {} s; raise `wait_seconds`, or ask for less", request.patience.as_secs())
            }
        }
    }

    /// Starts `agent stdio` on all the CPUs of the job, and on the GPUs that were asked for.
    pub fn agent(&self) -> Command {
        let mut srun = Command::from(command("srun"));
        srun.args([format!("--jobid={}", self.job), format!("--cpus-per-task={}", self.cpus)]);
        srun.arg(format!("--gres={}", self.gres.as_deref().unwrap_or("none")));
        srun.args(["--ntasks=1", "--unbuffered", "--mpi=none", "--export=ALL", "--chdir=/", "env"]);
        // Slurm numbers GPUs in PCI order, and not every cluster hides the ones that a job was not given.
        srun.arg(if self.gres.is_some() { "CUDA_DEVICE_ORDER=PCI_BUS_ID" } else { "CUDA_VISIBLE_DEVICES=" });
        srun.args(bootstrap::AGENT).arg("stdio").process_group(0);
        srun
    }

    pub(super) async fn revocation(&self) -> Option<String> {
        let (job, started) = (&self.job, Instant::now());
        let mut state = query(job, "%T").await?;
        // The cause shows only once the job's processes have gone.
        while state == "COMPLETING" && started.elapsed() < END_LIMIT {
            sleep(Duration::from_millis(250)).await;
            state = query(job, "%T").await?;
        }
        match state.as_str() {
            "RUNNING" => None,
            "TIMEOUT" => Some(format!("Slurm job {job} reached its time limit; raise `time` in the fleet file")),
            "PREEMPTED" => Some(format!("Slurm job {job} was pre-empted")),
            "COMPLETING" => Some(format!("Slurm ended job {job}")),
            state => Some(format!("Slurm job {job} is {state}")),
        }
    }
}

/// Says why a job waits, whenever that changes.
async fn show_pending(host: &str, salloc: &Tail) -> std::convert::Infallible {
    let (mut pause, mut shown) = (FIRST_LOOK, None);
    loop {
        sleep(pause).await;
        pause = LONGEST_LOOK.min(2 * pause);
        let said = salloc.text();
        let Some(job) = said.lines().find_map(|line| line.strip_prefix("salloc: Pending job allocation ")) else {
            continue;
        };
        let status = query(job, "(%r), expected to start at %S").await;
        if let Some(text) = status.as_ref().filter(|_| status != shown) {
            tell(&format!(
                "{host}: Slurm job {job} is pending {}",
                text.trim_end_matches(", expected to start at N/A")
            ));
            shown = status;
        }
    }
}

async fn query(job: &str, format: &str) -> Option<String> {
    let mut squeue = Command::from(command("squeue"));
    squeue.args(["--noheader", "--states=all", "--jobs", job, "--format", format]).kill_on_drop(true);
    let output = timeout(END_LIMIT, squeue.output()).await.ok()?.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned()).filter(|text| !text.is_empty())
}

struct Salloc(Child);

impl Salloc {
    #[allow(unsafe_code)]
    fn start(flags: &[String]) -> Result<Self> {
        let hold = format!("echo {GRANTED}$SLURM_JOB_ID $SLURM_JOB_NODELIST $SLURM_JOB_CPUS_PER_NODE; exec cat");
        let mut salloc = command("salloc");
        salloc.args(flags).args(["sh", "-c", &hold]).process_group(0);
        salloc.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A pending `salloc` does not read its stdin, so the kernel tells it of the controller's end.
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { salloc.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
        Ok(Self(salloc.spawn().context(NO_SLURM)?))
    }
}

/// Waits for the release, since a CI job's container may be destroyed as soon as the controller exits.
impl Drop for Salloc {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let started = Instant::now();
        while matches!(self.0.try_wait(), Ok(None)) && started.elapsed() < END_LIMIT {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
