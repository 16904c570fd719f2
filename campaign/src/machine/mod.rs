//! What a machine is, where a worker may run on it, and what state it was in.

mod facts;
pub mod id_list;
pub mod placement;
mod snapshot;
mod topology;

pub use facts::{Capabilities, Facts, Fingerprint, Tuning};
pub use snapshot::{CpuTime, GpuReading, Instruments, Pressure, Snapshot, Work};
pub use topology::{Gpu, LocalityDomain, Topology};
