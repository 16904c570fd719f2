//! What the agent and its supervisor say to each other: frames of a length and that many bytes.

use std::io::{self, ErrorKind, Read, Write};
use std::path::PathBuf;

use quartet_campaign::process::{Outcome, TurnRule, Turns};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Launch, Sandbox};

/// The agent's first frame.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub sandbox: Option<Sandbox>,
    pub cgroup: Option<PathBuf>,
    /// The agent's CPUs from before it stepped aside.
    pub unpinned_cpus: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(Launch),
    TakeTurns(Box<[Launch; 2]>, TurnRule),
}

/// The answer to an order. Each worker's stdout and stderr follow it, as frames of their own.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub outcomes: Vec<Outcome>,
    pub turns: Option<Turns>,
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    to.write_all(&[&header(body.len() as u64), &body[..]].concat())
}

/// Whether an error only means that the other side has gone.
pub fn is_closed(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}

pub fn header(length: u64) -> [u8; 8] {
    length.to_le_bytes()
}

pub fn receive<T: DeserializeOwned>(from: impl Read) -> io::Result<T> {
    postcard::from_bytes(&receive_bytes(from)?).map_err(io::Error::other)
}

pub fn receive_bytes(mut from: impl Read) -> io::Result<Vec<u8>> {
    let mut header = [0; 8];
    from.read_exact(&mut header)?;
    let length = u64::from_le_bytes(header);
    let mut body = Vec::with_capacity(length.min(1 << 20) as usize);
    if from.take(length).read_to_end(&mut body)? as u64 == length {
        Ok(body)
    } else {
        Err(ErrorKind::UnexpectedEof.into())
    }
}
