//! One controller writes to an evidence folder at a time.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, Signal, fcntl_getlk, kill_process};

use super::hostname;

pub struct Lock {
    path: PathBuf,
    /// Holds the holder's host name, since its process id means nothing elsewhere.
    file: File,
}

impl Lock {
    pub const NAME: &str = ".lock";

    pub fn take(folder: &Path) -> Result<Self> {
        let lock = Self::open(folder)?;
        match fcntl_lock(&lock.file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => {
                bail!("another controller is following {}; `controller status` shows how far it is", folder.display())
            }
            locked => locked?,
        }
        lock.signed()
    }

    /// Tells the holder, if there is one, to cancel its campaign, and waits for it to leave.
    pub fn take_by_cancelling(folder: &Path) -> Result<Self> {
        let lock = Self::open(folder)?;
        if let Some(holder) = fcntl_getlk(&lock.file, &Flock::from(FlockType::WriteLock))? {
            let mut host = String::new();
            (&lock.file).read_to_string(&mut host)?;
            let pid = holder.pid.filter(|_| host == hostname());
            let pid =
                pid.with_context(|| format!("a controller on {host} is following this campaign; cancel it there"))?;
            kill_process(pid, Signal::USR1).context("cannot signal the controller that is following this campaign")?;
        }
        fcntl_lock(&lock.file, FlockOperation::LockExclusive)?;
        lock.signed()
    }

    /// For a folder that no controller will write to again.
    pub fn discard(self) {
        let _ = fs::remove_file(&self.path);
    }

    fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(Self::NAME);
        let file = File::options().read(true).append(true).create(true).open(&path);
        Ok(Self { file: file.with_context(|| format!("cannot write to {}", folder.display()))?, path })
    }

    fn signed(mut self) -> Result<Self> {
        self.file.set_len(0)?;
        self.file.write_all(hostname().as_bytes()).with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(self)
    }
}
