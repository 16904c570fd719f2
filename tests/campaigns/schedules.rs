//! What is launched, in what order, and the verdict that comes of it.

use serde_json::{Value, json};

use crate::support::{Site, artifact, fixed_plan};

/// Stages whose workers note their side in `order`, followed by `!` in a preflight.
fn noting_stages(site: &Site, old_ns: u64, new_ns: u64) {
    site.fixed_stages(
        old_ns,
        new_ns,
        &format!("printf %s \"$2$SIDE${{QUARTET_PREFLIGHT:+!}}\" >> {}", site.at("order")),
    );
}

/// The frozen order of a schedule's first `pairs` pairs, each `times` over.
fn frozen_order(plan: &Value, pairs: usize, times: usize) -> String {
    let slots = plan["slots"].as_array().unwrap().iter().filter(|slot| !slot["pair"].is_null()).take(pairs);
    slots.map(|slot| if slot["order"][0] == "baseline" { "AB" } else { "BA" }.repeat(times)).collect()
}

#[test]
fn balanced_runs_abba_baab_twice_and_reverses_the_configurations() {
    let site = Site::new();
    noting_stages(&site, 1000, 1000);
    let mut plan = fixed_plan();
    let configuration =
        |name| json!({"name": name, "command": ["{stage}/bench", "{output}", name], "format": "artifact"});
    plan["configurations"] = json!([configuration("x"), configuration("y")]);
    site.submit(&plan, &[]).expect(0).says("Pass");
    let window = |name: &str| String::from_iter("ABBABAAB".chars().map(|side| format!("{name}{side}")));
    assert_eq!(
        site.read("order"),
        ["xA!xB!yA!yB!".into(), window("x"), window("y"), window("y"), window("x")].concat()
    );
    let report = site.json("out/report.json");
    assert_eq!(report["verdict"], "supported_no_material_regression");
    assert_eq!((&report["cases"][1]["host"], &report["cases"][1]["configuration"]), (&json!("local"), &json!("y")));
    assert_eq!(report["cases"][0]["baseline"]["artifact_blocks"], 8);
}

#[test]
fn a_planted_slowdown_of_30_percent_exits_1() {
    let site = Site::new();
    site.fixed_stages(1000, 1300, "");
    let ran = site.submit(&fixed_plan(), &["--json-out", "-"]).expect(1);
    let envelope: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!((&envelope["exit_code"], &envelope["verdict"]), (&json!(1), &json!("regression")));
    assert_eq!(site.json(envelope["paths"]["report"].as_str().unwrap())["cases"][0]["ratio"], 1.3);
}

#[test]
fn the_budget_is_the_plans() {
    let site = Site::new();
    site.fixed_stages(1000, 1300, "");
    let mut plan = fixed_plan();
    plan["budget"] = json!(0.5);
    site.submit(&plan, &[]).expect(0);
}

#[test]
fn the_windows_are_a_pause_apart() {
    let site = Site::new();
    site.fixed_stages(1000, 1000, "");
    let mut plan = fixed_plan();
    plan["window_pause_seconds"] = json!(0.5);
    site.submit(&plan, &[]).expect(0);
    let slots = site.journal("out", "local", "slot");
    let time = |slot: usize, edge: &str| slots[slot][edge]["monotonic_ns"].as_u64().unwrap();
    assert!(time(9, "before") - time(8, "after") >= 500_000_000);
}

#[test]
fn sequential_follows_its_coins_and_stops_at_the_first_clear_look() {
    let site = Site::new();
    noting_stages(&site, 1000, 1300);
    let mut plan = fixed_plan();
    (plan["schedule"], plan["seed"]) = (json!("sequential"), json!(7));
    site.submit(&plan, &[]).expect(1);
    let frozen = site.json("out/plan.json");
    // A seed must give these coins in every version.
    assert_eq!(frozen_order(&frozen, 8, 1), "ABABABABABBAABBA");
    assert_eq!(site.read("order"), format!("A!B!{}", frozen_order(&frozen, 8, 1)));
    assert_eq!(frozen["slots"].as_array().unwrap().len(), 65);
    site.controller(&["verify", "out"]).expect(0);
}

#[test]
fn an_unclear_row_runs_to_the_cap_while_a_clear_one_stops() {
    let site = Site::new();
    let flip = format!(
        "if [ \"$2$SIDE\" = noisyB ]; then\n  if [ -e {0} ]; then rm {0}; echo '{1}'; else touch {0}; echo '{2}'; fi > $1\n  exit\nfi",
        site.at("flag"),
        artifact(&[("work", 700)]),
        artifact(&[("work", 1570)])
    );
    site.fixed_stages(1000, 1000, &flip);
    let mut plan = fixed_plan();
    let configuration =
        |name| json!({"name": name, "command": ["{stage}/bench", "{output}", name], "format": "artifact"});
    (plan["schedule"], plan["configurations"]) =
        (json!("sequential"), json!([configuration("noisy"), configuration("calm")]));
    site.submit(&plan, &[]).expect(3);
    assert_eq!(site.journal("out", "local", "slot").len(), 2 + 64 + 8);
    site.controller(&["attach", "out", "--inconclusive=pass"]).expect(0);
    assert_eq!(site.json("out/report.json")["verdict"], "inconclusive");
}

