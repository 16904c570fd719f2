//! Snapshots of the machine at slot boundaries. Files stay open, so a snapshot is a handful of reads.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use quartet_campaign::machine::placement::Placement;
use quartet_campaign::machine::{CpuTime, Instruments, Pressure, Snapshot, Topology};
use rustix::time::ClockId;

use crate::sysroot::{CPUS, Sysroot, field};
use crate::{cgroup, clock, gpu, topology};

/// Hardware sensors are read again once this many times their cost has passed, so they take 2% of the time at most.
const INSTRUMENT_REST: u64 = 50;
/// `/proc/stat` counts in hundredths of a second on every architecture that Rust supports.
const TICK_MS: u64 = 10;
/// A tenth of that tick, so a new snapshot would seldom differ.
const RECENT_NS: u64 = 1_000_000;

pub struct Sensors {
    topology: Topology,
    stat: Sensor,
    load: Sensor,
    vmstat: Sensor,
    pressure: [Sensor; 3],
    quota: Sensor,
    frequencies: Vec<Sensor>,
    temperatures: Vec<(String, Sensor)>,
    thermal_throttles: Vec<Sensor>,
    gpus: Option<gpu::Monitor>,
    instruments: Instruments,
    instruments_due_ns: u64,
    latest: Option<(Placement, Snapshot)>,
}

impl Sensors {
    /// Watches the clocks of the CPUs that a campaign's workers are pinned to; with none, of all that they may use.
    pub fn open(cpus: &[u32]) -> Self {
        Self::open_under(Sysroot::live(), cpus)
    }

    fn open_under(root: Sysroot, cpus: &[u32]) -> Self {
        let topology = topology::read(root.0).unwrap_or_default();
        let open = |file: &str| Sensor::open(&root.path(file));
        // A sample of the cores keeps a large machine within its limit on open files.
        let cores = topology.physical_cores(if cpus.is_empty() { &topology.allowed_cpus } else { cpus });
        let sampled = || cores.iter().step_by(cores.len().div_ceil(16).max(1));
        let per_core = |file: &str| sampled().map(|cpu| open(&format!("{CPUS}/cpu{cpu}/{file}"))).collect::<Vec<_>>();
        let mut thermal_throttles = per_core("thermal_throttle/core_throttle_count");
        thermal_throttles.extend(per_core("thermal_throttle/package_throttle_count"));
        Self {
            stat: open("proc/stat"),
            load: open("proc/loadavg"),
            vmstat: open("proc/vmstat"),
            pressure: ["cpu", "memory", "io"].map(|resource| open(&format!("proc/pressure/{resource}"))),
            quota: cgroup::cpu_quota(root).map_or_else(Sensor::default, |quota| open(&quota.statistics)),
            frequencies: per_core("cpufreq/scaling_cur_freq"),
            temperatures: thermometers(root).into_iter().map(|(name, file)| (name, open(&file))).collect(),
            thermal_throttles,
            gpus: gpu::Monitor::open(&topology.gpus),
            instruments: Instruments::default(),
            instruments_due_ns: 0,
            latest: None,
            topology,
        }
    }

    /// Lets a slot start from the snapshot that has only just ended the one before.
    pub fn recent_snapshot(&mut self, placement: &Placement) -> Snapshot {
        match self.latest.take() {
            Some((of, latest)) if of == *placement && clock::monotonic_ns() - latest.monotonic_ns < RECENT_NS => latest,
            _ => self.read(placement),
        }
    }

    /// The machine as it bears on a worker with this placement.
    pub fn snapshot(&mut self, placement: &Placement) -> Snapshot {
        let snapshot = self.read(placement);
        self.latest.insert((placement.clone(), snapshot)).1.clone()
    }

