//! One figure for a row across many hosts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Outcome, Row};
use crate::samples::RowId;
use crate::statistics::student::LogRatio;
use crate::statistics::{Interval, TAIL};

const FEWEST_HOSTS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetRow {
    pub configuration: String,
    #[serde(flatten)]
    pub id: RowId,
    pub hosts: usize,
    pub ratio: f64,
    pub ratio_ci95: Interval,
}

/// Each host counts once. Weighting by precision would let one quiet host speak for machines that differ from it.
pub(super) fn summarise(rows: &[Row]) -> Vec<FleetRow> {
    let mut by_row = BTreeMap::<_, Vec<f64>>::new();
    for row in rows.iter().filter(|row| row.outcome != Outcome::Incomplete) {
        by_row.entry((&row.configuration, row.id())).or_default().extend(row.mean_log_ratio);
    }
    let summary = |((configuration, id), hosts): ((&String, RowId), Vec<f64>)| {
        let estimate = LogRatio::paired(&hosts).filter(|_| hosts.len() >= FEWEST_HOSTS)?;
        let (ratio, ratio_ci95) = (estimate.ratio(), estimate.interval(TAIL));
        Some(FleetRow { configuration: configuration.clone(), id, hosts: hosts.len(), ratio, ratio_ci95 })
    };
    by_row.into_iter().filter_map(summary).collect()
}
