//! Values on fresh huge pages of their own. They land where the memory policy of the first thread to write them says,
//! and fall on the caches' sets in the same way on every run.
#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;
use memmap2::{Advice, MmapMut};

const HUGE_PAGE: usize = 2 << 20;

#[derive(Debug)]
pub struct HugePages<T> {
    /// Kept ready, because slicing and casting the mapping again would be a fifth of a small step.
    values: NonNull<[T]>,
    _pages: MmapMut,
}

// SAFETY: it owns its values, as a `Box` would.
unsafe impl<T: Send> Send for HugePages<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for HugePages<T> {}

impl<T: Pod> HugePages<T> {
    /// Zeros that the calling thread has written, so that every page is in place.
    pub fn touched(length: usize) -> io::Result<Self> {
        let mut pages = Self::zeroed(length)?;
        pages.fill(T::zeroed());
        Ok(pages)
    }

    pub fn zeroed(length: usize) -> io::Result<Self> {
        let bytes = length * size_of::<T>();
        let mut pages = MmapMut::map_anon(bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE)?;
        // A kernel may lack them.
        pages.advise(Advice::HugePage).ok();
        let start = pages.as_ptr().align_offset(HUGE_PAGE);
        let values: &mut [T] = bytemuck::cast_slice_mut(&mut pages[start..][..bytes]);
        Ok(Self { values: values.into(), _pages: pages })
    }
}

impl<T> Deref for HugePages<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping lives as long as `self`, never moves, and is reached only through `values`.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for HugePages<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { self.values.as_mut() }
    }
}
