//! A row's figures. Variability is reported, and never judged.

use std::time::Instant;

use quartet_campaign::statistics::describe::{mean, median, quantile};
use serde::Serialize;

/// Of the repeat means, in nanoseconds a step.
#[derive(Debug, PartialEq, Serialize)]
pub struct Statistics {
    repeat_means_ns: Vec<f64>,
    pub mean_ns: f64,
    pub median_ns: f64,
    population_stddev_ns: f64,
    pub coefficient_of_variation: f64,
    median_absolute_deviation_ns: f64,
    /// The mean of the last half over that of the first, less one. A middle repeat is in neither.
    pub relative_drift: Option<f64>,
    min_ns: f64,
    max_ns: f64,
    pub p95_ns: f64,
}

impl Statistics {
    pub fn of(means: Vec<f64>) -> Self {
        let (mean_ns, median_ns, half) = (mean(&means), median(means.clone()), means.len() / 2);
        let deviation = mean(&Vec::from_iter(means.iter().map(|value| (value - mean_ns).powi(2)))).sqrt();
        let at = |probability| quantile(&mut means.clone(), probability);
        Self {
            mean_ns,
            median_ns,
            population_stddev_ns: deviation,
            coefficient_of_variation: deviation / mean_ns,
            median_absolute_deviation_ns: median(means.iter().map(|value| (value - median_ns).abs())),
            relative_drift: (half > 0).then(|| mean(&means[means.len() - half..]) / mean(&means[..half]) - 1.0),
            min_ns: at(0.0),
            max_ns: at(1.0),
            p95_ns: at(0.95),
            repeat_means_ns: means,
        }
    }
}

/// Steps timed one by one against a deadline. Each time includes one reading of the clock.
#[derive(Debug, Serialize)]
pub struct Tail {
    pub passed: bool,
    pub deadline_ns: u64,
    steps: usize,
    late_steps: usize,
    median_ns: f64,
    pub p99_ns: f64,
    pub worst_ns: f64,
    /// The provider's own worst step, without the host's interruptions: the largest median of any phase of its cycle.
    worst_phase_median_ns: f64,
    cycle_steps: usize,
    clock_overhead_ns: f64,
}

impl Tail {
    /// `steps` holds each step's count since a reset, and its time.
    pub fn of(steps: &[(u64, f64)], cycle_steps: usize, deadline_ns: u64) -> Self {
        let mut phases = vec![Vec::new(); cycle_steps];
        steps.iter().for_each(|&(clock, time)| phases[clock as usize % cycle_steps].push(time));
        let mut times = phases.concat();
        let p99_ns = quantile(&mut times, 0.99);
        Self {
            passed: p99_ns <= deadline_ns as f64,
            deadline_ns,
            steps: times.len(),
            late_steps: times.iter().filter(|&&time| time > deadline_ns as f64).count(),
            median_ns: quantile(&mut times, 0.5),
            p99_ns,
            worst_ns: quantile(&mut times, 1.0),
            worst_phase_median_ns: phases.into_iter().map(median).fold(0.0, f64::max),
            cycle_steps,
            clock_overhead_ns: clock_overhead_ns(),
        }
    }
}

fn clock_overhead_ns() -> f64 {
    const READINGS: usize = 100;
    median((0..21).map(|_| {
        let start = Instant::now();
        let end = (0..READINGS).fold(start, |_, _| std::hint::black_box(Instant::now()));
        (end - start).as_nanos() as f64 / READINGS as f64
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_statistic_follows_its_definition() {
        let means = vec![2.0, 4.0, 4.0, 4.0, 5.0, 5.0, 7.0, 9.0];
        let found = Statistics::of(means.clone());
        let expected = Statistics {
            repeat_means_ns: means,
            mean_ns: 5.0,
            median_ns: 4.5,
            population_stddev_ns: 2.0,
            coefficient_of_variation: 0.4,
            median_absolute_deviation_ns: 0.5,
            relative_drift: Some(6.5 / 3.5 - 1.0),
            min_ns: 2.0,
            max_ns: 9.0,
            p95_ns: found.p95_ns,
        };
        assert_eq!(found, expected);
        assert!((found.p95_ns - 8.3).abs() < 1e-12);
        assert_eq!(Statistics::of(vec![1.0, 100.0, 2.0]).relative_drift, Some(1.0));
        assert_eq!(Statistics::of(vec![1.0]).relative_drift, None);
    }

    #[test]
    fn one_interruption_is_the_worst_step_but_not_the_worst_phase() {
        let mut steps = Vec::from_iter((0..400).map(|clock| (clock, if clock % 4 == 3 { 30.0 } else { 10.0 })));
        steps[8].1 = 9000.0;
        let tail = Tail::of(&steps, 4, 30);
        assert_eq!((tail.p99_ns, tail.worst_ns, tail.worst_phase_median_ns), (30.0, 9000.0, 30.0));
        assert_eq!((tail.passed, tail.late_steps), (true, 1));
        assert!(!Tail::of(&steps, 4, 29).passed);
    }
}
