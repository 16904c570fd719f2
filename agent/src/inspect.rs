//! `agent inspect`: this host's topology and capabilities.

use std::fmt::Write as _;
use std::path::PathBuf;

use quartet_campaign::machine::{Facts, Topology, id_list};
use serde_json::json;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Read the topology from a copy of another machine's /sys and /proc in this folder
    #[arg(long, value_name = "DIR")]
    pub sysroot: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (topology, facts) = match &args.sysroot {
        Some(sysroot) => (quartet_host::topology::read(sysroot)?, None),
        None => quartet_host::facts().map(|facts| (facts.topology.clone(), Some(facts)))?,
    };
    let text = if args.json { as_json(&topology, facts.as_ref())? } else { as_table(&topology, facts.as_ref())? };
    Ok(quartet_manual::print(text.as_bytes())?)
}

fn as_json(topology: &Topology, facts: Option<&Facts>) -> serde_json::Result<String> {
    let mut json = json!(topology);
    json["locality_domains"] = json!(topology.locality_domains(&topology.allowed_cpus));
    for (key, value) in json!(facts).as_object().into_iter().flatten().filter(|(key, _)| *key != "topology") {
        json[key] = value.clone();
    }
    Ok(serde_json::to_string_pretty(&json)? + "\n")
}

fn as_table(topology: &Topology, facts: Option<&Facts>) -> Result<String, std::fmt::Error> {
    let mut rows = facts.map(identity).unwrap_or_default();
    rows.extend(layout(topology));
    rows.extend(facts.map(capabilities).unwrap_or_default());
    let mut table = String::new();
    for (label, value) in rows {
        writeln!(table, "{label:<16} {value}")?;
    }
    Ok(table)
}

type Rows = Vec<(String, String)>;

fn identity(facts: &Facts) -> Rows {
    let print = &facts.fingerprint;
    let known = |parts: &[&Option<String>]| parts.iter().copied().flatten().cloned().collect::<Vec<_>>().join(", ");
    let memory = print.memory_gib.map(|gib| format!("{gib} GiB"));
    vec![
        ("Host".into(), format!("{} ({}, fingerprint {})", facts.hostname, facts.arch, print.id)),
        ("Hardware".into(), known(&[&print.cpu_model, &memory, &print.product])),
        ("Software".into(), known(&[&print.os, &print.kernel, &print.libc])),
    ]
}

fn layout(topology: &Topology) -> Rows {
    let list = |ids: &[u32]| if ids.is_empty() { "none".into() } else { id_list::format(ids) };
    let mut rows = vec![
        ("Online CPUs".into(), list(&topology.online_cpus)),
        ("Allowed CPUs".into(), list(&topology.allowed_cpus)),
        ("Physical cores".into(), list(&topology.physical_cores(&topology.allowed_cpus))),
    ];
    for (node, cpus) in &topology.numa_nodes {
        let memory = if topology.allowed_nodes.contains(node) { "" } else { "; no memory for this process" };
        rows.push((format!("Node {node}"), format!("CPUs {}{memory}", list(cpus))));
    }
    for (index, domain) in topology.locality_domains(&topology.allowed_cpus).iter().enumerate() {
        let node = domain.numa_node.map(|node| format!(" on node {node}")).unwrap_or_default();
        rows.push((format!("Domain {index}"), format!("cores {}{node}", list(&domain.cpus))));
    }
    for (id, gpu) in topology.gpus.iter().enumerate() {
        let near = list(&gpu.nearby_cpus);
        rows.push((
            format!("GPU {id}"),
            format!("{}, {}, at {}; nearby CPUs {near}", gpu.name, gpu.uuid, gpu.pci_address),
        ));
    }
    rows
}

fn capabilities(facts: &Facts) -> Rows {
    let able = &facts.capabilities;
    let available = |is: bool| if is { "available" } else { "not available" }.to_owned();
    let containment = able.cgroup_controllers.as_ref().map(|names| format!("cgroup ({})", names.join(", ")));
    let mut rows = Vec::from_iter(able.gpu_error.as_ref().map(|why| ("GPUs".into(), format!("none: {why}"))));
    rows.extend([
        ("Containment".into(), containment.unwrap_or_else(|| "subreaper".into())),
        ("NUMA binding".into(), available(able.numa_calls)),
        ("Landlock".into(), available(able.landlock)),
    ]);
    rows
}
