//! One payload on disk: `manifest`, and the `files` that it lists. A job claims it with a lock, so no two share it.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::bytes::Bytes;
use quartet_campaign::digest::Digest;
use quartet_campaign::{frozen, names};
use quartet_proto::Manifest;
use rustix::fs::OFlags;
use walkdir::WalkDir;

use super::remove;
use crate::machine::Pass;

const BLOCK_BYTES: u64 = 4096;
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

    pub(super) fn disk_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size.next_multiple_of(BLOCK_BYTES)).sum::<u64>() + BLOCK_BYTES
    }
}

pub struct Tree {
    pub(super) folder: PathBuf,
    pub(super) listing: Listing,
    pub(super) is_new: bool,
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
                return Ok(Self { folder, listing, is_new, _claim: claim });
            }
        }
        Err(io::Error::other("too many jobs hold this payload"))
    }

    pub fn root(&self) -> PathBuf {
        files_of(&self.folder)
    }

    /// Deletes whatever differs from the manifest, makes its folders, and gives the files that are then missing.
    pub(super) fn keep_sound_files(&self, pass: &mut Pass) -> io::Result<Vec<usize>> {
        let root = self.root();
        let paths = || self.listing.files.iter().map(|file| Path::new(&file.path));
        let mut missing: HashMap<_, _> = paths().zip(0..).collect();
        let mut folders: BTreeSet<_> = paths().flat_map(|path| path.ancestors().skip(1)).collect();
        folders.insert(Path::new(""));
        let mut entries = WalkDir::new(&root).into_iter();
        while let Some(entry) = entries.next() {
            pass.admit()?;
            let entry = entry?;
            let path = entry.path().strip_prefix(&root).unwrap_or(entry.path());
            if entry.file_type().is_dir() {
                if entry.metadata()?.mode() & 0o7777 == 0o755 && folders.remove(path) {
                    continue;
                }
                entries.skip_current_dir();
            } else if missing.get(path).is_some_and(|&index| self.is_sound(index, pass)) {
                missing.remove(path);
                continue;
            }
            remove(entry.path())?;
        }
        for folder in folders.into_iter().map(|folder| root.join(folder)) {
            fs::create_dir(&folder)?;
            fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        }
        let mut missing: Vec<_> = missing.into_values().collect();
        missing.sort_unstable();
        Ok(missing)
    }

    pub(super) fn is_sound(&self, index: usize, pass: &mut Pass) -> bool {
        let wanted = &self.listing.files[index];
        let Some(file) = open_plain(&self.root().join(&wanted.path)) else { return false };
        file.metadata()
            .is_ok_and(|stat| stat.mode() & 0o7777 == mode(wanted) && stat.mtime() == STAGED_AT.as_secs() as i64)
            && Digest::of_reader(pass.pace(file)).is_ok_and(|found| found == (wanted.sha256, wanted.size))
    }

    /// Fills a file from `source`, and says whether that was its content. Nothing else stays on disk.
    pub(super) fn write(&self, index: usize, source: impl Read) -> io::Result<bool> {
        let wanted = &self.listing.files[index];
        let path = self.root().join(&wanted.path);
        let mut file = File::create(&path)?;
        let written = Digest::of_copy(source.take(wanted.size), &mut file).and_then(|found| {
            file.set_permissions(Permissions::from_mode(mode(wanted)))?;
            file.set_modified(SystemTime::UNIX_EPOCH + STAGED_AT)?;
            Ok(found == (wanted.sha256, wanted.size))
        });
        if !matches!(written, Ok(true)) {
            fs::remove_file(&path)?;
        }
        written
    }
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
pub(super) fn open_plain(path: &Path) -> Option<File> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = OpenOptions::new().read(true).custom_flags(flags.bits() as i32).open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}
