//! Lost networks, controllers and agents.

use libtest_mimic::Trial;
use serde_json::json;

use crate::ledger::{self, BALANCED};
use crate::network::{AVAILABLE, Network};
use crate::support::{Signal, Site, eventually, is_alive};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_partition_in_mid_slot_loses_nothing if *AVAILABLE,
        a_partition_in_mid_upload_keeps_the_files_that_arrived if *AVAILABLE,
        attach_completes_the_evidence_of_a_killed_controller if *AVAILABLE,
        a_killed_agent_leaves_no_worker_and_serves_what_it_had if *AVAILABLE,
        two_controllers_take_a_host_in_turn if *AVAILABLE,
        a_detached_campaign_is_collected_later,
        a_detached_sequential_campaign_runs_to_its_cap_with_the_same_verdict,
        an_interrupt_under_attach_only_stops_following,
        cancel_stops_a_detached_campaign_and_a_queued_one,
        a_host_that_stays_away_is_left_for_attach,
        a_stopped_agent_lets_its_campaign_finish,
        a_journal_that_cannot_be_read_is_kept_for_later,
    ]
}

const FLEET: [&str; 2] = ["--fleet", "fleet.toml"];
const DETACH: [&str; 3] = ["--fleet", "fleet.toml", "--detach"];

fn await_all_launches(site: &Site, host: &str) {
    eventually("the host has run every slot", || (ledger::launches(site, "out", host) == BALANCED).then_some(()));
}

fn a_partition_in_mid_slot_loses_nothing() {
    let site = Site::new();
    let network = Network::new(&site, 2);
    let _services = network.serve_all();
    ledger::stage(&site);
    ledger::hold(&site, "h0", 6);
    let controller = network.submit("out");
    ledger::await_held(&site, "h0");
    network.cut(0);
    ledger::release(&site, "h0", 6);
    controller.await_stderr("h0: cannot reach the agent");
    await_all_launches(&site, "h0");
    network.heal(0);
    controller.finish().expect(0);
    ["h0", "h1"].iter().for_each(|host| ledger::assert_whole(&site, "out", host));
}

fn a_partition_in_mid_upload_keeps_the_files_that_arrived() {
    const MIB: u64 = 1 << 20;
    let site = Site::new();
    let network = Network::new(&site, 1);
    let _services = network.serve_all();
    ledger::stage(&site);
    (0..24).for_each(|part| site.write(&format!("old/part{part}"), vec![part; MIB as usize]));
    network.throttle(0, "24mbit");
    let controller = network.submit("out");
    eventually("a third has been sent", || (network.bytes_sent_to(0) > 8 * MIB).then_some(()));
    network.cut(0);
    assert_eq!(ledger::launches(&site, "out", "h0"), "");
    controller.await_stderr("reconnecting");
    network.throttle(0, "10gbit");
    network.heal(0);
    controller.finish().expect(0);
    ledger::assert_whole(&site, "out", "h0");
    assert!(network.bytes_sent_to(0) < 30 * MIB, "{} bytes were sent", network.bytes_sent_to(0));
}

fn attach_completes_the_evidence_of_a_killed_controller() {
    let site = Site::new();
    let network = Network::new(&site, 2);
    let _services = network.serve_all();
    ledger::stage(&site);
    ledger::hold(&site, "h0", 6);
    let controller = network.submit("out");
    ledger::await_held(&site, "h0");
    network.controller(&["attach", "out"]).finish().expect(2).says("another controller is following");
    drop(controller);
    ledger::release(&site, "h0", 6);
    await_all_launches(&site, "h0");
    network.submit("out").finish().expect(2).says("controller attach");
    // As if the controller had died in the middle of a line.
    let journal = site.read("out/hosts/h0/journal.jsonl");
    site.write("out/hosts/h0/journal.jsonl", &journal[..journal.len().saturating_sub(40)]);
    network.controller(&["attach", "out"]).finish().expect(0);
    ["h0", "h1"].iter().for_each(|host| ledger::assert_whole(&site, "out", host));
    site.controller(&["verify", "out"]).expect(0);
}

