//! A campaign from start to end: freeze, drive every host at once, seal the evidence.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::future::join_all;
use quartet_campaign::report::Report;
use quartet_campaign::statistics::Schedule;
use quartet_campaign::study::{Status, Study, first_difference};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::evidence::{Evidence, Lock};
use crate::exit::{self, Exit, Inconclusive, OrFailed, tell};
use crate::fleet::drive::{self, Start};
use crate::fleet::{self, Fleet, Member, Route};
use crate::freeze::{Freezer, Ready, Source};
use crate::progress::Progress;
use crate::render::{ReportFormat, render};

/// The flags of every command that runs a campaign.
#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Args {
    /// Where the evidence goes [default: a new folder under quartet-results/]
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    #[command(flatten)]
    pub fleet: fleet::Args,
    /// Freeze the plan and stop. The same command without this flag then runs exactly that plan
    #[arg(long, conflicts_with = "detach")]
    pub plan_only: bool,
    /// Return once every host has the campaign; collect it with `controller attach`
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub follow: FollowArgs,
}

#[derive(clap::Args, Default)]
pub struct FollowArgs {
    /// What an inconclusive verdict does to the exit code
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    pub inconclusive: Inconclusive,
    /// How long to keep calling a host that has gone out of reach [default: 600]
    #[arg(long, value_name = "SECONDS")]
    pub reconnect_seconds: Option<u64>,
}

pub async fn submit(source: &Source, args: &Args) -> exit::Result {
    submit_to(Fleet::load(args.fleet.fleet.as_deref())?, source, args).await
}

/// For a fleet that has been used already, and may hold Slurm's nodes.
pub async fn submit_to(fleet: Fleet, source: &Source, args: &Args) -> exit::Result {
    let folder = args.output_dir.clone().unwrap_or_else(new_folder_name);
    let planned = pristine(&folder)?;
    let seed = planned.as_ref().map_or(uuid::Uuid::new_v4().as_fields().0, |planned| planned.plan.seed);
    let freezer = Freezer { source, fleet: &fleet, hosts: args.fleet.hosts.as_ref(), output: &folder, seed };
    let Ready { plan, hosts, spare_cpus } = freezer.freeze().await?;
    for (member, start) in &hosts {
        if args.detach && !matches!(member.route, Route::Service(_)) {
            let name = &member.name;
            return Err(anyhow!(
                "cannot detach: the agent of {name} ends with this controller; only `agent serve` outlives it"
            )
            .into());
        }
        // What is frozen about a host comes from the host, so here it cannot be left out.
        if let (Start::Unreachable(reason), true) = (start, args.plan_only || planned.is_some()) {
            return Err(anyhow!("{}: {reason}", member.name)).or_failed();
        }
    }
    let signals = Signals::listen(Interrupt::Cancels)?;
    fs::create_dir_all(&folder)
        .with_context(|| format!("cannot make {}; choose another `--output-dir`", folder.display()))?;
    let lock = Lock::take(&folder)?;
    // Read again, now that no other controller can change it.
    let mut evidence = match pristine(&folder)? {
        Some(planned) => check_unchanged(planned, source, &plan)?,
        None => Evidence::create(&folder, plan, &source.text).or_failed()?,
    };
    if args.plan_only {
        let (slots, digest) = (evidence.plan.slots.len(), evidence.manifest.plan_sha256);
        let output = format!("Frozen: {slots} slots in {}, plan {digest}\n", folder.display());
        return Ok(Exit::new(Status::Planned, exit::PASS, output).with_evidence(&folder));
    }
    evidence.start(fleet.file.clone()).or_failed()?;
    // From here on, each of Slurm's nodes is released as soon as its own driver has finished.
    drop(fleet);
    let follower = Follower { hosts, signals, spare_cpus, detach: args.detach, args: &args.follow };
    follower.finish(evidence, lock).await
}

pub fn new_folder_name() -> PathBuf {
    let (time, salt) = (jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), uuid::Uuid::new_v4().as_fields().1);
    format!("quartet-results/{time}-{salt:04x}").into()
}

/// The frozen plan that a folder holds, if any. A folder with anything else in it is refused.
pub fn pristine(folder: &Path) -> anyhow::Result<Option<Evidence>> {
    let place = folder.display();
    if !Evidence::is_in(folder) {
        let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
        ensure!(
            entries.all(|entry| entry.file_name() == Lock::NAME),
            "{place} is not empty; choose a new `--output-dir`"
        );
        return Ok(None);
    }
    let evidence = Evidence::open(folder)?;
    match evidence.manifest.status {
        Status::Planned if !folder.join("hosts").exists() => Ok(Some(evidence)),
        Status::Planned | Status::Running => {
            bail!(
                "the campaign in {place} has started; follow it with `controller attach`, or choose a new `--output-dir`"
            )
        }
        status => bail!("{place} holds a {status} campaign, which is never overwritten; choose a new `--output-dir`"),
    }
}

