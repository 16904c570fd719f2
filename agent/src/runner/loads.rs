//! Which shared libraries and Python sources a launch and its children loaded. The dynamic loader can log the
//! first, and a fresh bytecode cache mirrors the path of each of the second.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::environment::Environment;
use crate::supervisor::Launch;

const LOADER_LOG: &str = "loader";
const BYTECODE: &str = "PYTHONPYCACHEPREFIX";

pub fn trace(env: &mut Environment, scratch: &Path) {
    env.insert("LD_DEBUG".into(), "libs".into());
    env.insert("LD_DEBUG_OUTPUT".into(), scratch.join(LOADER_LOG).into());
    env.remove(OsStr::new("PYTHONDONTWRITEBYTECODE"));
}

/// Real paths, one a line.
pub fn collect(launch: &Launch, scratch: &Path) -> Vec<u8> {
    let files = |folder: &Path, depth| {
        let entries = WalkDir::new(folder).max_depth(depth).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect::<Vec<_>>()
    };
    let mut loaded = BTreeSet::new();
    for log in files(scratch, 1).into_iter().filter(|log| log.file_stem().is_some_and(|stem| stem == LOADER_LOG)) {
        let log = fs::read(log).unwrap_or_default();
        let libraries = String::from_utf8_lossy(&log);
        loaded.extend(libraries.lines().filter_map(|line| Some(launch.cwd.join(line.split_once("calling init: ")?.1))));
    }
    if let Some(prefix) = launch.env.iter().find(|(name, _)| name == BYTECODE).map(|(_, prefix)| Path::new(prefix)) {
        loaded.extend(files(prefix, usize::MAX).iter().filter_map(|compiled| source_of(compiled, prefix)));
    }
    // Only the folder is resolved: `libz.so.1` must keep the name by which it was asked for.
    let real = |path: &PathBuf| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    loaded.iter().filter_map(real).map(|path| format!("{}\n", path.display())).collect::<String>().into_bytes()
}

/// `PREFIX/a/b.cpython-312.pyc` was compiled from `/a/b.py`.
fn source_of(compiled: &Path, prefix: &Path) -> Option<PathBuf> {
    let (module, _) = compiled.file_name()?.to_str()?.split_once('.')?;
    Some(Path::new("/").join(compiled.strip_prefix(prefix).ok()?).with_file_name(format!("{module}.py")))
}
