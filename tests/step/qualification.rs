//! `controller qualify`, and plans in that mode, on fleets of real agents.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::{AGENT, Ran, Service, Site, artifact, assert_contains};
use crate::{list, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        without_limits_the_report_says_that_speed_was_not_gated,
        the_slowed_host_of_a_fleet_is_found,
        a_reference_gates_any_workload_and_is_carried_along,
        a_reference_that_cannot_serve_is_refused,
        a_host_that_fails_a_check_is_shown_beside_the_others,
        formal_evidence_takes_no_override,
    ]
}

const SMALL: &str = "--evidence-class diagnostic --np 1 --nh 8 --max-steps 1 --warmup-steps 0 --repeats 5";

impl Site {
    fn qualify(&self, flags: &str) -> Ran {
        self.controller(&Vec::from_iter(["qualify"].into_iter().chain(flags.split_whitespace())))
    }

    /// Hosts `a`, `b` and `c`, of which `b` also has the variable `odd`.
    fn rack(&self, odd: (&str, &str)) -> [Service; 3] {
        let library = self.stand_in();
        let services = ["a", "b", "c"].map(|name| {
            let mut agent = self.command(AGENT);
            agent.env("QUARTET_OPENBLAS", &library).envs((name == "b").then_some(odd));
            self.serve_with(name, agent, "127.0.0.1:0", &[])
        });
        self.fleet(&services);
        services
    }

    /// Qualifies a script that reports `ns`.
    fn qualify_script(&self, ns: u64, qualification: Value, folder: &str) -> Ran {
        self.script("build/bench", &format!("echo '{}' > \"$1\"", artifact(&[("=<b>parse", ns), ("print", 50)])));
        let plan = json!({
            "schema_version": 1, "mode": "qualification", "qualification": qualification,
            "stages": {"current": {"package_root": "build"}},
            "configurations": [{"name": "bench", "command": ["{stage}/bench", "{output}"], "format": "artifact"}],
        });
        self.write("plan.json", format!("{plan:#}"));
        self.controller(&["submit", "plan.json", "--output-dir", folder])
    }
}

fn verdicts(report: &Value) -> Vec<&str> {
    list(&report["hosts"]).iter().map(|host| host["verdict"].as_str().unwrap()).collect()
}

const PASS: &str = "supported_no_material_regression";

fn without_limits_the_report_says_that_speed_was_not_gated() {
    let site = Site::new();
    let ran =
        site.qualify(&format!("--device cpu --provider native {SMALL} --thread-cap 1 --output-dir out")).expect(0);
    ran.says("Qualified: the checks passed on 1 host, and speed was not gated.")
        .says("diagnostic evidence")
        .says("not the whole formal matrix");
    assert_eq!(site.journal("out", "local", "launch").len(), 1);
    assert_eq!(list(&site.json("out/report.json")["cases"]).len(), 2);
    site.controller(&["submit", "out/source.json", "--output-dir", "again"]).expect(0);
}

fn the_slowed_host_of_a_fleet_is_found() {
    let site = Site::new();
    let _rack = site.rack(("STAND_IN_DELAY_MS", "30"));
    let flags =
        format!("--fleet fleet.toml {SMALL} --dtype 64 --inherit-env QUARTET_OPENBLAS --inherit-env STAND_IN_DELAY_MS");
    // The delay is tens of thousands of steps long, so no noise can hide it. Noise may leave another host unsettled.
    let ran = site.qualify(&format!("{flags} --limit np1-*=29000000 --output-dir out")).expect(1);
    ran.says("Not qualified: 1 of 3 hosts missed a limit.").says("`b` stands out");
    let report = site.json("out/report.json");
    assert_eq!(verdicts(&report).iter().position(|verdict| *verdict == "regression"), Some(1));
    assert_eq!(report["cases"][1]["qualification"]["missed_repeats"], 5);
    let text = site.controller(&["report", "out"]).expect(0).stdout;
    let first_host = text.lines().skip_while(|line| !line.ends_with("  host")).nth(1).unwrap();
    assert!(first_host.starts_with("not qualified") && first_host.ends_with(" b"), "{text}");
}

