//! The conjugate-gradient benchmark.
//!
//! `system` makes the inputs. `policy` is the algorithm, `native` and `cuda` its back ends, and `candidates` everything
//! that can be timed. `entrant` gates one candidate and `benchmark` schedules them. `commands` is what users call.

mod artifact;
mod benchmark;
mod buffer;
mod candidates;
pub mod commands;
mod cuda;
mod entrant;
mod flags;
pub mod machine;
mod native;
mod policy;
mod system;
mod team;
mod williams;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A file's text as UTF-8, without its byte-order mark.
fn decoded(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(decoded(File::open(path)?))
}
