//! Taking turns with another worker, so that both meet the same drift.
//!
//! The worker says `ready`. Each request is a line with a number of calls, and its reply a line with the nanoseconds
//! they took. The end of the requests ends the sampling.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

pub struct Turns {
    requests: BufReader<File>,
    replies: File,
}

impl Turns {
    /// The channel that `QUARTET_REQUESTS` and `QUARTET_REPLIES` name, if they are set.
    pub fn from_environment() -> Result<Option<Self>> {
        let open = |path: &Path, write: bool| {
            let file = File::options().read(!write).append(write).open(path);
            file.with_context(|| format!("cannot open {} to take turns", path.display()))
        };
        match (std::env::var_os("QUARTET_REQUESTS"), std::env::var_os("QUARTET_REPLIES")) {
            (None, None) => Ok(None),
            (Some(requests), Some(replies)) => Ok(Some(Self {
                requests: BufReader::new(open(requests.as_ref(), false)?),
                replies: open(replies.as_ref(), true)?,
            })),
            _ => bail!("set both QUARTET_REQUESTS and QUARTET_REPLIES, or neither"),
        }
    }

    /// Answers each request with what `time` reports for that many calls, and sleeps in between.
    pub fn serve(mut self, mut time: impl FnMut(u64) -> Result<Duration>) -> Result<()> {
        self.replies.write_all(b"ready\n").context("cannot reply")?;
        for request in self.requests.lines() {
            let request = request.context("cannot read a request")?;
            let calls = request.trim().parse().ok().filter(|&calls| calls > 0);
            let calls = calls.with_context(|| format!("the request {request:?} is not a positive number of calls"))?;
            let reply = format!("{}\n", time(calls)?.as_nanos());
            self.replies.write_all(reply.as_bytes()).context("cannot reply")?;
        }
        Ok(())
    }
}
