//! The fleet file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use quartet_campaign::names;
use quartet_campaign::selector::ARCH;
use quartet_campaign::text::{complaint, place};
use quartet_proto::tls::{Credentials, Files, Role};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{Member, Route, slurm};

/// The hosts of a Quartet fleet. Relative paths are relative to this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FleetFile {
    tls: Option<Files>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, HostEntry>")]
    hosts: BTreeMap<Spanned<String>, HostEntry>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, slurm::Group>")]
    slurm: BTreeMap<Spanned<String>, slurm::Group>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HostEntry {
    /// HOST:PORT of `agent serve`.
    address: Option<String>,
    /// A command that starts `agent stdio` on the host.
    launch: Option<Vec<String>>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

/// The hosts, and the controller's certificates.
pub fn read(file: &Path) -> Result<(Vec<Member>, Option<Files>)> {
    let text = crate::text::read(file, crate::text::MAX_SETTINGS_BYTES)?;
    let FleetFile { tls, hosts, slurm } =
        toml::from_str(&text).map_err(|error| anyhow!(complaint(file, &text, error.span(), error.message())))?;
    let absolute = std::path::absolute(file)?;
    let folder = absolute.parent().unwrap_or(&absolute);
    let tls = tls.map(|tls| Files { ca: folder.join(tls.ca), cert: folder.join(tls.cert), key: folder.join(tls.key) });
    let credentials = tls.as_ref().map(|files| Credentials::load(files, Role::Controller)).transpose();
    let credentials = credentials.with_context(|| format!("{}: [tls]", file.display()))?;

    let (mut members, mut taken) = (Vec::new(), BTreeSet::new());
    let mut add = |table: &str, key: &Spanned<String>, listed: Result<Vec<Member>>| {
        let admit = |member: Member| {
            let name = &member.name;
            ensure!(names::is_safe(name), "this name is unsafe; {}", names::NAME_RULE);
            ensure!(taken.insert(name.to_lowercase()), "this name is taken; list `{name}` once, or rename one");
            ensure!(!member.labels.contains_key(ARCH), "the label `{ARCH}` comes from the host itself; remove it");
            members.push(member);
            Ok(())
        };
        let at_key = || format!("{}: {table}.{}", place(file, &text, key.span().start), key.get_ref());
        listed.and_then(|listed| listed.into_iter().try_for_each(admit)).with_context(at_key)
    };
    for (key, entry) in hosts {
        add("hosts", &key, entry.member(key.get_ref(), folder, credentials.as_ref()).map(|member| vec![member]))?;
    }
    for (key, group) in slurm {
        add("slurm", &key, group.members(key.get_ref()))?;
    }
    ensure!(!members.is_empty(), "{}: there are no hosts; add a `[hosts.NAME]` table", file.display());
    Ok((members, tls))
}

impl HostEntry {
    fn member(self, name: &str, folder: &Path, credentials: Option<&Credentials>) -> Result<Member> {
        let route = match (self.address, self.launch) {
            (Some(address), None) => {
                let credentials = credentials.context("an `address` needs the `[tls]` table; see `controller pki`")?;
                Route::Service(Box::new(credentials.endpoint(name, &address)?))
            }
            (None, Some(argv)) if !argv.is_empty() => Route::Launch(argv, folder.to_owned()),
            _ => bail!("give either `address = \"HOST:PORT\"` or `launch = [\"ssh\", \"HOST\", \"agent\", \"stdio\"]`"),
        };
        Ok(Member { name: name.to_owned(), labels: self.labels, route })
    }
}
