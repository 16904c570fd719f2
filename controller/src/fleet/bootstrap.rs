//! Sends this controller's own agent to a host that lacks it, over the pipes that will then carry gRPC.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};
use quartet_campaign::digest::Digest;
use quartet_proto::stdio::Pipes;

/// Takes the place of the word `agent` in a command. The script is piped, since not every login shell can quote it.
pub const AGENT: [&str; 4] = ["sh", "-c", r#"echo quartet launcher: script && exec sh -s -- "$@""#, "sh"];

struct Parcel {
    script: String,
    agent: Vec<u8>,
}

/// Makes `ssh ... agent stdio` work with no agent installed. Any other command runs as it is written.
pub fn through_ssh(argv: &[String]) -> Option<Vec<String>> {
    let is_ssh = |word: &String| Path::new(word).ends_with("ssh");
    let agent = argv.windows(2).rposition(|words| words == ["agent", "stdio"])?;
    // Each ssh hands its words to a shell, and they are quoted for one.
    if !is_ssh(&argv[0]) || argv[1..agent].iter().any(is_ssh) {
        return None;
    }
    let quoted = format!("{} {} '{}' {}", AGENT[0], AGENT[1], AGENT[2], AGENT[3]);
    Some([&argv[..agent], &[quoted], &argv[agent + 1..]].concat())
}

/// Gives the far end what it asks for, until an agent speaks.
pub async fn await_agent(pipes: &mut Pipes) -> Result<()> {
    while let Some(request) = pipes.next_request().await? {
        static PARCEL: OnceLock<Result<Parcel>> = OnceLock::new();
        let parcel = PARCEL.get_or_init(Parcel::pack).as_ref().map_err(|error| anyhow!("{error:#}"))?;
        match request.as_str() {
            "script" => pipes.send(parcel.script.as_bytes()).await,
            "agent" => pipes.send(&parcel.agent).await,
            "script\r" => bail!("the agent was given a terminal, which garbles its traffic; replace `-t` with `-T`"),
            other => bail!("the host asked for {other:?}, which this controller does not have"),
        }
    }
    Ok(())
}

impl Parcel {
    fn pack() -> Result<Self> {
        let path = super::sibling("agent")?;
        let agent = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let script = format!(
            "version={} platform='Linux {}' size={} digest={}\n{}",
            env!("CARGO_PKG_VERSION"),
            rustix::system::uname().machine().to_string_lossy(),
            agent.len(),
            Digest::of(&agent),
            include_str!("bootstrap.sh")
        );
        Ok(Self { script, agent })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(line: &str) -> Option<String> {
        through_ssh(&Vec::from_iter(line.split(' ').map(String::from))).map(|argv| argv.join(" "))
    }

    #[test]
    fn only_a_bare_agent_behind_one_ssh_is_replaced() {
        let line = rewritten("/bin/ssh -p 22 n1 nice agent stdio --quota 1GiB").unwrap();
        assert!(line.starts_with("/bin/ssh -p 22 n1 nice sh -c 'echo") && line.ends_with("' sh stdio --quota 1GiB"));
        for line in ["agent stdio", "ssh n1 /opt/agent stdio", "ssh gate ssh n1 agent stdio", "srun agent stdio"] {
            assert_eq!(rewritten(line), None, "{line}");
        }
    }
}
