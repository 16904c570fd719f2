//! The subcommands that need more than a line of `lib.rs`.

pub mod ab;
pub mod attach;
pub mod hosts;
pub mod init;
pub mod pki;
pub mod report;
pub mod schema;
