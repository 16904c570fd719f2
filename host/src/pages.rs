//! Which NUMA node holds the pages of a buffer.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::ptr::null;

use libc::c_int;

use crate::checked;

/// How many of the pages under `bytes` lie on each node. A page that is not in memory is an error.
pub fn by_node(bytes: &[u8]) -> io::Result<BTreeMap<u32, usize>> {
    // SAFETY: it only reads a setting.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let range = bytes.as_ptr_range();
    let pages = Vec::from_iter((range.start.addr() / page * page..range.end.addr()).step_by(page));
    let mut nodes: Vec<c_int> = vec![0; pages.len()];
    // SAFETY: without target nodes nothing moves. The kernel reads one address and writes one int for each page.
    checked(unsafe {
        libc::syscall(libc::SYS_move_pages, 0, pages.len(), pages.as_ptr(), null::<c_int>(), nodes.as_mut_ptr(), 0)
    })?;
    let mut counts = BTreeMap::new();
    for node in nodes {
        *counts.entry(u32::try_from(node).map_err(|_| io::Error::from_raw_os_error(-node))?).or_default() += 1;
    }
    Ok(counts)
}
