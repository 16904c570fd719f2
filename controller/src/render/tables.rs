//! A report's tables, before any layout. Names come last, so that a long one never moves a figure.

use quartet_campaign::report::{Report, Row, SideSummary};
use quartet_campaign::study::Study;
use serde::Serialize;

use super::numbers::{change, duration, interval, percent, quantity};
use super::qualification::Qualification;
use super::summary::{Footnote, Tone, label, tally, tone, worst_first};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Verdict,
    Figure,
    /// The user's text.
    Name,
}

#[derive(Serialize)]
pub(super) struct Table {
    pub title: Option<&'static str>,
    pub columns: Vec<(String, Kind)>,
    pub lines: Vec<Line>,
    /// Says what was left out, or how to read the columns.
    pub captions: Vec<String>,
}

#[derive(Default, Serialize)]
pub(super) struct Line {
    pub cells: Vec<String>,
    pub tone: Option<Tone>,
    /// The numbers of the footnotes that apply, from 1.
    pub marks: Vec<usize>,
}

/// Builds tables of at most `most` lines each.
pub(super) struct Tables<'a> {
    report: &'a Report,
    study: &'a Study,
    footnotes: &'a [Footnote<'a>],
    most: usize,
    pub shows_configurations: bool,
}

impl<'a> Tables<'a> {
    pub fn new(report: &'a Report, study: &'a Study, footnotes: &'a [Footnote<'a>], most: usize) -> Self {
        let any = |test: &dyn Fn(&Row) -> bool| report.cases.iter().any(test);
        // A command that is timed whole has one case, named after its configuration.
        let shows_configurations = any(&|row| row.configuration != report.cases[0].configuration)
            && any(&|row| row.case["name"] != row.configuration);
        Self { report, study, footnotes, most, shows_configurations }
    }

    /// Those that have any lines.
    pub fn all(&self) -> Vec<Table> {
        let tables = match Qualification::of(self.report, self.study) {
            // The formal matrix's 48 rows always fit.
            Some(qualification) => vec![qualification.rows(self.most.max(48)), qualification.hosts(self.most)],
            None => vec![self.gated(), self.observed(), self.fleet(), self.calibration()],
        };
        tables.into_iter().filter(|table| !table.lines.is_empty()).collect()
    }

    fn gated(&self) -> Table {
        let mut rows = Vec::from_iter(&self.report.cases);
        rows.sort_by(|a, b| worst_first(a, b));
        let hidden = rows.split_off(rows.len().min(self.most));
        let line = |row: &Row| {
            let blocks = [&row.baseline, &row.current].map(|side| side.as_ref().map_or(0, |side| side.artifact_blocks));
            let runs = if self.study.loose { format!("{}+{}", blocks[0], blocks[1]) } else { row.pairs.to_string() };
            let place = (row.host.as_str(), row.configuration.as_str());
            let notes = (1..).zip(self.footnotes).filter(|(_, footnote)| footnote.places.contains(&place));
            Line {
                cells: [vec![label(row.outcome).to_owned()], figures(row).into(), vec![runs], self.names(row)].concat(),
                tone: Some(tone(row.outcome)),
                marks: notes.map(|(number, _)| number).collect(),
            }
        };
        let runs = if self.study.loose { "files" } else { "pairs" };
        let more = (!hidden.is_empty()).then(|| {
            format!("… and {} more ({}). The html and csv reports list them all.", hidden.len(), tally(hidden))
        });
        Table {
            title: None,
            columns: titled(
                [vec![("verdict", Kind::Verdict)], self.columns(&[&FIGURES[..], &[runs]].concat())].concat(),
            ),
            lines: rows.into_iter().map(line).collect(),
            captions: Vec::from_iter(more),
        }
    }

    fn observed(&self) -> Table {
        let mut rows = Vec::from_iter(&self.report.observations);
        rows.sort_by(|a, b| a.id().candidate.cmp(&b.id().candidate).then(worst_first(a, b)));
        let cells = rows.into_iter().map(|row| [figures(row).into(), self.names(row)].concat());
        self.table("Also measured, not gated", self.columns(&FIGURES), cells)
    }

    pub fn fleet(&self) -> Table {
        let mut rows = Vec::from_iter(&self.report.fleet);
        rows.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
        let figures = ["change", "95% interval", "hosts"].map(|title| (title, Kind::Figure));
        let columns = [&figures[..], &[("configuration", Kind::Name), ("case", Kind::Name)]].concat();
        let cells = rows.into_iter().map(|row| {
            let (hosts, configuration) = (row.hosts.to_string(), row.configuration.clone());
            vec![change(row.ratio), interval(row.ratio_ci95), hosts, configuration, row.id.to_string()]
        });
        self.table("Across the fleet, each host counting once", columns, cells)
    }

    pub fn calibration(&self) -> Table {
        let mut rows =
            Vec::from_iter(self.report.cases.iter().filter_map(|row| Some((row, row.calibration.as_ref()?))));
        rows.sort_by(|a, b| worst_first(a.0, b.0));
        let cells = rows.into_iter().map(|(row, noise)| {
            let time = noise.expected_seconds.map(|seconds| format!(", {}", duration(seconds))).unwrap_or_default();
            let figures = vec![
                or_dash(noise.within_processes.map(percent)),
                percent(noise.between_processes),
                format!("{} of {}", noise.pairs_called_different, row.pairs),
                percent(noise.detectable_change),
                format!("{:.0} pairs{time}", noise.expected_pairs),
            ];
            [figures, self.names(row)].concat()
        });
        let columns = self.columns(&["within", "between", "stray pairs", "detects", "a comparison takes"]);
        let mut table = self.table("What each host can detect", columns, cells);
        table.captions.push(
            "Noise is within and between processes. A stray pair, taken alone, would have called these builds \
             different. A change of the size under \"detects\" is caught nine times in ten."
                .to_owned(),
        );
        table
    }

    fn table(
        &self,
        title: &'static str,
        columns: Vec<(&'static str, Kind)>,
        cells: impl ExactSizeIterator<Item = Vec<String>>,
    ) -> Table {
        let more = (cells.len() > self.most).then(|| format!("… and {} more.", cells.len() - self.most));
        let lines = cells.take(self.most).map(|cells| Line { cells, ..Line::default() }).collect();
        Table { title: Some(title), columns: titled(columns), lines, captions: Vec::from_iter(more) }
    }

    fn columns(&self, figures: &[&'static str]) -> Vec<(&'static str, Kind)> {
        let names = self.telling(["host", "configuration", "case"]).map(|title| (title, Kind::Name));
        figures.iter().map(|&title| (title, Kind::Figure)).chain(names).collect()
    }

    fn names(&self, row: &Row) -> Vec<String> {
        self.telling([row.host.clone(), row.configuration.clone(), row.id().to_string()]).collect()
    }

    /// Of a host, a configuration and a case, those that tell the reader something.
    fn telling<T>(&self, names: [T; 3]) -> impl Iterator<Item = T> {
        let shown = [self.report.hosts.len() > 1, self.shows_configurations, true];
        names.into_iter().zip(shown).filter_map(|(name, shown)| shown.then_some(name))
    }
}

pub(super) fn titled(columns: Vec<(&str, Kind)>) -> Vec<(String, Kind)> {
    columns.into_iter().map(|(title, kind)| (title.to_owned(), kind)).collect()
}

const FIGURES: [&str; 4] = ["change", "95% interval", "baseline", "current"];

/// A row's change, interval, baseline median and current median.
pub(super) fn figures(row: &Row) -> [String; 4] {
    let median = |side: &Option<SideSummary>| side.as_ref().map(|side| quantity(side.median(), row.unit));
    [row.ratio.map(change), row.ratio_ci95.map(interval), median(&row.baseline), median(&row.current)].map(or_dash)
}

fn or_dash(figure: Option<String>) -> String {
    figure.unwrap_or_else(|| "-".to_owned())
}
