//! Reads the hosts' journals back from disk, checks every file against its digest, and audits them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quartet_campaign::digest::Digest;
use quartet_campaign::frozen::Frozen;
use quartet_campaign::journal::Entry;
use quartet_campaign::names;
use quartet_campaign::study::{HostStudy, Status, Study};
use rayon::prelude::*;

use super::Evidence;
use crate::audit::{self, Audit, Files};

pub const JOURNAL: &str = "journal.jsonl";

pub struct Replayed<'a> {
    pub audit: Audit<'a>,
    /// The journal's length without a line that a crash cut short.
    pub whole_lines: u64,
    /// The same point in the agent's stream.
    pub streamed: u64,
}

pub fn host<'a>(evidence: &'a Evidence, name: &str) -> Result<Replayed<'a>> {
    let folder = evidence.host_folder(name);
    let path = folder.join(JOURNAL);
    let mut replayed =
        Replayed { audit: Audit::new(&evidence.plan, &evidence.plan.hosts[name]), whole_lines: 0, streamed: 0 };
    let mut journal = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(replayed),
        opened => BufReader::new(opened.with_context(|| format!("cannot read {}", path.display()))?),
    };
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        journal.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            break;
        }
        let damaged = || format!("{}:{number} is damaged", path.display());
        let entry = serde_json::from_slice(&line).with_context(damaged)?;
        check_paths(&entry).with_context(damaged)?;
        let files = read_files(&evidence.plan, &folder, &entry)?;
        replayed.audit.take(&entry, &files).with_context(damaged)?;
        replayed.whole_lines += line.len() as u64;
        replayed.streamed += line.len() as u64 + entry.attached_bytes();
    }
    Ok(replayed)
}

fn read_files(plan: &Frozen, host: &Path, entry: &Entry) -> Result<Files> {
    let read = |file: &quartet_campaign::journal::File| {
        let path = host.join(launch_folder(plan, entry)?).join(&file.path);
        let content = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(Digest::of(&content) == file.sha256, "{} has changed since it was recorded", path.display());
        Ok((file.path.clone(), content))
    };
    entry.files().iter().map(read).collect()
}

/// An entry's files must all fit inside one folder.
pub fn check_paths(entry: &Entry) -> Result<()> {
    let paths: BTreeSet<_> = entry.files().iter().map(|file| Path::new(&file.path)).collect();
    ensure!(paths.len() == entry.files().len(), "a file is listed twice");
    for file in entry.files() {
        ensure!(names::stays_inside(&file.path), "the path {:?} leaves its folder", file.path);
        let fits = file.path.len() <= 2048 && file.path.split('/').all(|part| part.len() <= 255);
        let is_under_a_file = Path::new(&file.path).ancestors().skip(1).any(|folder| paths.contains(folder));
        ensure!(fits && !is_under_a_file, "the path {:?} cannot be stored", file.path);
    }
    Ok(())
}

/// Where a launch's files lie within its host's folder.
pub fn launch_folder(plan: &Frozen, entry: &Entry) -> Result<PathBuf> {
    let locate = || {
        let Entry::Launch(launched) = entry else { return None };
        let slot = plan.slots.get(launched.slot)?;
        let (name, side) = (&plan.configurations[slot.configuration].name, plan.launch(slot, launched.launch)?.side);
        Some(format!("{:04}-{name}/{:02}-{side}", launched.slot, launched.launch).into())
    };
    locate().context("a launch is not in the schedule")
}

impl Evidence {
    /// Everything that the folder holds so far. Its status comes from the journals, not from the manifest.
    pub fn study(&self) -> Result<Study> {
        let replay = |name: &String| Ok(host(self, name)?.audit.conclude(name));
        let hosts = Vec::from_iter(self.plan.hosts.keys()).into_par_iter().map(replay).collect::<Result<Vec<_>>>()?;
        let mut worst_first = [Status::Running, Status::Failed, Status::Cancelled].into_iter();
        let worst = worst_first.find(|&status| hosts.iter().any(|host| host.status == status));
        let status = match self.manifest.status {
            Status::Planned => Status::Planned,
            _ => worst.unwrap_or(Status::Complete),
        };
        let plan_sha256 = Some(self.manifest.plan_sha256.to_string());
        Ok(Study { status, plan_sha256, hosts, ..audit::describe(&self.plan) })
    }

    /// How many slots a host has finished, and what they come to.
    pub fn progress_of(&self, name: &str) -> Result<(usize, HostStudy)> {
        let audit = host(self, name)?.audit;
        Ok((audit.pace().slots_done, audit.conclude(name)))
    }

    /// The hosts that have failed or have not been given their job, each with the reason.
    pub fn setbacks(&self, study: &Study) -> Vec<String> {
        let setback = |host: &HostStudy| {
            let reason = match host.status {
                Status::Running if self.host_folder(&host.name).join(JOURNAL).exists() => return None,
                Status::Running => "it does not have the campaign yet",
                _ => host.failure.as_ref()?,
            };
            Some(format!("{}: {reason}", host.name))
        };
        study.hosts.iter().filter_map(setback).collect()
    }

    /// The longest that a pair of preflights took on any host.
    pub fn preflight_time(&self) -> Result<Duration> {
        self.plan
            .hosts
            .keys()
            .try_fold(Duration::ZERO, |longest, name| Ok(longest.max(host(self, name)?.audit.pace().guess())))
    }
}
