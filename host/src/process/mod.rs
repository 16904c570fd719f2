//! Starting, watching and reaping worker processes.

mod exec;
mod program;
mod reaper;
mod spawn;

pub use reaper::{Exit, Reaper};
pub use spawn::{Child, Spawn, Started};