fn check_unchanged(
    planned: Evidence,
    source: &Source,
    plan: &quartet_campaign::frozen::Frozen,
) -> anyhow::Result<Evidence> {
    let mut files = planned.plan.payloads.iter().zip(&plan.payloads).flat_map(|(old, new)| {
        let changed = move |file: &&quartet_campaign::frozen::File| old.file(&file.path) != new.file(&file.path);
        old.files.iter().chain(&new.files).filter(changed).map(|file| format!("{}/{}", new.root, file.path))
    });
    let change = match files.next() {
        _ if planned.source()? != source.text => "the plan file".to_owned(),
        Some(file) => file,
        None if planned.plan == *plan => return Ok(planned),
        None => first_difference(&json!(planned.plan), &json!(plan)).unwrap_or_default().0,
    };
    bail!(
        "{change} has changed since the plan in {} was frozen; freeze a new one in a new folder",
        planned.folder.display()
    )
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interrupt {
    Cancels,
    /// Only stops following.
    Leaves,
}

/// Listened for before the folder's lock is taken, since `controller cancel` signals its holder.
pub struct Signals {
    on_interrupt: Interrupt,
    streams: [Signal; 3],
    cancelled: watch::Sender<bool>,
}

impl Signals {
    pub fn listen(on_interrupt: Interrupt) -> std::io::Result<Self> {
        let streams =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::user_defined1())?];
        Ok(Self { on_interrupt, streams, cancelled: watch::Sender::new(false) })
    }

    pub fn cancelled(&self) -> watch::Receiver<bool> {
        self.cancelled.subscribe()
    }

    pub fn cancel(&self) {
        self.cancelled.send_replace(true);
    }

    /// Passes cancellations on, and returns when the controller should leave.
    async fn handle(&mut self, progress: &Progress) {
        loop {
            let [interrupt, terminate, cancel] = &mut self.streams;
            let is_interrupt = tokio::select! {
                _ = interrupt.recv() => true,
                _ = terminate.recv() => true,
                _ = cancel.recv() => false,
            };
            if is_interrupt && (self.on_interrupt == Interrupt::Leaves || *self.cancelled.borrow()) {
                return;
            }
            progress.say("Cancelling. Interrupt again to leave without waiting.");
            self.cancel();
        }
    }
}

pub struct Follower<'a> {
    pub hosts: Vec<(Member, Start)>,
    pub signals: Signals,
    pub spare_cpus: Option<Vec<u32>>,
    pub detach: bool,
    pub args: &'a FollowArgs,
}

impl Follower<'_> {
    /// Follows the campaign to its end and reports it.
    pub async fn finish(self, evidence: Evidence, lock: Lock) -> exit::Result {
        let folder = evidence.folder.clone();
        let exit = self.conclude(evidence, lock).await;
        let with_evidence = |exit: Exit| exit.with_evidence(&folder);
        exit.map(with_evidence).map_err(with_evidence)
    }

    async fn conclude(self, mut evidence: Evidence, lock: Lock) -> exit::Result {
        let (detach, inconclusive) = (self.detach, self.args.inconclusive);
        let attach = format!("`controller attach {}`", evidence.folder.display());
        let has_stayed = self
            .follow(&evidence)
            .await
            .with_context(|| format!("once this is put right, run {attach}"))
            .or_failed()?;
        let study = evidence.study().or_failed()?;
        if study.status == Status::Running && (detach || !has_stayed) {
            let missed = evidence.unstarted().or_failed()?;
            let (status, code) = if detach && has_stayed && missed.is_empty() {
                ("detached", exit::PASS)
            } else {
                ("running", exit::FAILED)
            };
            let error = (!missed.is_empty()).then(|| missed.join("\n"));
            return Ok(Exit {
                error,
                ..Exit::new(status, code, format!("The campaign goes on. Collect it with {attach}.\n"))
            });
        }
        let report = Report::of(&study);
        if study.status != Status::Running {
            evidence
                .seal(&study, &report)
                .with_context(|| format!("once this is put right, run {attach}"))
                .or_failed()?;
            lock.discard();
        }
        Ok(verdict(&evidence, &study, &report, inconclusive))
    }

    /// Drives every host. Says whether it stayed until all were done with, or was told to leave.
    pub async fn follow(mut self, evidence: &Evidence) -> anyhow::Result<bool> {
        let progress = Progress::new(evidence.plan.rule.schedule != Schedule::Balanced);
        let campaign = drive::Campaign {
            evidence,
            progress: &progress,
            detach: self.detach,
            patience: Duration::from_secs(self.args.reconnect_seconds.unwrap_or(600)),
            cancelled: self.signals.cancelled(),
        };
        let aside = self.spare_cpus.as_deref().map(Aside::to).transpose()?;
        let drivers = self.hosts.into_iter().map(async |(member, start)| drive::drive(&campaign, &member, start).await);
        let driven = tokio::select! {
            biased;
            () = self.signals.handle(&progress) => return Ok(false),
            driven = join_all(drivers) => driven,
        };
        drop(aside);
        let collected = Vec::from_iter(driven.into_iter().collect::<anyhow::Result<Vec<_>>>()?.into_iter().flatten());
        if !collected.is_empty() {
            evidence.sync()?;
            join_all(collected.into_iter().map(drive::Collected::release)).await;
        }
        Ok(true)
    }
}

/// The result table and the exit code.
pub fn verdict(evidence: &Evidence, study: &Study, report: &Report, inconclusive: Inconclusive) -> Exit {
    let table = render(report, study, ReportFormat::Text, console::colors_enabled());
    let failures = study.hosts.iter().filter_map(|host| Some(format!("{}: {}", host.name, host.failure.as_ref()?)));
    let error = Some(Vec::from_iter(failures).join("\n")).filter(|text| !text.is_empty());
    tell(&format!("Evidence: {}", evidence.folder.display()));
    Exit { error, output_has_error: true, ..Exit::of(report, inconclusive, table) }.with_evidence(&evidence.folder)
}

/// Keeps this thread on some CPUs for as long as it lives.
struct Aside(CpuSet);

impl Aside {
    fn to(cpus: &[u32]) -> std::io::Result<Self> {
        let (before, mut set) = (sched_getaffinity(None)?, CpuSet::new());
        cpus.iter().for_each(|&cpu| set.set(cpu as usize));
        sched_setaffinity(None, &set)?;
        Ok(Self(before))
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.0);
    }
}
