//! Replays noise of known truth through the product's rules. `--nocapture` prints the rates.

use std::fs;

use libtest_mimic::Trial;
use quartet_campaign::report::{Outcome, Report, Verdict};
use quartet_campaign::statistics::dice::Dice;
use quartet_campaign::statistics::{Rule, Schedule, sequential};

use crate::studies::{normal, series, study};
use crate::support::reference_data;
use crate::trials;

const REPLAYS: usize = 4000;

pub fn trials() -> Vec<Trial> {
    trials![
        recorded_noise_seldom_misleads_at_the_budget if reference_data("noise").is_some(),
        paired_recordings_are_decided_rightly_and_soon if reference_data("noise").is_some(),
        synthetic_noise_seldom_misleads_at_the_budget,
        many_identical_rows_raise_no_sequential_alarm,
        many_identical_rows_raise_no_balanced_alarm,
    ]
}

#[derive(Debug, Default)]
struct Rates {
    pass: f64,
    regression: f64,
    mean_pairs: f64,
}

/// `noise` holds the log ratio of each pair's second process to its first, in launch order. A replay starts anywhere
/// in it, and tosses a coin for which build each process is.
fn replay(name: &str, rule: &Rule, noise: &[f64], truth: f64) -> Rates {
    let (mut dice, mut rates) = (Dice::new(7), Rates::default());
    for _ in 0..REPLAYS {
        let start = (dice.uniform() * (noise.len() - rule.max_pairs()) as f64) as usize;
        let pair = |(baseline_first, noise): (bool, &f64)| truth.ln() + if baseline_first { *noise } else { -noise };
        let log_ratios =
            Vec::from_iter(sequential::toss_coins(rule, &mut dice).into_iter().zip(&noise[start..]).map(pair));
        let decision = sequential::decide(rule, 1, &log_ratios).unwrap();
        rates.pass += f64::from(decision.judgement.verdict == Verdict::Pass) / REPLAYS as f64;
        rates.regression += f64::from(decision.judgement.verdict == Verdict::Regression) / REPLAYS as f64;
        rates.mean_pairs += decision.pairs as f64 / REPLAYS as f64;
    }
    println!("{name}, {} looks, at {truth}: {rates:.3?}", rule.looks.len());
    rates
}

fn assert_seldom_wrong(name: &str, schedule: Schedule, noise: &[f64]) {
    for early_look in [false, true] {
        let rates = replay(name, &Rule::new(schedule, 0.05, early_look), noise, 1.05);
        assert!(rates.pass <= 0.03 && rates.regression <= 0.03, "{name}: {rates:?}");
    }
}

fn recording(name: &str, schedule: Schedule) -> Vec<f64> {
    let text = fs::read_to_string(reference_data("noise").unwrap().join(format!("{name}.csv"))).unwrap();
    let processes =
        Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split(',').map(|ns| ns.parse().unwrap()))));
    series(name, processes.as_chunks().0.iter().cloned()).log_ratios(schedule)
}

fn recorded_noise_seldom_misleads_at_the_budget() {
    for workload in ["cg", "matvec"] {
        for (kind, schedule) in [("serial", Schedule::Sequential), ("paired", Schedule::Paired)] {
            let name = format!("{workload}-{kind}");
            assert_seldom_wrong(&name, schedule, &recording(&name, schedule));
        }
    }
}

fn paired_recordings_are_decided_rightly_and_soon() {
    let rule = Rule::new(Schedule::Paired, 0.05, false);
    for name in ["cg-paired", "matvec-paired"] {
        let noise = recording(name, Schedule::Paired);
        let [same, slower] = [1.0, 1.1].map(|truth| replay(name, &rule, &noise, truth));
        assert!(same.pass >= 0.99 && same.mean_pairs <= 9.0, "{name}: {same:?}");
        assert!(slower.regression >= 0.99 && slower.mean_pairs <= 9.0, "{name}: {slower:?}");
    }
}

fn synthetic_noise_seldom_misleads_at_the_budget() {
    /// The log time of the launch with this index.
    type Noise = fn(f64, &mut Dice) -> f64;
    let kinds: [(&str, Noise); 5] = [
        ("log-normal", |_, dice| 0.04 * normal(dice)),
        ("drifting", |launch, dice| 0.02 * (launch % 400.0) + 0.01 * normal(dice)),
        ("bimodal", |_, dice| if dice.uniform() < 0.3 { 0.25 } else { 0.0 } + 0.01 * normal(dice)),
        ("heavy-tailed", |_, dice| 0.02 * ((1.0 - dice.uniform()).powf(-1.0 / 1.5) - 1.0)),
        ("periodic", |launch, dice| 0.1 * (launch % 2.0) + 0.05 * (launch / 3.0).sin() + 0.01 * normal(dice)),
    ];
    for (name, noise) in kinds {
        let mut dice = Dice::new(11);
        let launches = Vec::from_iter((0..40_000).map(|launch| noise(launch.into(), &mut dice)));
        let pairs = Vec::from_iter(launches.as_chunks().0.iter().map(|[first, second]| second - first));
        assert_seldom_wrong(name, Schedule::Sequential, &pairs);
    }
}

const ROWS: usize = 960;
const PROCESS_NOISE: f64 = 0.08;

fn many_identical_rows_raise_no_sequential_alarm() {
    const CAMPAIGNS: usize = 200;
    let (rule, mut dice) = (Rule::new(Schedule::Sequential, 0.05, false), Dice::new(13));
    let noise = Vec::from_iter((0..500_000).map(|_| PROCESS_NOISE * 2f64.sqrt() * normal(&mut dice)));
    let mut row_alarms = || {
        let start = (dice.uniform() * (noise.len() - rule.max_pairs()) as f64) as usize;
        sequential::decide(&rule, ROWS, &noise[start..]).unwrap().judgement.confirmed
    };
    let alarms = (0..CAMPAIGNS).filter(|_| (0..ROWS).any(|_| row_alarms())).count();
    println!("sequential: {alarms} false alarms in {CAMPAIGNS} campaigns");
    assert!(alarms * 40 <= CAMPAIGNS, "{alarms} false alarms");
}

fn many_identical_rows_raise_no_balanced_alarm() {
    const CAMPAIGNS: usize = 40;
    let mut dice = Dice::new(17);
    let (mut alarms, mut suspected) = (0, 0);
    for _ in 0..CAMPAIGNS {
        let mut time = || vec![(PROCESS_NOISE * normal(&mut dice)).exp()];
        let rows = Vec::from_iter((0..ROWS).map(|_| series("row", (0..8).map(|_| [time(), time()]))));
        let mut study = study(Schedule::Balanced, [rows]);
        study.rule.resamples = 100;
        let report = Report::of(&study);
        alarms += usize::from(report.verdict == Verdict::Regression);
        suspected += usize::from(report.cases.iter().any(|row| row.outcome == Outcome::Suspect));
    }
    println!("balanced: {alarms} false alarms in {CAMPAIGNS} campaigns, and {suspected} with a suspect");
    assert!(alarms * 40 <= CAMPAIGNS && suspected > CAMPAIGNS / 4, "{alarms} false alarms, {suspected} with a suspect");
}
