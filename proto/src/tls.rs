//! Mutual TLS, the only transport over TCP.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use tonic::transport::{self, ClientTlsConfig, Endpoint, Server, ServerTlsConfig};
use x509_parser::extensions::GeneralName;
use x509_parser::pem::Pem;

use crate::{PING_INTERVAL, PING_TIMEOUT};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// What a certificate is for. It is written in the extended key usage, and none may serve as both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Controller,
    Agent,
}

#[derive(Clone, Debug)]
pub struct Certificate {
    pub name: String,
    /// The host names and addresses that it is valid for.
    pub alternative_names: Vec<String>,
    pub role: Option<Role>,
    /// Unix seconds.
    pub expires: i64,
    subject: Vec<u8>,
    issuer: Vec<u8>,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der)?;
        let name = certificate.subject().iter_common_name().next().context("it has no common name")?.as_str()?;
        let usage = certificate.extended_key_usage()?.map(|usage| usage.value);
        let role = match usage.map(|usage| (usage.client_auth, usage.server_auth)) {
            Some((true, false)) => Some(Role::Controller),
            Some((false, true)) => Some(Role::Agent),
            _ => None,
        };
        let names = certificate.subject_alternative_name()?.into_iter().flat_map(|names| &names.value.general_names);
        let alternative_names = names.filter_map(spell).collect();
        Ok(Self {
            name: name.to_owned(),
            alternative_names,
            role,
            subject: certificate.subject().as_raw().into(),
            issuer: certificate.issuer().as_raw().into(),
            expires: certificate.validity().not_after.timestamp(),
        })
    }

    pub fn from_pem(pem: &[u8]) -> Result<Self> {
        Self::parse(&Pem::iter_from_buffer(pem).next().context("it has no PEM block")??.contents)
    }
}

fn spell(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
        GeneralName::IPAddress(bytes) => Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string()),
        _ => None,
    }
}

/// Refuses a name that TLS could never match.
pub fn check_name(name: &str) -> Result<()> {
    let is_valid = rustls_pki_types::ServerName::try_from(name).is_ok();
    ensure!(is_valid, "{name:?} is neither a DNS name nor an IP address; use a name such as `gpu-01`");
    Ok(())
}

/// The three PEM files of one end of a connection.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Files {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone)]
pub struct Credentials {
    pub certificate: Certificate,
    authority: transport::Certificate,
    identity: transport::Identity,
}

impl Credentials {
    /// Checks here what the other end would refuse with only a TLS alert.
    pub fn load(files: &Files, role: Role) -> Result<Self> {
        let (authority, _) = read_certificate(&files.ca)?;
        let (pem, certificate) = read_certificate(&files.cert)?;
        let (path, name) = (files.cert.display(), &certificate.name);
        let (whose, flag) = match role {
            Role::Controller => ("a controller's", "--controller"),
            Role::Agent => ("an agent's", "--host"),
        };
        ensure!(
            certificate.role == Some(role),
            "{path} is not {whose} certificate; issue one with `controller pki issue DIR {flag} NAME`"
        );
        let mut authorities =
            Pem::iter_from_buffer(&authority).filter_map(|pem| Certificate::parse(&pem.ok()?.contents).ok());
        let is_chain = Pem::iter_from_buffer(&pem).count() > 1;
        ensure!(
            is_chain || authorities.any(|authority| authority.subject == certificate.issuer),
            "{path} was not issued by {}; use the files of one `controller pki` folder",
            files.ca.display()
        );
        if certificate.expires < SystemTime::UNIX_EPOCH.elapsed()?.as_secs() as i64 {
            bail!("{path} has expired; renew it with `controller pki issue DIR {flag} {name} --renew`");
        }
        let identity = transport::Identity::from_pem(pem, read(&files.key)?);
        Ok(Self { certificate, authority: transport::Certificate::from_pem(authority), identity })
    }

    /// A server that completes a handshake only with holders of a certificate from the same authority.
    pub fn server(&self) -> Result<Server> {
        let tls = ServerTlsConfig::new()
            .identity(self.identity.clone())
            .client_ca_root(self.authority.clone())
            .timeout(CONNECT_TIMEOUT);
        let server = crate::server().http2_keepalive_interval(Some(PING_INTERVAL));
        server.http2_keepalive_timeout(Some(PING_TIMEOUT)).tls_config(tls).context(KEY_MISMATCH)
    }

    /// The agent at `address`, which must hold a certificate for `name`.
    pub fn endpoint(&self, name: &str, address: &str) -> Result<Endpoint> {
        check_name(name)?;
        let tls = ClientTlsConfig::new()
            .identity(self.identity.clone())
            .ca_certificate(self.authority.clone())
            .domain_name(name)
            .timeout(CONNECT_TIMEOUT);
        let endpoint = Endpoint::from_shared(format!("https://{address}"))
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/")
            .ok_or_else(|| anyhow!("{address:?} is not an address; write it as HOST:PORT"))?;
        crate::client(endpoint)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .tls_config(tls)
            .context(KEY_MISMATCH)
    }
}

/// The private keys in a file's folder. `controller pki` writes a fleet's keys side by side.
pub fn keys_beside(file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = file.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "key"))
}

const KEY_MISMATCH: &str = "cannot set up TLS; check that the key file is the one issued with the certificate";

fn read(path: &Path) -> Result<Vec<u8>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn read_certificate(path: &Path) -> Result<(Vec<u8>, Certificate)> {
    let pem = read(path)?;
    let certificate =
        Certificate::from_pem(&pem).with_context(|| format!("{} is not a certificate", path.display()))?;
    Ok((pem, certificate))
}
