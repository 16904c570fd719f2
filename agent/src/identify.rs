//! The identity of what a job uses on this host without sending it: programs, interpreters and host inputs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use quartet_campaign::digest::{Digest, Hasher};
use quartet_proto::{Command, IdentifyRequest, Identity};
use walkdir::WalkDir;

use crate::machine::Pass;
use crate::runner::environment;
use crate::stamp;

pub fn identify(request: &IdentifyRequest, pass: &mut Pass) -> Result<Vec<Identity>> {
    pass.admit()?;
    let mut paths: BTreeSet<_> = request.paths.iter().map(PathBuf::from).collect();
    for command in &request.commands {
        let program = locate(command.argv.first().context("a command is empty")?, command)?;
        let mut start = Vec::new();
        File::open(&program)
            .and_then(|file| file.take(256).read_to_end(&mut start))
            .with_context(|| unreadable(&program))?;
        for interpreter in quartet_campaign::program::interpreters(&start) {
            paths.insert(locate(&interpreter, command).with_context(|| format!("{} needs it", program.display()))?);
        }
        paths.insert(program);
    }
    paths.iter().map(|path| identity(path, pass).with_context(|| unreadable(path))).collect()
}

/// Fails if something has changed since it was identified.
pub fn check(pinned: &[Identity]) -> Result<()> {
    for Identity { path, stamp, .. } in pinned {
        let unchanged = stamp::of(Path::new(path)).is_ok_and(|now| now.0 == **stamp);
        ensure!(unchanged, "{path} changed after the plan was frozen; leave it alone while a campaign runs");
    }
    Ok(())
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn locate(program: &str, command: &Command) -> Result<PathBuf> {
    if program.contains('/') {
        return Ok(Path::new(&command.cwd).join(program).components().collect());
    }
    let search = environment::search_path(command);
    let runnable = |path: &PathBuf| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    std::env::split_paths(&search).map(|folder| Path::new(&command.cwd).join(folder).join(program)).find(runnable).with_context(|| {
        if command.inherit_all_env {
            return format!("there is no `{program}` in PATH; write `./{program}` for a program in this folder");
        }
        format!(
            "there is no `{program}` in the worker's PATH ({}); give its absolute path, `{{stage}}/{program}` if it \
             is staged, or add \"inherit_env\": [\"PATH\"]",
            search.display()
        )
    })
}

fn identity(path: &Path, pass: &mut Pass) -> Result<Identity> {
    let stamp = stamp::of(path)?;
    let mut hash = |file: &Path| Digest::of_reader(pass.pace(File::open(file)?)).map(|(digest, _)| digest);
    let sha256 = if path.is_file() {
        hash(path)?
    } else {
        ensure!(path.is_dir(), "it is neither a file nor a folder");
        let mut listing = Hasher::default();
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
            let entry = entry?;
            if entry.file_type().is_file() {
                listing.update(entry.path().strip_prefix(path)?.as_os_str().as_bytes());
                listing.update(&[0]);
                listing.update(&hash(entry.path())?.0);
            }
        }
        listing.finish()
    };
    Ok(Identity { path: path.display().to_string(), sha256: sha256.0.into(), stamp: stamp.0.into() })
}
