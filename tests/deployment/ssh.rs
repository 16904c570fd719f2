//! Campaigns through a real sshd, which ssh starts for each connection in place of opening a socket.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use libtest_mimic::Trial;
use quartet_campaign::digest::Digest;

use crate::support::*;
use crate::{held, submit_to_fleet, trials};

pub fn trials() -> Vec<Trial> {
    let has_sshd = std::env::var_os("QUARTET_TEST_SSHD").is_some();
    trials![
        a_bare_host_is_sent_the_agent_once if has_sshd,
        a_damaged_copy_is_replaced if has_sshd,
        an_agent_damaged_on_the_way_never_runs if has_sshd,
        an_installed_agent_is_used_only_if_it_is_ours if has_sshd,
        a_key_that_can_only_start_the_agent_works if has_sshd,
        a_host_with_no_home_gets_a_passing_copy if has_sshd,
        what_stops_the_agent_is_named if has_sshd,
        a_killed_controller_leaves_no_worker if has_sshd,
    ]
}

/// A host whose login prints a banner on both streams, and whose `PATH` begins with the site's `bin`.
fn host() -> Site {
    let site = Site::new();
    site.fixed_stages(100, 100, "");
    for key in ["host_key", "user_key"] {
        Running::of(site.command("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", key])).finish().expect(0);
    }
    let at = site.at("");
    site.write("banner", "Authorised use only\n");
    site.script("login", "printf 'Last login: never'; exec sh -c \"$SSH_ORIGINAL_COMMAND\"");
    site.write(
        "sshd.conf",
        format!(
            "HostKey {at}host_key\nAuthorizedKeysFile {at}user_key.pub\nStrictModes no\nBanner {at}banner
             ForceCommand {at}login\nSetEnv HOME={at} PATH={at}bin:/usr/bin:/bin QUARTET_LOCK_FILE={at}machine.lock"
        ),
    );
    let sshd = std::env::var("QUARTET_TEST_SSHD").unwrap();
    site.write(
        "ssh.conf",
        format!(
            "ProxyCommand {sshd} -i -f {at}sshd.conf\nIdentityFile {at}user_key\nIdentitiesOnly yes\nBatchMode yes
             StrictHostKeyChecking no\nUserKnownHostsFile /dev/null"
        ),
    );
    site.write("fleet.toml", "[hosts.far]\nlaunch = ['ssh', '-F', 'ssh.conf', 'localhost', 'agent', 'stdio']");
    site
}

fn probe(site: &Site) -> Ran {
    site.controller(&["hosts", "--fleet", "fleet.toml"])
}

fn copies(site: &Site) -> Vec<PathBuf> {
    let hosts = fs::read_dir(site.path(".cache/quartet")).into_iter().flatten();
    hosts.flat_map(|host| fs::read_dir(host.unwrap().path()).unwrap()).map(|entry| entry.unwrap().path()).collect()
}

fn a_bare_host_is_sent_the_agent_once() {
    let site = host();
    site.fixed_stages(100, 200, "");
    submit_to_fleet(&site).finish().expect(1);
    let [copy] = &copies(&site)[..] else { panic!("{:?}", copies(&site)) };
    assert!(copy.ends_with(format!("agent-{}", Digest::of(&fs::read(AGENT).unwrap()))));
    let inode = copy.metadata().unwrap().ino();
    probe(&site).expect(0);
    assert_eq!(copy.metadata().unwrap().ino(), inode);
}

fn a_damaged_copy_is_replaced() {
    let site = host();
    probe(&site).expect(0);
    fs::write(&copies(&site)[0], "#!/bin/sh\nexit 9\n").unwrap();
    probe(&site).expect(0);
}

fn an_agent_damaged_on_the_way_never_runs() {
    let site = host();
    site.script("bin/head", "/usr/bin/head \"$@\" | tr a b");
    probe(&site).expect(4).says("did not arrive intact");
    assert!(copies(&site).is_empty());
}

fn an_installed_agent_is_used_only_if_it_is_ours() {
    let site = host();
    site.script("bin/agent", &format!("exec {AGENT} \"$@\""));
    probe(&site).expect(0);
    assert!(copies(&site).is_empty());
    site.script("bin/agent", "echo agent 0.0.1");
    probe(&site).expect(0);
    assert_eq!(copies(&site).len(), 1);
}

fn a_key_that_can_only_start_the_agent_works() {
    let site = host();
    site.script("login", &format!("exec {AGENT} stdio"));
    submit_to_fleet(&site).finish().expect(0);
}

fn a_host_with_no_home_gets_a_passing_copy() {
    let site = host();
    site.write("tmp/.keep", "");
    site.script("login", &format!("HOME=/dev/null TMPDIR={} exec sh -c \"$SSH_ORIGINAL_COMMAND\"", site.at("tmp")));
    submit_to_fleet(&site).finish().expect(0);
    assert_eq!(fs::read_dir(site.path("tmp")).unwrap().count(), 1);
}

fn what_stops_the_agent_is_named() {
    let site = host();
    site.script("bin/uname", "echo Linux sparc64");
    probe(&site).expect(4).says("this host is Linux sparc64");
    site.write("fleet.toml", site.read("fleet.toml").replace("'-F'", "'-tt', '-F'"));
    probe(&site).expect(4).says("replace `-t` with `-T`");
    site.write("user_key.pub", "");
    probe(&site).expect(4).says("Permission denied");
}

fn a_killed_controller_leaves_no_worker() {
    let site = host();
    site.fixed_stages(100, 100, &held(&site));
    let controller = submit_to_fleet(&site);
    let worker = await_pid(&site.path("worker.pid"));
    controller.signal(Signal::KILL);
    eventually("the worker has gone", || (!is_alive(worker)).then_some(()));
}
