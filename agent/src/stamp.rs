//! Noticing that files have changed, without reading them.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use quartet_campaign::digest::{Digest, Hasher};

/// Changes with any write, rename or change of mode under `path`, since each moves the change time of a file or a
/// folder, and no process can set that back. Links are followed, as a worker would follow them.
pub fn of(path: &Path) -> io::Result<Digest> {
    let root = fs::metadata(path)?;
    let mut stamps = vec![fields(&root)];
    let mut folders = Vec::from_iter(root.is_dir().then(|| path.to_owned()));
    let mut seen = HashSet::new();
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            // Asking the entry spares the kernel a walk of the whole path.
            let stat = if entry.file_type()?.is_symlink() { fs::metadata(entry.path())? } else { entry.metadata()? };
            stamps.push(fields(&stat));
            if stat.is_dir() && seen.insert((stat.dev(), stat.ino())) {
                folders.push(entry.path());
            }
        }
    }
    stamps.sort_unstable();
    let mut hasher = Hasher::default();
    stamps.iter().for_each(|stamp| hasher.update(stamp.map(i64::to_le_bytes).as_flattened()));
    Ok(hasher.finish())
}

fn fields(stat: &Metadata) -> [i64; 6] {
    [stat.ino() as i64, stat.size() as i64, stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()]
}
