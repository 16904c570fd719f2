//! `controller compare`: the `balanced` rule on result files that were made elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use quartet_campaign::journal::{MAX_OUTPUT_BYTES, MAX_OUTPUT_FILES};
use quartet_campaign::report::Report;
use quartet_campaign::samples::{Format, Reading, RowId};
use quartet_campaign::statistics::{Rule, Schedule};
use quartet_campaign::study::{Block, ConfigurationStudy, HostStudy, Mode, Series, Side, Study, first_difference};
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::formats::{self, Output, RESULT_FILE, SAMPLES_SUFFIX};
use crate::render::{ReportFormat, render};
use crate::text::read_bytes;

const EXAMPLES: &str = "\
Examples:
  controller compare --baseline old-*.json --current new-*.json --output comparison.json
  controller compare --format go --format markdown --baseline old-*.txt --current new-*.txt";

#[derive(Clone, Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The baseline's results, one file a process (for criterion, one folder). A verdict needs four
    #[arg(long, required = true, num_args = 1.., value_name = "FILE")]
    pub baseline: Vec<PathBuf>,

    /// The current build's results, likewise
    #[arg(long, required = true, num_args = 1.., value_name = "FILE")]
    pub current: Vec<PathBuf>,

    /// The files' format: artifact (the default), google-benchmark, criterion, go, pytest-benchmark, pyperf, jmh or
    /// nvbench. Or the report's: text (the default), markdown, html, json, csv, samples-csv, junit or bmf. Give it
    /// twice to set both
    #[arg(long, value_name = "FORMAT", value_parser = AnyFormat::parse)]
    format: Vec<AnyFormat>,

    /// The slowdown that is tolerated, as 5% or 0.05
    #[arg(long, default_value = "5%", value_parser = Rule::parse_budget)]
    pub budget: f64,

    /// Write the report to this file, as JSON unless --format or the file's extension says otherwise
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
enum AnyFormat {
    Results(Format),
    Report(ReportFormat),
}

impl AnyFormat {
    fn parse(name: &str) -> Result<Self, String> {
        let report = |_| ReportFormat::from_str(name, false).map(Self::Report);
        name.parse().map(Self::Results).or_else(report).map_err(|_| "`--help` lists the formats".into())
    }
}

/// Returns the report, and what to print.
pub fn run(args: &Args) -> Result<(Report, String)> {
    let (mut results, mut chosen) = (Format::Artifact, None);
    for &format in &args.format {
        match format {
            AnyFormat::Results(format) => results = format,
            AnyFormat::Report(format) => chosen = Some(format),
        }
    }
    let sides = [load(&args.baseline, results)?, load(&args.current, results)?];
    let configuration = ConfigurationStudy { name: results.to_string(), ..assemble(sides)? };
    let baseline = BTreeSet::from_iter(args.baseline.iter().flat_map(|path| path.canonicalize()));
    let shared = args.current.iter().find(|path| path.canonicalize().is_ok_and(|real| baseline.contains(&real)));
    let study = Study {
        loose: true,
        notes: Vec::from_iter(
            shared.map(|path| format!("{} is on both sides, which hides any change.", path.display())),
        ),
        hosts: vec![HostStudy { name: "files".into(), configurations: vec![configuration], ..HostStudy::default() }],
        ..Study::new(Mode::Comparison, Rule::new(Schedule::Balanced, args.budget, false), 1)
    };
    let report = Report::of(&study);
    if let Some(path) = &args.output {
        let target = path.canonicalize().ok();
        let mut inputs = args.baseline.iter().chain(&args.current);
        ensure!(
            !inputs.any(|input| input.canonicalize().ok() == target),
            "--output {} is one of the inputs",
            path.display()
        );
        let format = chosen.take().unwrap_or_else(|| ReportFormat::for_file(path));
        fs::write(path, render(&report, &study, format, false))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let shown = render(&report, &study, chosen.unwrap_or_default(), console::colors_enabled());
    Ok((report, shown))
}

type Files<'a> = Vec<(&'a Path, Reading)>;

fn load(paths: &[PathBuf], format: Format) -> Result<Files<'_>> {
    let mut seen = BTreeSet::new();
    for path in paths {
        let real = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(seen.insert(real), "{} is given twice; each file must come from its own process", path.display());
    }
    let read = |path| read_process(path, format).with_context(|| format!("{}, read as `{format}`", path.display()));
    // Collected in order first, so that the first bad file is always the one named.
    Vec::from_par_iter(paths.par_iter().map(|path| Ok((path.as_path(), read(path)?)))).into_iter().collect()
}

