//! `report` and `verify`: what an evidence folder says, on any machine and with no agent.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use quartet_campaign::report::Report;
use quartet_campaign::study::{Status, Study};

use crate::evidence::Evidence;
use crate::exit::{self, Exit, OrFailed};
use crate::render::{ReportFormat, render};

#[derive(clap::Args)]
pub struct Args {
    /// The campaign's evidence folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[arg(long, value_enum, default_value = "text")]
    format: ReportFormat,
}

/// A wrong path is bad input, and a damaged folder is unsound evidence.
pub fn open(folder: &Path) -> exit::Result<Evidence> {
    if !Evidence::is_in(folder) {
        return Err(anyhow!("{} has no manifest.json; give the folder that `submit` wrote", folder.display()).into());
    }
    Evidence::open(folder).or_failed()
}

pub fn report(args: &Args) -> exit::Result {
    let (_, study, report) = read(&args.folder)?;
    Ok(conclude(&args.folder, &report, render(&report, &study, args.format, console::colors_enabled())))
}

pub fn verify(folder: &Path) -> exit::Result {
    let (evidence, _, report) = read(folder)?;
    if !evidence.has_ended() {
        return Ok(conclude(folder, &report, String::new()));
    }
    evidence.check_report(&report).or_failed()?;
    let verdict = serde_json::json!(report.verdict);
    let output = format!("Every file matches its digest, and the journals give the recorded verdict: {verdict}.\n");
    Ok(conclude(folder, &report, output))
}

fn read(folder: &Path) -> exit::Result<(Evidence, Study, Report)> {
    let evidence = open(folder)?;
    if evidence.has_ended() {
        evidence.check_seal().or_failed()?;
    }
    let mut study = evidence.study().or_failed()?;
    if !evidence.has_ended() {
        study.status = evidence.manifest.status;
    }
    let report = Report::of(&study);
    Ok((evidence, study, report))
}

fn conclude(folder: &Path, report: &Report, output: String) -> Exit {
    let error = (report.status != Status::Complete)
        .then(|| format!("the evidence is incomplete: the campaign is {}", report.status));
    let code = if error.is_some() { exit::FAILED } else { exit::PASS };
    Exit { verdict: Some(report.verdict), error, ..Exit::new(report.status, code, output) }.with_evidence(folder)
}
