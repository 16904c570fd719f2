//! The named suites.

pub(super) const DEFAULT: &str = "cpu-dense-f64-v1";
pub(super) const CUDA_DEFAULT: &str = "cuda-dense-f64-v1";

const DENSE: &[&str] = &["dense-64", "dense-256", "dense-1024", "dense-2048"];
const CSR: &[&str] = &["poisson-8", "poisson-32", "poisson-64", "poisson-128"];

/// Each suite with its cases, in the order they run.
pub const SUITES: [(&str, &[&str]); 10] = [
    (DEFAULT, DENSE),
    ("cpu-csr-f64-v1", CSR),
    (CUDA_DEFAULT, DENSE),
    ("cuda-csr-f64-v1", CSR),
    (
        "sparse-solvers",
        &[
            "scaled-poisson-2d-16",
            "scaled-poisson-2d-32",
            "scaled-poisson-3d-6",
            "scaled-poisson-3d-10",
            "poisson-2d-16-neutral",
        ],
    ),
    (
        "sparse-solvers-large",
        &["poisson-2d-64-large", "poisson-2d-128-large", "poisson-3d-20-large", "poisson-3d-30-large"],
    ),
    ("smoke", &["dense-16"]),
    ("smoke-csr", &["poisson-4"]),
    ("smoke-cuda-dense", &["dense-16"]),
    ("smoke-cuda-csr", &["poisson-4"]),
];

pub(super) fn cases(suite: &str) -> Result<&'static [&'static str], String> {
    let found = SUITES.iter().find(|(name, _)| *name == suite).map(|(_, cases)| *cases);
    found.ok_or_else(|| format!("unknown suite {suite:?}; choose one of {}", SUITES.map(|(name, _)| name).join(", ")))
}
