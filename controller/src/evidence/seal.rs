//! Closing a folder, and checking a closed one. `SHA256SUMS` covers the plan, the manifest, the reports and the
//! journals, and each journal holds the digests of its host's raw files.

use std::fs::{self, File};

use anyhow::{Context, Result, bail, ensure};
use quartet_campaign::digest::Digest;
use quartet_campaign::report::Report;
use quartet_campaign::study::Study;
use serde_json::{Value, json};

use super::replay::JOURNAL;
use super::{Evidence, MANIFEST, PLAN, SOURCE, host_path, now, parse, pretty};
use crate::render::{ReportFormat, render};

const SUMS: &str = "SHA256SUMS";
const REPORTS: [(&str, ReportFormat); 2] = [("report.json", ReportFormat::Json), ("report.html", ReportFormat::Html)];

impl Evidence {
    /// The manifest is saved last, so a controller that dies here leaves a campaign that `attach` can finish.
    pub fn seal(&mut self, study: &Study, report: &Report) -> Result<()> {
        for (name, format) in REPORTS {
            self.write(name, render(report, study, format, false).as_bytes())?;
        }
        (self.manifest.status, self.manifest.ended_at) = (study.status, Some(now()));
        let manifest = pretty(&self.manifest)?;
        let mut sums = self.sums()?;
        sums[0].0 = Digest::of(&manifest);
        self.write(SUMS, sums.iter().map(line).collect::<String>().as_bytes())?;
        self.write(MANIFEST, &manifest)
    }

    pub fn check_seal(&self) -> Result<()> {
        let path = self.folder.join(SUMS);
        let recorded = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut recorded = recorded.split_inclusive(|&byte| byte == b'\n');
        for sum in self.sums()? {
            if recorded.next() != Some(line(&sum).as_bytes()) {
                bail!(
                    "{} does not match its digest in {SUMS}; one of them has changed",
                    self.folder.join(sum.1).display()
                );
            }
        }
        ensure!(recorded.next().is_none(), "{} lists a file that is not part of this campaign", path.display());
        Ok(())
    }

    /// Whether `report.json` says what the journals give. The rest of it may be worded differently by each version.
    pub fn check_report(&self, report: &Report) -> Result<()> {
        let path = self.folder.join(REPORTS[0].0);
        let verdicts = |report: &Value| {
            let rows = report["cases"].as_array().into_iter().flatten();
            let rows = rows.map(|row| {
                json!([
                    row["host"],
                    row["configuration"],
                    row["case"],
                    row["verdict"],
                    row["baseline"]["median_ns_per_call"],
                    row["current"]["median_ns_per_call"]
                ])
            });
            json!([report["verdict"], report["status"], Vec::from_iter(rows)])
        };
        let stored: Value = parse(&fs::read(&path)?, &path)?;
        ensure!(verdicts(&stored) == verdicts(&json!(report)), "{} is not what the journals give", path.display());
        Ok(())
    }

    /// The manifest's comes first.
    fn sums(&self) -> Result<Vec<(Digest, String)>> {
        let journals = self.plan.hosts.keys().map(|host| format!("{}/{JOURNAL}", host_path(host)));
        let names = [MANIFEST, SOURCE, PLAN]
            .into_iter()
            .chain(REPORTS.map(|(name, _)| name))
            .map(str::to_owned)
            .chain(journals);
        let hash = |name: String| {
            let path = self.folder.join(&name);
            let (digest, _) = File::open(&path)
                .and_then(Digest::of_reader)
                .with_context(|| format!("cannot read {}", path.display()))?;
            Ok((digest, name))
        };
        names.map(hash).collect()
    }
}

fn line((digest, name): &(Digest, String)) -> String {
    format!("{digest}  {name}\n")
}
