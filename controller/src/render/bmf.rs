//! Bencher's metric format, for tracking the current build over time.

use std::collections::BTreeMap;

use quartet_campaign::report::{Outcome, Report};
use quartet_campaign::samples::Unit;
use quartet_campaign::study::Study;
use serde_json::{Value, json};

use super::summary::full_name;

/// Each row's current median, bounded by its lowest and highest process.
pub(super) fn metrics(report: &Report, study: &Study) -> BTreeMap<String, Value> {
    let finished = report.cases.iter().filter(|row| row.outcome != Outcome::Incomplete);
    let metrics = finished.filter_map(|row| {
        let current = row.current.as_ref()?;
        let measure = match row.unit {
            Unit::Nanoseconds => "latency",
            Unit::OperationsPerSecond => "throughput",
            Unit::Bytes => "bytes",
            Unit::Count => "count",
        };
        let [lower, upper] = [f64::min, f64::max].map(|pick| current.block_medians().iter().copied().reduce(pick));
        let metric = json!({ "value": current.median(), "lower_value": lower, "upper_value": upper });
        Some((full_name(row, study), json!({ measure: metric })))
    });
    metrics.collect()
}
