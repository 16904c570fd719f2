//! Makes this process the parent of every orphan below it, and reaps them.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, c_int};
use quartet_campaign::process::{End, Usage};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal};

use crate::sysroot::Sysroot;
use crate::{affinity, checked, clock};

const WATCHED: [c_int; 5] = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// Its descriptor is readable when a child has ended, or a signal has asked this process to stop.
pub struct Reaper {
    signals: File,
    /// Signal masks and parent-death signals belong to a thread.
    _one_thread: PhantomData<*const ()>,
}

/// A reaped child.
pub struct Exit {
    pub pid: Pid,
    pub end: End,
    pub monotonic_ns: u64,
    pub usage: Usage,
    /// Where its main thread was allowed to run when it ended.
    pub cpus: Option<Vec<u32>>,
}

impl Reaper {
    /// The process must have one thread, and start no other.
    pub fn new() -> io::Result<Self> {
        if Sysroot::live().entries("proc/self/task", "").len() != 1 {
            return Err(io::Error::other("workers must be forked from a process with one thread"));
        }
        process::set_child_subreaper(Some(process::getpid()))?;
        let watched = set_of(&WATCHED);
        for signal in WATCHED.into_iter().chain([SIGPIPE]) {
            // SAFETY: the set is live, and no handler is installed. Workers would inherit an "ignore", and on SIGCHLD
            // it would make the kernel discard exit statuses.
            unsafe {
                checked(libc::sigprocmask(libc::SIG_BLOCK, &set_of(&[signal]), null_mut()))?;
                libc::signal(signal, libc::SIG_DFL);
            }
        }
        // SAFETY: the set is initialised, and the new descriptor has no other owner.
        let signals = unsafe {
            File::from_raw_fd(checked(libc::signalfd(-1, &watched, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?)
        };
        Ok(Self { signals, _one_thread: PhantomData })
    }

    /// Takes the pending signals, and says whether one asked this process to stop.
    pub fn told_to_stop(&self) -> bool {
        const RECORD: usize = size_of::<libc::signalfd_siginfo>();
        let mut records = [0; RECORD * WATCHED.len()];
        let length = (&self.signals).read(&mut records).unwrap_or_default();
        records[..length].chunks(RECORD).any(|record| !record.starts_with(&SIGCHLD.to_ne_bytes()))
    }

    /// Reaps one child that has ended, if any has.
    pub fn reap(&self) -> Option<Exit> {
        let monotonic_ns = clock::monotonic_ns();
        let pid = ended_child().ok()??;
        // Only until it is reaped can a process be asked where it was.
        let cpus = affinity::of(Some(pid)).ok();
        // SAFETY: `rusage` is plain integers.
        let (mut status, mut usage) = (0, unsafe { zeroed::<libc::rusage>() });
        // SAFETY: both pointers are to live values of the right types.
        checked(unsafe { libc::wait4(pid.as_raw_pid(), &mut status, libc::__WALL, &mut usage) }).ok()?;
        let end = match libc::WIFEXITED(status) {
            true => End::Exited(libc::WEXITSTATUS(status)),
            false => End::Signalled(libc::WTERMSIG(status)),
        };
        Some(Exit { pid, end, monotonic_ns, usage: convert(&usage), cpus })
    }

    /// Kills and reaps every descendant, a generation at a time, and shows each to `reaped`.
    pub fn sweep(&self, limit: Duration, mut reaped: impl FnMut(Exit)) -> io::Result<()> {
        let started = Instant::now();
        loop {
            std::iter::from_fn(|| self.reap()).for_each(&mut reaped);
            if ended_child().is_err() {
                return Ok(());
            }
            let children = children();
            if started.elapsed() > limit {
                let ids: Vec<_> = children.iter().map(|child| child.as_raw_pid()).collect();
                return Err(io::Error::other(format!("processes {ids:?} cannot be killed")));
            }
            for child in children {
                process::kill_process(child, Signal::KILL).ok();
            }
            // An orphan may be handed over after the scan, and no signal tells of that.
            poll(&mut [PollFd::new(self, PollFlags::IN)], Some(&Timespec { tv_sec: 0, tv_nsec: 20_000_000 })).ok();
            self.told_to_stop();
        }
    }
}

impl AsFd for Reaper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

/// Gives a forked child the signal handling of a program started from a terminal.
#[inline]
pub(super) fn unblock_signals() -> io::Result<()> {
    let (none, old) = (0u64, null_mut::<u64>());
    // SAFETY: the kernel reads one set of that size.
    checked(unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const none, old, 8usize) })
        .map(drop)
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: on Linux all zeroes is the empty set, and each call is given a live set.
    unsafe {
        let mut set = zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// A child that has ended, left unreaped. It is an error if there are no children at all.
fn ended_child() -> io::Result<Option<Pid>> {
    // SAFETY: `siginfo_t` is plain integers; `waitid` leaves it zeroed or fills in a child's fields.
    unsafe {
        let mut info = zeroed::<libc::siginfo_t>();
        checked(libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL))?;
        Ok(Pid::from_raw(info.si_pid()))
    }
}

/// Scans every process, because many kernels are built without `/proc/PID/task/TID/children`.
fn children() -> Vec<Pid> {
    let (root, own) = (Sysroot::live(), std::process::id().to_string());
    let child = |folder: String| {
        let pid = Pid::from_raw(folder.strip_prefix("proc/")?.parse().ok()?)?;
        // The fields after the name, which may itself hold anything, are the state and the parent.
        (root.text(&format!("{folder}/stat"))?.rsplit_once(") ")?.1.split(' ').nth(1)? == own).then_some(pid)
    };
    root.entries("proc", "").into_iter().filter_map(child).collect()
}

pub(super) fn convert(usage: &libc::rusage) -> Usage {
    let nanoseconds = |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
    Usage {
        user_ns: nanoseconds(usage.ru_utime),
        system_ns: nanoseconds(usage.ru_stime),
        peak_memory_bytes: usage.ru_maxrss as u64 * 1024,
        minor_faults: usage.ru_minflt as u64,
        major_faults: usage.ru_majflt as u64,
        voluntary_switches: usage.ru_nvcsw as u64,
        involuntary_switches: usage.ru_nivcsw as u64,
    }
}
