//! CUDA, loaded at run time: cards, memory, streams and kernels that are compiled for the card at hand.
//!
//! cudarc panics on a missing library or symbol. So each library is looked for first, its version is checked, and
//! nothing newer than CUDA 12.0 is called. All the unsafe code of the GPU workloads is in this folder.
#![allow(unsafe_code)]

mod card;
mod compiler;
mod kernel;
mod memory;
mod product;
mod profiler;
mod stream;

use std::mem::MaybeUninit;

use anyhow::{Result, anyhow};
use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;

pub use self::card::{Card, Cards, Limits};
pub use self::compiler::Source;
pub use self::kernel::{Geometry, Kernel, Module, Span};
pub use self::memory::{Buffer, Mapped, Region};
pub use self::product::{Operand, Product};
pub use self::profiler::Profiler;
pub use self::stream::{Event, Stream};

/// Turns the driver's status into an error that says what was tried.
fn check(action: &str, status: CUresult) -> Result<()> {
    status.result().map_err(|error: DriverError| {
        let reason = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
        anyhow!("CUDA cannot {action}: {reason} ({status:?})")
    })
}

/// The value that `call` writes through its pointer.
///
/// # Safety
/// `call` must have written a valid value when it reports success.
unsafe fn fetch<T>(action: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(action, call(value.as_mut_ptr()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { value.assume_init() })
}

/// Cards of four generations, and the check that NVRTC takes a source for one of them without a warning.
#[cfg(test)]
pub mod testing {
    use super::{Limits, Source, compiler};

    pub const M60: Limits = Limits { capability: 52, processors: 16, shared_bytes: 48 << 10, cooperative: false };
    pub const T4: Limits = Limits { capability: 75, processors: 40, shared_bytes: 64 << 10, cooperative: true };
    pub const H100: Limits = Limits { capability: 90, processors: 132, shared_bytes: 227 << 10, cooperative: true };
    pub const B200: Limits = Limits { capability: 100, processors: 148, ..H100 };

    pub fn assert_compiles<Arguments>(source: &Source, card: Limits) {
        let compiled = compiler::version().and_then(|_| compiler::compile::<Arguments>(source, card.capability));
        let compiled = compiled.unwrap_or_else(|error| panic!("{:?} on {card:?}: {error:#}", source.constants));
        assert!(!compiled.image.is_empty());
        assert!(!compiled.log.contains("warning"), "{:?} on {card:?}: {}", source.constants, compiled.log);
    }
}
