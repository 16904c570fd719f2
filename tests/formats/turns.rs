//! The workers in `examples/turns`, under the `paired` schedule.

use std::process::Command;

use libtest_mimic::Trial;
use serde_json::json;

use crate::support::Site;
use crate::{project_file, trials};

pub fn trials() -> Vec<Trial> {
    let has_python = Command::new("python3").arg("--version").output().is_ok();
    trials![the_c_worker_takes_turns, the_rust_worker_takes_turns, the_python_worker_takes_turns if has_python]
}

fn the_c_worker_takes_turns() {
    takes_turns("worker.c", &["cc", "-O2", "-Wall", "-Wextra", "-Werror"], &["-o"]);
}

fn the_rust_worker_takes_turns() {
    takes_turns("worker.rs", &["rustc", "-O", "--edition=2024", "--deny=warnings"], &["-o"]);
}

fn the_python_worker_takes_turns() {
    takes_turns("worker.py", &["cp"], &[]);
}

/// Builds the worker as `BUILD... SOURCE OUTPUT_FLAG... PROGRAM`, and gives the current side ten times the work.
fn takes_turns(source: &str, build: &[&str], output_flag: &[&str]) {
    let site = Site::new();
    site.write("stage/.keep", "");
    let mut command = Command::new(build[0]);
    command.args(&build[1..]).arg(project_file("examples/turns").join(source)).args(output_flag);
    assert!(command.arg(site.path("stage/worker")).status().unwrap().success());
    let plan = json!({
        "schema_version": 1,
        "schedule": "paired",
        "turns": {"warmup_pairs": 2, "pairs": 10, "target_ms": 1},
        "stages": {"baseline": {"package_root": "stage"}, "current": {"package_root": "stage"}},
        "configurations": [{"name": "sum", "command": {"baseline": ["{stage}/worker", "1000"], "current": ["{stage}/worker", "10000"]}}],
    });
    site.submit(&plan, &[]).expect(1);
    let row = &site.json("out/report.json")["cases"][0];
    assert_eq!(row["current"]["rounds"], 10 * row["conditional_pairs"].as_array().unwrap().len());
}
