//! How a machine's CPUs, caches, memory and GPUs are laid out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Groups cover every online CPU, allowed or not. Each is ascending, and they are ordered by their first CPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    pub online_cpus: Vec<u32>,
    /// The CPUs that this process may run on.
    pub allowed_cpus: Vec<u32>,
    /// The nodes that this process may take memory from.
    pub allowed_nodes: Vec<u32>,
    pub packages: Vec<Vec<u32>>,
    /// The SMT siblings of each physical core.
    pub cores: Vec<Vec<u32>>,
    /// The CPUs behind each last-level cache.
    pub llc_groups: Vec<Vec<u32>>,
    /// `None` where the kernel describes no caches; `llc_groups` then holds dies or packages.
    pub llc_level: Option<u32>,
    /// The CPUs of each online node. A memory-only node has none.
    pub numa_nodes: BTreeMap<u32, Vec<u32>>,
    /// The visible GPUs in PCI order. A device id is an index into this list.
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: String,
    pub name: String,
    pub pci_address: String,
    pub memory_bytes: Option<u64>,
    pub persistence_mode: Option<bool>,
    /// The CPUs nearest to the card; empty where that is unknown.
    pub nearby_cpus: Vec<u32>,
}

/// Physical cores that share both a memory node and a last-level cache.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalityDomain {
    pub numa_node: Option<u32>,
    /// An index into [`Topology::llc_groups`].
    pub llc_group: Option<usize>,
    /// One CPU for each physical core, ascending.
    pub cpus: Vec<u32>,
}

impl Topology {
    /// The representative of each physical core that `cpus` touches: its lowest CPU among them. Ascending.
    pub fn physical_cores(&self, cpus: &[u32]) -> Vec<u32> {
        let lowest = |core: &Vec<u32>| core.iter().copied().find(|cpu| cpus.contains(cpu));
        let mut representatives: Vec<u32> = self.cores.iter().filter_map(lowest).collect();
        representatives.sort_unstable();
        representatives
    }

    /// The CPUs outside `cpus` that share a physical core with one of them. Ascending.
    pub fn siblings(&self, cpus: &[u32]) -> Vec<u32> {
        let touched = self.cores.iter().filter(|core| core.iter().any(|cpu| cpus.contains(cpu)));
        let mut siblings: Vec<u32> = touched.flatten().copied().filter(|cpu| !cpus.contains(cpu)).collect();
        siblings.sort_unstable();
        siblings
    }

    /// Where to keep out of the way of workers on `measured`: on other cores, or failing that on their SMT siblings.
    pub fn spare_cpus(&self, measured: &[u32]) -> Option<Vec<u32>> {
        let whole_cores = [&self.siblings(measured), measured].concat();
        let outside =
            |taken: &[u32]| Vec::from_iter(self.allowed_cpus.iter().copied().filter(|cpu| !taken.contains(cpu)));
        [&whole_cores, measured]
            .map(outside)
            .into_iter()
            .find(|cpus| !cpus.is_empty())
            .filter(|cpus| *cpus != self.allowed_cpus)
    }

    pub fn node_of(&self, cpu: u32) -> Option<u32> {
        self.numa_nodes.iter().find(|(_, cpus)| cpus.contains(&cpu)).map(|(&node, _)| node)
    }

    /// The physical cores of `cpus`, grouped by locality and ordered by their first CPU.
    pub fn locality_domains(&self, cpus: &[u32]) -> Vec<LocalityDomain> {
        let mut domains: Vec<LocalityDomain> = Vec::new();
        for cpu in self.physical_cores(cpus) {
            let numa_node = self.node_of(cpu);
            let llc_group = self.llc_groups.iter().position(|group| group.contains(&cpu));
            match domains.iter_mut().find(|domain| (domain.numa_node, domain.llc_group) == (numa_node, llc_group)) {
                Some(domain) => domain.cpus.push(cpu),
                None => domains.push(LocalityDomain { numa_node, llc_group, cpus: vec![cpu] }),
            }
        }
        domains
    }
}
