//! How far a host is through its schedule, and how long the rest will take.

use std::collections::BTreeMap;
use std::time::Duration;

use quartet_campaign::frozen::{Frozen, Host, Slot};
use quartet_campaign::statistics::Schedule;

pub struct Pace<'a> {
    plan: &'a Frozen,
    groups: BTreeMap<u32, Group>,
    /// The groups that need no more slots, in the order in which they finished.
    pub finished: Vec<u32>,
    pub slots_done: usize,
    preflights_left: usize,
    /// Whether the pause between two windows is still to come.
    pause_ahead: bool,
}

#[derive(Default)]
struct Group {
    configuration: usize,
    /// Measuring slots: all that are listed, and those that have run.
    listed: usize,
    done: usize,
    time: Duration,
    /// A slot's length, as the preflight suggests it.
    guess: Duration,
    is_finished: bool,
}

impl<'a> Pace<'a> {
    pub fn new(plan: &'a Frozen, host: &Host) -> Self {
        let (groups, finished) = Default::default();
        let mut pace = Self { plan, groups, finished, slots_done: 0, preflights_left: 0, pause_ahead: false };
        for (_, slot) in plan.slots_of(host) {
            let group = pace.groups.entry(slot.group()).or_default();
            group.configuration = slot.configuration;
            *if slot.pair.is_some() { &mut group.listed } else { &mut pace.preflights_left } += 1;
            pace.pause_ahead |= slot.window > 0;
        }
        pace
    }

    /// Takes one side's preflight as the length of each of its launches.
    pub fn preflighted(&mut self, slot: &Slot, time: Duration) {
        let sampling = self.plan.configurations[slot.configuration].sampling;
        let block = match self.plan.turns {
            Some(turns) => {
                time / 2 + Duration::from_millis(turns.target_ms.into()) * (turns.warmup_pairs + turns.pairs)
            }
            None => time * sampling.map_or(1, |sampling| sampling.warmups + sampling.rounds),
        };
        let has_one_side = self.plan.rule.schedule == Schedule::Balanced;
        let share = if has_one_side { block / slot.order.len() as u32 } else { block };
        self.groups.entry(slot.group()).or_default().guess += share;
    }

    pub fn slot_done(&mut self, slot: &Slot, time: Duration, is_decided: impl FnOnce() -> bool) {
        self.slots_done += 1;
        self.pause_ahead &= slot.window == 0;
        if slot.pair.is_none() {
            self.preflights_left -= 1;
            return;
        }
        let group = self.groups.entry(slot.group()).or_default();
        group.done += 1;
        group.time = group.time.saturating_add(time);
        let is_look = self.plan.rule.schedule != Schedule::Balanced && self.plan.rule.looks.contains(&group.done);
        if !group.is_finished && (group.done == group.listed || is_look && is_decided()) {
            group.is_finished = true;
            self.finished.push(slot.group());
        }
    }

    /// A configuration that still needs slots.
    pub fn unfinished(&self) -> Option<usize> {
        self.groups.values().find(|group| !group.is_finished && group.listed > 0).map(|group| group.configuration)
    }

    /// The slots and the time up to each group's next look.
    pub fn remaining(&self) -> (usize, Duration) {
        let rule = &self.plan.rule;
        let looks = if rule.schedule == Schedule::Balanced { &[][..] } else { &rule.looks };
        self.until(|group| looks.iter().copied().find(|&look| look > group.done).unwrap_or(group.listed))
    }

    /// The least and the most that the campaign will take, once its preflights have shown it.
    pub fn estimate(&self) -> Option<[Duration; 2]> {
        let is_known =
            self.preflights_left == 0 && self.groups.values().all(|group| group.listed > 0 && !group.guess.is_zero());
        is_known.then(|| [self.remaining().1, self.until(|group| group.listed).1])
    }

    /// A slot's length in the slowest group, as its preflight suggests it.
    pub fn guess(&self) -> Duration {
        self.groups.values().map(|group| group.guess).max().unwrap_or_default()
    }

    fn until(&self, last: impl Fn(&Group) -> usize) -> (usize, Duration) {
        let mean = |time: Duration, slots: usize| time.checked_div(slots as u32);
        let (all_time, all_done) =
            self.groups.values().fold((Duration::ZERO, 0), |sum, it| (sum.0 + it.time, sum.1 + it.done));
        let pause = Duration::try_from_secs_f64(self.plan.window_pause_seconds).ok().filter(|_| self.pause_ahead);
        let (mut slots, mut time) = (self.preflights_left, pause.unwrap_or_default());
        for group in self.groups.values().filter(|group| !group.is_finished) {
            let left = last(group) - group.done;
            let guess = Some(group.guess).filter(|guess| !guess.is_zero()).or(mean(all_time, all_done));
            slots += left;
            time += mean(group.time, group.done).or(guess).unwrap_or_default() * left as u32;
        }
        (slots, time)
    }

    pub fn seconds_per_pair(&self, configuration: usize) -> Option<f64> {
        let per_pair = |group: &Group| {
            let slots_a_pair = group.listed as f64 / self.plan.rule.max_pairs() as f64;
            (group.done > 0).then(|| group.time.as_secs_f64() / group.done as f64 * slots_a_pair)
        };
        self.groups.values().filter(|group| group.configuration == configuration).map(per_pair).sum()
    }
}
