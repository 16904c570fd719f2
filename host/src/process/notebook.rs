//! What a forked child tells its parent, through a pipe that closes on `exec`. Nobody reads it until the child has ended.
//!
//! The child writes either [`REFUSED`] and a reason, or [`Readings`], then the time, and then an error number if `exec`
//! fails. All are native values: encoding them would cost the child a page fault for each function that it ran.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::path::Path;

use quartet_campaign::process::{Observed, Usage};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{program, reaper};
use crate::memory::Policy;
use crate::{affinity, checked};

/// No reading begins with this byte, since each begins with a zero word.
const REFUSED: u8 = 1;

/// Plain integers, for which any bytes are valid.
#[repr(C)]
struct Readings {
    zero: usize,
    cpus: CpuSet,
    memory: Policy,
    usage: libc::rusage,
}

/// What a worker saw of itself just before `exec`.
pub struct Started {
    pub observed: Observed,
    /// What it had used by then, which is not the program's doing.
    pub usage: Usage,
    pub monotonic_ns: u64,
}

/// Reads back the calling process's placement.
#[inline]
pub fn write_readings(notebook: &File) -> io::Result<()> {
    let (cpus, memory) = (sched_getaffinity(None)?, Policy::current().unwrap_or_default());
    // SAFETY: `rusage` is plain integers, and each pointer is to a live value of the size that the call expects.
    unsafe {
        let mut readings = Readings { zero: 0, cpus, memory, usage: zeroed() };
        libc::syscall(libc::SYS_getrusage, libc::RUSAGE_SELF, &raw mut readings.usage);
        checked(libc::write(notebook.as_raw_fd(), (&raw const readings).cast(), size_of::<Readings>())).map(drop)
    }
}

pub fn write_refusal(mut notebook: &File, reason: &io::Error) {
    notebook.write_all(&[&[REFUSED], reason.to_string().as_bytes()].concat()).ok();
}

pub fn write_exec_error(mut notebook: &File, error: &io::Error) {
    notebook.write_all(&error.raw_os_error().unwrap_or_default().to_ne_bytes()).ok();
}

/// How the start of `program` went, or why there was none. `None`: the child was killed first.
pub fn read(mut notebook: File, program: &Path) -> Result<Option<Started>, String> {
    let mut bytes = Vec::with_capacity(2 * size_of::<Readings>());
    notebook.read_to_end(&mut bytes).ok();
    if let [REFUSED, reason @ ..] = &bytes[..] {
        return Err(String::from_utf8_lossy(reason).into_owned());
    }
    let Some((readings, rest)) = bytes.split_first_chunk::<{ size_of::<Readings>() }>() else { return Ok(None) };
    let Some((&time, rest)) = rest.split_first_chunk() else { return Ok(None) };
    if let Some(&errno) = rest.first_chunk() {
        return Err(program::explain(program, i32::from_ne_bytes(errno)));
    }
    // SAFETY: there are enough bytes, and any are valid.
    let Readings { cpus, memory, usage, .. } = unsafe { readings.as_ptr().cast::<Readings>().read_unaligned() };
    let observed = Observed { cpus: affinity::list(&cpus), memory_nodes: memory.bound_nodes(), ..Observed::default() };
    Ok(Some(Started { observed, usage: reaper::convert(&usage), monotonic_ns: u64::from_ne_bytes(time) }))
}
