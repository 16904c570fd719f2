//! The GPU workloads, through the real binaries.
//!
//! `emulated::` trials run the real kernel sources on the stand-in driver of `emulator/`, and need a C++ compiler.
//! `card::` trials need a GPU and `cards::` trials two linked ones; they are ignored unless `.ci/gpu` asks for them.

mod campaigns;
mod cg;
mod refusals;
mod rig;
mod step;
#[path = "../support/mod.rs"]
mod support;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let suites = [cg::trials, step::trials, refusals::trials, campaigns::trials];
    let trials: Vec<Trial> = suites.iter().flat_map(|trials| trials()).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// Trials for test functions that take a rig, on each of some kinds of hardware.
#[macro_export]
macro_rules! on {
    ($hardware:expr => $($test:ident),* $(,)?) => {
        $hardware.into_iter().flat_map(|kind: $crate::rig::Hardware| [$(kind.trial(stringify!($test), $test)),*])
    };
}
