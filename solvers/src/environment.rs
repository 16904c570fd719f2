//! What a worker reports about itself, for the controller to hold against the plan.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use quartet_campaign::workload::THREAD_VARIABLES;
use serde::Serialize;
use sha2::{Digest, Sha256};

#[derive(Clone, Debug, Serialize)]
pub struct Environment {
    pub binary_sha256: String,
    pub version: &'static str,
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
            binary_sha256: binary_sha256().context("cannot hash /proc/self/exe")?,
            version: env!("CARGO_PKG_VERSION"),
            architecture: std::env::consts::ARCH,
            cpu_model: cpu_model(),
            affinity: quartet_host::affinity::current().context("cannot read this process's CPUs")?,
            threads,
            thread_variables: THREAD_VARIABLES.into_iter().map(|name| (name, std::env::var(name).ok())).collect(),
        })
    }
}

fn binary_sha256() -> std::io::Result<String> {
    let mut binary = BufReader::with_capacity(1 << 16, File::open("/proc/self/exe")?);
    let mut digest = Sha256::new();
    while let chunk @ [_, ..] = binary.fill_buf()? {
        digest.update(chunk);
        let length = chunk.len();
        binary.consume(length);
    }
    Ok(hex::encode(digest.finalize()))
}

fn cpu_model() -> Option<String> {
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines();
    let line = lines.map_while(Result::ok).find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}
