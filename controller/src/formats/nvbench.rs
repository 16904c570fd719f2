//! nvbench's JSON, and the sample files beside it.

use quartet_campaign::samples::{Measurement, Reading, RowId, Skipped};
use serde::Deserialize;
use serde_json::Value;

use super::{Flag, FormatError, Harness, Output, RESULT_FILE, SECOND, parse};

pub(super) struct Nvbench;

const FLAGS: &[Flag] = &[
    Flag::always("--jsonbin {output}"),
    // nvbench would otherwise drop the trials that ran throttled.
    Flag::unless("--throttle-threshold 0", &["throttle-threshold"]),
];

/// nvbench puts its sample files in a folder named after its JSON file, with this added.
pub const SAMPLES_SUFFIX: &str = "-bin";

#[derive(Deserialize)]
struct File {
    benchmarks: Vec<Benchmark>,
}

#[derive(Deserialize)]
struct Benchmark {
    name: String,
    states: Option<Vec<State>>,
}

#[derive(Deserialize)]
struct State {
    name: String,
    summaries: Option<Vec<Summary>>,
    skip_reason: Option<String>,
}

#[derive(Deserialize)]
struct Summary {
    tag: String,
    #[serde(default)]
    data: Vec<Datum>,
}

#[derive(Deserialize)]
struct Datum {
    name: String,
    value: Value,
}

impl Harness for Nvbench {
    fn flags(&self) -> &'static [Flag] {
        FLAGS
    }

    fn read(&self, output: &Output) -> Result<Reading, FormatError> {
        let file: File = parse(&output.text(RESULT_FILE, "the program must use nvbench's own main")?)?;
        let mut reading = Reading::default();
        for Benchmark { name, states } in file.benchmarks {
            for state in states.unwrap_or_default() {
                let id = RowId::only(format!("{name} {}", state.name).trim_end());
                match state.skip_reason {
                    // This is how nvbench records an exception.
                    Some(reason) if reason.starts_with("Unexpected error") => {
                        return Err(FormatError::Row(id, format!("failed: {reason}")));
                    }
                    Some(reason) => reading.skipped.push(Skipped { id, reason }),
                    None => {
                        let samples =
                            samples(&state, output).map_err(|problem| FormatError::Row(id.clone(), problem))?;
                        reading.measurements.push(Measurement::nanoseconds(id, samples));
                    }
                }
            }
        }
        Ok(reading)
    }
}

fn samples(state: &State, output: &Output) -> Result<Vec<f64>, String> {
    let summary = state.summaries.iter().flatten().find(|summary| summary.tag == "nv/json/bin:nv/cold/sample_times");
    let datum = |name| summary?.data.iter().find(|datum| datum.name == name)?.value.as_str();
    let path = datum("filename").ok_or("has no sample times; write the results with --jsonbin, not --json")?;
    // The folder in the path is where the file was on the host.
    let name = path.rsplit('/').next().unwrap_or(path);
    let bytes = output.files.get(&format!("{RESULT_FILE}{SAMPLES_SUFFIX}/{name}"));
    let (seconds, rest) = bytes.ok_or_else(|| format!("names the sample file `{path}`, which is missing"))?.as_chunks();
    if !rest.is_empty() || datum("size").is_some_and(|size| size.parse() != Ok(seconds.len())) {
        return Err(format!("names the sample file `{path}`, which is not of the stated size"));
    }
    Ok(seconds.iter().map(|&time| f64::from(f32::from_le_bytes(time)) * SECOND).collect())
}
