//! Plans, workload specs, schedules, artifacts and statistics. Pure: no I/O, no async.

pub mod machine;
pub mod process;
pub mod workload;
