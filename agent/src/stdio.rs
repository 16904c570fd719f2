//! `agent stdio`: an agent for one connection.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use etcetera::BaseStrategy;
use quartet_campaign::journal::Ending;
use tokio::signal::unix::{SignalKind, signal};

use crate::agent::{Agent, Lifetime};
use crate::{service, store};

#[derive(clap::Args)]
pub struct Args {
    /// Where payloads are kept between runs [default: $XDG_STATE_HOME/quartet/HOSTNAME]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The most disk that payloads and evidence may take
    #[arg(long, default_value = crate::DEFAULT_QUOTA, env = "QUARTET_QUOTA", value_name = "SIZE")]
    quota: ByteSize,
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(
        !std::io::stdin().is_terminal(),
        "`agent stdio` speaks gRPC to the controller that starts it, and cannot use a terminal"
    );
    let mut temporary = None;
    let state_dir = match args.state_dir.or_else(usual_state_dir) {
        Some(folder) => folder,
        None => temporary.insert(tempfile::tempdir().context("there is no writable state folder")?).path().to_owned(),
    };
    let agent = Agent::open(&crate::real_folder(&state_dir)?, args.quota.0, Lifetime::Connection)?;
    let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let serving = quartet_proto::stdio::serve(service::routes(agent.clone()));
    let served = tokio::select! {
        served = serving => served.context("stdin and stdout must be pipes or sockets"),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
    };
    for campaign in agent.stop() {
        campaign.interrupt(Ending::failed("the agent was stopped"));
        campaign.ended().await;
        store::remove(&campaign.folder)?;
    }
    served
}

/// Named after the host, since cluster nodes share a home. A read-only home has none.
fn usual_state_dir() -> Option<PathBuf> {
    let state = etcetera::base_strategy::Xdg::new().ok()?.state_dir()?;
    let folder = state.join("quartet").join(rustix::system::uname().nodename().to_str().ok()?);
    crate::real_folder(&folder).ok().filter(|folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok())
}
