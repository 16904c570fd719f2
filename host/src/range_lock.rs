//! Locks on byte ranges of a file. They belong to the open file, not to the process, so they also work between
//! threads, and the kernel drops them when their holder dies.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

#[derive(Clone, Copy)]
pub enum Access {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
}

/// Sleeps until the range can be had.
pub fn lock(file: &File, range: Range<u64>, access: Access) -> io::Result<()> {
    control(file, libc::F_OFD_SETLKW, access as i32, range).map(drop)
}

pub fn unlock(file: &File, range: Range<u64>) -> io::Result<()> {
    control(file, libc::F_OFD_SETLK, libc::F_UNLCK, range).map(drop)
}

/// Whether another open file holds part of the range exclusively.
pub fn is_held(file: &File, range: Range<u64>) -> io::Result<bool> {
    Ok(control(file, libc::F_OFD_GETLK, libc::F_RDLCK, range)? != libc::F_UNLCK)
}

#[allow(unsafe_code)]
fn control(file: &File, command: i32, kind: i32, range: Range<u64>) -> io::Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start as _,
        l_len: (range.end - range.start) as _,
        l_pid: 0,
    };
    loop {
        // SAFETY: the three commands used here take a pointer to one `flock`, which outlives the call.
        if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == 0 {
            return Ok(lock.l_type.into());
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}
