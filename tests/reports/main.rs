//! Every report format, read back by a real parser or browser.

mod browser;
mod exports;
mod scenes;
#[path = "../support/studies.rs"]
mod studies;
#[path = "../support/mod.rs"]
mod support;
mod terminal;

fn main() -> std::process::ExitCode {
    let trials = [terminal::trials(), exports::trials(), browser::trials()];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials.into_iter().flatten().collect()).exit_code()
}
