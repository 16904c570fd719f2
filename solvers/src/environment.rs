//! What a worker reports about itself, for the controller to hold against the plan.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use quartet_campaign::digest::Digest;
use quartet_campaign::workload::THREAD_VARIABLES;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Environment {
    pub binary_sha256: Digest,
    pub version: &'static str,
    /// What `QUARTET_REVISION` said when the program was built.
    pub revision: Option<&'static str>,
    pub compiler: &'static str,
    pub opt_level: &'static str,
    /// The libraries whose code is timed.
    pub libraries: BTreeMap<&'static str, &'static str>,
    pub architecture: &'static str,
    pub cpu_model: Option<String>,
    /// The CPUs that the process was started on.
    pub affinity: Vec<u32>,
    pub threads: u32,
    /// Null for a variable that is not set.
    pub thread_variables: BTreeMap<&'static str, Option<String>>,
}

impl Environment {
    /// Call this before pinning any thread.
    pub fn capture(threads: u32) -> Result<Self> {
        Ok(Self {
            binary_sha256: binary_sha256()?,
            version: env!("CARGO_PKG_VERSION"),
            revision: option_env!("QUARTET_REVISION"),
            compiler: env!("COMPILER"),
            opt_level: env!("OPT_LEVEL"),
            libraries: env!("LIBRARIES").split(',').filter_map(|library| library.split_once(' ')).collect(),
            architecture: std::env::consts::ARCH,
            cpu_model: cpu_model(),
            affinity: quartet_host::affinity::current().context("cannot read this process's CPUs")?,
            threads,
            thread_variables: THREAD_VARIABLES.into_iter().map(|name| (name, std::env::var(name).ok())).collect(),
        })
    }
}

pub fn binary_sha256() -> Result<Digest> {
    Ok(File::open("/proc/self/exe").and_then(Digest::of_reader).context("cannot hash /proc/self/exe")?.0)
}

fn cpu_model() -> Option<String> {
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines();
    let line = lines.map_while(Result::ok).find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}
