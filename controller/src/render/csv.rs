//! Rows and raw samples, for spreadsheets and data frames.

use quartet_campaign::report::{Outcome, Report, SideSummary, Verdict};
use quartet_campaign::samples::Unit;
use quartet_campaign::study::{Side, Study};
use serde::Serialize;

use super::escape::inert;

pub(super) fn rows(report: &Report) -> String {
    const HEADER: &str =
        "host,configuration,case,candidate,gated,verdict,outcome,ratio,lower,upper,unit,baseline,current,pairs";
    let gated = report.cases.iter().map(|row| (row, true));
    let records = gated.chain(report.observations.iter().map(|row| (row, false))).map(|(row, gated)| {
        let names = [&row.host, &row.configuration, &row.id().case, &row.implementation].map(|name| inert(name));
        let judged: (Option<Verdict>, Option<Outcome>) = gated.then_some((row.verdict, row.outcome)).unzip();
        let ends = row.ratio_ci95.map(|interval| (interval.lower, interval.upper)).unzip();
        let medians = [&row.baseline, &row.current].map(|side| side.as_ref().map(SideSummary::median));
        (names, gated, judged, row.ratio, ends, row.unit, medians, row.pairs)
    });
    write(HEADER, records)
}

pub(super) fn standings(report: &Report) -> String {
    const HEADER: &str = "host,configuration,case,candidate,verdict,outcome,unit,median,\
                          at_most,at_least,reference,repeats,missed_repeats,peer_ratio";
    let records = report.cases.iter().map(|row| {
        let names = [&row.host, &row.configuration, &row.id().case, &row.implementation].map(|name| inert(name));
        (names, row.verdict, row.outcome, row.unit, row.current.as_ref().map(SideSummary::median), &row.qualification)
    });
    write(HEADER, records)
}

/// Every sample, those past a row's decision included.
pub(super) fn samples(study: &Study) -> String {
    const HEADER: &str = "host,configuration,case,candidate,side,pair,slot,disturbed,round,unit,value";
    let blocks = study.configurations().flat_map(|(host, configuration)| {
        configuration.series.iter().chain(&configuration.observed).flat_map(|series| {
            let names =
                [&host.name, &configuration.name, &series.id.case, &series.id.candidate].map(|name| inert(name));
            let sides =
                Side::BOTH.into_iter().flat_map(|side| series.blocks(side).iter().map(move |rounds| (side, rounds)));
            sides.map(move |(side, rounds)| (names.clone(), side, series.unit, rounds))
        })
    });
    let blocks: Vec<([String; 4], Side, Unit, _)> = blocks.collect();
    let records = blocks.iter().flat_map(|(names, side, unit, rounds)| {
        let place = (side, rounds.block.pair, rounds.block.slot, !rounds.block.disturbances.is_empty());
        rounds.samples.iter().enumerate().map(move |(round, value)| (names, place, round, unit, value))
    });
    write(HEADER, records)
}

fn write(header: &str, records: impl Iterator<Item = impl Serialize>) -> String {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(format!("{header}\n").into_bytes());
    for record in records {
        writer.serialize(record).expect("a record is a tuple of scalars");
    }
    let bytes = writer.into_inner().expect("writing to memory cannot fail");
    String::from_utf8_lossy(&bytes).into_owned()
}
