//! Campaign after campaign under a seeded rain of kills and cuts.

use std::collections::BTreeSet;
use std::time::Duration;

use libtest_mimic::Trial;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::ledger::{self, BALANCED};
use crate::network::{AVAILABLE, Network};
use crate::support::{Site, eventually};

const HOSTS: usize = 3;
const FAULTS: usize = 200;

pub fn trials() -> Vec<Trial> {
    crate::trials![random_kills_and_cuts_lose_and_repeat_nothing if *AVAILABLE]
}

fn random_kills_and_cuts_lose_and_repeat_nothing() {
    let site = Site::new();
    let network = Network::new(&site, HOSTS);
    let mut services = network.serve_all();
    ledger::stage(&site);
    let mut random = ChaCha8Rng::seed_from_u64(20261018);
    let mut below = |bound: usize| random.next_u32() as usize % bound;
    let (mut faults, mut campaigns) = (0, 0);
    while faults < FAULTS {
        campaigns += 1;
        let folder = format!("run{campaigns}");
        ledger::tag(&site, &folder);
        site.write("new/ballast", folder.repeat(400_000));
        let has_status = |status: &str| site.read(&format!("{folder}/manifest.json")).contains(status);
        let mut controller = network.submit(&folder);
        eventually("the campaign has started", || has_status("started_at\": \"").then_some(()));
        let mut killed = BTreeSet::new();
        while faults < FAULTS && has_status("running") {
            let host = below(HOSTS);
            match below(20) {
                0..8 => {
                    drop(controller);
                    controller = network.controller(&["attach", &folder]);
                }
                8..13 => network.reset(host),
                13..18 => {
                    network.cut(host);
                    network.reset(host);
                    std::thread::sleep(Duration::from_millis(below(50) as u64));
                    network.heal(host);
                }
                _ => {
                    killed.insert(host);
                    services.remove(host);
                    services.insert(host, network.serve(host));
                }
            }
            faults += 1;
            std::thread::sleep(Duration::from_millis(below(120) as u64));
        }
        let ran = controller.finish();
        let whole =
            (0..HOSTS).filter(|host| check_host(&site, &folder, &format!("h{host}"), killed.contains(host))).count();
        ran.expect(if whole == HOSTS { 0 } else { 4 });
        site.controller(&["verify", &folder]).says("Every file matches");
    }
}

/// Whether the host completed. Only one whose agent was killed may not have, and it loses at most the launch that
/// was running.
fn check_host(site: &Site, folder: &str, host: &str, was_killed: bool) -> bool {
    let ending = site.journal(folder, host, "ended").pop().unwrap();
    if ending["status"] == "complete" {
        ledger::assert_whole(site, folder, host);
        return true;
    }
    assert!(was_killed && ending["reason"].to_string().contains("killed"), "{folder} on {host}: {ending}");
    let (launched, recorded) = (ledger::launches(site, folder, host), ledger::recorded_counts(site, folder, host));
    assert!(BALANCED.starts_with(&launched), "{folder} on {host}: {launched}");
    assert_eq!(recorded, Vec::from_iter(1..=recorded.len()), "{folder} on {host}");
    assert!(
        (recorded.len()..=recorded.len() + 1).contains(&launched.len()),
        "{folder} on {host}: {launched}, {recorded:?}"
    );
    false
}
