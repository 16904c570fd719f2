//! Starting, watching and reaping worker processes.

mod exec;
mod notebook;
mod program;
mod reaper;
mod spawn;

pub use notebook::Started;
pub use reaper::{Exit, Reaper};
pub use spawn::{Child, Spawn};
