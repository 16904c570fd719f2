//! The controller crate.

pub mod compare;
pub mod formats;
pub mod render;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::from(2)
}
