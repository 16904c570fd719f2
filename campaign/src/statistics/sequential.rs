//! The stopping rule of the `sequential` and `paired` schedules.

use super::dice::Dice;
use super::student::LogRatio;
use super::{Judgement, Rule, TAIL, Verdict};

/// The one-sided error spent at each look. Over all the looks it adds up to less than [`TAIL`].
pub const LOOK_TAIL: f64 = 0.004;

/// Where a row stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub pairs: usize,
    pub judgement: Judgement,
}

/// One coin for each pair: whether the baseline goes first.
///
/// They are tossed again if one side would lead every pair up to the first look. Whatever favours going first would
/// then pass for a change, and with four pairs that is one toss in eight.
pub fn toss_coins(rule: &Rule, dice: &mut Dice) -> Vec<bool> {
    loop {
        let coins = Vec::from_iter((0..rule.max_pairs()).map(|_| dice.below(2) == 0));
        match rule.looks.first().and_then(|&pairs| coins.get(..pairs)) {
            Some([first, rest @ ..]) if !rest.is_empty() && !rest.contains(&!first) => {}
            _ => return coins,
        }
    }
}

/// Decides a row of a campaign of `rows` rows from its pairs' log ratios, or returns `None` if it needs more.
///
/// Pairs past the deciding look are never read, so it does not matter how late a host stops.
pub fn decide(rule: &Rule, rows: usize, log_ratios: &[f64]) -> Option<Decision> {
    let campaign_tail = TAIL / (rule.looks.len() * rows.max(1)) as f64;
    rule.looks.iter().find_map(|&pairs| {
        let estimate = LogRatio::paired(log_ratios.get(..pairs)?)?;
        let interval = estimate.interval(LOOK_TAIL);
        let verdict = interval.gate(rule.limit());
        let confirmed =
            verdict == Verdict::Regression && estimate.interval(campaign_tail).gate(rule.limit()) == verdict;
        let judgement = Judgement { ratio: estimate.ratio(), interval, verdict, confirmed };
        (verdict == Verdict::Pass || confirmed || pairs == rule.max_pairs()).then_some(Decision { pairs, judgement })
    })
}
