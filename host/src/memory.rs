//! The NUMA node that memory comes from.
#![allow(unsafe_code)]

use std::io;
use std::ptr::null_mut;

use libc::{MPOL_BIND, MPOL_DEFAULT, c_int, c_long, c_ulong};

const WORD_BITS: usize = c_ulong::BITS as usize;
/// The most that Linux can be built for.
const MAX_NODES: usize = 1024;
/// The kernel takes one bit fewer than it is told.
const MASK_BITS: usize = MAX_NODES + 1;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct NodeMask([c_ulong; MAX_NODES / WORD_BITS]);

impl NodeMask {
    pub fn of(node: u32) -> io::Result<Self> {
        let mut mask = Self::default();
        let word = mask.0.get_mut(node as usize / WORD_BITS);
        *word.ok_or_else(|| io::Error::other(format!("there is no node {node}")))? = 1 << (node as usize % WORD_BITS);
        Ok(mask)
    }

    pub fn list(&self) -> Vec<u32> {
        (0..MAX_NODES)
            .filter(|node| self.0[node / WORD_BITS] >> (node % WORD_BITS) & 1 == 1)
            .map(|n| n as u32)
            .collect()
    }

    /// Binds the calling thread. It does not allocate, so it may run between `fork` and `exec`.
    pub fn bind(&self) -> io::Result<()> {
        // SAFETY: the kernel reads `MAX_NODES` bits, which the mask has.
        checked(unsafe { libc::syscall(libc::SYS_set_mempolicy, MPOL_BIND, self.0.as_ptr(), MASK_BITS) })
    }

    /// The nodes that the calling thread is bound to, if it is. It does not allocate either.
    pub fn bound() -> io::Result<Option<Self>> {
        let (mut mode, mut mask): (c_int, _) = (MPOL_DEFAULT, Self::default());
        // SAFETY: the kernel writes one int, and `MAX_NODES` bits, which the mask has.
        checked(unsafe {
            libc::syscall(
                libc::SYS_get_mempolicy,
                &raw mut mode,
                mask.0.as_mut_ptr(),
                MASK_BITS,
                null_mut::<u8>(),
                0usize,
            )
        })?;
        Ok((mode == MPOL_BIND).then_some(mask))
    }
}

/// Takes all new memory of the calling thread, and of those that it starts, from `node`. It is read back.
pub fn bind(node: u32) -> io::Result<()> {
    let wanted = NodeMask::of(node)?;
    match wanted.bind().and_then(|()| NodeMask::bound()) {
        Ok(granted) if granted == Some(wanted) => Ok(()),
        Ok(_) => Err(io::Error::other(format!("the kernel did not bind memory to node {node}"))),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot bind memory to node {node}: {error}"))),
    }
}

/// Container runtimes often forbid the NUMA calls.
pub(crate) fn calls_allowed() -> bool {
    NodeMask::bound().is_ok()
}

fn checked(result: c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
