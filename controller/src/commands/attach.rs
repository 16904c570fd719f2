//! `attach`, `status` and `cancel`: a campaign that another controller started.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use quartet_campaign::report::Report;
use quartet_campaign::study::Status;
use quartet_proto::JobId;

use super::report::open;
use crate::campaign::{self, FollowArgs, Follower, Interrupt, Signals};
use crate::evidence::{Evidence, Lock};
use crate::exit::{self, Exit, OrFailed};
use crate::fleet::drive::Start;
use crate::fleet::{Fleet, Link, Member, Route};
use crate::render::plain;

#[derive(clap::Args)]
pub struct Args {
    /// The campaign's evidence folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The fleet file, if it has moved since the campaign started
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
}

impl Args {
    fn started(&self) -> exit::Result<Evidence> {
        let evidence = open(&self.folder)?;
        if evidence.manifest.status == Status::Planned {
            let folder = self.folder.display();
            return Err(anyhow!("the campaign in {folder} has not started; run it with `controller submit`").into());
        }
        Ok(evidence)
    }

    fn members(&self, evidence: &Evidence) -> anyhow::Result<Vec<Member>> {
        let mut members = Fleet::load(self.fleet.as_deref().or(evidence.manifest.fleet.as_deref()))?.members;
        members.retain(|member| evidence.plan.hosts.contains_key(&member.name));
        for name in evidence.plan.hosts.keys() {
            let listed = members.iter().find(|member| member.name == *name);
            listed
                .with_context(|| format!("the fleet file no longer has {name}; give one that does with `--fleet`"))?;
        }
        Ok(members)
    }

    async fn follow(&self, lock: Lock, signals: Signals, args: &FollowArgs) -> exit::Result {
        // Read again, now that no other controller can change it.
        let evidence = self.started()?;
        if evidence.has_ended() {
            lock.discard();
            return ended(&evidence, args);
        }
        let hosts = self.members(&evidence)?.into_iter().map(|member| (member, Start::Resumed)).collect();
        Follower { hosts, signals, spare_cpus: None, detach: false, args }.finish(evidence, lock).await
    }
}

fn ended(evidence: &Evidence, args: &FollowArgs) -> exit::Result {
    let study = evidence.check_seal().and_then(|()| evidence.study()).or_failed()?;
    Ok(campaign::verdict(evidence, &study, &Report::of(&study), args.inconclusive))
}

pub async fn attach(args: &Args, follow: &FollowArgs) -> exit::Result {
    let evidence = args.started()?;
    if evidence.has_ended() {
        return ended(&evidence, follow);
    }
    let signals = Signals::listen(Interrupt::Leaves)?;
    args.follow(Lock::take(&args.folder)?, signals, follow).await
}

pub async fn cancel(args: &Args) -> exit::Result {
    if !args.started()?.has_ended() {
        let lock = Lock::take_by_cancelling(&args.folder)?;
        let signals = Signals::listen(Interrupt::Leaves)?;
        signals.cancel();
        let followed = args.follow(lock, signals, &FollowArgs::default()).await?;
        if !open(&args.folder)?.has_ended() {
            return Ok(followed);
        }
    }
    let status = open(&args.folder)?.manifest.status;
    Ok(Exit::new(status, exit::PASS, format!("The campaign is {status}.\n")).with_evidence(&args.folder))
}

pub async fn status(args: &Args) -> exit::Result {
    let evidence = open(&args.folder)?;
    let status = evidence.manifest.status;
    let members = if status == Status::Running { args.members(&evidence)? } else { Vec::new() };
    let describe = async |(name, host): (&String, _)| {
        let listed = evidence.plan.slots_of(host).count();
        let service = members.iter().find(|member| member.name == *name && matches!(member.route, Route::Service(_)));
        let (done, state) = match (evidence.progress_of(name)?, service) {
            ((done, host), _) if host.status != Status::Running => {
                (done, host.failure.unwrap_or(host.status.to_string()))
            }
            ((done, _), Some(member)) => ask(member, evidence.job_id(name), done).await?,
            ((done, _), None) => (done, status.to_string()),
        };
        anyhow::Ok(format!("{name}: {done} of {listed} slots, {}\n", plain(state.lines().next().unwrap_or_default())))
    };
    let hosts: anyhow::Result<String> = join_all(evidence.plan.hosts.iter().map(describe)).await.into_iter().collect();
    Ok(Exit::new(status, exit::PASS, format!("The campaign is {status}.\n{}", hosts.or_failed()?))
        .with_evidence(&args.folder))
}

/// An agent's own account of a job, or why there is none.
async fn ask(member: &Member, id: String, stored: usize) -> anyhow::Result<(usize, String)> {
    let mut link = Link::open(member).await?;
    let progress = match link.client.status(JobId { id }).await {
        Ok(progress) => progress.into_inner(),
        Err(status) => return Ok((stored, link.explain(&status).await)),
    };
    let state = match (&progress.ending, progress.ahead.first()) {
        (Some(_), _) => "ended; collect it with `controller attach`".to_owned(),
        (None, Some(holder)) => format!("queued behind {holder}"),
        (None, None) => "running".to_owned(),
    };
    Ok((progress.slots_done as usize, state))
}
