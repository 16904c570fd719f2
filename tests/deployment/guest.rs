//! The life of a service on the systemd guest of `tests/rigs/systemd-guest.sh`, by the playbook and by the package.

use std::fs::{self, File};
use std::io::Write;

use libtest_mimic::Trial;
use serde_json::json;

use crate::support::*;
use crate::{build_deb, submit_to_fleet, trials};

const GUEST: &str = "QUARTET_TEST_GUEST";
const CPUFREQ: &str = "/sys/devices/system/cpu/cpufreq";

pub fn trials() -> Vec<Trial> {
    trials![a_service_from_deployment_to_removal if std::env::var_os(GUEST).is_some()]
}

/// One test, since each step starts from what the last one left.
fn a_service_from_deployment_to_removal() {
    let guest = Guest(Site::new());
    guest.deploys_once();
    guest.binds_to_a_numa_node();
    guest.survives_a_kill();
    guest.upgrades_renews_and_tunes_around_a_campaign();
    guest.uninstalls();
    guest.serves_from_the_package();
}

struct Guest(Site);

impl Guest {
    fn deploys_once(&self) {
        let host = json!({
            "ansible_host": "127.0.0.1",
            "ansible_ssh_args": format!("-F {} -o ControlMaster=auto -o ControlPersist=60s", config()),
            "ansible_pipelining": true,
            "ansible_timeout": 120,
            "ansible_python_interpreter": "/usr/bin/python3",
            "quartet_labels": { "rack": 7, "note": "a \"b\"" },
        });
        self.0.write("inventory.json", json!({ "quartet": { "hosts": { "guest": host } } }).to_string());
        assert!(!self.play(json!({})).finish().expect(0).stdout.contains("changed=0"));
        self.play(json!({})).finish().expect(0).says("changed=0");
        self.0.controller(&["hosts", "--fleet", "fleet.toml"]).expect(0).says("note=a \"b\",rack=7");
        assert_eq!(self.run("find /etc/quartet -name '*.key'"), "/etc/quartet/agent.key");
        self.run("ldconfig -p | grep libopenblas.so.0 && systemd-analyze security --threshold=35 quartet-agent");
    }

    fn binds_to_a_numa_node(&self) {
        let switch = |state| format!("for cpu in /sys/devices/system/cpu/cpu[45]; do echo {state} >$cpu/online; done");
        self.run(&format!("{} && systemctl restart quartet-agent", switch(1)));
        let checks = "grep -q 'Cpus_allowed_list:.4$' /proc/self/status
            grep heap /proc/self/numa_maps | grep bind:1 | grep N1= | grep -qv N0=
            [ $(id -un) = quartet ]
            if cat /etc/quartet/agent.key || touch /usr/local/x; then exit 9; fi
            setarch -R true";
        self.0.fixed_stages(100, 200, checks);
        let mut plan = fixed_plan();
        let placement = json!({ "affinity": [4], "numa_node": 1, "memory_limit_bytes": 1 << 28 });
        plan["configurations"][0].as_object_mut().unwrap().extend(placement.as_object().unwrap().clone());
        self.0.submit(&plan, &["--fleet", "fleet.toml"]).expect(1);
        let outcome = &self.0.journal("out", "guest", "launch")[0]["outcome"];
        assert_eq!(outcome["placement"]["observed"]["memory_nodes"], json!([1]));
        assert_eq!(outcome["containment"], "cgroup");
        self.run(&switch(0));
    }

    fn survives_a_kill(&self) {
        let controller = self.campaign_held_after("setsid sleep 7777 &");
        self.run("pgrep -f 'sleep [7]777' && kill -9 $(systemctl show --property=MainPID --value quartet-agent)");
        controller.finish().expect(4).says("the agent was killed");
        assert_eq!(self.run("systemctl is-active quartet-agent; ps --user quartet -o comm="), "active\nagent");
    }

