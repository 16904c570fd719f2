//! Runs one job on a thread of its own: waits for the machine, then launches and journals each slot, once.

pub mod environment;
mod loads;
mod workspace;

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, anyhow, bail};
use quartet_campaign::digest::Digest;
use quartet_campaign::journal::{self, Ending, Entry, Launched, SlotEnded, Started};
use quartet_campaign::machine::placement::Placement;
use quartet_campaign::process::Turns;
use quartet_host::sensors::Sensors;
use quartet_proto::{Job, Slot};

use self::workspace::Workspace;
pub use self::workspace::workspace_of;
use crate::agent::{Agent, Lifetime, disk_error};
use crate::campaign::Campaign;
use crate::identify;
use crate::journal::Journal;
use crate::machine::Ticket;
use crate::store::{self, Watch};
use crate::supervisor::{Finished, Options, Sandbox, Supervisor};

/// How long the next slot waits for a controller that has stopped acknowledging.
const PATIENCE: Duration = Duration::from_secs(5);

/// A job that is staged and ready to run.
pub struct Order {
    pub job: Job,
    pub controller: String,
    /// One for each command.
    pub placements: Vec<Placement>,
    pub payloads: Watch,
}

pub fn spawn(
    agent: Arc<Agent>,
    campaign: Arc<Campaign>,
    order: Order,
    ticket: Ticket,
    mut journal: Journal,
) -> io::Result<()> {
    let run = move || {
        let result = await_machine(&agent, &campaign, &ticket)
            .and_then(|()| Runner::new(&agent, &campaign, &order, &mut journal)?.run());
        let ending = match result {
            Ok(()) => Ending::Complete,
            Err(error) => campaign.state().interrupted.clone().unwrap_or_else(|| Ending::failed(format!("{error:#}"))),
        };
        agent.log(format_args!("campaign {} ended: {ending:?}", order.job.id));
        // The machine is free before the clean-up, so that a wedged one blocks nobody.
        drop(ticket);
        let mut pass = agent.machine.between_slots();
        let _ = pass.admit();
        drop(pass);
        // Neither can fail the campaign: what is left over goes at Release, and the ending is also held in memory.
        let _ = store::remove(&workspace_of(&campaign.folder));
        if agent.is_service() {
            let _ = campaign.persist(&ending);
        }
        drop(order.payloads.trees);
        campaign.publish(|state| {
            (state.published, state.ending, state.canceller) = (journal.length, Some(ending), None);
            state.ahead.clear();
        });
    };
    thread::Builder::new().name("runner".into()).spawn(run).map(drop)
}

fn await_machine(agent: &Agent, campaign: &Arc<Campaign>, ticket: &Ticket) -> Result<()> {
    let (machine, number, waiter) = (agent.machine.clone(), ticket.number, Arc::downgrade(campaign));
    // A wait for a lock cannot be interrupted, so a cancelled campaign leaves this thread to end by itself.
    let queue = move || {
        loop {
            let ahead: Vec<_> = machine.queue()?.into_iter().take_while(|(ticket, _)| *ticket < number).collect();
            let Some(campaign) = waiter.upgrade().filter(|it| it.state().interrupted.is_none()) else { return Ok(()) };
            let holder = ahead.first().map(|(ticket, _)| *ticket);
            campaign.publish(|state| state.ahead = ahead.into_iter().map(|(_, description)| description).collect());
            campaign.signal(|state| state.started = holder.is_none());
            drop(campaign);
            let Some(holder) = holder else { return io::Result::Ok(()) };
            machine.await_departure(holder)?;
        }
    };
    let failed = Arc::downgrade(campaign);
    thread::Builder::new().name("queue".into()).spawn(move || {
        if let (Err(error), Some(campaign)) = (queue(), failed.upgrade()) {
            campaign.interrupt(Ending::failed(format!("cannot read the machine's lock file: {error}")));
        }
    })?;
    drop(campaign.wait(Duration::MAX, |state| state.started));
    carry_on(campaign)
}

fn carry_on(campaign: &Campaign) -> Result<()> {
    campaign.state().interrupted.as_ref().map_or(Ok(()), |_| Err(anyhow!("interrupted")))
}

struct Runner<'a> {
    agent: &'a Agent,
    campaign: &'a Campaign,
    order: &'a Order,
    journal: &'a mut Journal,
    workspace: Workspace<'a>,
    supervisor: Supervisor,
    sensors: Sensors,
}

impl<'a> Runner<'a> {
    fn new(agent: &'a Agent, campaign: &'a Campaign, order: &'a Order, journal: &'a mut Journal) -> Result<Self> {
        let workspace = Workspace::create(&campaign.folder, order).map_err(stored)?;
        let mut measured_cpus: Vec<_> = order.placements.iter().flat_map(|it| it.cpus.clone()).flatten().collect();
        measured_cpus.sort_unstable();
        measured_cpus.dedup();
        let sandbox = match &agent.lifetime {
            Lifetime::Service { secrets, .. } => {
                Some(Sandbox { hidden: secrets.clone(), exposed: workspace.folders() })
            }
            Lifetime::Connection => None,
        };
        let sensors = Sensors::open(&measured_cpus);
        let supervisor =
            Supervisor::start(Options { sandbox, measured_cpus }).context("cannot start the supervisor")?;
        campaign.state().canceller = Some(supervisor.canceller());
        Ok(Self { agent, campaign, order, journal, workspace, supervisor, sensors })
    }

