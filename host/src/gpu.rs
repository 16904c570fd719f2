//! NVIDIA GPUs, through the management library that comes with their driver. It is loaded at run time.

use std::sync::OnceLock;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use quartet_campaign::machine::{Gpu, GpuReading};

use crate::sysroot::Sysroot;

const THROTTLES: [(ThrottleReasons, &str); 5] = [
    (ThrottleReasons::SW_POWER_CAP, "power cap"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "power brake"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN), "heat"),
    (ThrottleReasons::HW_SLOWDOWN, "hardware slowdown"),
    (ThrottleReasons::SYNC_BOOST, "sync boost"),
];

/// The GPUs that this process may use, in PCI order, or why they cannot be listed.
pub fn visible() -> Result<Vec<Gpu>, String> {
    // Waking an idle driver takes seconds, and an id must mean one card for as long as the agent lives.
    static FOUND: OnceLock<Vec<Gpu>> = OnceLock::new();
    if let Some(gpus) = FOUND.get() {
        return Ok(gpus.clone());
    }
    let cards = installed().map_err(|error| match error {
        NvmlError::LibloadingError(_) => "no NVIDIA driver is installed (libnvidia-ml.so.1 cannot be loaded)".into(),
        other => format!("the NVIDIA driver failed: {other}"),
    })?;
    let in_pci_order = std::env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID");
    let gpus = match std::env::var_os("CUDA_VISIBLE_DEVICES") {
        Some(mask) => apply_mask(cards, &mask.to_string_lossy(), in_pci_order)?,
        None => cards,
    };
    Ok(FOUND.get_or_init(|| gpus).clone())
}

fn installed() -> Result<Vec<Gpu>, NvmlError> {
    let nvml = Nvml::init()?;
    let mut cards = Vec::new();
    for index in 0..nvml.device_count()? {
        match nvml.device_by_index(index) {
            // A device cgroup hides it, from CUDA too.
            Err(NvmlError::NoPermission) => {}
            device => cards.push(describe(&device?)?),
        }
    }
    cards.sort_by(|a, b| a.pci_address.cmp(&b.pci_address));
    Ok(cards)
}

fn describe(device: &Device) -> Result<Gpu, NvmlError> {
    let pci = device.pci_info()?;
    let pci_address = format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
    let (root, folder) = (Sysroot::live(), format!("sys/bus/pci/devices/{pci_address}"));
    // The node is -1 where the firmware does not say, and the list then names every CPU.
    let node = root.number::<u32>(&format!("{folder}/numa_node"));
    Ok(Gpu {
        uuid: device.uuid()?,
        name: device.name()?,
        memory_bytes: device.memory_info().ok().map(|memory| memory.total),
        persistence_mode: device.is_in_persistent_mode().ok(),
        nearby_cpus: node.and_then(|_| root.list(&format!("{folder}/local_cpulist"))).unwrap_or_default(),
        pci_address,
    })
}

/// NVML ignores `CUDA_VISIBLE_DEVICES`. CUDA reads it as numbers or starts of UUIDs, up to the first that is invalid.
fn apply_mask(mut cards: Vec<Gpu>, mask: &str, in_pci_order: bool) -> Result<Vec<Gpu>, String> {
    let alike = cards.windows(2).all(|pair| pair[0].name == pair[1].name);
    let mut shown = Vec::new();
    for entry in mask.split(',').map(str::trim) {
        if entry.starts_with("MIG-") {
            return Err("CUDA_VISIBLE_DEVICES names a MIG instance, and device ids count whole GPUs".into());
        }
        let card = match entry.parse::<usize>() {
            Ok(_) if !alike && !in_pci_order => {
                return Err("CUDA numbers unlike GPUs by speed, so CUDA_VISIBLE_DEVICES is ambiguous; \
                            set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list UUIDs"
                    .into());
            }
            Ok(index) => cards.get(index),
            Err(_) => {
                let mut matches = cards.iter().filter(|card| entry.starts_with("GPU-") && card.uuid.starts_with(entry));
                matches.next().filter(|_| matches.next().is_none())
            }
        };
        let Some(card) = card else { break };
        shown.push(card.uuid.clone());
    }
    cards.retain(|card| shown.contains(&card.uuid));
    if cards.is_empty() { Err(format!("CUDA_VISIBLE_DEVICES={mask:?} hides every GPU")) } else { Ok(cards) }
}

/// Keeps the library open for the length of a campaign.
pub struct Monitor {
    nvml: Box<Nvml>,
    uuids: Vec<String>,
}

impl Monitor {
    pub fn open(gpus: &[Gpu]) -> Option<Self> {
        gpus.first()?;
        Some(Self { nvml: Box::new(Nvml::init().ok()?), uuids: gpus.iter().map(|gpu| gpu.uuid.clone()).collect() })
    }

    pub fn read(&self) -> Vec<GpuReading> {
        let read = |uuid: &String| {
            let figures = self.nvml.device_by_uuid(uuid.as_str()).map(|device| figures(&device));
            GpuReading { uuid: uuid.clone(), ..figures.unwrap_or_default() }
        };
        self.uuids.iter().map(read).collect()
    }
}

fn figures(device: &Device) -> GpuReading {
    let names = |active: ThrottleReasons| {
        THROTTLES.iter().filter(|(reasons, _)| active.intersects(*reasons)).map(|(_, name)| name.to_string()).collect()
    };
    GpuReading {
        uuid: String::new(),
        sm_clock_mhz: device.clock_info(Clock::SM).ok(),
        memory_clock_mhz: device.clock_info(Clock::Memory).ok(),
        temperature_celsius: device.temperature(TemperatureSensor::Gpu).ok(),
        power_milliwatts: device.power_usage().ok(),
        throttle_reasons: device.current_throttle_reasons().ok().map(names),
        foreign_processes: device.running_compute_processes_count().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(models: [&str; 3], mask: &str, in_pci_order: bool) -> Result<String, String> {
        let card = |(uuid, name): (&str, &str)| Gpu { uuid: uuid.into(), name: name.into(), ..Gpu::default() };
        let cards = ["GPU-aa", "GPU-ab", "GPU-c"].into_iter().zip(models).map(card).collect();
        Ok(apply_mask(cards, mask, in_pci_order)?.into_iter().map(|gpu| gpu.uuid).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_mask_is_read_as_cuda_reads_it() {
        let shown = |mask| shown(["H100"; 3], mask, false);
        assert_eq!(shown("2,0").unwrap(), "GPU-aa GPU-c");
        assert_eq!(shown("GPU-c,GPU-ab").unwrap(), "GPU-ab GPU-c");
        assert_eq!(shown("1,-1,2").unwrap(), "GPU-ab");
        for mask in ["", "3", "GPU-a", "NoDevFiles"] {
            assert!(shown(mask).unwrap_err().contains("hides every GPU"), "{mask}");
        }
        assert!(shown("MIG-1").unwrap_err().contains("MIG"));
    }

    #[test]
    fn numbers_for_unlike_cards_need_a_known_order() {
        let models = ["T4", "H100", "H100"];
        assert!(shown(models, "0", false).unwrap_err().contains("PCI_BUS_ID"));
        assert_eq!(shown(models, "0", true).unwrap(), "GPU-aa");
        assert_eq!(shown(models, "GPU-c", false).unwrap(), "GPU-c");
    }
}
