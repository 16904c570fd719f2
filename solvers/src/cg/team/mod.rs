//! Pinned threads that run one solve together, each on its own rows.
//!
//! They meet every few microseconds, so they spin; a general-purpose pool takes longer than that to wake a thread.
#![allow(unsafe_code)]

mod member;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use quartet_host::affinity;

use self::member::{Board, Whole};
pub use self::member::{Member, Part, Sums};

/// The values in a cache line. No two threads write to one line.
pub const LINE: usize = 8;

/// How long a waiting thread spins before it gives up its CPU.
const PATIENCE: Duration = Duration::from_micros(200);

/// Spins until `counter` reaches `count`, and calls `rest` whenever its patience runs out.
fn wait(counter: &AtomicU64, count: u64, rest: fn()) {
    let (mut spins, mut since) = (0u32, None);
    while counter.load(Ordering::Acquire) < count {
        spins = spins.wrapping_add(1);
        if spins.is_multiple_of(256) && since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            rest();
            since = None;
        }
        std::hint::spin_loop();
    }
}

/// Unwinding would free what another thread still uses, or leave it waiting for ever.
fn never_unwind<R>(job: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| std::process::abort())
}

struct Job<'a>(&'a (dyn Fn(usize) + Sync));

#[derive(Default)]
#[repr(align(128))]
struct Desk {
    /// Null dismisses the helper.
    job: AtomicPtr<Job<'static>>,
    ordered: AtomicU64,
    done: AtomicU64,
}

struct Helper {
    desk: Arc<Desk>,
    orders: Cell<u64>,
    thread: JoinHandle<()>,
}

impl Helper {
    fn start(index: usize, cpu: u32) -> Result<Self> {
        let desk = Arc::new(Desk::default());
        let (own, (report, pinned)) = (Arc::clone(&desk), mpsc::channel());
        let thread = thread::Builder::new().spawn(move || {
            report.send(affinity::pin(&[cpu])).ok();
            for order in 1.. {
                wait(&own.ordered, order, thread::park);
                // SAFETY: `Crew::run` keeps the job, and all that it borrows, alive until it sees `done`.
                let Some(Job(job)) = (unsafe { own.job.load(Ordering::Relaxed).as_ref() }) else { return };
                never_unwind(|| job(index));
                own.done.store(order, Ordering::Release);
            }
        })?;
        let helper = Self { desk, orders: Cell::new(0), thread };
        pinned.recv()??;
        Ok(helper)
    }

    fn order(&self, job: *const Job) {
        self.orders.update(|orders| orders + 1);
        self.desk.job.store(job.cast_mut().cast(), Ordering::Relaxed);
        self.desk.ordered.store(self.orders.get(), Ordering::Release);
        self.thread.thread().unpark();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.order(std::ptr::null());
    }
}

/// The calling thread and its helpers.
#[derive(Default)]
pub struct Team {
    helpers: Vec<Helper>,
    boards: Vec<Board>,
}

impl Team {
    /// Starts a pinned helper on each of `cpus`.
    pub fn with_helpers(cpus: &[u32]) -> Result<Self> {
        let helpers = cpus.iter().zip(1..).map(|(&cpu, index)| Helper::start(index, cpu));
        Ok(Self {
            helpers: helpers.collect::<Result<_>>().context("cannot start a pinned thread")?,
            boards: (0..=cpus.len()).map(|_| Board::default()).collect(),
        })
    }

    /// At most `threads` of the team, and always the caller.
    pub fn crew(&self, threads: usize) -> Crew<'_> {
        Crew { team: self, threads: threads.clamp(1, self.helpers.len() + 1) }
    }
}

#[derive(Clone, Copy)]
pub struct Crew<'a> {
    team: &'a Team,
    pub threads: usize,
}

impl Crew<'_> {
    /// Runs `job` on every thread with its part of each vector, and returns the caller's result. A vector comes with
    /// the length of a margin at each end, which is nobody's part.
    ///
    /// A job cannot call this again: it is `Sync`, and a crew is not.
    pub fn run<const N: usize, R>(
        self,
        vectors: [(&mut [f64], usize); N],
        job: impl for<'j> Fn(Member<'j>, [Part<'j>; N]) -> R + Sync,
    ) -> R {
        let helpers = &self.team.helpers[..self.threads - 1];
        let boards = if helpers.is_empty() { &[] } else { &self.team.boards[..self.threads] };
        let vectors = vectors.map(|(vector, margin)| Whole::new(vector, margin));
        let take_part = |index| {
            let member = Member::new(index, boards);
            // SAFETY: each index runs once.
            let parts = vectors.each_ref().map(|vector| unsafe { vector.part(&member) });
            job(member, parts)
        };
        boards.iter().for_each(Board::clear);
        let shared = Job(&|index| drop(take_part(index)));
        helpers.iter().for_each(|helper| helper.order(&shared));
        let result = never_unwind(|| take_part(0));
        helpers.iter().for_each(|helper| wait(&helper.desk.done, helper.orders.get(), thread::yield_now));
        result
    }
}
