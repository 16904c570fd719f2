//! What a provider must do for the output rows that it is given.

use std::io;
use std::ops::Range;

use aligned_vec::AVec;
use bytemuck::Pod;

/// What to do with an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Compute the output that it would give, and leave the history alone.
    Trial,
    /// Add it to the history.
    Commit,
    /// A trial and its commit.
    Step,
}

/// An engine sees one input at a time, so it cannot look ahead.
pub trait Engine<T> {
    /// `y` is this engine's rows, without `ir`.
    fn apply(&mut self, action: Action, u: &[T], y: &mut [T]);
    /// Remembers the history.
    fn save(&mut self);
    /// Returns to the history that was saved.
    fn restore(&mut self);
    fn matrix(&self) -> &[u8];
    /// After how many steps the pattern of work repeats.
    fn cycle(&self) -> usize;
}

/// Makes the engine for some output rows, on the thread that will run it.
pub type Build<'a, T> = &'a (dyn Fn(Range<usize>) -> io::Result<Box<dyn Engine<T>>> + Sync);

/// Zeros that start on a cache line.
pub fn aligned<T: Pod>(length: usize) -> AVec<T> {
    AVec::from_iter(0, std::iter::repeat_n(T::zeroed(), length))
}
