//! What is particular to the GPU step.

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Device, EvidenceClass, MatrixProfile, Measurement, Provider, Request, Shape, Spec, refuse};
use crate::spelling::spelled_as_in_json;
use crate::workload::SpecError;

pub(super) const LOCAL_SHAPES: [Shape; 4] =
    [Shape { np: 8, nh: 512 }, Shape { np: 32, nh: 1024 }, Shape { np: 64, nh: 2048 }, Shape { np: 128, nh: 1024 }];

pub(super) const LOCAL_BUDGET: Measurement =
    Measurement { min_steps: 2048, max_steps: 2048, repeats: 5, ..Measurement::FORMAL };

/// Where the caller keeps inputs and outputs. H is on the cards in all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum GpuMode {
    /// On the root card, with the steps queued one behind another
    GpuResident,
    /// On the host, with a copy in, a launch, a copy out and a wait in each step
    EndToEnd,
    /// On the host, exchanged with a kernel that stays on the card
    CpuResident,
}

spelled_as_in_json!(GpuMode);

impl GpuMode {
    pub const ALL: [Self; 3] = [Self::GpuResident, Self::EndToEnd, Self::CpuResident];
}

impl Request {
    /// Refuses whatever belongs to the other device.
    pub(super) fn check_device(&self, device: Device) -> Result<(), SpecError> {
        let gpu_only = [
            ("provider", self.provider == Some(Provider::Cuda)),
            ("gpu_mode", self.gpu_mode.is_some()),
            ("matrix_profile", self.matrix_profile == Some(MatrixProfile::LocalRegression)),
        ];
        let cpu_only = [
            ("provider", self.provider.is_some_and(|provider| provider != Provider::Cuda)),
            ("pack", self.pack.is_some()),
            ("step_deadline_ns", self.step_deadline_ns.is_some()),
        ];
        let (foreign, owner) = if device == Device::Gpu { (cpu_only, Device::Cpu) } else { (gpu_only, Device::Gpu) };
        match foreign.into_iter().find(|&(_, given)| given) {
            Some((field, _)) => {
                refuse(field, format!("this needs the device `{owner}`; ask for that, or leave this out"))
            }
            None => Ok(()),
        }
    }

    /// A GPU runs the formal matrix only when that, or formal evidence, is asked for.
    pub(super) fn wants_local_regression(&self) -> bool {
        let by_default = self.device == Some(Device::Gpu) && self.evidence_class != Some(EvidenceClass::Formal);
        self.matrix_profile.map_or(by_default, |profile| profile == MatrixProfile::LocalRegression)
    }

    pub(super) fn local_budget(&self) -> Result<Measurement, SpecError> {
        if self.evidence_class == Some(EvidenceClass::Formal) {
            return refuse("evidence_class", "the local regression is never formal; make it `diagnostic`");
        }
        match self.overrides().into_iter().find(|(_, value, _)| value.is_some()) {
            Some((field, ..)) => refuse(
                field,
                "the local regression has a fixed budget; leave this out, or choose rows with np, nh, dtype or the \
                 matrix profile `formal`",
            ),
            None => Ok(LOCAL_BUDGET),
        }
    }
}

impl Spec {
    /// Each is a candidate of every row. The CPU has none.
    pub fn gpu_modes(&self) -> Vec<GpuMode> {
        let wanted = |mode: &GpuMode| self.device == Device::Gpu && self.gpu_mode.is_none_or(|only| only == *mode);
        GpuMode::ALL.into_iter().filter(wanted).collect()
    }
}
