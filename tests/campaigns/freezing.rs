//! Plans that are refused before anything runs, and frozen plans.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{Site, fixed_plan};

fn staged() -> Site {
    let site = Site::new();
    site.fixed_stages(1000, 1000, "");
    site
}

#[track_caller]
fn refused(site: &Site, plan: &Value, message: &str) {
    site.submit(plan, &[]).expect(2).says(message);
    assert!(!site.path("out").exists());
}

/// The plan with one key set, by JSON pointer.
fn with(pointer: &str, value: Value) -> Value {
    let mut plan = fixed_plan();
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    plan.pointer_mut(parent).unwrap()[key] = value;
    plan
}

fn staged_files(site: &Site, plan: &Value) -> Vec<String> {
    let _ = std::fs::remove_dir_all(site.path("out"));
    site.submit(plan, &["--plan-only"]).expect(0);
    let files = site.json("out/plan.json")["payloads"][0]["files"].take();
    files.as_array().unwrap().iter().map(|file| file["path"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_fix() {
    let site = staged();
    let twice = json!([fixed_plan()["configurations"][0], fixed_plan()["configurations"][0]]);
    for (pointer, value, message) in [
        (
            "/configurations/0/afinity",
            json!([0]),
            "plan.json:4:15: configurations[0].afinity: unknown key `afinity`; did you mean `affinity`?",
        ),
        ("/configurations/0/affinity", json!([1, 0]), "plan.json:4: configurations[0].affinity:"),
        ("/configurations/0/affinity", json!([0, 0]), "configurations[0].affinity:"),
        ("/configurations/0/affinity", json!([1000]), "on local"),
        ("/configurations/0/name", json!("../up"), "is unsafe"),
        ("/configurations", twice, "is taken"),
        ("/configurations/0/command", json!("./bench -n 3"), r#"write ["./bench", "-n", "3"]"#),
        ("/configurations/0/command", json!(["./bench", "{output}"]), "write \"{stage}/bench\""),
        ("/configurations/0/command", json!(["{stage}/bnech", "{output}"]), "did you mean `bench`?"),
        ("/configurations/0/command", json!(["no-such-program", "{stage}", "{output}"]), "no `no-such-program`"),
        ("/configurations/0/command", json!(["true", "{output}"]), "could never find a regression"),
        ("/configurations/0/command", json!(["{stage}/bench"]), "reads the file `{output}`"),
        (
            "/configurations/0/command",
            json!(["env", "LD_PRELOAD={stage}/lib/x.so", "true", "{output}"]),
            "would run the same thing",
        ),
        ("/configurations/0/command", json!(["sh", "-c", "${stage}/bench {output}"]), "would run the same thing"),
        ("/configurations/0/command", json!(["bench", "{stage}", "{output}"]), "would be the host's copy"),
        ("/configurations", json!([{"name": "cg", "spec": {}}]), "copy that build's `solvers` there"),
        ("/configurations", json!([{"name": "cg", "spec": {}, "env": {"OMP_NUM_THREADS": "4"}}]), "would override"),
        ("/configurations/0/hosts", json!("gpu=h100"), "would test nothing"),
        ("/configurations", json!([]), "list between 1 and"),
        ("/schedule", json!("Sequential"), "did you mean `sequential`?"),
        ("/budget", json!(5), "0.05 for 5%"),
        ("/stages/current/package_root", json!("absent"), "stages.current.package_root: cannot read"),
    ] {
        refused(&site, &with(pointer, value), message);
    }
    let unstaged = json!({"schema_version": 1, "mode": "comparison", "configurations": [{"name": "cg", "spec": {}}]});
    refused(&site, &unstaged, "both sides would run the installed `solvers`");
    site.submit(&fixed_plan(), &["--detach"]).expect(2).says("only `agent serve` outlives");
}

#[test]
fn a_plan_is_read_as_people_save_it() {
    let site = staged();
    let text = format!("\u{feff}\n{:#}\n\n", with("/$schema", json!("plan.schema.json"))).replace('\n', "\r\n");
    site.write("utf8.json", &text);
    site.write("utf16.json", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    for name in ["utf8", "utf16"] {
        site.controller(&["submit", &format!("{name}.json"), "--plan-only", "--output-dir", name]).expect(0);
    }
    assert_eq!(site.json("utf8/plan.json")["slots"], site.json("utf16/plan.json")["slots"]);
}

#[test]
fn secrets_and_links_are_not_staged() {
    for secret in ["old/.git/HEAD", "old/config/.env", "old/.env.local"] {
        let site = staged();
        site.write(secret, "secret");
        refused(&site, &fixed_plan(), "would be sent to every host");
        assert_eq!(staged_files(&site, &with("/stages/baseline/exclude", json!([".git", ".env*"]))), ["bench"]);
    }
    for target in ["bench", "absent", ".", "/etc"] {
        let site = staged();
        symlink(target, site.path("old/link")).unwrap();
        refused(&site, &fixed_plan(), "is a symlink");
        let copying = with("/stages/baseline/copy_links", json!(true));
        match target {
            "bench" => assert_eq!(staged_files(&site, &copying), ["bench", "link"]),
            _ => refused(&site, &copying, "link"),
        }
    }
    let site = staged();
    site.write("plan.json", fixed_plan().to_string());
    site.controller(&["submit", "plan.json", "--output-dir", "new/results"]).expect(2).says("is inside");
}

#[test]
fn a_copy_of_a_fleet_key_is_not_staged() {
    let site = staged();
    site.certify("here");
    site.fleet([]);
    site.write(
        "fleet.toml",
        site.read("fleet.toml") + &format!("[hosts.here]\nlaunch = ['{}', 'stdio']", crate::support::AGENT),
    );
    site.write("new/notes.txt", site.read("pki/ca.key"));
    site.submit(&fixed_plan(), &["--fleet", "fleet.toml"]).expect(2).says("private keys");
}

#[test]
fn globs_choose_the_files() {
    let site = staged();
    ["lib/a.so", "lib/a.o", "lib/deep/b.so", "docs/a.so"]
        .iter()
        .for_each(|name| site.write(&format!("old/{name}"), name));
    let mut plan = with("/stages/baseline/include", json!(["bench", "lib/"]));
    plan["stages"]["baseline"]["exclude"] = json!(["*.o"]);
    assert_eq!(staged_files(&site, &plan), ["bench", "lib/a.so", "lib/deep/b.so"]);
}

#[test]
fn bytecode_needs_its_source() {
    for (file, message) in
        [("old/legacy.pyc", "outside `__pycache__`"), ("old/__pycache__/gone.cpython-312.pyc", "source is not staged")]
    {
        let site = staged();
        site.write(file, "");
        refused(&site, &fixed_plan(), message);
    }
    let site = staged();
    ["old/kept.py", "old/__pycache__/kept.cpython-312.pyc"].iter().for_each(|name| site.write(name, ""));
    assert_eq!(staged_files(&site, &fixed_plan()), ["bench", "kept.py"]);
}

#[test]
fn declared_digests_are_checked_and_must_cover_the_stage() {
    let site = staged();
    site.write("CMakeCache.txt", "flags");
    let digest = |name: &str| quartet_campaign::digest::Digest::of(site.read(name).as_bytes());
    let declaring = |files| with("/stages/baseline/files", files);
    refused(&site, &declaring(json!({"bench": digest("new/bench")})), "not the declared");
    refused(&site, &declaring(json!({"CMakeCache.txt": digest("CMakeCache.txt")})), "staged but not declared");
    staged_files(
        &site,
        &declaring(json!({site.at("old/bench"): digest("old/bench"), "CMakeCache.txt": digest("CMakeCache.txt")})),
    );
    let provenance = &site.json("out/plan.json")["stages"]["baseline"]["provenance"];
    assert_eq!(Vec::from_iter(provenance.as_object().unwrap().values()), [&json!(digest("CMakeCache.txt"))]);
}

#[test]
fn a_frozen_plan_runs_once_and_only_as_it_was_frozen() {
    let site = staged();
    site.script("tool", "exec \"$@\"");
    let mut plan = with("/configurations/0/command", json!([site.at("tool"), "{stage}/bench", "{output}"]));
    plan["schedule"] = json!("sequential");
    site.submit(&plan, &["--plan-only"]).expect(0).says("Frozen");
    assert_eq!(site.json("out/manifest.json")["status"], "planned");
    let frozen = site.read("out/plan.json");
    let submit = || site.controller(&["submit", "plan.json", "--output-dir", "out"]);
    for (file, named) in [
        ("plan.json", "the plan file"),
        ("new/bench", "new/bench"),
        ("tool", "tool"),
        ("out/plan.json", "out/plan.json"),
    ] {
        let original = site.read(file);
        site.write(file, original.clone() + "\n");
        submit().expect(2).says(&format!("{named} has changed"));
        site.write(file, original);
    }
    submit().expect(0);
    assert_eq!(site.read("out/plan.json"), frozen);
    let report = site.read("out/report.json");
    submit().expect(2).says("never overwritten");
    assert_eq!(site.read("out/report.json"), report);
    site.controller(&["submit", "plan.json", "--output-dir", "old"]).expect(2).says("not empty");
}

#[test]
fn the_starter_plan_runs_and_fits_the_schema() {
    let site = Site::new();
    site.controller(&["init"]).expect(0);
    site.controller(&["init"]).expect(2);
    site.controller(&["submit", "plan.json", "--plan-only"]).expect(0);
    let schema: Value = serde_json::from_str(&site.controller(&["schema"]).expect(0).stdout).unwrap();
    assert!(site.json("plan.json").as_object().unwrap().keys().all(|key| schema["properties"][key].is_object()));
    site.controller(&["schema", "fleet"]).expect(0).says("\"launch\"");
    site.controller(&["schema", "artifact"]).expect(0).says("round_elapsed_ns");
    site.fixed_stages(1, 1, "");
    site.controller(&[
        "init",
        "mine.json",
        "--baseline-dir",
        "old",
        "--current-dir",
        "new",
        "--",
        "{stage}/bench",
        "x",
    ])
    .expect(0);
    site.controller(&["submit", "mine.json", "--plan-only"]).expect(0);
}

#[test]
fn another_fleets_keys_are_not_staged() {
    let site = staged();
    site.controller(&["pki", "init", "new/pki"]).expect(0);
    refused(&site, &fixed_plan(), "private keys");
}

#[test]
fn a_file_past_its_limit_is_refused() {
    let site = staged();
    std::fs::File::create(site.path("huge.json")).unwrap().set_len(1 << 40).unwrap();
    site.controller(&["submit", "huge.json"]).expect(2).says("huge.json").says("limit of 256 MiB");
    site.controller(&["hosts", "--fleet", "/dev/zero"]).expect(2).says("/dev/zero").says("limit of 16 MiB");
    site.controller(&["compare", "--baseline", "huge.json", "--current", "old/bench"])
        .expect(2)
        .says("limit of 256 MiB");
}

#[test]
fn a_stage_without_solvers_is_blamed_on_the_workload_that_needs_it() {
    for key in ["spec", "step"] {
        let plan = with("/configurations", json!([{"name": "built-in", key: {}}]));
        refused(&staged(), &plan, &format!("configurations[0].{key}: `solvers` is not among"));
    }
}
