//! Takes one host through its campaign: submit, follow, release. Any step may be cut off and taken again, by this
//! controller or by a later one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use quartet_campaign::journal::{Ending, Entry};
use quartet_proto::follow_reply::Part;
use quartet_proto::{Acknowledgement, Identity, Job, JobId};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use super::{Link, Member, Route, job, upload};
use crate::evidence::{Evidence, Recorder};
use crate::progress::Progress;
use crate::{audit::Audit, freeze};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How long a cancellation waits for a host that does not answer.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);

/// Such a journal is left with its agent, since the evidence folder has only its start.
const UNSOUND: &str = "the agent's journal is unsound";

/// What all hosts' drivers share.
pub struct Campaign<'a> {
    pub evidence: &'a Evidence,
    pub progress: &'a Progress,
    pub detach: bool,
    /// How long a host may be out of reach.
    pub patience: Duration,
    pub cancelled: watch::Receiver<bool>,
}

/// How a driver finds its host.
pub enum Start {
    /// Probed and identified moments ago.
    Fresh(Box<Link>, Vec<Identity>),
    Unreachable(String),
    /// An earlier controller began the campaign.
    Resumed,
}

struct Driver<'a> {
    campaign: &'a Campaign<'a>,
    member: &'a Member,
    id: String,
    link: Link,
    pinned: Option<Vec<Identity>>,
    recorder: Recorder<'a>,
    audit: Audit<'a>,
    last_contact: Instant,
}

/// Why a step stopped short.
enum Setback {
    Call(Status),
    /// The evidence cannot be written. The host is left as it is.
    Disk(anyhow::Error),
}

impl From<Status> for Setback {
    fn from(status: Status) -> Self {
        Self::Call(status)
    }
}

/// A service's copy of a journal that the evidence folder now holds in full.
pub struct Collected(Link, JobId);

impl Collected {
    /// Call once the evidence is safely on disk.
    pub async fn release(mut self) {
        let _ = tokio::time::timeout(CANCEL_PATIENCE, self.0.client.release(self.1)).await;
    }
}

/// Returns once the host's journal has its ending, or once it is detached or out of reach.
pub async fn drive(campaign: &Campaign<'_>, member: &Member, start: Start) -> Result<Option<Collected>> {
    let (mut recorder, audit) = Recorder::open(campaign.evidence, &member.name)?;
    let is_service = member.route.is_service();
    let mut fail = |reason| recorder.end(Ending::Failed { reason }).map(|()| None);
    let (link, pinned) = match start {
        Start::Fresh(link, pinned) => (*link, Some(pinned)),
        Start::Unreachable(reason) => return fail(reason),
        Start::Resumed if is_service => (Link::open(member).await?, None),
        Start::Resumed if audit.ending().is_some() => return Ok(None),
        Start::Resumed => return fail("its agent ended with the controller that started it".into()),
    };
    let id = campaign.evidence.job_id(&member.name);
    let mut driver = Driver { campaign, member, id, link, pinned, recorder, audit, last_contact: Instant::now() };
    let has_ended = if driver.audit.ending().is_some() { Ok(true) } else { driver.persist().await };
    if is_service {
        let is_unsound =
            matches!(driver.audit.ending(), Some(Ending::Failed { reason }) if reason.starts_with(UNSOUND));
        return Ok((has_ended? && !is_unsound).then_some(Collected(driver.link, JobId { id: driver.id })));
    }
    driver.link.close().await;
    has_ended.map(|_| None)
}

