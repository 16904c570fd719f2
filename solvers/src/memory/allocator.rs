//! The system's allocator, except that running out is a failed run and not an abort. What a factorisation or a
//! matrix file needs cannot be known beforehand.
//!
//! A refusal is only noted, since its caller may handle it. Rust aborts if not, and that is where the run is failed.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::SIGABRT;
use signal_hook::low_level;

use crate::failure::FAILED;

pub struct Allocator;

static HAS_REFUSED: AtomicBool = AtomicBool::new(false);

pub fn fail_on_unhandled_refusal() -> io::Result<()> {
    let fail = || {
        if HAS_REFUSED.load(Ordering::Relaxed) {
            let _ = io::stderr().write_all(b"error: out of memory; choose a smaller case, or give the process more\n");
            low_level::exit(FAILED.into());
        }
    };
    // SAFETY: the handler allocates nothing, and the lock on stderr is one that the aborting thread may take again.
    unsafe { low_level::register(SIGABRT, fail) }.map(drop)
}

#[inline]
fn granted(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        HAS_REFUSED.store(true, Ordering::Relaxed);
    }
    memory
}

// SAFETY: every call is passed on unchanged, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        granted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        granted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above.
        granted(unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe { System.dealloc(memory, layout) }
    }
}
