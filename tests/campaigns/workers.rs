//! What a worker is given, and what happens when it misbehaves.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{CONTROLLER, Ran, Running, SOLVERS, Signal, Site, artifact, await_pid, fixed_plan, is_alive};

/// Runs a campaign in which the current side does `misdeed` in its first measured launch, which is slot 2.
fn misbehave(site: &Site, misdeed: &str) -> Ran {
    site.fixed_stages(
        1000,
        1000,
        &format!("if [ $SIDE$QUARTET_PREFLIGHT = B ]; then\necho last words >&2\n{misdeed}\nfi"),
    );
    site.submit(&fixed_plan(), &[])
}

#[test]
fn a_bad_launch_fails_the_campaign_by_name_and_keeps_what_came_before() {
    let other_rows = format!("echo '{}' > $1; exit", artifact(&[("other", 5)]));
    let other_work =
        format!("echo '{}' | sed 's/\"name\":\"main\"/&,\"iterations\":3/' > $1; exit", artifact(&[("work", 5)]));
    for (misdeed, message) in [
        ("exit 7", "exited with code 7"),
        ("kill -SEGV $$", "SIGSEGV"),
        ("exit 0", "missing or empty"),
        ("echo nonsense > $1; exit", "line 1"),
        (&other_rows, "every launch must have the same rows"),
        (&other_work, "iterations"),
    ] {
        let site = Site::new();
        let ran = misbehave(&site, misdeed).expect(4).says("slot 2 (bench").says(message);
        if message != "iterations" {
            ran.says("last words");
        }
        assert_eq!(site.json("out/manifest.json")["status"], "failed");
        assert_eq!(site.journal("out", "local", "launch").len(), 4, "nothing runs after {misdeed}");
        assert_eq!(site.read("out/hosts/local/0002-bench/00-current/stderr"), "last words\n");
        assert_eq!(site.json("out/hosts/local/0001-bench/00-baseline/output/result.json"), artifact(&[("work", 1000)]));
        site.controller(&["verify", "out"]).expect(4).says("Every file matches");
    }
}

#[test]
fn a_worker_that_hangs_is_killed() {
    let site = Site::new();
    site.fixed_stages(1000, 1000, "exec sleep 1000");
    let mut plan = fixed_plan();
    plan["worker_timeout_seconds"] = json!(0.2);
    site.submit(&plan, &[]).expect(4).says("slot 0 (bench, baseline, preflight): the worker timed out after 0.2 s");
}

#[test]
fn a_worker_that_edits_its_payload_fails_the_campaign_and_not_the_next() {
    for misdeed in ["echo '#' >> $0", "touch $(dirname $0)/cache", "chmod 700 $0"] {
        let site = Site::new();
        let flag = site.at("once");
        misbehave(&site, &format!("[ -e {flag} ] || {{ touch {flag}; {misdeed}; }}"))
            .expect(4)
            .says("slot 2: the payload was changed");
        site.controller(&["submit", "plan.json", "--output-dir", "again"]).expect(0);
    }
}

#[test]
fn a_host_input_that_changes_fails_the_campaign() {
    let site = Site::new();
    site.write("data/table", "1");
    site.fixed_stages(1000, 1000, &format!("echo 2 >> {}", site.at("data/table")));
    let mut plan = fixed_plan();
    plan["host_inputs"] = json!([site.at("absent")]);
    site.submit(&plan, &[]).expect(2).says("absent");
    plan["host_inputs"] = json!([site.at("data")]);
    site.submit(&plan, &[]).expect(4).says("data changed after the plan was frozen");
    assert!(site.json("out/plan.json")["hosts"]["local"]["identities"][site.at("data")].is_string());
}

#[test]
fn a_worker_sees_only_what_the_plan_declares() {
    let site = Site::new();
    let note =
        format!("[ -z \"$(ls -A)\" ]; touch litter; cat $CORPUS/words; cat /proc/$$/environ > {}/$SIDE", site.at(""));
    site.fixed_stages(1000, 1000, &note);
    site.write("corpus/words", "shared input");
    let mut plan = fixed_plan();
    (plan["inputs"], plan["env"]) = (json!("corpus"), json!({"CORPUS": "{inputs}"}));
    plan["stages"]["current"]["env"] = json!({"ARENAS": "1"});
    plan["configurations"][0]["inherit_env"] = json!(["WANTED"]);
    plan["configurations"][0]["threads"] = json!(3);
    site.write("plan.json", plan.to_string());
    let mut command = site.command(CONTROLLER);
    command.args(["submit", "plan.json", "--output-dir", "out"]).env("WANTED", "hunter1").env("SECRET", "hunter2");
    Running::of(command.env_remove("CUDA_VISIBLE_DEVICES")).finish().expect(0);
    let [old, new] =
        ["A", "B"].map(|side| BTreeSet::from_iter(site.read(side).split_terminator('\0').map(String::from)));
    assert_eq!(Vec::from_iter(old.symmetric_difference(&new)), ["ARENAS=1"]);
    let (pools, rest): (Vec<_>, Vec<_>) = old.iter().partition(|variable| variable.ends_with("_THREADS=3"));
    assert_eq!(pools.len(), 6);
    let names = Vec::from_iter(rest.iter().map(|variable| variable.split_once('=').unwrap().0));
    assert_eq!(names, ["CORPUS", "HOME", "LANG", "PATH", "TMPDIR", "WANTED"]);
    assert_eq!(site.read("out/hosts/local/0001-bench/00-baseline/stdout"), "shared input");
    assert!(!(site.read("out/hosts/local/journal.jsonl") + &site.read("out/plan.json")).contains("hunter"));
}

