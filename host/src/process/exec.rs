//! A forked child's last steps: shed the parent's memory, read the clock, and execute the program.
//!
//! Peak memory survives `exec`, and the kernel maps code in pieces of up to 2 MiB. Left alone, the few functions that
//! the child has run would put a floor of several megabytes under every worker's peak.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::OnceLock;

use libc::{c_char, c_int, c_void};
use rustix::fs::{Mode, OFlags};

/// The address and length of some whole pages.
type Pages = (usize, usize);

/// A call of `execve`, prepared before the fork.
pub struct Exec {
    path: CStrings,
    argv: CStrings,
    env: CStrings,
    clean_pages: &'static [Pages],
}

impl Exec {
    pub fn new(
        path: Vec<u8>,
        argv: impl Iterator<Item = Vec<u8>>,
        env: impl Iterator<Item = Vec<u8>>,
    ) -> io::Result<Self> {
        static CLEAN_PAGES: OnceLock<Vec<Pages>> = OnceLock::new();
        let clean_pages = CLEAN_PAGES.get_or_init(clean_pages);
        Ok(Self { path: CStrings::new([path])?, argv: CStrings::new(argv)?, env: CStrings::new(env)?, clean_pages })
    }

    /// Writes the monotonic time to `notebook` as a native `u64` of nanoseconds. Returns only if `execve` fails.
    #[inline]
    pub fn run(&self, notebook: RawFd) -> io::Error {
        let peak = rustix::fs::open(c"/proc/self/clear_refs", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
        let peak = peak.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        let (path, argv, env) = (self.path.pointers[0], self.argv.pointers.as_ptr(), self.env.pointers.as_ptr());
        // SAFETY: the pages are read-only mappings of files, and each list is a terminated one of terminated strings.
        unsafe { shed_and_execute(self.clean_pages, peak, notebook, path, argv, env) };
        io::Error::last_os_error()
    }
}

/// It calls no Rust function, even unoptimised, since that would map the program's code again.
///
/// # Safety
/// Dropping `pages` must lose nothing, and the pointers must be fit for `execve`.
#[inline(never)]
unsafe fn shed_and_execute(
    mut pages: &[Pages],
    clear_refs: RawFd,
    notebook: RawFd,
    path: *const c_char,
    argv: *const *const c_char,
    env: *const *const c_char,
) {
    // SAFETY: see above. The other pointers are to locals of the sizes given.
    unsafe {
        while let [(address, length), rest @ ..] = pages {
            libc::madvise(*address as *mut c_void, *length, libc::MADV_DONTNEED);
            pages = rest;
        }
        let reset_peak = b'5';
        libc::write(clear_refs, &raw const reset_peak as *const c_void, 1);
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now);
        let now_ns = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        libc::write(notebook, &raw const now_ns as *const c_void, 8);
        libc::execve(path, argv, env);
    }
}

/// The code and constants of the program and its libraries, which the kernel can read again from their files.
fn clean_pages() -> Vec<Pages> {
    extern "C" fn collect(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader describes one object and its headers; `found` is the list below.
        let (base, headers, found) = unsafe {
            let headers = std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
            ((*object).dlpi_addr as usize, headers, &mut *found.cast::<Vec<Pages>>())
        };
        let page = rustix::param::page_size();
        for segment in headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0) {
            let start = base + segment.p_vaddr as usize;
            let (first, end) = (start.next_multiple_of(page), (start + segment.p_memsz as usize) / page * page);
            found.extend((first < end).then(|| (first, end - first)));
        }
        0
    }
    let (mut found, page) = (Vec::<Pages>::new(), rustix::param::page_size());
    let own_code = shed_and_execute as *const () as usize / page * page;
    // SAFETY: the list outlives the call. The advice changes no contents: it gives the last function a mapping of
    // its own, so that running it brings none of its neighbours back.
    unsafe {
        libc::dl_iterate_phdr(Some(collect), (&raw mut found).cast());
        libc::madvise(own_code as *mut c_void, 2 * page, libc::MADV_RANDOM);
    }
    found
}

/// A list of strings as `execve` takes it.
struct CStrings {
    _strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl CStrings {
    fn new(strings: impl IntoIterator<Item = Vec<u8>>) -> io::Result<Self> {
        let strings = strings.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>();
        let strings = strings.map_err(|_| io::Error::other("its command or environment holds a NUL character"))?;
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { _strings: strings, pointers })
    }
}
