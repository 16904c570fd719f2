//! The step benchmark: what a plan or a command line may ask for, and the complete spec that it resolves to.

mod gpu;
mod tasks;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::gpu::GpuMode;
pub use self::tasks::{Task, plan_tasks};
use super::SpecError;
use crate::spelling::spelled_as_in_json;

const FORMAL_PORTS: [usize; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
const FORMAL_TAPS: [usize; 3] = [512, 1024, 2048];

/// The most coefficients (np × np × nh) in one model: 4 GiB in double precision.
pub const MAX_COEFFICIENTS: usize = 1 << 29;

/// A plan's `step` object, and the flags that `solvers step` and `controller qualify` share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "StepRequest")]
#[group(id = "step")]
#[command(about = None, long_about = None)]
pub struct Request {
    /// Where the step runs [default: cpu]
    #[arg(long, value_enum)]
    pub device: Option<Device>,
    /// What computes the step; never substituted [default: openblas, or cuda on a GPU]
    #[arg(long, value_enum)]
    pub provider: Option<Provider>,
    /// Time only this one of a GPU's three modes
    #[arg(long, value_enum)]
    pub gpu_mode: Option<GpuMode>,
    /// Ports [default: 1, 2, 4, 8, 16, 32, 64 and 128]
    #[arg(long)]
    pub np: Option<usize>,
    /// Taps [default: 512, 1024 and 2048]
    #[arg(long)]
    pub nh: Option<usize>,
    /// Bits of precision, 32 or 64 [default: both]
    #[arg(long, value_name = "BITS")]
    pub dtype: Option<u32>,
    /// Your own model: a NumPy .npz with `h` (nh, np, np) and optionally `ir` (steps, np)
    #[arg(long, value_name = "FILE")]
    pub pack: Option<String>,
    /// Which rows run [default: custom with np, nh, dtype or pack, otherwise formal, or local-regression on a GPU]
    #[arg(long, value_enum)]
    pub matrix_profile: Option<MatrixProfile>,
    /// What the result may be used for [default: diagnostic with an override, the native provider or a GPU, otherwise formal]
    #[arg(long, value_enum)]
    pub evidence_class: Option<EvidenceClass>,
    /// Override the fewest measured steps in a repeat [default: 64]
    #[arg(long, value_name = "N")]
    pub min_steps: Option<u64>,
    /// Override the most measured steps in a repeat [default: 1000000]
    #[arg(long, value_name = "N")]
    pub max_steps: Option<u64>,
    /// Override the length of a repeat that the pilot aims for [default: 250]
    #[arg(long, value_name = "MS")]
    pub target_repeat_ms: Option<u64>,
    /// Override the repeats of each row [default: 7]
    #[arg(long, value_name = "N")]
    pub repeats: Option<u64>,
    /// Override the untimed steps before each repeat [default: 64]
    #[arg(long, value_name = "N")]
    pub warmup_steps: Option<u64>,
    /// Also time steps one by one, and fail if the 99th percentile is later than this
    #[arg(long, value_name = "NS")]
    pub step_deadline_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "StepDevice")]
pub enum Device {
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    /// One GEMV a step over the whole history
    Openblas,
    /// The newest taps directly and the rest in the frequency domain
    Native,
    /// On a GPU: the newest taps directly, and the rest for eight steps in one pass
    Cuda,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum MatrixProfile {
    /// All 48 rows
    Formal,
    /// The rows that np, nh, dtype or pack select
    Custom,
    /// Eight rows on a GPU, with a small fixed budget
    #[serde(rename = "local-regression")]
    LocalRegression,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum EvidenceClass {
    /// OpenBLAS on the kernels that it picks itself, or a GPU, under the fixed timing contract
    Formal,
    /// Any provider and any timing
    Diagnostic,
}

/// How a row is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Measurement {
    pub min_steps: u64,
    pub max_steps: u64,
    pub target_repeat_ms: u64,
    pub repeats: u64,
    pub warmup_steps: u64,
}

impl Measurement {
    pub const FORMAL: Self =
        Self { min_steps: 64, max_steps: 1_000_000, target_repeat_ms: 250, repeats: 7, warmup_steps: 64 };
}

/// A valid request with its defaults filled in. An `np`, `nh` or `dtype` of `None` is the formal matrix's whole axis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub device: Device,
    pub provider: Provider,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_mode: Option<GpuMode>,
    pub np: Option<usize>,
    pub nh: Option<usize>,
    pub dtype: Option<u32>,
    pub pack: Option<String>,
    pub matrix_profile: MatrixProfile,
    pub evidence_class: EvidenceClass,
    pub measurement: Measurement,
    pub step_deadline_ns: Option<u64>,
}

/// The size of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Shape {
    pub np: usize,
    pub nh: usize,
}

