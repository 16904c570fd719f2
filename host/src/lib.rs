//! Linux facts and controls: topology, placement, processes and sensors.

pub mod affinity;
pub mod cgroup;
pub mod clock;
mod facts;
mod gpu;
pub mod memory;
pub mod pages;
pub mod process;
pub mod range_lock;
pub mod sandbox;
pub mod sensors;
mod sysroot;
pub mod topology;

pub use facts::facts;

/// The result of a C call that returns a negative number and sets `errno` when it fails.
fn checked<T: Default + PartialOrd>(result: T) -> std::io::Result<T> {
    if result < T::default() { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
