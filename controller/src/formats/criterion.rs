//! criterion's data folder.

use quartet_campaign::samples::{Measurement, Reading, RowId};
use serde::Deserialize;

use super::{Flag, FormatError, Harness, Output, parse};

pub(super) struct Criterion;

const FLAGS: &[Flag] = &[
    // Without this the binary only tests its benchmarks.
    Flag::unless("--bench", &["bench"]),
    Flag::unless("--noplot", &["noplot", "n"]),
    Flag::unless("--warm-up-time 0.02", &["warm-up-time"]),
    Flag::unless("--measurement-time 0.05", &["measurement-time"]),
    Flag::unless("--sample-size 10", &["sample-size", "quick"]),
    Flag::unless("--nresamples 1001", &["nresamples"]),
];

#[derive(Deserialize)]
struct Benchmark {
    /// The folder's name is no substitute: it is cut at 64 characters.
    full_id: String,
}

#[derive(Deserialize)]
struct Sample {
    iters: Vec<f64>,
    times: Vec<f64>,
}

impl Harness for Criterion {
    fn flags(&self) -> &'static [Flag] {
        FLAGS
    }

    fn env(&self) -> &'static [(&'static str, &'static str)] {
        &[("CRITERION_HOME", "{output_dir}")]
    }

    fn read(&self, output: &Output) -> Result<Reading, FormatError> {
        const HINT: &str = "each benchmark's folder needs new/benchmark.json and new/sample.json";
        let mut reading = Reading::default();
        // `base/` repeats `new/`.
        for folder in output.files.keys().filter_map(|path| path.strip_suffix("/new/sample.json")) {
            let benchmark: Benchmark = parse(&output.text(&format!("{folder}/new/benchmark.json"), HINT)?)?;
            let Sample { iters, times } = parse(&output.text(&format!("{folder}/new/sample.json"), HINT)?)?;
            let id = RowId::only(benchmark.full_id);
            if iters.len() != times.len() {
                return Err(FormatError::Row(id, format!("has {} times for {} batches", times.len(), iters.len())));
            }
            let samples = times.iter().zip(iters).map(|(time, calls)| time / calls).collect();
            reading.measurements.push(Measurement::nanoseconds(id, samples));
        }
        Ok(reading)
    }
}
