//! Other harnesses' results: recorded from the real tools, and live where `QUARTET_TEST_HARNESSES` says they are there.

mod campaigns;
mod projects;
mod reading;
#[path = "../support/mod.rs"]
mod support;
mod turns;

fn main() -> std::process::ExitCode {
    let trials = [reading::trials(), campaigns::trials(), projects::trials(), turns::trials()];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials.into_iter().flatten().collect()).exit_code()
}

fn project_file(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
