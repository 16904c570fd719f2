//! Fleets of real agents over mutual TLS. The tests that cut networks and fill disks need root, for namespaces.

mod chaos;
mod disks;
mod faults;
mod hosts;
mod ledger;
mod network;
mod security;
#[path = "../support/mod.rs"]
mod support;
mod versions;

use std::process::ExitCode;

use libtest_mimic::Arguments;

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == versions::AS_LATER_AGENT) {
        versions::serve_as_later_agent();
        return ExitCode::SUCCESS;
    }
    let mut arguments = Arguments::from_args();
    // Several tests only wait for a keepalive to time out.
    arguments.test_threads.get_or_insert(6);
    let suites = [faults::trials, chaos::trials, disks::trials, hosts::trials, security::trials, versions::trials];
    libtest_mimic::run(&arguments, suites.iter().flat_map(|trials| trials()).collect()).exit_code()
}
