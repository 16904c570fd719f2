//! Topology, placement and containment, with real processes.
//!
//! This binary is also the supervisor and the worker that the tests start, and it runs itself again inside a guest.

mod containment;
mod guest;
mod launching;
mod support;
mod topology;
mod turns;
mod worker;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match words.first().map(String::as_str) {
        Some("supervise") => quartet_agent::supervisor::main(),
        Some("worker") => worker::main(&words[1..]),
        _ => {
            quartet_agent::supervisor::prepare().unwrap();
            let suites = [topology::trials, launching::trials, containment::trials, turns::trials, guest::trials];
            libtest_mimic::run(&Arguments::from_args(), suites.iter().flat_map(|trials| trials()).collect()).exit_code()
        }
    }
}

/// Trials for plain test functions, which are ignored unless the condition holds.
#[macro_export]
macro_rules! trials {
    ($($test:ident $(if $condition:expr)?),* $(,)?) => {
        vec![$($crate::trial(concat!(module_path!(), "::", stringify!($test)), $test, true $(&& $condition)?)),*]
    };
}

fn trial(name: &str, test: impl FnOnce() + Send + 'static, runs: bool) -> Trial {
    let run = || {
        test();
        Ok(())
    };
    Trial::test(name.trim_start_matches("placement::"), run).with_ignored_flag(!runs)
}
