//! Pinned threads that split a pass over some vectors between them.
//!
//! A pass lasts microseconds, so they spin for the next one; a general-purpose pool takes longer than that to wake.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use quartet_host::affinity;

/// The values in a cache line. No two threads write to one line.
pub const LINE: usize = 8;

/// How long an idle thread spins before it sleeps.
const PATIENCE: Duration = Duration::from_micros(200);

/// What a pass adds up.
pub type Sums = [f64; 2];

type Job<'a> = dyn Fn(usize) -> Sums + Sync + 'a;

/// A value that changes hands when its ticket does.
#[repr(align(128))]
struct Letter<T> {
    ticket: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: sender and receiver alternate. The value is written before its ticket is released, read after the ticket
// is acquired, and not written again until that has been answered. A job is `Sync`.
unsafe impl<T> Sync for Letter<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Letter<T> {}

impl<T: Copy> Letter<T> {
    fn new(value: T) -> Self {
        Self { ticket: AtomicU64::new(0), value: UnsafeCell::new(value) }
    }

    fn send(&self, ticket: u64, value: T) {
        // SAFETY: see `Sync`.
        unsafe { self.value.get().write(value) };
        self.ticket.store(ticket, Ordering::Release);
    }

    /// Spins for the ticket, and calls `rest` each time round once its patience is spent.
    fn receive(&self, ticket: u64, rest: fn()) -> T {
        let (mut spins, mut since) = (0u32, None);
        while self.ticket.load(Ordering::Acquire) != ticket {
            spins = spins.wrapping_add(1);
            if spins.is_multiple_of(256) && since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                rest();
                since = None;
            }
            std::hint::spin_loop();
        }
        // SAFETY: see `Sync`.
        unsafe { self.value.get().read() }
    }
}

struct Desk {
    /// `None` dismisses the helper.
    order: Letter<Option<*const Job<'static>>>,
    answer: Letter<Sums>,
}

struct Helper {
    desk: Arc<Desk>,
    ticket: Cell<u64>,
    thread: JoinHandle<()>,
}

impl Helper {
    fn start(index: usize, cpu: u32) -> Result<Self> {
        let desk = Arc::new(Desk { order: Letter::new(None), answer: Letter::new([0.0; 2]) });
        let (own_desk, (report, pinned)) = (Arc::clone(&desk), mpsc::channel());
        let thread = thread::Builder::new().spawn(move || {
            report.send(affinity::pin(&[cpu])).ok();
            for ticket in 1.. {
                let Some(job) = own_desk.order.receive(ticket, thread::park) else { return };
                // SAFETY: `Crew::run` keeps the job alive until it has this answer.
                own_desk.answer.send(ticket, never_unwind(|| unsafe { (*job)(index) }));
            }
        })?;
        let helper = Self { desk, ticket: Cell::new(0), thread };
        pinned.recv()??;
        Ok(helper)
    }

    fn order(&self, job: Option<*const Job<'static>>) {
        self.ticket.set(self.ticket.get() + 1);
        self.desk.order.send(self.ticket.get(), job);
        self.thread.thread().unpark();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.order(None);
    }
}

/// Unwinding would free what another thread still uses, or leave it waiting for ever.
fn never_unwind(job: impl FnOnce() -> Sums) -> Sums {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(job)).unwrap_or_else(|_| std::process::abort())
}

/// The calling thread and its helpers.
#[derive(Default)]
pub struct Team(Vec<Helper>);

impl Team {
    /// Starts a pinned helper on each of `cpus`.
    pub fn with_helpers(cpus: &[u32]) -> Result<Self> {
        let helpers = cpus.iter().zip(1..).map(|(&cpu, index)| Helper::start(index, cpu));
        helpers.collect::<Result<_>>().map(Self).context("cannot start a pinned thread")
    }

    /// At most `threads` of the team, and always the caller.
    pub fn crew(&self, threads: usize) -> Crew<'_> {
        Crew(&self.0[..threads.saturating_sub(1).min(self.0.len())])
    }
}

#[derive(Clone, Copy, Default)]
pub struct Crew<'a>(&'a [Helper]);

impl Crew<'_> {
    pub fn threads(self) -> usize {
        self.0.len() + 1
    }

    /// Cuts `0..length` into one range of whole lines a thread, and runs `pass` on each with that part of `vectors`.
    /// The sums are added in a fixed order, so they are the same from run to run.
    #[inline(always)]
    pub fn share<const N: usize>(
        self,
        length: usize,
        vectors: [&mut [f64]; N],
        pass: impl Fn(Range<usize>, [&mut [f64]; N]) -> Sums + Sync,
    ) -> Sums {
        struct Start(*mut f64);
        // SAFETY: each thread reaches only its own range through the pointer.
        unsafe impl Sync for Start {}

        if self.0.is_empty() {
            return pass(0..length, vectors);
        }
        let starts = vectors.map(|vector| Start(vector[..length].as_mut_ptr()));
        let step = length.div_ceil(self.threads()).next_multiple_of(LINE);
        self.run(&move |index| {
            let range = (index * step).min(length)..((index + 1) * step).min(length);
            // SAFETY: the vectors are borrowed for this call and hold `length` values, and no two ranges overlap.
            let part = |start: &Start| unsafe { std::slice::from_raw_parts_mut(start.0.add(range.start), range.len()) };
            pass(range.clone(), starts.each_ref().map(part))
        })
    }

    /// A job cannot call this again: it is `Sync`, and a crew is not.
    fn run(self, job: &Job) -> Sums {
        // SAFETY: only the lifetime changes, and every helper has answered before this returns.
        let erased = unsafe { std::mem::transmute::<*const Job<'_>, *const Job<'static>>(job) };
        self.0.iter().for_each(|helper| helper.order(Some(erased)));
        self.0.iter().fold(never_unwind(|| job(0)), |total, helper| {
            let sums = helper.desk.answer.receive(helper.ticket.get(), thread::yield_now);
            [total[0] + sums[0], total[1] + sums[1]]
        })
    }
}
