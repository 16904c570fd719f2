//! Memory for the workloads, and a clear end when there is too little.

mod allocator;
mod pages;

use anyhow::anyhow;

pub use self::allocator::Allocator;
pub use self::pages::HugePages;
use crate::failure::Failure;

/// Refuses a case that cannot fit, before the kernel would kill the process part of the way through it.
pub fn require(case: &str, bytes: u64) -> Result<(), Failure> {
    match quartet_host::memory::available() {
        Some(available) if available < bytes => Err(Failure::BadInput(anyhow!(
            "{case} needs about {} MiB of memory, and this process can have {} MiB; choose a smaller case, or give \
             it more",
            bytes >> 20,
            available >> 20
        ))),
        _ => Ok(()),
    }
}
