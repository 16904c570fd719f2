//! Writes artifacts and results.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

/// Writes a JSON document to a file, making its folder, or to stdout for `-`.
pub fn write_json(path: &Path, document: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(document)? + "\n";
    if path == Path::new("-") {
        return print(&text);
    }
    let folder = path.parent().unwrap_or(Path::new(""));
    std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn print(text: &str) -> Result<()> {
    quartet_manual::print(text.as_bytes()).map_err(Into::into)
}
