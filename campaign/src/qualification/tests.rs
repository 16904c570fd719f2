use serde_json::{Value, json};

use super::*;
use crate::plan::Plan;
use crate::report::{Outcome, Report, Verdict};
use crate::samples::{Measurement, Unit};
use crate::study::{Block, ConfigurationStudy, HostStudy, Series, Side, Study};

fn frozen(configuration: Value) -> Frozen {
    let plan = json!({"schema_version": 1, "mode": "qualification", "configurations": [configuration]});
    let mut frozen = Frozen::outline(&Plan::parse(&plan.to_string()).unwrap(), "/".as_ref(), 0).unwrap();
    frozen.hosts = ["a", "b", "c"].map(|name| (name.to_owned(), Default::default())).into();
    frozen
}

fn command() -> Frozen {
    frozen(json!({"name": "bench", "command": ["bench"]}))
}

fn criteria(plan: &Frozen, request: Value) -> Result<Criteria, PlanError> {
    serde_json::from_value::<Request>(request).unwrap().freeze(plan)
}

/// A row named `rate` is in operations a second.
fn host(name: &str, kernel: &str, rows: &[(&str, &[f64])]) -> HostStudy {
    let series = |&(case, samples): &(&str, &[f64])| {
        let unit = if case == "rate" { Unit::OperationsPerSecond } else { Unit::Nanoseconds };
        let (mut series, measurement) =
            (Series::new(RowId::only(case)), Measurement::new(RowId::only(case), unit, samples.into()));
        series.push(Side::Current, Block::default(), measurement).unwrap();
        series
    };
    let bench =
        ConfigurationStudy { name: "bench".into(), series: rows.iter().map(series).collect(), ..Default::default() };
    let fingerprint = json!({"id": format!("id-{kernel}"), "kernel": kernel});
    HostStudy { name: name.into(), fingerprint, configurations: vec![bench], ..HostStudy::default() }
}

fn study(criteria: Criteria, hosts: Vec<HostStudy>) -> Study {
    let plan = command();
    Study { criteria: Some(criteria), hosts: hosts.clone(), ..Study::new(plan.mode, plan.rule, hosts.len()) }
}

fn verdicts(report: &Report) -> Vec<Verdict> {
    report.hosts.iter().map(|host| host.verdict).collect()
}

fn gaps(report: &Report, host: usize) -> String {
    report.hosts[host].qualification.as_ref().unwrap().gaps.join("; ")
}

fn against(earlier: Vec<HostStudy>) -> Criteria {
    let reference = Reference::new(&command(), &command(), &study(Criteria::default(), earlier)).unwrap();
    Criteria { reference: Some(reference), ..Criteria::default() }
}

#[test]
fn a_row_misses_only_when_every_repeat_does() {
    let limits = json!({"limits": [{"row": "*", "at_most": 500}, {"row": "t*", "at_most": 100}]});
    let hosts = [("a", [99.0, 100.0]), ("b", [99.0, 101.0]), ("c", [101.0, 102.0])];
    let hosts = hosts.map(|(name, repeats)| host(name, "6", &[("time", &repeats)]));
    let report = Report::of(&study(criteria(&command(), limits).unwrap(), hosts.into()));
    assert_eq!(verdicts(&report), [Verdict::Pass, Verdict::Inconclusive, Verdict::Regression]);
    assert_eq!(report.verdict, Verdict::Regression);
}

#[test]
fn a_limit_holds_only_on_its_hosts() {
    let limits = criteria(&command(), json!({"limits": [{"row": "rate/main", "hosts": "b", "at_least": 10}]})).unwrap();
    let report = Report::of(&study(limits, ["a", "b"].map(|name| host(name, "6", &[("rate", &[9.0])])).into()));
    assert_eq!(verdicts(&report), [Verdict::Pass, Verdict::Regression]);
    assert!(!report.cases[0].qualification.as_ref().unwrap().is_gated());
}

