//! A connection to one agent.

use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use quartet_campaign::machine::Facts;
use quartet_campaign::selector::ARCH;
use quartet_proto::agent_client::AgentClient;
use quartet_proto::{PROTOCOL, ProbeReply, ProbeRequest};
use tokio::process::Command;
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::process::Process;
use super::{Member, Route, bootstrap, sibling};

const PROBE_LIMIT: Duration = Duration::from_secs(30);
const BUFFERING: &str =
    "; the launcher must pass bytes both ways at once, as `srun --unbuffered` and `kubectl exec --stdin` do";

pub struct Link {
    pub client: AgentClient<Channel>,
    /// Present unless the agent is a service.
    process: Option<Process>,
}

/// A host, and what came of calling it.
pub struct Probed {
    /// With its `arch` label, if it answered.
    pub member: Member,
    pub answer: Result<Answer, String>,
}

pub struct Answer {
    pub link: Link,
    pub facts: Facts,
    pub reply: ProbeReply,
}

impl Probed {
    pub async fn probe(mut member: Member) -> Self {
        let answer = Answer::fetch(&member).await.map_err(|error| format!("{error:#}"));
        if let Ok(answer) = &answer {
            member.labels.insert(ARCH.into(), answer.facts.arch.clone());
        }
        Self { member, answer }
    }
}

impl Answer {
    async fn fetch(member: &Member) -> Result<Self> {
        let mut link = Link::open(member).await?;
        let reply = match timeout(PROBE_LIMIT, link.client.probe(ProbeRequest {})).await {
            Ok(Ok(reply)) => reply.into_inner(),
            Ok(Err(status)) => return Err(anyhow!(link.explain(&status).await)),
            Err(_) => {
                let hint = matches!(member.route, Route::Launch(..)).then_some(BUFFERING).unwrap_or_default();
                return Err(anyhow!("the agent did not answer within {} s{hint}", PROBE_LIMIT.as_secs()));
            }
        };
        ensure!(
            reply.protocol == PROTOCOL,
            "the agent is version {} (protocol {}), and this controller is {} (protocol {PROTOCOL}); install the same \
             version on both",
            reply.version,
            reply.protocol,
            env!("CARGO_PKG_VERSION")
        );
        let facts = serde_json::from_str(&reply.facts).context("the agent's description of its host is unreadable")?;
        Ok(Self { link, facts, reply })
    }
}

impl Link {
    /// A service is called on first use, and again after a lost connection.
    pub async fn open(Member { name, route, .. }: &Member) -> Result<Self> {
        let command = match route {
            Route::Service(endpoint) => return Ok(Self::over(endpoint.connect_lazy(), None)),
            Route::Local => {
                let mut command = Command::new(sibling("agent")?);
                // Out of the terminal's reach, so that Ctrl-Z cannot leave the machine locked.
                command.arg("stdio").process_group(0);
                command
            }
            Route::Launch(argv, folder) => {
                let argv = bootstrap::through_ssh(argv).unwrap_or_else(|| argv.clone());
                let mut command = Command::new(&argv[0]);
                // `srun` otherwise holds output back until a line ends.
                command.args(&argv[1..]).current_dir(folder).env("SLURM_UNBUFFEREDIO", "1");
                command
            }
            Route::Slurm(node) => node.allocation(name).await?.agent(),
        };
        let (process, pipes) = Process::start(name, command).await?;
        Ok(Self::over(pipes.into_channel(!matches!(route, Route::Local)).await?, Some(process)))
    }

    fn over(channel: Channel, process: Option<Process>) -> Self {
        Self { client: AgentClient::new(channel), process }
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(status: &Status) -> bool {
        status.source().is_some()
            || matches!(
                status.code(),
                Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled | Code::DeadlineExceeded
            )
    }

    /// Puts a failed call in plain words. A launched agent whose pipe broke is waited for, to hear its last ones.
    pub async fn explain(&mut self, status: &Status) -> String {
        if !Self::is_transient(status) {
            return status.message().to_owned();
        }
        if let Some(process) = self.process.take() {
            return format!("the agent's pipe closed{}", process.finish().await);
        }
        let causes: Vec<_> =
            std::iter::successors(status.source(), |&error| error.source()).map(|it| it.to_string()).collect();
        let cause = causes.last().map_or(status.message(), String::as_str);
        let hints = [
            (
                "not valid for name",
                "name the host in the fleet file as its certificate does, or issue one for this name",
            ),
            ("UnknownIssuer", "the agent's certificate is from another authority than `ca`"),
            ("BadSignature", "the agent's certificate is from another authority than `ca`"),
            ("UnknownCA", "the agent does not trust the authority that issued this controller's certificate"),
            ("DecryptError", "the agent does not trust the authority that issued this controller's certificate"),
            ("xpired", "renew it with `controller pki issue --renew`"),
            ("Connection refused", "is `agent serve` running there?"),
        ];
        let hint = hints.iter().find(|(sign, _)| cause.contains(sign));
        format!("cannot reach the agent: {cause}{}", hint.map(|(_, hint)| format!("; {hint}")).unwrap_or_default())
    }

    /// Closes the connection, and waits until a launched agent has gone.
    pub async fn close(self) {
        drop(self.client);
        if let Some(process) = self.process {
            process.finish().await;
        }
    }
}
