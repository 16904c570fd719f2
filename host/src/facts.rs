//! Gathers what an agent tells about its machine.

use std::io;
use std::path::Path;

use quartet_campaign::machine::{Capabilities, Facts, Fingerprint, Topology, Tuning};

use crate::sysroot::{CPUS, Sysroot, field};
use crate::{cgroup, gpu, memory, sandbox, topology};

/// The facts of this machine. Reading them changes nothing.
pub fn facts() -> io::Result<Facts> {
    let root = Sysroot::live();
    let topology = topology::read(Path::new("/"))?;
    Ok(Facts {
        hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        arch: std::env::consts::ARCH.into(),
        fingerprint: fingerprint(root, &topology),
        tuning: tuning(root, &topology),
        capabilities: Capabilities {
            cgroup_controllers: cgroup::delegated_controllers(),
            numa_calls: memory::bound_nodes().is_ok(),
            landlock: sandbox::supported(),
            gpu_error: gpu::visible().err(),
        },
        topology,
    })
}

fn fingerprint(root: Sysroot, topology: &Topology) -> Fingerprint {
    let cpuinfo = root.text("proc/cpuinfo").unwrap_or_default();
    let cpu = |key| field(&cpuinfo, key).map(String::from);
    let arm_model = || Some(format!("Arm implementer {} part {}", cpu("CPU implementer")?, cpu("CPU part")?));
    let os_release = root.text("etc/os-release").unwrap_or_default();
    Fingerprint {
        id: String::new(),
        cpu_model: cpu("model name").or_else(arm_model).or_else(|| cpu("cpu")),
        microcode: cpu("microcode"),
        logical_cpus: topology.online_cpus.len(),
        physical_cores: topology.cores.len(),
        numa_nodes: topology.numa_nodes.len(),
        memory_gib: memory_bytes(root, "MemTotal").map(|bytes| (bytes + (1 << 29)) >> 30),
        product: root.text("sys/class/dmi/id/product_name"),
        virtual_machine: cpu("flags").is_some_and(|flags| flags.split(' ').any(|flag| flag == "hypervisor")),
        gpus: topology.gpus.iter().map(|gpu| gpu.name.clone()).collect(),
        gpu_driver: root.text("sys/module/nvidia/version"),
        os: field(&os_release, "PRETTY_NAME").map(|name| name.trim_matches('"').into()),
        kernel: root.text("proc/sys/kernel/osrelease"),
        libc: libc_version(),
    }
    .identified()
}

fn tuning(root: Sysroot, topology: &Topology) -> Tuning {
    const CLOCK: &str = "sys/devices/system/clocksource/clocksource0";
    let switch = |file: &str| root.number::<u32>(file).map(|value| value != 0);
    let no_turbo = switch(&format!("{CPUS}/intel_pstate/no_turbo"));
    let clock_sources = root.text(&format!("{CLOCK}/available_clocksource")).unwrap_or_default();
    let hugepages = root.text("sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    let mut tuning = Tuning {
        governors: Default::default(),
        turbo: no_turbo.map(|off| !off).or_else(|| switch(&format!("{CPUS}/cpufreq/boost"))),
        intel_pstate: no_turbo.is_some(),
        clock_source: root.text(&format!("{CLOCK}/current_clocksource")),
        available_clock_sources: clock_sources.split_whitespace().map(String::from).collect(),
        swap_bytes: memory_bytes(root, "SwapTotal"),
        numa_balancing: switch("proc/sys/kernel/numa_balancing"),
        transparent_hugepages: hugepages.split(['[', ']']).nth(1).map(String::from),
        cpu_quota: cgroup::cpu_quota(root).map(|quota| quota.cpus),
    };
    for &cpu in &topology.allowed_cpus {
        if let Some(governor) = root.text(&format!("{CPUS}/cpu{cpu}/cpufreq/scaling_governor")) {
            tuning.governors.entry(governor).or_default().push(cpu);
        }
    }
    tuning
}

pub(crate) fn memory_bytes(root: Sysroot, key: &str) -> Option<u64> {
    Some(field(&root.text("proc/meminfo")?, key)?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn libc_version() -> Option<String> {
    // SAFETY: glibc returns a static, terminated string.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    Some(format!("glibc {}", version.to_string_lossy()))
}

/// A static build says nothing about the C library that workers load.
#[cfg(not(target_env = "gnu"))]
fn libc_version() -> Option<String> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sysroot::fixture;

    #[test]
    fn reads_the_settings_that_move_timings() {
        let root = fixture(&[
            ("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "powersave\n"),
            ("sys/devices/system/cpu/cpu1/cpufreq/scaling_governor", "performance\n"),
            ("sys/devices/system/cpu/intel_pstate/no_turbo", "0\n"),
            ("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n"),
            ("proc/meminfo", "MemTotal:  100 kB\nSwapTotal:      2 kB\n"),
        ]);
        let expected = Tuning {
            governors: [("powersave".into(), vec![0]), ("performance".into(), vec![1])].into(),
            turbo: Some(true),
            intel_pstate: true,
            swap_bytes: Some(2048),
            transparent_hugepages: Some("madvise".into()),
            ..Tuning::default()
        };
        assert_eq!(
            tuning(Sysroot(root.path()), &Topology { allowed_cpus: vec![0, 1], ..Topology::default() }),
            expected
        );
    }

    #[test]
    fn the_fingerprint_follows_the_machine_and_not_the_boot() {
        let id = |memory: &str, kernel: &str| {
            let root = fixture(&[("proc/meminfo", memory), ("proc/sys/kernel/osrelease", kernel)]);
            fingerprint(Sysroot(root.path()), &Topology::default()).id
        };
        assert_eq!(id("MemTotal: 16303428 kB", "6.1"), id("MemTotal: 16303440 kB", "6.1"));
        assert_ne!(id("MemTotal: 16303428 kB", "6.1"), id("MemTotal: 16303428 kB", "6.2"));
    }
}
