//! Topology, placement and containment, with real processes.
//!
//! This binary is also the supervisor and the worker that the tests start, and it runs itself again inside a guest.

mod campaigns;
mod containment;
mod direct;
mod doctor;
mod gpus;
mod guest;
mod launching;
#[path = "../support/mod.rs"]
mod support;
mod topology;
mod turns;
mod worker;

use std::process::ExitCode;

use libtest_mimic::Arguments;

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match words.first().map(String::as_str) {
        Some("supervise") => quartet_agent::supervisor::main(),
        Some("worker") => worker::main(&words[1..]),
        _ => {
            quartet_agent::supervisor::prepare().unwrap();
            let suites = [
                topology::trials,
                launching::trials,
                containment::trials,
                turns::trials,
                campaigns::trials,
                gpus::trials,
                doctor::trials,
                guest::trials,
            ];
            libtest_mimic::run(&Arguments::from_args(), suites.iter().flat_map(|trials| trials()).collect()).exit_code()
        }
    }
}
