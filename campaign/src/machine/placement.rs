//! From what a user asks for to the exact CPUs, memory node and GPUs of one machine.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Topology, id_list};

/// The variable that lists the GPUs of `device_ids` for a worker, which tells them from a scheduler's mask.
pub const DEVICE_UUIDS: &str = "QUARTET_DEVICE_UUIDS";

/// Under this name clap takes a whole list from one value, so that ranges work.
type Ids = Vec<u32>;

/// Where a worker should run. The same fields serve as plan keys and as flags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(about = None, long_about = None)]
#[group(id = "placement")]
pub struct Request {
    /// Run on exactly these logical CPUs, in ascending order
    #[arg(long, value_name = "CPUS", value_parser = id_list::parse, help_heading = "Placement")]
    pub affinity: Option<Ids>,
    /// Run on these physical cores, each named by its first CPU
    #[arg(long, value_name = "CPUS", value_parser = id_list::parse, help_heading = "Placement")]
    pub cpu_set: Option<Ids>,
    /// Use at most this many physical cores
    #[arg(long, value_name = "N", help_heading = "Placement")]
    pub thread_cap: Option<u32>,
    /// Take memory from this NUMA node only, and run on its CPUs unless others are named
    #[arg(long, value_name = "NODE", help_heading = "Placement")]
    pub numa_node: Option<u32>,
    /// Use these GPUs, counted in PCI order; the first is the root
    #[arg(long, value_name = "IDS", value_parser = id_list::parse, help_heading = "Placement")]
    pub device_ids: Option<Ids>,
}

/// A request resolved on one machine. The default leaves a worker unpinned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// Ascending.
    pub cpus: Option<Vec<u32>>,
    pub numa_node: Option<u32>,
    /// In the order of the requested ids.
    pub device_uuids: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct PlacementError {
    /// The field of [`Request`] at fault.
    pub field: &'static str,
    pub message: String,
}

fn refuse<T>(field: &'static str, message: impl Into<String>) -> Result<T, PlacementError> {
    Err(PlacementError { field, message: message.into() })
}

impl Request {
    /// The checks that hold on every machine.
    pub fn validate(&self) -> Result<(), PlacementError> {
        for (field, ids) in [("affinity", &self.affinity), ("cpu_set", &self.cpu_set), ("device_ids", &self.device_ids)]
        {
            let Some(ids) = ids else { continue };
            if ids.is_empty() {
                return refuse(field, "the list is empty; name at least one id, or leave it out");
            }
            let mut seen = BTreeSet::new();
            if let Some(repeated) = ids.iter().find(|id| !seen.insert(**id)) {
                return refuse(field, format!("{repeated} is listed twice; list each id once"));
            }
        }
        if self.affinity.as_ref().is_some_and(|cpus| !cpus.is_sorted()) {
            return refuse("affinity", "the CPUs are out of order; list them in ascending order");
        }
        if self.affinity.is_some() && self.cpu_set.is_some() {
            return refuse("cpu_set", "it cannot be combined with affinity; keep one of the two");
        }
        if self.thread_cap == Some(0) {
            return refuse("thread_cap", "it must be at least 1");
        }
        if let (Some(cap), Some(named)) = (self.thread_cap, self.affinity.as_ref().or(self.cpu_set.as_ref()))
            && named.len() > cap as usize
        {
            return refuse("thread_cap", format!("{} CPUs are named; name fewer, or raise the cap", named.len()));
        }
        Ok(())
    }
}

