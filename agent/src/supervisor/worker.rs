//! One worker, from its launch to its outcome.

use std::ffi::OsString;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use quartet_campaign::machine::placement::DEVICE_UUIDS;
use quartet_campaign::process::{Containment, End, Observed, Outcome, Receipt};
use quartet_host::cgroup::Cgroup;
use quartet_host::process::{Child, Exit, Spawn};

use super::Launch;
use super::log::{CHUNK, Log};
use super::server::Context;

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
/// The largest pipe that an ordinary user may ask for.
const WIDE_PIPE: usize = 1 << 20;

pub struct Worker<'a> {
    launch: &'a Launch,
    pub time_left: Duration,
    /// Its stdout and stderr.
    pub streams: Vec<Stream>,
    pub child: Option<Child>,
    pub exit: Option<Exit>,
    cgroup: Option<Cgroup>,
    visible_devices: Option<String>,
    /// Why the supervisor ended it, which outranks how it died.
    cause: Option<End>,
}

pub struct Ended {
    pub outcome: Outcome,
    pub logs: [Log; 2],
}

impl<'a> Worker<'a> {
    pub fn new(launch: &'a Launch) -> Self {
        Self {
            launch,
            time_left: launch.timeout,
            streams: Vec::new(),
            child: None,
            exit: None,
            cgroup: None,
            visible_devices: None,
            cause: None,
        }
    }

    /// With `turn_pipes`, the worker gets them as its requests and its replies.
    pub fn start(&mut self, context: &Context, turn_pipes: Option<[BorrowedFd; 2]>) {
        if let Err(error) = self.spawn(context, turn_pipes) {
            self.blame(End::NotStarted(error.to_string()));
        }
    }

    fn spawn(&mut self, context: &Context, turn_pipes: Option<[BorrowedFd; 2]>) -> io::Result<()> {
        let Launch { argv, cwd, placement, memory_limit, log_limit, .. } = self.launch;
        if let Some(subtree) = &context.setup.cgroup {
            self.cgroup = Some(Cgroup::create(subtree, placement, *memory_limit)?);
        } else if memory_limit.is_some() {
            return Err(io::Error::other("a memory limit needs a delegated cgroup; `controller doctor` says how"));
        }
        let env = environment(self.launch, turn_pipes.is_some());
        let devices = env.iter().find(|(name, _)| name == VISIBLE_DEVICES);
        self.visible_devices = devices.map(|(_, value)| value.to_string_lossy().into_owned());

        self.streams = vec![Stream::new(*log_limit)?, Stream::new(*log_limit)?];
        let outputs = self.streams.iter().map(|stream| stream.pipe.writer.as_fd());
        let descriptors = [context.null.as_fd()].into_iter().chain(outputs).chain(turn_pipes.into_iter().flatten());
        let spawn = Spawn {
            argv,
            env: &env,
            cwd,
            descriptors: &descriptors.collect::<Vec<_>>(),
            cpus: placement.cpus.as_ref().unwrap_or(&context.setup.unpinned_cpus),
            pinned: placement.cpus.is_some(),
            numa_node: placement.numa_node,
            cgroup: self.cgroup.as_ref(),
            sandbox: context.sandbox.as_ref(),
        };
        self.child = Some(spawn.start(&context.reaper)?);
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.child.is_some() && self.exit.is_none()
    }

    /// The first cause stands.
    pub fn blame(&mut self, cause: End) {
        self.cause.get_or_insert(cause);
    }

    pub fn kill(&mut self) {
        if let Some(child) = self.child.as_ref().filter(|_| self.exit.is_none()) {
            child.kill();
            self.blame(End::Cancelled);
        }
        if let Some(cgroup) = &self.cgroup {
            cgroup.kill();
        }
    }