    fn read(&mut self, placement: &Placement) -> Snapshot {
        let started_ns = clock::monotonic_ns();
        if started_ns >= self.instruments_due_ns {
            self.instruments = self.read_instruments(started_ns);
            self.instruments_due_ns = started_ns + (clock::monotonic_ns() - started_ns) * INSTRUMENT_REST;
        }
        let mut instruments = self.instruments.clone();
        if let Some(gpus) = instruments.gpus.as_mut().filter(|_| !placement.device_uuids.is_empty()) {
            gpus.retain(|gpu| placement.device_uuids.contains(&gpu.uuid));
        }
        let measured = placement.cpus.as_ref().unwrap_or(&self.topology.allowed_cpus);
        let siblings = self.topology.siblings(measured);
        let stat = self.stat.read().unwrap_or_default();
        let counter = |text: &str, key| field(text, key)?.parse::<u64>().ok();
        Snapshot {
            utc_ns: clock::read_ns(ClockId::Realtime),
            monotonic_ns: clock::monotonic_ns(),
            measured_cpus: cpu_time(stat, |cpu| measured.binary_search(&cpu).is_ok()),
            smt_siblings: cpu_time(stat, |cpu| siblings.binary_search(&cpu).is_ok()),
            all_cpus: cpu_time(stat, |_| true),
            load_average: self.load.read().and_then(numbers),
            pressure: self.read_pressure(),
            swapped_pages: self
                .vmstat
                .read()
                .and_then(|text| Some(counter(text, "pswpin")? + counter(text, "pswpout")?)),
            quota_throttles: self.quota.read().and_then(|text| counter(text, "nr_throttled")),
            instruments,
        }
    }

    fn read_pressure(&mut self) -> Option<Pressure> {
        let total = |sensor: &mut Sensor| field(sensor.read()?, "some")?.rsplit_once('=')?.1.parse().ok();
        let [cpu, memory, io] = self.pressure.each_mut().map(total);
        Some(Pressure { cpu_us: cpu?, memory_us: memory?, io_us: io? })
    }

    fn read_instruments(&mut self, monotonic_ns: u64) -> Instruments {
        let frequencies: Vec<u64> = self.frequencies.iter_mut().filter_map(Sensor::number).collect();
        let celsius = |(name, sensor): &mut (String, Sensor)| Some((name.clone(), sensor.number::<f64>()? / 1e3));
        let temperatures: Vec<_> = self.temperatures.iter_mut().filter_map(celsius).collect();
        Instruments {
            monotonic_ns,
            frequency_khz: frequencies.iter().min().zip(frequencies.iter().max()).map(|(&low, &high)| [low, high]),
            temperatures_celsius: (!temperatures.is_empty()).then(|| temperatures.into_iter().collect()),
            thermal_throttles: self.thermal_throttles.iter_mut().filter_map(Sensor::number::<u64>).reduce(|a, b| a + b),
            gpus: self.gpus.as_ref().map(gpu::Monitor::read),
        }
    }
}

/// The name and file of each CPU package's thermometer, or failing those, of each thermal zone.
fn thermometers(root: Sysroot) -> Vec<(String, String)> {
    let list = |class: &str, prefix, name_file: &str, value_file: &str| -> Vec<_> {
        let devices = root.entries(&format!("sys/class/{class}"), prefix).into_iter().enumerate();
        let describe = |(index, device)| {
            let name = root.text(&format!("{device}/{name_file}"))?;
            Some((format!("{name}.{index}"), format!("{device}/{value_file}")))
        };
        devices.filter_map(describe).collect()
    };
    let mut packages = list("hwmon", "hwmon", "name", "temp1_input");
    packages.retain(|(name, _)| name.starts_with("coretemp") || name.starts_with("k10temp"));
    if packages.is_empty() { list("thermal", "thermal_zone", "type", "temp") } else { packages }
}

fn numbers<T: std::str::FromStr + Copy + Default, const N: usize>(text: &str) -> Option<[T; N]> {
    let mut words = text.split_ascii_whitespace();
    let mut values = [T::default(); N];
    for value in &mut values {
        *value = words.next()?.parse().ok()?;
    }
    Some(values)
}

