//! Finds the cards that this process may use, and opens them.

use std::ffi::{CStr, c_int};

use anyhow::{Context as _, Result, anyhow, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use quartet_campaign::machine::placement::DEVICE_UUIDS;
use serde::Serialize;
use serde_json::{Value, json};

use super::{check, compiler, fetch};
use crate::failure::Failure;

const OLDEST_DRIVER: c_int = 12_000;

/// What a plan of launches needs to know of a card.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Limits {
    /// 90 for compute capability 9.0.
    pub capability: u32,
    pub processors: usize,
    /// The most that one block may have.
    pub shared_bytes: usize,
    /// Whether the driver can promise that all blocks of a launch run at once.
    pub cooperative: bool,
}

#[derive(Clone, Debug, Serialize)]
struct Identity {
    uuid: String,
    name: String,
    pci_address: String,
    #[serde(skip)]
    device: sys::CUdevice,
}

/// The cards that ids count: those that an agent chose, in its order, or else all visible ones in PCI order.
pub struct Cards {
    all: Vec<Identity>,
    /// Whether an agent chose them.
    placed: bool,
    driver_version: c_int,
    compiler_version: (c_int, c_int),
}

impl Cards {
    pub fn find() -> Result<Self> {
        Self::list().context("no GPU can be used, and the CPU never runs in its place")
    }

    fn list() -> Result<Self> {
        // SAFETY: this loads the driver. Each call after it takes plain numbers, and writes one number.
        let (driver_version, count) = unsafe {
            ensure!(sys::is_culib_present(), "libcuda.so.1 cannot be loaded; install the NVIDIA driver");
            let version = fetch("tell its version", |version| sys::cuDriverGetVersion(version))?;
            ensure!(version >= OLDEST_DRIVER, "the NVIDIA driver is older than CUDA 12.0; upgrade it");
            let started = sys::cuInit(0);
            let hidden = "CUDA sees no card; check `nvidia-smi` and CUDA_VISIBLE_DEVICES";
            ensure!(started != CUresult::CUDA_ERROR_NO_DEVICE, hidden);
            check("start", started)?;
            (version, fetch("count its cards", |count| sys::cuDeviceGetCount(count))?)
        };
        let compiler_version = compiler::version()?;
        let (compiler, driver) = (compiler_version.0, driver_version / 1000);
        ensure!(
            compiler <= driver,
            "NVRTC is from CUDA {compiler}, but the driver runs only CUDA {driver}; \
             upgrade the driver, or put an older libnvrtc first in LD_LIBRARY_PATH"
        );
        let mut all = (0..count).map(identify).collect::<Result<Vec<_>>>()?;
        let chosen = std::env::var_os(DEVICE_UUIDS);
        match &chosen {
            Some(chosen) => {
                let seen = Vec::from_iter(all.iter().map(|card| card.uuid.as_str())).join(",");
                ensure!(*chosen == *seen, "the agent chose the GPUs {chosen:?}, but CUDA shows {seen:?}");
            }
            None => all.sort_by(|a, b| a.pci_address.cmp(&b.pci_address)),
        }
        Ok(Self { all, placed: chosen.is_some(), driver_version, compiler_version })
    }

    /// All that an agent chose, and otherwise the first.
    pub fn default_ids(&self) -> Vec<u32> {
        (0..if self.placed { self.all.len() as u32 } else { 1 }).collect()
    }

    pub fn open(&self, id: u32) -> Result<Card, Failure> {
        let last = self.all.len().saturating_sub(1);
        let unknown = || Failure::bad_input(anyhow!("--device-ids: there is no GPU {id}; choose from 0 to {last}"));
        let identity = self.all.get(id as usize).ok_or_else(unknown)?;
        Ok(Card::open(id, identity.clone()).with_context(|| format!("GPU {id} ({})", identity.uuid))?)
    }

    /// Adds to an artifact's `environment` what CUDA itself reports, for the controller to hold against the plan.
    pub fn describe(&self, used: &[Card], environment: &mut Value) {
        let (driver, (major, minor)) = (self.driver_version, self.compiler_version);
        let shown = Vec::from_iter(self.all.iter().map(|card| card.uuid.as_str()));
        environment["visible_device_uuids"] = json!(shown);
        environment["cuda"] = json!({
            "driver_version": format!("{}.{}", driver / 1000, driver % 1000 / 10),
            "nvrtc_version": format!("{major}.{minor}"),
            "devices": used,
        });
    }
}

fn attribute(device: sys::CUdevice, attribute: Attribute) -> Result<usize> {
    // SAFETY: the driver checks the device, and writes one number.
    Ok(unsafe { fetch("describe a card", |value| sys::cuDeviceGetAttribute(value, attribute, device)) }? as usize)
}

fn identify(ordinal: c_int) -> Result<Identity> {
    let mut name = [0u8; 256];
    // SAFETY: each call writes its one value; the name's last byte stays zero.
    let (device, uuid) = unsafe {
        let device = fetch("find a card", |device| sys::cuDeviceGet(device, ordinal))?;
        check("name a card", sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, device))?;
        (device, fetch("identify a card", |uuid| sys::cuDeviceGetUuid_v2(uuid, device))?)
    };
    let digits = hex::encode(bytemuck::bytes_of(&uuid.bytes));
    let [domain, bus, slot] = [
        Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
        Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
        Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
    ]
    .map(|part| attribute(device, part));
    Ok(Identity {
        uuid: format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-")),
        name: CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned(),
        pci_address: format!("{:04x}:{:02x}:{:02x}.0", domain?, bus?, slot?),
        device,
    })
}

/// A card's primary context, which lasts as long as the process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Context(pub sys::CUcontext);

// SAFETY: the driver lets any thread use a context.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Makes it the one that this thread's next calls act on.
    pub fn enter(self) -> Result<()> {
        // SAFETY: the context is never released.
        check("switch to a card", unsafe { sys::cuCtxSetCurrent(self.0) })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Card {
    pub id: u32,
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    pub limits: Limits,
    #[serde(skip)]
    pub(super) context: Context,
}

impl Card {
    fn open(id: u32, identity: Identity) -> Result<Self> {
        let get = |name| attribute(identity.device, name);
        let major = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let limits = Limits {
            capability: (10 * major + get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32,
            processors: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                .max(get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?),
            cooperative: get(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
        };
        // SAFETY: the driver checks the device, and writes one handle.
        let context = unsafe { fetch("open it", |context| sys::cuDevicePrimaryCtxRetain(context, identity.device)) }?;
        Ok(Self { id, identity, limits, context: Context(context) })
    }

    pub fn uuid(&self) -> &str {
        &self.identity.uuid
    }

    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// Lets this card's kernels reach the memory of `other`. Nothing is ever staged through the host instead.
    pub fn link_to(&self, other: &Card) -> Result<()> {
        let (from, to) = (self.identity.device, other.identity.device);
        // SAFETY: the driver checks the devices, and writes one number.
        let possible = unsafe { fetch("ask for a peer link", |can| sys::cuDeviceCanAccessPeer(can, from, to)) }?;
        ensure!(
            possible != 0,
            "there is no peer link from GPU {} ({}) to GPU {} ({}); choose cards that `nvidia-smi topo -p2p r` joins",
            self.id,
            self.uuid(),
            other.id,
            other.uuid()
        );
        self.context.enter()?;
        // SAFETY: both contexts are alive.
        match unsafe { sys::cuCtxEnablePeerAccess(other.context.0, 0) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            status => check(&format!("link GPU {} to GPU {}", self.id, other.id), status),
        }
    }
}
