//! Forks a worker, places it, and executes its program.
//!
//! It is a real fork: under `posix_spawn` the worker's peak memory would start from the parent's. The child reads the
//! clock itself just before `exec`, so neither the fork nor the placing is timed. It takes a page fault for each
//! stretch of code that it runs, so whatever can be made ready before the fork is.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, Signal};

use super::exec::Exec;
use super::notebook::{self, Started};
use super::{Reaper, program, reaper};
use crate::cgroup::Cgroup;
use crate::sandbox::Rules;
use crate::sysroot::{Sysroot, field};
use crate::{affinity, checked, memory};

pub struct Spawn<'a> {
    pub argv: &'a [OsString],
    pub env: &'a [(OsString, OsString)],
    pub cwd: &'a Path,
    /// They become descriptors 0, 1, 2 and so on.
    pub descriptors: &'a [BorrowedFd<'a>],
    pub cpus: &'a [u32],
    /// Whether the kernel must grant exactly `cpus`.
    pub pinned: bool,
    pub numa_node: Option<u32>,
    pub cgroup: Option<&'a Cgroup>,
    pub sandbox: Option<&'a Rules>,
}

/// A forked worker. It leads a process group of its own.
pub struct Child {
    pub pid: Pid,
    program: PathBuf,
    notes: File,
}

impl Spawn<'_> {
    /// The reaper vouches that this process has one thread, so the child may do more than a signal handler may.
    pub fn start(&self, _: &Reaper) -> io::Result<Child> {
        let program = program::find(self.argv, self.env, self.cwd)?;
        let exec = Exec::new(
            program.as_os_str().as_bytes().to_vec(),
            self.argv.iter().map(|word| word.as_bytes().to_vec()),
            self.env.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'=')),
        )?;
        let cwd = CString::new(self.cwd.as_os_str().as_bytes())?;
        let (notes, notebook) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let notebook = File::from(self.out_of_the_way(&notebook)?);
        let copies = self.descriptors.iter().map(|fd| self.out_of_the_way(fd)).collect::<io::Result<Vec<_>>>()?;
        let parent = process::getpid();

        let (forked, in_cgroup) = fork(self.cgroup)?;
        if let Some(pid) = Pid::from_raw(forked) {
            return Ok(Child { pid, program, notes: notes.into() });
        }
        match self.prepare(parent, in_cgroup, &cwd, &copies).and_then(|()| notebook::write_readings(&notebook)) {
            Ok(()) => notebook::write_exec_error(&notebook, &exec.run(notebook.as_raw_fd())),
            Err(reason) => notebook::write_refusal(&notebook, &reason),
        }
        // SAFETY: ends the child without running the destructors of the parent's values.
        unsafe { libc::_exit(127) }
    }

    /// Runs in the child.
    fn prepare(&self, parent: Pid, in_cgroup: bool, cwd: &CStr, descriptors: &[OwnedFd]) -> io::Result<()> {
        process::setpgid(None, None)?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(parent) {
            return Err(io::Error::other("its supervisor has died"));
        }
        self.cgroup.filter(|_| !in_cgroup).map(Cgroup::enter).transpose()?;
        if self.pinned { affinity::pin(self.cpus) } else { affinity::offer(self.cpus) }?;
        self.numa_node.map(memory::bind).transpose()?;
        process::chdir(cwd)
            .map_err(|error| io::Error::other(format!("cannot work in {}: {error}", self.cwd.display())))?;
        self.sandbox.map(Rules::enforce).transpose()?;
        for (number, copy) in (0..).zip(descriptors) {
            // SAFETY: the child never again uses a value that owned the descriptor which this replaces.
            checked(unsafe { libc::dup2(copy.as_raw_fd(), number) })?;
        }
        // SAFETY: only sets a flag. It covers what the agent itself inherited, on kernels from 5.11.
        unsafe { libc::syscall(libc::SYS_close_range, descriptors.len(), u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        reaper::unblock_signals()
    }

    /// A copy of a descriptor, above the numbers that the worker's will take.
    fn out_of_the_way(&self, descriptor: impl AsFd) -> io::Result<OwnedFd> {
        Ok(rustix::io::fcntl_dupfd_cloexec(descriptor, self.descriptors.len() as RawFd)?)
    }
}

impl Child {
    /// Kills the worker and its process group. Call it only before the worker has been reaped.
    pub fn kill(&self) {
        process::kill_process_group(self.pid, Signal::KILL).ok();
        process::kill_process(self.pid, Signal::KILL).ok();
    }

    /// Whether the worker's only thread is blocked reading from `pipe`, where the kernel lets us see that.
    pub fn is_reading(&self, pipe: BorrowedFd) -> bool {
        let (root, folder) = (Sysroot::live(), format!("proc/{}", self.pid.as_raw_nonzero()));
        let read_file = || {
            let call = root.text(&format!("{folder}/syscall"))?;
            let descriptor = call.strip_prefix(&format!("{} 0x", libc::SYS_read))?.split(' ').next()?;
            rustix::fs::stat(root.path(&format!("{folder}/fd/{}", u32::from_str_radix(descriptor, 16).ok()?))).ok()
        };
        let same = |(a, b): (rustix::fs::Stat, rustix::fs::Stat)| (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino);
        root.text(&format!("{folder}/status")).is_some_and(|status| field(&status, "Threads") == Some("1"))
            && read_file().zip(rustix::fs::fstat(pipe).ok()).is_some_and(same)
    }

    /// How the start went, or why there was none. Call it once the worker has ended. `None`: it was killed first.
    pub fn started(self) -> Result<Option<Started>, String> {
        notebook::read(self.notes, &self.program)
    }
}

/// Returns the child's id, or 0 in the child, and whether the child was born in `cgroup`.
fn fork(cgroup: Option<&Cgroup>) -> io::Result<(i32, bool)> {
    // Moving a process between cgroups waits many milliseconds for the kernel, so it is only the fallback.
    if let Some(cgroup) = cgroup {
        const CLONE_INTO_CGROUP: u64 = 1 << 33;
        // `struct clone_args`, of which this sets `flags`, `exit_signal` and `cgroup`.
        let arguments =
            [CLONE_INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, cgroup.folder.as_raw_fd() as u64];
        // SAFETY: with these arguments it is a plain fork, of a process with one thread.
        let forked = unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) };
        if forked >= 0 {
            return Ok((forked as i32, true));
        }
    }
    // SAFETY: the process has one thread, so the child inherits no held lock and needs none of libc's fork handlers.
    let forked = unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD as usize, 0usize, 0usize, 0usize, 0usize) };
    Ok((checked(forked)? as i32, false))
}
