//! The words of a report: its headline, and the remarks under its tables.

use std::collections::{BTreeMap, BTreeSet};

use quartet_campaign::report::{Outcome, Report, Row, Verdict};
use quartet_campaign::study::{Mode, Side, Status, Study};
use serde::Serialize;

use super::escape::plain;
use super::numbers::{budget, count};
use super::qualification::Qualification;

/// How a word is set off. Colour is never the only sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Tone {
    Good,
    Bad,
    Open,
}

pub(super) fn label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Regression => "regression",
        Outcome::Suspect => "suspect",
        Outcome::Different => "different",
        Outcome::Incomplete => "incomplete",
        Outcome::Inconclusive => "inconclusive",
        Outcome::Pass => "pass",
        Outcome::Faster => "faster",
    }
}

pub(super) fn tone(outcome: Outcome) -> Tone {
    match outcome.campaign_verdict() {
        Verdict::Pass => Tone::Good,
        Verdict::Regression => Tone::Bad,
        Verdict::Inconclusive => Tone::Open,
    }
}

/// Each host that did not finish: its name, what became of it, and why.
pub(super) fn setbacks(report: &Report) -> impl Iterator<Item = (&str, &'static str, String)> {
    report.hosts.iter().filter_map(|host| {
        let fate = match host.status {
            Status::Planned | Status::Running => "is unfinished",
            Status::Cancelled => "was stopped",
            Status::Complete | Status::Failed => "failed",
        };
        Some((host.name.as_str(), fate, plain(host.failure.as_ref()?)))
    })
}

/// By outcome, and then by the size of the slowdown.
pub(super) fn worst_first(a: &Row, b: &Row) -> std::cmp::Ordering {
    a.outcome.cmp(&b.outcome).then(b.ratio.unwrap_or(0.0).total_cmp(&a.ratio.unwrap_or(0.0)))
}

/// "2 regression, 7 pass", worst first.
pub(super) fn tally<'a>(rows: impl IntoIterator<Item = &'a Row>) -> String {
    let mut counts = BTreeMap::<Outcome, usize>::new();
    rows.into_iter().for_each(|row| *counts.entry(row.outcome).or_default() += 1);
    let describe = |(outcome, rows)| match outcome {
        Outcome::Regression | Outcome::Suspect => count(rows, label(outcome)),
        _ => format!("{rows} {}", label(outcome)),
    };
    Vec::from_iter(counts.into_iter().map(describe)).join(", ")
}

/// Holds none of the user's text.
#[derive(Serialize)]
pub(super) struct Headline {
    pub word: &'static str,
    pub tone: Tone,
    pub sentence: String,
    /// What kind of campaign this was.
    pub setting: String,
}

impl Headline {
    pub fn of(report: &Report, study: &Study) -> Self {
        let (rows, budget) = (count(report.cases.len(), "row"), budget(report.rule.budget));
        let with = |wanted: Verdict| report.cases.iter().filter(|row| row.outcome.campaign_verdict() == wanted).count();
        let failed = report.hosts.iter().filter(|host| host.failure.is_some()).count();
        let qualification = Qualification::of(report, study);
        let stopped = |why: &str| format!("the campaign {why}, so it has no verdict.");
        let (word, tone, sentence) = match (report.status, report.verdict) {
            (Status::Planned, _) => ("Planned", Tone::Open, stopped("has not started")),
            (Status::Running, _) => ("Running", Tone::Open, stopped("has not ended")),
            (Status::Cancelled, _) => ("Cancelled", Tone::Open, stopped("was stopped")),
            _ if failed > 0 => {
                ("Failed", Tone::Bad, format!("{failed} of {} did not finish.", count(report.hosts.len(), "host")))
            }
            (Status::Failed, _) => ("Failed", Tone::Bad, stopped("did not finish")),
            _ if let Some(qualification) = &qualification => qualification.headline(),
            (_, Verdict::Pass) => ("Pass", Tone::Good, format!("no row is worse by more than {budget}.")),
            (_, Verdict::Regression) => (
                "Regression",
                Tone::Bad,
                format!("worse by more than {budget} in {} of {rows}.", with(Verdict::Regression)),
            ),
            (_, Verdict::Inconclusive) => (
                "Inconclusive",
                Tone::Open,
                match with(Verdict::Inconclusive) {
                    0 => "a configuration has no row to judge.".to_owned(),
                    open => format!("not shown to be within {budget} in {open} of {rows}."),
                },
            ),
        };
        let mut setting = match &qualification {
            Some(qualification) => qualification.setting(),
            None if study.loose => vec!["comparison of files".to_owned()],
            None => vec![format!("{} {}", report.rule.schedule, report.mode)],
        };
        setting.extend((report.hosts.len() > 1).then(|| count(report.hosts.len(), "host")));
        setting.extend((!report.cases.is_empty() && qualification.is_none()).then(|| tally(&report.cases)));
        setting.extend(report.plan_sha256.as_ref().map(|digest| format!("plan {digest:.12}")));
        Self { word, tone, sentence, setting: setting.join(" · ") }
    }
}

