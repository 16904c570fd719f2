//! Plans, workload specs, schedules, artifacts and statistics. Pure: no I/O, no async.

pub mod digest;
pub mod frozen;
pub mod journal;
pub mod machine;
pub mod names;
pub mod plan;
pub mod process;
pub mod program;
pub mod qualification;
pub mod report;
pub mod samples;
pub mod selector;
mod spelling;
pub mod statistics;
pub mod study;
pub mod text;
pub mod workload;
