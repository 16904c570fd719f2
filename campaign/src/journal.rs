//! The record of one host's campaign. On the agent and on the wire each entry is a line of JSON followed by the
//! bytes of its files; in the evidence folder the lines are `journal.jsonl` and the files lie beside it.

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::machine::{Facts, Snapshot};
use crate::process::{Outcome, Turns};

/// A longer log keeps its start and its end, and says so.
pub const MAX_LOG_BYTES: u64 = 1 << 20;
/// For a launch's output folder, and for a stdout that carries samples. More fails the launch.
pub const MAX_OUTPUT_BYTES: u64 = 256 << 20;
pub const MAX_OUTPUT_FILES: usize = 20_000;
pub const MAX_LINE_BYTES: usize = 32 << 20;

pub const STDOUT: &str = "stdout";
pub const STDERR: &str = "stderr";
/// The libraries and Python sources that a preflight loaded, a path a line.
pub const LOADED: &str = "loaded";
/// Prefixes the files of the launch's output folder.
pub const OUTPUT: &str = "output/";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Started(Box<Started>),
    Launch(Box<Launched>),
    Slot(Box<SlotEnded>),
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Started {
    pub at: String,
    pub agent_version: String,
    /// Who submitted the campaign.
    pub controller: String,
    pub facts: Facts,
    /// The folder of each of the job's trees.
    pub trees: Vec<String>,
    /// The variables that workers took from the host. Their values are never recorded.
    pub inherited_env: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launched {
    pub slot: usize,
    /// Its place in the slot.
    pub launch: usize,
    pub at: String,
    pub outcome: Outcome,
    /// On the second of two launches that took turns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turns: Option<Turns>,
    /// Why its output folder is not among `files`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncollected: Option<String>,
    /// Empty logs are left out.
    pub files: Vec<File>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub size: u64,
    pub sha256: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotEnded {
    pub slot: usize,
    pub before: Snapshot,
    pub after: Snapshot,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Ending {
    Complete,
    Cancelled,
    Failed { reason: String },
}

impl Ending {
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::Failed { reason: reason.into() }
    }
}

impl Entry {
    pub fn files(&self) -> &[File] {
        match self {
            Self::Launch(launched) => &launched.files,
            _ => &[],
        }
    }

    /// The number of bytes that follow the entry's line.
    pub fn attached_bytes(&self) -> u64 {
        self.files().iter().fold(0, |sum, file| sum.saturating_add(file.size))
    }

    pub fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("an entry has only string keys");
        line.push(b'\n');
        line
    }
}
