//! `pki`: a fleet's certificate authority, in one folder.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use quartet_campaign::names;
use quartet_proto::tls::{Certificate, Role};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

use crate::exit::{self, Exit};

const AUTHORITY: &str = "ca";
const AUTHORITY_DAYS: u16 = 3650;
const DEFAULT_DAYS: u16 = 365;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an authority and a first controller: ca.pem, ca.key, controller.pem and controller.key
    Init {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Issue NAME.pem and NAME.key, for an agent or for another controller
    Issue(Issue),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("holder").required(true))]
pub struct Issue {
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The host's name in the fleet file
    #[arg(long, value_name = "NAME", group = "holder")]
    host: Option<String>,
    /// The controller's name in agents' logs and deny lists
    #[arg(long, value_name = "NAME", group = "holder")]
    controller: Option<String>,
    /// Another name or address that clients such as grpcurl may call the host by
    #[arg(long, value_name = "NAME_OR_IP", conflicts_with = "controller")]
    san: Vec<String>,
    /// Replace the certificate, keeping its key and its names
    #[arg(long)]
    renew: bool,
    /// How long the certificate is valid
    #[arg(long, default_value_t = DEFAULT_DAYS, value_parser = clap::value_parser!(u16).range(1..))]
    days: u16,
}

pub fn run(command: &Command) -> exit::Result {
    let written = match command {
        Command::Init { folder } => init(folder)?,
        Command::Issue(request) => issue(request)?,
    };
    Ok(Exit::ok(written.iter().map(|path| format!("Wrote {}\n", path.display())).collect::<String>()))
}

/// The certificate and the key of one name.
fn files(folder: &Path, name: &str) -> [PathBuf; 2] {
    ["pem", "key"].map(|extension| folder.join(format!("{name}.{extension}")))
}

fn init(folder: &Path) -> Result<Vec<PathBuf>> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    let controller = Issue {
        folder: folder.into(),
        host: None,
        controller: Some("controller".into()),
        san: vec![],
        renew: false,
        days: DEFAULT_DAYS,
    };
    let [certificate_file, key_file] = files(folder, AUTHORITY);
    for file in [AUTHORITY, "controller"].into_iter().flat_map(|name| files(folder, name)) {
        ensure!(!file.exists(), "{} exists, and is never overwritten; choose a new folder", file.display());
    }
    let mut parameters = parameters(&format!("Quartet fleet {}", uuid::Uuid::new_v4()), Vec::new(), AUTHORITY_DAYS)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate()?;
    save_key(&key_file, &key)?;
    save_certificate(&certificate_file, &parameters.self_signed(&key)?)?;
    Ok([vec![certificate_file, key_file], issue(&controller)?].concat())
}

fn issue(request: &Issue) -> Result<Vec<PathBuf>> {
    let (name, role) = match (&request.host, &request.controller) {
        (Some(name), _) => (name, Role::Agent),
        (None, name) => (name.as_ref().context("give `--host` or `--controller`")?, Role::Controller),
    };
    ensure!(names::is_safe(name) && name != AUTHORITY, "{name:?} cannot be a name; {}, but not `ca`", names::NAME_RULE);
    let read = |path: &PathBuf| crate::text::read(path, crate::text::MAX_SETTINGS_BYTES);
    let [authority, authority_key] =
        files(&request.folder, AUTHORITY).map(|path| read(&path).context("run `controller pki init` first"));
    let issuer = Issuer::from_ca_cert_pem(&authority?, KeyPair::from_pem(&authority_key?)?)
        .context("the authority's files are damaged")?;
    let [certificate_file, key_file] = files(&request.folder, name);
    let mut alternatives = Vec::from_iter(request.host.iter().chain(&request.san).cloned());
    let key = if request.renew {
        let old = Certificate::from_pem(read(&certificate_file)?.as_bytes())?;
        ensure!(
            old.role == Some(role),
            "{} has the other role, which renewing cannot change",
            certificate_file.display()
        );
        alternatives.extend(old.alternative_names);
        KeyPair::from_pem(&read(&key_file)?)?
    } else {
        let taken = [&key_file, &certificate_file].into_iter().find(|file| file.exists());
        taken.map_or(Ok(()), |file| {
            Err(anyhow::anyhow!("{} exists; add `--renew`, or choose another name", file.display()))
        })?;
        KeyPair::generate()?
    };
    alternatives.sort();
    alternatives.dedup();
    alternatives.iter().try_for_each(|name| quartet_proto::tls::check_name(name))?;
    let mut parameters = parameters(name, alternatives, request.days)?;
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.use_authority_key_identifier_extension = true;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages = vec![match role {
        Role::Agent => ExtendedKeyUsagePurpose::ServerAuth,
        Role::Controller => ExtendedKeyUsagePurpose::ClientAuth,
    }];
    let certificate = parameters.signed_by(&key, &issuer)?;
    if !request.renew {
        save_key(&key_file, &key)?;
    }
    save_certificate(&certificate_file, &certificate)?;
    Ok([certificate_file].into_iter().chain((!request.renew).then_some(key_file)).collect())
}

fn parameters(name: &str, alternatives: Vec<String>, days: u16) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(alternatives)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.serial_number = Some(uuid::Uuid::new_v4().as_bytes().to_vec().into());
    // Hosts' clocks differ a little.
    parameters.not_before = OffsetDateTime::now_utc() - Duration::hours(1);
    parameters.not_after = OffsetDateTime::now_utc() + Duration::days(days.into());
    Ok(parameters)
}

fn save_key(path: &Path, key: &KeyPair) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(key.serialize_pem().as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn save_certificate(path: &Path, certificate: &rcgen::Certificate) -> Result<()> {
    let draft = path.with_extension("pem.new");
    fs::write(&draft, certificate.pem())
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
