//! Tells Nsight Systems when to record, and names each call with an NVTX range.

use std::ffi::{CStr, c_char, c_int};

use anyhow::{Context, Result};
use cudarc::driver::sys;
use libloading::Library;

use super::{Card, check};

/// NVTX as a library: the first is in CUDA 12, and the second took its place.
const NAMES: [&str; 2] = ["libnvToolsExt.so.1", "libnvtx3interop.so.1"];

pub struct Profiler {
    push: unsafe extern "C" fn(*const c_char) -> c_int,
    pop: unsafe extern "C" fn() -> c_int,
}

impl Profiler {
    /// Has the profiler record `calls`, and nothing before or after.
    pub fn capture<R>(card: &Card, calls: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        // SAFETY: the types are those of nvToolsExt.h, and the library is never unloaded.
        let profiler = unsafe {
            let library = NAMES.into_iter().find_map(|name| Library::new(name).ok());
            let missing = format!("--cuda-profiler needs {}; install cuda-nvtx", NAMES.join(" or "));
            let library = Box::leak(Box::new(library.context(missing)?));
            Self { push: *library.get(b"nvtxRangePushA")?, pop: *library.get(b"nvtxRangePop")? }
        };
        card.context.enter()?;
        // SAFETY: it takes nothing but the current context.
        check("start the profiler", unsafe { sys::cuProfilerStart() })?;
        let result = calls(&profiler);
        // SAFETY: as above.
        let stopped = check("stop the profiler", unsafe { sys::cuProfilerStop() });
        result.and_then(|value| stopped.map(|()| value))
    }

    pub fn range<R>(&self, name: &CStr, call: impl FnOnce() -> R) -> R {
        // SAFETY: the name is a C string.
        unsafe { (self.push)(name.as_ptr()) };
        let result = call();
        // SAFETY: it ends the range above.
        unsafe { (self.pop)() };
        result
    }
}
