//! The decision rule that a plan freezes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spelling::spelled_as_in_json;

/// How launches are ordered, and when they stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    /// Eight processes a side in ABBA and BAAB quartets, judged by a bootstrap.
    #[default]
    Balanced,
    /// Pairs of processes until the answer is clear.
    Sequential,
    /// As `sequential`, with the two processes of a pair taking turns.
    Paired,
}

spelled_as_in_json!(Schedule);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub schedule: Schedule,
    /// The slowdown that is tolerated, as a fraction: 0.05 is 5%.
    pub budget: f64,
    /// The counts of process pairs at which a row may be decided, ascending.
    pub looks: Vec<usize>,
    /// The size of each bootstrap.
    pub resamples: usize,
    /// Seeds each bootstrap.
    pub seed: u64,
}

impl Rule {
    pub const DEFAULT_BUDGET: f64 = 0.05;

    /// `early_look` lets a costly benchmark stop after four pairs. `balanced` has one look only.
    pub fn new(schedule: Schedule, budget: f64, early_look: bool) -> Self {
        let looks = match (schedule, early_look) {
            (Schedule::Balanced, _) => vec![8],
            (_, false) => vec![8, 12, 16, 24, 32, 48, 64],
            (_, true) => vec![4, 8, 12, 16, 24, 32, 48, 64],
        };
        Self { schedule, budget, looks, resamples: 10_000, seed: 20_261_018 }
    }

    /// Reads a budget from a command line, as `5%` or `0.05`.
    pub fn parse_budget(text: &str) -> Result<f64, String> {
        let budget = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
            None => text.parse(),
        };
        let budget = budget.ok().filter(|&budget| budget > 0.0 && budget < 1.0);
        budget.ok_or_else(|| "write a budget between 0 and 100% as a percentage (5%) or a fraction (0.05)".to_owned())
    }

    /// The most pairs of processes that a row can take.
    pub fn max_pairs(&self) -> usize {
        self.looks.last().copied().unwrap_or(0)
    }

    /// The largest ratio that passes.
    pub fn limit(&self) -> f64 {
        1.0 + self.budget
    }
}
