//! A qualification in words and tables: the hosts, and the rows across them.

use std::collections::BTreeMap;

use quartet_campaign::qualification::{Criteria, HostStanding};
use quartet_campaign::report::{HostReport, Outcome, Report, Row, Verdict};
use quartet_campaign::study::{Status, Study};
use serde_json::{Value, json};

use super::escape::one_line;
use super::numbers::{budget, change, count, quantity};
use super::summary::{Tone, tone};
use super::tables::{Kind, Line, Table, titled};

/// The hosts that fit side by side in a terminal or a comment.
const MOST_COLUMNS: usize = 6;

pub(super) struct Qualification<'a> {
    report: &'a Report,
    criteria: &'a Criteria,
    /// Worst first.
    hosts: Vec<Host<'a>>,
}

struct Host<'a> {
    report: &'a HostReport,
    standing: &'a HostStanding,
    rows: &'a [Row],
}

impl Host<'_> {
    fn state(&self) -> (u8, &'static str, Tone) {
        match self.report.verdict {
            _ if self.report.status == Status::Running => (0, "unfinished", Tone::Open),
            _ if self.report.failure.is_some() => (0, "failed", Tone::Bad),
            Verdict::Regression => (1, "not qualified", Tone::Bad),
            Verdict::Inconclusive => (2, "inconclusive", Tone::Open),
            Verdict::Pass => (3, "qualified", Tone::Good),
        }
    }
}

impl<'a> Qualification<'a> {
    pub fn of(report: &'a Report, study: &'a Study) -> Option<Self> {
        let (criteria, mut rest) = (study.criteria.as_ref()?, report.cases.as_slice());
        let mut hosts = Vec::from_iter(report.hosts.iter().filter_map(|host| {
            let rows = rest.split_off(..rest.iter().take_while(|row| row.host == host.name).count())?;
            Some(Host { report: host, standing: host.qualification.as_ref()?, rows })
        }));
        let distance = |host: &Host| host.standing.peer_ratio.unwrap_or(1.0);
        hosts.sort_by(|a, b| a.state().0.cmp(&b.state().0).then(distance(b).total_cmp(&distance(a))));
        Some(Self { report, criteria, hosts })
    }

    /// For a campaign that every host finished.
    pub fn headline(&self) -> (&'static str, Tone, String) {
        let (all, verdict) = (count(self.hosts.len(), "host"), self.report.verdict);
        let some = self.hosts.iter().filter(|host| host.report.verdict == verdict).count();
        let (rows, ungated) = (self.report.cases.len(), self.report.cases.iter().filter(|row| !is_gated(row)).count());
        let speed = match ungated {
            0 => "every row is within its limit".to_owned(),
            _ if ungated == rows => "speed was not gated".to_owned(),
            _ => format!("every limit is met. Speed was not gated in {ungated} of {}", count(rows, "row")),
        };
        match verdict {
            Verdict::Pass => ("Qualified", Tone::Good, format!("the checks passed on {all}, and {speed}.")),
            Verdict::Regression => ("Not qualified", Tone::Bad, format!("{some} of {all} missed a limit.")),
            Verdict::Inconclusive => ("Inconclusive", Tone::Open, format!("{some} of {all} could not be judged.")),
        }
    }

    pub fn setting(&self) -> Vec<String> {
        let Criteria { limits, reference, tolerance, evidence_class } = self.criteria;
        let reference = reference.as_ref().map(|reference| {
            format!("within {} of plan {:.12}", budget(*tolerance), reference.plan_sha256.as_deref().unwrap_or("-"))
        });
        let parts = [
            Some("qualification".to_owned()),
            evidence_class.map(|class| format!("{class} evidence")),
            (!limits.is_empty()).then(|| count(limits.len(), "limit")),
            reference,
        ];
        parts.into_iter().flatten().collect()
    }

