//! Coefficients on fresh pages of their own, which therefore land where the filling thread's memory policy says.
#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;
use memmap2::{Advice, MmapMut};

const HUGE_PAGE: usize = 2 << 20;

pub struct Matrix<T> {
    /// Kept ready, because slicing and casting the mapping again would be a fifth of a small step.
    values: NonNull<[T]>,
    _pages: MmapMut,
}

impl<T: Pod> Matrix<T> {
    pub fn zeros(length: usize) -> io::Result<Self> {
        let bytes = length * size_of::<T>();
        let mut pages = MmapMut::map_anon(bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE)?;
        // Huge pages spread a matrix over the cache's sets in the same way on every run. A kernel may lack them.
        pages.advise(Advice::HugePage).ok();
        let start = pages.as_ptr().align_offset(HUGE_PAGE);
        let values = bytemuck::cast_slice_mut(&mut pages[start..][..bytes]);
        values.fill(T::zeroed());
        Ok(Self { values: values.into(), _pages: pages })
    }
}

impl<T> Deref for Matrix<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping lives as long as `self`, never moves, and is reached only through `values`.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for Matrix<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { self.values.as_mut() }
    }
}
