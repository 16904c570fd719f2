//! A started campaign: drive every host at once, then seal the evidence and give the verdict.

use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use quartet_campaign::report::Report;
use quartet_campaign::statistics::Schedule;
use quartet_campaign::study::{Status, Study};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::{FollowArgs, Signals};
use crate::evidence::{Evidence, Lock};
use crate::exit::{self, Exit, Inconclusive, OrFailed, tell};
use crate::fleet::Member;
use crate::fleet::drive::{self, Start};
use crate::progress::Progress;
use crate::render::{ReportFormat, render};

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
            let missed = evidence.setbacks(&study);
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
