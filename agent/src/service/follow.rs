//! The Follow call: journal bytes out, acknowledgements in.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use prost::bytes::Bytes;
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
    campaign: &Arc<Campaign>,
    machine: &Machine,
    mut offset: u64,
    replies: &mpsc::Sender<Result<FollowReply, Status>>,
) -> Result<(), Status> {
    let reply = async |part| replies.send(Ok(FollowReply { part: Some(part) })).await.map_err(internal);
    let mut changes = campaign.subscribe();
    let mut ahead = Vec::new();
    loop {
        let (published, progress) = {
            let state = campaign.state();
            (state.published, state.progress())
        };
        if offset < published {
            let bytes = read(campaign, machine, offset, (published - offset).min(CHUNK_BYTES as u64) as usize).await?;
            offset += bytes.len() as u64;
            reply(Part::Journal(bytes)).await?;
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

async fn read(campaign: &Campaign, machine: &Machine, offset: u64, length: usize) -> Result<Bytes, Status> {
    let (path, mut pass) = (campaign.journal(), machine.between_slots());
    let read = move || {
        pass.admit()?;
        let mut bytes = vec![0; length];
        File::open(path)?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes.into())
    };
    tokio::task::spawn_blocking(read).await.map_err(internal)?.map_err(disk_error)
}
