//! Getting an agent onto a host: launchers, ssh, Slurm, systemd, Ansible and the packages.
//!
//! What needs root or a test host is ignored, unless `.ci/full` has set it up.

mod guest;
mod launchers;
mod manuals;
mod packages;
mod service;
mod slurm;
mod ssh;
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::Arguments;

use crate::support::*;

/// Makes each launch of `Site::fixed_stages` leave its process id in `worker.pid`, and wait until `go` exists.
fn held(site: &Site) -> String {
    format!("echo $$ > {}; until [ -e {} ]; do sleep 0.05; done", site.at("worker.pid"), site.at("go"))
}

fn submit_to_fleet(site: &Site) -> Running {
    site.start_submit(&fixed_plan(), &["--fleet", "fleet.toml"])
}

/// Packages the programs that lie beside `controller`, and gives the package's path.
fn build_deb(site: &Site, controller: &str) -> String {
    let mut build = site.command(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/build-deb.sh"));
    build.arg(Path::new(controller).parent().unwrap()).arg(site.path("package"));
    Running::of(&mut build).finish().expect(0).stdout.trim().to_owned()
}

fn main() -> ExitCode {
    let suites = [
        guest::trials,
        launchers::trials,
        manuals::trials,
        packages::trials,
        service::trials,
        slurm::trials,
        ssh::trials,
    ];
    libtest_mimic::run(&Arguments::from_args(), suites.iter().flat_map(|trials| trials()).collect()).exit_code()
}
