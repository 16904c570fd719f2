//! Reads a machine's layout from sysfs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use quartet_campaign::machine::{Topology, id_list};

use crate::sysroot::{CPUS, Sysroot, field};
use crate::{affinity, gpu};

const NODES: &str = "sys/devices/system/node";

/// The topology under `sysroot`: `/` for this machine, or a folder that holds another's `sys` and `proc`.
pub fn read(sysroot: &Path) -> io::Result<Topology> {
    let root = Sysroot(sysroot);
    let online_file = format!("{CPUS}/online");
    let online_cpus = root.list(&online_file).filter(|cpus| !cpus.is_empty()).ok_or_else(|| {
        let file = root.path(&online_file);
        io::Error::other(format!("no list of CPUs in {}; sysfs must be mounted or copied there", file.display()))
    })?;
    let groups = |of: &dyn Fn(u32) -> Option<Vec<u32>>| partition(&online_cpus, of);
    let sharing = |cpu, mask: &str| root.mask(&format!("{CPUS}/cpu{cpu}/topology/{mask}"));

    let llc_level = last_level_cache(root, online_cpus[0]).map(|(level, _)| level);
    let llc_groups = groups(&|cpu| {
        let cache = last_level_cache(root, cpu).and_then(|(_, cache)| root.mask(&format!("{cache}/shared_cpu_map")));
        cache.or_else(|| sharing(cpu, "die_cpus")).or_else(|| sharing(cpu, "core_siblings"))
    });

    let nodes = root.list(&format!("{NODES}/online")).unwrap_or_default();
    let cpus_of = |node| within(root.list(&format!("{NODES}/node{node}/cpulist")).unwrap_or_default(), &online_cpus);
    let numa_nodes: BTreeMap<_, _> = nodes.iter().map(|&node| (node, cpus_of(node))).collect();

    let allowed_cpus = if root.is_live() { Some(affinity::allowed()?) } else { allowed(root, "Cpus", "cpus") };
    Ok(Topology {
        allowed_cpus: allowed_cpus.map_or_else(|| online_cpus.clone(), |cpus| within(cpus, &online_cpus)),
        allowed_nodes: allowed(root, "Mems", "mems").map_or_else(|| nodes.clone(), |allowed| within(allowed, &nodes)),
        packages: groups(&|cpu| sharing(cpu, "core_siblings")),
        cores: groups(&|cpu| sharing(cpu, "thread_siblings")),
        llc_groups,
        llc_level,
        numa_nodes,
        gpus: if root.is_live() { gpu::visible().unwrap_or_default() } else { Vec::new() },
        online_cpus,
    })
}

fn within(mut ids: Vec<u32>, sorted: &[u32]) -> Vec<u32> {
    ids.retain(|id| sorted.binary_search(id).is_ok());
    ids
}

/// Splits `cpus` into groups, asking one CPU of each for its peers. A CPU that names none stands alone.
fn partition(cpus: &[u32], peers_of: &dyn Fn(u32) -> Option<Vec<u32>>) -> Vec<Vec<u32>> {
    let mut left: BTreeSet<u32> = cpus.iter().copied().collect();
    let mut groups = Vec::new();
    while let Some(first) = left.pop_first() {
        let peers = peers_of(first).into_iter().flatten().filter(|peer| left.remove(peer));
        groups.push([first].into_iter().chain(peers).collect());
    }
    groups
}

/// The level and folder of a CPU's highest data or unified cache.
fn last_level_cache(root: Sysroot, cpu: u32) -> Option<(u32, String)> {
    let caches = root.entries(&format!("{CPUS}/cpu{cpu}/cache"), "index").into_iter();
    let for_data = caches.filter(|cache| root.text(&format!("{cache}/type")).as_deref() != Some("Instruction"));
    for_data.filter_map(|cache| Some((root.number(&format!("{cache}/level"))?, cache))).max()
}

/// The process's own view where there is one, or else its cpuset's.
fn allowed(root: Sysroot, status_key: &str, cpuset_file: &str) -> Option<Vec<u32>> {
    if let Some(status) = root.text("proc/self/status") {
        return id_list::parse(field(&status, &format!("{status_key}_allowed_list"))?).ok();
    }
    let cpuset = root.text("proc/self/cpuset")?;
    match root.cgroup_mount(Some("cpuset")) {
        Some(mount) => root.list(&format!("{mount}{cpuset}/cpuset.{cpuset_file}")),
        None => root.list(&format!("{}{cpuset}/cpuset.{cpuset_file}.effective", root.cgroup_mount(None)?)),
    }
}