/// Lays one process's files out as a launch would have left them, and reads that.
fn read_process(path: &Path, format: Format) -> Result<Reading> {
    let mut files = BTreeMap::new();
    if format == Format::Criterion {
        ensure!(path.is_dir(), "give the folder that CRITERION_HOME named for this process");
        add_folder(&mut files, path, "criterion")?;
    } else {
        files.insert(RESULT_FILE.to_owned(), read_bytes(path, MAX_OUTPUT_BYTES)?);
    }
    let samples = PathBuf::from(format!("{}{SAMPLES_SUFFIX}", path.display()));
    if format == Format::Nvbench && samples.is_dir() {
        add_folder(&mut files, &samples, &format!("{RESULT_FILE}{SAMPLES_SUFFIX}"))?;
    }
    let stdout = files.get(RESULT_FILE).map(Vec::as_slice).unwrap_or_default();
    Ok(formats::read(format, &Output { stdout, files: &files })?)
}

fn add_folder(files: &mut BTreeMap<String, Vec<u8>>, folder: &Path, prefix: &str) -> Result<()> {
    let mut total = 0;
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if entry.file_type().is_file() {
            total += entry.metadata()?.len();
            ensure!(
                total <= MAX_OUTPUT_BYTES && files.len() < MAX_OUTPUT_FILES,
                "it is past the limit of {} MiB in {MAX_OUTPUT_FILES} files; is it the right folder?",
                MAX_OUTPUT_BYTES >> 20
            );
            files.insert(format!("{prefix}/{}", entry.path().strip_prefix(folder)?.display()), fs::read(entry.path())?);
        }
    }
    Ok(())
}

/// Checks that the files describe one experiment, and gathers each row's blocks.
fn assemble(sides: [Files; 2]) -> Result<ConfigurationStudy> {
    let (first, reference) = &sides[0][0];
    for (path, reading) in sides.iter().flatten() {
        let [found, expected] = [reading, reference].map(|reading| serde_json::json!({ "spec": reading.spec }));
        if let Some((field, found, expected)) = first_difference(&found, &expected) {
            let (path, first) = (path.display(), first.display());
            bail!("{field} is {found} in {path} and {expected} in {first}; only runs of one spec can be compared");
        }
    }
    let (baseline, current) = (rows(&sides[0])?, rows(&sides[1])?);
    let mut series = BTreeMap::from_iter(baseline.intersection(&current).map(|id| (id, Series::new(id.clone()))));
    ensure!(!series.is_empty(), "the baseline and the current files have no benchmark in common");
    let (mut skipped, mut warnings) = (BTreeMap::new(), BTreeSet::new());
    for (side, files) in Side::BOTH.into_iter().zip(sides) {
        for (pair, (path, reading)) in files.into_iter().enumerate() {
            for measurement in reading.measurements {
                let Some(series) = series.get_mut(&measurement.id) else { continue };
                let block = Block { slot: 2 * pair + side as usize, pair, disturbances: Vec::new() };
                series.push(side, block, measurement).with_context(|| path.display().to_string())?;
            }
            skipped.extend(reading.skipped.into_iter().map(|row| (row.id.clone(), row)));
            warnings.extend(reading.warnings);
        }
    }
    Ok(ConfigurationStudy {
        series: series.into_values().collect(),
        skipped: skipped
            .into_values()
            .filter(|row| !baseline.contains(&row.id) && !current.contains(&row.id))
            .collect(),
        added: current.difference(&baseline).cloned().collect(),
        removed: baseline.difference(&current).cloned().collect(),
        warnings: warnings.into_iter().collect(),
        ..ConfigurationStudy::default()
    })
}

/// One side's rows, which each of its files must have.
fn rows(files: &Files) -> Result<BTreeSet<RowId>> {
    let ids = |reading: &Reading| BTreeSet::from_iter(reading.measurements.iter().map(|row| row.id.clone()));
    let (first, expected) = (files[0].0, ids(&files[0].1));
    for (path, reading) in files {
        if let Some(id) = ids(reading).symmetric_difference(&expected).next() {
            let (first, path) = (first.display(), path.display());
            bail!("`{id}` is in only one of {first} and {path}; a side's files must all have the same benchmarks");
        }
    }
    Ok(expected)
}
