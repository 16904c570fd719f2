//! The Submit call: check a job, stage its payloads, queue it.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use prost::bytes::{Buf, Bytes};
use quartet_campaign::machine::placement::{self, Placement};
use quartet_proto::{Command, Done, Job, Missing, SubmitReply, SubmitRequest, submit_reply, submit_request};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use super::{Replies, internal};
use crate::access::Caller;
use crate::agent::{Agent, disk_error};
use crate::machine::Pass;
use crate::runner::Order;
use crate::store::{Listing, StoreError, Upload, Watch};

/// How long a silent controller keeps its claim on the store.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

pub fn start(agent: Arc<Agent>, caller: Caller, requests: Streaming<SubmitRequest>) -> Replies<SubmitReply> {
    let (replies, stream) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        let reply = |part: Result<_, _>| drop(replies.blocking_send(part.map(|part| SubmitReply { part: Some(part) })));
        let pass = agent.machine.between_slots();
        let mut incoming = Incoming { requests, runtime: Handle::current(), pass, unread: Bytes::new() };
        let ask = |missing| reply(Ok(submit_reply::Part::Missing(missing)));
        let accepted = submit(&agent, &caller, &mut incoming, ask);
        incoming.pass.leave();
        if let Err(status) = &accepted {
            agent.log(format_args!("refused a campaign of {caller}: {}", status.message()));
        }
        reply(accepted.map(|()| submit_reply::Part::Accepted(Done {})));
    });
    stream.into()
}

fn submit(agent: &Arc<Agent>, caller: &Caller, incoming: &mut Incoming, ask: impl Fn(Missing)) -> Result<(), Status> {
    let submit_request::Part::Job(job) = incoming.next()? else {
        return Err(Status::invalid_argument("the first message must be the job"));
    };
    if agent.campaign(checked_id(&job.id)?).is_ok() {
        return Ok(());
    }
    let placements = check(agent, &job)?;
    let listings = job.trees.iter().cloned().map(Listing::decode).collect::<Result<_, _>>();
    let listings = listings.map_err(|error| Status::invalid_argument(error.to_string()))?;
    let staging = agent.store.stage(listings, &mut incoming.pass)?;
    ask(Missing { files: staging.missing() });
    let trees = staging.receive(incoming)?;
    incoming.pass.admit().map_err(disk_error)?;
    let payloads = Watch::new(trees).map_err(disk_error)?;
    let programs: std::collections::BTreeSet<_> = job.commands.iter().map(|command| &command.argv).collect();
    agent.log(format_args!("{caller} submitted campaign {} ({}), which runs {programs:?}", job.id, job.description));
    agent.start(Order { job, controller: caller.name.clone(), placements, payloads })
}

pub fn checked_id(id: &str) -> Result<&str, Status> {
    let is_sound = id.len() == 32 && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    is_sound.then_some(id).ok_or_else(|| Status::invalid_argument("an id is 32 lower-case hexadecimal digits"))
}

/// Refuses what cannot run here, and resolves each command's placement.
fn check(agent: &Agent, job: &Job) -> Result<Vec<Placement>, Status> {
    let commands_are_sound = (job.commands.iter()).all(|command| {
        !command.argv.is_empty() && command.trees.values().all(|&tree| (tree as usize) < job.trees.len())
    });
    let slots_are_sound = job.slots.iter().all(|slot| {
        slot.launches.iter().all(|&command| (command as usize) < job.commands.len())
            && (slot.turns.is_none() || slot.launches.len() >= 2)
    });
    if !commands_are_sound || !slots_are_sound {
        return Err(Status::invalid_argument("the job refers to a command or a tree that it does not have"));
    }
    if agent.is_service() && job.commands.iter().any(|command| command.inherit_all_env) {
        return Err(Status::failed_precondition("`agent serve` never hands its whole environment to a worker"));
    }
    let topology = agent.facts().map_err(internal)?.topology;
    let resolve =
        |command: &Command| placement::resolve(&command.placement.clone().unwrap_or_default().into(), &topology);
    job.commands
        .iter()
        .map(resolve)
        .collect::<Result<_, _>>()
        .map_err(|error| Status::failed_precondition(error.to_string()))
}

struct Incoming {
    requests: Streaming<SubmitRequest>,
    runtime: Handle,
    pass: Pass,
    unread: Bytes,
}

impl Incoming {
    fn next(&mut self) -> Result<submit_request::Part, Status> {
        self.pass.leave();
        let message = self.runtime.block_on(tokio::time::timeout(IDLE_LIMIT, self.requests.message()));
        let message = message.map_err(|_| Status::deadline_exceeded("the upload stalled"))??;
        message.and_then(|message| message.part).ok_or_else(|| Status::cancelled("the upload was broken off"))
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.next().map_err(io::Error::other)? {
                submit_request::Part::Data(data) => self.unread = data,
                submit_request::Part::Job(_) => return Err(io::Error::other(Status::invalid_argument("a second job"))),
            }
        }
        self.pass.admit()?;
        (&mut self.unread).reader().read(buffer)
    }
}

impl Upload for Incoming {
    fn pass(&mut self) -> &mut Pass {
        &mut self.pass
    }
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Quota { .. } => Self::resource_exhausted(error.to_string()),
            StoreError::Mismatch(_) => Self::data_loss(error.to_string()),
            StoreError::Io(error) => error.downcast::<Status>().unwrap_or_else(disk_error),
        }
    }
}
