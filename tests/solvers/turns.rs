//! A worker that times solves when it is asked to.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use libtest_mimic::Trial;
use serde_json::json;

use crate::support::{SOLVERS, Site, eventually};
use crate::{assert_all_measured, results};

pub fn trials() -> Vec<Trial> {
    crate::trials![a_worker_answers_each_request_and_sleeps_between, turns_need_one_row_and_sound_requests]
}

fn a_worker_answers_each_request_and_sleeps_between() {
    let site = Site::new();
    let threads = quartet_host::affinity::current().unwrap().len().min(2).to_string();
    let mut command = site.command(SOLVERS);
    command.args(["cg", "--case=poisson-3d-25", "--implementation=native", "--output=run.json", "--threads", &threads]);
    command.env("QUARTET_REQUESTS", "/dev/fd/0").env("QUARTET_REPLIES", "/dev/fd/2");
    let mut worker = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut replies = BufReader::new(worker.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(replies.next().unwrap(), "ready");
    for calls in [1, 3] {
        writeln!(worker.stdin.as_ref().unwrap(), "{calls}").unwrap();
        assert!(replies.next().unwrap().parse::<u64>().unwrap() > 0);
    }
    eventually("every thread sleeps", || {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", worker.id())).unwrap().map(Result::unwrap);
        threads
            .all(|thread| std::fs::read_to_string(thread.path().join("stat")).unwrap().contains(") S "))
            .then_some(())
    });
    assert!(worker.wait().unwrap().success());
    let artifact = site.json("run.json");
    assert_all_measured(&artifact);
    assert_eq!(
        json!([artifact["cases"][0]["schedule"], results(&artifact)[0]["round_elapsed_ns"]]),
        json!(["turns", []])
    );
    site.solvers("replay run.json").expect(2).says("took turns");
}

fn turns_need_one_row_and_sound_requests() {
    let site = Site::new();
    let run = |flags| {
        site.write("replies", "");
        site.solvers_with(flags, &[("QUARTET_REQUESTS", "requests"), ("QUARTET_REPLIES", "replies")])
    };
    site.write("requests", "many\n");
    run("cg --suite smoke").expect(2).says("exactly one case");
    run("cg --suite smoke --implementation native").expect(4).says("not a positive number");
    run("cg --suite smoke --implementation native --maxiter 1").expect(4).says("no convergence");
    assert_eq!(site.read("replies"), "");
}
