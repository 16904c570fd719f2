//! Google Benchmark's JSON.

use std::collections::BTreeMap;

use quartet_campaign::samples::{Measurement, Reading, RowId, Skipped};
use serde::Deserialize;

use super::{Flag, FormatError, Harness, Output, RESULT_FILE, nanoseconds_in, parse};

pub(super) struct GoogleBenchmark;

const FLAGS: &[Flag] = &[
    Flag::always("--benchmark_out={output} --benchmark_out_format=json"),
    // Old versions refuse a unit here, and new ones accept a bare number.
    Flag::unless("--benchmark_min_time=0.01", &["benchmark_min_time"]),
    Flag::unless("--benchmark_repetitions=5", &["benchmark_repetitions"]),
];

#[derive(Deserialize)]
struct File {
    benchmarks: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    run_name: String,
    run_type: String,
    /// Tells apart two benchmarks that share a name.
    family_index: Option<u64>,
    per_family_instance_index: Option<u64>,
    aggregate_name: Option<String>,
    real_time: Option<f64>,
    #[serde(default)]
    time_unit: String,
    #[serde(default)]
    error_occurred: bool,
    #[serde(default)]
    skipped: bool,
    #[serde(default, alias = "error_message", alias = "skip_message")]
    message: String,
}

impl Harness for GoogleBenchmark {
    fn flags(&self) -> &'static [Flag] {
        FLAGS
    }

    fn read(&self, output: &Output) -> Result<Reading, FormatError> {
        let text = output.text(RESULT_FILE, "check that --benchmark_filter matches a benchmark")?;
        let file: File = parse(&without_bare_numbers(&text))?;
        let mut benchmarks = BTreeMap::<_, Vec<&Run>>::new();
        // A complexity fit is listed under its family's name, which is no benchmark's.
        for run in file.benchmarks.iter().filter(|run| !matches!(run.aggregate_name.as_deref(), Some("BigO" | "RMS"))) {
            benchmarks.entry((run.family_index, run.per_family_instance_index, &run.run_name)).or_default().push(run);
        }
        let mut reading = Reading::default();
        for ((_, _, name), mut runs) in benchmarks {
            let id = RowId::only(name);
            runs.retain(|run| run.run_type == "iteration");
            if let Some(run) = runs.iter().find(|run| run.error_occurred) {
                return Err(FormatError::Row(id, format!("failed: {}", run.message)));
            } else if let Some(run) = runs.iter().find(|run| run.skipped) {
                reading.skipped.push(Skipped { id, reason: run.message.clone() });
            } else if runs.is_empty() {
                return Err(FormatError::Row(id, "reports only aggregates; turn ReportAggregatesOnly off".into()));
            } else {
                let time = |run: &Run| Ok(run.real_time.unwrap_or(f64::NAN) * nanoseconds_in(&run.time_unit)?);
                let samples = runs.into_iter().map(time).collect::<Result<_, _>>()?;
                reading.measurements.push(Measurement::nanoseconds(id, samples));
            }
        }
        Ok(reading)
    }
}

/// The library writes `NaN` and `Infinity`, which JSON lacks.
fn without_bare_numbers(text: &str) -> String {
    let mut in_string = false;
    let repair = |piece: &str| {
        if in_string {
            let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
            in_string = backslashes % 2 == 1;
            return piece.to_owned();
        }
        in_string = true;
        ["-NaN", "NaN", "-Infinity", "Infinity"]
            .iter()
            .fold(piece.to_owned(), |piece, bare| piece.replace(bare, "null"))
    };
    text.split_inclusive('"').map(repair).collect()
}