/// Sums the lines of `/proc/stat` for the chosen CPUs.
fn cpu_time(stat: &str, chosen: impl Fn(u32) -> bool) -> Option<CpuTime> {
    let mut total = CpuTime::default();
    for (cpu, ticks) in stat.lines().skip(1).map_while(|line| line.strip_prefix("cpu")?.split_once(' ')) {
        if chosen(cpu.parse().ok()?) {
            let [user, nice, system, _idle, _iowait, irq, softirq, steal]: [u64; 8] = numbers(ticks)?;
            total.cpus += 1;
            total.busy_ms += (user + nice + system + irq + softirq) * TICK_MS;
            total.steal_ms += steal * TICK_MS;
        }
    }
    (total.cpus > 0).then_some(total)
}

/// A kernel file that gives fresh contents each time it is read from its start.
#[derive(Default)]
struct Sensor {
    file: Option<File>,
    buffer: Vec<u8>,
}

impl Sensor {
    fn open(path: &Path) -> Self {
        Self { file: File::open(path).ok(), buffer: vec![0; 128] }
    }

    fn read(&mut self) -> Option<&str> {
        loop {
            let length = self.file.as_ref()?.read_at(&mut self.buffer, 0).ok()?;
            if length < self.buffer.len() {
                return str::from_utf8(&self.buffer[..length]).ok();
            }
            self.buffer.resize(length * 2, 0);
        }
    }

    fn number<T: std::str::FromStr>(&mut self) -> Option<T> {
        self.read()?.trim().parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sysroot::fixture;

    #[test]
    fn reads_what_is_there_and_leaves_the_rest_missing() {
        let root = fixture(&[
            ("sys/devices/system/cpu/online", "0-2"),
            ("sys/devices/system/cpu/cpu0/topology/thread_siblings", "5"),
            ("sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", "2400000\n"),
            ("sys/class/hwmon/hwmon0/name", "nvme"),
            ("sys/class/hwmon/hwmon0/temp1_input", "30000\n"),
            ("sys/class/hwmon/hwmon1/name", "k10temp"),
            ("sys/class/hwmon/hwmon1/temp1_input", "61500\n"),
            ("proc/stat", "cpu  0\ncpu0 1 2 3 99 99 4 5 6 0\ncpu1 7 0 0 9 0 0 0 0\ncpu2 8 0 0 9 0 0 0 1\nintr 5\n"),
            ("proc/vmstat", "pswpin 3\npswpout 4\n"),
        ]);
        let on_cpu_0 = Placement { cpus: Some(vec![0]), ..Placement::default() };
        let snapshot = Sensors::open_under(Sysroot(root.path()), &[0]).snapshot(&on_cpu_0);
        assert_eq!(snapshot.measured_cpus, Some(CpuTime { cpus: 1, busy_ms: 150, steal_ms: 60 }));
        assert_eq!(snapshot.smt_siblings, Some(CpuTime { cpus: 1, busy_ms: 80, steal_ms: 10 }));
        assert_eq!(snapshot.all_cpus, Some(CpuTime { cpus: 3, busy_ms: 300, steal_ms: 70 }));
        assert_eq!(snapshot.swapped_pages, Some(7));
        assert_eq!(snapshot.instruments.frequency_khz, Some([2_400_000; 2]));
        assert_eq!(snapshot.instruments.temperatures_celsius, Some([("k10temp.1".into(), 61.5)].into()));
        assert_eq!(
            (snapshot.pressure, snapshot.load_average, snapshot.instruments.thermal_throttles),
            (None, None, None)
        );
    }

    #[test]
    fn open_files_give_fresh_readings() {
        let mut sensors = Sensors::open(&[]);
        let busy = |snapshot: Snapshot| snapshot.all_cpus.unwrap().busy_ms;
        let first = sensors.snapshot(&Placement::default());
        assert!(first.load_average.is_some() && first.swapped_pages.is_some());
        let first = busy(first);
        assert!((0..1_000_000).any(|_| busy(sensors.snapshot(&Placement::default())) > first));
    }
}
