//! The rows, the timing contract and the two documents.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::Site;
use crate::{BRIEF, list, results, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_row_follows_the_timing_contract,
        the_pilot_stays_within_its_bounds,
        an_axis_that_is_left_out_is_the_formal_one,
        a_missed_deadline_fails_and_keeps_its_figures,
        bad_input_runs_nothing_and_names_its_flag,
        two_builds_are_compared_under_every_schedule,
    ]
}

fn a_row_follows_the_timing_contract() {
    let site = Site::new();
    let ran = site.step("--provider native --np 3 --nh 70 --dtype 64 --max-steps 500 --json-out -", &[]).expect(0);
    let envelope: Value = serde_json::from_str(&ran.stdout).unwrap();
    let paths = json!({"output": "matrix.json"});
    assert_eq!(envelope, json!({"status": "complete", "exit_code": 0, "paths": paths, "error": null}));

    let artifact = site.json("matrix.json");
    assert_eq!(artifact["spec"]["evidence_class"], "diagnostic");
    let (case, result) = (&artifact["cases"][0], &artifact["cases"][0]["results"][0]);
    assert_eq!(case["case"]["name"], "np3-nh70-fp64");
    // The same on every host and instruction set.
    assert_eq!(case["input_sha256"], "24abf20f734af2f934a05c8cf78574b1d5384b89ce07762cfe7135bcf92eb849");
    assert_eq!(case["sampling"], json!({"repetitions": result["measured_steps"], "rounds": 7, "warmups": 64}));
    assert_eq!((&result["actual_warmup_steps"], &result["correctness"]["passed"]), (&json!(64), &json!(true)));
    let steps = result["measured_steps"].as_f64().unwrap();
    let mut means = Vec::from_iter(list(&result["round_elapsed_ns"]).iter().map(|ns| ns.as_f64().unwrap() / steps));
    assert_eq!(result["statistics"]["repeat_means_ns"], json!(means));
    means.sort_by(f64::total_cmp);
    assert_eq!(result["statistics"]["median_ns"], means[3]);
}

fn the_pilot_stays_within_its_bounds() {
    let site = Site::new();
    let library = site.stand_in();
    let steps = |flags: &str, environment: &[(&str, &str)]| {
        site.step(&format!("--np 1 --nh 4 --dtype 32 --repeats 1 {flags}"), environment).expect(0);
        site.json("matrix.json")["cases"][0]["results"][0]["measured_steps"].clone()
    };
    assert_eq!(steps("--provider native --target-repeat-ms 600000", &[]), 1_000_000);
    assert_eq!(steps("--target-repeat-ms 1", &[("QUARTET_OPENBLAS", &library), ("STAND_IN_DELAY_MS", "1")]), 64);
}

fn an_axis_that_is_left_out_is_the_formal_one() {
    let site = Site::new();
    site.step(&format!("--provider native --np 2 --warmup-steps 5 {BRIEF}"), &[]).expect(0).says("np2-nh2048-fp64");
    let artifact = site.json("matrix.json");
    let names = Vec::from_iter(list(&artifact["cases"]).iter().map(|case| case["case"]["name"].as_str().unwrap()));
    assert_eq!(names, [512, 1024, 2048].map(|nh| [32, 64].map(|bits| format!("np2-nh{nh}-fp{bits}"))).concat());
    assert!(results(&artifact).all(|result| result["actual_warmup_steps"] == 5 && result["status"] == "measured"));
}

fn a_missed_deadline_fails_and_keeps_its_figures() {
    let site = Site::new();
    let flags = format!("--provider native --np 8 --nh 512 --dtype 64 --thread-cap 1 {BRIEF} --json-out envelope.json");
    site.step(&format!("{flags} --step-deadline-ns 100000000000"), &[]).expect(0);
    let tail = site.json("matrix.json")["cases"][0]["results"][0]["tail"].clone();
    assert_eq!((&tail["passed"], &tail["late_steps"]), (&json!(true), &json!(0)));
    assert!(tail["worst_ns"].as_f64().unwrap() >= tail["p99_ns"].as_f64().unwrap());

    site.step(&format!("{flags} --step-deadline-ns 1"), &[]).expect(4).says("raise --step-deadline-ns");
    let result = site.json("matrix.json")["cases"][0]["results"][0].clone();
    assert_eq!((&result["status"], &result["tail"]["passed"]), (&json!("failed"), &json!(false)));
    assert_eq!(site.json("envelope.json")["exit_code"], 4);
}

fn bad_input_runs_nothing_and_names_its_flag() {
    let site = Site::new();
    site.write("file", "");
    for (flags, message) in [
        ("--device gpu --provider native", "--provider: this needs the device `cpu`"),
        ("--evidence-class formal --repeats 7", "--repeats: formal evidence takes no measurement override"),
        ("--evidence-class formal --provider native", "--provider: formal evidence takes only `openblas`"),
        ("--np 100000 --nh 100000", "--np: np 100000 and nh 100000 pass the limit"),
        ("--cpu-set 0,0", "--cpu-set: 0 is listed twice"),
        ("--cpu-set 1000", "--cpu-set: CPU 1000 is absent or offline"),
        ("--thread-cap 0", "--thread-cap: it must be at least 1"),
        ("--numa-node 999", "--numa-node: "),
        ("--device-ids 0", "--device-ids: the CPU step uses no GPU"),
    ] {
        site.step(&format!("{flags} --json-out envelope.json"), &[]).expect(2).says(message);
        assert_eq!(site.json("envelope.json")["status"], "bad_input");
    }
    site.step("--json-out file/envelope.json", &[]).expect(2).says("cannot write file/envelope.json");
    site.step("--json-out matrix.json --device gpu", &[]).expect(2).says("it would overwrite --output");
    assert!(!site.path("matrix.json").exists());
}

fn two_builds_are_compared_under_every_schedule() {
    for schedule in ["balanced", "sequential", "paired"] {
        let site = Site::new();
        let step = json!({"provider": "native", "np": 2, "nh": 40, "dtype": 32, "max_steps": 100, "repeats": 3});
        let plan = json!({
            "schema_version": 1, "mode": "calibration", "schedule": schedule, "budget": 0.9, "window_pause_seconds": 0,
            "turns": (schedule == "paired").then(|| json!({"warmup_pairs": 1, "pairs": 5, "max_calls": 50})),
            "configurations": [{"name": "step", "step": step}],
        });
        let ran = site.submit(&plan, &[]);
        let report = site.json("out/report.json");
        assert_eq!(report["status"], "complete", "{ran:?}");
        assert_eq!(report["cases"][0]["case"]["name"], "np2-nh40-fp32");
    }
}
