//! Hides folders from workers with Landlock, and leaves them the rest of the machine.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

/// Rules that a worker takes on just before `exec`.
pub struct Rules(OwnedFd);

impl Rules {
    /// Forbids reading and changing what is under `hidden` and not under `exposed`. `None` without Landlock.
    pub fn new(hidden: &[PathBuf], exposed: &[PathBuf]) -> io::Result<Option<Self>> {
        // A key may have been deleted since it was listed.
        let present = hidden.iter().filter(|path| !matches!(path.try_exists(), Ok(false)));
        let hidden = present.map(|path| real(path)).collect::<io::Result<Vec<_>>>()?;
        let mut open = exposed.iter().map(|path| real(path)).collect::<io::Result<Vec<_>>>()?;
        around(Path::new("/"), &hidden, &mut open);
        Self::allowing(&open).map_err(io::Error::other)
    }

    /// Binds the calling thread, and all that it starts, for good.
    #[allow(unsafe_code)]
    pub(crate) fn enforce(&self) -> io::Result<()> {
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: the call takes a descriptor and flags, and touches no memory.
        crate::checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) }).map(drop)
    }

    fn allowing(paths: &[PathBuf]) -> Result<Option<Self>, landlock::RulesetError> {
        // A right on a folder covers all below it, so forbidding listings would forbid listing `/`.
        let rights = AccessFs::from_all(ABI::V3) & !AccessFs::ReadDir;
        let ruleset = Ruleset::default().handle_access(rights)?.create()?;
        Ok(Option::from(ruleset.add_rules(path_beneath_rules(paths, rights))?).map(Self))
    }
}

pub(crate) fn supported() -> bool {
    matches!(Rules::allowing(&[]), Ok(Some(_)))
}

fn real(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// Landlock can only allow, so this collects the largest subtrees that hold nothing hidden.
fn around(path: &Path, hidden: &[PathBuf], open: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|secret| secret.starts_with(path)) {
        open.push(path.to_owned());
    } else if !hidden.iter().any(|secret| secret == path) {
        // A link needs no rule, and a rule would follow it, perhaps into what is hidden.
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
            around(&entry.path(), hidden, open);
        }
    }
}
