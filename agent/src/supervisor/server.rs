//! The supervisor process: it carries out one order at a time until the agent's socket closes.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use quartet_campaign::process::{End, Turns};
use quartet_host::cgroup;
use quartet_host::process::Reaper;
use quartet_host::sandbox::Rules;

use super::watch::{self, Event};
use super::wire::{self, Order, Report, Setup};
use super::worker::{Ended, Worker};
use super::{Launch, turns};

/// What every launch of a campaign shares.
pub struct Context {
    pub agent: UnixStream,
    pub setup: Setup,
    pub reaper: Reaper,
    pub sandbox: Option<Rules>,
    pub null: File,
}

pub fn serve() -> io::Result<()> {
    let agent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    agent.local_addr().map_err(|_| io::Error::other("only the agent itself starts this command"))?;
    let Err(error) = take_orders(&agent);
    if wire::is_closed(&error) { Ok(()) } else { wire::send(&agent, &Err::<Report, _>(error.to_string())) }
}

fn take_orders(agent: &UnixStream) -> io::Result<Infallible> {
    let setup: Setup = wire::receive(agent)?;
    let mut order = wire::receive(agent)?;
    let sandbox = setup.sandbox.as_ref().map(|paths| Rules::new(&paths.hidden, &paths.exposed)).transpose()?.flatten();
    if let Some(subtree) = &setup.cgroup {
        cgroup::remove_abandoned(subtree);
    }
    let context =
        Context { agent: agent.try_clone()?, reaper: Reaper::new()?, null: File::open("/dev/null")?, sandbox, setup };
    loop {
        let (ended, turns) = match &order {
            Order::Run(launch) => (run(&context, launch)?, None),
            Order::TakeTurns(launches, rule) => turns::run(&context, launches, rule)?,
        };
        report(agent, ended, turns)?;
        order = wire::receive(agent)?;
    }
}

fn run(context: &Context, launch: &Launch) -> io::Result<Vec<Ended>> {
    let mut workers = [Worker::new(launch)];
    workers[0].start(context, None);
    let event = watch::until(context, &mut workers, 0, None);
    if let Ok(Event::TimedOut) = event {
        workers[0].blame(End::TimedOut);
    }
    event.and(watch::finish(context, workers))
}

fn report(agent: &UnixStream, ended: Vec<Ended>, turns: Option<Turns>) -> io::Result<()> {
    let (outcomes, logs): (_, Vec<_>) = ended.into_iter().map(|ended| (ended.outcome, ended.logs)).unzip();
    let mut out = BufWriter::new(agent);
    wire::send(&mut out, &Ok::<_, String>(Report { outcomes, turns }))?;
    logs.iter().flatten().try_for_each(|log| log.send(&mut out))?;
    out.flush()
}