fn a_killed_agent_leaves_no_worker_and_serves_what_it_had() {
    let site = Site::new();
    let network = Network::new(&site, 2);
    let mut services = network.serve_all();
    ledger::stage(&site);
    ledger::hold(&site, "h1", 6);
    network
        .controller(&["submit", "plan.json", "--fleet", "fleet.toml", "--output-dir", "out", "--detach"])
        .finish()
        .expect(0);
    let worker = ledger::await_held(&site, "h1");
    services.pop();
    eventually("the worker has gone", || (!is_alive(worker)).then_some(()));
    let controller = network.controller(&["attach", "out"]);
    controller.await_stderr("reconnecting");
    services.push(network.serve(1));
    controller.finish().expect(4).says("h1 failed: the agent was killed");
    ledger::assert_whole(&site, "out", "h0");
    assert_eq!(ledger::launches(&site, "out", "h1"), BALANCED[..6]);
    assert_eq!(ledger::recorded_counts(&site, "out", "h1"), [1, 2, 3, 4, 5]);
    assert_eq!(site.json("out/report.json")["hosts"][0]["verdict"], "supported_no_material_regression");
}

fn two_controllers_take_a_host_in_turn() {
    let site = Site::new();
    let network = Network::new(&site, 1);
    let _services = network.serve_all();
    ledger::stage(&site);
    ledger::hold(&site, "h0", 3);
    let mut plan = ledger::tag(&site, "first");
    plan["window_pause_seconds"] = json!(1000);
    site.write("plan.json", plan.to_string());
    let first = network.submit("first");
    ledger::await_held(&site, "h0");
    ledger::release(&site, "h0", 3);
    let queued = ["second", "third"].map(|name| {
        ledger::tag(&site, name);
        let controller = network.submit(name);
        controller.await_stderr("queued behind comparison `first`");
        controller
    });
    queued[1].await_stderr("and 1 more");
    network.controller(&["hosts", "--fleet", "fleet.toml"]).finish().expect(0).says("for controller, and 2 waiting");
    assert_eq!(ledger::launches(&site, "second", "h0"), "");
    first.signal(Signal::INT);
    first.finish().expect(4);
    queued.into_iter().for_each(|controller| drop(controller.finish().expect(0)));
    ["second", "third"].iter().for_each(|name| ledger::assert_whole(&site, name, "h0"));
    let [second, third] = ["second", "third"].map(|name| site.journal(name, "h0", "slot"));
    assert!(second[16]["after"]["monotonic_ns"].as_u64() < third[0]["before"]["monotonic_ns"].as_u64());
}

fn a_detached_campaign_is_collected_later() {
    let site = Site::new();
    let service = site.serve("h0");
    site.fleet([&service]);
    ledger::hold(&site, "h0", 6);
    site.submit(&ledger::stage(&site), &DETACH).expect(0).says("controller attach out");
    ledger::await_held(&site, "h0");
    site.controller(&["status", "out"]).expect(0).says("h0: 4 of 17 slots, running");
    site.controller(&["verify", "out"]).expect(4).says("incomplete");
    site.controller(&["report", "out"]).expect(4).says("h0 is unfinished");
    ledger::release(&site, "h0", 6);
    service.process.await_stderr("ended: Complete");
    // An ended campaign is also kept through a restart.
    service.process.signal(Signal::TERM);
    service.process.finish().expect(0).says("controller \"controller\" at 127.0.0.1").says("{stage}/bench");
    let service = site.serve("h0");
    site.fleet([&service]);
    site.controller(&["attach", "out"]).expect(0);
    ledger::assert_whole(&site, "out", "h0");
    assert_eq!(site.path("h0/state/campaigns").read_dir().unwrap().count(), 0);
}

fn a_detached_sequential_campaign_runs_to_its_cap_with_the_same_verdict() {
    let site = Site::new();
    let service = site.serve("h0");
    site.fleet([&service]);
    let mut plan = ledger::stage(&site);
    (plan["schedule"], plan["seed"]) = (json!("sequential"), json!(1));
    site.submit(&plan, &DETACH).expect(0);
    service.process.await_stderr("ended: Complete");
    site.controller(&["attach", "out"]).expect(0);
    site.controller(&["submit", "plan.json", "--fleet", "fleet.toml", "--output-dir", "followed"]).expect(0);
    assert_eq!(site.journal("out", "h0", "slot").len(), 65);
    let [detached, followed] =
        ["out", "followed"].map(|folder| site.json(&format!("{folder}/report.json"))["cases"][0].take());
    for key in ["verdict", "ratio", "ratio_ci95", "baseline", "current"] {
        assert_eq!(detached[key], followed[key], "{key}");
    }
}

