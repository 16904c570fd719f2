//! Reports that other programs read.

use libtest_mimic::Trial;
use pulldown_cmark::{Event, Options, Parser, Tag};
use quartet_campaign::study::{Status, Study};
use quartet_controller::render::ReportFormat;
use serde_json::{Value, json};

use crate::scenes::{AWKWARD_SHOWN, awkward, fleet, mixed, rendered};
use crate::support::{Site, assert_contains, fixed_plan};
use crate::trials;

pub fn trials() -> Vec<Trial> {
    trials![
        markdown_keeps_names_as_code,
        markdown_fits_a_forges_comment,
        csv_has_every_row_and_sample,
        csv_holds_no_formula,
        junit_counts_each_outcome,
        junit_is_never_green_without_a_pass,
        bmf_gives_the_current_median,
        every_format_renders_from_evidence,
    ]
}

fn markdown_keeps_names_as_code() {
    let text = rendered(&awkward(), ReportFormat::Markdown);
    let events = Vec::from_iter(Parser::new_ext(&text, Options::ENABLE_TABLES));
    assert!(events.contains(&Event::Code(AWKWARD_SHOWN.into())), "{text}");
    let mut in_log = false;
    for event in events {
        match event {
            Event::Start(tag) => in_log = matches!(tag, Tag::CodeBlock(_)),
            Event::Text(prose) => assert!(in_log || !prose.contains(['@', '<', '*']), "{prose}"),
            Event::Html(markup) | Event::InlineHtml(markup) => {
                assert!(
                    ["<details><summary>", "</details>", "<sup>", "</sup>"].iter().any(|ours| markup.starts_with(ours)),
                    "{markup}"
                );
            }
            _ => {}
        }
    }
}

fn markdown_fits_a_forges_comment() {
    let text = rendered(&fleet(4, 250, 1), ReportFormat::Markdown);
    assert!(
        text.len() < 65_536 && text.starts_with("### ❌ Regression: worse by more than 5% in 1 of 1000 rows."),
        "{text}"
    );
}

fn records(study: &Study, format: ReportFormat) -> Vec<std::collections::HashMap<String, String>> {
    csv::Reader::from_reader(rendered(study, format).as_bytes()).deserialize().map(Result::unwrap).collect()
}

fn csv_has_every_row_and_sample() {
    let rows = records(&mixed(), ReportFormat::Csv);
    let outcomes = Vec::from_iter(rows.iter().map(|row| (row["case"].as_str(), row["outcome"].as_str())));
    assert_eq!(outcomes, [("検索", "faster"), ("parse", "pass"), ("sort", "regression"), ("hash", "inconclusive")]);
    assert!((rows[2]["ratio"].parse::<f64>().unwrap() - 1.3).abs() < 1e-12);
    let samples = records(&mixed(), ReportFormat::SamplesCsv);
    assert_eq!(samples.len(), 2 * (8 + 8 + 8 + 64) + 1);
    assert_eq!(samples.iter().filter(|sample| sample["disturbed"] == "true").count(), 2);
    assert_eq!((samples[8]["side"].as_str(), samples[8]["value"].as_str()), ("current", "808.0"));
}

fn csv_holds_no_formula() {
    for format in [ReportFormat::Csv, ReportFormat::SamplesCsv] {
        assert_eq!(records(&awkward(), format)[0]["case"], format!("'{AWKWARD_SHOWN}"));
    }
}

/// The root's tests, failures, errors and skips, after checking them against its elements.
fn junit_totals(study: &Study) -> [usize; 4] {
    let xml = rendered(study, ReportFormat::Junit);
    let document = roxmltree::Document::parse(&xml).unwrap();
    [("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")].map(|(total, tag)| {
        let count = document.descendants().filter(|node| node.has_tag_name(tag)).count();
        assert_eq!(document.root_element().attribute(total), Some(count.to_string().as_str()));
        count
    })
}

fn junit_counts_each_outcome() {
    assert_eq!(junit_totals(&mixed()), [6, 1, 1, 2]);
    let xml = rendered(&awkward(), ReportFormat::Junit);
    assert!(
        roxmltree::Document::parse(&xml)
            .unwrap()
            .descendants()
            .any(|node| node.attribute("name") == Some(AWKWARD_SHOWN))
    );
}

fn junit_is_never_green_without_a_pass() {
    assert_eq!(junit_totals(&fleet(1, 2, 1)), [2, 0, 0, 0]);
    assert_eq!(junit_totals(&Study { status: Status::Cancelled, ..fleet(1, 2, 1) }), [3, 0, 1, 0]);
    assert_eq!(junit_totals(&fleet(1, 0, 1)), [1, 0, 1, 0]);
}

fn bmf_gives_the_current_median() {
    let metrics: Value = serde_json::from_str(&rendered(&mixed(), ReportFormat::Bmf)).unwrap();
    let (low, high) = (1000.0 * (1.3 / 1.01), 1000.0 * (1.3 * 1.01));
    let expected = json!({"latency": {"value": f64::midpoint(low, high), "lower_value": low, "upper_value": high}});
    assert_eq!(metrics["host-0/suite/sort"], expected);
}

fn every_format_renders_from_evidence() {
    let site = Site::new();
    site.fixed_stages(1000, 1300, "");
    site.submit(&fixed_plan(), &[]).expect(1);
    let report = |format| site.controller(&["report", "out", "--format", format]).expect(0).stdout;
    assert_eq!([report("json"), report("html")], ["out/report.json", "out/report.html"].map(|file| site.read(file)));
    for format in ["text", "markdown", "junit", "html"] {
        assert_contains(report(format), "1.300 µs");
    }
    for format in ["csv", "samples-csv", "bmf"] {
        assert_contains(report(format), "1300.0");
    }
}
