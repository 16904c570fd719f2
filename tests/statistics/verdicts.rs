//! From rows to a campaign's verdict.

use libtest_mimic::Trial;
use quartet_campaign::report::{Outcome, Report, Verdict};
use quartet_campaign::samples::{Measurement, RowId, Unit};
use quartet_campaign::statistics::Schedule::{self, Balanced, Paired, Sequential};
use quartet_campaign::statistics::dice::Dice;
use quartet_campaign::study::{Block, Mismatch, Mode, Series, Side, Status, Study};

use crate::studies::{around, noisy, series, study, with_ratios};
use crate::support::assert_contains;
use crate::trials;

const SCHEDULES: [Schedule; 3] = [Balanced, Sequential, Paired];

pub fn trials() -> Vec<Trial> {
    trials![
        each_schedule_gates_at_the_budget,
        nothing_missing_ever_passes,
        pairs_past_the_decision_change_nothing,
        a_marginal_regression_among_many_rows_is_only_a_suspect,
        turns_are_compared_one_by_one,
        a_lower_rate_is_a_regression,
        observed_rows_are_never_gated,
        the_fleet_summary_weighs_hosts_equally,
        a_calibration_that_finds_a_speed_up_does_not_pass,
        a_calibration_recovers_its_noise,
        the_detectable_change_is_caught_nine_times_in_ten,
        advice_fits_the_reason_for_indecision,
        a_series_refuses_gaps_and_bad_samples,
        a_report_survives_json,
    ]
}

fn judge(schedule: Schedule, rows: impl Into<Vec<Series>>) -> Report {
    Report::of(&study(schedule, [rows.into()]))
}

fn each_schedule_gates_at_the_budget() {
    let cases = [
        (0.9, 0.01, Outcome::Faster, Verdict::Pass),
        (1.0, 0.01, Outcome::Pass, Verdict::Pass),
        (1.05, 0.0, Outcome::Pass, Verdict::Pass),
        (1.05, 0.02, Outcome::Inconclusive, Verdict::Inconclusive),
        (1.3, 0.01, Outcome::Regression, Verdict::Regression),
    ];
    for schedule in SCHEDULES {
        for (ratio, spread, outcome, verdict) in cases {
            let pairs = if schedule == Balanced { 8 } else { 64 };
            let report = judge(schedule, [around("row", ratio, spread, pairs)]);
            assert_eq!((report.cases[0].outcome, report.verdict), (outcome, verdict), "{schedule} at {ratio}");
        }
    }
}

fn nothing_missing_ever_passes() {
    let damages: [fn(&mut Study); 8] = [
        |study| study.hosts[1].failure = Some("the agent died".into()),
        |study| study.hosts[1].configurations[0].series[0] = around("row", 1.0, 0.001, 7),
        |study| study.hosts[1].configurations[0].series[0] = Series::new(RowId::only("row")),
        |study| study.hosts[1].configurations[0].series.clear(),
        |study| study.hosts[1].configurations.clear(),
        |study| study.hosts.truncate(1),
        |study| study.hosts.clear(),
        |study| study.status = Status::Cancelled,
    ];
    for schedule in SCHEDULES {
        let whole = study(schedule, vec![vec![around("row", 1.0, 0.001, 8)]; 2]);
        assert_eq!(Report::of(&whole).verdict, Verdict::Pass);
        for (index, damage) in damages.iter().enumerate() {
            let mut study = whole.clone();
            damage(&mut study);
            assert_eq!(Report::of(&study).verdict, Verdict::Inconclusive, "{schedule}, damage {index}");
        }
    }
}

fn pairs_past_the_decision_change_nothing() {
    let ratios = [[1.07, 0.97].repeat(10), vec![3.0; 44]].concat();
    let first = |pairs: usize| with_ratios("row", ratios[..pairs].to_vec());
    let rule = study(Sequential, []).rule;
    let stop = (0..=64).find(|&pairs| first(pairs).decided(&rule, 1)).unwrap();
    assert_ne!(stop, 8);
    let ratios = [&ratios[..stop], &[3.0; 64][stop..]].concat();
    let [prompt, late] = [stop, 64].map(|pairs| judge(Sequential, [with_ratios("row", ratios[..pairs].to_vec())]));
    assert_eq!((prompt.cases[0].pairs, &prompt), (stop, &late));
}

fn a_marginal_regression_among_many_rows_is_only_a_suspect() {
    for (schedule, spread, pairs) in [(Balanced, 0.03, 8), (Sequential, 0.1, 64)] {
        let mut study = study(schedule, [vec![around("row", 1.09, spread, pairs)]]);
        assert_eq!(Report::of(&study).verdict, Verdict::Regression);
        study.host_configurations = 500;
        let report = Report::of(&study);
        let row = &report.cases[0];
        assert_eq!(
            (report.verdict, row.verdict, row.outcome),
            (Verdict::Inconclusive, Verdict::Regression, Outcome::Suspect)
        );
    }
}

fn turns_are_compared_one_by_one() {
    // The medians are 100 and 190, but two turns in three were equal.
    let row = series("row", vec![[vec![100.0, 100.0, 190.0], vec![100.0, 190.0, 190.0]]; 8]);
    assert_eq!(judge(Sequential, [row.clone()]).verdict, Verdict::Regression);
    let report = judge(Paired, [row]);
    assert_eq!((report.verdict, report.cases[0].conditional_pairs.len()), (Verdict::Pass, 8));
}

