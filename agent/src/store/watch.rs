//! Catching a worker that edits its payload, in a time that does not grow with the payload.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use anyhow::{Result, bail};
use quartet_campaign::digest::Digest;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use walkdir::WalkDir;

use super::Tree;
use crate::machine::Pass;
use crate::stamp;

const ADVICE: &str = "a worker must leave its payload as it is, and write to its working folder or `{output}`";

/// Verified trees, and the means to tell that they still are.
pub struct Watch {
    pub trees: Vec<Tree>,
    stamps: Vec<Digest>,
    /// Absent when the user's inotify limits are used up; then every check reads the stamps.
    events: Option<Events>,
}

struct Events {
    queue: OwnedFd,
    /// For each watch, the tree and the folder within it.
    folders: HashMap<i32, (usize, PathBuf)>,
}

impl Watch {
    pub fn new(trees: Vec<Tree>) -> io::Result<Self> {
        let events = Events::new(&trees).ok();
        let stamps = trees.iter().map(|tree| stamp::of(&tree.root())).collect::<io::Result<_>>()?;
        Ok(Self { trees, stamps, events })
    }

    /// The check before the first slot, and after each.
    pub fn check_quickly(&self, pass: &mut Pass) -> Result<()> {
        let Some(events) = &self.events else { return self.check_stamps() };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&events.queue, &mut buffer);
        loop {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(()),
                event => event?,
            };
            let Some((tree, folder)) = events.folders.get(&event.wd()) else { return self.check_stamps() };
            let path = folder.join(event.file_name().unwrap_or_default().to_string_lossy().as_ref());
            // A write through a mapping raises no other event, but neither does merely opening for writing.
            let tree = &self.trees[*tree];
            let index = tree.listing.index_of(&path.to_string_lossy());
            if event.events() != ReadFlags::CLOSE_WRITE || !index.is_some_and(|index| tree.is_sound(index, pass)) {
                bail!("the payload was changed at {path:?}; {ADVICE}");
            }
        }
    }

    /// The check after the last slot, which also sees a write through a link from outside the tree.
    pub fn check_stamps(&self) -> Result<()> {
        for (tree, &before) in self.trees.iter().zip(&self.stamps) {
            if !stamp::of(&tree.root()).is_ok_and(|now| now == before) {
                bail!("the payload in {} was changed; {ADVICE}", tree.root().display());
            }
        }
        Ok(())
    }
}

impl Events {
    fn new(trees: &[Tree]) -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let changes = WatchFlags::MODIFY
            | WatchFlags::ATTRIB
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE;
        let mut folders = HashMap::new();
        for (index, root) in trees.iter().map(Tree::root).enumerate() {
            for entry in WalkDir::new(&root).into_iter().filter_entry(|entry| entry.file_type().is_dir()) {
                let folder = entry?.into_path();
                let within = folder.strip_prefix(&root).unwrap_or(&folder).to_owned();
                folders.insert(inotify::add_watch(&queue, &folder, changes)?, (index, within));
            }
        }
        Ok(Self { queue, folders })
    }
}
