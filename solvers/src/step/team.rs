//! One pinned thread for each task. The first leads: it hands each input to the others and gathers their rows.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread::{self, ScopedJoinHandle};

use aligned_vec::AVec;
use anyhow::{Context, Result, anyhow, ensure};

use super::engine::{Action, Build, Engine, aligned};
use super::real::Real;
use super::seat::{self, Ownership, Seat};

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Apply(Action),
    Save,
    Restore,
    Rest,
    Stop,
}

impl Order {
    const ALL: [Self; 7] = [
        Self::Apply(Action::Step),
        Self::Apply(Action::Trial),
        Self::Apply(Action::Commit),
        Self::Save,
        Self::Restore,
        Self::Rest,
        Self::Stop,
    ];

    /// A number above `previous` that also names this order.
    fn ticket(self, previous: u64) -> u64 {
        let index = Self::ALL.iter().position(|&order| order == self).unwrap_or_default();
        (previous / 8 + 1) * 8 + index as u64
    }

    fn of(ticket: u64) -> Self {
        Self::ALL[ticket as usize % 8]
    }
}

/// A ticket and then some values, on cache lines of their own, so that a short message moves as one line.
struct Mailbox(AVec<AtomicU64>);

impl Mailbox {
    fn new(values: usize) -> Self {
        Self(AVec::from_iter(128, (0..(1 + values).next_multiple_of(16)).map(|_| AtomicU64::new(0))))
    }

    fn post<T: Real>(&self, ticket: u64, values: &[T]) {
        for (word, &value) in self.0[1..].iter().zip(values) {
            word.store(value.into().to_bits(), Ordering::Relaxed);
        }
        self.0[0].store(ticket, Ordering::Release);
    }

    fn ticket(&self) -> u64 {
        self.0[0].load(Ordering::Acquire)
    }

    /// Spins until a ticket other than `seen` comes. Now and then it calls `pause`, in case the core is shared.
    fn collect<T: Real>(&self, seen: u64, values: &mut [T], pause: impl Fn()) -> u64 {
        let mut spins = 0u32;
        while self.ticket() == seen {
            spins = spins.wrapping_add(1);
            if spins.is_multiple_of(1 << 10) { pause() } else { std::hint::spin_loop() }
        }
        let ticket = self.ticket();
        for (word, value) in self.0[1..].iter().zip(values) {
            *value = T::rounded(f64::from_bits(word.load(Ordering::Relaxed)));
        }
        ticket
    }
}

struct Follower<'a> {
    rows: Range<usize>,
    replies: &'a Mailbox,
    thread: ScopedJoinHandle<'a, Result<()>>,
}

pub struct Team<'a, T> {
    engine: Box<dyn Engine<T>>,
    rows: Range<usize>,
    crew: Crew<'a>,
}

/// The followers. They stop when this is dropped, however the leader ends.
struct Crew<'a> {
    orders: &'a Mailbox,
    ticket: u64,
    followers: Vec<Follower<'a>>,
}

impl Crew<'_> {
    fn order<T: Real>(&mut self, order: Order, u: &[T]) -> u64 {
        let previous = self.ticket;
        self.ticket = order.ticket(previous);
        self.orders.post(self.ticket, u);
        if Order::of(previous) == Order::Rest {
            self.followers.iter().for_each(|follower| follower.thread.thread().unpark());
        }
        previous
    }

    fn gather<T: Real>(&self, previous: u64, y: &mut [T]) {
        for Follower { rows, replies, thread } in &self.followers {
            replies.collect(previous, y.get_mut(rows.clone()).unwrap_or_default(), || {
                assert!(!thread.is_finished(), "the thread of rows {rows:?} ended early");
                thread::yield_now();
            });
        }
    }
}

impl Drop for Crew<'_> {
    fn drop(&mut self) {
        self.order::<f64>(Order::Stop, &[]);
    }
}

