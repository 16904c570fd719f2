//! Other harnesses, run unchanged: the flags to add to each, and how to read samples from what it writes.

pub(crate) mod artifact;
mod criterion;
mod flags;
mod go;
mod google_benchmark;
mod jmh;
mod nvbench;
mod pyperf;
mod pytest_benchmark;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use quartet_campaign::samples::{Format, Reading, RowId, Unit};
use quartet_campaign::text::decode;
use serde::de::DeserializeOwned;

use flags::Flag;
pub(crate) use nvbench::SAMPLES_SUFFIX;

/// The file in a launch's output folder that `{output}` stands for.
pub const RESULT_FILE: &str = "result.json";

/// What a format adds to the user's command. Values may hold `{output}`, `{output_dir}` and `{stage}`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invocation {
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// What one launch left behind.
#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    pub stdout: &'a [u8],
    /// By path within the output folder.
    pub files: &'a BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("the `wall` format times whole launches, and has no result to read")]
    Wall,
    #[error("the result file is missing or empty; {hint}")]
    NoResult { hint: &'static str },
    #[error("the result is not in the expected format: {0}")]
    Malformed(String),
    #[error("no benchmark was measured; check that the filter matches one that is not skipped")]
    NoRows,
    #[error("`{0}` {1}")]
    Row(RowId, String),
}

trait Harness {
    fn flags(&self) -> &'static [Flag];

    fn env(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    fn read(&self, output: &Output) -> Result<Reading, FormatError>;
}

fn harness(format: Format) -> Option<&'static dyn Harness> {
    Some(match format {
        Format::Wall => return None,
        Format::Artifact => &artifact::Artifact,
        Format::GoogleBenchmark => &google_benchmark::GoogleBenchmark,
        Format::Criterion => &criterion::Criterion,
        Format::Go => &go::Go,
        Format::PytestBenchmark => &pytest_benchmark::PytestBenchmark,
        Format::Pyperf => &pyperf::Pyperf,
        Format::Jmh => &jmh::Jmh,
        Format::Nvbench => &nvbench::Nvbench,
    })
}

/// The arguments to append to `user_argv`, and the variables to set.
pub fn invocation(format: Format, user_argv: &[String]) -> Invocation {
    harness(format).map_or_else(Invocation::default, |harness| Invocation {
        arguments: flags::to_append(harness.flags(), user_argv),
        env: harness.env().iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect(),
    })
}

/// Whether the samples are on stdout, which must then never be cut short.
pub fn reads_stdout(format: Format) -> bool {
    format == Format::Go
}

/// Reads one launch's samples. There is at least one row, no name repeats, and every sample is positive.
///
/// Only an artifact from a worker that took turns may have rows with no samples.
pub fn read(format: Format, output: &Output) -> Result<Reading, FormatError> {
    let mut reading = harness(format).ok_or(FormatError::Wall)?.read(output)?;
    if reading.measurements.is_empty() {
        return Err(FormatError::NoRows);
    }
    let mut seen = BTreeSet::new();
    let mut ids = reading.measurements.iter().map(|row| &row.id).chain(reading.skipped.iter().map(|row| &row.id));
    if let Some(id) = ids.find(|&id| !seen.insert(id)) {
        return Err(FormatError::Row(id.clone(), "appears twice; give each benchmark its own name".into()));
    }
    for row in &reading.measurements {
        if let Some(sample) = row.unusable_sample() {
            return Err(FormatError::Row(
                row.id.clone(),
                format!("has a sample of {sample}, not a positive measurement"),
            ));
        }
        if row.samples.is_empty() && format != Format::Artifact {
            return Err(FormatError::Row(row.id.clone(), "has no samples".into()));
        }
        if row.unit == Unit::Nanoseconds && row.samples.iter().any(|&sample| sample < 0.1) {
            reading.warnings.push(format!("`{}` took under 0.1 ns: its work was probably optimised away.", row.id));
        }
    }
    Ok(reading)
}

impl Output<'_> {
    /// A file's text. `hint` says why this harness might not have written it.
    fn text(&self, path: &str, hint: &'static str) -> Result<Cow<'_, str>, FormatError> {
        let text = self.files.get(path).map(|bytes| decode(bytes));
        text.filter(|text| !text.trim().is_empty()).ok_or(FormatError::NoResult { hint })
    }
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, FormatError> {
    let malformed = |error: &dyn std::error::Error| FormatError::Malformed(error.to_string());
    let mut source = serde_json::Deserializer::from_str(json);
    let value = serde_path_to_error::deserialize(&mut source).map_err(|error| malformed(&error))?;
    source.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

/// The length of a unit of time, as Google Benchmark and JMH abbreviate it.
fn nanoseconds_in(unit: &str) -> Result<f64, FormatError> {
    Ok(match unit {
        "ns" => 1.0,
        "us" => 1e3,
        "ms" => 1e6,
        "s" => SECOND,
        "min" => 60.0 * SECOND,
        "hr" => 3600.0 * SECOND,
        "day" => 86_400.0 * SECOND,
        _ => return Err(FormatError::Malformed(format!("`{unit}` is not a unit of time"))),
    })
}

const SECOND: f64 = 1e9;
