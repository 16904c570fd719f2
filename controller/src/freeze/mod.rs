//! From a plan and a fleet to a frozen plan: choose the hosts, check their placement, hash what is sent, and
//! identify what is not. Nothing is launched, so whatever is wrong here is bad input.

mod payload;
mod programs;
mod stages;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use quartet_campaign::frozen::{Frozen, Host};
use quartet_campaign::machine::placement;
use quartet_campaign::plan::{Plan, PlanError};
use quartet_campaign::selector::Selector;

pub use self::programs::identify_again;
use crate::exit::tell;
use crate::fleet::drive::Start;
use crate::fleet::{Answer, Fleet, Member, Probed};
use crate::formats;

/// A plan, with the text that it came from.
pub struct Source {
    pub plan: Plan,
    pub text: String,
    /// What its relative paths are relative to.
    pub folder: PathBuf,
    /// Absent if a command wrote the plan.
    file: Option<PathBuf>,
}

impl Source {
    pub fn read(file: &Path) -> Result<Self> {
        let text = crate::text::read(file, crate::text::MAX_PLAN_BYTES)?;
        let plan = Plan::parse(&text).map_err(|error| match serde_json::from_str::<Frozen>(&text) {
            Ok(_) => anyhow!("{} is a frozen plan; submit the `source.json` that it came from", file.display()),
            Err(_) => anyhow!("{}:{error}", file.display()),
        })?;
        let folder = std::path::absolute(file)?.parent().map(Path::to_owned).unwrap_or_default();
        Ok(Self { plan, text, folder, file: Some(file.to_owned()) })
    }

    /// A plan that a command has made from its flags.
    pub fn written(plan: &serde_json::Value) -> Result<Self> {
        let text = format!("{plan:#}\n");
        Ok(Self { plan: Plan::parse(&text)?, text, folder: std::env::current_dir()?, file: None })
    }

    /// Adds the file and the line to an error about a key.
    fn locate(&self, error: anyhow::Error) -> anyhow::Error {
        match (error.downcast_ref::<PlanError>(), &self.file) {
            (Some(fault), Some(file)) => anyhow!("{}:{}: {fault}", file.display(), fault.line(&self.text)),
            (Some(fault), None) => {
                anyhow!("{}: {}", fault.path.trim_start_matches("configurations[0]."), fault.message)
            }
            (None, _) => error,
        }
    }
}

/// A frozen plan, and the connections that were opened to freeze it.
pub struct Ready {
    pub plan: Frozen,
    pub hosts: Vec<(Member, Start)>,
    /// Where a local controller can keep out of the workers' way.
    pub spare_cpus: Option<Vec<u32>>,
}

pub struct Freezer<'a> {
    pub source: &'a Source,
    pub fleet: &'a Fleet,
    pub hosts: Option<&'a Selector>,
    /// Where the evidence will go.
    pub output: &'a Path,
    /// For a plan that has no seed of its own.
    pub seed: u32,
}