/// Deterministic, and stable for CPUs: a worker that resolves the same request inside its placement gets that again.
pub fn resolve(request: &Request, topology: &Topology) -> Result<Placement, PlacementError> {
    request.validate()?;
    let device_ids = request.device_ids.as_deref().unwrap_or_default();
    let device_uuids = device_ids.iter().map(|&id| device_uuid(id, topology)).collect::<Result<_, _>>()?;
    let node_cpus = request.numa_node.map(|node| cpus_of_node(node, topology)).transpose()?;

    let mut cpus = if let Some(cpus) = &request.affinity {
        check_allowed("affinity", cpus, topology)?;
        Some(cpus.clone())
    } else if let Some(cores) = &request.cpu_set {
        check_cores(cores, request.numa_node, topology)?;
        Some(cores.clone())
    } else if node_cpus.as_ref().is_some_and(Vec::is_empty) {
        return refuse("numa_node", "the node has no CPU that this process may use; name the CPUs with affinity");
    } else {
        let near_root = device_ids.first().map(|&root| allowed(&topology.gpus[root as usize].nearby_cpus, topology));
        node_cpus.or(near_root.filter(|cpus| !cpus.is_empty()))
    };
    if let (Some(cap), None) = (request.thread_cap, &request.affinity) {
        // Filling one domain before the next keeps a few threads behind one cache.
        let domains = topology.locality_domains(cpus.as_ref().unwrap_or(&topology.allowed_cpus));
        cpus = Some(domains.into_iter().flat_map(|domain| domain.cpus).take(cap as usize).collect());
    }
    if let Some(cpus) = &mut cpus {
        cpus.sort_unstable();
    }
    Ok(Placement { cpus, numa_node: request.numa_node, device_uuids })
}

fn allowed(cpus: &[u32], topology: &Topology) -> Vec<u32> {
    cpus.iter().copied().filter(|cpu| topology.allowed_cpus.contains(cpu)).collect()
}

fn device_uuid(id: u32, topology: &Topology) -> Result<String, PlacementError> {
    match (topology.gpus.get(id as usize), topology.gpus.len()) {
        (Some(gpu), _) => Ok(gpu.uuid.clone()),
        (None, 0) => refuse("device_ids", "no GPU is visible on this host; `agent inspect` shows why"),
        (None, count) => refuse("device_ids", format!("there is no GPU {id}; choose from 0 to {}", count - 1)),
    }
}

fn cpus_of_node(node: u32, topology: &Topology) -> Result<Vec<u32>, PlacementError> {
    let choices = id_list::format(&topology.allowed_nodes);
    match topology.numa_nodes.get(&node) {
        Some(cpus) if topology.allowed_nodes.contains(&node) => Ok(allowed(cpus, topology)),
        Some(_) => refuse("numa_node", format!("node {node} has no memory for this process; choose from {choices}")),
        None if choices.is_empty() => refuse("numa_node", "this kernel has no NUMA support; leave it out"),
        None => refuse("numa_node", format!("there is no node {node}; choose from {choices}")),
    }
}

fn check_allowed(field: &'static str, cpus: &[u32], topology: &Topology) -> Result<(), PlacementError> {
    let Some(cpu) = cpus.iter().find(|cpu| !topology.allowed_cpus.contains(cpu)) else { return Ok(()) };
    let why = if topology.online_cpus.contains(cpu) { "outside this process's cpuset" } else { "absent or offline" };
    refuse(field, format!("CPU {cpu} is {why}; choose from {}", id_list::format(&topology.allowed_cpus)))
}

