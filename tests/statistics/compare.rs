//! `controller compare` on loose artifacts.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::{Ran, Site, artifact};
use crate::trials;

pub fn trials() -> Vec<Trial> {
    trials![
        the_exit_code_follows_the_verdict,
        under_four_files_a_side_is_inconclusive,
        unequal_work_is_refused,
        a_row_on_one_side_is_listed_and_not_gated,
        a_file_cannot_count_twice_or_be_overwritten,
        the_report_takes_the_format_asked_for,
    ]
}

/// An artifact with one row.
pub fn rounds(elapsed: Value) -> Value {
    json!({"schema_version": 1, "cases": [{"case": {"name": "row"}, "results": [{"name": "main", "round_elapsed_ns": elapsed}]}]})
}

/// Writes `baseline-N.json` and `current-N.json`, and compares them into `report.json`.
pub fn compare(site: &Site, baseline: Vec<Value>, current: Vec<Value>, options: &[&str]) -> Ran {
    let mut arguments = Vec::from(["compare", "--output", "report.json"].map(String::from));
    for (side, artifacts) in [("baseline", baseline), ("current", current)] {
        arguments.push(format!("--{side}"));
        for (index, artifact) in artifacts.iter().enumerate() {
            arguments.push(format!("{side}-{index}.json"));
            site.write(arguments.last().unwrap(), artifact.to_string());
        }
    }
    site.controller(&Vec::from_iter(arguments.iter().map(String::as_str).chain(options.iter().copied())))
}

fn four(ns: u64) -> Vec<Value> {
    vec![artifact(&[("row", ns)]); 4]
}

fn the_exit_code_follows_the_verdict() {
    let site = Site::new();
    compare(&site, four(100), four(105), &[]).expect(0).says("Pass").says("whether the runs alternated");
    compare(&site, four(100), four(130), &[]).expect(1).says("+30.0%");
    compare(&site, four(100), four(130), &["--budget", "35%"]).expect(0);
    compare(&site, four(100), four(130), &["--budget", "5"]).expect(2).says("percentage (5%)");
    let scattered = || Vec::from([90, 100, 120, 130].map(|ns| artifact(&[("row", ns)])));
    compare(&site, four(100), scattered(), &[]).expect(3);
    compare(&site, four(100), scattered(), &["--inconclusive=pass"]).expect(0);
    assert_eq!(site.json("report.json")["verdict"], "inconclusive");
}

fn under_four_files_a_side_is_inconclusive() {
    for ns in [50, 200] {
        compare(&Site::new(), four(100), four(ns)[..3].to_vec(), &[]).expect(3).says("at least 4 files a side");
    }
}

fn unequal_work_is_refused() {
    let changes = [
        ("/cases/0/results/0", "iterations", json!(7), "iterations 7 here and unknown"),
        ("/cases/0/results/0", "restarts", json!(0), "restarts 0 here and unknown"),
        ("/cases/0/results/0", "work", json!({"tokens": 9}), "work"),
        ("/cases/0", "input_sha256", json!("ab"), "input_sha256"),
        ("/cases/0/case", "size", json!(64), "case.size 64"),
        ("", "spec", json!({"scope": "api"}), "one spec"),
    ];
    for (parent, field, value, message) in changes {
        let mut current = four(100);
        current[2].pointer_mut(parent).unwrap()[field] = value;
        compare(&Site::new(), four(100), current, &[]).expect(2).says("current-2.json").says(message);
    }
    let mut current = four(100);
    current.iter_mut().for_each(|artifact| artifact["cases"][0]["results"][0]["iterations"] = json!(7));
    compare(&Site::new(), four(100), current, &[]).expect(2).says("iterations 7 on the current side and unknown");
}

fn a_row_on_one_side_is_listed_and_not_gated() {
    let site = Site::new();
    let with = |extra| vec![artifact(&[("row", 100), (extra, 100)]); 4];
    compare(&site, with("old"), with("new"), &[]).expect(0).says("Removed").says("`old`").says("Added").says("`new`");
    compare(&site, [with("old"), four(100)].concat(), four(100), &[]).expect(2).says("`old` is in only one of");
    compare(&site, four(100), vec![artifact(&[("other", 100)]); 4], &[]).expect(2).says("no benchmark in common");
}

fn a_file_cannot_count_twice_or_be_overwritten() {
    let site = Site::new();
    compare(&site, four(100), four(100), &["--baseline", "./baseline-0.json"]).expect(2).says("given twice");
    compare(&site, four(100), four(100), &["--current", "absent.json"]).expect(2).says("cannot read absent.json");
    let arguments =
        ["compare", "--baseline", "baseline-0.json", "--current", "current-0.json", "--output", "current-0.json"];
    site.controller(&arguments).expect(2).says("one of the inputs");
    assert_eq!(site.json("current-0.json"), four(100)[0]);
}

fn the_report_takes_the_format_asked_for() {
    let site = Site::new();
    compare(&site, four(100), four(100), &[]).expect(0);
    let files = ["compare", "--baseline", "baseline-0.json", "--current", "current-0.json"];
    let run = |options: &[&str]| site.controller(&[&files, options].concat()).expect(3).stdout;
    assert!(run(&["--format", "artifact", "--format", "csv"]).starts_with("host,configuration,"));
    assert!(run(&["--output", "page.HTML"]).contains("Inconclusive:"));
    assert!(site.read("page.HTML").starts_with("<!doctype html>"));
    assert_eq!(serde_json::from_str::<Value>(&run(&["--json-out", "-"])).unwrap()["exit_code"], 3);
}
