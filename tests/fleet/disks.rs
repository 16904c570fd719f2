//! Full disks, quotas and damage at rest.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use libtest_mimic::Trial;
use walkdir::WalkDir;

use crate::ledger;
use crate::network::{AVAILABLE, Network};
use crate::support::{AGENT, Site, fixed_plan};

const MIB: usize = 1 << 20;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_full_agent_disk_fails_one_campaign_and_not_the_next if *AVAILABLE,
        a_full_controller_disk_is_put_right_by_attach if *AVAILABLE,
        only_missing_or_damaged_content_is_sent if *AVAILABLE,
        the_quota_evicts_idle_payloads_and_spares_evidence,
    ]
}

fn stored(site: &Site, name: &str) -> Vec<PathBuf> {
    let entries = WalkDir::new(site.path("h0/state/trees")).into_iter().flatten();
    entries.filter(|entry| entry.file_name() == name).map(walkdir::DirEntry::into_path).collect()
}

fn a_full_agent_disk_fails_one_campaign_and_not_the_next() {
    let site = Site::new();
    let network = Network::new(&site, 1);
    network.hosts[0].shell(&site, "mkdir -p h0/state; mount -t tmpfs -o size=2m t h0/state");
    let _services = network.serve_all();
    ledger::stage(&site);
    site.write("new/ballast", vec![1; 3 * MIB]);
    network.submit("upload").finish().expect(4).says("the agent's disk is full");
    std::fs::remove_file(site.path("new/ballast")).unwrap();
    site.fixed_stages(1000, 1000, "head -c 300000 /dev/zero");
    network.submit("journal").finish().expect(4).says("the agent's disk is full");
    assert!(site.journal("journal", "h0", "launch").len() >= 4);
    site.controller(&["verify", "journal"]).says("Every file matches");
    ledger::stage(&site);
    network.submit("out").finish().expect(0);
}

fn a_full_controller_disk_is_put_right_by_attach() {
    let site = Site::new();
    let network = Network::new(&site, 1);
    let _services = network.serve_all();
    network.switch.shell(&site, "mkdir small; mount -t tmpfs -o size=64k t small");
    ledger::stage(&site);
    network.submit("small/out").finish().expect(4).says("No space left").says("controller attach small/out");
    network.switch.shell(&site, "mount -o remount,size=16m small");
    network.controller(&["attach", "small/out"]).finish().expect(0);
    network.switch.shell(&site, "cp -r small/out out");
    ledger::assert_whole(&site, "out", "h0");
    site.controller(&["verify", "out"]).expect(0);
}

fn only_missing_or_damaged_content_is_sent() {
    let site = Site::new();
    let network = Network::new(&site, 1);
    let _services = network.serve_all();
    ledger::stage(&site);
    let mebibytes_sent = |folder| {
        let before = network.bytes_sent_to(0);
        network.submit(folder).finish().expect(0);
        (network.bytes_sent_to(0) - before) as usize / MIB
    };
    ["old/shared", "new/shared"].iter().for_each(|name| site.write(name, vec![1; 4 * MIB]));
    site.write("new/own", vec![2; 2 * MIB]);
    assert_eq!(mebibytes_sent("cold"), 6);
    assert_eq!(mebibytes_sent("unchanged"), 0);
    site.write("new/added", vec![3; MIB]);
    assert_eq!(mebibytes_sent("grown"), 1);
    // Rot leaves a file's size and time as they were.
    for path in stored(&site, "own") {
        let file = std::fs::File::options().write(true).open(path).unwrap();
        let time = file.metadata().unwrap().modified().unwrap();
        file.write_at(&[9], 1000).and_then(|_| file.set_modified(time)).unwrap();
    }
    assert_eq!(mebibytes_sent("damaged"), 2);
}

fn the_quota_evicts_idle_payloads_and_spares_evidence() {
    let site = Site::new();
    let service = site.serve_with("h0", site.command(AGENT), "127.0.0.1:0", &["--quota", "5MiB"]);
    site.fleet([&service]);
    site.fixed_stages(1000, 1000, "");
    site.submit(&fixed_plan(), &["--fleet", "fleet.toml", "--detach"]).expect(0);
    let submit = |fill, size| {
        site.write("new/ballast", vec![fill; size]);
        site.controller(&["submit", "plan.json", "--fleet", "fleet.toml"])
    };
    (1..5).for_each(|fill| drop(submit(fill, 2 * MIB).expect(0)));
    let mut kept = Vec::from_iter(stored(&site, "ballast").iter().map(|path| std::fs::read(path).unwrap()[0]));
    kept.sort_unstable();
    assert_eq!(kept, [3, 4]);
    submit(5, 6 * MIB).expect(4).says("5.0 MiB quota");
    assert_eq!(stored(&site, "ballast").len(), 2);
    site.controller(&["attach", "out"]).expect(0);
}
