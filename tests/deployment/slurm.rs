//! Campaigns on the real Slurm of `tests/rigs/slurm.sh`, whose three nodes the tests take in turn.

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use libtest_mimic::Trial;
use serde_json::json;

use crate::support::*;
use crate::{held, submit_to_fleet, trials};

pub fn trials() -> Vec<Trial> {
    let has_slurm = std::env::var_os("QUARTET_TEST_SLURM").is_some();
    trials![
        each_node_of_a_list_gets_an_exclusive_job if has_slurm,
        ab_queues_once if has_slurm,
        workers_stay_on_the_jobs_cpus_and_gpus if has_slurm,
        a_pending_job_is_shown_and_then_runs if has_slurm,
        every_way_out_releases_the_job if has_slurm,
        preemption_fails_only_its_host if has_slurm,
        a_time_limit_fails_the_host if has_slurm,
        slurms_refusal_is_passed_on if has_slurm,
        a_plain_srun_is_a_launcher if has_slurm,
    ]
}

struct Cluster {
    site: Site,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    fn with(table: &str) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let (_turn, site) = (TURN.lock().unwrap_or_else(PoisonError::into_inner), Site::new());
        slurm("scancel --user=root");
        await_queue("");
        site.fixed_stages(100, 100, "");
        site.write("fleet.toml", format!("[slurm.pool]\n{table}"));
        Self { site, _turn }
    }
}

fn slurm(line: &str) -> String {
    Running::of(Command::new("sh").args(["-c", line])).finish().expect(0).stdout.trim().to_owned()
}

#[track_caller]
fn await_queue(jobs: &str) {
    let queue = || slurm("squeue --noheader --sort=j --format='%j %T'");
    eventually(&format!("the queue is {jobs:?}"), || (queue() == jobs).then_some(()));
}

fn occupy_n1() {
    slurm("salloc --no-shell --job-name=other --nodelist=n1 --ntasks=1");
}

/// Holds a campaign in its fourth launch, so that it has evidence already.
fn hold_later(site: &Site) {
    let count = site.at("count");
    site.fixed_stages(100, 100, &format!("echo >> {count}; if [ $(wc -l < {count}) = 4 ]; then {}; fi", held(site)));
}

fn each_node_of_a_list_gets_an_exclusive_job() {
    let Cluster { site, _turn } = &Cluster::with("nodes = 'n[1-2]'\nlabels = { pool = 'main' }\ntime = '30'");
    site.fixed_stages(100, 200, &held(site));
    let controller = site.start_submit(&fixed_plan(), &["--fleet", "fleet.toml", "--hosts", "pool=main"]);
    await_pid(&site.path("worker.pid"));
    let jobs = slurm("squeue --noheader --sort=j --format='%j %N %C %h %l'");
    assert_eq!(jobs, "quartet-n1 n1 2 NO 30:00\nquartet-n2 n2 2 NO 30:00");
    site.write("go", "");
    controller.finish().expect(1);
    assert_eq!(slurm("squeue --noheader --states=PENDING,RUNNING"), "");
    for node in ["n1", "n2"] {
        assert_eq!(site.journal("out", node, "ended"), [json!({ "status": "complete" })]);
    }
}

fn ab_queues_once() {
    let Cluster { site, _turn } = &Cluster::with("partition = 'main'");
    site.script("old/run", "");
    site.script("new/run", "sleep 0.2");
    let folders = ["--fleet", "fleet.toml", "--baseline-dir", "old", "--current-dir", "new"];
    let ran = site.controller(&[&["ab", "./run", "./run", "--rounds", "1", "--budget", "0.01"], &folders[..]].concat());
    assert!(matches!(ran.code, Some(1 | 3)), "{ran:?}");
    assert_eq!(ran.stderr.matches("pool-1: Slurm job").count(), 1, "{}", ran.stderr);
}

