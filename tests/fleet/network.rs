//! Hosts in namespaces of their own, on a bridge in the controller's. Nothing touches this machine's network.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::support::{AGENT, CONTROLLER, Running, Service, Site};

pub static AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
    let probe = "ip link add name br0 type bridge && ip link add name v0 type veth peer name v1 && \
                 tc qdisc add dev v0 root tbf rate 1mbit burst 32k latency 1s && mount -t tmpfs t /mnt";
    Command::new("unshare").args(["--net", "--mount", "sh", "-c", probe]).output().is_ok_and(|ran| ran.status.success())
});

/// A network and a mount namespace, which last as long as this value or its process does.
pub struct Namespace(Child);

impl Namespace {
    fn new() -> Self {
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "sh", "-c", "echo; exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = Self(command.spawn().unwrap());
        BufReader::new(holder.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        holder
    }

    pub fn command(&self, site: &Site, program: &str) -> Command {
        let mut command = site.command("nsenter");
        command.args(["--net", "--mount", "--target", &self.0.id().to_string()]);
        command.args(["env", "--chdir", &site.at(""), program]);
        command
    }

    pub fn shell(&self, site: &Site, script: &str) {
        let ran = self.command(site, "sh").args(["-ec", script]).output().unwrap();
        assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Hosts `h0`, `h1` and so on.
pub struct Network<'a> {
    site: &'a Site,
    pub switch: Namespace,
    pub hosts: Vec<Namespace>,
}

impl<'a> Network<'a> {
    pub fn new(site: &'a Site, hosts: usize) -> Self {
        let network = Self { site, switch: Namespace::new(), hosts: (0..hosts).map(|_| Namespace::new()).collect() };
        network.on_switch("ip link add name br0 type bridge; ip addr add 10.77.0.100/24 dev br0; ip link set br0 address 02:00:00:00:00:01 up");
        for (host, namespace) in network.hosts.iter().enumerate() {
            let holder = namespace.0.id();
            network.on_switch(&format!(
                "ip link add name p{host} type veth peer name eth0 netns {holder}; ip link set p{host} master br0 up"
            ));
            namespace.shell(site, &format!("ip addr add 10.77.0.{}/24 dev eth0; ip link set eth0 up", host + 1));
        }
        network
    }

    fn on_switch(&self, script: &str) {
        self.switch.shell(self.site, script);
    }

    pub fn serve(&self, host: usize) -> Service {
        let (agent, address) = (self.hosts[host].command(self.site, AGENT), format!("10.77.0.{}:7411", host + 1));
        self.site.serve_with(&format!("h{host}"), agent, &address, &[])
    }

    /// Starts every agent, and writes the fleet file.
    pub fn serve_all(&self) -> Vec<Service> {
        let services = Vec::from_iter((0..self.hosts.len()).map(|host| self.serve(host)));
        self.site.fleet(&services);
        services
    }

    pub fn controller(&self, arguments: &[&str]) -> Running {
        Running::of(self.switch.command(self.site, CONTROLLER).args(arguments))
    }

    pub fn submit(&self, folder: &str) -> Running {
        self.controller(&["submit", "plan.json", "--fleet", "fleet.toml", "--output-dir", folder])
    }

    /// Drops a host's packets silently, as a partition does.
    pub fn cut(&self, host: usize) {
        self.on_switch(&format!("ip link set p{host} nomaster"));
    }

    pub fn heal(&self, host: usize) {
        self.on_switch(&format!("ip link set p{host} master br0"));
    }

    /// Breaks the controller's connections to a host at once, as the end of a keepalive would.
    pub fn reset(&self, host: usize) {
        self.on_switch(&format!("ss --kill --tcp dst 10.77.0.{}", host + 1));
    }

    pub fn throttle(&self, host: usize, rate: &str) {
        self.on_switch(&format!("tc qdisc replace dev p{host} root tbf rate {rate} burst 128k latency 100ms"));
    }

    pub fn bytes_sent_to(&self, host: usize) -> u64 {
        let counters = std::fs::read_to_string(format!("/proc/{}/net/dev", self.hosts[host].0.id())).unwrap();
        counters.split("eth0:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }
}
