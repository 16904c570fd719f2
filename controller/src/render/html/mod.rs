//! One page that works offline. The verdict is in the markup; a script draws the rest from the data beside it.

use quartet_campaign::report::{PairInterval, Report, Row};
use quartet_campaign::statistics::Interval;
use quartet_campaign::study::{ConfigurationStudy, Series, Side, Study};
use serde::Serialize;
use serde_json::{Value, json};

use super::escape::{markup, one_line};
use super::numbers::{budget, change, interval};
use super::qualification::Qualification;
use super::summary::{self, Headline, Tone, label, tone, worst_first};
use super::tables::{Table, Tables, figures};
use super::text;

/// The page needs nothing from outside, and so may load nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// Samples are stored in these parts of the baseline's median, which is finer than a pixel and keeps the file small.
const PARTS: f64 = 10_000.0;

#[derive(Serialize)]
struct Page<'a> {
    limit: f64,
    budget: String,
    parts: f64,
    loose: bool,
    shows_configurations: bool,
    rows: Vec<PageRow>,
    /// A qualification's hosts and cells, which take the place of `rows`.
    qualification: Option<Value>,
    tables: Vec<Table>,
    failures: Vec<(String, String)>,
    advice: Vec<String>,
    remarks: Vec<String>,
    hosts: Vec<Value>,
    hashes: Vec<(&'a str, &'a str)>,
    limits: Vec<(&'a str, &'a str)>,
}

#[derive(Serialize)]
struct PageRow {
    host: String,
    configuration: String,
    name: String,
    verdict: &'static str,
    tone: Option<Tone>,
    ratio: Option<f64>,
    interval: Option<Interval>,
    figures: [String; 4],
    medians: [Option<f64>; 2],
    pairs: usize,
    work: Value,
    conditional: Vec<String>,
    blocks: Vec<PageBlock>,
}

/// The side, the pair, the slot, the disturbances and the samples.
#[derive(Serialize)]
struct PageBlock(u8, usize, usize, Vec<String>, Vec<i64>);

pub(super) fn render(report: &Report, study: &Study) -> String {
    let Headline { word, tone, sentence, setting } = Headline::of(report, study);
    // No `<` is left, so nothing in the data can end its element.
    let data = serde_json::to_string(&page(report, study)).expect("every key is a string").replace('<', "\\u003c");
    format!(
        include_str!("page.html"),
        policy = POLICY,
        style = include_str!("style.css"),
        word = word,
        tone = json!(tone),
        sentence = markup(&sentence),
        setting = markup(&setting),
        text = markup(&text::render(report, study, false)),
        data = data,
        script = concat!(
            include_str!("dom.js"),
            include_str!("charts.js"),
            include_str!("qualification.js"),
            include_str!("page.js")
        ),
    )
}

fn page<'a>(report: &'a Report, study: &'a Study) -> Page<'a> {
    let footnotes = summary::footnotes(study);
    let tables = Tables::new(report, study, &[], 200);
    let warnings = footnotes.iter().map(|note| {
        let places = note.places.iter().map(|(host, configuration)| format!("{host}/{configuration}"));
        if study.loose {
            note.text.to_owned()
        } else {
            format!("{} ({})", note.text, Vec::from_iter(places).join(", "))
        }
    });
    let labelled = |(label, value): (&'a String, &'a String)| (label.as_str(), value.as_str());
    let plan = report.plan_sha256.as_deref().map(|digest| ("plan", digest));
    let hosts = study.hosts.iter().filter(|_| !study.loose).map(|host| {
        let placements = Vec::from_iter(host.configurations.iter().map(|each| (one_line(&each.name), &each.placement)));
        json!({ "name": one_line(&host.name), "fingerprint": host.fingerprint, "placements": placements })
    });
    let qualification = Qualification::of(report, study).map(|qualification| qualification.page());
    Page {
        limit: report.rule.limit(),
        budget: budget(report.rule.budget),
        parts: PARTS,
        loose: study.loose,
        shows_configurations: tables.shows_configurations,
        rows: (rows(&report.cases, study, |each| &each.series, true))
            .chain(rows(&report.observations, study, |each| &each.observed, false))
            .take_while(|_| qualification.is_none())
            .collect(),
        qualification,
        tables: [tables.fleet(), tables.calibration()].into_iter().filter(|table| !table.lines.is_empty()).collect(),
        failures: summary::setbacks(report)
            .map(|(host, fate, why)| (format!("{} {fate}", one_line(host)), why))
            .collect(),
        advice: report.advice.iter().map(|advice| one_line(advice)).collect(),
        remarks: warnings.chain(summary::remarks(report, study, 200)).map(|remark| one_line(&remark)).collect(),
        hosts: hosts.collect(),
        hashes: plan.into_iter().chain(study.hashes.iter().map(labelled)).collect(),
        limits: study.limits.iter().map(labelled).collect(),
    }
}

fn rows<'a>(
    rows: &'a [Row],
    study: &'a Study,
    select: fn(&ConfigurationStudy) -> &Vec<Series>,
    gated: bool,
) -> impl Iterator<Item = PageRow> {
    let mut rows = Vec::from_iter(rows.iter().zip(study.configurations().flat_map(|(_, each)| select(each))));
    rows.sort_by(|a, b| worst_first(a.0, b.0));
    rows.into_iter().map(move |(row, series)| PageRow::of(row, series, gated))
}

impl PageRow {
    fn of(row: &Row, series: &Series, gated: bool) -> Self {
        let medians = [&row.baseline, &row.current].map(|side| side.as_ref().map(|side| side.median()));
        let scale = PARTS / medians[0].or(medians[1]).unwrap_or(1.0);
        let each_side = |side| series.blocks(side).iter().map(move |rounds| (side, rounds));
        let mut launched = Vec::from_iter(Side::BOTH.into_iter().flat_map(each_side));
        launched.sort_by_key(|(_, rounds)| (rounds.block.slot, rounds.arrival));
        let blocks = Vec::from_iter(launched.into_iter().map(|(side, rounds)| {
            let samples = rounds.samples.iter().map(|sample| (sample * scale).round().max(1.0) as i64).collect();
            let disturbances = rounds.block.disturbances.iter().map(|text| one_line(text)).collect();
            PageBlock(side as u8, rounds.block.pair, rounds.block.slot, disturbances, samples)
        }));
        let conditional =
            |pair: &PairInterval| format!("{} ({})", change(pair.ratio), interval(pair.conditional_ci95).trim());
        Self {
            host: one_line(&row.host),
            configuration: one_line(&row.configuration),
            name: one_line(&row.id().to_string()),
            verdict: if gated { label(row.outcome) } else { "not gated" },
            tone: gated.then(|| tone(row.outcome)),
            ratio: row.ratio,
            interval: row.ratio_ci95,
            figures: figures(row),
            medians,
            pairs: row.pairs,
            work: json!(row.work),
            conditional: row.conditional_pairs.iter().map(conditional).collect(),
            blocks,
        }
    }
}
