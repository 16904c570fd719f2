//! Each format through `controller submit` and `controller compare`, with a slowdown planted.

use std::process::Command;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::reading::{jmh, nvbench};
use crate::support::{Site, fixed_plan};
use crate::{project_file, trials};

pub fn trials() -> Vec<Trial> {
    let installed = std::env::var_os("QUARTET_TEST_HARNESSES").is_some();
    trials![
        real_google_benchmark if installed,
        real_criterion if installed,
        real_go if installed,
        real_pytest_benchmark if installed,
        real_pyperf if installed,
        jmh_results_at_half_the_rate_regress,
        nvbench_results_at_twice_the_time_regress,
        recorded_results_compare_as_loose_files,
    ]
}

fn plan(format: &str, command: &[&str]) -> Value {
    let mut plan = fixed_plan();
    plan["schedule"] = json!("sequential");
    plan["configurations"] = json!([{"name": "sums", "format": format, "command": command}]);
    plan
}

/// Each row's name and outcome.
fn outcomes(report: &Value) -> Vec<String> {
    let describe =
        |row: &Value| format!("{} {}", row["case"]["name"].as_str().unwrap(), row["outcome"].as_str().unwrap());
    report["cases"].as_array().unwrap().iter().map(describe).collect()
}

/// The current build does five times the work.
fn real(format: &str, command: &[&str], rows: &[&str]) -> Site {
    let site = Site::new();
    for (stage, work) in [("old", "20000"), ("new", "100000")] {
        let mut build = Command::new(project_file("tests/formats/harnesses/build.sh"));
        build.args([format, work, &site.at(stage)]).env("CARGO_TARGET_TMPDIR", env!("CARGO_TARGET_TMPDIR"));
        assert!(build.status().unwrap().success());
    }
    site.submit(&plan(format, command), &[]).expect(1);
    site.controller(&["verify", "out"]).expect(0);
    let mut found = outcomes(&site.json("out/report.json"));
    // Go ends each name with the number of CPUs, unless there is only one.
    let cpus = format!("-{} ", std::thread::available_parallelism().unwrap());
    found.iter_mut().for_each(|row| *row = row.replace(&cpus, " "));
    assert_eq!(found, Vec::from_iter(rows.iter().map(|row| format!("{row} regression"))));
    site
}

fn python() -> String {
    std::env::var("QUARTET_TEST_HARNESSES").unwrap() + "/bin/python"
}

fn real_google_benchmark() {
    let site = real("google-benchmark", &["{stage}/bench"], &["Sum/1", "Sum/4"]);
    site.write("empty.json", plan("google-benchmark", &["{stage}/bench", "--benchmark_filter=none"]).to_string());
    site.controller(&["submit", "empty.json"]).expect(4).says("--benchmark_filter");
}

fn real_criterion() {
    let long = "sum/a name that is longer than the sixty-four characters that a folder may have";
    real("criterion", &["{stage}/bench"], &[long, "sum/short"]);
}

fn real_go() {
    let site = real("go", &["{stage}/bench"], &["BenchmarkChatty", "BenchmarkSum/size-1024"]);
    site.controller(&["report", "out"]).expect(0).says("Skipped on both sides: `BenchmarkOnGPU`");
}

fn real_pytest_benchmark() {
    let rows = ["test_sums.py::test_sum[1]", "test_sums.py::test_sum[4]"];
    real("pytest-benchmark", &[&python(), "-m", "pytest", "{stage}/test_sums.py"], &rows);
}

fn real_pyperf() {
    real("pyperf", &[&python(), "{stage}/pyperf_sums.py"], &["sum", "max"]);
}

/// A stand-in that copies its stage's results to the path after `flag`.
fn stand_in(site: &Site, flag: &str) {
    for stage in ["old", "new"] {
        let copy = "cp -r \"$(dirname \"$0\")\"/result.json* \"$(dirname \"$2\")\"";
        site.script(&format!("{stage}/bench"), &format!("until [ \"$1\" = {flag} ]; do shift; done\n{copy}"));
    }
}

fn jmh_results_at_half_the_rate_regress() {
    let site = Site::new();
    stand_in(&site, "-rff");
    site.write("old/result.json", jmh(json!(8.0)).to_string());
    site.write("new/result.json", jmh(json!(4.0)).to_string());
    site.submit(&plan("jmh", &["{stage}/bench"]), &[]).expect(1).says("8.000 kop/s").says("+100.0%");
    let outcomes = outcomes(&site.json("out/report.json"));
    assert_eq!(
        outcomes,
        ["regression", "pass", "pass"].map(|outcome| format!("org.example.Sums.sum/size=10 {outcome}"))
    );
}

fn nvbench_results_at_twice_the_time_regress() {
    let site = Site::new();
    stand_in(&site, "--jsonbin");
    for (stage, seconds) in [("old", 1e-5), ("new", 2e-5)] {
        nvbench(seconds).iter().for_each(|(name, bytes)| site.write(&format!("{stage}/{name}"), bytes));
    }
    site.submit(&plan("nvbench", &["{stage}/bench"]), &[]).expect(1).says("copy Device=0 Size=2^20").says("too large");
    let loose = ["compare", "--format", "nvbench", "--baseline", "old/result.json", "--current", "new/result.json"];
    site.controller(&loose).expect(3).says("+100.0%");
}

fn recorded_results_compare_as_loose_files() {
    for (format, name, row) in [
        ("google-benchmark", "google-benchmark.json", "Sum/4"),
        ("criterion", "criterion", "sum/short"),
        ("go", "go.txt", "BenchmarkChatty-2"),
        ("pytest-benchmark", "pytest-benchmark.json", "test_sum[4]"),
        ("pyperf", "pyperf.json", "max"),
    ] {
        let path = project_file("tests/formats/recorded").join(name).display().to_string();
        let arguments = ["compare", "--format", format, "--baseline", &path, "--current", &path];
        Site::new().controller(&arguments).expect(3).says(row).says("+0.0%");
    }
}
