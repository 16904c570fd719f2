//! Noticing that files have changed, without reading them.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use quartet_campaign::digest::{Digest, Hasher};
use walkdir::WalkDir;

/// Changes with any write, rename or change of mode under `path`. No process can set the change time back.
pub fn of(path: &Path) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    for entry in walk(path) {
        let entry = entry?;
        let stat = entry.metadata()?;
        hasher.update(entry.path().as_os_str().as_bytes());
        let times = [stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()];
        for field in [stat.ino(), stat.size(), stat.mode().into()].into_iter().chain(times.map(|time| time as u64)) {
            hasher.update(&field.to_le_bytes());
        }
    }
    Ok(hasher.finish())
}

/// A file, or a folder and all below it, in a fixed order. Links are followed, as a worker would follow them.
pub fn walk(path: &Path) -> WalkDir {
    WalkDir::new(path).follow_links(true).sort_by_file_name()
}