impl Freezer<'_> {
    pub async fn freeze(&self) -> Result<Ready> {
        self.try_to_freeze().await.map_err(|error| self.source.locate(error))
    }

    async fn try_to_freeze(&self) -> Result<Ready> {
        let Source { plan, folder, .. } = self.source;
        ensure!(folder.to_str().is_some(), "the name of the folder {folder:?} is not UTF-8; work from another");
        plan.validate(self.fleet.file.is_none())?;
        let mut frozen = Frozen::outline(plan, folder, self.seed)?;
        add_format_flags(&mut frozen);
        self.hosts
            .into_iter()
            .filter(|it| self.fleet.check(it).is_ok())
            .for_each(|it| self.fleet.mention_idle_terms(it));
        let campaign = self.selector("hosts", plan.hosts.as_deref())?;
        let mut probed = self.fleet.probe(&Vec::from_iter(self.hosts.into_iter().chain([&campaign]))).await?;
        let measured_cpus = self.assign(&mut frozen, &probed)?;
        probed.retain(|host| frozen.hosts.contains_key(&host.member.name));
        frozen.criteria = crate::qualify::freeze(self.source, &frozen, &probed)?;
        let pause = self.await_boundary(&mut probed).await?;
        stages::freeze(self, &mut frozen, &probed)?;
        drop(pause);
        let local = probed.first().filter(|_| self.fleet.file.is_none()).and_then(|host| host.answer.as_ref().ok());
        let spare_cpus = local.and_then(|answer| answer.facts.topology.spare_cpus(&measured_cpus));
        let hosts = programs::identify(&mut frozen, probed).await?;
        Ok(Ready { plan: frozen, hosts, spare_cpus })
    }

    /// Says which hosts are busy, since staging waits for their slots. On this machine, so does our own hashing.
    async fn await_boundary(&self, probed: &mut [Probed]) -> Result<Option<impl Sized + use<>>> {
        for Probed { member, answer } in probed {
            let Ok(Answer { link, reply, .. }) = answer else { continue };
            let Some(holder) = reply.queue.first() else { continue };
            tell(&format!("{}: busy with {holder}", member.name));
            if self.fleet.file.is_none() {
                return Ok(Some(link.client.pause(quartet_proto::Done {}).await?));
            }
        }
        Ok(None)
    }

    fn selector(&self, key: &str, text: Option<&str>) -> Result<Selector> {
        let selector =
            text.map(str::parse).transpose().map_err(|error| PlanError::new(key, error))?.unwrap_or_default();
        self.fleet.check(&selector).at(key)?;
        self.fleet.mention_idle_terms(&selector);
        Ok(selector)
    }

    /// Gives each host its configurations, and returns every CPU that a worker is pinned to.
    fn assign(&self, frozen: &mut Frozen, probed: &[Probed]) -> Result<Vec<u32>> {
        let (mut hosts, mut measured_cpus) = (BTreeMap::new(), Vec::new());
        for (index, configuration) in self.source.plan.configurations.iter().enumerate() {
            let key = |field: &str| format!("configurations[{index}].{field}");
            let selector = self.selector(&key("hosts"), configuration.hosts.as_deref())?;
            let mut chosen =
                probed.iter().filter(|host| selector.matches(&host.member.name, &host.member.labels)).peekable();
            let unused =
                "selects none of the campaign's hosts, so it would test nothing; `controller hosts` lists the labels";
            chosen.peek().context(unused).at(&key("hosts"))?;
            for Probed { member: Member { name, labels, .. }, answer } in chosen {
                let host =
                    hosts.entry(name.clone()).or_insert_with(|| Host { labels: labels.clone(), ..Host::default() });
                host.configurations.push(index);
                let Ok(answer) = answer else { continue };
                let placed = placement::resolve(&frozen.configurations[index].placement, &answer.facts.topology)
                    .map_err(|error| PlanError::new(key(error.field), format!("on {name}: {}", error.message)))?;
                measured_cpus.extend(placed.cpus.unwrap_or_default());
                let controllers = answer.facts.capabilities.cgroup_controllers.iter().flatten();
                if configuration.memory_limit_bytes.is_some() && !controllers.into_iter().any(|it| it == "memory") {
                    let message =
                        format!("on {name}: the agent has no delegated memory cgroup; see `controller doctor`");
                    return Err(PlanError::new(key("memory_limit_bytes"), message).into());
                }
            }
        }
        frozen.hosts = hosts;
        Ok(measured_cpus)
    }
}

/// Spells out the flags and variables that make another harness write its results where we read them.
fn add_format_flags(frozen: &mut Frozen) {
    for configuration in &mut frozen.configurations {
        for (side, argv) in configuration.parts.iter_mut().flat_map(|part| &mut part.argv) {
            let invocation = formats::invocation(configuration.format, argv);
            argv.extend(invocation.arguments);
            configuration.env.entry(*side).or_default().extend(invocation.env);
        }
    }
}

trait AtKey<T> {
    /// Blames a key of the plan.
    fn at(self, key: &str) -> Result<T>;
}

impl<T> AtKey<T> for Result<T> {
    fn at(self, key: &str) -> Result<T> {
        self.map_err(|error| PlanError::new(key, format!("{error:#}")).into())
    }
}
