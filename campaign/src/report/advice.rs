//! What a reader should know about a result, and what would settle an open one.

use super::row::FEWEST_BLOCKS;
use super::{Outcome, Row};
use crate::samples::Direction;
use crate::statistics::sequential::LOOK_TAIL;
use crate::statistics::student::critical_value;
use crate::statistics::{Rule, Schedule};
use crate::study::Study;

/// The study's own notes, and the limits of the method that apply to these rows.
pub(super) fn notes(study: &Study, rows: &[Row]) -> Vec<String> {
    let any = |applies: &dyn Fn(&Row) -> bool| rows.iter().any(applies);
    let stopped_early = |row: &Row| row.outcome != Outcome::Incomplete && row.pairs < study.rule.max_pairs();
    let limits = [
        (
            study.loose,
            "Loose files cannot show whether the runs alternated. If they did not, drift looks like a change.",
        ),
        (
            study.rule.schedule != Schedule::Balanced && !rows.is_empty(),
            "A change is estimated pair by pair, so it may differ from that of the two medians.",
        ),
        (
            study.rule.schedule != Schedule::Balanced && any(&stopped_early),
            "A row stops as soon as its verdict is clear, which slightly biases its estimate.",
        ),
        (
            any(&|row| row.direction == Direction::HigherIsBetter),
            "For a rate, the change shown is in time per operation, so that more is always worse.",
        ),
        (
            any(&|row| row.work.iterations.is_some() && !row.restart_parity_verified),
            "Some rows report no restart count, so equal iterations do not fully show equal work.",
        ),
    ];
    let limits = limits.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned());
    study.notes.iter().cloned().chain(limits).collect()
}

pub(super) fn advise(study: &Study, rows: &[Row]) -> Vec<String> {
    let with = |outcome| rows.iter().filter(move |row| row.outcome == outcome);
    let mut advice = Vec::new();
    if with(Outcome::Suspect).next().is_some() {
        advice.push(
            "A suspect row is over budget by its own interval, but not by the stricter test that guards the whole \
             campaign against chance. A new plan with only the suspects would settle them."
                .to_owned(),
        );
    }
    if with(Outcome::Different).next().is_some() {
        advice.push(
            "Identical builds were called different, so something besides the build separates the two sides. Find it \
             before trusting a comparison here; `controller doctor` lists the usual causes."
                .to_owned(),
        );
    }
    let open = Vec::from_iter(with(Outcome::Inconclusive));
    if !open.is_empty() {
        advice.extend(if study.loose { vec![more_files(&open)] } else { less_noise(&study.rule, &open) });
    }
    if !advice.is_empty() {
        advice.push(
            "Change the plan first, and keep this result: repeating a run until it passes lets regressions through."
                .to_owned(),
        );
    }
    advice
}

fn more_files(open: &[&Row]) -> String {
    let sides = open.iter().flat_map(|row| [&row.baseline, &row.current]).flatten();
    match sides.map(|side| side.artifact_blocks).min() {
        Some(fewest) if fewest < FEWEST_BLOCKS => format!(
            "A verdict needs at least {FEWEST_BLOCKS} files a side, each from its own process; one side has {fewest}."
        ),
        _ => "A `sequential` campaign would narrow the intervals: it pairs neighbouring runs, which cancels drift."
            .to_owned(),
    }
}

fn less_noise(rule: &Rule, open: &[&Row]) -> Vec<String> {
    let sequential = Rule::new(Schedule::Sequential, rule.budget, false).max_pairs() as f64;
    let needed = |row: &Row| {
        let distance = (row.mean_log_ratio? - rule.limit().ln()).abs();
        Some((critical_value(sequential - 1.0, LOOK_TAIL) * row.pair_deviation? / distance).powi(2))
    };
    // Past this, no quieter host would help: the change is as good as equal to the budget.
    let (borderline, noisy): (Vec<&Row>, Vec<&Row>) = open.iter().partition(|row| {
        let width = row.ratio_ci95.map_or(f64::INFINITY, |interval| interval.upper - interval.lower);
        width < rule.budget && needed(row).is_none_or(|pairs| pairs > sequential)
    });
    let mut advice = Vec::new();
    if let Some(row) = borderline.first() {
        advice.push(format!(
            "The change in `{}`{} is close to the budget itself, so more pairs are unlikely to settle it. Decide \
             whether a change of that size is acceptable.",
            row.id(),
            and_others(borderline.len()),
        ));
    }
    let pairs = noisy.iter().filter_map(|row| Some((needed(row)?, row))).max_by(|a, b| a.0.total_cmp(&b.0));
    if let Some((pairs, row)) = pairs {
        let remedy = match rule.schedule {
            Schedule::Balanced if pairs <= sequential => {
                "`\"schedule\": \"sequential\"` cancels drift, and runs that many"
            }
            Schedule::Balanced | Schedule::Sequential => {
                "`\"schedule\": \"paired\"` cuts the noise most; failing that, pin the workers or use a quieter host"
            }
            Schedule::Paired => "Pin the workers, or use a quieter host",
        };
        let pairs =
            if pairs < 1000.0 { format!("about {:.0}", pairs.ceil().max(8.0)) } else { "over 1,000".to_owned() };
        advice.push(format!(
            "Noise of {:.1}% a pair hides the answer for `{}`{}: it would take {pairs} pairs. {remedy}.",
            100.0 * row.pair_deviation.unwrap_or_default(),
            row.id(),
            and_others(noisy.len()),
        ));
    }
    advice
}

fn and_others(rows: usize) -> String {
    if rows > 1 { format!(" (and {} more)", rows - 1) } else { String::new() }
}
