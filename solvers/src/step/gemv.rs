//! The `openblas` provider: one single-threaded GEMV a step, over a mirrored ring of history.

use std::io;
use std::ops::Range;

use aligned_vec::AVec;

use super::engine::{Action, Engine, aligned};
use super::model::Model;
use super::real::Real;
use crate::blas::OpenBlas;
use crate::memory::HugePages;

pub struct Gemv<T> {
    blas: &'static OpenBlas,
    matrix: HugePages<T>,
    ring: Ring<T>,
    saved: Ring<T>,
}

/// The last `nh` inputs twice over, newest first, so that they are contiguous wherever they start.
#[derive(Clone)]
struct Ring<T> {
    values: AVec<T>,
    /// Where the next input goes. What lies there has already left the history, so a trial may overwrite it.
    next: usize,
}

impl<T: Real> Ring<T> {
    /// Every tap's input, if `u` comes next.
    #[inline]
    fn with(&mut self, u: &[T]) -> &[T] {
        let width = self.values.len() / 2;
        let (window, mirror) = self.values[self.next..].split_at_mut(width);
        if let [only] = *u {
            // A call to memcpy would be a tenth of so small a step.
            (window[0], mirror[0]) = (only, only);
        } else {
            window[..u.len()].copy_from_slice(u);
            mirror[..u.len()].copy_from_slice(u);
        }
        window
    }

    #[inline]
    fn advance(&mut self, ports: usize) {
        self.next = if self.next == 0 { self.values.len() / 2 } else { self.next } - ports;
    }
}

impl<T: Real> Gemv<T> {
    pub fn new(blas: &'static OpenBlas, model: &Model<T>, rows: Range<usize>) -> io::Result<Self> {
        let width = model.shape.np * model.shape.nh;
        let mut matrix = HugePages::touched(rows.len() * width)?;
        matrix.copy_from_slice(&model.h[rows.start * width..rows.end * width]);
        let ring = Ring { values: aligned(2 * width), next: 0 };
        Ok(Self { blas, matrix, saved: ring.clone(), ring })
    }
}

impl<T: Real> Engine<T> for Gemv<T> {
    fn apply(&mut self, action: Action, u: &[T], y: &mut [T]) {
        let window = self.ring.with(u);
        if action != Action::Commit {
            T::gemv(self.blas, &self.matrix, window, y);
        }
        if action != Action::Trial {
            self.ring.advance(u.len());
        }
    }

    fn save(&mut self) {
        self.saved.clone_from(&self.ring);
    }

    fn restore(&mut self) {
        self.ring.values.copy_from_slice(&self.saved.values);
        self.ring.next = self.saved.next;
    }

    fn matrix(&self) -> &[u8] {
        bytemuck::cast_slice(&self.matrix)
    }

    fn cycle(&self) -> usize {
        1
    }
}