#[test]
fn the_tolerance_is_around_the_middle_host_of_the_same_fingerprint() {
    let rows = |name, kernel, time: f64, rate: f64| host(name, kernel, &[("time", &[time]), ("rate", &[rate])]);
    let earlier = [("x", "6", 90.0), ("y", "6", 100.0), ("z", "6", 900.0), ("old", "5", 5000.0)];
    let reference = against(earlier.map(|(name, kernel, time)| rows(name, kernel, time, 110.0)).into());
    let now = [("6", 110.0, 100.5), ("6", 111.0, 500.0), ("6", 50.0, 99.0), ("5", 5400.0, 110.0), ("7", 1.0, 110.0)];
    let report = Report::of(&study(reference, now.map(|(kernel, time, rate)| rows("h", kernel, time, rate)).into()));
    use Verdict::*;
    assert_eq!(verdicts(&report), [Pass, Regression, Regression, Pass, Inconclusive]);
    assert_eq!(report.cases[0].ratio, Some(1.1));
    assert_eq!(gaps(&report, 4), r#"no host in the reference has its fingerprint (its kernel is "7", not "5")"#);
}

#[test]
fn what_cannot_be_judged_never_passes() {
    let both: &[(&str, &[f64])] = &[("p", &[1.0]), ("q", &[1.0])];
    let one = &both[..1];
    let mut other_input = host("a", "6", one);
    other_input.configurations[0].series[0].work.input_sha256 = Some("new".into());
    let limit = |row: &str| criteria(&command(), json!({"limits": [{"row": row, "at_most": 5}]})).unwrap();
    for (criteria, hosts, gap) in [
        (against(vec![host("x", "6", both)]), vec![host("a", "6", one)], "it lacks `q` of `bench`"),
        (against(vec![host("x", "6", one)]), vec![host("a", "6", both)], "the reference lacks `q`"),
        (against(vec![host("x", "6", one)]), vec![other_input], "`p` has work.input_sha256"),
        (Criteria::default(), vec![host("a", "6", one), host("b", "6", both)], "it lacks `q` of `bench`"),
        (limit("typo"), vec![host("a", "6", both)], "the limit on `typo` matches none"),
        (limit("q"), vec![host("a", "6", one), host("b", "7", both)], "the limit on `q` matches none"),
    ] {
        let report = Report::of(&study(criteria, hosts));
        assert_eq!((report.verdict, report.hosts[0].verdict), (Verdict::Inconclusive, Verdict::Inconclusive), "{gap}");
        assert!(gaps(&report, 0).starts_with(gap), "{}", gaps(&report, 0));
    }
}

#[test]
fn one_slow_host_stands_out_among_its_own_kind_and_is_not_gated() {
    let hosts = [("a", "6", 100.0), ("b", "6", 100.0), ("slow", "6", 150.0), ("alone", "5", 900.0), ("down", "6", 1.0)];
    let mut hosts = Vec::from(hosts.map(|(name, kernel, time)| host(name, kernel, &[("time", &[time])])));
    hosts[4].failure = Some("lost".into());
    let report = Report::of(&study(Criteria::default(), hosts));
    let standings = report.hosts.iter().filter_map(|host| host.qualification.as_ref());
    let found = Vec::from_iter(standings.map(|standing| (standing.peer_ratio, standing.stands_out)));
    assert_eq!(found, [(Some(1.0), false), (Some(1.0), false), (Some(1.5), true), (None, false), (None, false)]);
    assert_eq!((report.hosts[2].verdict, report.cases[4].outcome), (Verdict::Pass, Outcome::Incomplete));
}

#[test]
fn criteria_that_could_gate_nothing_are_refused() {
    let step = frozen(json!({"name": "step", "step": {"np": 8}}));
    let limit = |limit: Value| json!({"limits": [limit]});
    for (request, path) in [
        (json!({"tolerance": 0.2}), "tolerance"),
        (json!({"reference": "r", "tolerance": 10}), "tolerance"),
        (limit(json!({"row": "*"})), "limits[0].at_most"),
        (limit(json!({"row": "*", "at_most": 0})), "limits[0].at_most"),
        (limit(json!({"row": "*", "at_most": 1, "at_least": 2})), "limits[0].at_least"),
        (limit(json!({"row": "np9-*", "at_most": 1})), "limits[0].row"),
        (limit(json!({"row": "[", "at_most": 1})), "limits[0].row"),
        (limit(json!({"row": "*", "configuration": "stop", "at_most": 1})), "limits[0].configuration"),
        (limit(json!({"row": "*", "hosts": "rack=z", "at_most": 1})), "limits[0].hosts"),
    ] {
        assert_eq!(criteria(&step, request).unwrap_err().path, format!("qualification.{path}"));
    }
}

#[test]
fn a_reference_must_have_been_measured_in_the_same_way() {
    let step = |extra: Value, step: Value| frozen(json!({"name": "bench", "step": step, "thread_cap": extra}));
    let (earlier, study) =
        (step(json!(1), json!({"np": 8})), study(Criteria::default(), vec![host("x", "6", &[("p", &[1.0])])]));
    let refusal = |plan: Frozen| Reference::new(&plan, &earlier, &study).err().unwrap_or_default();
    assert_eq!(refusal(step(json!(1), json!({"np": 8, "dtype": 32}))), "");
    assert!(refusal(step(json!(2), json!({"np": 8}))).contains("placement.thread_cap 2 here and 1"));
    assert!(refusal(step(json!(1), json!({"np": 8, "repeats": 3}))).contains("spec.evidence_class"));
    assert!(refusal(step(json!(1), json!({}))).contains("lacks the row `np1-nh512-fp32/openblas`"));
}
