//! pytest-benchmark's JSON.

use quartet_campaign::samples::{Measurement, Reading, RowId};
use serde::Deserialize;

use super::{Flag, FormatError, Harness, Output, RESULT_FILE, SECOND, parse};

pub(super) struct PytestBenchmark;

const FLAGS: &[Flag] = &[
    // pytest's cache would be written into the stage.
    Flag::always("--benchmark-json={output} -p no:cacheprovider"),
    // Names are relative to this folder, and must be the same on both sides.
    Flag::unless("--rootdir={stage}", &["rootdir"]),
    Flag::unless("--benchmark-only", &["benchmark-only"]),
    Flag::unless("--benchmark-max-time=0.05", &["benchmark-max-time"]),
];

#[derive(Deserialize)]
struct File {
    benchmarks: Vec<Benchmark>,
}

#[derive(Deserialize)]
struct Benchmark {
    fullname: String,
    stats: Stats,
}

#[derive(Deserialize)]
struct Stats {
    data: Option<Vec<f64>>,
}

impl Harness for PytestBenchmark {
    fn flags(&self) -> &'static [Flag] {
        FLAGS
    }

    fn read(&self, output: &Output) -> Result<Reading, FormatError> {
        let file: File = parse(&output.text(RESULT_FILE, "no benchmark ran, as happens under xdist: pass `-n 0`")?)?;
        let measure = |Benchmark { fullname, stats }| {
            let id = RowId::only(fullname);
            match stats.data {
                Some(seconds) => Ok(Measurement::nanoseconds(id, seconds.iter().map(|time| time * SECOND).collect())),
                None => Err(FormatError::Row(id, "has only a summary; save with --benchmark-save-data".into())),
            }
        };
        Ok(Reading {
            measurements: file.benchmarks.into_iter().map(measure).collect::<Result<_, _>>()?,
            ..Reading::default()
        })
    }
}
