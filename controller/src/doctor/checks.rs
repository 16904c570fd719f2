//! What is wrong with a host for measuring, and the command that fixes it. Pure.

use quartet_campaign::machine::{Facts, id_list};

use super::probe::Probe;

/// Other processes may use this many CPUs' worth of time before they count as load.
const QUIET_CPUS: f64 = 0.25;
/// The share of its time that a sibling may be busy.
const QUIET_SIBLING: f64 = 0.1;
/// More than one tick of the counter in a probe of a second.
const QUIET_STEAL: f64 = 0.02;
/// Past this, `sequential` needs many pairs to tell 5% from nothing.
const QUIET_NOISE: f64 = 0.03;

#[derive(Debug, PartialEq)]
pub enum Finding {
    Fine,
    /// The host does not show it.
    Unknown,
    Problem {
        what: String,
        fix: String,
    },
}

/// Each topic that applies to the host, with its finding.
pub fn examine(facts: &Facts, probe: Option<&Probe>) -> Vec<(&'static str, Finding)> {
    let probed = |check: &dyn Fn(&Probe) -> Finding| probe.map_or(Finding::Unknown, check);
    let mut findings = vec![
        ("noise", probed(&noise)),
        ("background load", probed(&load)),
        ("SMT siblings", probed(&|probe| siblings(probe, facts))),
        ("steal", probed(&steal)),
        ("governor", governor(facts)),
        ("turbo", turbo(facts)),
        ("swap", swap(facts, probe)),
        ("clock source", clock_source(facts)),
        ("CPU quota", quota(facts)),
        ("cgroup", cgroup(facts)),
        ("NUMA", numa(facts)),
        ("Landlock", landlock(facts)),
    ];
    if facts.fingerprint.gpu_driver.is_some() || !facts.topology.gpus.is_empty() {
        findings.push(("GPUs", gpus(facts, probe)));
    }
    findings
}

fn problem(what: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding::Problem { what: what.into(), fix: fix.into() }
}

/// Judges a reading that the host may not have.
fn above(reading: Option<f64>, limit: f64, describe: impl FnOnce(f64) -> Finding) -> Finding {
    reading.map_or(Finding::Unknown, |value| if value > limit { describe(value) } else { Finding::Fine })
}

fn write(value: &str, file: &str) -> String {
    format!("echo {value} | sudo tee {file}")
}