    fn run(mut self) -> Result<()> {
        let Order { job, payloads, controller, .. } = self.order;
        let started = Started {
            at: now(),
            agent_version: env!("CARGO_PKG_VERSION").into(),
            controller: controller.clone(),
            facts: self.agent.facts()?,
            trees: payloads.trees.iter().map(|tree| tree.root().display().to_string()).collect(),
            inherited_env: environment::inherited_names(&job.commands),
        };
        self.record(&Entry::Started(Box::new(started)), [])?;
        payloads.check_quickly(&mut self.agent.machine.between_slots())?;
        identify::check(&job.pinned)?;
        self.hand_over(0)?;
        for slot in &job.slots {
            if self.campaign.state().finished_groups.contains(&slot.group) {
                continue;
            }
            drop(self.campaign.wait(Duration::from_millis(slot.pause_ms), |_| false));
            self.run_slot(slot)
                .and_then(|()| payloads.check_quickly(&mut self.agent.machine.between_slots()))
                .with_context(|| format!("slot {}", slot.index))?;
            self.hand_over(1)?;
        }
        payloads.check_stamps().and_then(|()| identify::check(&job.pinned))
    }

    fn run_slot(&mut self, slot: &Slot) -> Result<()> {
        let _quiet = self.agent.machine.quiet()?;
        let last = slot.launches.last().context("the slot is empty")?;
        let placement = &self.order.placements[*last as usize];
        let before = self.sensors.recent_snapshot(placement);
        let launched = self.launch_all(slot);
        let after = self.sensors.snapshot(placement);
        launched?;
        self.record(&Entry::Slot(Box::new(SlotEnded { slot: slot.index as usize, before, after })), [])
    }

    fn launch_all(&mut self, slot: &Slot) -> Result<()> {
        let alone = slot.launches.len() - if slot.turns.is_some() { 2 } else { 0 };
        for index in 0..alone {
            carry_on(self.campaign)?;
            let seat = if slot.turns.is_some() { index % 2 } else { 0 };
            let (launch, at) = (self.workspace.prepare(seat, slot.launches[index]).map_err(stored)?, now());
            let finished = self.supervisor.run(&launch)?;
            self.finish(slot, index, seat, at, finished, None)?;
        }
        if let Some(rule) = slot.turns {
            carry_on(self.campaign)?;
            let [first, second] =
                [0, 1].map(|seat| self.workspace.prepare(seat, slot.launches[alone + seat]).map_err(stored));
            let at = now();
            let ([first, second], turns) = self.supervisor.run_in_turns(&first?, &second?, &rule.into())?;
            let first = self.finish(slot, alone, 0, at.clone(), first, None);
            first.and(self.finish(slot, alone + 1, 1, at, second, turns))?;
        }
        Ok(())
    }

    /// Journals a launch, and fails if it did.
    fn finish(
        &mut self,
        slot: &Slot,
        launch: usize,
        seat: usize,
        at: String,
        finished: Finished,
        turns: Option<Turns>,
    ) -> Result<()> {
        let Finished { outcome, stdout, stderr } = finished;
        let command = slot.launches[launch];
        let mut contents = vec![(journal::STDOUT.to_owned(), stdout), (journal::STDERR.to_owned(), stderr)];
        contents.retain(|(_, log)| !log.is_empty());
        let uncollected = match self.workspace.collect(seat, command) {
            Ok(_) if outcome.stdout.truncated && self.order.job.commands[command as usize].whole_stdout => {
                Some(format!("the worker printed more than {} MiB of results", journal::MAX_OUTPUT_BYTES >> 20))
            }
            collected => collected.map(|outputs| contents.extend(outputs)).err().map(|error| format!("{error:#}")),
        };
        let describe = |(path, bytes): &(String, Vec<u8>)| journal::File {
            path: path.clone(),
            size: bytes.len() as u64,
            sha256: Digest::of(bytes),
        };
        let files = contents.iter().map(describe).collect();
        let fault = (!outcome.end.succeeded()).then(|| format!("the worker {}", outcome.end));
        let fault = fault.or(outcome.placement.mismatch()).or(uncollected.clone());
        let entry = Launched { slot: slot.index as usize, launch, at, outcome, turns, uncollected, files };
        self.record(&Entry::Launch(Box::new(entry)), contents.iter().map(|(_, bytes)| &bytes[..]))?;
        fault.map_or(Ok(()), |fault| Err(anyhow!(fault)))
    }

    fn record<'b>(&mut self, entry: &Entry, contents: impl IntoIterator<Item = &'b [u8]>) -> Result<()> {
        if self.journal.length + entry.attached_bytes() > self.agent.store.quota {
            bail!("the campaign's logs and outputs have filled the agent's quota; write less, or raise its `--quota`");
        }
        self.journal.append(entry, contents).map_err(stored)
    }

    /// Lets the controller fetch what is new before the next slot starts, and hear from it which groups are done.
    fn hand_over(&mut self, slots: u32) -> Result<()> {
        self.campaign.publish(|state| {
            state.published = self.journal.length;
            state.slots_done += slots;
        });
        self.workspace.tidy().map_err(stored)?;
        loop {
            let before = self.campaign.state().acknowledged;
            let settled = |state: &crate::campaign::State| !state.followed || state.acknowledged >= state.published;
            let mut state = self.campaign.wait(PATIENCE, settled);
            if settled(&state) {
                return Ok(());
            } else if state.acknowledged == before {
                state.followed = false;
            }
        }
    }
}

fn now() -> String {
    jiff::Timestamp::now().to_string()
}

fn stored(error: io::Error) -> anyhow::Error {
    anyhow!("{}", disk_error(error).message())
}
