//! Listing and hashing a folder, and refusing what must not be sent.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use quartet_campaign::digest::Digest;
use quartet_campaign::frozen::{File, Payload};
use quartet_campaign::plan::Stage;
use rayon::prelude::*;
use rustix::fs::{Mode, OFlags, openat};
use walkdir::WalkDir;

const MAX_FILES: usize = 500_000;

pub struct Hasher {
    output: PathBuf,
    keys: BTreeSet<Digest>,
    /// Both sides of a calibration are one folder, which is read once.
    known: HashMap<String, Payload>,
}

impl Hasher {
    pub fn new(output: &Path, keys: &[PathBuf]) -> Self {
        let keys = keys.iter().filter_map(|key| hash(key).ok()).filter(|(_, size)| *size > 0).map(|(digest, _)| digest);
        Self { output: real_place(output).unwrap_or_default(), keys: keys.collect(), known: HashMap::new() }
    }

    pub fn folder(&mut self, root: &Path, stage: &Stage) -> Result<Payload> {
        let root = root.canonicalize().with_context(|| format!("cannot read {}", root.display()))?;
        ensure!(root.is_dir(), "{} is a file; give the folder that holds it, and `include` the file", root.display());
        let filter = Filter { include: globs(&stage.include)?, exclude: globs(&stage.exclude)? };
        if let Ok(inside) = self.output.strip_prefix(&root) {
            let (output, root) = (self.output.display(), root.display());
            ensure!(
                !filter.keeps(inside),
                "the output folder {output} is inside {root}; choose another `--output-dir`"
            );
        }
        let paths = drop_bytecode(list(&root, &filter, stage.copy_links)?)?;
        ensure!(
            !paths.is_empty(),
            "{} has no files to send; build it first, and check `include` and `exclude`",
            root.display()
        );
        self.payload(&root, paths)
    }

    pub fn file(&mut self, path: &Path) -> Result<Payload> {
        let path = real_place(path)?;
        ensure!(path.is_file(), "{} is not a file", path.display());
        let (folder, name) = path.parent().zip(path.file_name()).context("it has no folder")?;
        self.payload(folder, vec![text(Path::new(name))?])
    }

    fn payload(&mut self, root: &Path, paths: Vec<String>) -> Result<Payload> {
        let (folder, name) = (fs::File::open(root)?, text(root)?);
        let describe = |path: String| {
            if let Some(known) = self.known.get(&name).and_then(|known| known.file(&path)) {
                return Ok(known.clone());
            }
            let read = || {
                let file = fs::File::from(openat(&folder, &path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?);
                let stat = file.metadata()?;
                std::io::Result::Ok((Digest::of_reader(file.take(stat.len()))?, stat.permissions().mode() & 0o100 != 0))
            };
            let ((sha256, size), executable) = read().with_context(|| format!("cannot read {name}/{path}"))?;
            ensure!(
                !self.keys.contains(&sha256),
                "{name}/{path} is one of the fleet's private keys; move it, or `exclude` it"
            );
            Ok(File { path, size, sha256, executable })
        };
        let payload = Payload::new(name.clone(), paths.into_par_iter().map(describe).collect::<Result<_>>()?);
        self.known.insert(name, payload.clone());
        Ok(payload)
    }
}

pub fn hash(path: &Path) -> Result<(Digest, u64)> {
    fs::File::open(path).and_then(Digest::of_reader).with_context(|| format!("cannot read {}", path.display()))
}

/// A path with the links in its folders resolved, as far as they exist.
pub fn real_place(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|folder| folder.is_dir()).context("it has no folder")?;
    Ok(existing.canonicalize()?.join(path.strip_prefix(existing)?).components().collect())
}

fn text(path: &Path) -> Result<String> {
    Ok(path.to_str().with_context(|| format!("the name {path:?} is not UTF-8; rename it, or `exclude` it"))?.to_owned())
}

struct Filter {
    include: GlobSet,
    exclude: GlobSet,
}

