//! Linux facts and controls: topology, placement, processes and sensors.

pub mod affinity;
pub mod cgroup;
pub mod clock;
mod facts;
pub mod memory;
pub mod sandbox;
pub mod sensors;
mod sysroot;
pub mod topology;

pub use facts::facts;
