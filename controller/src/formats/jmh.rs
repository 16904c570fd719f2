//! JMH's JSON.

use std::collections::BTreeMap;

use quartet_campaign::samples::{Measurement, Reading, RowId, Unit};
use serde::Deserialize;
use serde_json::Value;

use super::{Flag, FormatError, Harness, Output, RESULT_FILE, SECOND, nanoseconds_in, parse};

pub(super) struct Jmh;

/// JMH refuses a repeated flag, so all of these give way.
const FLAGS: &[Flag] = &[
    Flag::unless("-rf json", &["rf"]),
    Flag::unless("-rff {output}", &["rff"]),
    Flag::unless("-foe true", &["foe"]),
    Flag::unless("-f 1", &["f"]),
    Flag::unless("-wi 5", &["wi"]),
    Flag::unless("-w 200ms", &["w"]),
    Flag::unless("-i 5", &["i"]),
    Flag::unless("-r 200ms", &["r"]),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Benchmark {
    benchmark: String,
    mode: String,
    #[serde(default)]
    params: BTreeMap<String, String>,
    primary_metric: Metric,
}

/// Both kinds of data are by fork and then by iteration. A score may be the string "NaN".
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metric {
    score_unit: String,
    #[serde(default)]
    raw_data: Vec<Vec<Value>>,
    /// In `sample` mode: each time seen, with its count.
    #[serde(default)]
    raw_data_histogram: Vec<Vec<Vec<(f64, f64)>>>,
}

impl Harness for Jmh {
    fn flags(&self) -> &'static [Flag] {
        FLAGS
    }

    fn read(&self, output: &Output) -> Result<Reading, FormatError> {
        let benchmarks: Vec<Benchmark> =
            parse(&output.text(RESULT_FILE, "leave out any -rf and -rff flags of your own")?)?;
        Ok(Reading { measurements: benchmarks.iter().map(measure).collect::<Result<_, _>>()?, ..Reading::default() })
    }
}

fn measure(
    Benchmark { benchmark, mode, params, primary_metric: metric }: &Benchmark,
) -> Result<Measurement, FormatError> {
    let params: String = params.iter().map(|(name, value)| format!("/{name}={value}")).collect();
    let id = RowId::new(format!("{benchmark}{params}"), mode);
    let (unit, scale) = match metric.score_unit.split_once('/') {
        Some(("ops", time)) => (Unit::OperationsPerSecond, SECOND / nanoseconds_in(time)?),
        Some((time, "op")) => (Unit::Nanoseconds, nanoseconds_in(time)?),
        _ => return Err(FormatError::Row(id, format!("has the unknown unit `{}`", metric.score_unit))),
    };
    let scores = metric.raw_data.iter().flatten().map(|score| score.as_f64().unwrap_or(f64::NAN));
    let means = metric.raw_data_histogram.iter().flatten().map(|histogram| {
        histogram.iter().map(|(time, count)| time * count).sum::<f64>() / histogram.iter().map(|bin| bin.1).sum::<f64>()
    });
    Ok(Measurement::new(id, unit, scores.chain(means).map(|score| score * scale).collect()))
}
