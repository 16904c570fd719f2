//! What one thread of a crew may touch, and how it meets the others.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::{LINE, wait};

/// What a pass over some rows adds up.
pub type Sums = [f64; 2];

#[derive(Default)]
#[repr(align(128))]
struct Note {
    meeting: AtomicU64,
    purpose: AtomicUsize,
    sums: [AtomicU64; 2],
}

/// A member's notes for odd and even meetings. Nobody can be two meetings ahead, so none is overwritten unread.
#[derive(Default)]
pub(super) struct Board([Note; 2]);

impl Board {
    pub(super) fn clear(&self) {
        self.0.iter().for_each(|note| note.meeting.store(0, Ordering::Relaxed));
    }
}

pub struct Member<'a> {
    pub index: usize,
    /// Empty for a thread on its own.
    boards: &'a [Board],
    meetings: u64,
}

impl<'a> Member<'a> {
    pub(super) fn new(index: usize, boards: &'a [Board]) -> Self {
        Self { index, boards, meetings: 0 }
    }

    #[inline(always)]
    pub fn threads(&self) -> usize {
        self.boards.len().max(1)
    }

    /// This member's whole lines of `0..length`.
    pub fn share(&self, length: usize) -> Range<usize> {
        let step = length.div_ceil(self.threads()).next_multiple_of(LINE);
        (self.index * step).min(length)..((self.index + 1) * step).min(length)
    }

    /// Adds up every member's sums in one fixed order, so all get the same bits, and the same on every run.
    #[inline(always)]
    pub fn sum(&mut self, sums: Sums) -> Sums {
        if self.boards.is_empty() { sums } else { self.meet(0, sums.into()).into() }
    }

    /// Lets every member read the whole of a vector, margins included, and adds up what they return.
    #[inline(always)]
    pub fn read_all(&mut self, part: &mut Part, read: impl FnOnce(&[f64]) -> f64) -> f64 {
        let Whole { start, length, .. } = *part.whole;
        if !self.boards.is_empty() {
            self.meet(start.addr(), (0.0, 0.0));
        }
        // SAFETY: that meeting proved that every member is in this call for this vector, so its part is borrowed here
        // and cannot be written. None leaves before all have finished reading.
        self.sum([read(unsafe { std::slice::from_raw_parts(start, length) }), 0.0])[0]
    }

    /// A pair travels in registers, where an array would put a trip through memory into every caller's critical path.
    #[inline(never)]
    fn meet(&mut self, purpose: usize, pair: (f64, f64)) -> (f64, f64) {
        let sums = Sums::from(pair);
        self.meetings += 1;
        let side = (self.meetings % 2) as usize;
        let own = &self.boards[self.index].0[side];
        own.sums.iter().zip(sums).for_each(|(slot, sum)| slot.store(sum.to_bits(), Ordering::Relaxed));
        own.purpose.store(purpose, Ordering::Relaxed);
        own.meeting.store(self.meetings, Ordering::Release);
        self.boards.iter().enumerate().fold((0.0, 0.0), |total, (index, Board(notes))| {
            let note = &notes[side];
            let sums = if index == self.index {
                sums
            } else {
                wait(&note.meeting, self.meetings, std::thread::yield_now);
                assert_eq!(note.purpose.load(Ordering::Relaxed), purpose, "the threads of a solve went separate ways");
                note.sums.each_ref().map(|sum| f64::from_bits(sum.load(Ordering::Relaxed)))
            };
            (total.0 + sums[0], total.1 + sums[1])
        })
    }
}

/// A vector that is lent to a crew.
pub(super) struct Whole<'a> {
    start: *mut f64,
    length: usize,
    margin: usize,
    lent: PhantomData<&'a mut [f64]>,
}

// SAFETY: it is reached only through parts, which do not overlap, and through `Member::read_all`.
unsafe impl Sync for Whole<'_> {}

impl<'a> Whole<'a> {
    pub(super) fn new(vector: &'a mut [f64], margin: usize) -> Self {
        assert!(margin <= vector.len() / 2);
        Self { start: vector.as_mut_ptr(), length: vector.len(), margin, lent: PhantomData }
    }

    /// # Safety
    ///
    /// Once for each member of one crew.
    pub(super) unsafe fn part(&'a self, member: &Member) -> Part<'a> {
        let rows = member.share(self.length - 2 * self.margin);
        Part { whole: self, start: self.start.wrapping_add(self.margin + rows.start), rows }
    }
}

/// One member's rows of a vector.
pub struct Part<'a> {
    whole: &'a Whole<'a>,
    start: *mut f64,
    rows: Range<usize>,
}

impl Part<'_> {
    #[inline(always)]
    pub fn first_row(&self) -> usize {
        self.rows.start
    }

    #[inline(always)]
    pub fn own(&mut self) -> &mut [f64] {
        // SAFETY: these rows lie within the vector and are this part's alone, except while `read_all` borrows it.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.rows.end - self.rows.start) }
    }
}
