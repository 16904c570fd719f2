//! Drives two live workers through the turn-taking protocol.
//!
//! A worker writes `ready` to its replies. It then answers each request, a line with a number of calls, with a line
//! that holds the nanoseconds which those calls took. It exits when its requests end.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use quartet_campaign::process::{End, TurnRule, Turns};

use super::Launch;
use super::server::Context;
use super::watch::{self, Event};
use super::worker::{Ended, Inbound, Worker};

/// Longer than any line of the protocol.
const LINE_LIMIT: usize = 80;
/// How long a worker may be silent before the first look at whether it is waiting for us.
const PATIENCE: Duration = Duration::from_secs(1);
/// A lead-in that is this much slower than its turn shows a worker that depends on what the caches hold.
const COLD: f64 = 1.05;
/// Such workers are led in for the length of this many turns, since a footprint that fills a cache settles slowly.
const SETTLING: f64 = 4.0;
/// More passes than any cache needs.
const MAX_LEAD_IN: u32 = 256;

pub fn run(context: &Context, launches: &[Launch; 2], rule: &TurnRule) -> io::Result<(Vec<Ended>, Option<Turns>)> {
    let workers = launches.each_ref().map(Worker::new);
    let mut pair = Pair { context, workers, lines: [Line::new()?, Line::new()?], last: None };
    let played = pair.play(rule);
    let ended = watch::finish(context, pair.workers)?;
    match played {
        Err(Stop::Failed(error)) => Err(error),
        played => {
            let turns = played.ok().filter(|_| ended.iter().all(|ended| ended.outcome.end.succeeded()));
            Ok((ended, turns))
        }
    }
}

