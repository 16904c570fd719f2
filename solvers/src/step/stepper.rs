//! Drives a team through the timing contract. Only steps lie inside a timed interval.

use std::time::{Duration, Instant};

use aligned_vec::AVec;
use quartet_campaign::workload::step::Measurement;

use super::engine::{Action, aligned};
use super::model::{Model, signal};
use super::real::Real;
use super::team::Team;

/// The measured inputs repeat after this many steps, so that they stay in the cache.
const INPUTS: usize = 64;

pub struct Stepper<'a, 'team, T> {
    pub team: &'a mut Team<'team, T>,
    pub model: &'a Model<T>,
    inputs: AVec<T>,
    y: AVec<T>,
    /// Steps since the history was primed, which is the index into `ir`.
    clock: u64,
    /// Steps ever taken.
    taken: u64,
}

pub struct Repeat {
    pub warmup_steps: u64,
    pub elapsed: Duration,
}

impl<'a, 'team, T: Real> Stepper<'a, 'team, T> {
    /// Primes every tap of the history.
    pub fn new(team: &'a mut Team<'team, T>, model: &'a Model<T>) -> Self {
        let (np, mut signal) = (model.shape.np, signal());
        let mut y = aligned(np);
        for u in Vec::from_iter(signal.by_ref().take(np * model.shape.nh)).chunks(np) {
            team.apply(Action::Commit, u, &mut y);
        }
        team.save();
        Self { team, model, inputs: AVec::from_iter(0, signal.take(INPUTS * np)), y, clock: 0, taken: 0 }
    }

    /// Returns to the primed history.
    pub fn reset(&mut self) {
        self.team.restore();
        self.clock = 0;
    }

    /// The model's output for `u`. After a commit alone it means nothing.
    #[inline(always)]
    pub fn apply(&mut self, action: Action, u: &[T]) -> &[T] {
        apply(self.team, &self.model.ir, self.clock, action, u, &mut self.y);
        self.clock += u64::from(action != Action::Trial);
        &self.y
    }

    /// Calls `window` with runs of steps that add up to `steps`, and resets whenever a finite `ir` has run out.
    fn windows(&mut self, mut steps: u64, mut window: impl FnMut(&mut Self, u64)) {
        let horizon = self.model.horizon().unwrap_or(u64::MAX);
        while steps > 0 {
            if self.clock == horizon {
                self.reset();
            }
            let length = steps.min(horizon - self.clock);
            window(self, length);
            steps -= length;
        }
    }

    #[inline(always)]
    fn advance(&mut self, steps: u64) {
        let (np, ir, inputs, y) = (self.y.len(), &self.model.ir[..], &self.inputs[..], &mut self.y[..]);
        for clock in self.clock..self.clock + steps {
            apply(self.team, ir, clock, Action::Step, &inputs[clock as usize % INPUTS * np..][..np], y);
        }
        self.clock += steps;
        self.taken += steps;
    }

    pub fn time(&mut self, steps: u64) -> Duration {
        let mut elapsed = Duration::ZERO;
        self.windows(steps, |stepper, length| {
            let start = Instant::now();
            stepper.advance(length);
            elapsed += start.elapsed();
        });
        elapsed
    }

    /// Resets, and returns how many untimed steps it then took. A finite `ir` starts again, so that all of its
    /// measured windows are alike.
    pub fn warm_up(&mut self, steps: u64) -> u64 {
        self.reset();
        let before = self.taken;
        self.time(steps);
        if self.model.horizon().is_some() {
            self.reset();
        }
        self.taken - before
    }

    /// The steps that should fill a repeat, from batches that double until one lasts an eighth of it.
    pub fn pilot(&mut self, contract: &Measurement) -> u64 {
        let target = Duration::from_millis(contract.target_repeat_ms);
        let mut steps = 1;
        // The first step alone may be slow enough to mislead.
        self.time(1);
        loop {
            let elapsed = self.time(steps);
            if elapsed >= target / 8 || steps >= contract.max_steps {
                let wanted = (steps as f64 * target.div_duration_f64(elapsed)).round() as u64;
                return wanted.clamp(contract.min_steps, contract.max_steps);
            }
            steps *= 2;
        }
    }

    pub fn repeat(&mut self, warmup_steps: u64, steps: u64) -> Repeat {
        Repeat { warmup_steps: self.warm_up(warmup_steps), elapsed: self.time(steps) }
    }

    /// Each step's own nanoseconds, one reading of the clock included, with the steps since the last reset.
    pub fn time_each(&mut self, steps: u64) -> Vec<(u64, f64)> {
        // Written in advance, so that no step meets a page fault.
        let mut times = vec![(u64::MAX, f64::NAN); steps as usize];
        let mut slots = times.iter_mut();
        self.windows(steps, |stepper, length| {
            let mut start = Instant::now();
            for slot in slots.by_ref().take(length as usize) {
                stepper.advance(1);
                let end = Instant::now();
                *slot = (stepper.clock - 1, (end - start).as_nanos() as u64 as f64);
                start = end;
            }
        });
        times
    }
}

#[inline(always)]
fn apply<T: Real>(team: &mut Team<T>, ir: &[T], clock: u64, action: Action, u: &[T], y: &mut [T]) {
    team.apply(action, u, y);
    if !ir.is_empty() {
        for (y, &ir) in y.iter_mut().zip(&ir[clock as usize * u.len()..]) {
            *y = *y + ir;
        }
    }
}
