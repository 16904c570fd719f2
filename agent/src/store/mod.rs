//! The content-addressed store. It keeps whole trees, named by their manifest's digest, so an unchanged payload is
//! ready with no copying. A new tree takes each file from any tree that has that content, and only what none has
//! is sent. Nothing is trusted at rest: every file is hashed as it is written, copied or claimed.

mod tree;
mod watch;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use quartet_campaign::digest::Digest;
use quartet_proto::missing;
use walkdir::WalkDir;

pub use self::tree::{Listing, Tree, try_claim};
pub use self::watch::Watch;
use crate::machine::Pass;

/// Bounds the search for content that is already here.
const MAX_IDLE_TREES: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the payload needs {needed}, but only {free} of the agent's {quota} quota is free; exclude files from the \
         stage, collect detached campaigns with `controller attach`, or raise the agent's `--quota`"
    )]
    Quota { needed: ByteSize, free: ByteSize, quota: ByteSize },
    #[error("{0} does not match its frozen digest; it changed after the plan was frozen, so freeze a new one")]
    Mismatch(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Store {
    folder: PathBuf,
    /// Evidence lies here. It counts against the quota, and is never collected.
    journals: PathBuf,
    pub quota: u64,
}

/// A job's trees, while their files are being gathered.
pub struct Staging {
    trees: Vec<Tree>,
    /// For each content that must be sent, the files that will hold it.
    wanted: Vec<Vec<missing::File>>,
}

impl Store {
    pub fn open(folder: PathBuf, journals: PathBuf, quota: u64) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        Ok(Self { folder, journals, quota })
    }

    /// Claims a tree for each listing, and fills in all that this host already has.
    pub fn stage(&self, listings: Vec<Listing>, pass: &mut Pass) -> Result<Staging, StoreError> {
        pass.admit()?;
        let trees = self.claim(listings)?;
        let mut lacking: HashMap<Digest, Vec<missing::File>> = HashMap::new();
        for (number, tree) in trees.iter().enumerate() {
            for file in tree.keep_sound_files(pass)? {
                let place = missing::File { tree: number as u32, file: file as u32 };
                lacking.entry(tree.listing.files[file].sha256).or_default().push(place);
            }
        }
        let mut staging = Staging { trees, wanted: Vec::new() };
        let is_donor = |folder: &PathBuf| !staging.trees.iter().any(|tree| tree.is_new && tree.folder == *folder);
        for folder in Vec::from_iter(self.newest_first()?.into_iter().filter(is_donor)) {
            if lacking.is_empty() {
                break;
            }
            for file in Listing::read(&folder).map(|listing| listing.files).unwrap_or_default() {
                let Some(places) = lacking.get(&file.sha256) else { continue };
                let donor = tree::files_of(&folder).join(&file.path);
                if staging.copy(&donor, places, pass)? {
                    lacking.remove(&file.sha256);
                }
            }
        }
        staging.wanted = lacking.into_values().collect();
        staging.wanted.sort_by_key(|places| (places[0].tree, places[0].file));
        Ok(staging)
    }

    fn claim(&self, listings: Vec<Listing>) -> Result<Vec<Tree>, StoreError> {
        // Several `agent stdio` processes may share the store.
        let _lock = lock(&self.folder)?;
        let trees =
            listings.into_iter().map(|listing| Tree::claim(&self.folder, listing)).collect::<io::Result<Vec<_>>>()?;
        let needed: u64 = trees.iter().filter(|tree| tree.is_new).map(|tree| tree.listing.disk_bytes()).sum();
        if needed > 0
            && let Err(error) = self.collect_garbage(needed)
        {
            trees.iter().filter(|tree| tree.is_new).try_for_each(|tree| remove(&tree.folder))?;
            return Err(error);
        }
        Ok(trees)
    }

    /// Deletes unclaimed trees, the least recently used first, until the quota holds and the disk has room.
    fn collect_garbage(&self, needed: u64) -> Result<(), StoreError> {
        let journals = WalkDir::new(&self.journals).max_depth(2).into_iter();
        let mut used: u64 = journals.filter_map(|entry| entry.ok()?.metadata().ok()).map(|stat| stat.len()).sum();
        let mut idle = Vec::new();
        for folder in self.newest_first()? {
            let bytes = Listing::read(&folder).map_or(0, |listing| listing.disk_bytes());
            used += bytes;
            if tree::try_claim(&folder)?.is_some() {
                idle.push((folder, bytes));
            }
        }
        let kept = used - idle.iter().map(|(_, bytes)| bytes).sum::<u64>();
        if kept > self.quota {
            let free = ByteSize(self.quota.saturating_sub(kept - needed));
            return Err(StoreError::Quota { needed: ByteSize(needed), free, quota: ByteSize(self.quota) });
        }
        let disk_is_short =
            || rustix::fs::statvfs(&self.folder).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < needed);
        while used > self.quota || idle.len() > MAX_IDLE_TREES || disk_is_short() {
            let Some((folder, bytes)) = idle.pop() else { break };
            remove(&folder)?;
            used -= bytes;
        }
        Ok(())
    }

    fn newest_first(&self) -> io::Result<Vec<PathBuf>> {
        let mut folders = fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        folders.sort_by_cached_key(|folder| std::cmp::Reverse(tree::last_used(folder)));
        Ok(folders)
    }
}

impl Staging {
    pub fn missing(&self) -> Vec<missing::File> {
        self.wanted.iter().map(|places| places[0]).collect()
    }

    /// Takes the missing files from `upload`, one after another.
    pub fn receive(self, upload: &mut impl Upload) -> Result<Vec<Tree>, StoreError> {
        for places in &self.wanted {
            let (tree, file) = (&self.trees[places[0].tree as usize], places[0].file as usize);
            let path = &tree.listing.files[file].path;
            if !tree.write(file, &mut *upload)? || !self.copy(&tree.root().join(path), &places[1..], upload.pass())? {
                return Err(StoreError::Mismatch(path.clone()));
            }
        }
        Ok(self.trees)
    }

    /// Whether `donor` had the right content for all of `places`.
    fn copy(&self, donor: &Path, places: &[missing::File], pass: &mut Pass) -> io::Result<bool> {
        for place in places {
            let Some((source, _)) = tree::open_plain(rustix::fs::CWD, donor) else { return Ok(false) };
            if !self.trees[place.tree as usize].write(place.file as usize, pass.pace(source))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The bytes of the missing files. Its reads already keep out of slots.
pub trait Upload: Read {
    fn pass(&mut self) -> &mut Pass;
}

/// Waits for a folder's lock, and holds it for as long as the result lives.
pub fn lock(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    file.lock()?;
    Ok(file)
}

/// Deletes a file or a folder, even one that a worker has made read-only.
pub fn remove(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(stat) if stat.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
            fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
            fs::remove_dir(path)
        }),
        _ => fs::remove_file(path),
    }
}
