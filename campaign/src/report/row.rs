//! One row's figures and verdict.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::calibration::Noise;
use crate::qualification::RowStanding;
use crate::samples::{Direction, RowId, Unit, Work};
use crate::statistics::describe::{mean, median, variance};
use crate::statistics::student::LogRatio;
use crate::statistics::{Interval, Judgement, Schedule, TAIL, Verdict, bootstrap, sequential};
use crate::study::{ConfigurationStudy, HostStudy, Mode, Rounds, Series, Side, Study};

/// With fewer blocks a side than this, a bootstrap calls identical builds different far too often.
pub(super) const FEWEST_BLOCKS: usize = 4;

/// What a row means for its campaign, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Beyond the budget, even allowing for the number of rows.
    Regression,
    /// Beyond the budget at the row's own level only.
    Suspect,
    /// A calibration found one of two identical builds faster by more than the budget.
    Different,
    /// The row lacks blocks, or its host failed.
    Incomplete,
    Inconclusive,
    Pass,
    /// A pass whose whole interval is below 1.
    Faster,
}

impl Outcome {
    pub fn campaign_verdict(self) -> Verdict {
        match self {
            Self::Regression => Verdict::Regression,
            Self::Suspect | Self::Different | Self::Incomplete | Self::Inconclusive => Verdict::Inconclusive,
            Self::Pass | Self::Faster => Verdict::Pass,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub host: String,
    pub configuration: String,
    pub case: Value,
    pub implementation: String,
    /// The verdict at the row's own level.
    pub verdict: Verdict,
    pub outcome: Outcome,
    pub unit: Unit,
    pub direction: Direction,
    /// The current cost over the baseline's. Absent while a side has no block.
    pub ratio: Option<f64>,
    pub ratio_ci95: Option<Interval>,
    pub measured_regression_fraction: Option<f64>,
    pub baseline: Option<SideSummary>,
    pub current: Option<SideSummary>,
    #[serde(flatten)]
    pub work: Work,
    /// False when neither side reports restarts, so that equal work is not fully shown.
    pub restart_parity_verified: bool,
    /// The pairs that the figures rest on. Any later ones are in the evidence only.
    pub pairs: usize,
    pub mean_log_ratio: Option<f64>,
    /// The standard deviation of the pairs' log ratios.
    pub pair_deviation: Option<f64>,
    /// Under `paired`, each pair's own interval. It holds for those two processes only, and is never gated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditional_pairs: Vec<PairInterval>,
    pub disturbed_blocks: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Noise>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qualification: Option<RowStanding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PairInterval {
    pub ratio: f64,
    pub conditional_ci95: Interval,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SideSummary {
    pub artifact_blocks: usize,
    pub rounds: usize,
    #[serde(flatten)]
    pub medians: Medians,
}

/// The pooled median and each block's. Only times carry their unit in their names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Medians {
    Time { median_ns_per_call: f64, block_medians_ns_per_call: Vec<f64> },
    Other { median: f64, block_medians: Vec<f64> },
}

impl SideSummary {
    fn of(blocks: &[Rounds], unit: Unit) -> Option<Self> {
        let median = median(blocks.iter().flat_map(|rounds| rounds.samples.iter().copied()));
        let block_medians = blocks.iter().map(Rounds::median).collect();
        (!blocks.is_empty()).then(|| Self {
            artifact_blocks: blocks.len(),
            rounds: blocks.iter().map(|rounds| rounds.samples.len()).sum(),
            medians: match unit {
                Unit::Nanoseconds => {
                    Medians::Time { median_ns_per_call: median, block_medians_ns_per_call: block_medians }
                }
                _ => Medians::Other { median, block_medians },
            },
        })
    }

    pub fn median(&self) -> f64 {
        let (Medians::Time { median_ns_per_call: median, .. } | Medians::Other { median, .. }) = self.medians;
        median
    }

    pub fn block_medians(&self) -> &[f64] {
        let (Medians::Time { block_medians_ns_per_call: medians, .. } | Medians::Other { block_medians: medians, .. }) =
            &self.medians;
        medians
    }
}

/// A series, and where it stands in its study.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub study: &'a Study,
    pub host: &'a HostStudy,
    pub configuration: &'a ConfigurationStudy,
    pub series: &'a Series,
}

impl Place<'_> {
    /// The number of rows to allow for. It is frozen, so no timing can change it.
    pub fn rows(self) -> usize {
        (self.study.host_configurations * self.configuration.series.len()).max(1)
    }

    /// The bootstrap of `balanced`, with a t bound to confirm a regression.
    fn bootstrap(self, log_ratios: &[f64], sides: [&SideSummary; 2]) -> Judgement {
        let Self { study: Study { rule, loose, .. }, series, .. } = self;
        let samples = |side| Vec::from_iter(series.blocks(side).iter().map(|rounds| rounds.samples.as_slice()));
        let interval =
            bootstrap::ratio_of_medians(rule, series.direction, &samples(Side::Baseline), &samples(Side::Current));
        let enough = sides.iter().all(|side| side.artifact_blocks >= FEWEST_BLOCKS);
        let verdict = if enough { interval.gate(rule.limit()) } else { Verdict::Inconclusive };
        let log_costs = |side: &SideSummary| {
            Vec::from_iter(side.block_medians().iter().map(|&median| series.direction.cost_ratio(1.0, median).ln()))
        };
        let estimate = match loose {
            true => LogRatio::unpaired(&log_costs(sides[0]), &log_costs(sides[1])),
            false => LogRatio::paired(log_ratios),
        };
        let confirmed = verdict == Verdict::Regression
            && estimate.is_some_and(|t| t.interval(TAIL / self.rows() as f64).gate(rule.limit()) == verdict);
        Judgement {
            ratio: series.direction.cost_ratio(sides[0].median(), sides[1].median()),
            interval,
            verdict,
            confirmed,
        }
    }

    fn outcome(self, judgement: Judgement) -> Outcome {
        let calibration = self.study.mode == Mode::Calibration;
        match judgement.verdict {
            Verdict::Regression if judgement.confirmed => Outcome::Regression,
            Verdict::Regression => Outcome::Suspect,
            Verdict::Inconclusive => Outcome::Inconclusive,
            Verdict::Pass if calibration && judgement.interval.upper < self.study.rule.limit().recip() => {
                Outcome::Different
            }
            Verdict::Pass if !calibration && judgement.interval.upper < 1.0 => Outcome::Faster,
            Verdict::Pass => Outcome::Pass,
        }
    }

    fn conditional_pairs(self, pairs: usize) -> Vec<PairInterval> {
        let interval = |pair| {
            let turns = self.series.turn_log_ratios(pair);
            PairInterval {
                conditional_ci95: bootstrap::within_pair(&self.study.rule, &turns),
                ratio: median(turns).exp(),
            }
        };
        match self.study.rule.schedule {
            Schedule::Paired => self.series.pairs().take(pairs).map(interval).collect(),
            Schedule::Balanced | Schedule::Sequential => Vec::new(),
        }
    }
}

impl Row {
    pub(super) fn of(place: Place) -> Self {
        let Place { study, host, configuration, series } = place;
        let (rule, balanced) = (&study.rule, study.rule.schedule == Schedule::Balanced);
        let mut log_ratios = series.log_ratios(rule.schedule);
        let decision = if balanced { None } else { sequential::decide(rule, place.rows(), &log_ratios) };
        let used = decision.map_or(usize::MAX, |decision| decision.pairs);
        log_ratios.truncate(used);
        let blocks = Side::BOTH.map(|side| &series.blocks(side)[..series.blocks(side).len().min(used)]);
        let [baseline, current] = blocks.map(|blocks| SideSummary::of(blocks, series.unit));
        let judgement = match (&baseline, &current, decision) {
            (_, _, Some(decision)) => Some(decision.judgement),
            (Some(baseline), Some(current), None) if balanced => {
                Some(place.bootstrap(&log_ratios, [baseline, current]))
            }
            _ => LogRatio::paired(&log_ratios).map(|so_far| Judgement {
                ratio: so_far.ratio(),
                interval: so_far.interval(sequential::LOOK_TAIL),
                verdict: Verdict::Inconclusive,
                confirmed: false,
            }),
        };
        let finished = study.loose || decision.is_some() || log_ratios.len() >= rule.max_pairs();
        let binding = judgement.filter(|_| finished && host.failure.is_none());
        let outcome = binding.map_or(Outcome::Incomplete, |judgement| place.outcome(judgement));
        let paired = !study.loose && log_ratios.len() >= 2;
        Self {
            host: host.name.clone(),
            configuration: configuration.name.clone(),
            case: series.case.clone(),
            implementation: series.id.candidate.clone(),
            verdict: binding.map_or(Verdict::Inconclusive, |judgement| judgement.verdict),
            outcome,
            unit: series.unit,
            direction: series.direction,
            ratio: judgement.map(|judgement| judgement.ratio),
            ratio_ci95: judgement.map(|judgement| judgement.interval),
            measured_regression_fraction: judgement.map(|judgement| judgement.ratio - 1.0),
            baseline,
            current,
            work: series.work.clone(),
            restart_parity_verified: series.work.restarts.is_some(),
            pairs: log_ratios.len(),
            mean_log_ratio: paired.then(|| mean(&log_ratios)),
            pair_deviation: paired.then(|| variance(&log_ratios).sqrt()),
            conditional_pairs: place.conditional_pairs(log_ratios.len()),
            qualification: None,
            disturbed_blocks: blocks
                .into_iter()
                .flatten()
                .filter(|rounds| !rounds.block.disturbances.is_empty())
                .count(),
            calibration: binding
                .filter(|_| paired && study.mode == Mode::Calibration)
                .map(|judgement| Noise::of(place, blocks, &log_ratios, judgement.interval)),
        }
    }

    pub fn id(&self) -> RowId {
        RowId::new(self.case["name"].as_str().unwrap_or_default(), &self.implementation)
    }
}
