//! Studies made of seeded noise, for tests that need no processes.
#![allow(dead_code, reason = "each test binary uses a part of this")]

use quartet_campaign::samples::{Measurement, RowId};
use quartet_campaign::statistics::dice::Dice;
use quartet_campaign::statistics::{Rule, Schedule};
use quartet_campaign::study::{Block, ConfigurationStudy, HostStudy, Mode, Series, Side, Study};

pub fn normal(dice: &mut Dice) -> f64 {
    (-2.0 * (1.0 - dice.uniform()).ln()).sqrt() * (std::f64::consts::TAU * dice.uniform()).cos()
}

/// A row from each pair's baseline and current samples.
pub fn series(name: &str, pairs: impl IntoIterator<Item = [Vec<f64>; 2]>) -> Series {
    let mut series = Series::new(RowId::only(name));
    for (pair, sides) in pairs.into_iter().enumerate() {
        for (side, samples) in Side::BOTH.into_iter().zip(sides) {
            let block = Block { slot: 2 * pair + (pair + side as usize) % 2, pair, disturbances: Vec::new() };
            series.push(side, block, Measurement::nanoseconds(RowId::only(name), samples)).unwrap();
        }
    }
    series
}

/// A row of one-sample blocks whose pairs have these ratios.
pub fn with_ratios(name: &str, ratios: impl IntoIterator<Item = f64>) -> Series {
    series(name, ratios.into_iter().map(|ratio| [vec![1000.0], vec![1000.0 * ratio]]))
}

/// A row whose pairs fall either side of `ratio` by the factor `1 + spread`, in turn.
pub fn around(name: &str, ratio: f64, spread: f64, pairs: usize) -> Series {
    with_ratios(name, [ratio * (1.0 + spread), ratio / (1.0 + spread)].into_iter().cycle().take(pairs))
}

/// A row with log-normal noise, `between` processes and `within` each.
pub fn noisy(
    name: &str,
    ratio: f64,
    [between, within]: [f64; 2],
    [pairs, rounds]: [usize; 2],
    dice: &mut Dice,
) -> Series {
    let mut block = |scale: f64| {
        let centre = 1e6 * scale * (between * normal(dice)).exp();
        Vec::from_iter((0..rounds).map(|_| centre * (within * normal(dice)).exp()))
    };
    series(name, (0..pairs).map(|_| [block(1.0), block(ratio)]))
}

/// A complete comparison, with one configuration, `suite`, on each of the hosts `host-0`, `host-1` and so on.
pub fn study(schedule: Schedule, hosts: impl IntoIterator<Item = Vec<Series>>) -> Study {
    let host = |(index, series)| HostStudy {
        name: format!("host-{index}"),
        configurations: vec![ConfigurationStudy { name: "suite".into(), series, ..Default::default() }],
        ..Default::default()
    };
    let hosts = Vec::from_iter(hosts.into_iter().enumerate().map(host));
    let rule = Rule::new(schedule, Rule::DEFAULT_BUDGET, false);
    Study { host_configurations: hosts.len(), hosts, ..Study::new(Mode::Comparison, rule, 0) }
}
