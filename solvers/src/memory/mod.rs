//! Memory for the workloads, and a clear end when there is too little.

mod allocator;
mod pages;

use std::fmt::Display;

use anyhow::anyhow;

pub use self::allocator::{Allocator, fail_on_unhandled_refusal};
pub use self::pages::HugePages;
use crate::failure::Failure;

/// Refuses a case that cannot fit, before the kernel would kill the process part of the way through it. Each case
/// comes with the bytes that it needs.
pub fn require(mut cases: impl Iterator<Item = (impl Display, u64)>) -> Result<(), Failure> {
    let available = quartet_host::memory::available().unwrap_or(u64::MAX);
    let Some((case, bytes)) = cases.find(|&(_, bytes)| available < bytes) else { return Ok(()) };
    Err(Failure::BadInput(anyhow!(
        "{case} needs about {} MiB of memory, and this process can have {} MiB; choose a smaller case, or give it more",
        bytes >> 20,
        available >> 20
    )))
}
