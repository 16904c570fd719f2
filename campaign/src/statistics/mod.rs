//! The mathematics of a verdict. Every ratio is a cost, current over baseline: above 1 is worse.

pub mod bootstrap;
pub mod describe;
pub mod dice;
mod rule;
pub mod sequential;
pub mod student;

use serde::{Deserialize, Serialize};

pub use rule::{Rule, Schedule};

/// The error allowed on each side of a 95% interval.
pub const TAIL: f64 = 0.025;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[serde(rename = "supported_no_material_regression")]
    Pass,
    Regression,
    Inconclusive,
}

/// An interval for a ratio.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub lower: f64,
    pub upper: f64,
}

impl Interval {
    /// Pass if the whole interval is within `limit`, regression if all of it is beyond.
    pub fn gate(self, limit: f64) -> Verdict {
        // A ratio of exactly the limit must not regress by rounding on its way through ln and exp.
        let limit = limit * (1.0 + 1e-12);
        if self.upper <= limit {
            Verdict::Pass
        } else if self.lower > limit {
            Verdict::Regression
        } else {
            Verdict::Inconclusive
        }
    }
}

/// A row's ratio, and what a rule makes of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Judgement {
    pub ratio: f64,
    pub interval: Interval,
    /// The verdict at the row's own level.
    pub verdict: Verdict,
    /// Whether a regression still stands once the campaign's other rows are allowed for.
    pub confirmed: bool,
}
