//! The CPUs that a thread may run on.

use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

/// The calling thread's CPUs, ascending.
pub fn current() -> io::Result<Vec<u32>> {
    of(None)
}

/// The CPUs of a thread, or of the caller for `None`.
pub fn of(thread: Option<Pid>) -> io::Result<Vec<u32>> {
    Ok(list(&sched_getaffinity(thread)?))
}

/// Confines the calling thread to exactly `cpus`. The kernel narrows a request silently, so it is read back.
pub fn pin(cpus: &[u32]) -> io::Result<()> {
    let wanted = mask(cpus)?;
    sched_setaffinity(None, &wanted)
        .map_err(|error| io::Error::other(format!("asked for CPUs {cpus:?}, but the kernel granted none: {error}")))?;
    let granted = sched_getaffinity(None)?;
    if granted == wanted {
        Ok(())
    } else {
        Err(io::Error::other(format!("asked for CPUs {cpus:?}, but the kernel granted {:?}", list(&granted))))
    }
}

/// Lets the calling thread run on as many of `cpus` as the kernel allows.
pub(crate) fn offer(cpus: &[u32]) -> io::Result<()> {
    Ok(sched_setaffinity(None, &mask(cpus)?)?)
}

/// The process's CPUs from before it stepped aside, while it has.
static BEFORE_ASIDE: Mutex<Option<Vec<u32>>> = Mutex::new(None);

/// The CPUs that this process may give to work: its own, and any that it has stepped aside from.
pub fn allowed() -> io::Result<Vec<u32>> {
    BEFORE_ASIDE.lock().unwrap_or_else(PoisonError::into_inner).clone().map_or_else(current, Ok)
}

/// Keeps every thread of this process on a few CPUs until it is dropped.
pub struct Aside(());

impl Aside {
    pub fn to(cpus: &[u32]) -> io::Result<Self> {
        let mut before = BEFORE_ASIDE.lock().unwrap_or_else(PoisonError::into_inner);
        before.get_or_insert(current()?);
        move_all_threads(cpus)?;
        Ok(Self(()))
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        let mut before = BEFORE_ASIDE.lock().unwrap_or_else(PoisonError::into_inner);
        before.take_if(|cpus| move_all_threads(cpus).is_ok());
    }
}

fn move_all_threads(cpus: &[u32]) -> io::Result<()> {
    let set = mask(cpus)?;
    for thread in fs::read_dir("/proc/self/task")? {
        let id = thread?.file_name().to_string_lossy().parse().ok().and_then(Pid::from_raw);
        match sched_setaffinity(id, &set) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn mask(cpus: &[u32]) -> io::Result<CpuSet> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        if cpu as usize >= CpuSet::MAX_CPU {
            return Err(io::Error::other(format!("CPU {cpu} is past the limit of {} CPUs", CpuSet::MAX_CPU)));
        }
        set.set(cpu as usize);
    }
    Ok(set)
}

pub(crate) fn list(set: &CpuSet) -> Vec<u32> {
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect()
}
