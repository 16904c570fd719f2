//! The command that starts `agent stdio`, and what it says on stderr.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use quartet_campaign::program;
use quartet_proto::stdio::Pipes;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::bootstrap;
use crate::exit::tell;

/// How long a launched agent has to clean up once its pipe has closed.
const EXIT_LIMIT: Duration = Duration::from_secs(10);
/// The other hosts wait meanwhile, so a launcher gets no longer than this.
const START_LIMIT: Duration = Duration::from_secs(300);
/// A launcher that takes longer is said to be waited for.
const PROMPT_START: Duration = Duration::from_secs(5);
const STDERR_BYTES: usize = 2000;

pub struct Process {
    child: Child,
    stderr: Tail,
}

impl Process {
    /// Returns once an agent has spoken.
    pub async fn start(host: &str, mut command: Command) -> Result<(Self, Pipes)> {
        let program = command.as_std().get_program().display().to_string();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot start `{program}`"))?;
        let streams = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = streams.context("the pipes are missing")?;
        let (process, mut pipes) = (Self { child, stderr: Tail::of(stderr) }, Pipes::new(stdin, stdout));
        let mention = async {
            sleep(PROMPT_START).await;
            tell(&format!("{host}: waiting for `{program}` to start an agent\n{}", process.stderr.text()));
            sleep(START_LIMIT).await;
            Err(anyhow!("no agent answered in {} s; to wait in a queue, use a `[slurm]` table", START_LIMIT.as_secs()))
        };
        let started = tokio::select! {
            started = bootstrap::await_agent(&mut pipes) => started,
            late = mention => late,
        };
        let Err(error) = started else { return Ok((process, pipes)) };
        drop(pipes);
        Err(anyhow!("`{program}`: {error:#}{}", process.finish().await))
    }

    /// How it ended and what it last said, to follow a message.
    pub async fn finish(mut self) -> String {
        let status = timeout(EXIT_LIMIT, self.child.wait()).await;
        let _ = self.child.kill().await;
        let status =
            if let Ok(Ok(status)) = status { format!(" ({status})") } else { " (it hung, and was killed)".into() };
        let said = self.stderr.last_words().await;
        let advice = program::library_advice(&said).unwrap_or_default();
        format!("{status}\n{said}\n{advice}").trim_end().to_owned()
    }
}

/// The end of a stream, which is read for as long as it is open.
pub struct Tail(watch::Receiver<Vec<u8>>);

impl Tail {
    pub fn of(mut stderr: ChildStderr) -> Self {
        let (sender, receiver) = watch::channel(Vec::new());
        tokio::spawn(async move {
            let mut kept = Vec::new();
            while stderr.read_buf(&mut kept).await.is_ok_and(|read| read > 0) {
                kept.drain(..kept.len().saturating_sub(STDERR_BYTES));
                sender.send_replace(kept.clone());
            }
        });
        Self(receiver)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.borrow()).trim_end().to_owned()
    }

    /// Call once the process has ended. ssh's connection sharing leaves another that holds the stream open.
    pub async fn last_words(&mut self) -> String {
        let _ = timeout(Duration::from_millis(200), self.0.wait_for(|_| false)).await;
        self.text()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_launcher_that_starts_no_agent_is_given_up_and_killed() {
        let mut silent = Command::new("sleep");
        silent.arg("1000");
        let error = Process::start("queued", silent).await.err().unwrap().to_string();
        assert!(error.contains("no agent answered in 300 s") && error.contains("was killed"), "{error}");
    }
}