    /// At most `most` of each kind.
    pub fn remarks(&self, most: usize) -> Vec<String> {
        let apart = self.hosts.iter().filter(|host| host.standing.stands_out).filter_map(|host| {
            let (name, distance) = (&host.report.name, change(host.standing.peer_ratio?));
            Some(format!("`{name}` stands out: it lies {distance} from the hosts with its fingerprint."))
        });
        let gaps = self.hosts.iter().filter_map(|host| {
            let (first, rest) = host.standing.gaps.split_first()?;
            let more = if rest.is_empty() { String::new() } else { format!(", and {} more like it", rest.len()) };
            Some(format!("`{}` cannot be judged in full: {first}{more}.", host.report.name))
        });
        let straddles = |row: &Row| row.outcome == Outcome::Inconclusive && repeats(row).0 > 0;
        let advice = self.report.cases.iter().any(straddles).then(|| {
            "A row with repeats on both sides of its limit is inconclusive. `controller doctor` looks for the noise."
                .to_owned()
        });
        apart.take(most).chain(gaps.take(most)).chain(advice).collect()
    }

    /// What the HTML page draws.
    pub fn page(&self) -> Value {
        let cell = |row: &Row| {
            json!({
                "host": row.host,
                "configuration": row.configuration,
                "name": one_line(&row.id().to_string()),
                "verdict": describe(row),
                "tone": tone(row.outcome),
                "ratio": peer_ratio(row).or(row.ratio),
                "figures": [figure(row)],
            })
        };
        let cells = Vec::from_iter(self.report.cases.iter().map(cell));
        json!({ "hosts": self.hosts(usize::MAX), "cells": cells, "limit": 1.0 + self.criteria.tolerance })
    }

    pub fn hosts(&self, most: usize) -> Table {
        let line = |host: &Host| {
            let with = |outcome| host.rows.iter().filter(|row| row.outcome == outcome).count().to_string();
            let distances = host.rows.iter().filter_map(|row| Some((peer_ratio(row)?, row)));
            let furthest = distances.max_by(|a, b| a.0.total_cmp(&b.0));
            let cells = [
                Some(host.state().1.to_owned()),
                Some(host.rows.len().to_string()),
                Some(with(Outcome::Regression)),
                Some(with(Outcome::Inconclusive)),
                host.standing.peer_ratio.map(change),
                furthest.map(|(ratio, _)| change(ratio)),
                host.standing.fingerprint.clone(),
                Some(host.report.name.clone()),
            ];
            let cells = cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).into();
            Line { cells, tone: Some(host.state().2), marks: Vec::new() }
        };
        let figures = ["rows", "missed", "open", "from peers", "worst row"].map(|title| (title, Kind::Figure));
        let columns =
            [&[("verdict", Kind::Verdict)], &figures[..], &[("fingerprint", Kind::Name), ("host", Kind::Name)]];
        let more = (self.hosts.len() > most).then(|| format!("… and {} more.", self.hosts.len() - most));
        Table {
            title: None,
            columns: titled(columns.concat()),
            lines: self.hosts.iter().take(most).map(line).collect(),
            captions: Vec::from_iter(more),
        }
    }

    /// A line for each row and a column for each host. What does not fit is the least remarkable.
    pub fn rows(&self, most: usize) -> Table {
        let mut shown = Vec::from_iter(self.hosts.iter().filter(|host| !host.rows.is_empty()));
        let hidden_hosts = shown.split_off(shown.len().min(MOST_COLUMNS)).len();
        shown.sort_by_key(|host| &host.report.name);
        let (mut places, mut lines) = (BTreeMap::new(), Vec::<Vec<Option<&Row>>>::new());
        for (column, row) in
            shown.iter().enumerate().flat_map(|(column, host)| host.rows.iter().map(move |row| (column, row)))
        {
            let place = *places.entry((&row.configuration, row.id())).or_insert(lines.len());
            lines.resize_with(lines.len().max(place + 1), || vec![None; shown.len()]);
            lines[place][column] = Some(row);
        }
        let worst =
            |cells: &[Option<&'a Row>]| cells.iter().flatten().copied().min_by_key(|row| (row.outcome, !is_gated(row)));
        if lines.len() > most {
            lines.sort_by_key(|cells| worst(cells).map(|row| row.outcome));
        }
        let hidden_rows = lines.split_off(lines.len().min(most)).len();

        let line = |cells: &Vec<Option<&'a Row>>| {
            let row = worst(cells)?;
            let alike = cells.iter().flatten().all(|other| bounds(other) == bounds(row));
            let first = [label(row).to_owned(), if alike { bounds(row) } else { "by host".to_owned() }];
            let figures =
                cells.iter().map(|row| row.map_or("-".to_owned(), |row| format!("{}{}", mark(row), figure(row))));
            let cells = first.into_iter().chain(figures).chain([row.configuration.clone(), row.id().to_string()]);
            Some(Line { cells: cells.collect(), tone: Some(tone(row.outcome)), marks: Vec::new() })
        };
        let mut columns = vec![("verdict", Kind::Verdict), ("limit", Kind::Figure)];
        columns.extend(shown.iter().map(|host| (host.report.name.as_str(), Kind::Figure)));
        columns.extend([("configuration", Kind::Name), ("case", Kind::Name)]);
        let mut captions = vec![
            "Medians, each with its distance from the hosts of the same fingerprint. ▲ marks a miss in every repeat, \
             and ◆ a row that is not settled."
                .to_owned(),
        ];
        if hidden_hosts + hidden_rows > 0 {
            let (hosts, rows) = (count(hidden_hosts, "more host"), count(hidden_rows, "more row"));
            captions.push(format!("The html and csv reports have {hosts} and {rows}."));
        }
        Table {
            title: Some("Rows by hosts"),
            columns: titled(columns),
            lines: lines.iter().filter_map(line).collect(),
            captions,
        }
    }
}

