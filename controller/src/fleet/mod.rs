//! The hosts that a campaign may use, and the ways to reach them.

mod bootstrap;
pub mod drive;
mod file;
pub mod job;
mod link;
mod process;
mod slurm;
mod upload;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use quartet_campaign::names;
use quartet_campaign::selector::Selector;
use quartet_proto::tls::{Files, keys_beside};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tonic::transport::Endpoint;

pub use self::file::FleetFile;
pub use self::link::{Answer, Link, Probed};

/// The name of the one host of a run with no fleet.
const LOCAL: &str = "local";

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Args {
    /// The hosts to run on [default: this machine]
    #[arg(long, value_name = "FILE")]
    pub fleet: Option<PathBuf>,
    /// Only these hosts of the fleet, such as `gpu-01,gpu-02`, `rack-*` or `gpu=h100`
    #[arg(long, value_name = "SELECTOR", requires = "fleet")]
    pub hosts: Option<Selector>,
}

pub struct Fleet {
    /// Absent for a local run.
    pub file: Option<PathBuf>,
    pub members: Vec<Member>,
    tls: Option<Files>,
}

#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub route: Route,
}

#[derive(Clone)]
pub enum Route {
    /// The `agent` beside this controller.
    Local,
    /// A command that starts `agent stdio`, and the folder to run it in.
    Launch(Vec<String>, PathBuf),
    Slurm(Rc<slurm::Node>),
    Service(Box<Endpoint>),
}

impl Route {
    /// Whether the agent outlives this controller.
    pub fn is_service(&self) -> bool {
        matches!(self, Self::Service(_))
    }
}

impl Fleet {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else {
            let local = Member { name: LOCAL.into(), labels: BTreeMap::new(), route: Route::Local };
            return Ok(Self { file: None, members: vec![local], tls: None });
        };
        let (members, tls) = file::read(file)?;
        allow_descriptors(members.len());
        Ok(Self { file: Some(std::path::absolute(file)?), members, tls })
    }

    pub fn mention_idle_terms(&self, selector: &Selector) {
        let hosts = self.members.iter().map(|member| (member.name.as_str(), &member.labels));
        for term in selector.idle_terms(hosts).iter().filter(|_| self.file.is_some()) {
            crate::exit::tell(&format!("note: `{term}` fits no host of the fleet"));
        }
    }

    /// Refuses a selector that names a host which does not exist.
    pub fn check(&self, selector: &Selector) -> Result<()> {
        let known = || self.members.iter().map(|member| member.name.as_str());
        match selector.unknown_name(known()) {
            None => Ok(()),
            Some(name) if self.file.is_none() => bail!("there is no host `{name}` in a local run; give `--fleet FILE`"),
            Some(name) => {
                bail!("the fleet has no host `{name}`; did you mean `{}`?", names::nearest(name, known()).unwrap_or(""))
            }
        }
    }

    /// Connects to the hosts that all `selectors` choose, at once. A host that cannot be reached is kept.
    pub async fn probe(&self, selectors: &[&Selector]) -> Result<Vec<Probed>> {
        selectors.iter().try_for_each(|selector| self.check(selector))?;
        let chosen = |member: &Member| selectors.iter().all(|selector| selector.matches(&member.name, &member.labels));
        let probes = self.members.iter().filter(|member| chosen(member)).cloned().map(Probed::probe);
        let mut probed = futures_util::future::join_all(probes).await;
        probed.retain(|host| chosen(&host.member));
        ensure!(!probed.is_empty(), "no host is selected; `controller hosts` lists the names and labels");
        Ok(probed)
    }

    /// The fleet's private keys on this machine, which no payload may carry.
    pub fn keys(&self) -> Vec<PathBuf> {
        let Some(Files { ca, key, .. }) = &self.tls else { return Vec::new() };
        keys_beside(ca).chain(keys_beside(key)).chain([key.clone()]).collect()
    }
}

/// Each host takes a few descriptors, and the usual soft limit is 1,024.
fn allow_descriptors(hosts: usize) {
    let limit = getrlimit(Resource::Nofile);
    let wanted = 256 + 10 * hosts as u64;
    if limit.current.is_some_and(|current| current < wanted) {
        let _ =
            setrlimit(Resource::Nofile, Rlimit { current: Some(wanted.min(limit.maximum.unwrap_or(wanted))), ..limit });
    }
}

/// Another of Quartet's programs, installed beside this one.
pub fn sibling(name: &str) -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name(name);
    ensure!(path.is_file(), "{} is missing; install all three of Quartet's programs in one folder", path.display());
    Ok(path)
}
