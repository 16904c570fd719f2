//! One payload on disk: `manifest`, and the `files` that it lists. A job claims it with a lock, so no two share it.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::bytes::Bytes;
use quartet_campaign::digest::Digest;
use quartet_campaign::{frozen, names};
use quartet_proto::Manifest;
use rustix::fs::{Mode, OFlags, openat};
use walkdir::WalkDir;

use super::remove;
use crate::machine::Pass;

const BLOCK_BYTES: u64 = 4096;
const FOLDER_MODE: u32 = 0o755;
const MAX_THREADS: usize = 8;
const MAX_FILE_BYTES: u64 = 1 << 40;

/// Every staged file is this old, so that both sides look alike and any write shows.
const STAGED_AT: Duration = Duration::from_secs(1_700_000_000);

/// A manifest whose paths are known to be safe.
pub struct Listing {
    encoded: Bytes,
    pub files: Vec<frozen::File>,
}

impl Listing {
    pub fn decode(encoded: Bytes) -> Result<Self> {
        let files = (Manifest::decode(encoded.clone())?.files.into_iter())
            .map(|file| {
                ensure!(names::stays_inside(&file.path), "the path {:?} leaves its folder", file.path);
                ensure!(file.size <= MAX_FILE_BYTES, "{:?} is larger than 1 TiB", file.path);
                let sha256 = Digest(file.sha256.try_into().ok().context("a digest is not 32 bytes long")?);
                Ok(frozen::File { path: file.path, size: file.size, sha256, executable: file.executable })
            })
            .collect::<Result<Vec<_>>>()?;
        ensure!(files.is_sorted_by(|a, b| a.path < b.path), "a manifest's paths must ascend");
        Ok(Self { encoded, files })
    }

    pub(super) fn read(folder: &Path) -> Option<Self> {
        Self::decode(fs::read(folder.join("manifest")).ok()?.into()).ok()
    }

    pub(super) fn index_of(&self, path: &str) -> Option<usize> {
        self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok()
    }

    pub(super) fn disk_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size.next_multiple_of(BLOCK_BYTES)).sum::<u64>() + BLOCK_BYTES
    }
}

pub struct Tree {
    pub(super) folder: PathBuf,
    pub(super) listing: Listing,
    pub(super) is_new: bool,
    /// The open root, so that a file's path need not be walked from the top.
    files: File,
    _claim: File,
}

impl Tree {
    /// Takes the first copy that no other job holds. All copies have names of one length.
    pub(super) fn claim(store: &Path, listing: Listing) -> io::Result<Self> {
        let name = Digest::of(&listing.encoded);
        for copy in 0..10_000 {
            let folder = store.join(format!("{name:.16}-{copy:04}"));
            let is_new = !folder.exists();
            fs::create_dir_all(files_of(&folder))?;
            if let Some(claim) = try_claim(&folder)? {
                fs::write(folder.join("manifest"), &listing.encoded)?;
                fs::set_permissions(files_of(&folder), Permissions::from_mode(FOLDER_MODE))?;
                return Ok(Self { files: File::open(files_of(&folder))?, folder, listing, is_new, _claim: claim });
            }
        }
        Err(io::Error::other("too many jobs hold this payload"))
    }

    pub fn root(&self) -> PathBuf {
        files_of(&self.folder)
    }

    /// Deletes whatever differs from the manifest, makes its folders, and gives the files that are then missing.
    pub(super) fn keep_sound_files(&self, pass: &mut Pass) -> io::Result<Vec<usize>> {
        let present = self.keep_listed(pass)?;
        pass.leave();
        let damaged = in_parallel(&present, pass, |&index, pass| (!self.is_sound(index, pass)).then_some(index))?;
        damaged.iter().try_for_each(|&index| remove(&self.root().join(&self.listing.files[index].path)))?;
        let absent = (0..self.listing.files.len()).filter(|index| present.binary_search(index).is_err());
        Ok(absent.chain(damaged).collect())
    }

