//! Plans, workload specs, schedules, artifacts and statistics. Pure: no I/O, no async.

pub mod machine;
pub mod process;
pub mod report;
pub mod samples;
mod spelling;
pub mod statistics;
pub mod study;
pub mod workload;