impl Filter {
    /// A glob that matches a folder covers all that is in it.
    fn keeps(&self, path: &Path) -> bool {
        let covers = |globs: &GlobSet| !globs.is_empty() && path.ancestors().any(|path| globs.is_match(path));
        !covers(&self.exclude) && (self.include.is_empty() || covers(&self.include))
    }
}

/// As in `.gitignore`, a glob with no `/` inside matches at any depth.
fn globs(patterns: &[String]) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let pattern = pattern.trim_end_matches('/');
        let anchored = pattern.trim_start_matches("./").trim_start_matches('/');
        let glob = if pattern.contains('/') { anchored.to_owned() } else { format!("**/{pattern}") };
        set.add(GlobBuilder::new(&glob).literal_separator(true).build()?);
    }
    Ok(set.build()?)
}

/// The part of a path that usually holds secrets.
fn private(path: &Path) -> Option<String> {
    let is_template = |name: &str| [".example", ".sample", ".template", ".dist"].iter().any(|end| name.ends_with(end));
    let is_private = |name: &&str| matches!(*name, ".git" | ".env") || name.starts_with(".env.") && !is_template(name);
    path.iter().filter_map(|part| part.to_str()).find(is_private).map(str::to_owned)
}

fn list(root: &Path, filter: &Filter, copy_links: bool) -> Result<Vec<String>> {
    let relative = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
    let walk = WalkDir::new(root).follow_links(copy_links).min_depth(1).into_iter();
    let mut paths = Vec::new();
    for entry in
        walk.filter_entry(|entry| filter.exclude.is_empty() || !filter.exclude.is_match(relative(entry.path())))
    {
        let entry = match entry {
            Err(error) if error.path().is_some_and(|path| path.is_symlink() && !filter.keeps(&relative(path))) => {
                continue;
            }
            entry => entry.context("cannot list the folder; repair or `exclude` this")?,
        };
        let (place, path) = (entry.path().display(), relative(entry.path()));
        if !filter.keeps(&path) || entry.file_type().is_dir() && !entry.path_is_symlink() {
            continue;
        }
        ensure!(copy_links || !entry.path_is_symlink(), "{place} is a symlink; set `copy_links`, or `exclude` it");
        let target = entry.path_is_symlink().then(|| entry.path().canonicalize()).transpose()?;
        if let Some(target) = target.as_ref().filter(|target| !target.starts_with(root)) {
            bail!("{place} links to {}, outside the folder; copy it in, or `exclude` it", target.display());
        }
        if let Some(name) = private(&path).or_else(|| private(&relative(&target?))) {
            bail!("{place} would be sent to every host; add \"{name}\" to the stage's `exclude`, or move it");
        }
        let is_key =
            path.extension().is_some_and(|it| it == "key") && entry.path().with_file_name("controller.pem").exists();
        ensure!(!is_key, "{place} is one of a fleet's private keys; move it, or `exclude` it");
        if !entry.file_type().is_dir() {
            ensure!(entry.file_type().is_file(), "{place} is not a regular file; `exclude` it");
            ensure!(
                paths.len() < MAX_FILES,
                "{} has more than {MAX_FILES} files; `exclude` some, or use `host_inputs`",
                root.display()
            );
            paths.push(text(&path)?);
        }
    }
    Ok(paths)
}

/// Workers never read a stage's `__pycache__`, so it is not sent. Bytecode with no source could run unseen.
fn drop_bytecode(paths: Vec<String>) -> Result<Vec<String>> {
    let (compiled, paths): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| path.ends_with(".pyc"));
    let sources: BTreeSet<_> = paths.iter().filter(|path| path.ends_with(".py")).map(Path::new).collect();
    for path in &compiled {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let Some(package) =
            Some(Path::new(folder)).filter(|folder| folder.ends_with("__pycache__")).and_then(Path::parent)
        else {
            bail!("{path} is bytecode outside `__pycache__`, which Python would run without its source; delete it");
        };
        let source = package.join(format!("{}.py", name.split('.').next().unwrap_or_default()));
        ensure!(
            sources.contains(source.as_path()),
            "{path} is bytecode whose source is not staged; delete it, or `exclude` \"__pycache__\""
        );
    }
    Ok(paths)
}
