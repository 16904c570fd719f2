//! How far each host lies from the others with its fingerprint. It is shown, and never gated.

use std::collections::BTreeMap;

use crate::report::Row;
use crate::statistics::describe::median;

/// Each row's cost over that of its peers' middle one. `measured` pairs a row with its host's fingerprint and its
/// median, and is `None` on a host that failed.
pub(super) fn ratios(rows: &[Row], measured: &[Option<(&str, f64)>]) -> Vec<Option<f64>> {
    let mut groups = BTreeMap::<_, Vec<(usize, f64)>>::new();
    for (index, (row, measured)) in rows.iter().zip(measured).enumerate() {
        if let Some((fingerprint, median)) = *measured {
            groups.entry((fingerprint, &row.configuration, row.id())).or_default().push((index, median));
        }
    }
    let mut ratios = vec![None; rows.len()];
    for group in groups.values().filter(|group| group.len() > 1) {
        // Leaving a host out would let one slow machine in three move the middle for the other two.
        let middle = median(group.iter().map(|&(_, median)| median));
        for (place, &(index, own)) in group.iter().enumerate() {
            let others = if group.len() == 2 { group[1 - place].1 } else { middle };
            ratios[index] = Some(rows[index].direction.cost_ratio(others, own));
        }
    }
    ratios
}
