//! The verdict and the figures behind it, as `report.json` holds them. A pure function of a [`Study`].

mod advice;
mod calibration;
mod fleet;
mod row;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use calibration::Noise;
pub use fleet::FleetRow;
pub use row::{Medians, Outcome, PairInterval, Row, SideSummary};

use crate::qualification::{self, HostStanding};
use crate::samples::{RowId, Skipped};
pub use crate::statistics::Verdict;
use crate::statistics::{Rule, Schedule, TAIL};
use crate::study::{ConfigurationStudy, HostStudy, Mode, Series, Status, Study};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema_version: u32,
    pub verdict: Verdict,
    pub status: Status,
    pub mode: Mode,
    pub rule: Rule,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<Bootstrap>,
    pub plan_sha256: Option<String>,
    pub hosts: Vec<HostReport>,
    /// One for each of the study's gated series, in the study's order.
    pub cases: Vec<Row>,
    /// One for each of the study's observed series, in the study's order. The verdict ignores them.
    pub observations: Vec<Row>,
    /// Rows that ran on three hosts or more. The verdict ignores them.
    pub fleet: Vec<FleetRow>,
    /// What would settle an inconclusive result.
    pub advice: Vec<String>,
    pub notes: Vec<String>,
}

/// How `balanced` intervals were made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bootstrap {
    pub confidence: f64,
    pub method: String,
    pub resamples: usize,
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostReport {
    pub name: String,
    pub verdict: Verdict,
    pub status: Status,
    pub failure: Option<String>,
    pub configurations: Vec<ConfigurationReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qualification: Option<HostStanding>,
}

/// What a configuration has to say besides its rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigurationReport {
    pub name: String,
    pub skipped: Vec<Skipped>,
    pub added: Vec<RowId>,
    pub removed: Vec<RowId>,
    pub warnings: Vec<String>,
}

impl Report {
    pub fn of(study: &Study) -> Self {
        let mut cases = rows(study, |configuration| &configuration.series);
        let standings = study.criteria.as_ref().map(|criteria| qualification::judge(study, criteria, &mut cases));
        let (compares, mut standings) = (standings.is_none(), standings.into_iter().flatten());
        let mut rest = cases.as_slice();
        let hosts = Vec::from_iter(study.hosts.iter().map(|host| {
            let count = host.configurations.iter().map(|configuration| configuration.series.len()).sum();
            HostReport::of(host, rest.split_off(..count).unwrap_or_default(), standings.next())
        }));
        let whole = study.status == Status::Complete && study.configurations().count() >= study.host_configurations;
        let rule = &study.rule;
        Self {
            schema_version: 1,
            verdict: combine(hosts.iter().map(|host| host.verdict), whole),
            status: study.status,
            mode: study.mode,
            rule: rule.clone(),
            bootstrap: (compares && rule.schedule == Schedule::Balanced).then(|| Bootstrap {
                confidence: 1.0 - 2.0 * TAIL,
                method: "artifact blocks, then rounds; percentile median ratio".to_owned(),
                resamples: rule.resamples,
                seed: rule.seed,
            }),
            plan_sha256: study.plan_sha256.clone(),
            observations: rows(study, |configuration| &configuration.observed),
            fleet: if compares { fleet::summarise(&cases) } else { Vec::new() },
            advice: if compares { advice::advise(study, &cases) } else { Vec::new() },
            notes: if compares { advice::notes(study, &cases) } else { study.notes.clone() },
            hosts,
            cases,
        }
    }
}

impl HostReport {
    fn of(host: &HostStudy, rows: &[Row], qualification: Option<HostStanding>) -> Self {
        let whole = host.failure.is_none()
            && host.configurations.iter().all(|each| !each.series.is_empty())
            && qualification.iter().all(|standing| standing.gaps.is_empty());
        let describe = |configuration: &ConfigurationStudy| ConfigurationReport {
            name: configuration.name.clone(),
            skipped: configuration.skipped.clone(),
            added: configuration.added.clone(),
            removed: configuration.removed.clone(),
            warnings: configuration.warnings.clone(),
        };
        Self {
            name: host.name.clone(),
            verdict: combine(rows.iter().map(|row| row.outcome.campaign_verdict()), whole),
            status: host.status,
            failure: host.failure.clone(),
            configurations: host.configurations.iter().map(describe).collect(),
            qualification,
        }
    }
}

fn rows(study: &Study, select: fn(&ConfigurationStudy) -> &Vec<Series>) -> Vec<Row> {
    let places = Vec::from_iter(study.configurations().flat_map(|(host, configuration)| {
        select(configuration).iter().map(move |series| row::Place { study, host, configuration, series })
    }));
    places.into_par_iter().map(Row::of).collect()
}

/// One regression is enough. A pass needs every part, at least one, and nothing missing.
fn combine(parts: impl Iterator<Item = Verdict>, whole: bool) -> Verdict {
    let parts = Vec::from_iter(parts);
    if parts.contains(&Verdict::Regression) {
        Verdict::Regression
    } else if whole && !parts.is_empty() && !parts.contains(&Verdict::Inconclusive) {
        Verdict::Pass
    } else {
        Verdict::Inconclusive
    }
}
