//! The CPUs that a thread may run on.

use std::io;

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
    sched_setaffinity(None, &wanted)?;
    let granted = sched_getaffinity(None)?;
    if granted == wanted {
        Ok(())
    } else {
        Err(io::Error::other(format!("asked for CPUs {cpus:?}, but the kernel granted {:?}", list(&granted))))
    }
}

pub(crate) fn mask(cpus: &[u32]) -> io::Result<CpuSet> {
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