impl<T: Real> Team<'_, T> {
    #[inline]
    pub fn apply(&mut self, action: Action, u: &[T], y: &mut [T]) {
        if self.crew.followers.is_empty() {
            self.engine.apply(action, u, y);
        } else {
            let previous = self.crew.order(Order::Apply(action), u);
            self.engine.apply(action, u, &mut y[self.rows.clone()]);
            self.crew.gather(previous, y);
        }
    }

    pub fn save(&mut self) {
        self.engine.save();
        self.command(Order::Save);
    }

    pub fn restore(&mut self) {
        self.engine.restore();
        self.command(Order::Restore);
    }

    /// Puts the followers to sleep until the next order.
    pub fn rest(&mut self) {
        self.command(Order::Rest);
    }

    pub fn cycle(&self) -> usize {
        self.engine.cycle()
    }

    fn command(&mut self, order: Order) {
        let previous = self.crew.order::<T>(order, &[]);
        self.crew.gather::<T>(previous, &mut []);
    }
}

/// Seats a team, lets `work` lead it on the calling thread, and proves each seat before and after.
pub fn run<T: Real, R>(
    ports: usize,
    seats: &[Seat],
    build: Build<T>,
    work: impl FnOnce(&mut Team<T>) -> Result<R>,
) -> Result<(R, Vec<Ownership>)> {
    let owned = seats.iter().flat_map(|seat| seat.task.rows.clone());
    ensure!(owned.eq(0..ports), "the tasks do not give each of the {ports} rows one owner; report this as a bug");
    let orders = &Mailbox::new(ports);
    let replies = Vec::from_iter(seats[1..].iter().map(|seat| Mailbox::new(seat.task.rows.len())));
    thread::scope(|scope| {
        let mut crew = Crew { orders, ticket: Order::Rest.ticket(0), followers: Vec::new() };
        let first = crew.ticket;
        orders.post::<T>(first, &[]);
        let mut arrivals = Vec::new();
        for (seat, replies) in seats[1..].iter().zip(&replies) {
            let (arrived, arrival) = mpsc::channel();
            replies.post::<T>(first, &[]);
            let thread = thread::Builder::new().spawn_scoped(scope, move || {
                let (mut engine, ownership) = seat.take(build)?;
                arrived.send(ownership).ok();
                follow(&mut *engine, first, orders, replies, (ports, seat.task.rows.len()));
                seat.prove(engine.matrix()).map(drop)
            });
            let thread = thread.context("cannot start a thread; lower --thread-cap")?;
            crew.followers.push(Follower { rows: seat.task.rows.clone(), replies, thread });
            arrivals.push(arrival);
        }
        seat::restoring(move || {
            let (engine, ownership) = seats[0].take(build)?;
            let mut owners = vec![ownership];
            for (index, arrival) in arrivals.into_iter().enumerate() {
                match arrival.recv() {
                    Ok(ownership) => owners.push(ownership),
                    Err(_) => {
                        return join(crew.followers.remove(index).thread).and(Err(anyhow!("a thread ended early")));
                    }
                }
            }
            let mut team = Team { engine, rows: seats[0].task.rows.clone(), crew };
            let result = work(&mut team)?;
            seats[0].prove(team.engine.matrix())?;
            team.crew.order::<T>(Order::Stop, &[]);
            team.crew.followers.drain(..).try_for_each(|follower| join(follower.thread))?;
            Ok((result, owners))
        })
    })
}

fn join<R>(thread: ScopedJoinHandle<R>) -> R {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn follow<T: Real>(
    engine: &mut dyn Engine<T>,
    mut seen: u64,
    orders: &Mailbox,
    replies: &Mailbox,
    sizes: (usize, usize),
) {
    let (mut u, mut y) = (aligned::<T>(sizes.0), aligned::<T>(sizes.1));
    loop {
        let pause = if Order::of(seen) == Order::Rest { thread::park } else { thread::yield_now };
        seen = orders.collect(seen, &mut u, pause);
        match Order::of(seen) {
            Order::Apply(action) => engine.apply(action, &u, &mut y),
            Order::Save => engine.save(),
            Order::Restore => engine.restore(),
            Order::Rest => {}
            Order::Stop => return,
        }
        replies.post(seen, &y);
    }
}
