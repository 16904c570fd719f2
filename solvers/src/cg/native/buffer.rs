//! Zeroed storage that starts on a cache line.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use memmap2::{Advice, MmapMut};

use crate::cg::team::LINE;

const HUGE_PAGE: usize = 2 << 20;

/// From here on, small pages fall unevenly on the second-level cache, and differently in every process.
const HUGE_FROM: usize = 192 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line([f64; LINE]);

pub enum Buffer {
    Heap(Vec<Line>),
    Huge { pages: MmapMut, bytes: std::ops::Range<usize> },
}

impl Buffer {
    /// `length` is a whole number of lines.
    pub fn zeroed(length: usize) -> Self {
        let huge = (8 * length >= HUGE_FROM).then(|| Self::huge(8 * length)).flatten();
        huge.unwrap_or_else(|| Self::Heap(vec![Line::zeroed(); length / LINE]))
    }

    fn huge(size: usize) -> Option<Self> {
        let pages = MmapMut::map_anon(size.next_multiple_of(HUGE_PAGE) + HUGE_PAGE).ok()?;
        pages.advise(Advice::HugePage).ok()?;
        let start = pages.as_ptr().align_offset(HUGE_PAGE);
        Some(Self::Huge { pages, bytes: start..start + size })
    }
}

impl Deref for Buffer {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        match self {
            Self::Heap(lines) => cast_slice(lines),
            Self::Huge { pages, bytes } => cast_slice(&pages[bytes.clone()]),
        }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        match self {
            Self::Heap(lines) => cast_slice_mut(lines),
            Self::Huge { pages, bytes } => cast_slice_mut(&mut pages[bytes.clone()]),
        }
    }
}
