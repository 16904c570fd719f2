//! Which core computes which output rows.

use std::ops::Range;

use serde::Serialize;

use crate::machine::LocalityDomain;

/// Whole rows, computed by one thread on one physical core.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Task {
    pub rows: Range<usize>,
    pub cpu: u32,
    /// An index into the locality domains.
    pub domain: usize,
    pub numa_node: Option<u32>,
    pub llc_group: Option<usize>,
}

/// One task a core and at most one a row, dealt to the domains in turn. Tasks differ by at most one row, and the odd
/// rows go to the domains that have the fewest. Each domain's rows are contiguous.
pub fn plan_tasks(rows: usize, domains: &[LocalityDomain]) -> Vec<Task> {
    let deepest = domains.iter().map(|domain| domain.cpus.len()).max().unwrap_or(0);
    let turns = (0..deepest).flat_map(|core| (0..domains.len()).filter(move |&index| core < domains[index].cpus.len()));
    let mut cores = vec![0; domains.len()];
    turns.take(rows).for_each(|index| cores[index] += 1);
    let count: usize = cores.iter().sum();
    let Some(each) = rows.checked_div(count) else { return Vec::new() };

    let mut odd = vec![0; domains.len()];
    for _ in 0..rows % count {
        let open = (0..domains.len()).filter(|&index| odd[index] < cores[index]);
        if let Some(lightest) = open.min_by_key(|&index| cores[index] * each + odd[index]) {
            odd[lightest] += 1;
        }
    }

    let mut tasks: Vec<Task> = Vec::new();
    for (domain, LocalityDomain { numa_node, llc_group, cpus }) in domains.iter().enumerate() {
        for (core, &cpu) in cpus.iter().enumerate().take(cores[domain]) {
            let start = tasks.last().map_or(0, |task| task.rows.end);
            let rows = start..start + each + usize::from(core < odd[domain]);
            tasks.push(Task { rows, cpu, domain, numa_node: *numa_node, llc_group: *llc_group });
        }
    }
    tasks
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn domains(sizes: &[u32]) -> Vec<LocalityDomain> {
        let domain = |(index, &size): (u32, &u32)| LocalityDomain {
            numa_node: Some(index),
            llc_group: Some(index as usize),
            cpus: (0..size).map(|core| 100 * index + core).collect(),
        };
        (0..).zip(sizes).map(domain).collect()
    }

    fn rows_by_domain(rows: usize, sizes: &[u32]) -> Vec<usize> {
        let tasks = plan_tasks(rows, &domains(sizes));
        let total = |domain| tasks.iter().filter(|task| task.domain == domain).map(|task| task.rows.len()).sum();
        (0..sizes.len()).map(total).collect()
    }

    #[test]
    fn six_rows_over_three_domains_are_three_pairs() {
        for sizes in [[1, 1, 1], [2, 2, 1], [32, 32, 32]] {
            assert_eq!(rows_by_domain(6, &sizes), [2, 2, 2]);
        }
    }

    #[test]
    fn fewer_rows_than_domains_leave_some_idle() {
        assert_eq!(rows_by_domain(2, &[8, 8, 8]), [1, 1, 0]);
    }

    proptest! {
        #[test]
        fn every_row_has_one_owner_and_the_load_is_even(rows in 1usize..200, sizes in prop::collection::vec(1u32..9, 1..6)) {
            let tasks = plan_tasks(rows, &domains(&sizes));
            prop_assert_eq!(tasks.len(), rows.min(sizes.iter().sum::<u32>() as usize));
            prop_assert!(tasks.iter().flat_map(|task| task.rows.clone()).eq(0..rows));
            prop_assert!(tasks.is_sorted_by(|a, b| a.cpu < b.cpu));
            prop_assert!(tasks.iter().all(|task| task.rows.len() - rows / tasks.len() <= 1));
            let alike = rows_by_domain(rows, &vec![sizes[0]; sizes.len()]);
            prop_assert!(alike.iter().all(|count| count - rows / sizes.len() <= 1));
        }
    }
}
