//! `solvers cg`, `summary`, `replay` and `profile`.

mod profile;
mod replay;
mod run;
mod summary;

use std::path::Path;

pub use self::profile::Profile;
pub use self::replay::Replay;
pub use self::run::Run;
pub use self::summary::Summary;
use super::artifact::Artifact;
use super::benchmark;
use crate::failure::Failure;
use crate::output;

/// Keeps the artifact even of a run that failed, and shows its table unless the artifact itself goes to stdout.
fn deliver(artifact: &Artifact, output: Option<&Path>) -> Result<(), Failure> {
    if let Some(path) = output {
        output::write_json(path, artifact)?;
    }
    if output != Some(Path::new("-")) {
        output::print(&summary::table(artifact))?;
    }
    benchmark::judge(artifact)
}
