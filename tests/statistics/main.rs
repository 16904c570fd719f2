//! The decision rules: against outside reference data, against noise of known truth, and through `controller compare`.

mod compare;
mod error_rates;
mod reference;
#[path = "../support/studies.rs"]
mod studies;
#[path = "../support/mod.rs"]
mod support;
mod verdicts;

fn main() -> std::process::ExitCode {
    let trials = [reference::trials(), error_rates::trials(), verdicts::trials(), compare::trials()];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials.into_iter().flatten().collect()).exit_code()
}