impl Shape {
    /// Refuses an empty model, and one past [`MAX_COEFFICIENTS`].
    pub fn checked(np: usize, nh: usize) -> Result<Self, String> {
        match np.checked_mul(np).and_then(|square| square.checked_mul(nh)) {
            Some(0) => Err("a model needs at least one port and one tap".to_owned()),
            Some(..=MAX_COEFFICIENTS) => Ok(Self { np, nh }),
            _ => Err(format!(
                "np {np} and nh {nh} pass the limit of {MAX_COEFFICIENTS} coefficients (np × np × nh); lower either"
            )),
        }
    }
}

/// One row of the matrix. A pack brings its own shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    pub shape: Option<Shape>,
    pub dtype: u32,
}

impl Case {
    pub fn name(&self) -> String {
        match self.shape {
            Some(Shape { np, nh }) => format!("np{np}-nh{nh}-fp{}", self.dtype),
            None => format!("pack-fp{}", self.dtype),
        }
    }
}

spelled_as_in_json!(Device, Provider, MatrixProfile, EvidenceClass);

fn refuse<T>(field: &'static str, message: impl Into<String>) -> Result<T, SpecError> {
    Err(SpecError::new(field, message))
}

impl Request {
    pub fn resolve(&self) -> Result<Spec, SpecError> {
        let device = self.device.unwrap_or(Device::Cpu);
        self.check_device(device)?;
        if self.step_deadline_ns == Some(0) {
            return refuse("step_deadline_ns", "must be at least 1");
        }
        let provider = self.provider.unwrap_or(if device == Device::Gpu { Provider::Cuda } else { Provider::Openblas });
        let matrix_profile = self.matrix_profile()?;
        let spec = Spec {
            device,
            provider,
            gpu_mode: self.gpu_mode,
            np: self.np,
            nh: self.nh,
            dtype: self.dtype,
            pack: self.pack.clone(),
            matrix_profile,
            evidence_class: self.evidence_class(provider)?,
            measurement: match matrix_profile {
                MatrixProfile::LocalRegression => self.local_budget()?,
                _ => self.measurement()?,
            },
            step_deadline_ns: self.step_deadline_ns,
        };
        for Shape { np, nh } in spec.cases().iter().filter_map(|case| case.shape) {
            let field = if self.np.is_none() || nh == 0 { "nh" } else { "np" };
            Shape::checked(np, nh).or_else(|message| refuse(field, message))?;
        }
        Ok(spec)
    }

    fn matrix_profile(&self) -> Result<MatrixProfile, SpecError> {
        if let Some(bits) = self.dtype.filter(|bits| ![32, 64].contains(bits)) {
            return refuse("dtype", format!("is {bits}; use 32 or 64"));
        }
        let shaped = self.np.is_some() || self.nh.is_some();
        if shaped && self.pack.is_some() {
            return refuse("pack", "brings its own shape; leave out np and nh");
        }
        match (self.matrix_profile, shaped || self.dtype.is_some() || self.pack.is_some()) {
            (Some(whole @ (MatrixProfile::Formal | MatrixProfile::LocalRegression)), true) => refuse(
                "matrix_profile",
                format!("`{whole}` has fixed rows; leave it out, or leave out np, nh, dtype and pack"),
            ),
            (Some(MatrixProfile::Custom), false) => refuse("matrix_profile", "`custom` needs np, nh, dtype or pack"),
            (_, true) => Ok(MatrixProfile::Custom),
            (_, false) if self.wants_local_regression() => Ok(MatrixProfile::LocalRegression),
            (_, false) => Ok(MatrixProfile::Formal),
        }
    }

    /// Each override with its name and its legal range.
    fn overrides(&self) -> [(&'static str, Option<u64>, std::ops::RangeInclusive<u64>); 5] {
        [
            ("min_steps", self.min_steps, 1..=100_000_000),
            ("max_steps", self.max_steps, 1..=100_000_000),
            ("target_repeat_ms", self.target_repeat_ms, 1..=600_000),
            ("repeats", self.repeats, 1..=10_000),
            ("warmup_steps", self.warmup_steps, 0..=100_000_000),
        ]
    }

    fn evidence_class(&self, provider: Provider) -> Result<EvidenceClass, SpecError> {
        let overridden = self.overrides().into_iter().find_map(|(field, value, _)| value.map(|_| field));
        let informal = match overridden {
            Some(field) => Some((field, "formal evidence takes no measurement override")),
            None => (provider == Provider::Native).then_some(("provider", "formal evidence takes only `openblas`")),
        };
        match (self.evidence_class, informal) {
            (Some(EvidenceClass::Formal), Some((field, why))) => {
                refuse(field, format!("{why}; leave this out, or make the evidence class `diagnostic`"))
            }
            (Some(class), _) => Ok(class),
            (None, Some(_)) => Ok(EvidenceClass::Diagnostic),
            (None, None) if provider == Provider::Cuda => Ok(EvidenceClass::Diagnostic),
            (None, None) => Ok(EvidenceClass::Formal),
        }
    }

    fn measurement(&self) -> Result<Measurement, SpecError> {
        for (field, value, range) in self.overrides() {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                return refuse(field, format!("is {value}; use {} to {}", range.start(), range.end()));
            }
        }
        let formal = Measurement::FORMAL;
        let max_steps = self.max_steps.unwrap_or(formal.max_steps.max(self.min_steps.unwrap_or(0)));
        let min_steps = self.min_steps.unwrap_or(formal.min_steps.min(max_steps));
        if min_steps > max_steps {
            return refuse("min_steps", format!("is {min_steps}, above the most steps, {max_steps}; lower it"));
        }
        Ok(Measurement {
            min_steps,
            max_steps,
            target_repeat_ms: self.target_repeat_ms.unwrap_or(formal.target_repeat_ms),
            repeats: self.repeats.unwrap_or(formal.repeats),
            warmup_steps: self.warmup_steps.unwrap_or(formal.warmup_steps),
        })
    }
}

