//! `agent serve`: the service, over mutual TLS.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;
use quartet_campaign::journal::Ending;
use quartet_campaign::text;
use quartet_proto::tls::{Credentials, Files, Role, keys_beside};
use serde::Deserialize;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tonic::service::InterceptorLayer;
use tonic::transport::server::TcpIncoming;

use crate::agent::{Agent, Lifetime};
use crate::{access, service, store, systemd};

/// Flags, and the keys of the config file.
#[derive(clap::Args, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Args {
    /// A TOML file with these settings, spelt with `_`. Its paths are relative to it, and flags win
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// The IP address and port, such as 0.0.0.0:7411
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where payloads and uncollected evidence are kept
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The fleet's authority, `ca.pem`
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// This host's certificate
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// This host's key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Controllers to shut out, a name a line
    #[arg(long, value_name = "FILE")]
    deny_list: Option<PathBuf>,
    /// The most disk that payloads and evidence may take [default: 20GiB]
    #[arg(long, value_name = "SIZE")]
    quota: Option<ByteSize>,
    /// How long a running campaign may go on after SIGTERM [default: 600]
    #[arg(long, value_name = "SECONDS")]
    stop_timeout_seconds: Option<u64>,
}

impl Args {
    fn with_config(self) -> Result<Self> {
        let Some(path) = &self.config else { return Ok(self) };
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let content = text::decode(&bytes);
        let file: Self = toml::from_str(&content)
            .map_err(|error| anyhow!(text::complaint(path, &content, error.span(), error.message())))?;
        let beside = |name: Option<PathBuf>| Some(path.parent()?.join(name?));
        Ok(Self {
            config: None,
            listen: self.listen.or(file.listen),
            state_dir: self.state_dir.or(beside(file.state_dir)),
            ca: self.ca.or(beside(file.ca)),
            cert: self.cert.or(beside(file.cert)),
            key: self.key.or(beside(file.key)),
            deny_list: self.deny_list.or(beside(file.deny_list)),
            quota: self.quota.or(file.quota),
            stop_timeout_seconds: self.stop_timeout_seconds.or(file.stop_timeout_seconds),
        })
    }
}

fn required<T>(value: Option<T>, flag: &str) -> Result<T> {
    value.with_context(|| format!("give `--{flag}`, or `{}` in the `--config` file", flag.replace('-', "_")))
}

pub async fn run(args: Args) -> Result<()> {
    let args = args.with_config()?;
    let listen = required(args.listen, "listen")?;
    let files =
        Files { ca: required(args.ca, "ca")?, cert: required(args.cert, "cert")?, key: required(args.key, "key")? };
    let credentials = Credentials::load(&files, Role::Agent)?;
    args.deny_list.as_deref().map(access::denied_names).transpose()?;
    let state_dir = crate::real_folder(&required(args.state_dir, "state-dir")?)?;
    let _claim = (store::try_claim(&state_dir)?).with_context(|| {
        format!("another agent serves from {}; give each its own `--state-dir`", state_dir.display())
    })?;
    let lifetime = Lifetime::Service {
        secrets: secrets(&state_dir, &files.key)?,
        certificate_expires: credentials.certificate.expires,
    };
    let quota = args.quota.map_or_else(|| crate::DEFAULT_QUOTA.parse(), Ok).map_err(anyhow::Error::msg)?;
    let agent = Agent::open(&state_dir, quota.0, lifetime)?;

    let (health_reporter, health) = tonic_health::server::health_reporter();
    health_reporter.set_service_status("quartet.v1.Agent", tonic_health::ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(quartet_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = (service::routes(agent.clone()).add_service(health))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let mut server = credentials.server()?.layer(InterceptorLayer::new(access::guard(args.deny_list)));
    let mut stop = Stop { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? };
    let incoming = TcpIncoming::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
    agent.log(format_args!("listening on {} as {:?}", incoming.local_addr()?, credentials.certificate.name));
    let grace = Duration::from_secs(args.stop_timeout_seconds.unwrap_or(600));
    systemd::ready();
    tokio::select! {
        never = systemd::feed_watchdog(&agent.machine) => match never {},
        served = server.add_routes(routes).serve_with_incoming(incoming.with_nodelay(Some(true))) => Ok(served?),
        () = stop.wind_down(&agent, grace) => Ok(()),
    }
}

/// What no worker may read. Keys that lie beside the agent's own are of the same fleet.
fn secrets(state_dir: &Path, key: &Path) -> Result<Vec<PathBuf>> {
    let key = key.canonicalize()?;
    Ok(keys_beside(&key).filter(|other| *other != key).chain([state_dir.to_owned(), key.clone()]).collect())
}

struct Stop {
    terminate: Signal,
    interrupt: Signal,
}

impl Stop {
    /// Whether the signal allows time to finish.
    async fn signalled(&mut self) -> bool {
        tokio::select! {
            _ = self.terminate.recv() => true,
            _ = self.interrupt.recv() => false,
        }
    }

    /// After a signal, fails the queued campaigns and lets the running one finish within `grace`.
    async fn wind_down(&mut self, agent: &Arc<Agent>, grace: Duration) {
        let grace = if self.signalled().await { grace } else { Duration::ZERO };
        systemd::stopping(grace);
        agent.log(format_args!("stopping; a running campaign has {} s to finish", grace.as_secs()));
        let campaigns = agent.stop();
        let stopped = || Ending::failed("the agent was stopped");
        campaigns
            .iter()
            .filter(|campaign| !campaign.state().started)
            .for_each(|campaign| campaign.interrupt(stopped()));
        let all_ended = async || {
            for campaign in &campaigns {
                campaign.ended().await;
            }
        };
        tokio::select! {
            _ = tokio::time::timeout(grace, all_ended()) => {}
            _ = self.signalled() => {}
        }
        campaigns.iter().for_each(|campaign| campaign.interrupt(stopped()));
        let followed = campaigns.iter().any(|campaign| campaign.state().followed);
        all_ended().await;
        if followed || grace > Duration::ZERO && !campaigns.is_empty() {
            // Time for a controller that is listening to fetch the ending. Others get it from the next agent.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
