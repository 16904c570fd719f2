//! The hosts that a campaign may use, and the ways to reach them.

pub mod drive;
pub mod job;
mod link;
mod upload;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use quartet_campaign::names;
use quartet_campaign::selector::{ARCH, Selector};
use quartet_proto::tls::{Credentials, Files, Role};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Deserialize;
use toml::Spanned;
use tonic::transport::Endpoint;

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
    Service(Box<Endpoint>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FleetFile {
    tls: Option<Files>,
    hosts: BTreeMap<Spanned<String>, HostEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostEntry {
    address: Option<String>,
    launch: Option<Vec<String>>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

impl Fleet {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else {
            let local = Member { name: LOCAL.into(), labels: BTreeMap::new(), route: Route::Local };
            return Ok(Self { file: None, members: vec![local], tls: None });
        };
        let text = crate::text::read(file)?;
        let at = |offset| format!("{}:{}", file.display(), quartet_campaign::text::line_at(&text, offset));
        let FleetFile { tls, hosts } = toml::from_str(&text).map_err(|error| {
            anyhow::anyhow!(
                "{}: {}",
                at(error.span().unwrap_or_default().start),
                names::with_suggestion(error.message())
            )
        })?;
        ensure!(!hosts.is_empty(), "{}: there are no hosts; add a `[hosts.NAME]` table", file.display());
        let absolute = std::path::absolute(file)?;
        let folder = absolute.parent().unwrap_or(&absolute);
        let tls =
            tls.map(|tls| Files { ca: folder.join(tls.ca), cert: folder.join(tls.cert), key: folder.join(tls.key) });
        let credentials = tls.as_ref().map(|files| Credentials::load(files, Role::Controller)).transpose();
        let credentials = credentials.with_context(|| format!("{}: [tls]", file.display()))?;
        let (mut members, mut taken) = (Vec::new(), BTreeSet::new());
        for (name, entry) in hosts {
            let place = || format!("{}: hosts.{}", at(name.span().start), name.get_ref());
            ensure!(taken.insert(name.get_ref().to_lowercase()), "{}: this name is taken; rename one", place());
            members.push(entry.member(name.get_ref(), folder, credentials.as_ref()).with_context(place)?);
        }
        allow_descriptors(members.len());
        Ok(Self { file: Some(absolute), members, tls })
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
        let beside = [ca, key].into_iter().filter_map(|file| file.parent()?.read_dir().ok()).flatten().flatten();
        let keys = beside.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "key"));
        keys.chain([key.clone()]).collect()
    }
}

impl HostEntry {
    fn member(self, name: &str, folder: &Path, credentials: Option<&Credentials>) -> Result<Member> {
        ensure!(names::is_safe(name), "this name is unsafe; {}", names::NAME_RULE);
        ensure!(!self.labels.contains_key(ARCH), "the label `{ARCH}` comes from the host itself; remove it");
        let route = match (self.address, self.launch) {
            (Some(address), None) => {
                let credentials = credentials.context("an `address` needs the `[tls]` table; see `controller pki`")?;
                Route::Service(Box::new(credentials.endpoint(name, &address)?))
            }
            (None, Some(argv)) if !argv.is_empty() => Route::Launch(argv, folder.to_owned()),
            _ => bail!("give either `address = \"HOST:PORT\"` or `launch = [\"ssh\", \"HOST\", \"agent\", \"stdio\"]`"),
        };
        Ok(Member { name: name.to_owned(), labels: self.labels, route })
    }
}

/// Each host takes a few descriptors, and the usual soft limit is 1,024.
fn allow_descriptors(hosts: usize) {
    let limit = getrlimit(Resource::Nofile);
    let wanted = 256 + 6 * hosts as u64;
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