#[test]
fn a_long_log_is_cut_and_says_so_but_a_large_output_fails() {
    let site = Site::new();
    misbehave(&site, "echo first; head -c 3000000 /dev/zero; echo last").expect(0);
    let log = site.read("out/hosts/local/0002-bench/00-current/stdout");
    assert!(log.starts_with("first") && log.ends_with("last\n") && log.len() < 1_100_000);
    assert_eq!(
        site.journal("out", "local", "launch")[3]["outcome"]["stdout"],
        json!({"bytes": 3_000_011, "truncated": true})
    );
    misbehave(&Site::new(), "truncate -s 300M $1; exit").expect(4).says("past the limit of 256 MiB");
}

#[test]
fn a_workers_escape_codes_never_reach_the_terminal() {
    let ran = misbehave(&Site::new(), r"printf '\033]0;owned\007' >&2; exit 1").expect(4).says("owned");
    assert!(!(ran.stdout + &ran.stderr).contains('\x1b'));
}

#[test]
fn an_interrupt_cancels_and_leaves_no_process() {
    for how in ["interrupt", "cancel"] {
        let site = Site::new();
        let (child, worker) = (site.at("child"), site.at("worker"));
        site.fixed_stages(1000, 1000, &format!("setsid sleep 1000 & echo $! > {child}; echo $$ > {worker}; wait"));
        let controller = site.start_submit(&fixed_plan(), &[]);
        let mut family = vec![await_pid(&site.path("worker")), await_pid(&site.path("child"))];
        let parent = |pid: u32| {
            std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().split(' ').nth(3).unwrap().parse().unwrap()
        };
        family.extend([parent(family[0]), parent(parent(family[0]))]);
        match how {
            "interrupt" => controller.signal(Signal::INT),
            _ => drop(site.controller(&["cancel", "out"]).expect(0).says("cancelled")),
        }
        controller.finish().expect(4).says("cancelled");
        assert!(!family.into_iter().any(is_alive));
        assert_eq!(site.json("out/manifest.json")["status"], "cancelled");
    }
}

#[test]
fn a_killed_controller_takes_its_local_workers_with_it() {
    let site = Site::new();
    site.fixed_stages(1000, 1000, &format!("echo $$ > {}; exec sleep 1000", site.at("worker")));
    let controller = site.start_submit(&fixed_plan(), &[]);
    let worker = await_pid(&site.path("worker"));
    drop(controller);
    crate::support::eventually("the worker has gone", || (!is_alive(worker)).then_some(()));
    site.controller(&["attach", "out"]).expect(4).says("ended with the controller");
}

#[test]
fn local_runs_queue_and_are_told_who_holds_the_machine() {
    let site = Site::new();
    let wait = format!(
        "echo $$ > {0}/worker; while [ ! -e {0}/go ]; do sleep 0.02; done; printf $2 >> {0}/order",
        site.at("")
    );
    site.fixed_stages(1000, 1000, &wait);
    let submit = |name: &str| {
        let mut plan = fixed_plan();
        plan["configurations"][0]["command"] = json!(["{stage}/bench", "{output}", name]);
        site.write(&format!("{name}.json"), plan.to_string());
        site.start(&["submit", &format!("{name}.json"), "--output-dir", name])
    };
    let first = submit("x");
    await_pid(&site.path("worker"));
    let second = submit("y");
    second.await_stderr("busy with comparison `x`");
    site.controller(&["hosts"]).expect(0).says("comparison `x`");
    site.write("go", "");
    [first, second].into_iter().for_each(|controller| drop(controller.finish().expect(0)));
    assert_eq!(site.read("order"), "x".repeat(18) + &"y".repeat(18));
}

#[test]
fn a_solver_must_report_the_frozen_binary_spec_and_threads() {
    for (tamper, message) in [
        (format!("exec {SOLVERS} \"$@\""), "binary_sha256"),
        (format!("OMP_NUM_THREADS=9 exec {SOLVERS} \"$@\""), "OMP_NUM_THREADS"),
        (
            format!("{SOLVERS} \"$@\"; for last; do :; done; sed -i 's/\"maxiter\": *2000/\"maxiter\":7/' $last"),
            "maxiter",
        ),
    ] {
        let site = Site::new();
        site.script("old/solvers", &tamper);
        site.script("new/solvers", &tamper);
        let mut plan = fixed_plan();
        plan["configurations"] = json!([{"name": "cg", "spec": {"suite": "smoke"}}]);
        site.submit(&plan, &[]).expect(4).says(message);
    }
}
