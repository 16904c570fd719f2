//! The order in which processes are launched.

use serde::{Deserialize, Serialize};

use super::Frozen;
use crate::statistics::dice::Dice;
use crate::statistics::{Schedule, sequential};
use crate::study::Mode;
use crate::study::Side::{self, Baseline, Current};

/// The unit of the schedule, the journal and the evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    /// An index in `configurations`.
    pub configuration: usize,
    /// An index in that configuration's `parts`.
    pub part: usize,
    /// The pair of blocks that the slot belongs to. A preflight has none.
    pub pair: Option<usize>,
    /// Of a `balanced` schedule, in which each two pairs are a quartet; always 0 in the others.
    pub window: usize,
    /// The sides, in the order in which they start.
    pub order: Vec<Side>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Prepare,
    Preflight,
    Warmup,
    Measure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    pub side: Side,
    pub role: Role,
}

impl Slot {
    /// Shared by the slots that stop together.
    pub fn group(&self) -> u32 {
        (self.configuration << 16 | self.part) as u32
    }
}

impl Frozen {
    /// A slot's processes, in order. Under `paired` the last two are alive together.
    pub fn launches(&self, slot: &Slot) -> impl Iterator<Item = Launch> {
        (0..).map_while(|index| self.launch(slot, index))
    }

    pub fn launch(&self, slot: &Slot, index: usize) -> Option<Launch> {
        let configuration = &self.configurations[slot.configuration];
        let sides = slot.order.len();
        // Each worker follows its own preparation, except that two who take turns are both prepared first.
        let (worker, is_preparation) = match (&configuration.prepare, &self.turns) {
            (None, _) => (index, false),
            (Some(_), None) => (index / 2, index.is_multiple_of(2)),
            (Some(_), Some(_)) => (index.checked_sub(sides).unwrap_or(index), index < sides),
        };
        let sampling = configuration.sampling.filter(|_| slot.pair.is_some());
        let (warmups, rounds) = sampling.map_or((0, 1), |it| (it.warmups as usize, it.rounds as usize));
        let role = match worker.checked_div(sides).filter(|&round| round < warmups + rounds)? {
            _ if is_preparation => Role::Prepare,
            _ if slot.pair.is_none() => Role::Preflight,
            round if round < warmups => Role::Warmup,
            _ => Role::Measure,
        };
        Some(Launch { side: slot.order[worker % sides], role })
    }
}

pub(super) fn schedule(plan: &Frozen) -> Vec<Slot> {
    let indexed = || plan.configurations.iter().enumerate();
    let parts: Vec<_> = indexed().flat_map(|(index, it)| (0..it.parts.len()).map(move |part| (index, part))).collect();
    let slot = |(configuration, part), pair, window, order| Slot { configuration, part, pair, window, order };
    let mut slots: Vec<_> = indexed()
        .filter(|(_, configuration)| configuration.preflight)
        .map(|(index, _)| slot((index, 0), None, 0, plan.sides().collect()))
        .collect();
    if plan.mode == Mode::Qualification {
        slots.extend(parts.iter().map(|&part| slot(part, Some(0), 0, vec![Current])));
    } else if plan.rule.schedule == Schedule::Balanced {
        const ABBA_BAAB: [Side; 8] = [Baseline, Current, Current, Baseline, Current, Baseline, Baseline, Current];
        let windows = parts.iter().map(|&part| (0, part)).chain(parts.iter().rev().map(|&part| (1, part)));
        for (window, part) in windows {
            let blocks = ABBA_BAAB.into_iter().enumerate();
            slots.extend(blocks.map(|(block, side)| slot(part, Some(4 * window + block / 2), window, vec![side])));
        }
    } else {
        // Parts take a pair each in rotation, so that one disturbance does not fall on a single row.
        let mut dice = Dice::new(plan.seed.into());
        let coins = Vec::from_iter(parts.iter().map(|_| sequential::toss_coins(&plan.rule, &mut dice)));
        for pair in 0..plan.rule.max_pairs() {
            for (&part, coins) in parts.iter().zip(&coins) {
                let order = if coins[pair] { [Baseline, Current] } else { [Current, Baseline] };
                slots.push(slot(part, Some(pair), 0, order.to_vec()));
            }
        }
    }
    slots
}