enum Stop {
    /// The workers' outcomes say why.
    Abandoned,
    Failed(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// The two pipes to one worker.
struct Line {
    requests: Option<PipeWriter>,
    their_requests: PipeReader,
    replies: Inbound,
}

impl Line {
    fn new() -> io::Result<Self> {
        let (their_requests, requests) = io::pipe()?;
        rustix::io::ioctl_fionbio(&requests, true)?;
        Ok(Self { requests: Some(requests), their_requests, replies: Inbound::new()? })
    }

    fn has_unread_requests(&self) -> io::Result<bool> {
        Ok(rustix::io::ioctl_fionread(&self.their_requests)? > 0)
    }

    fn has_unread_replies(&self) -> io::Result<bool> {
        Ok(rustix::io::ioctl_fionread(&self.replies.reader)? > 0)
    }
}

struct Pair<'a> {
    context: &'a Context,
    workers: [Worker<'a>; 2],
    lines: [Line; 2],
    /// Who had the last turn, and so holds the caches.
    last: Option<usize>,
}

/// What one worker's turn took, with the time a call of the untimed ones that led it in, if any did.
#[derive(Clone, Copy, Default)]
struct Turn {
    ns: u64,
    lead_in_ns_per_call: f64,
}

/// The untimed calls that win the caches back before a turn of `calls`. One is not enough: a cache that resists being
/// flushed by a scan takes a footprint in only over a dozen passes.
fn lead_in(calls: u32) -> u32 {
    (calls / 4).max(16).min(calls.saturating_mul(2))
}

impl Pair<'_> {
    fn play(&mut self, rule: &TurnRule) -> Result<Turns, Stop> {
        (0..2).try_for_each(|side| self.greet(side))?;
        let mut turns = Turns { calls: 1, ..Turns::default() };
        let (mut starts_cold, mut ns_per_call) = (false, f64::INFINITY);
        for index in 0..rule.warmup_pairs {
            let pair = self.pair_of_turns(index, turns.calls, lead_in(turns.calls))?;
            let per_call = |ns| ns as f64 / f64::from(turns.calls);
            // Every worker starts cold in the first pair.
            starts_cold |= index > 0 && pair.iter().any(|turn| turn.lead_in_ns_per_call > COLD * per_call(turn.ns));
            let slower = pair[0].ns.max(pair[1].ns);
            ns_per_call = per_call(slower.max(1));
            turns.calls = rule.resize(turns.calls, slower);
        }
        let settling = if starts_cold { SETTLING * f64::from(rule.target_ms) * 1e6 / ns_per_call } else { 0.0 };
        let untimed = lead_in(turns.calls).max((settling as u32).min(MAX_LEAD_IN));
        for index in 0..rule.pairs {
            let elapsed = self.pair_of_turns(index, turns.calls, untimed)?.map(|turn| turn.ns);
            if let Some(side) = elapsed.iter().position(|&ns| ns == 0) {
                return self.accuse(side, format!("it replied that {} calls took no time", turns.calls));
            }
            turns.first_ns.push(elapsed[0]);
            turns.second_ns.push(elapsed[1]);
        }
        (0..2).try_for_each(|side| self.dismiss(side))?;
        Ok(turns)
    }

    fn greet(&mut self, side: usize) -> Result<(), Stop> {
        let line = &self.lines[side];
        self.workers[side].start(self.context, Some([line.their_requests.as_fd(), line.replies.writer.as_fd()]));
        match self.read_line(side, "`ready`")?.as_str() {
            "ready" => Ok(()),
            other => self.accuse(side, format!("it wrote {other:?} in place of `ready`")),
        }
    }

    fn pair_of_turns(&mut self, index: u32, calls: u32, untimed: u32) -> Result<[Turn; 2], Stop> {
        let mut pair = [Turn::default(); 2];
        for side in if index.is_multiple_of(2) { [0, 1] } else { [1, 0] } {
            if self.last.replace(side) != Some(side) {
                pair[side].lead_in_ns_per_call = self.request(side, untimed)? as f64 / f64::from(untimed);
            }
            pair[side].ns = self.request(side, calls)?;
        }
        Ok(pair)
    }

    fn request(&mut self, side: usize, calls: u32) -> Result<u64, Stop> {
        self.check_silence(side)?;
        let request = format!("{calls}\n");
        self.lines[side].requests.as_mut().map(|pipe| pipe.write_all(request.as_bytes())).transpose()?;
        let reply = self.read_line(side, "its reply")?;
        if self.lines[side].has_unread_requests()? {
            return self.accuse(side, "it replied without reading the request".into());
        }
        reply.parse().or_else(|_| self.accuse(side, format!("it replied {reply:?}, not a whole number of nanoseconds")))
    }

    /// A stray line would pair every later reply with the wrong request.
    fn check_silence(&mut self, side: usize) -> Result<(), Stop> {
        if self.lines[side].has_unread_replies()? { self.accuse(side, "it wrote out of turn".into()) } else { Ok(()) }
    }

    fn read_line(&mut self, side: usize, awaited: &str) -> Result<String, Stop> {
        let (mut text, mut patience) = (Vec::new(), PATIENCE);
        while !text.contains(&b'\n') && text.len() < LINE_LIMIT {
            let line = &self.lines[side];
            match watch::until(self.context, &mut self.workers, side, Some((line.replies.reader.as_fd(), patience)))? {
                Event::Replied => text.extend(line.replies.read(&mut [0; LINE_LIMIT])?),
                Event::Silent if self.is_deadlocked(side)? => {
                    let advice = "end each line with a newline, and flush it";
                    return self.accuse(side, format!("it waits for a request, but {awaited} has not come; {advice}"));
                }
                Event::Silent => patience *= 2,
                Event::TimedOut => return self.accuse(side, format!("it timed out before writing {awaited}")),
                Event::Ended if self.workers[side].exit.as_ref().is_some_and(|exit| exit.end.succeeded()) => {
                    return self.accuse(side, format!("it exited before writing {awaited} to $QUARTET_REPLIES"));
                }
                Event::Ended | Event::Cancelled => return Err(Stop::Abandoned),
            }
        }
        Ok(String::from_utf8_lossy(text.strip_suffix(b"\n").unwrap_or(&text)).trim_matches([' ', '\r']).into())
    }

    fn is_deadlocked(&self, side: usize) -> io::Result<bool> {
        let (line, child) = (&self.lines[side], self.workers[side].child.as_ref());
        Ok(!line.has_unread_requests()?
            && child.is_some_and(|child| child.is_reading(line.their_requests.as_fd()))
            && !line.has_unread_replies()?)
    }

    fn dismiss(&mut self, side: usize) -> Result<(), Stop> {
        self.lines[side].requests = None;
        match watch::until(self.context, &mut self.workers, side, None)? {
            Event::Ended => self.check_silence(side),
            Event::TimedOut => self.accuse(side, "it did not exit when its requests ended".into()),
            Event::Cancelled | Event::Replied | Event::Silent => Err(Stop::Abandoned),
        }
    }

    fn accuse<T>(&mut self, side: usize, fault: String) -> Result<T, Stop> {
        self.workers[side].blame(End::Protocol(fault));
        Err(Stop::Abandoned)
    }
}