impl Spec {
    /// The rows, in the order that they run.
    pub fn cases(&self) -> Vec<Case> {
        fn axis<T: Copy>(chosen: Option<T>, formal: &[T]) -> Vec<T> {
            chosen.map_or_else(|| formal.to_vec(), |one| vec![one])
        }
        let taps = axis(self.nh, &FORMAL_TAPS);
        let shapes = match self.pack {
            Some(_) => vec![None],
            None if self.matrix_profile == MatrixProfile::LocalRegression => gpu::LOCAL_SHAPES.map(Some).into(),
            None => (axis(self.np, &FORMAL_PORTS).into_iter())
                .flat_map(|np| taps.iter().map(move |&nh| Some(Shape { np, nh })))
                .collect(),
        };
        let precisions = axis(self.dtype, &[32, 64]);
        shapes.into_iter().flat_map(|shape| precisions.iter().map(move |&dtype| Case { shape, dtype })).collect()
    }

    /// Each row's case and candidate, as the artifact names them.
    pub fn rows(&self) -> Vec<(String, String)> {
        let candidates = &match self.device {
            Device::Cpu => vec![self.provider.to_string()],
            Device::Gpu => self.gpu_modes().iter().map(GpuMode::to_string).collect(),
        };
        self.cases()
            .into_iter()
            .flat_map(|case| candidates.iter().map(move |name| (case.name(), name.clone())))
            .collect()
    }

    /// This spec narrowed to one of its [`rows`](Self::rows).
    pub fn only(&self, case: &str, candidate: &str) -> Spec {
        let Some(case) = self.cases().into_iter().find(|known| known.name() == case) else { return self.clone() };
        Spec {
            np: case.shape.map(|shape| shape.np),
            nh: case.shape.map(|shape| shape.nh),
            dtype: Some(case.dtype),
            matrix_profile: MatrixProfile::Custom,
            gpu_mode: self.gpu_modes().into_iter().find(|mode| mode.to_string() == candidate),
            ..self.clone()
        }
    }

    /// The arguments after `solvers` that resolve to this spec again.
    pub fn arguments(&self) -> Vec<String> {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let fixed =
            self.evidence_class == EvidenceClass::Formal || self.matrix_profile == MatrixProfile::LocalRegression;
        let overridden = |value: u64| text((!fixed).then_some(value));
        let flags = [
            ("--device", Some(self.device.to_string())),
            ("--provider", Some(self.provider.to_string())),
            ("--gpu-mode", text(self.gpu_mode)),
            ("--np", text(self.np)),
            ("--nh", text(self.nh)),
            ("--dtype", text(self.dtype)),
            ("--pack", self.pack.clone()),
            ("--matrix-profile", Some(self.matrix_profile.to_string())),
            ("--evidence-class", Some(self.evidence_class.to_string())),
            ("--min-steps", overridden(self.measurement.min_steps)),
            ("--max-steps", overridden(self.measurement.max_steps)),
            ("--target-repeat-ms", overridden(self.measurement.target_repeat_ms)),
            ("--repeats", overridden(self.measurement.repeats)),
            ("--warmup-steps", overridden(self.measurement.warmup_steps)),
            ("--step-deadline-ns", text(self.step_deadline_ns)),
        ];
        let given = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        std::iter::once("step".to_owned()).chain(given.flatten()).collect()
    }

    /// The artifact's `spec`. A pack lies elsewhere on every host, so only each case's input hash identifies it.
    pub fn reported(&self) -> Value {
        let mut reported = json!(self);
        reported["workload"] = json!("step");
        reported["pack"] = json!(self.pack.is_some());
        reported
    }
}

#[cfg(test)]
mod tests;
