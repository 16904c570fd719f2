//! The supervisor's one place of waiting, and the clean-up after it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use quartet_campaign::process::End;
use quartet_host::process::Exit;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use super::server::Context;
use super::worker::{Ended, Worker};

/// How long killed processes may take to go. Freeing a large memory takes seconds.
const SWEEP_LIMIT: Duration = Duration::from_secs(25);

pub enum Event {
    /// The awaited worker is not running.
    Ended,
    TimedOut,
    Cancelled,
    Replied,
    /// No reply came within the patience given.
    Silent,
}

/// Sleeps until something happens to `workers[awaited]`, whose time it spends. Meanwhile it keeps every log.
pub fn until(
    context: &Context,
    workers: &mut [Worker],
    awaited: usize,
    reply: Option<(BorrowedFd, Duration)>,
) -> io::Result<Event> {
    let started = Instant::now();
    let time_left = workers[awaited].time_left;
    let limit = reply.map_or(time_left, |(_, patience)| patience.min(time_left));
    let event = loop {
        if !workers[awaited].is_running() {
            break Event::Ended;
        }
        let Some(rest) = limit.checked_sub(started.elapsed()) else {
            break if limit == time_left { Event::TimedOut } else { Event::Silent };
        };
        let streams = workers.iter().flat_map(|worker| &worker.streams).map(|stream| stream.pipe.reader.as_fd());
        let sources = [context.reaper.as_fd(), context.agent.as_fd()].into_iter().chain(streams);
        let ready = readable(sources.chain(reply.map(|(pipe, _)| pipe)), rest)?;

        // The agent says nothing during an order, so its socket wakes only by closing.
        if ready[1] || ready[0] && context.reaper.told_to_stop() {
            break Event::Cancelled;
        }
        while let Some(exit) = ready[0].then(|| context.reaper.reap()).flatten() {
            assign(workers, exit);
        }
        let streams = workers.iter_mut().flat_map(|worker| &mut worker.streams);
        for (stream, _) in streams.zip(&ready[2..]).filter(|(_, ready)| **ready) {
            stream.pump()?;
        }
        if reply.is_some() && ready.last() == Some(&true) {
            break Event::Replied;
        }
    };
    workers[awaited].time_left = time_left.saturating_sub(started.elapsed());
    Ok(event)
}

fn readable<'a>(sources: impl Iterator<Item = BorrowedFd<'a>>, limit: Duration) -> io::Result<Vec<bool>> {
    let mut watched: Vec<_> = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
    retry_on_intr(|| poll(&mut watched, Timespec::try_from(limit).ok().as_ref()))?;
    Ok(watched.iter().map(|source| !source.revents().is_empty()).collect())
}

/// Gives an exit to its worker, or returns it if it is an orphan's.
fn assign(workers: &mut [Worker], exit: Exit) -> Option<Exit> {
    let owns = |worker: &&mut Worker| worker.is_running() && worker.child.as_ref().is_some_and(|c| c.pid == exit.pid);
    match workers.iter_mut().find(owns) {
        Some(worker) => worker.exit.replace(exit),
        None => Some(exit),
    }
}

/// Kills whatever still runs, the workers' descendants included, and draws up their outcomes.
pub fn finish<const N: usize>(context: &Context, mut workers: [Worker; N]) -> io::Result<Vec<Ended>> {
    workers.iter_mut().for_each(Worker::kill);
    let mut stragglers = 0;
    context.reaper.sweep(SWEEP_LIMIT, |exit| {
        stragglers += u32::from(assign(&mut workers, exit).is_some_and(|orphan| orphan.end == End::Signalled(9)));
    })?;
    workers.into_iter().map(|worker| worker.conclude(stragglers)).collect()
}