fn a_reference_gates_any_workload_and_is_carried_along() {
    let site = Site::new();
    site.qualify_script(1000, json!({}), "good").expect(0);
    site.qualify_script(1100, json!({"reference": "good"}), "level").expect(0).says("every row is within its limit");
    site.qualify_script(1101, json!({"reference": "good", "tolerance": 0.2}), "lenient").expect(0);
    site.qualify_script(1101, json!({"reference": "good"}), "slow").expect(1).says("within 10% of plan");
    site.qualify_script(1, json!({"limits": [{"row": "pr?nt", "at_most": 60}]}), "part")
        .expect(0)
        .says("not gated in 1 of 2");
    site.qualify_script(1, json!({"limits": [{"row": "typo", "at_most": 60}]}), "typo").expect(3).says("matches none");

    // On another machine: no reference, no stage, and another path.
    let elsewhere = Site::new();
    std::fs::rename(site.path("slow"), elsewhere.path("copy")).unwrap();
    drop(site);
    elsewhere.controller(&["verify", "copy"]).expect(0).says("regression");
    for (format, text) in [
        ("markdown", "| **missed** | ≤ 1.100 µs | ▲ 1.101 µs | `bench` | `=<b>parse` |"),
        ("csv", "local,bench,'=<b>parse,main,regression,regression,nanoseconds,1101.0,1100.0,,1000.0,3,3,\n"),
        ("junit", "<failure message=\"missed (3 of 3 repeats outside ≤ 1.100 µs), +10.1% from the reference"),
        ("html", "\"name\":\"=\\u003cb>parse\""),
        ("bmf", "\"value\": 1101.0"),
    ] {
        assert_contains(elsewhere.controller(&["report", "copy", "--format", format]).expect(0).stdout, text);
    }
}

fn a_reference_that_cannot_serve_is_refused() {
    let site = Site::new();
    let refused = |reference: &str| site.qualify_script(1, json!({"reference": reference}), "out").expect(2);
    refused("absent").says("plan.json:").says("qualification.reference: absent: it has no manifest.json");
    site.qualify_script(9, json!({"limits": [{"row": "*", "at_most": 1}]}), "bad").expect(1);
    refused("bad").says("no host qualified in it");
    site.qualify_script(9, json!({}), "good").expect(0);
    site.qualify("--reference good").expect(2).says("it has no configuration `step`");
    site.write("good/hosts/local/journal.jsonl", site.read("good/hosts/local/journal.jsonl") + "\n");
    refused("good").says("does not match its digest");
    assert!(!site.path("out").exists());
}

fn a_host_that_fails_a_check_is_shown_beside_the_others() {
    let site = Site::new();
    let _rack = site.rack(("STAND_IN", "wrong"));
    let flags =
        format!("--fleet fleet.toml {SMALL} --inherit-env QUARTET_OPENBLAS --inherit-env STAND_IN --output-dir out");
    site.qualify(&flags).expect(4).says("b failed:").says("the output is wrong");
    assert_eq!(verdicts(&site.json("out/report.json")), [PASS, "inconclusive", PASS]);
}

fn formal_evidence_takes_no_override() {
    let site = Site::new();
    for flag in ["--min-steps 64", "--max-steps 9", "--target-repeat-ms 9", "--repeats 7", "--warmup-steps 64"] {
        site.qualify(flag).expect(2).says("formal evidence takes no measurement override");
    }
    site.qualify("--device gpu --device-ids 0,0").expect(2).says("0 is listed twice");
    site.qualify("--limit np3-*=5").expect(2).says("matches no row; they are named like `np1-nh512-fp32`");

    site.qualify("--matrix-profile formal --evidence-class formal --plan-only --output-dir out").expect(0);
    let plan = site.json("out/plan.json");
    assert_eq!(list(&plan["configurations"][0]["parts"][0]["expected"]["rows"]).len(), 48);
    assert_eq!((list(&plan["slots"]).len(), &plan["criteria"]["evidence_class"]), (1, &json!("formal")));
}
