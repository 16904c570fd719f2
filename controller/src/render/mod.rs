//! Reports for people and for other programs. Each is a pure function of a report and its study.

mod bmf;
mod csv;
mod escape;
mod html;
mod junit;
mod markdown;
mod numbers;
mod qualification;
mod summary;
mod tables;
mod text;

use std::path::Path;

use quartet_campaign::report::Report;
use quartet_campaign::study::Study;

pub use escape::plain;
pub use numbers::quantity;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ReportFormat {
    /// A table for the terminal
    #[default]
    Text,
    /// A comment for a pull request
    Markdown,
    /// One page that works offline
    Html,
    /// Every figure, as in report.json
    Json,
    /// One line a row
    Csv,
    /// One line a sample
    SamplesCsv,
    /// One test case a row, for a CI server
    Junit,
    /// Bencher's metric format
    Bmf,
}

impl ReportFormat {
    /// The format that a file's extension asks for; JSON for any other.
    pub fn for_file(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("txt") => Self::Text,
            Some("md") => Self::Markdown,
            Some("html") => Self::Html,
            Some("csv") => Self::Csv,
            Some("xml") => Self::Junit,
            _ => Self::Json,
        }
    }
}

/// `report` must be `Report::of(study)`. Only text is ever coloured.
pub fn render(report: &Report, study: &Study, format: ReportFormat, colour: bool) -> String {
    match format {
        ReportFormat::Text => text::render(report, study, colour),
        ReportFormat::Markdown => markdown::render(report, study),
        ReportFormat::Html => html::render(report, study),
        ReportFormat::Json => json(report),
        ReportFormat::Csv if study.criteria.is_some() => csv::standings(report),
        ReportFormat::Csv => csv::rows(report),
        ReportFormat::SamplesCsv => csv::samples(study),
        ReportFormat::Junit => junit::render(report, study),
        ReportFormat::Bmf => json(&bmf::metrics(report, study)),
    }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("every key in a report is a string") + "\n"
}