    /// Leaves exactly the manifest's folders, and of its files those that are there, which it gives in order.
    fn keep_listed(&self, pass: &mut Pass) -> io::Result<Vec<usize>> {
        let root = self.root();
        let mut parents =
            Vec::from_iter(self.listing.files.iter().filter_map(|file| Some(file.path.rsplit_once('/')?.0)));
        parents.dedup();
        let mut folders: BTreeSet<_> = parents.into_iter().flat_map(|parent| Path::new(parent).ancestors()).collect();
        folders.remove(Path::new(""));
        let mut present = Vec::new();
        let mut entries = WalkDir::new(&root).min_depth(1).into_iter();
        while let Some(entry) = entries.next() {
            pass.admit()?;
            let entry = entry?;
            let path =
                entry.path().to_str().and_then(|path| path.get(root.as_os_str().len() + 1..)).unwrap_or_default();
            if entry.file_type().is_dir() {
                if entry.metadata()?.mode() & 0o7777 == FOLDER_MODE && folders.remove(Path::new(path)) {
                    continue;
                }
                entries.skip_current_dir();
            } else if let Some(index) = self.listing.index_of(path) {
                present.push(index);
                continue;
            }
            remove(entry.path())?;
        }
        for folder in folders.into_iter().map(|folder| root.join(folder)) {
            fs::create_dir(&folder)?;
            fs::set_permissions(&folder, Permissions::from_mode(FOLDER_MODE))?;
        }
        present.sort_unstable();
        Ok(present)
    }

    pub(super) fn is_sound(&self, index: usize, pass: &mut Pass) -> bool {
        let wanted = &self.listing.files[index];
        let Some((file, stat)) = open_plain(&self.files, Path::new(&wanted.path)) else { return false };
        (stat.mode() & 0o7777, stat.mtime(), stat.size()) == (mode(wanted), STAGED_AT.as_secs() as i64, wanted.size)
            && Digest::of_reader(pass.pace(file.take(wanted.size))).is_ok_and(|(found, _)| found == wanted.sha256)
    }

    /// Fills a file from `source`, and says whether that was its content. Nothing else stays on disk.
    pub(super) fn write(&self, index: usize, source: impl Read) -> io::Result<bool> {
        let wanted = &self.listing.files[index];
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        let file = File::from(openat(&self.files, &wanted.path, flags, Mode::from_raw_mode(mode(wanted)))?);
        let written = Digest::of_copy(source.take(wanted.size), &file).and_then(|found| {
            if file.metadata()?.mode() & 0o7777 != mode(wanted) {
                file.set_permissions(Permissions::from_mode(mode(wanted)))?;
            }
            file.set_modified(SystemTime::UNIX_EPOCH + STAGED_AT)?;
            Ok(found == (wanted.sha256, wanted.size))
        });
        if !matches!(written, Ok(true)) {
            fs::remove_file(self.root().join(&wanted.path))?;
        }
        written
    }
}

/// Hashes on several cores. Threads of a pool would stay, and could wake during a slot.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    pass: &Pass,
    work: impl Fn(&T, &mut Pass) -> Option<R> + Sync,
) -> io::Result<Vec<R>> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let drain = || {
        let mut pass = pass.another();
        let claimed = std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed)));
        let found = Vec::from_iter(claimed.filter_map(|item| work(item, &mut pass)));
        results.lock().unwrap_or_else(PoisonError::into_inner).extend(found);
    };
    let threads = thread::available_parallelism()?.get().min(MAX_THREADS).min(items.len());
    thread::scope(|scope| {
        (1..threads).try_for_each(|_| thread::Builder::new().spawn_scoped(scope, drain).map(drop))?;
        drain();
        io::Result::Ok(())
    })?;
    Ok(results.into_inner().unwrap_or_else(PoisonError::into_inner))
}

fn mode(file: &frozen::File) -> u32 {
    if file.executable { 0o755 } else { 0o644 }
}

pub(super) fn files_of(folder: &Path) -> PathBuf {
    folder.join("files")
}

pub(super) fn last_used(folder: &Path) -> Option<SystemTime> {
    fs::metadata(folder.join("manifest")).ok()?.modified().ok()
}

/// Locks a folder for as long as the result lives, unless someone else has.
pub fn try_claim(folder: &Path) -> io::Result<Option<File>> {
    let claim = File::open(folder)?;
    match claim.try_lock() {
        Ok(()) => Ok(Some(claim)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Opens a regular file, and nothing that a worker may have put in its place.
pub(super) fn open_plain(folder: impl AsFd, path: &Path) -> Option<(File, Metadata)> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(openat(folder, path, flags, Mode::empty()).ok()?);
    let stat = file.metadata().ok().filter(Metadata::is_file)?;
    Some((file, stat))
}