fn check_cores(cores: &[u32], node: Option<u32>, topology: &Topology) -> Result<(), PlacementError> {
    check_allowed("cpu_set", cores, topology)?;
    let representatives = topology.physical_cores(&topology.allowed_cpus);
    if let Some(cpu) = cores.iter().find(|cpu| !representatives.contains(cpu)) {
        let choices = id_list::format(&representatives);
        return refuse("cpu_set", format!("CPU {cpu} is an SMT sibling; choose from {choices}, or use affinity"));
    }
    match (node, cores.iter().find(|&&cpu| topology.node_of(cpu) != node)) {
        (Some(node), Some(cpu)) => {
            refuse("cpu_set", format!("CPU {cpu} is not on node {node}; to measure remote memory, use affinity"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::machine::Gpu;

    /// Two interleaved nodes of two SMT cores each, a memory-only node, and a GPU near each socket.
    fn machine() -> Topology {
        let sockets = vec![vec![0, 2, 4, 6], vec![1, 3, 5, 7]];
        let gpu = |uuid: &str, near: &[u32]| Gpu { uuid: uuid.into(), nearby_cpus: near.into(), ..Gpu::default() };
        Topology {
            online_cpus: (0..8).collect(),
            allowed_cpus: (0..8).collect(),
            allowed_nodes: vec![0, 1, 9],
            cores: (0..4).map(|core| vec![core, core + 4]).collect(),
            llc_level: Some(3),
            numa_nodes: [(0, sockets[0].clone()), (1, sockets[1].clone()), (9, vec![])].into(),
            gpus: vec![gpu("GPU-a", &sockets[0]), gpu("GPU-b", &sockets[1]), gpu("GPU-c", &[])],
            llc_groups: sockets.clone(),
            packages: sockets,
        }
    }

    fn place(json: &str) -> Result<Placement, PlacementError> {
        resolve(&serde_json::from_str(json).unwrap(), &machine())
    }

    #[test]
    fn each_request_selects_its_cpus() {
        assert_eq!(place("{}").unwrap(), Placement::default());
        assert_eq!(place(r#"{"device_ids": [2]}"#).unwrap().cpus, None);
        for (json, cpus) in [
            (r#"{"affinity": [0, 4]}"#, vec![0, 4]),
            (r#"{"cpu_set": [3, 0]}"#, vec![0, 3]),
            (r#"{"thread_cap": 2}"#, vec![0, 2]),
            (r#"{"thread_cap": 99}"#, vec![0, 1, 2, 3]),
            (r#"{"numa_node": 1}"#, vec![1, 3, 5, 7]),
            (r#"{"numa_node": 1, "thread_cap": 1}"#, vec![1]),
            (r#"{"numa_node": 9, "affinity": [5]}"#, vec![5]),
            (r#"{"device_ids": [1, 0]}"#, vec![1, 3, 5, 7]),
            (r#"{"device_ids": [1], "numa_node": 0}"#, vec![0, 2, 4, 6]),
        ] {
            assert_eq!(place(json).unwrap().cpus, Some(cpus), "{json}");
        }
    }

    #[test]
    fn devices_keep_the_requested_order() {
        assert_eq!(place(r#"{"device_ids": [2, 0]}"#).unwrap().device_uuids, ["GPU-c", "GPU-a"]);
    }

    #[test]
    fn an_impossible_request_names_its_field_and_cause() {
        for (json, expected) in [
            (r#"{"affinity": []}"#, "affinity: the list is empty"),
            (r#"{"affinity": [2, 1]}"#, "affinity: the CPUs are out of order"),
            (r#"{"affinity": [8]}"#, "affinity: CPU 8 is absent or offline; choose from 0-7"),
            (r#"{"cpu_set": [1, 1]}"#, "cpu_set: 1 is listed twice"),
            (r#"{"cpu_set": [4]}"#, "cpu_set: CPU 4 is an SMT sibling"),
            (r#"{"cpu_set": [0], "affinity": [0]}"#, "cpu_set: it cannot be combined"),
            (r#"{"cpu_set": [0], "numa_node": 1}"#, "cpu_set: CPU 0 is not on node 1"),
            (r#"{"thread_cap": 0}"#, "thread_cap: it must be at least 1"),
            (r#"{"thread_cap": 1, "cpu_set": [0, 1]}"#, "thread_cap: 2 CPUs are named"),
            (r#"{"numa_node": 2}"#, "numa_node: there is no node 2; choose from 0-1,9"),
            (r#"{"numa_node": 9}"#, "numa_node: the node has no CPU"),
            (r#"{"device_ids": [0, 0]}"#, "device_ids: 0 is listed twice"),
            (r#"{"device_ids": [3]}"#, "device_ids: there is no GPU 3"),
        ] {
            let error = place(json).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{json}: {error}");
        }
    }

    proptest! {
        #[test]
        fn a_placement_is_allowed_and_resolves_to_itself(
            allowed in prop::collection::btree_set(0u32..8, 1..8),
            named in prop::option::of(prop::collection::btree_set(0u32..8, 1..3)),
            as_cores: bool,
            thread_cap in prop::option::of(1u32..5),
            numa_node in prop::option::of(0u32..2),
        ) {
            let named = named.map(Vec::from_iter);
            let (affinity, cpu_set) = if as_cores { (None, named) } else { (named, None) };
            let request = Request { affinity, cpu_set, thread_cap, numa_node, device_ids: None };
            let outer = Topology { allowed_cpus: Vec::from_iter(allowed.clone()), ..machine() };
            if let Ok(placement) = resolve(&request, &outer) && let Some(cpus) = placement.cpus.clone() {
                prop_assert!(!cpus.is_empty() && cpus.iter().all(|cpu| allowed.contains(cpu)));
                prop_assert_eq!(resolve(&request, &Topology { allowed_cpus: cpus, ..machine() }), Ok(placement));
            }
        }
    }
}