fn noise(probe: &Probe) -> Finding {
    above(Some(probe.noise), QUIET_NOISE, |noise| {
        let what = format!("the same work varies by {:.1}% from launch to launch", noise * 100.0);
        problem(what, r#"put the rest right, or use "schedule": "paired", which cancels noise that drifts"#)
    })
}

fn load(probe: &Probe) -> Finding {
    above(probe.foreign_cpus, QUIET_CPUS, |cpus| {
        problem(format!("other processes kept {cpus:.1} CPUs busy"), "stop what `top -b -n 1 -o %CPU | head -15` shows")
    })
}

fn siblings(probe: &Probe, facts: &Facts) -> Finding {
    let siblings = facts.topology.siblings(&probe.cpus);
    above(if siblings.is_empty() { Some(0.0) } else { probe.sibling_share }, QUIET_SIBLING, |share| {
        let (cpus, percent) = (id_list::format(&siblings), share * 100.0);
        let what = format!("CPUs {cpus} share the measured cores, and were busy {percent:.0}% of the time");
        problem(what, write("off", "/sys/devices/system/cpu/smt/control"))
    })
}

fn steal(probe: &Probe) -> Finding {
    above(probe.steal_share, QUIET_STEAL, |share| {
        let what = format!("the hypervisor took {:.1}% of the CPU time", share * 100.0);
        problem(what, "move to an instance with dedicated cores, or to bare metal")
    })
}

fn governor(facts: &Facts) -> Finding {
    let governors = &facts.tuning.governors;
    let scaling = governors.iter().filter(|(name, _)| *name != "performance");
    let listed = Vec::from_iter(scaling.map(|(name, cpus)| format!("{name} on CPUs {}", id_list::format(cpus))));
    match (governors.is_empty(), listed.is_empty()) {
        (true, _) => Finding::Unknown,
        (_, true) => Finding::Fine,
        _ => problem(
            format!("the clock follows the load: {}", listed.join(", ")),
            write("performance", "/sys/devices/system/cpu/cpu*/cpufreq/scaling_governor"),
        ),
    }
}

fn turbo(facts: &Facts) -> Finding {
    let (off, file) = if facts.tuning.intel_pstate { ("1", "intel_pstate/no_turbo") } else { ("0", "cpufreq/boost") };
    match facts.tuning.turbo {
        None => Finding::Unknown,
        Some(false) => Finding::Fine,
        Some(true) => problem(
            "it is on, so the clock follows heat and the other cores' load",
            write(off, &format!("/sys/devices/system/cpu/{file}")),
        ),
    }
}

fn swap(facts: &Facts, probe: Option<&Probe>) -> Finding {
    match facts.tuning.swap_bytes {
        None => Finding::Unknown,
        Some(0) => Finding::Fine,
        Some(_) if probe.is_some_and(|probe| probe.swapped) => problem("the host is swapping", "sudo swapoff -a"),
        Some(_) => problem("it is on, so a worker's memory may be paged out", "sudo swapoff -a"),
    }
}

fn clock_source(facts: &Facts) -> Finding {
    match facts.tuning.clock_source.as_deref() {
        None => Finding::Unknown,
        Some(slow @ ("hpet" | "acpi_pm" | "pit" | "jiffies" | "refined-jiffies" | "xen")) => {
            let fix = match facts.tuning.available_clock_sources.iter().any(|source| source == "tsc") {
                true => write("tsc", "/sys/devices/system/clocksource/clocksource0/current_clocksource"),
                false => {
                    "see why the kernel gave up on a better one: sudo dmesg | grep -i -e clocksource -e tsc".into()
                }
            };
            problem(format!("{slow} is slow to read or coarse"), fix)
        }
        Some(_) => Finding::Fine,
    }
}

fn quota(facts: &Facts) -> Finding {
    match facts.tuning.cpu_quota.filter(|&cpus| cpus < facts.topology.allowed_cpus.len() as f64) {
        None => Finding::Fine,
        Some(cpus) => problem(
            format!("workers are paused whenever they use more than {cpus:.1} CPUs"),
            "limit the agent by cpuset instead: --cpuset-cpus for --cpus, or AllowedCPUs= for CPUQuota=",
        ),
    }
}

fn cgroup(facts: &Facts) -> Finding {
    let Some(controllers) = &facts.capabilities.cgroup_controllers else {
        return problem(
            "none is delegated, so memory limits are refused; a subreaper still contains workers",
            "put `systemd-run --user --scope -p Delegate=yes` before `agent serve` or a local `controller`",
        );
    };
    let missing =
        Vec::from_iter(["cpuset", "memory"].into_iter().filter(|name| !controllers.iter().any(|c| c == name)));
    if missing.is_empty() {
        return Finding::Fine;
    }
    problem(
        format!("the agent's cgroup lacks {}", missing.join(" and ")),
        "add Delegate=cpuset memory to the agent's unit, or for a user's agent: sudo systemctl edit user@.service",
    )
}

fn numa(facts: &Facts) -> Finding {
    let nodes = facts.topology.numa_nodes.len();
    if nodes > 0 && !facts.capabilities.numa_calls {
        problem(
            "the memory policy calls are forbidden, so numa_node fails",
            "allow them: docker run --cap-add SYS_NICE, or drop SystemCallFilter=~@resources from the agent's unit",
        )
    } else if nodes > 1 && facts.tuning.numa_balancing == Some(true) {
        problem("the kernel moves unbound pages between nodes as a worker runs", "sudo sysctl kernel.numa_balancing=0")
    } else {
        Finding::Fine
    }
}

fn landlock(facts: &Facts) -> Finding {
    if facts.capabilities.landlock {
        return Finding::Fine;
    }
    problem(
        "it is missing, so under `agent serve` a worker can read the agent's key and other campaigns",
        "boot Linux 5.13 or later, with landlock in the lsm= list that `cat /sys/kernel/security/lsm` shows",
    )
}

fn gpus(facts: &Facts, probe: Option<&Probe>) -> Finding {
    if let Some(why) = &facts.capabilities.gpu_error {
        problem(why, "see what `nvidia-smi -L` says when run as the agent")
    } else if let Some(disturbances) = probe.map(|probe| &probe.gpu_disturbances).filter(|found| !found.is_empty()) {
        problem(disturbances.join("; "), "see `nvidia-smi -q -d PIDS,PERFORMANCE`")
    } else if facts.topology.gpus.iter().any(|gpu| gpu.persistence_mode == Some(false)) {
        problem("persistence mode is off, so each worker waits for the driver to start", "sudo nvidia-smi -pm 1")
    } else {
        Finding::Fine
    }
}

#[cfg(test)]
mod tests {
    use quartet_campaign::machine::{Capabilities, Gpu, Topology, Tuning};

    use super::*;

    fn fit_host() -> (Facts, Probe) {
        let facts = Facts {
            topology: Topology {
                allowed_cpus: vec![0, 1],
                cores: vec![vec![0, 1]],
                numa_nodes: [(0, vec![0, 1]), (1, vec![])].into(),
                gpus: vec![Gpu::default()],
                ..Topology::default()
            },
            tuning: Tuning {
                governors: [("performance".into(), vec![0, 1])].into(),
                turbo: Some(false),
                clock_source: Some("tsc".into()),
                available_clock_sources: vec!["tsc".into(), "hpet".into()],
                swap_bytes: Some(0),
                ..Tuning::default()
            },
            capabilities: Capabilities {
                cgroup_controllers: Some(vec!["cpuset".into(), "memory".into()]),
                numa_calls: true,
                landlock: true,
                gpu_error: None,
            },
            ..Facts::default()
        };
        let zero = Some(0.0);
        (facts, Probe { cpus: vec![0], foreign_cpus: zero, sibling_share: zero, steal_share: zero, ..Probe::default() })
    }

    #[test]
    fn each_fault_alone_gets_one_finding_and_its_fix() {
        type Fault = fn(&mut Facts, &mut Probe);
        let faults: [(Fault, &str, &str); 17] = [
            (|_, probe| probe.noise = 0.08, "noise", "paired"),
            (|_, probe| probe.foreign_cpus = Some(1.0), "background load", "top"),
            (|_, probe| probe.sibling_share = Some(0.5), "SMT siblings", "smt/control"),
            (|_, probe| probe.steal_share = Some(0.05), "steal", "dedicated"),
            (|_, probe| probe.gpu_disturbances = vec!["hot".into()], "GPUs", "nvidia-smi -q"),
            (|facts, _| _ = facts.tuning.governors.insert("powersave".into(), vec![1]), "governor", "echo performance"),
            (|facts, _| facts.tuning.turbo = Some(true), "turbo", "echo 0 | sudo tee /sys/devices/system/cpu/cpufreq/"),
            (|facts, _| (facts.tuning.turbo, facts.tuning.intel_pstate) = (Some(true), true), "turbo", "echo 1"),
            (|facts, _| facts.tuning.swap_bytes = Some(1), "swap", "swapoff"),
            (|facts, _| facts.tuning.clock_source = Some("hpet".into()), "clock source", "echo tsc"),
            (|facts, _| facts.tuning.cpu_quota = Some(0.5), "CPU quota", "cpuset"),
            (|facts, _| facts.tuning.numa_balancing = Some(true), "NUMA", "sysctl"),
            (|facts, _| facts.capabilities.numa_calls = false, "NUMA", "SYS_NICE"),
            (|facts, _| facts.capabilities.cgroup_controllers = None, "cgroup", "Delegate=yes"),
            (|facts, _| facts.capabilities.cgroup_controllers = Some(vec![]), "cgroup", "Delegate=cpuset"),
            (|facts, _| facts.capabilities.landlock = false, "Landlock", "lsm="),
            (|facts, _| facts.topology.gpus[0].persistence_mode = Some(false), "GPUs", "-pm 1"),
        ];
        for (fault, topic, command) in faults {
            let (mut facts, mut probe) = fit_host();
            fault(&mut facts, &mut probe);
            let mut findings = examine(&facts, Some(&probe));
            findings.retain(|(_, finding)| *finding != Finding::Fine);
            let is_expected = |found: &str, fix: &str| found == topic && fix.contains(command);
            assert!(
                matches!(&findings[..], [(found, Finding::Problem { fix, .. })] if is_expected(found, fix)),
                "{topic}: {findings:?}"
            );
        }
    }

    #[test]
    fn what_a_host_does_not_show_is_never_called_fine() {
        let mut findings = examine(&Facts::default(), None);
        findings.retain(|(_, finding)| *finding == Finding::Unknown);
        assert_eq!(
            Vec::from_iter(findings.into_iter().map(|(topic, _)| topic)),
            ["noise", "background load", "SMT siblings", "steal", "governor", "turbo", "swap", "clock source"]
        );
    }
}