impl Driver<'_> {
    /// Whether the journal got its ending.
    async fn persist(&mut self) -> Result<bool> {
        let mut pause = FIRST_RETRY;
        let ending = loop {
            let contact = self.last_contact;
            let status = match self.attempt().await {
                Ok(None) => return Ok(false),
                Ok(Some(ending)) => break ending,
                Err(Setback::Disk(error)) => return Err(error),
                Err(Setback::Call(status)) => status,
            };
            let reason = self.link.explain(&status).await;
            let is_service = self.member.route.is_service();
            if !is_service || !Link::is_transient(&status) {
                // The agent may still have evidence, which a later `attach` can fetch.
                if is_service && self.recorder.is_accepted() && status.code() != Code::NotFound {
                    self.say(&reason);
                    return Ok(false);
                }
                break if self.is_cancelled() { Ending::Cancelled } else { Ending::failed(reason) };
            }
            if self.last_contact != contact || pause == FIRST_RETRY {
                (pause, self.last_contact) = (FIRST_RETRY, Instant::now());
                self.say(&format!("{reason}; reconnecting"));
            }
            let patience = if self.is_cancelled() { CANCEL_PATIENCE } else { Duration::MAX };
            if self.last_contact.elapsed() > patience.min(self.campaign.patience) {
                self.say(&format!("{reason}; giving up for now"));
                return Ok(false);
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY.min(2 * pause);
        };
        let ending = self.blame_slurm(ending).await;
        self.audit.take(&Entry::Ended(ending.clone()), &Default::default())?;
        self.recorder.end(ending)?;
        self.campaign.progress.update(&self.member.name, || (0, Duration::ZERO));
        Ok(true)
    }

    /// Slurm ends a job by signalling all its processes, and any of them may be the first to fail.
    async fn blame_slurm(&self, ending: Ending) -> Ending {
        let Route::Slurm(node) = &self.member.route else { return ending };
        if ending == Ending::Complete || self.is_cancelled() {
            return ending;
        }
        node.revocation().await.inspect(|reason| self.say(reason)).map_or(ending, Ending::failed)
    }

    /// Gives no ending if the campaign is left to run detached.
    async fn attempt(&mut self) -> Result<Option<Ending>, Setback> {
        if !self.recorder.is_accepted() {
            let mut cancelled = self.campaign.cancelled.clone();
            let submitted = tokio::select! {
                biased;
                Ok(_) = cancelled.wait_for(|&cancelled| cancelled) => false,
                submitted = self.submit() => submitted.map(|()| true)?,
            };
            if submitted {
                self.recorder.accept().map_err(Setback::Disk)?;
            }
        }
        if self.campaign.detach && !self.is_cancelled() {
            return Ok(None);
        }
        self.follow().await.map(Some)
    }

    async fn submit(&mut self) -> Result<(), Status> {
        let plan = &self.campaign.evidence.plan;
        let host = &plan.hosts[&self.member.name];
        let pinned = match &self.pinned {
            Some(pinned) => pinned.clone(),
            // An earlier controller may have died between the agent's acceptance and its own note of it.
            None => match self.link.client.status(self.job_id()).await {
                Err(status) if status.code() == Code::NotFound => {
                    freeze::identify_again(plan, host, &mut self.link).await?
                }
                known => return known.map(drop),
            },
        };
        let description = self.campaign.evidence.description();
        let job = || Job {
            id: self.id.clone(),
            description,
            pinned,
            followed: !self.campaign.detach,
            ..job::build(plan, host)
        };
        let trees: Vec<_> = job::trees(plan, host).into_iter().map(|index| &plan.payloads[index]).collect();
        upload::submit(&mut self.link, job, &trees, |bytes| self.campaign.progress.sending(&self.member.name, bytes))
            .await?;
        self.last_contact = Instant::now();
        Ok(())
    }

    async fn follow(&mut self) -> Result<Ending, Setback> {
        let mut stopping = false;
        self.stop_if_pointless(&mut stopping).await?;
        let (acknowledgements, stream) = mpsc::unbounded_channel();
        self.recorder.rewind();
        let _ = acknowledgements.send(self.acknowledgement(0));
        let mut replies = self.link.client.follow(UnboundedReceiverStream::new(stream)).await?.into_inner();
        let mut cancelled = self.campaign.cancelled.clone();
        loop {
            self.last_contact = Instant::now();
            self.campaign.progress.update(&self.member.name, || self.audit.pace().remaining());
            let reply = tokio::select! {
                reply = replies.message() => reply?.and_then(|reply| reply.part),
                Ok(()) = cancelled.changed() => {
                    self.stop_if_pointless(&mut stopping).await?;
                    continue;
                }
            };
            match reply.ok_or_else(|| Status::unavailable("the agent broke off the stream"))? {
                Part::Journal(bytes) => {
                    let told = self.audit.pace().finished.len();
                    if let Err(reason) = self.record(&bytes)? {
                        self.link.client.cancel(self.job_id()).await?;
                        return Ok(Ending::failed(format!("{UNSOUND}: {reason:#}")));
                    }
                    // Before the acknowledgement, which lets the next slot start.
                    self.stop_if_pointless(&mut stopping).await?;
                    let _ = acknowledgements.send(self.acknowledgement(told));
                }
                Part::Progress(progress) => match progress.ending {
                    Some(ending) => {
                        let ending = serde_json::from_str(&ending).context("the agent's ending is unreadable");
                        return Ok(ending.unwrap_or_else(|error| Ending::failed(format!("{error:#}"))));
                    }
                    None => self.campaign.progress.queued(&self.member.name, &progress.ahead),
                },
            }
        }
    }

    /// Stores and audits the entries that `bytes` complete. The inner error is the agent's fault.
    fn record(&mut self, bytes: &[u8]) -> Result<Result<()>, Setback> {
        self.recorder.receive(bytes);
        loop {
            let record = match self.recorder.next_record() {
                Ok(Some(record)) => record,
                Ok(None) => return Ok(Ok(())),
                Err(error) => return Ok(Err(error)),
            };
            if let Err(error) = self.audit.take(&record.entry, &record.files) {
                return Ok(Err(error));
            }
            self.recorder.store(&record).map_err(Setback::Disk)?;
            let Entry::Slot(ended) = &record.entry else { continue };
            self.campaign.progress.slot_done();
            let was_preflight = self.campaign.evidence.plan.slots[ended.slot].pair.is_none();
            if was_preflight && let Some(estimate) = self.audit.pace().estimate() {
                self.campaign.progress.estimated(estimate);
            }
        }
    }

    async fn stop_if_pointless(&mut self, stopping: &mut bool) -> Result<(), Status> {
        if !*stopping && (self.is_cancelled() || self.audit.has_failed()) {
            self.link.client.cancel(self.job_id()).await?;
            *stopping = true;
        }
        Ok(())
    }

    fn acknowledgement(&self, groups_told: usize) -> Acknowledgement {
        Acknowledgement {
            id: self.id.clone(),
            offset: self.recorder.offset(),
            finished_groups: self.audit.pace().finished[groups_told..].to_vec(),
        }
    }

    fn job_id(&self) -> JobId {
        JobId { id: self.id.clone() }
    }

    fn is_cancelled(&self) -> bool {
        *self.campaign.cancelled.borrow()
    }

    fn say(&self, text: &str) {
        self.campaign.progress.say(&format!("{}: {text}", self.member.name));
    }
}
