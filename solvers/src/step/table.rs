//! The matrix as text, a line as each row ends.

use super::provider::Provider;
use super::row::{Bench, Row};

pub fn heading(bench: &Bench) -> String {
    let provider = match bench.provider {
        Provider::OpenBlas(blas) => format!("openblas ({} kernels)", blas.core),
        Provider::Native => "native".to_owned(),
    };
    let (class, cores) = (bench.spec.evidence_class, bench.boundary.physical_cores);
    let mut titles = vec!["threads", "steps", "median", "mean", "p95", "CV", "drift", "error"];
    titles.extend(bench.spec.step_deadline_ns.map(|_| ["p99", "worst"]).into_iter().flatten());
    format!("{provider}, {class} evidence, physical cores: {cores}. Times are ns a step.\n{}", columns("row", &titles))
}

pub fn line(row: &Row) -> String {
    let mut cells = vec![row.tasks.len().to_string()];
    if let Some(timing) = &row.timing {
        let statistics = &timing.statistics;
        cells.push(timing.measured_steps.to_string());
        cells.extend([statistics.median_ns, statistics.mean_ns, statistics.p95_ns].map(|time| format!("{time:.1}")));
        cells.push(format!("{:.1}%", 100.0 * statistics.coefficient_of_variation));
        cells.push(statistics.relative_drift.map_or("-".to_owned(), |drift| format!("{:+.1}%", 100.0 * drift)));
        cells.push(format!("{:.1e}", row.correctness.max_relative_error));
        cells.extend(timing.tail.iter().flat_map(|tail| [tail.p99_ns, tail.worst_ns]).map(|time| format!("{time:.0}")));
    }
    cells.extend(row.failure().map(|_| "failed".to_owned()));
    columns(&row.name, &cells)
}

pub fn columns(first: &str, rest: &[impl AsRef<str>]) -> String {
    rest.iter().fold(format!("{first:<18}"), |line, cell| format!("{line} {:>9}", cell.as_ref())) + "\n"
}
