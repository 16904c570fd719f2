//! The Follow call: journal bytes out, acknowledgements in.

use std::fs::File;
use std::os::unix::fs::FileExt;

use quartet_proto::follow_reply::Part;
use quartet_proto::{Acknowledgement, CHUNK_BYTES, FollowReply};
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use super::{Replies, internal};
use crate::agent::{Agent, disk_error};
use crate::campaign::Campaign;
use crate::machine::Machine;

pub async fn start(
    agent: &Agent,
    mut acknowledgements: Streaming<Acknowledgement>,
) -> Result<Replies<FollowReply>, Status> {
    let first = acknowledgements.message().await?.ok_or_else(|| Status::invalid_argument("no campaign was named"))?;
    let (campaign, machine, offset) = (agent.campaign(&first.id)?, agent.machine.clone(), first.offset);
    let (replies, stream) = mpsc::channel(1);
    tokio::spawn(async move {
        let listen = async {
            let mut next = Some(first);
            while let Some(Acknowledgement { offset, finished_groups, .. }) = next {
                campaign.signal(|state| {
                    (state.acknowledged, state.followed) = (offset, true);
                    state.finished_groups.extend(finished_groups);
                });
                next = acknowledgements.message().await.ok().flatten();
            }
        };
        tokio::select! {
            biased;
            () = listen => {}
            sent = send(&campaign, &machine, offset, &replies) => if let Err(status) = sent {
                let _ = replies.send(Err(status)).await;
            }
        }
        campaign.signal(|state| state.followed = false);
    });
    Ok(stream.into())
}

async fn send(
    campaign: &Campaign,
    machine: &Machine,
    mut offset: u64,
    replies: &mpsc::Sender<Result<FollowReply, Status>>,
) -> Result<(), Status> {
    let reply = async |part| replies.send(Ok(FollowReply { part: Some(part) })).await.map_err(internal);
    let journal = File::open(campaign.journal()).map_err(disk_error)?;
    let mut changes = campaign.subscribe();
    let mut ahead = Vec::new();
    loop {
        let (published, progress) = {
            let state = campaign.state();
            (state.published, state.progress())
        };
        if offset < published {
            await_boundary(machine).await?;
            let mut bytes = vec![0; (published - offset).min(CHUNK_BYTES as u64) as usize];
            journal.read_exact_at(&mut bytes, offset).map_err(disk_error)?;
            offset += bytes.len() as u64;
            reply(Part::Journal(bytes.into())).await?;
        } else if progress.ending.is_some() {
            return reply(Part::Progress(progress)).await;
        } else if progress.ahead != ahead {
            ahead.clone_from(&progress.ahead);
            reply(Part::Progress(progress)).await?;
        } else {
            changes.changed().await.map_err(internal)?;
        }
    }
}

/// Sleeps while a slot runs.
async fn await_boundary(machine: &Machine) -> Result<(), Status> {
    if machine.slot_is_running().map_err(internal)? {
        let mut pass = machine.between_slots();
        tokio::task::spawn_blocking(move || pass.admit()).await.map_err(internal)?.map_err(internal)?;
    }
    Ok(())
}