    /// Call it once the worker and all that it started have been reaped.
    pub fn conclude(mut self, stragglers: u32) -> io::Result<Ended> {
        let mut logs = [0; 2].map(|_| Log::new(self.launch.log_limit));
        for (log, stream) in logs.iter_mut().zip(self.streams) {
            *log = stream.close()?;
        }
        let mut outcome = Outcome {
            placement: Receipt { requested: self.launch.placement.clone(), observed: None },
            containment: if self.cgroup.is_some() { Containment::Cgroup } else { Containment::Subreaper },
            stdout: logs[0].output(),
            stderr: logs[1].output(),
            stragglers,
            ..Outcome::default()
        };
        if let Some((child, exit)) = self.child.zip(self.exit) {
            (outcome.end, outcome.usage) = (exit.end, exit.usage);
            match child.started() {
                Ok(Some(started)) => {
                    outcome.wall_ns = exit.monotonic_ns.saturating_sub(started.monotonic_ns);
                    outcome.usage = exit.usage.since(&started.usage);
                    let (cpus_at_exit, visible_devices) = (exit.cpus, self.visible_devices);
                    outcome.placement.observed = Some(Observed { cpus_at_exit, visible_devices, ..started.observed });
                }
                Ok(None) => {}
                Err(why) => self.cause = Some(End::NotStarted(why)),
            }
        }
        let out_of_memory = self.cgroup.is_some_and(|cgroup| cgroup.ran_out_of_memory());
        outcome.end = if out_of_memory { End::OutOfMemory } else { self.cause.unwrap_or(outcome.end) };
        Ok(Ended { outcome, logs })
    }
}

fn environment(launch: &Launch, takes_turns: bool) -> Vec<(OsString, OsString)> {
    let mut env = launch.env.clone();
    let mut set = |name: &str, value: OsString| {
        env.retain(|(other, _)| other != name);
        env.push((name.into(), value));
    };
    if !launch.placement.device_uuids.is_empty() {
        for name in [VISIBLE_DEVICES, DEVICE_UUIDS] {
            set(name, launch.placement.device_uuids.join(",").into());
        }
    } else if let Some(mask) = std::env::var_os(VISIBLE_DEVICES)
        && launch.env.iter().all(|(name, _)| name != VISIBLE_DEVICES)
    {
        // A scheduler's mask holds for workers too, and the order says what its numbers mean.
        set(VISIBLE_DEVICES, mask);
        std::env::var_os("CUDA_DEVICE_ORDER").into_iter().for_each(|order| set("CUDA_DEVICE_ORDER", order));
    }
    if takes_turns {
        set("QUARTET_REQUESTS", "/dev/fd/3".into());
        set("QUARTET_REPLIES", "/dev/fd/4".into());
    }
    env
}

/// A pipe from a worker. The supervisor keeps the writing end too, so that only data ever wakes it.
pub struct Inbound {
    pub reader: PipeReader,
    pub writer: PipeWriter,
}

impl Inbound {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok(Self { reader, writer })
    }

    /// What has arrived, which may be nothing.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        match (&self.reader).read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(&[]),
            length => Ok(&buffer[..length?]),
        }
    }
}

pub struct Stream {
    pub pipe: Inbound,
    log: Log,
    widened: bool,
}

impl Stream {
    fn new(limit: u64) -> io::Result<Self> {
        Ok(Self { pipe: Inbound::new()?, log: Log::new(limit), widened: false })
    }

    /// Moves one chunk to the log, and says whether more may be waiting.
    // Inlined, its buffer would cost every launch a fault for each of its pages.
    #[inline(never)]
    pub fn pump(&mut self) -> io::Result<bool> {
        let mut buffer = [0; CHUNK];
        let bytes = self.pipe.read(&mut buffer)?;
        let full = bytes.len() == CHUNK;
        if full && !std::mem::replace(&mut self.widened, true) {
            // A talkative worker should not wait for its log. A user's pipes share a quota, so others stay narrow.
            rustix::pipe::fcntl_setpipe_size(&self.pipe.reader, WIDE_PIPE).ok();
        }
        self.log.append(bytes)?;
        Ok(full)
    }

    fn close(mut self) -> io::Result<Log> {
        let mut chunks = rustix::io::ioctl_fionread(&self.pipe.reader)?.div_ceil(CHUNK as u64);
        while chunks > 0 && self.pump()? {
            chunks -= 1;
        }
        Ok(self.log)
    }
}