/// A warning, with the host-and-configuration pairs that raised it.
pub(super) struct Footnote<'a> {
    pub text: &'a str,
    pub places: BTreeSet<(&'a str, &'a str)>,
}

pub(super) fn footnotes(study: &Study) -> Vec<Footnote<'_>> {
    let mut by_text = BTreeMap::<&str, BTreeSet<_>>::new();
    for (host, configuration) in study.configurations() {
        for warning in &configuration.warnings {
            by_text.entry(warning).or_default().insert((host.name.as_str(), configuration.name.as_str()));
        }
    }
    by_text.into_iter().map(|(text, places)| Footnote { text, places }).collect()
}

/// Everything else to say, in sentences that put the user's names in backticks. Lists stop at `most` names.
pub(super) fn remarks(report: &Report, study: &Study, most: usize) -> Vec<String> {
    let [mut removed, mut added, mut skipped, mut disturbances] = <[BTreeSet<String>; 4]>::default();
    for (_, configuration) in study.configurations() {
        removed.extend(configuration.removed.iter().map(|id| format!("`{id}`")));
        added.extend(configuration.added.iter().map(|id| format!("`{id}`")));
        skipped.extend(configuration.skipped.iter().map(|row| format!("`{}` ({})", row.id, row.reason)));
        let blocks =
            configuration.series.iter().flat_map(|series| Side::BOTH.map(|side| series.blocks(side))).flatten();
        disturbances.extend(blocks.flat_map(|rounds| rounds.block.disturbances.iter().cloned()));
    }
    let list = |title: &str, names: BTreeSet<String>| {
        let rest = (names.len() > most).then(|| format!("and {} more", names.len() - most));
        let shown = Vec::from_iter(names.into_iter().take(most).chain(rest));
        (!shown.is_empty()).then(|| format!("{title}: {}.", shown.join(", ").trim_end_matches('.')))
    };
    let calibration = (report.mode == Mode::Calibration && !report.cases.is_empty()).then(|| {
        let wrong = [Outcome::Regression, Outcome::Suspect, Outcome::Different];
        let different = report.cases.iter().filter(|row| wrong.contains(&row.outcome)).count();
        format!("Identical builds were called different in {different} of {}.", count(report.cases.len(), "row"))
    });
    let lists = [
        list("Removed (in the baseline only, not gated)", removed),
        list("Added (in the current build only, not gated)", added),
        list(if study.criteria.is_some() { "Skipped" } else { "Skipped on both sides" }, skipped),
        list("Disturbances were noticed, and those blocks kept", disturbances),
    ];
    let qualification = Qualification::of(report, study).map(|it| it.remarks(most)).unwrap_or_default();
    calibration
        .into_iter()
        .chain(qualification)
        .chain(lists.into_iter().flatten())
        .chain(report.notes.iter().cloned())
        .collect()
}

/// A row's name, with its host and configuration unless it came from loose files.
pub(super) fn full_name(row: &Row, study: &Study) -> String {
    if study.loose { row.id().to_string() } else { format!("{}/{}/{}", row.host, row.configuration, row.id()) }
}
