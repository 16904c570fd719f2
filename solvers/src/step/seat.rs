//! Puts each task's thread on its core and its matrix on its memory node, and reads both back.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use quartet_campaign::machine::placement::{self, Request};
use quartet_campaign::machine::{Facts, LocalityDomain};
use quartet_campaign::workload::step::{Task, plan_tasks};
use quartet_host::{affinity, memory, pages};
use serde::Serialize;

use super::engine::{Build, Engine};
use crate::failure::Failure;

/// The cores and the memory that the benchmark may use.
#[derive(Serialize)]
pub struct Boundary {
    pub physical_cores: usize,
    pub locality_domains: Vec<LocalityDomain>,
    /// The nodes that all memory is confined to, by request or by whatever started this process.
    memory_nodes: Option<Vec<u32>>,
    /// False only on a machine with one node, where a page has nowhere else to be.
    binds_pages: bool,
}

impl Boundary {
    pub fn new(request: &Request, facts: &Facts) -> Result<Self, Failure> {
        let topology = &facts.topology;
        if request.device_ids.is_some() {
            return Err(Failure::bad_input(anyhow::anyhow!("--device-ids: the CPU step uses no GPU; leave it out")));
        }
        let placement =
            placement::resolve(request, topology).map_err(|error| super::bad_flag(error.field, &error.message))?;
        let locality_domains = topology.locality_domains(placement.cpus.as_ref().unwrap_or(&topology.allowed_cpus));
        let callable = facts.capabilities.numa_calls && pages::by_node(&[std::hint::black_box(1)]).is_ok();
        let inherited = if callable { memory::bound_nodes()? } else { None };
        Ok(Self {
            physical_cores: locality_domains.iter().map(|domain| domain.cpus.len()).sum(),
            locality_domains,
            memory_nodes: placement.numa_node.map(|node| vec![node]).or(inherited),
            binds_pages: callable || topology.numa_nodes.len() > 1,
        })
    }

    pub fn seats(&self, ports: usize) -> Vec<Seat> {
        let seat = |task: Task| {
            let node = match &self.memory_nodes {
                Some(nodes) => task.numa_node.filter(|local| nodes.contains(local)).or(nodes.first().copied()),
                None => task.numa_node,
            };
            Seat { task, memory_node: node.filter(|_| self.binds_pages) }
        };
        plan_tasks(ports, &self.locality_domains).into_iter().map(seat).collect()
    }
}

#[derive(Clone, Serialize)]
pub struct Seat {
    #[serde(flatten)]
    pub task: Task,
    memory_node: Option<u32>,
}

/// A seat, and what the kernel said about it.
#[derive(Serialize)]
pub struct Ownership {
    #[serde(flatten)]
    seat: Seat,
    observed_affinity: Vec<u32>,
    matrix_bytes: usize,
    /// The matrix's pages on each node, where they were bound.
    observed_pages: Option<BTreeMap<u32, usize>>,
}

impl Seat {
    /// Confines the calling thread, and builds its engine there.
    pub fn take<T>(&self, build: Build<T>) -> Result<(Box<dyn Engine<T>>, Ownership)> {
        let Task { rows, cpu, .. } = &self.task;
        affinity::pin(&[*cpu]).with_context(|| format!("cannot run on CPU {cpu}; choose others with --cpu-set"))?;
        if let Some(node) = self.memory_node {
            memory::bind(node).context(
                "cannot place the matrix; choose a node with --numa-node, and let the process make NUMA calls \
                 (in a container, add CAP_SYS_NICE)",
            )?;
        }
        let engine = build(rows.clone()).context("cannot allocate the matrix; free memory or use a smaller shape")?;
        let ownership = self.prove(engine.matrix())?;
        Ok((engine, ownership))
    }

    /// Fails unless the calling thread and `matrix` are where they belong.
    pub fn prove(&self, matrix: &[u8]) -> Result<Ownership> {
        let Task { rows, cpu, .. } = &self.task;
        let observed_affinity = affinity::current()?;
        ensure!(
            observed_affinity == [*cpu],
            "rows {rows:?} were moved from CPU {cpu} to {observed_affinity:?}; stop whatever re-pins this process"
        );
        let observed_pages = self.memory_node.map(|node| {
            let pages = pages::by_node(matrix).context("cannot find the matrix's pages; free memory, or stop swap")?;
            ensure!(
                pages.keys().eq([&node]),
                "rows {rows:?} belong on node {node}, but their pages lie on {pages:?}; free memory on that node"
            );
            Ok(pages)
        });
        Ok(Ownership {
            seat: self.clone(),
            observed_affinity,
            matrix_bytes: matrix.len(),
            observed_pages: observed_pages.transpose()?,
        })
    }
}

/// Runs `work`, and then gives the calling thread its CPUs and its memory policy back.
pub fn restoring<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    let (cpus, policy) = (affinity::current()?, memory::Policy::current().ok());
    let result = work();
    affinity::pin(&cpus).context("cannot restore this process's CPUs; stop whatever changes its cpuset")?;
    if let Some(policy) = policy.filter(|&policy| memory::Policy::current().ok() != Some(policy)) {
        policy.apply().context("cannot restore this process's memory policy; stop whatever changes its cpuset")?;
    }
    result
}
