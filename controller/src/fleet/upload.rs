//! The Submit call: offer a job, and send what the agent lacks.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quartet_campaign::frozen::Payload;
use quartet_proto::submit_reply::Part;
use quartet_proto::{CHUNK_BYTES, Job, Missing, SubmitReply, SubmitRequest, submit_request};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::Link;

/// An offer holds a payload's listing and an upload its buffers, so their number is bounded, whatever the fleet's size.
static TRANSFERS: Semaphore = Semaphore::const_new(16);
/// An agent that takes longer over an offer has read it, and is busy with a slot or with hashing.
const OFFER_TIME: Duration = Duration::from_secs(2);

/// `trees` are the payloads behind the job's. `sending` is told the size of an upload.
pub async fn submit(
    link: &mut Link,
    job: impl FnOnce() -> Job,
    trees: &[&Payload],
    sending: impl Fn(u64),
) -> Result<(), Status> {
    let permit = TRANSFERS.acquire().await;
    let (requests, stream) = mpsc::channel(2);
    let _ = requests.send(SubmitRequest { part: Some(submit_request::Part::Job(job())) }).await;
    let offer = async {
        let mut replies = link.client.submit(ReceiverStream::new(stream)).await?.into_inner();
        Ok::<_, Status>((replies.message().await?, replies))
    };
    let make_way = async move {
        tokio::time::sleep(OFFER_TIME).await;
        drop(permit);
        std::future::pending().await
    };
    let (first, mut replies) = tokio::select! {
        answered = offer => answered?,
        never = make_way => never,
    };
    let part = |reply: Option<SubmitReply>| reply.and_then(|reply| reply.part);
    let broken = || Status::unavailable("the agent broke off the upload");
    let Part::Missing(missing) = part(first).ok_or_else(broken)? else { return Ok(()) };
    let files = locate(&missing, trees)
        .ok_or_else(|| Status::invalid_argument("the agent asked for a file that is not in the plan"))?;
    let upload = async {
        if !files.is_empty() {
            let _permit = TRANSFERS.acquire().await;
            sending(files.iter().map(|(_, size)| size).sum());
            let requests = requests.clone();
            let sent = tokio::task::spawn_blocking(move || send(&files, &requests)).await;
            if let Err(error) = sent.map_err(anyhow::Error::from).flatten() {
                return Status::data_loss(format!("{error:#}"));
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        reply = replies.message() => matches!(part(reply?), Some(Part::Accepted(_))).then_some(()).ok_or_else(broken),
        status = upload => Err(status),
    }
}

fn locate(missing: &Missing, trees: &[&Payload]) -> Option<Vec<(PathBuf, u64)>> {
    let find = |wanted: &quartet_proto::missing::File| {
        let payload = trees.get(wanted.tree as usize)?;
        let file = payload.files.get(wanted.file as usize)?;
        Some((Path::new(&payload.root).join(&file.path), file.size))
    };
    missing.files.iter().map(find).collect()
}

/// Stops quietly if the call has ended; its reply says why.
fn send(files: &[(PathBuf, u64)], requests: &mpsc::Sender<SubmitRequest>) -> Result<()> {
    let flush = |chunk: Vec<u8>| {
        requests.blocking_send(SubmitRequest { part: Some(submit_request::Part::Data(chunk.into())) }).is_ok()
    };
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    for (path, size) in files {
        let unreadable = || format!("cannot read {}", path.display());
        let mut file = File::open(path).with_context(unreadable)?;
        let mut left = *size;
        while left > 0 {
            let room = left.min((CHUNK_BYTES - chunk.len()) as u64);
            let read = (&mut file).take(room).read_to_end(&mut chunk).with_context(unreadable)?;
            ensure!(read > 0, "{} changed after the plan was frozen; freeze a new one", path.display());
            left -= read as u64;
            if chunk.len() == CHUNK_BYTES && !flush(std::mem::replace(&mut chunk, Vec::with_capacity(CHUNK_BYTES))) {
                return Ok(());
            }
        }
    }
    flush(chunk);
    Ok(())
}
