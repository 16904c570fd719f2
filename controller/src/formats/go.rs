//! The text that Go's `testing` package prints.

use std::collections::{BTreeMap, BTreeSet};

use quartet_campaign::samples::{Measurement, Reading, RowId, Skipped};

use super::{Flag, FormatError, Harness, Output, decode};

pub(super) struct Go;

const FLAGS: &[Flag] = &[
    Flag::unless("-test.run=^$", &["test.run", "run"]),
    Flag::unless("-test.bench=.", &["test.bench", "bench"]),
    Flag::unless("-test.benchtime=10ms", &["test.benchtime", "benchtime"]),
    Flag::unless("-test.count=5", &["test.count", "count"]),
    // Skips are printed only with this.
    Flag::unless("-test.v", &["test.v", "v"]),
];

impl Harness for Go {
    fn flags(&self) -> &'static [Flag] {
        FLAGS
    }

    fn read(&self, output: &Output) -> Result<Reading, FormatError> {
        // A progress bar ends its lines with a carriage return alone.
        let text = decode(output.stdout).replace("\r\n", "\n").replace('\r', "\n");
        let packages = BTreeSet::from_iter(text.lines().filter_map(package));
        let mut times = BTreeMap::<RowId, Vec<f64>>::new();
        let mut skipped = BTreeSet::new();
        let (mut prefix, mut running) = (String::new(), None);
        for (index, line) in text.lines().enumerate() {
            let id =
                |name: &str| RowId::only(format!("{prefix}{}", name.split_whitespace().next().unwrap_or_default()));
            if let Some((_, name)) = line.split_once("--- FAIL: ") {
                return Err(FormatError::Row(id(name), "failed".into()));
            } else if line.starts_with("panic: ") || line.split('\t').next() == Some("FAIL") {
                return Err(FormatError::Malformed(format!("line {} shows that the run failed", index + 1)));
            } else if let Some(name) = line.trim_start().strip_prefix("--- SKIP: ") {
                skipped.insert(id(name));
            } else if let Some(name) = benchmark(line) {
                // A benchmark's own prints can come between its name and its time.
                running = Some(id(name));
            } else if let Some(package) = package(line).filter(|_| packages.len() > 1) {
                prefix = format!("{package}.");
            }
            if let Some(time) = line.split('\t').skip(1).find_map(nanoseconds) {
                let nameless =
                    || FormatError::Malformed(format!("line {} has a time but no benchmark's name", index + 1));
                times.entry(running.take().ok_or_else(nameless)?).or_default().push(time);
            }
        }
        Ok(Reading {
            measurements: times.into_iter().map(|(id, samples)| Measurement::nanoseconds(id, samples)).collect(),
            skipped: skipped.into_iter().map(|id| Skipped { id, reason: "b.Skip was called".into() }).collect(),
            ..Reading::default()
        })
    }
}

fn package(line: &str) -> Option<&str> {
    line.strip_prefix("pkg: ").map(str::trim)
}

/// The name as printed. A `-N` ending stays, since it may be GOMAXPROCS or part of the name.
fn benchmark(line: &str) -> Option<&str> {
    let first_column = line.split_once('\t')?.0.trim_end();
    let name = &first_column[first_column.find("Benchmark")?..];
    (!name.contains(' ')).then_some(name)
}

fn nanoseconds(column: &str) -> Option<f64> {
    column.trim_end().strip_suffix(" ns/op")?.trim().parse().ok()
}
