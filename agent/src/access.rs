//! Who is calling, and whether they may. TLS has only shown that the fleet's authority signed their certificate.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use quartet_proto::tls::{Certificate, Role};
use tonic::{Request, Status};

#[derive(Clone)]
pub struct Caller {
    pub name: String,
    address: Option<SocketAddr>,
}

impl Caller {
    /// Over stdio the caller is whoever started the agent.
    pub fn of<T>(request: &Request<T>) -> Self {
        request.extensions().get().cloned().unwrap_or_else(|| {
            let uid = || format!("uid {}", rustix::process::getuid().as_raw());
            Self { name: std::env::var("USER").unwrap_or_else(|_| uid()), address: None }
        })
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "controller {:?}", self.name)?;
        self.address.map_or(Ok(()), |address| write!(f, " at {address}"))
    }
}

/// Lets only controllers through. The deny list is read for each call, so an edit needs no restart.
pub fn guard(deny_list: Option<PathBuf>) -> impl Fn(Request<()>) -> Result<Request<()>, Status> + Clone {
    move |mut request| {
        let presented = request.peer_certs().and_then(|chain| Certificate::parse(chain.first()?).ok());
        let certificate = presented.ok_or_else(|| Status::permission_denied("the certificate is unreadable"))?;
        let caller = Caller { name: certificate.name, address: request.remote_addr() };
        let refusal = match deny_list.as_deref().map(denied_names).transpose() {
            _ if certificate.role != Some(Role::Controller) => "this is not a controller's certificate".to_owned(),
            Err(error) => format!("{error:#}"),
            Ok(Some(names)) if names.contains(&caller.name.to_lowercase()) => {
                "this controller is on the agent's deny list".to_owned()
            }
            Ok(_) => {
                request.extensions_mut().insert(caller);
                return Ok(request);
            }
        };
        crate::log(format_args!("refused {caller}: {refusal}"));
        Err(Status::permission_denied(refusal))
    }
}

/// A name a line; `#` starts a comment. A line that could never match is an error, not a controller let in.
pub fn denied_names(path: &Path) -> Result<Vec<String>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read the deny list {}", path.display()))?;
    let text = quartet_campaign::text::decode(&bytes);
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()).zip(1..);
    let name = |(name, line): (&str, usize)| {
        anyhow::ensure!(
            quartet_campaign::names::is_safe(name),
            "{}:{line}: this is not a controller's name; write one name a line",
            path.display()
        );
        Ok(name.to_lowercase())
    };
    lines.filter(|(name, _)| !name.is_empty()).map(name).collect()
}