#[test]
fn a_wall_pair_alternates_its_launches_and_prepares_each() {
    let site = Site::new();
    noting_stages(&site, 1, 1);
    let mut plan = fixed_plan();
    plan["schedule"] = json!("sequential");
    plan["configurations"] = json!([{
        "name": "wall", "command": ["{stage}/bench", "prepared/result"], "sampling": {"warmups": 1, "rounds": 2},
        "prepare": ["sh", "-c", format!("mkdir prepared && printf . >> {}", site.at("order"))],
    }]);
    let ran = site.submit(&plan, &[]);
    assert!(matches!(ran.code, Some(0 | 1 | 3)), "{ran:?}");
    let launches =
        String::from_iter(frozen_order(&site.json("out/plan.json"), 8, 3).chars().flat_map(|side| ['.', side]));
    assert!(site.read("order").starts_with(&format!(".A!.B!{launches}")), "{}", site.read("order"));
    let row = &site.json("out/report.json")["cases"][0]["baseline"];
    assert_eq!(row["rounds"].as_u64().unwrap(), 2 * row["artifact_blocks"].as_u64().unwrap());
}

#[test]
fn paired_takes_its_samples_from_the_turns() {
    let site = Site::new();
    for (stage, ns) in [("old", 1000), ("new", 1100)] {
        let turns = format!("while read calls; do echo $((calls * {ns})); done < $QUARTET_REQUESTS");
        site.script(&format!("{stage}/bench"), &format!("exec > $QUARTET_REPLIES\necho ready\n{turns}"));
    }
    let mut plan = fixed_plan();
    (plan["schedule"], plan["configurations"]) =
        (json!("paired"), json!([{"name": "turns", "command": ["{stage}/bench"]}]));
    site.submit(&plan, &[]).expect(1);
    let row = &site.json("out/report.json")["cases"][0];
    assert_eq!(
        (&row["baseline"]["median_ns_per_call"], &row["current"]["median_ns_per_call"]),
        (&json!(1000.0), &json!(1100.0))
    );
    assert_eq!(row["current"]["rounds"], 8 * 50);
}

#[test]
fn paired_says_so_when_a_worker_or_a_format_cannot_take_turns() {
    let site = Site::new();
    site.fixed_stages(1000, 1000, "");
    let mut plan = fixed_plan();
    plan["schedule"] = json!("paired");
    plan["configurations"][0]["format"] = json!("wall");
    site.submit(&plan, &[]).expect(2).says("cannot take turns");
    plan["configurations"][0]["format"] = json!("artifact");
    site.submit(&plan, &[]).expect(4).says("did not take turns");
}

#[test]
fn a_calibration_runs_two_real_copies_at_paths_of_one_length() {
    let site = Site::new();
    site.fixed_stages(1000, 1000, &format!("echo $0 $(stat -c %i $0) >> {}", site.at("copies")));
    let mut plan = fixed_plan();
    plan["mode"] = json!("calibration");
    site.submit(&plan, &[]).expect(2).says("they differ in \"bench\"");
    plan["stages"]["current"]["package_root"] = json!("old");
    site.submit(&plan, &[]).expect(0);
    let copies = site.read("copies");
    let copies = Vec::from_iter(copies.lines().take(2).map(|line| line.split_once(' ').unwrap()));
    assert!(
        copies[0].0 != copies[1].0 && copies[0].1 != copies[1].1 && copies[0].0.len() == copies[1].0.len(),
        "{copies:?}"
    );
}

#[test]
fn a_comparison_of_identical_payloads_runs_and_says_so() {
    let site = Site::new();
    site.fixed_stages(1000, 1000, "");
    let mut plan = fixed_plan();
    plan["stages"]["current"]["package_root"] = json!("old");
    site.submit(&plan, &[]).expect(0).says("identical payloads");
}

#[test]
fn the_quickstart_runs_twice() {
    let site = Site::new();
    for _ in 0..2 {
        let ran = site.controller(&["submit", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/quickstart.json")]);
        assert!(matches!(ran.code, Some(0 | 1 | 3)), "{ran:?}");
        ran.says("poisson-32");
    }
    assert_eq!(site.path("quartet-results").read_dir().unwrap().count(), 2);
}
