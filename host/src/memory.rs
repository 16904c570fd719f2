//! How much memory there is, and the NUMA node that it comes from.
#![allow(unsafe_code)]

use std::io;

use libc::{MPOL_BIND, MPOL_DEFAULT, c_int, c_ulong};

use rustix::process::{Resource, getrlimit};

use crate::sysroot::Sysroot;
use crate::{cgroup, checked, facts};

const WORD_BITS: usize = c_ulong::BITS as usize;
/// The most that Linux can be built for.
const MAX_NODES: usize = 1024;
/// The kernel takes one bit fewer than it is told.
const MASK_BITS: usize = MAX_NODES + 1;

type NodeMask = [c_ulong; MAX_NODES / WORD_BITS];

/// The most bytes that this process could fill without swapping, being refused or being killed.
pub fn available() -> Option<u64> {
    let root = Sysroot::live();
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    limits.into_iter().chain([facts::memory_bytes(root, "MemAvailable"), cgroup::memory_limit(root)]).flatten().min()
}

/// Takes all new memory of the calling thread, and of those that it starts, from `node`. It is read back.
pub fn bind(node: u32) -> io::Result<()> {
    match set_policy(node as usize).and_then(|()| bound_nodes()) {
        Ok(granted) if granted == Some(vec![node]) => Ok(()),
        Ok(_) => Err(io::Error::other(format!("the kernel did not bind memory to node {node}"))),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot bind memory to node {node}: {error}"))),
    }
}

fn set_policy(node: usize) -> io::Result<()> {
    let mut mask = NodeMask::default();
    *mask.get_mut(node / WORD_BITS).ok_or(io::ErrorKind::InvalidInput)? = 1 << (node % WORD_BITS);
    Policy { mode: MPOL_BIND, mask }.apply()
}

/// The nodes that the calling thread is bound to, if it is. Container runtimes often forbid the call.
pub fn bound_nodes() -> io::Result<Option<Vec<u32>>> {
    Ok(Policy::current()?.bound_nodes())
}

/// A thread's memory policy, whatever kind it is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    mode: c_int,
    mask: NodeMask,
}

impl Policy {
    #[inline]
    pub fn current() -> io::Result<Self> {
        let (mut mode, mut mask) = (MPOL_DEFAULT, NodeMask::default());
        // SAFETY: the kernel writes one int, and `MAX_NODES` bits, which the mask has.
        checked(unsafe {
            libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, &raw mut mask, MASK_BITS, 0usize, 0usize)
        })?;
        Ok(Self { mode, mask })
    }

    pub(crate) fn bound_nodes(&self) -> Option<Vec<u32>> {
        let nodes = (0..MAX_NODES).filter(|node| self.mask[node / WORD_BITS] >> (node % WORD_BITS) & 1 == 1);
        (self.mode == MPOL_BIND).then(|| nodes.map(|node| node as u32).collect())
    }

    /// Makes it the calling thread's.
    pub fn apply(&self) -> io::Result<()> {
        // SAFETY: the kernel reads `MAX_NODES` bits, which the mask has.
        checked(unsafe { libc::syscall(libc::SYS_set_mempolicy, self.mode, self.mask.as_ptr(), MASK_BITS) }).map(drop)
    }
}
