//! `qualify`: the step benchmark on every host, through an ordinary plan that it writes.

mod criteria;

use anyhow::{Context, Result, anyhow};
use quartet_campaign::machine::placement;
use quartet_campaign::qualification::{self, Limit};
use quartet_campaign::workload::step::{self, EvidenceClass};
use serde_json::{Value, json};

pub use self::criteria::freeze;
use crate::freeze::Source;
use crate::{campaign, exit};

#[derive(clap::Args)]
#[command(mut_arg("evidence_class", |flag| flag.help("What the result may be used for [default: formal]")))]
pub struct Args {
    #[command(flatten)]
    campaign: campaign::Args,
    /// The longest that the benchmark may take on one host
    #[arg(long, value_name = "SECONDS", default_value_t = 3600.0)]
    timeout: f64,
    /// Give the benchmark this variable of each host's agent, such as QUARTET_OPENBLAS
    #[arg(long, value_name = "NAME")]
    inherit_env: Vec<String>,
    /// The most nanoseconds a step in the rows that match, such as 'np8-*=2500'
    #[arg(long, value_name = "ROWS=NS", value_parser = limit, help_heading = "Speed")]
    limit: Vec<Limit>,
    /// Hold each host to those with its fingerprint in this earlier qualification
    #[arg(long, value_name = "DIR", help_heading = "Speed")]
    reference: Option<String>,
    /// How much slower than the reference a row may be [default: 0.1]
    #[arg(long, value_name = "FRACTION", requires = "reference", help_heading = "Speed")]
    tolerance: Option<f64>,
    #[command(flatten, next_help_heading = "Benchmark")]
    step: step::Request,
    #[command(flatten)]
    placement: placement::Request,
}

fn limit(text: &str) -> Result<Limit> {
    let bound =
        text.rsplit_once('=').and_then(|(row, ns)| Some((row, ns.parse::<f64>().ok().filter(|ns| ns.is_finite())?)));
    let (row, at_most) = bound.context("write rows and nanoseconds, such as 'np8-*=2500'")?;
    Ok(Limit { row: row.to_owned(), at_most: Some(at_most), ..Limit::default() })
}

pub async fn run(args: &Args) -> exit::Result {
    // A qualification becomes diagnostic only when it is told to.
    let evidence_class = args.step.evidence_class.or(Some(EvidenceClass::Formal));
    let step = step::Request { evidence_class, ..args.step.clone() };
    step.resolve().map_err(|error| anyhow!("--{}: {}", error.field.replace('_', "-"), error.message))?;
    let mut configuration = json!(args.placement);
    (configuration["name"], configuration["step"]) = (json!("step"), json!(step));
    let (limits, reference, tolerance) = (args.limit.clone(), args.reference.clone(), args.tolerance);
    let mut plan = json!({
        "schema_version": 1,
        "mode": "qualification",
        "qualification": qualification::Request { limits, reference, tolerance },
        "worker_timeout_seconds": args.timeout,
        "inherit_env": args.inherit_env,
        "configurations": [configuration],
    });
    drop_nulls(&mut plan);
    campaign::submit(&Source::written(&plan)?, &args.campaign).await
}

/// So that `source.json` reads as a plan that a person wrote.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(keys) => {
            keys.retain(|_, value| !value.is_null());
            keys.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
