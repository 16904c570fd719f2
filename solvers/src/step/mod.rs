//! `solvers step`: times one step of a linear subsystem, over a matrix of shapes and precisions.

mod engine;
mod gemv;
mod gpu;
mod model;
mod native;
mod pack;
mod provider;
mod real;
mod receipt;
mod row;
mod seat;
mod statistics;
mod stepper;
mod table;
mod team;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use quartet_campaign::machine::{Facts, placement};
use quartet_campaign::workload::step::{Device, Request, Spec};
use serde_json::{Value, json};

use self::provider::Provider;
use self::row::Bench;
use self::seat::Boundary;
use crate::environment::Environment;
use crate::failure::Failure;
use crate::output;
use crate::turns::Turns;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    request: Request,
    /// Write the matrix as a schema-1 artifact; `-` is stdout
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the command's status, exit code, paths and error as JSON; `-` is stdout
    #[arg(long, value_name = "FILE")]
    json_out: Option<PathBuf>,
    #[command(flatten)]
    placement: placement::Request,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    if arguments.output.is_some() && arguments.output == arguments.json_out {
        return Err(bad_flag("json_out", "it would overwrite --output; name another file"));
    }
    let mut written = None;
    let result = benchmark(arguments, &mut written);
    if let Some(path) = &arguments.json_out {
        let failure = result.as_ref().err();
        let envelope = json!({
            "status": match failure {
                None => "complete",
                Some(Failure::BadInput(_)) => "bad_input",
                Some(Failure::Failed(_)) => "failed",
            },
            "exit_code": failure.map_or(0, Failure::code),
            "paths": BTreeMap::from_iter(written.map(|path| ("output", path.to_string_lossy()))),
            "error": failure.map(Failure::to_string),
        });
        return result.and(output::write_json(path, &envelope).map_err(Failure::Failed));
    }
    result
}

fn benchmark<'a>(arguments: &'a Arguments, written: &mut Option<&'a Path>) -> Result<(), Failure> {
    let spec = &arguments.request.resolve().map_err(|error| bad_flag(&error.field, &error.message))?;
    let turns = Turns::from_environment().map_err(Failure::BadInput)?;
    if turns.is_some() && spec.rows().len() > 1 {
        return Err(Failure::bad_input(anyhow!(
            "taking turns needs one row; pass --np, --nh and --dtype, and on a GPU --gpu-mode"
        )));
    }
    let files = Vec::from_iter([&arguments.output, &arguments.json_out].into_iter().flatten());
    for path in files.iter().filter(|path| **path != "-") {
        check_writable(path).with_context(|| format!("cannot write {}", path.display())).map_err(Failure::BadInput)?;
    }
    crate::memory::require(spec.cases().into_iter().map(|case| {
        // The model, and the provider's own layout of it.
        let coefficients = case.shape.map_or(0, |shape| 2 * shape.np * shape.np * shape.nh);
        (case.name(), coefficients as u64 * u64::from(case.dtype / 8))
    }))?;
    let facts = quartet_host::facts().context("cannot read this machine's topology")?;

    // The table gives way to a document on stdout.
    let stdout_taken = files.iter().any(|path| *path == "-");
    let show = |line: String| match stdout_taken {
        true => std::io::stderr().write_all(line.as_bytes()).context("cannot write to stderr"),
        false => output::print(&line),
    };
    let Measured { mut artifact, failures } = match spec.device {
        Device::Cpu => on_cpu(spec, &arguments.placement, &facts, turns, show),
        Device::Gpu => gpu::run(spec, &arguments.placement, &facts, turns, show),
    }?;

    if let Some(path) = &arguments.output {
        (artifact["schema_version"], artifact["metric"]) = (json!(1), json!("time_per_step"));
        (artifact["spec"], artifact["fingerprint"]) = (spec.reported(), json!(facts.fingerprint));
        output::write_json(path, &artifact)?;
        *written = Some(path);
    }
    if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("\n")).into()) }
}

/// A device's part of the artifact, and why any of its rows failed.
struct Measured {
    artifact: Value,
    failures: Vec<String>,
}

fn on_cpu(
    spec: &Spec,
    request: &placement::Request,
    facts: &Facts,
    mut turns: Option<Turns>,
    show: impl Fn(String) -> anyhow::Result<()>,
) -> Result<Measured, Failure> {
    let boundary = &Boundary::new(request, facts)?;
    let pack = spec.pack.as_ref().map(|path| pack::read(path.as_ref(), spec.dtype.unwrap_or(32)));
    let pack = pack.transpose().map_err(Failure::bad_input)?;
    let environment = Environment::capture(boundary.physical_cores as u32)?;
    let bench = Bench { spec, provider: Provider::open(spec)?, boundary, pack: pack.as_ref() };

    show(table::heading(&bench))?;
    let mut rows = Vec::new();
    for case in spec.cases() {
        let row = bench.measure(case, turns.take()).with_context(|| case.name())?;
        show(table::line(&row))?;
        rows.push(row);
    }
    let artifact = json!({
        "environment": environment,
        "provider": bench.provider.describe(),
        "cpu_plan": boundary,
        "cases": Vec::from_iter(rows.iter().map(|row| row.case(spec))),
    });
    let failures = rows.iter().filter_map(|row| Some(format!("{}: {}", row.name, row.failure()?))).collect();
    Ok(Measured { artifact, failures })
}

/// So that minutes of measuring are not lost to a mistyped path.
fn check_writable(path: &Path) -> std::io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    match path.symlink_metadata() {
        // Opening a pipe and closing it again would end its reader.
        Ok(_) if !path.is_file() && !path.is_dir() => Ok(()),
        Ok(_) => File::options().append(true).open(path).map(drop),
        Err(_) => File::create_new(path).and_then(|_| fs::remove_file(path)),
    }
}

fn bad_flag(field: &str, message: &str) -> Failure {
    Failure::bad_input(anyhow!("--{}: {message}", field.replace('_', "-")))
}

#[cfg(test)]
mod tests;
