//! pyperf's JSON.

use quartet_campaign::samples::{Measurement, Reading, RowId, Unit};
use serde::Deserialize;

use super::{Flag, FormatError, Harness, Output, RESULT_FILE, SECOND, parse};

pub(super) struct Pyperf;

const FLAGS: &[Flag] = &[
    // Without --copy-env, pyperf's own workers lose the variables that select the stage.
    Flag::always("-o {output} --copy-env"),
    Flag::unless("-p 1", &["p", "processes", "fast", "rigorous"]),
    Flag::unless("-n 5", &["n", "values", "fast", "rigorous"]),
    Flag::unless("-w 1", &["w", "warmups"]),
    Flag::unless("--min-time 0.01", &["min-time"]),
];

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    metadata: Metadata,
    benchmarks: Vec<Benchmark>,
}

#[derive(Deserialize)]
struct Benchmark {
    #[serde(default)]
    metadata: Metadata,
    runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    #[serde(default)]
    metadata: Metadata,
    /// A calibration run has none.
    #[serde(default)]
    values: Vec<f64>,
}

/// pyperf moves whatever is common to a level up to the level above.
#[derive(Default, Deserialize)]
struct Metadata {
    name: Option<String>,
    unit: Option<String>,
}

impl Harness for Pyperf {
    fn flags(&self) -> &'static [Flag] {
        FLAGS
    }

    fn read(&self, output: &Output) -> Result<Reading, FormatError> {
        let file: File = parse(&output.text(RESULT_FILE, "the script must run a benchmark through pyperf.Runner")?)?;
        let measure = |(index, benchmark): (usize, &Benchmark)| {
            let levels = || benchmark.runs.iter().map(|run| &run.metadata).chain([&benchmark.metadata, &file.metadata]);
            let name = levels().find_map(|metadata| metadata.name.as_ref());
            let id =
                RowId::only(name.ok_or_else(|| FormatError::Malformed(format!("benchmarks[{index}] has no name")))?);
            let (unit, scale) = match levels().find_map(|metadata| metadata.unit.as_deref()) {
                None | Some("second") => (Unit::Nanoseconds, SECOND),
                Some("byte") => (Unit::Bytes, 1.0),
                Some("integer") => (Unit::Count, 1.0),
                Some(unit) => return Err(FormatError::Row(id, format!("has the unknown unit `{unit}`"))),
            };
            let values = benchmark.runs.iter().flat_map(|run| &run.values);
            Ok(Measurement::new(id, unit, values.map(|value| value * scale).collect()))
        };
        let measurements = file.benchmarks.iter().enumerate().map(measure).collect::<Result<_, _>>()?;
        Ok(Reading { measurements, ..Reading::default() })
    }
}