fn workers_stay_on_the_jobs_cpus_and_gpus() {
    let Cluster { site, _turn } = &Cluster::with("");
    let note = "echo $(grep Cpus_allowed_list /proc/self/status) GPUs: ${CUDA_VISIBLE_DEVICES-all}";
    site.fixed_stages(100, 100, &format!("{note} > {}", site.at("seen")));
    for (gpus, seen) in [(1, "Cpus_allowed_list: 0 GPUs: 0\n"), (0, "Cpus_allowed_list: 0 GPUs:\n")] {
        site.write("fleet.toml", format!("[slurm.pool]\npartition = 'small'\ngpus = {gpus}"));
        submit_to_fleet(site).finish().expect(0);
        assert_eq!(site.read("seen"), seen);
        std::fs::remove_dir_all(site.path("out")).unwrap();
    }
    let mut plan = fixed_plan();
    plan["configurations"][0]["affinity"] = json!([1]);
    site.submit(&plan, &["--fleet", "fleet.toml"]).expect(2).says("affinity: on pool-1");
    assert_eq!(slurm("squeue --noheader --states=PENDING,RUNNING"), "");
}

fn a_pending_job_is_shown_and_then_runs() {
    let Cluster { site, _turn } = &Cluster::with("nodes = 'n1'");
    occupy_n1();
    let controller = submit_to_fleet(site);
    controller.await_stderr("is pending (Resources)");
    slurm("scancel --name=other");
    controller.finish().expect(0);
}

fn every_way_out_releases_the_job() {
    let Cluster { site, _turn } = &Cluster::with("nodes = 'n1'");
    site.fixed_stages(100, 100, &held(site));
    for signal in [Signal::INT, Signal::KILL] {
        let controller = submit_to_fleet(site);
        let worker = await_pid(&site.path("worker.pid"));
        controller.signal(signal);
        await_queue("");
        eventually("the worker has gone", || (!is_alive(worker)).then_some(()));
        controller.finish();
        std::fs::remove_dir_all(site.path("out")).and_then(|()| std::fs::remove_file(site.path("worker.pid"))).unwrap();
    }
    occupy_n1();
    for signal in [Signal::INT, Signal::KILL] {
        let controller = submit_to_fleet(site);
        await_queue("other RUNNING\nquartet-n1 PENDING");
        controller.signal(signal);
        await_queue("other RUNNING");
    }
    site.write("fleet.toml", "[slurm.pool]\nnodes = 'n1'\nwait_seconds = 1");
    submit_to_fleet(site).finish().expect(4).says("raise `wait_seconds`");
    await_queue("other RUNNING");
}

fn preemption_fails_only_its_host() {
    let Cluster { site, _turn } = &Cluster::with("nodes = 'n[1-2]'");
    hold_later(site);
    let controller = submit_to_fleet(site);
    await_pid(&site.path("worker.pid"));
    // The nodes are one machine, and take turns on it.
    let has_begun = |node| !site.journal("out", node, "slot").is_empty();
    let (first, second) = if has_begun("n1") { ("n1", "n2") } else { ("n2", "n1") };
    slurm(&format!("srun --partition=urgent --nodelist={first} --exclusive true"));
    controller.finish().expect(4).says("was pre-empted");
    assert!(has_begun(first));
    assert_contains(&site.journal("out", first, "ended")[0], "was pre-empted");
    assert_eq!(site.journal("out", second, "ended"), [json!({ "status": "complete" })]);
    site.controller(&["verify", "out"]).says("failed");
}

fn a_time_limit_fails_the_host() {
    let Cluster { site, _turn } = &Cluster::with("time = '30'");
    hold_later(site);
    let controller = submit_to_fleet(site);
    await_pid(&site.path("worker.pid"));
    slurm("scontrol update JobId=$(squeue --noheader --format=%i) EndTime=now+2");
    controller.finish().expect(4).says("reached its time limit; raise `time`");
    assert!(!site.journal("out", "pool-1", "slot").is_empty());
    await_queue("");
}

fn slurms_refusal_is_passed_on() {
    let Cluster { site, _turn } = &Cluster::with("partition = 'nope'");
    let probe = || site.controller(&["hosts", "--fleet", "fleet.toml"]);
    probe().expect(4).says("invalid partition specified: nope");
    site.write("fleet.toml", "[slurm.pool]\nnodes = 'n[1-'");
    probe().expect(2).says("is not a node list");
    site.write("fleet.toml", "[slurm.pool]\npartition = 'main'\ncount = 3");
    probe().expect(2).says("there are only 2 nodes");
}

fn a_plain_srun_is_a_launcher() {
    let Cluster { site, _turn } = &Cluster::with("");
    site.write("fleet.toml", format!("[hosts.node]\nlaunch = ['srun', '--exclusive', '{AGENT}', 'stdio']"));
    submit_to_fleet(site).finish().expect(0);
    await_queue("");
}
