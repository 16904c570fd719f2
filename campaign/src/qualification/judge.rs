//! A row misses when all its repeats do, and is inconclusive when only some do. A missing row never passes.

use std::collections::{BTreeMap, BTreeSet};

use globset::{Glob, GlobMatcher};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::reference::ReferenceRow;
use super::{Criteria, Limit, names, peers};
use crate::report::{Outcome, Row};
use crate::samples::{Direction, RowId};
use crate::statistics::describe::{mean, median};
use crate::study::{HostStudy, Series, Side, Study, first_difference};

/// What a row was held to, in its own unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowStanding {
    /// The tightest of its limits and of the tolerance around `reference`.
    pub at_most: Option<f64>,
    pub at_least: Option<f64>,
    pub reference: Option<f64>,
    pub repeats: usize,
    pub missed_repeats: usize,
    /// Its cost over that of the hosts with the same fingerprint.
    pub peer_ratio: Option<f64>,
}

impl RowStanding {
    pub fn is_gated(&self) -> bool {
        self.at_most.or(self.at_least).is_some()
    }

    fn tighten(&mut self, at_most: Option<f64>, at_least: Option<f64>) {
        self.at_most = self.at_most.into_iter().chain(at_most).reduce(f64::min);
        self.at_least = self.at_least.into_iter().chain(at_least).reduce(f64::max);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostStanding {
    pub fingerprint: Option<String>,
    /// The geometric mean of its rows' peer ratios.
    pub peer_ratio: Option<f64>,
    /// Whether that is worse than the tolerance.
    pub stands_out: bool,
    /// What could not be judged. With any, the host does not qualify.
    pub gaps: Vec<String>,
}

type Key<'a> = (&'a str, &'a RowId);

fn series_of(host: &HostStudy) -> impl Iterator<Item = (Key<'_>, &Series)> {
    host.configurations.iter().flat_map(|it| it.series.iter().map(|series| ((it.name.as_str(), &series.id), series)))
}

fn repeats(series: &Series) -> impl Iterator<Item = f64> {
    series.blocks(Side::Current).iter().flat_map(|rounds| rounds.samples.iter().copied())
}

fn fingerprint(host: &HostStudy) -> Option<&str> {
    host.fingerprint["id"].as_str()
}

/// Gives `rows`, which are the study's series in order, their verdicts, and returns each host's standing.
pub fn judge(study: &Study, criteria: &Criteria, rows: &mut [Row]) -> Vec<HostStanding> {
    let measured = study.hosts.iter().flat_map(|host| {
        let kind = fingerprint(host).filter(|_| host.failure.is_none());
        series_of(host).map(move |(_, series)| Some((kind?, median(repeats(series)))))
    });
    let mut peer_ratios = peers::ratios(rows, &Vec::from_iter(measured)).into_iter();
    let (judge, mut rows) = (Judge::new(study, criteria), rows.iter_mut());
    let standing = |host: &HostStudy| {
        let reference = criteria.reference.as_ref().map(|reference| reference.like(&host.fingerprint)).transpose();
        let mut gaps = Vec::from_iter(reference.clone().err());
        let reference = reference.ok().flatten().map(|machines| {
            BTreeMap::from_iter(machines.rows.iter().map(|row| ((row.configuration.as_str(), &row.id), row)))
        });
        let mut logs = Vec::new();
        for (((key, series), row), peer_ratio) in series_of(host).zip(&mut rows).zip(&mut peer_ratios) {
            let earlier = reference.as_ref().map(|rows| matching(rows.get(&key).copied(), series)).transpose();
            gaps.extend(earlier.clone().err());
            let standing = RowStanding { peer_ratio, ..judge.row(host, key, series, earlier.ok().flatten()) };
            row.outcome = match standing.missed_repeats {
                _ if host.failure.is_some() => Outcome::Incomplete,
                missed if missed == standing.repeats => Outcome::Regression,
                0 if criteria.reference.is_none() || standing.reference.is_some() => Outcome::Pass,
                _ => Outcome::Inconclusive,
            };
            row.verdict = row.outcome.campaign_verdict();
            row.ratio = standing.reference.map(|earlier| series.direction.cost_ratio(earlier, median(repeats(series))));
            row.qualification = Some(standing);
            logs.extend(peer_ratio.map(f64::ln));
        }
        gaps.extend(judge.missing(host, reference.iter().flat_map(|rows| rows.keys().copied())));
        let peer_ratio = (!logs.is_empty()).then(|| mean(&logs).exp());
        HostStanding {
            fingerprint: fingerprint(host).map(String::from),
            peer_ratio,
            stands_out: peer_ratio.is_some_and(|ratio| ratio > 1.0 + criteria.tolerance),
            // A failure explains itself.
            gaps: if host.failure.is_none() { gaps } else { Vec::new() },
        }
    };
    study.hosts.iter().map(standing).collect()
}

/// The reference's median, if it did the same work.
fn matching(earlier: Option<&ReferenceRow>, series: &Series) -> Result<f64, String> {
    let earlier = earlier.ok_or_else(|| format!("the reference lacks `{}`", series.id))?;
    let describe = |unit, work| json!({ "unit": unit, "work": work });
    match first_difference(&describe(series.unit, &series.work), &describe(earlier.unit, &earlier.work)) {
        Some((field, here, there)) => Err(format!("`{}` has {field} {here}, and {there} in the reference", series.id)),
        None => Ok(earlier.median()),
    }
}

struct Judge<'a> {
    tolerance: f64,
    limits: Vec<Reach<'a>>,
    /// The rows that any host of each fingerprint has.
    rows: BTreeMap<Option<&'a str>, BTreeSet<Key<'a>>>,
}

struct Reach<'a> {
    limit: &'a Limit,
    hosts: &'a BTreeSet<String>,
    /// Those that it names, on any host.
    rows: BTreeSet<Key<'a>>,
}

