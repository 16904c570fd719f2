//! Zeroed storage that starts on a cache line.

use std::ops::{Deref, DerefMut, Range};

use super::team::LINE;
use crate::memory::HugePages;

/// From this many values on, small pages fall unevenly on the second-level cache, and differently in every process.
const HUGE_FROM: usize = (192 << 10) / size_of::<f64>();

#[derive(Debug)]
enum Storage {
    /// With a line to spare, because an aligned allocation takes several times as long as a plain one.
    Heap(Vec<f64>),
    Huge(HugePages<f64>),
}

#[derive(Debug)]
pub struct Buffer {
    storage: Storage,
    aligned: Range<usize>,
}

impl Buffer {
    pub fn zeroed(length: usize) -> Self {
        (length >= HUGE_FROM).then(|| Self::huge(length)).flatten().unwrap_or_else(|| {
            let values = if length == 0 { Vec::new() } else { vec![0.0; length + LINE - 1] };
            let start = values.as_ptr().align_offset(size_of::<[f64; LINE]>()).min(values.len());
            Self { storage: Storage::Heap(values), aligned: start..start + length }
        })
    }

    fn huge(length: usize) -> Option<Self> {
        Some(Self { storage: Storage::Huge(HugePages::zeroed(length).ok()?), aligned: 0..length })
    }
}

impl Deref for Buffer {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        let values: &[f64] = match &self.storage {
            Storage::Heap(values) => values,
            Storage::Huge(pages) => pages,
        };
        &values[self.aligned.clone()]
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        let values: &mut [f64] = match &mut self.storage {
            Storage::Heap(values) => values,
            Storage::Huge(pages) => pages,
        };
        &mut values[self.aligned.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_is_zeroed_and_aligned() {
        assert!(Buffer::zeroed(0).is_empty());
        for length in [1, 8, 1001, HUGE_FROM, 20 * HUGE_FROM + 1] {
            let buffer = Buffer::zeroed(length);
            assert_eq!((buffer.as_ptr().addr() % 64, &*buffer), (0, &vec![0.0; length][..]));
        }
    }
}
