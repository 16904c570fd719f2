//! `controller ab`.

use crate::support::{CONTROLLER, Running, Site};

#[test]
fn it_runs_in_the_users_folder_and_environment_and_records_no_value() {
    let site = Site::new();
    site.fixed_stages(1000, 1300, "[ -e marker ] && [ \"$TOKEN\" ] && [ \"$2\" = 'a b' ] || exit 9");
    site.write("marker", "");
    let mut command = site.command(CONTROLLER);
    command.args([
        "ab",
        "old/bench {output} 'a b'",
        "new/bench {output} a\\ b",
        "--format",
        "artifact",
        "--output-dir",
        "out",
    ]);
    Running::of(command.env("TOKEN", "hunter2")).finish().expect(1);
    let evidence = ["source.json", "plan.json", "hosts/local/journal.jsonl", "report.html"]
        .map(|name| site.read(&format!("out/{name}")));
    assert!(evidence[2].contains("TOKEN") && !evidence.concat().contains("hunter2"));
    let plan = site.json("out/plan.json");
    assert_eq!(plan["rule"]["schedule"], "sequential");
    let identities = plan["hosts"]["local"]["identities"].as_object().unwrap();
    assert!(["old/bench", "new/bench"].iter().all(|program| identities.keys().any(|path| path.ends_with(program))));
    site.controller(&["verify", "out"]).expect(0);
}

#[test]
fn it_freezes_first_if_asked_and_then_runs_that_plan() {
    let site = Site::new();
    let arguments = ["ab", "true", "true x", "--output-dir", "out", "--budget", "0.9", "--warmups", "2"];
    site.controller(&[&arguments[..], &["--plan-only"]].concat()).expect(0);
    let frozen = site.json("out/plan.json");
    assert_eq!(frozen["configurations"][0]["sampling"]["warmups"], 2);
    let ran = site.controller(&arguments);
    assert!(matches!(ran.code, Some(0 | 1 | 3)), "{ran:?}");
    assert_eq!(site.json("out/plan.json"), frozen);
}

#[test]
fn a_failing_command_stops_it_and_shows_its_output() {
    let site = Site::new();
    site.controller(&["ab", "--shell", "sh", "true", "echo broken >&2; exit 3"])
        .expect(4)
        .says("code 3")
        .says("broken");
}

#[test]
fn mistakes_get_a_hint() {
    let site = Site::new();
    for (arguments, hint) in [
        (&["sort a | uniq", "true"][..], "--shell sh"),
        (&["true", "true > out"], "--shell sh"),
        (&["true", "rm -f *.o"], "--shell sh"),
        (&["true", "false", "--detach"], "cannot detach"),
        (&["true", "A=1 true"], "env A=1 true"),
        (&["true", "true 'open"], "not closed"),
        (&["true", "true"], "--calibrate"),
        (&["true", "no-such-program"], "./no-such-program"),
        (&["true", "false", "--fleet", "fleet.toml"], "--baseline-dir"),
    ] {
        site.controller(&[&["ab"], arguments].concat()).expect(2).says(hint);
    }
}

#[test]
fn on_a_fleet_it_sends_the_two_folders_and_nothing_else() {
    let site = Site::new();
    site.fixed_stages(1000, 1300, "[ -z \"$TOKEN\" ] && [ ! -e .env ] || exit 9");
    site.write("old/.env", "secret");
    let mut agent = site.command(crate::support::AGENT);
    agent.env("TOKEN", "agent's");
    let service = site.serve_with("one", agent, "127.0.0.1:0", &[]);
    site.fleet([&service]);
    let mut command = site.command(CONTROLLER);
    command.args(["ab", "./bench {output}", "./bench {output}", "--format", "artifact", "--fleet", "fleet.toml"]);
    Running::of(command.args(["--baseline-dir", "old", "--current-dir", "new"]).env("TOKEN", "mine"))
        .finish()
        .expect(1);
}