impl<'a> Judge<'a> {
    fn new(study: &'a Study, criteria: &'a Criteria) -> Self {
        let mut rows = BTreeMap::<_, BTreeSet<_>>::new();
        for host in &study.hosts {
            rows.entry(fingerprint(host)).or_default().extend(series_of(host).map(|(key, _)| key));
        }
        let reach = |(limit, hosts): &'a (Limit, BTreeSet<String>)| {
            let matcher: Option<GlobMatcher> = Glob::new(&limit.row).ok().map(|glob| glob.compile_matcher());
            let named = |&(configuration, id): &Key| {
                limit.covers(configuration) && matcher.as_ref().is_some_and(|matcher| names(matcher, id))
            };
            Reach { limit, hosts, rows: rows.values().flatten().copied().filter(named).collect() }
        };
        Self { tolerance: criteria.tolerance, limits: criteria.limits.iter().map(reach).collect(), rows }
    }

    fn row(&self, host: &HostStudy, key: Key, series: &Series, reference: Option<f64>) -> RowStanding {
        let mut standing = RowStanding { reference, ..RowStanding::default() };
        for reach in self.limits.iter().filter(|reach| reach.hosts.contains(&host.name) && reach.rows.contains(&key)) {
            standing.tighten(reach.limit.at_most, reach.limit.at_least);
        }
        match series.direction {
            Direction::LowerIsBetter => standing.tighten(reference.map(|it| it + it * self.tolerance), None),
            Direction::HigherIsBetter => standing.tighten(None, reference.map(|it| it / (1.0 + self.tolerance))),
        }
        let allowed = standing.at_least.unwrap_or(0.0)..=standing.at_most.unwrap_or(f64::INFINITY);
        let missed_repeats = repeats(series).filter(|repeat| !allowed.contains(repeat)).count();
        RowStanding { repeats: repeats(series).count(), missed_repeats, ..standing }
    }

    /// The rows that a host lacks although the reference, a peer or a limit has them.
    fn missing(&self, host: &'a HostStudy, reference: impl Iterator<Item = Key<'a>>) -> Vec<String> {
        let own = BTreeSet::from_iter(series_of(host).map(|(key, _)| key));
        let runs = |key: &Key| host.configurations.iter().any(|it| it.name == key.0);
        let expected = BTreeSet::from_iter(reference.chain(self.rows[&fingerprint(host)].iter().copied()).filter(runs));
        let lacking =
            expected.difference(&own).map(|(configuration, id)| format!("it lacks `{id}` of `{configuration}`"));
        let idle = self.limits.iter().filter(|Reach { hosts, rows, .. }| {
            hosts.contains(&host.name) && rows.is_disjoint(&own) && (rows.is_empty() || rows.iter().any(runs))
        });
        lacking
            .chain(idle.map(|reach| format!("the limit on `{}` matches none of its rows", reach.limit.row)))
            .collect()
    }
}
