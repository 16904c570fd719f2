//! The agent crate.

pub mod inspect;
pub mod supervisor;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::from(2)
}