fn an_interrupt_under_attach_only_stops_following() {
    let site = Site::new();
    let service = site.serve("h0");
    site.fleet([&service]);
    ledger::hold(&site, "h0", 6);
    site.submit(&ledger::stage(&site), &DETACH).expect(0);
    let worker = ledger::await_held(&site, "h0");
    let follower = site.start(&["attach", "out"]);
    eventually("it holds the lock", || is_locked_by(follower.id()).then_some(()));
    follower.signal(Signal::INT);
    follower.finish().expect(4).says("The campaign goes on");
    assert!(is_alive(worker));
    ledger::release(&site, "h0", 6);
    site.controller(&["attach", "out"]).expect(0);
    ledger::assert_whole(&site, "out", "h0");
}

fn is_locked_by(pid: u32) -> bool {
    std::fs::read_to_string("/proc/locks").unwrap().contains(&format!(" {pid} "))
}

fn cancel_stops_a_detached_campaign_and_a_queued_one() {
    let site = Site::new();
    let service = site.serve("h0");
    site.fleet([&service]);
    let mut plan = ledger::stage(&site);
    plan["window_pause_seconds"] = json!(1000);
    site.submit(&plan, &DETACH).expect(0);
    ledger::tag(&site, "queued");
    site.controller(&["submit", "plan.json", "--fleet", "fleet.toml", "--detach", "--output-dir", "queued"]).expect(0);
    let says = |folder, text| site.controller(&["status", folder]).expect(0).stdout.contains(text).then_some(());
    eventually("it is queued", || says("queued", "queued behind comparison `out`"));
    eventually("the first window is over", || says("out", "9 of 17"));
    for folder in ["queued", "out"] {
        site.controller(&["cancel", folder]).expect(0).says("cancelled");
        site.controller(&["verify", folder]).expect(4).says("Every file matches");
    }
    assert_eq!(ledger::recorded_counts(&site, "out", "h0").len(), 10);
    assert_eq!(ledger::launches(&site, "queued", "h0"), "");
    site.controller(&["hosts", "--fleet", "fleet.toml"]).expect(0).says("idle");
}

fn a_host_that_stays_away_is_left_for_attach() {
    let site = Site::new();
    let service = site.serve("h0");
    site.fleet([&service]);
    site.submit(&ledger::stage(&site), &DETACH).expect(0);
    service.process.await_stderr("ended: Complete");
    service.process.signal(Signal::INT);
    service.process.finish().expect(0);
    site.controller(&["attach", "out", "--reconnect-seconds", "0"]).expect(4).says("has not been collected");
    assert_eq!(site.json("out/manifest.json")["status"], "running");
    let service = site.serve("h0");
    site.fleet([&service]);
    site.controller(&["attach", "out"]).expect(0);
}

fn a_stopped_agent_lets_its_campaign_finish() {
    let site = Site::new();
    let service = site.serve("h0");
    site.fleet([&service]);
    ledger::hold(&site, "h0", 6);
    let controller = site.start_submit(&ledger::stage(&site), &FLEET);
    ledger::await_held(&site, "h0");
    service.process.signal(Signal::TERM);
    service.process.await_stderr("stopping");
    ledger::release(&site, "h0", 6);
    service.process.finish().expect(0);
    // If the controller was too slow to fetch the ending, the next agent has it.
    let _next = site.serve_with("h0", site.command(crate::support::AGENT), &service.address, &[]);
    controller.finish().expect(0);
    ledger::assert_whole(&site, "out", "h0");
}

fn a_journal_that_cannot_be_read_is_kept_for_later() {
    let site = Site::new();
    let service = site.serve("h0");
    site.fleet([&service]);
    site.submit(&ledger::stage(&site), &DETACH).expect(0);
    service.process.await_stderr("ended: Complete");
    eventually("it has ended", || site.controller(&["status", "out"]).stdout.contains("ended").then_some(()));
    let journal = site.path("h0/state/campaigns").read_dir().unwrap().next().unwrap().unwrap().path().join("journal");
    std::fs::rename(&journal, site.path("aside")).unwrap();
    site.controller(&["attach", "out"]).expect(4).says("has not been collected");
    std::fs::rename(site.path("aside"), &journal).unwrap();
    site.controller(&["attach", "out"]).expect(0);
    ledger::assert_whole(&site, "out", "h0");
}
