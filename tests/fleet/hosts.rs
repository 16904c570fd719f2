//! Choosing hosts, and what a fleet's report says.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::ledger;
use crate::support::{AGENT, Service, Site, artifact, fixed_plan, reference_data};

const FLEET: [&str; 2] = ["--fleet", "fleet.toml"];

pub fn trials() -> Vec<Trial> {
    crate::trials![
        one_plan_on_a_real_matrix_runs_locally_and_on_two_agents if reference_data("matrices").is_some(),
        one_slow_host_fails_the_fleet,
        hosts_are_chosen_by_name_and_label,
        a_bad_placement_stops_every_host_before_any_starts,
        an_unreachable_host_does_not_stop_the_others,
        variants_give_each_architecture_its_payload,
        a_launched_agent_may_print_a_banner_and_its_launcher_may_fail,
        a_fleet_file_mistake_is_named_with_its_line,
    ]
}

fn fleet(site: &Site, hosts: usize) -> Vec<Service> {
    let services = Vec::from_iter((0..hosts).map(|host| site.serve(&format!("h{host}"))));
    site.fleet(&services);
    services
}

/// One field of each row of a report.
fn column(site: &Site, folder: &str, key: &str) -> Value {
    site.json(&format!("{folder}/report.json"))["cases"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row[key].clone())
        .collect()
}

fn one_plan_on_a_real_matrix_runs_locally_and_on_two_agents() {
    let site = Site::new();
    let _services = fleet(&site, 2);
    let spec = json!({"matrix": reference_data("matrices/ani4.mtx"), "implementations": ["native"],
                      "sampling": {"warmups": 0, "rounds": 2, "repetitions": 1}});
    let plan = json!({"schema_version": 1, "mode": "calibration", "window_pause_seconds": 0,
                      "configurations": [{"name": "real", "spec": spec, "thread_cap": 1}]});
    let local = site.submit(&plan, &[]);
    let remote = site.controller(&["submit", "plan.json", "--fleet", "fleet.toml", "--output-dir", "remote"]);
    for (ran, folder) in [(local, "out"), (remote, "remote")] {
        assert!(matches!(ran.code, Some(0 | 1 | 3)), "{ran:?}");
        site.controller(&["verify", folder]).expect(0);
    }
    assert_eq!(column(&site, "remote", "host"), json!(["h0", "h1"]));
    for key in ["input_sha256", "iterations"] {
        let local = &column(&site, "out", key)[0];
        assert!(!local.is_null());
        assert_eq!(column(&site, "remote", key), json!([local, local]));
    }
}

fn one_slow_host_fails_the_fleet() {
    let site = Site::new();
    let _services = fleet(&site, 3);
    let slowed = format!("case $SIDE$HOME in B*/h1/*) echo '{}' > $1; exit; esac", artifact(&[("work", 1300)]));
    site.fixed_stages(1000, 1000, &slowed);
    site.submit(&fixed_plan(), &FLEET).expect(1);
    assert_eq!(column(&site, "out", "ratio"), json!([1.0, 1.3, 1.0]));
    let summary = site.json("out/report.json")["fleet"][0]["ratio"].as_f64().unwrap();
    assert!((summary - 1.3_f64.cbrt()).abs() < 1e-9);
}

fn hosts_are_chosen_by_name_and_label() {
    let site = Site::new();
    let _services = fleet(&site, 3);
    site.fixed_stages(1000, 1000, "");
    let mut plan = fixed_plan();
    let mut second = plan["configurations"][0].clone();
    (second["name"], second["hosts"]) = (json!("special"), json!("name=h2"));
    plan["configurations"].as_array_mut().unwrap().push(second);
    let on = |hosts| site.submit(&plan, &["--fleet", "fleet.toml", "--hosts", hosts]);
    on("h0,h22").expect(2).says("did you mean `h2`?");
    on("h0").expect(2).says("configurations[1].hosts: selects none");
    on(&format!("h*,name!=h1,arch={}", std::env::consts::ARCH)).expect(0);
    assert_eq!(column(&site, "out", "host"), json!(["h0", "h2", "h2"]));
    let listing = site.controller(&["hosts", "--fleet", "fleet.toml"]).expect(0).says("until 20").says("name=h1");
    assert_eq!(listing.says(env!("CARGO_PKG_VERSION")).stdout.lines().count(), 4);
}

fn a_bad_placement_stops_every_host_before_any_starts() {
    let site = Site::new();
    let _services = fleet(&site, 2);
    let mut plan = ledger::stage(&site);
    let typo = json!({"name": "typo", "command": ["{stage}/bench"], "hosts": "h1", "numa_node": 99});
    plan["configurations"].as_array_mut().unwrap().push(typo);
    site.submit(&plan, &FLEET).expect(2).says("configurations[1].numa_node: on h1");
    assert_eq!(ledger::launches(&site, "out", "h0"), "");
}

fn an_unreachable_host_does_not_stop_the_others() {
    let site = Site::new();
    let mut services = fleet(&site, 2);
    services.pop();
    site.submit(&ledger::stage(&site), &FLEET).expect(4).says("h1 failed: cannot reach the agent");
    ledger::assert_whole(&site, "out", "h0");
    site.controller(&["hosts", "--fleet", "fleet.toml"]).expect(4).says("h1: cannot reach");
}

fn variants_give_each_architecture_its_payload() {
    let site = Site::new();
    let _services = fleet(&site, 2);
    site.fixed_stages(1000, 1300, "");
    let mut foreign = [0; 64];
    foreign[..6].copy_from_slice(b"\x7fELF\x02\x01");
    foreign[18] = 243;
    site.script("foreign/bench", "");
    site.write("foreign/bench", foreign);
    let mut plan = fixed_plan();
    plan["stages"]["current"]["package_root"] = json!("foreign");
    site.submit(&plan, &FLEET).expect(2).says("is built for riscv64");
    plan["stages"]["current"]["variants"] = json!({format!("arch={},h0", std::env::consts::ARCH): "old", "h1": "new"});
    site.submit(&plan, &FLEET).expect(1);
    assert_eq!(column(&site, "out", "ratio"), json!([1.0, 1.3]));
}

fn a_launched_agent_may_print_a_banner_and_its_launcher_may_fail() {
    let site = Site::new();
    site.fixed_stages(1000, 1000, "");
    site.script("login", &format!("printf 'Welcome\\nno newline'; exec {AGENT} stdio"));
    site.script("denied", "echo 'Permission denied (publickey).' >&2; exit 255");
    site.write(
        "fleet.toml",
        format!("[hosts.good]\nlaunch = ['{}']\n[hosts.bad]\nlaunch = ['{}']", site.at("login"), site.at("denied")),
    );
    site.submit(&fixed_plan(), &FLEET).expect(4).says("Permission denied (publickey).");
    assert_eq!(site.journal("out", "good", "ended"), [json!({"status": "complete"})]);
}

fn a_fleet_file_mistake_is_named_with_its_line() {
    let site = Site::new();
    for (text, message) in [
        ("\u{feff}[hosts.a]\r\nadress = 'x:1'\r\n", "fleet.toml:2: unknown key `adress`; did you mean `address`?"),
        ("\n[hosts.a]\naddress = 'x:1'", "fleet.toml:2: hosts.a: an `address` needs the `[tls]` table"),
        ("[hosts.'../a']\nlaunch = ['agent']", "is unsafe"),
        ("[hosts.a]", "give either"),
    ] {
        site.write("fleet.toml", text);
        site.controller(&["hosts", "--fleet", "fleet.toml"]).expect(2).says(message);
    }
}
