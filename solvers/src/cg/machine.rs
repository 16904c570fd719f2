//! The instruction set, threads and card that a run uses.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use faer::Par;
use pulp::Arch;
use quartet_campaign::workload::cg::{Candidate, Spec};
use quartet_host::{affinity, topology};

use super::team::Team;
use crate::blas::OpenBlas;
use crate::cuda::Card;
use crate::failure::Failure;

pub struct Machine {
    pub instruction_set: &'static str,
    pub arch: Arch,
    pub team: Team,
    pub parallelism: Par,
    /// One for each thread. Empty for a single thread, which stays where it was started.
    pub pinned_cpus: Vec<u32>,
    /// For the CUDA candidates.
    pub card: Option<Card>,
}

impl Machine {
    /// Sizes every library's pool for the spec. Call it once in a process.
    pub fn claim(spec: &Spec, allowed: &[u32]) -> Result<Self, Failure> {
        let mut machine = Self::single(instruction_set().map_err(Failure::BadInput)?);
        let threads = spec.threads as usize;
        if threads > allowed.len() {
            let cpus = allowed.len();
            return Err(Failure::BadInput(anyhow!("threads: {threads} need a CPU each, but this process has {cpus}")));
        }
        let wants = |test: fn(Candidate, &str) -> bool| {
            spec.implementations.iter().any(|name| name.parse().is_ok_and(|candidate| test(candidate, name)))
        };
        // OpenBLAS's threads inherit the CPUs of the thread that starts them, so this comes before any pinning.
        if wants(|candidate, _| candidate == Candidate::NativeBlas)
            && let Ok(blas) = OpenBlas::load()
        {
            blas.set_threads(spec.threads)?;
        }
        if threads > 1 {
            let cpus = &cores_first(allowed)?[..threads];
            machine.team = Team::with_helpers(&cpus[1..])?;
            machine.pinned_cpus = cpus.to_vec();
            affinity::pin(&cpus[..1])?;
            if wants(|_, name| name.starts_with("faer")) {
                machine.parallelism = start_faer_pool(cpus)?;
            }
        }
        faer::set_global_parallelism(machine.parallelism);
        Ok(machine)
    }

    pub fn single((instruction_set, arch): (&'static str, Arch)) -> Self {
        Self {
            instruction_set,
            arch,
            team: Team::default(),
            parallelism: Par::Seq,
            pinned_cpus: Vec::new(),
            card: None,
        }
    }
}

/// One CPU of each physical core, and then their siblings.
fn cores_first(allowed: &[u32]) -> Result<Vec<u32>> {
    let cores = topology::read(Path::new("/")).context("cannot read the topology")?.physical_cores(allowed);
    let mut cpus = allowed.to_vec();
    cpus.sort_by_key(|cpu| !cores.contains(cpu));
    Ok(cpus)
}

fn start_faer_pool(cpus: &[u32]) -> Result<Par> {
    rayon::ThreadPoolBuilder::new().num_threads(cpus.len()).use_current_thread().build_global()?;
    let pinned = rayon::broadcast(|thread| affinity::pin(&[cpus[thread.index()]]));
    pinned.into_iter().collect::<Result<(), _>>().context("cannot pin faer's threads")?;
    Ok(Par::rayon(cpus.len()))
}

/// Those that this processor has, the widest first.
pub fn instruction_sets() -> Vec<(&'static str, Arch)> {
    let sets = [
        #[cfg(target_arch = "x86_64")]
        ("avx512", pulp::x86::V4::try_new().map(Arch::V4)),
        #[cfg(target_arch = "x86_64")]
        ("avx2", pulp::x86::V3::try_new().map(Arch::V3)),
        #[cfg(target_arch = "aarch64")]
        ("neon", pulp::aarch64::Neon::try_new().map(Arch::Neon)),
        ("scalar", Some(Arch::Scalar)),
    ];
    sets.into_iter().filter_map(|(name, arch)| Some((name, arch?))).collect()
}

fn instruction_set() -> Result<(&'static str, Arch)> {
    let sets = instruction_sets();
    let Some(wanted) = std::env::var_os("QUARTET_CG_ISA") else { return Ok(sets[0]) };
    let names = Vec::from_iter(sets.iter().map(|(name, _)| *name)).join(", ");
    let found = sets.into_iter().find(|(name, _)| wanted.eq_ignore_ascii_case(name));
    found.with_context(|| format!("QUARTET_CG_ISA is {wanted:?}, but this processor has only {names}"))
}