fn a_lower_rate_is_a_regression() {
    for schedule in SCHEDULES {
        let mut row = Series::new(RowId::only("rate"));
        for (pair, (side, rate)) in
            (0..8).flat_map(|pair| [(pair, (Side::Baseline, 100.0)), (pair, (Side::Current, 50.0))])
        {
            let measurement = Measurement::new(row.id.clone(), Unit::OperationsPerSecond, vec![rate]);
            row.push(side, Block { pair, ..Block::default() }, measurement).unwrap();
        }
        let report = judge(schedule, [row]);
        assert!(report.verdict == Verdict::Regression && (report.cases[0].ratio.unwrap() - 2.0).abs() < 1e-9);
    }
}

fn observed_rows_are_never_gated() {
    let mut study = study(Sequential, [vec![around("time", 1.0, 0.001, 12)]]);
    study.hosts[0].configurations[0].observed = vec![around("memory", 2.0, 0.001, 12)];
    let report = Report::of(&study);
    assert_eq!((report.verdict, report.cases.len()), (Verdict::Pass, 1));
    assert!(report.observations[0].ratio_ci95.unwrap().lower > 1.99);
}

fn the_fleet_summary_weighs_hosts_equally() {
    let hosts =
        [(1.0, 0.0001), (1.0, 0.01), (1.331, 0.05)].map(|(ratio, spread)| vec![around("row", ratio, spread, 8)]);
    assert_eq!(Report::of(&study(Sequential, hosts[..2].to_vec())).fleet, []);
    let report = Report::of(&study(Sequential, hosts));
    let summary = &report.fleet[0];
    assert!((summary.ratio - 1.1).abs() < 1e-9 && summary.ratio_ci95.lower < 1.0);
    assert_eq!((summary.hosts, report.verdict), (3, Verdict::Regression));
}

fn calibrate(row: Series) -> Report {
    let mut study = Study { mode: Mode::Calibration, ..study(Sequential, [vec![row]]) };
    study.hosts[0].configurations[0].host_seconds_per_pair = Some(2.0);
    Report::of(&study)
}

fn a_calibration_that_finds_a_speed_up_does_not_pass() {
    let report = calibrate(around("row", 0.9, 0.001, 8));
    assert_eq!((report.verdict, report.cases[0].outcome), (Verdict::Inconclusive, Outcome::Different));
    assert_eq!(report.cases[0].calibration.as_ref().unwrap().pairs_called_different, 8);
    assert_eq!(calibrate(around("row", 0.99, 0.001, 8)).cases[0].outcome, Outcome::Pass);
}

fn a_calibration_recovers_its_noise() {
    let noise = |between| {
        calibrate(noisy("row", 1.0, [between, 0.01], [64, 50], &mut Dice::new(5))).cases.remove(0).calibration
    };
    let (quiet, loud) = (noise(0.002).unwrap(), noise(0.1).unwrap());
    assert!((0.009..0.011).contains(&loud.within_processes.unwrap()), "{loud:?}");
    assert!((0.08..0.12).contains(&loud.between_processes), "{loud:?}");
    assert_eq!((quiet.expected_pairs, quiet.expected_seconds, quiet.pairs_called_different), (8.0, Some(16.0), 0));
    assert!(loud.expected_pairs > 30.0 && loud.detectable_change > 20.0 * quiet.detectable_change, "{loud:?}");
}

fn the_detectable_change_is_caught_nine_times_in_ten() {
    let mut dice = Dice::new(9);
    let mut row = |ratio| noisy("row", ratio, [0.2, 0.0], [64, 1], &mut dice);
    let claims = (0..40).map(|_| calibrate(row(1.0)).cases[0].calibration.as_ref().unwrap().detectable_change);
    let change = claims.sum::<f64>() / 40.0;
    let caught =
        (0..300).filter(|_| judge(Sequential, [row(1.05 * (1.0 + change))]).verdict == Verdict::Regression).count();
    assert!((255..=290).contains(&caught), "{caught} of 300 at {change}");
}

fn advice_fits_the_reason_for_indecision() {
    let advice = |schedule, row| judge(schedule, [row]).advice.join("\n");
    assert_contains(advice(Balanced, around("row", 1.0, 0.08, 8)), "\"sequential\"");
    assert_contains(advice(Sequential, around("row", 1.0, 0.3, 64)), "\"paired\"");
    assert_contains(advice(Paired, around("row", 1.05, 0.01, 64)), "close to the budget");
    assert_contains(advice(Paired, around("row", 1.0, 0.3, 64)), "repeating a run until it passes");
    assert_eq!(advice(Paired, around("row", 1.0, 0.001, 8)), "");
}

fn a_series_refuses_gaps_and_bad_samples() {
    let mut row = with_ratios("row", [1.0]);
    let mut push = |pair, samples| {
        row.push(
            Side::Current,
            Block { pair, ..Block::default() },
            Measurement::nanoseconds(RowId::only("row"), samples),
        )
    };
    assert!(matches!(push(2, vec![1.0]), Err(Mismatch::MissingBlock(_, Side::Current, 1))));
    assert!(matches!(push(1, vec![]), Err(Mismatch::NoSamples(_))));
    for sample in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert!(matches!(push(1, vec![sample]), Err(Mismatch::Sample(..))));
    }
    push(0, vec![7.0]).unwrap();
    assert_eq!(row.blocks(Side::Current)[0].samples, [1000.0, 7.0]);
}

fn a_report_survives_json() {
    for schedule in SCHEDULES {
        let rows =
            vec![around("row", 1.0, 0.01, 8), with_ratios("wild", [1e-90, 1e90]), Series::new(RowId::only("none"))];
        let report = Report::of(&Study { mode: Mode::Calibration, ..study(schedule, vec![rows; 3]) });
        assert_eq!(serde_json::from_str::<Report>(&serde_json::to_string(&report).unwrap()).unwrap(), report);
    }
}
