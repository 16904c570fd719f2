//! JUnit XML: a suite for each host, and a test case for each row.

use quartet_campaign::report::{HostReport, Outcome, Report, Row, Verdict};
use quartet_campaign::study::{Status, Study};

use super::escape::{markup, one_line};
use super::qualification;
use super::summary::{Headline, label};
use super::tables::figures;

/// Neither passed nor failed is `Error`, so that a CI server is never green on an open result.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Passed,
    Failure,
    Error,
    Skipped,
}

struct Case {
    class: String,
    name: String,
    ending: Ending,
    message: String,
}

pub(super) fn render(report: &Report, study: &Study) -> String {
    let mut rest = report.cases.as_slice();
    let mut suites = Vec::from_iter(report.hosts.iter().map(|host| {
        let rows = rest.iter().take_while(|row| row.host == host.name).count();
        (host.name.as_str(), cases(host, rest.split_off(..rows).unwrap_or_default()))
    }));
    let shown =
        suites.iter().flat_map(|suite| &suite.1).any(|case| [Ending::Failure, Ending::Error].contains(&case.ending));
    if !shown && (report.verdict != Verdict::Pass || report.status != Status::Complete) {
        let message = Headline::of(report, study).sentence;
        let case = Case { class: "campaign".into(), name: "verdict".into(), ending: Ending::Error, message };
        suites.push(("campaign", vec![case]));
    }
    let everything = Vec::from_iter(suites.iter().flat_map(|suite| &suite.1));
    let mut xml =
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {}>\n", totals("quartet", &everything));
    for (name, cases) in &suites {
        xml += &format!("  <testsuite {}>\n", totals(name, &Vec::from_iter(cases)));
        xml.extend(cases.iter().map(element));
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn cases(host: &HostReport, rows: &[Row]) -> Vec<Case> {
    let case = |configuration: &str, name: &dyn ToString, ending, message: &str| Case {
        class: format!("{}.{configuration}", host.name),
        name: name.to_string(),
        ending,
        message: message.to_owned(),
    };
    let mut cases =
        Vec::from_iter(host.failure.iter().map(|failure| case("host", &"finished", Ending::Error, failure)));
    let gaps = host.qualification.iter().flat_map(|standing| &standing.gaps);
    cases.extend(gaps.map(|gap| case("host", gap, Ending::Error, gap)));
    for row in rows {
        let ending = match row.outcome {
            Outcome::Pass | Outcome::Faster => Ending::Passed,
            Outcome::Regression => Ending::Failure,
            Outcome::Suspect | Outcome::Different | Outcome::Incomplete | Outcome::Inconclusive => Ending::Error,
        };
        let [change, interval, baseline, current] = figures(row);
        let message = match row.qualification {
            Some(_) => format!("{}: {}", qualification::describe(row), qualification::figure(row)),
            None => format!("{}: {change} ({}), from {baseline} to {current}", label(row.outcome), interval.trim()),
        };
        cases.push(case(&row.configuration, &row.id(), ending, &message));
    }
    for configuration in &host.configurations {
        let skipped = configuration.skipped.iter().map(|row| (&row.id, row.reason.as_str()));
        let added = configuration.added.iter().map(|id| (id, "added: in the current build only"));
        let removed = configuration.removed.iter().map(|id| (id, "removed: in the baseline only"));
        cases.extend(
            skipped.chain(added).chain(removed).map(|(id, why)| case(&configuration.name, id, Ending::Skipped, why)),
        );
    }
    cases
}

fn totals(name: &str, cases: &[&Case]) -> String {
    let [failures, errors, skipped] = [Ending::Failure, Ending::Error, Ending::Skipped]
        .map(|ending| cases.iter().filter(|case| case.ending == ending).count());
    let (name, tests) = (markup(&one_line(name)), cases.len());
    format!(r#"name="{name}" tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}""#)
}

fn element(case: &Case) -> String {
    let [class, name] = [&case.class, &case.name].map(|text| markup(&one_line(text)));
    let message = markup(&case.message);
    let summary = message.lines().next().unwrap_or_default();
    let body = match case.ending {
        Ending::Passed => format!("<system-out>{message}</system-out>"),
        Ending::Failure => format!(r#"<failure message="{summary}">{message}</failure>"#),
        Ending::Error => format!(r#"<error message="{summary}">{message}</error>"#),
        Ending::Skipped => format!(r#"<skipped message="{summary}"/>"#),
    };
    format!("    <testcase classname=\"{class}\" name=\"{name}\">{body}</testcase>\n")
}
