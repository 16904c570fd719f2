//! Reading the files that a user names.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A plan may declare a digest for each of a million files.
pub const MAX_PLAN_BYTES: u64 = 256 << 20;
/// For a fleet file, a certificate or a key.
pub const MAX_SETTINGS_BYTES: u64 = 16 << 20;

pub fn read(path: &Path, limit: u64) -> Result<String> {
    let bytes = read_bytes(path, limit).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(quartet_campaign::text::decode(&bytes).into_owned())
}

pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    // A pipe or a device has no size until it is read.
    let fits = file.metadata()?.len() <= limit && file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit;
    ensure!(fits, "it is past the limit of {} MiB; is it the right file?", limit >> 20);
    Ok(bytes)
}