    fn upgrades_renews_and_tunes_around_a_campaign(&self) {
        // An emulated CPU has no governor, so plain files stand in for the kernel's.
        self.run(&format!(
            "mount -t tmpfs tmpfs {CPUFREQ} && cd {CPUFREQ} && mkdir policy0 &&
             echo powersave >policy0/scaling_governor && echo 1 >boost"
        ));
        let tuning = || self.run(&format!("cat {CPUFREQ}/policy0/scaling_governor {CPUFREQ}/boost"));
        fs::copy(AGENT, self.0.path("agent")).unwrap();
        File::options().append(true).open(self.0.path("agent")).unwrap().write_all(b"next version").unwrap();
        self.0.controller(&["pki", "issue", "pki", "--host", "guest", "--renew", "--days", "5"]).expect(0);
        let expiring = self.0.read("pki/guest.pem");

        let controller = self.campaign_held_after("");
        let agent = self.0.at("agent");
        let play =
            self.play(json!({ "quartet_agent": agent, "quartet_governor": "performance", "quartet_turbo": false }));
        self.release_once_stopping(controller);
        play.finish().expect(0);
        assert_eq!(self.run("tail -c 12 /proc/$(pidof agent)/exe"), "next version");
        assert_ne!(self.0.read("pki/guest.pem"), expiring);
        assert_eq!(self.run("cat /etc/quartet/agent.pem"), self.0.read("pki/guest.pem").trim());
        assert_eq!(tuning(), "performance\n0");

        self.play(json!({ "quartet_agent": agent })).finish().expect(0);
        assert_eq!(tuning(), "powersave\n1");
    }

    fn uninstalls(&self) {
        self.0.write("fleet.saved", self.0.read("fleet.toml"));
        self.play(json!({ "quartet_state": "absent" })).finish().expect(0);
        assert_eq!(self.run("find /etc /usr/local /var/lib -name '*quartet*' -o -name agent"), "");
        self.run("! pidof agent && ! id quartet");
        assert!(!self.0.read("fleet.toml").contains("guest") && !self.0.path("pki/guest.key").exists());
    }

    fn serves_from_the_package(&self) {
        fs::rename(self.0.path("fleet.saved"), self.0.path("fleet.toml")).unwrap();
        self.0.certify("guest");
        let package = build_deb(&self.0, CONTROLLER);
        let files = [&package, "pki/ca.pem", "pki/guest.pem", "pki/guest.key", "guest:"];
        Running::of(self.0.command("scp").args(["-O", "-F", &config()]).args(files)).finish().expect(0);
        self.run(
            "dpkg --install quartet_*.deb && install -m 644 ca.pem /etc/quartet/ &&
             install -m 644 guest.pem /etc/quartet/agent.pem && install -m 640 -g quartet guest.key /etc/quartet/agent.key &&
             systemctl enable --now quartet-agent",
        );
        let controller = self.campaign_held_after("");
        let upgrade = self.start("dpkg --install quartet_*.deb");
        self.release_once_stopping(controller);
        upgrade.finish().expect(0);
        assert_eq!(self.run("readlink /proc/$(pidof agent)/exe"), "/usr/bin/agent");
        self.run("dpkg --purge quartet && ! pidof agent && ! test -e /var/lib/quartet");
    }

    /// Returns once a worker has run `prologue`, and waits to be released.
    fn campaign_held_after(&self, prologue: &str) -> Running {
        fs::remove_dir_all(self.0.path("out")).unwrap();
        self.run("rm -f /dev/shm/held /dev/shm/go");
        let hold = "touch /dev/shm/held; until [ -e /dev/shm/go ]; do sleep 1; done";
        self.0.fixed_stages(100, 100, &format!("{prologue}\n{hold}"));
        let controller = submit_to_fleet(&self.0);
        self.await_success("test -e /dev/shm/held");
        controller
    }

    fn release_once_stopping(&self, controller: Running) {
        self.await_success("systemctl is-active quartet-agent | grep -q deactivating");
        self.run("touch /dev/shm/go");
        controller.finish().expect(0);
    }

    fn play(&self, variables: serde_json::Value) -> Running {
        let mut playbook = self.0.command("ansible-playbook");
        playbook.args([concat!(env!("CARGO_MANIFEST_DIR"), "/ansible/playbook.yml"), "-i", "inventory.json"]);
        playbook.args(["-e", &format!("quartet_controller={CONTROLLER}"), "-e", &variables.to_string()]);
        Running::of(playbook.env("ANSIBLE_HOME", self.0.path("ansible")))
    }

    fn await_success(&self, script: &str) {
        self.run(&format!("for try in $(seq 300); do {script} && exit; sleep 2; done; exit 1"));
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        self.start(script).finish().expect(0).stdout.trim().to_owned()
    }

    fn start(&self, script: &str) -> Running {
        Running::of(self.0.command("ssh").args(["-F", &config(), "guest", script]))
    }
}

fn config() -> String {
    std::env::var(GUEST).unwrap()
}