fn is_gated(row: &Row) -> bool {
    row.qualification.as_ref().is_some_and(|standing| standing.is_gated())
}

fn peer_ratio(row: &Row) -> Option<f64> {
    row.qualification.as_ref()?.peer_ratio
}

/// Those that missed, and all.
fn repeats(row: &Row) -> (usize, usize) {
    row.qualification.as_ref().map_or((0, 0), |standing| (standing.missed_repeats, standing.repeats))
}

fn label(row: &Row) -> &'static str {
    match row.outcome {
        Outcome::Regression => "missed",
        Outcome::Pass if !is_gated(row) => "not gated",
        outcome => super::summary::label(outcome),
    }
}

fn mark(row: &Row) -> &'static str {
    match tone(row.outcome) {
        Tone::Good => "",
        Tone::Bad => "▲ ",
        Tone::Open => "◆ ",
    }
}

fn bounds(row: &Row) -> String {
    let Some(standing) = row.qualification.as_ref().filter(|standing| standing.is_gated()) else { return "-".into() };
    let bounds = [("≥", standing.at_least), ("≤", standing.at_most)].into_iter();
    Vec::from_iter(bounds.filter_map(|(sign, bound)| Some(format!("{sign} {}", quantity(bound?, row.unit))))).join(", ")
}

/// The median, and its distance from its peers.
pub(super) fn figure(row: &Row) -> String {
    let median = row.current.as_ref().map(|current| quantity(current.median(), row.unit)).unwrap_or_default();
    peer_ratio(row).map_or(median.clone(), |ratio| format!("{median} {:>6}", change(ratio)))
}

/// Its verdict, with the reason.
pub(super) fn describe(row: &Row) -> String {
    let (missed, all) = repeats(row);
    let limit = is_gated(row).then(|| format!(" ({missed} of {} outside {})", count(all, "repeat"), bounds(row)));
    let reference = row.ratio.map(|ratio| format!(", {} from the reference", change(ratio)));
    format!("{}{}{}", label(row), limit.unwrap_or_default(), reference.unwrap_or_default())
}
