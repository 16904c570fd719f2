//! Hosts that Slurm lends: a `[slurm.NAME]` table of the fleet file, and one exclusive job for each of its nodes.

mod allocation;

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use tokio::sync::OnceCell;

pub use self::allocation::Allocation;
use super::{Member, Route};

const MAX_NODES: usize = 1000;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    partition: Option<String>,
    /// A Slurm node list, such as `gpu[01-04]`.
    nodes: Option<String>,
    /// Without `nodes`, how many Slurm should choose.
    count: Option<usize>,
    gpus: Option<u32>,
    gpu_type: Option<String>,
    time: Option<String>,
    #[serde(default = "an_hour")]
    wait_seconds: u64,
    /// More flags for `salloc`.
    #[serde(default)]
    options: Vec<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

fn an_hour() -> u64 {
    3600
}

/// A node to ask for. It is allocated on first use, and released when the last of its owners has gone.
pub struct Node {
    request: Request,
    allocation: OnceCell<Result<Allocation>>,
}

struct Request {
    flags: Vec<String>,
    /// The GPUs, as a generic resource.
    gres: Option<String>,
    patience: Duration,
}

impl Group {
    /// Named nodes keep their names. Those that Slurm chooses are numbered after the group.
    pub fn members(&self, group: &str) -> Result<Vec<Member>> {
        ensure!(self.gpu_type.is_none() || self.gpus.is_some(), "`gpu_type` needs `gpus`, the number for each node");
        let names = match (&self.nodes, self.count) {
            (Some(_), Some(_)) => bail!("give either `nodes` or `count`"),
            (Some(list), None) => expand(list)?,
            (None, count) => (1..=count.unwrap_or(1)).take(MAX_NODES + 1).map(|n| format!("{group}-{n}")).collect(),
        };
        ensure!((1..=MAX_NODES).contains(&names.len()), "ask for 1 to {MAX_NODES} nodes");
        if self.count.is_some_and(|count| count > 1) {
            self.check_size(names.len())?;
        }
        let member = |name: String| {
            let node = Node { request: self.request(&name), allocation: OnceCell::new() };
            Member { name, labels: self.labels.clone(), route: Route::Slurm(Rc::new(node)) }
        };
        Ok(names.into_iter().map(member).collect())
    }

    /// With too few nodes, the first jobs would hold them all while the last ones waited.
    fn check_size(&self, count: usize) -> Result<()> {
        let mut sinfo = command("sinfo");
        sinfo.args(["--noheader", "--Node", "--format=%N"]);
        sinfo.args(self.partition.iter().map(|name| format!("--partition={name}")));
        let listing = sinfo.output().context(NO_SLURM)?.stdout;
        let nodes = BTreeSet::from_iter(String::from_utf8_lossy(&listing).lines().map(String::from)).len();
        // `salloc` explains an unknown partition better.
        ensure!(nodes == 0 || count <= nodes, "`count` is {count}, but there are only {nodes} nodes to choose from");
        Ok(())
    }

    fn request(&self, name: &str) -> Request {
        let kind = self.gpu_type.as_ref().map_or("gpu".into(), |model| format!("gpu:{model}"));
        let gres = self.gpus.filter(|&count| count > 0).map(|count| format!("{kind}:{count}"));
        let settings = [
            ("partition", self.partition.as_deref()),
            ("nodelist", self.nodes.as_ref().map(|_| name)),
            ("time", self.time.as_deref()),
            ("gres", gres.as_deref()),
        ];
        // The last of two flags wins, so the user's can rename the job but cannot share its node.
        let mut flags = [&[format!("--job-name=quartet-{name}")], &self.options[..]].concat();
        flags.extend(settings.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))));
        flags.extend(["--nodes=1", "--exclusive"].map(String::from));
        Request { flags, gres, patience: Duration::from_secs(self.wait_seconds) }
    }
}

impl Node {
    pub async fn allocation(&self, host: &str) -> Result<&Allocation> {
        let allocation = self.allocation.get_or_init(|| Allocation::obtain(host, &self.request)).await;
        allocation.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Why the job is over, if Slurm has ended it.
    pub async fn revocation(&self) -> Option<String> {
        self.allocation.get()?.as_ref().ok()?.revocation().await
    }
}

fn expand(list: &str) -> Result<Vec<String>> {
    let output = command("scontrol").args(["show", "hostnames", "--", list]).output().context(NO_SLURM)?;
    let names = Vec::from_iter(String::from_utf8_lossy(&output.stdout).lines().map(String::from));
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`scontrol` failed: {}", complaint.trim());
    ensure!(
        !names.is_empty() && !names.iter().any(|name| name.contains(['[', ']'])),
        "{list:?} is not a node list; write one such as \"gpu[01-04],big\""
    );
    Ok(names)
}

const NO_SLURM: &str = "cannot run Slurm's commands; run the controller on one of the cluster's login nodes";

/// A controller that runs inside a job must not pass that job's shape on to ours.
fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let finds_the_cluster = text.starts_with("SLURM_CONF") || text == "SLURM_JWT";
        if ["SLURM_", "SRUN_", "SQUEUE_", "SINFO_"].iter().any(|prefix| text.starts_with(prefix)) && !finds_the_cluster
        {
            command.env_remove(&name);
        }
    }
    command.stdin(Stdio::null());
    command
}
