//! Measures one row on the cards, once, and describes it as a schema-1 case with a result for each mode.

use std::time::Duration;

use anyhow::Result;
use quartet_campaign::workload::step::{Case, GpuMode, Measurement, Shape, Spec};
use serde::Serialize;
use serde_json::{Value, json};

use super::engine::Engine;
use super::plan::Layout;
use super::shard::Residency;
use crate::cuda::Card;
use crate::step::model::Model;
use crate::step::real::Real;
use crate::step::receipt::{self, Receipt};
use crate::step::statistics::Statistics;
use crate::turns::Turns;

pub struct Row {
    pub case: Case,
    shape: Shape,
    input_sha256: String,
    /// In each repeat of each mode.
    pub steps: u64,
    pilot: Option<Pilot>,
    pub results: Vec<ModeResult>,
    pub residency: Vec<Residency>,
    committed_epochs: Vec<u32>,
}

#[derive(Serialize)]
pub struct ModeResult {
    pub name: GpuMode,
    pub correctness: Receipt,
    /// Empty in a row with a wrong answer, which is not timed.
    round_elapsed_ns: Vec<u64>,
    pub statistics: Option<Statistics>,
}

/// The untimed work that chose an adaptive row's steps.
#[derive(Debug, Serialize)]
struct Pilot {
    ring_steps: u64,
    steps: u64,
    settling_ns: u64,
    estimator_ns: u64,
}

impl Row {
    pub fn measure<T: Real>(cards: &[Card], spec: &Spec, case: Case, turns: Option<Turns>) -> Result<Self> {
        let model = Model::<T>::synthetic(case.shape.expect("a GPU's spec has no pack"));
        let (np, contract) = (model.shape.np, &spec.measurement);
        let ring_steps = Layout::new::<T>(model.shape)?.slots as u64;
        let replayed = receipt::STEPS.min(2 * ring_steps + 64);
        let mut engine = Engine::new(cards, &model, replayed as usize)?;
        engine.prove_resident()?;

        let mut results = Vec::new();
        for name in spec.gpu_modes() {
            let outputs = engine.replay(name)?;
            let mut correctness = receipt::judge(&model, replayed, |step, _, _| outputs[step * np..][..np].to_vec());
            correctness.passed &= outputs.iter().all(|&y| y.into().is_finite());
            results.push(ModeResult { name, correctness, round_elapsed_ns: Vec::new(), statistics: None });
        }

        let mut run = |mode, steps| engine.run(mode, contract.warmup_steps, steps);
        let (mut steps, mut repeats, mut pilot) = (contract.min_steps, contract.repeats, None);
        let modes = spec.gpu_modes();
        let fixed = contract.min_steps == contract.max_steps;
        if results.iter().any(|result| !result.correctness.passed) {
            repeats = 0;
        } else if let Some(turns) = turns {
            // The replies are the samples. One short repeat afterwards leaves a complete row in the artifact.
            turns.serve(|steps| run(modes[0], steps))?;
            repeats = 1;
        } else if !fixed {
            let found = Pilot::fly(&modes, contract, ring_steps, &mut run)?;
            (steps, pilot) = (found.measured_steps(contract), Some(found));
        }
        for result in results.iter_mut().filter(|_| repeats > 0) {
            if fixed {
                // The settling repeat.
                run(result.name, steps)?;
            }
            let elapsed = (0..repeats).map(|_| run(result.name, steps).map(nanoseconds));
            result.round_elapsed_ns = elapsed.collect::<Result<_>>()?;
            let means = result.round_elapsed_ns.iter().map(|&elapsed| elapsed as f64 / steps as f64);
            result.statistics = Some(Statistics::of(means.collect()));
        }
        Ok(Self {
            case,
            shape: model.shape,
            input_sha256: model.sha256(),
            steps,
            pilot,
            results,
            residency: engine.prove_resident()?,
            committed_epochs: engine.committed_epochs(),
        })
    }

    pub fn failure(&self) -> Option<String> {
        let ModeResult { name, correctness, .. } = self.results.iter().find(|result| !result.correctness.passed)?;
        let Receipt { max_relative_error: error, tolerance, .. } = correctness;
        Some(format!(
            "the {name} output is wrong or incomplete (relative error {error:.1e}, limit {tolerance:.1e}); \
             check the driver and the cards"
        ))
    }

    pub fn describe(&self, spec: &Spec) -> Value {
        let (failure, warmups, Shape { np, nh }) = (self.failure(), spec.measurement.warmup_steps, self.shape);
        let result = |measured: &ModeResult| {
            let mut result = json!(measured);
            match &failure {
                Some(reason) => (result["status"], result["reason"]) = (json!("failed"), json!(reason)),
                None => (result["status"], result["actual_warmup_steps"]) = (json!("measured"), json!(warmups)),
            }
            (result["warmup_steps"], result["measured_steps"]) = (json!(warmups), json!(self.steps));
            result
        };
        let rounds = self.results[0].round_elapsed_ns.len();
        json!({
            "case": { "name": self.case.name(), "np": np, "nh": nh, "dtype": self.case.dtype },
            "dtype": format!("float{}", self.case.dtype),
            "input_sha256": self.input_sha256,
            "sampling": { "repetitions": self.steps, "rounds": rounds, "warmups": warmups },
            "pilot": self.pilot,
            "h_resident": true,
            "devices": self.residency,
            "committed_epochs": self.committed_epochs,
            "results": Vec::from_iter(self.results.iter().map(result)),
        })
    }
}

impl Pilot {
    /// Conditions each integration mode for the length of a repeat. The first mode then runs whole traversals of the
    /// ring, more each time until they last a repeat, and the same number once more for the estimate.
    fn fly(
        modes: &[GpuMode],
        contract: &Measurement,
        ring_steps: u64,
        mut run: impl FnMut(GpuMode, u64) -> Result<Duration>,
    ) -> Result<Self> {
        let target = Duration::from_millis(contract.target_repeat_ms);
        let mut steps = ring_steps.min(contract.max_steps);
        for &mode in modes.iter().filter(|&&mode| mode != GpuMode::EndToEnd || modes.len() == 1) {
            let mut spent = Duration::ZERO;
            while spent < target {
                spent += run(mode, steps)?;
            }
        }
        let mut settling = run(modes[0], steps)?;
        while settling < target && steps < contract.max_steps {
            steps = (2 * steps).min(contract.max_steps.next_multiple_of(ring_steps));
            settling = run(modes[0], steps)?;
        }
        let estimator_ns = nanoseconds(run(modes[0], steps)?);
        Ok(Self { ring_steps, steps, settling_ns: nanoseconds(settling), estimator_ns })
    }

    /// Whole traversals, unless the contract's bounds have none between them.
    fn measured_steps(&self, contract: &Measurement) -> u64 {
        let wanted = self.steps as f64 * 1e6 * contract.target_repeat_ms as f64 / self.estimator_ns as f64;
        let (fewest, most) = (contract.min_steps.div_ceil(self.ring_steps), contract.max_steps / self.ring_steps);
        match fewest <= most {
            true => ((wanted / self.ring_steps as f64).round() as u64).clamp(fewest, most) * self.ring_steps,
            false => (wanted as u64).clamp(contract.min_steps, contract.max_steps),
        }
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The runs that a pilot makes where a step takes `step_ns`, and the steps that it chooses.
    fn fly(contract: Measurement, step_ns: u64) -> (Vec<(GpuMode, u64)>, u64) {
        let mut runs = Vec::new();
        let pilot = Pilot::fly(&GpuMode::ALL, &contract, 1024, |mode, steps| {
            runs.push((mode, steps));
            Ok(Duration::from_nanos(steps * step_ns))
        });
        (runs, pilot.unwrap().measured_steps(&contract))
    }

    #[test]
    fn the_pilot_conditions_settles_and_estimates_in_whole_traversals() {
        let (runs, steps) = fly(Measurement::FORMAL, 100_000);
        let (gpu, cpu) = (GpuMode::GpuResident, GpuMode::CpuResident);
        let settling = [(gpu, 1024), (gpu, 2048), (gpu, 4096)];
        assert_eq!(runs, [&[(gpu, 1024); 3][..], &[(cpu, 1024); 3], &settling, &[(gpu, 4096)]].concat());
        assert_eq!(steps, 2048);
    }

    #[test]
    fn the_steps_stay_within_the_contract() {
        assert_eq!(fly(Measurement::FORMAL, 4000).1, 61 * 1024);
        assert_eq!(fly(Measurement::FORMAL, 100).1, 976 * 1024);
        assert_eq!(fly(Measurement::FORMAL, 1_000_000_000).1, 1024);
        assert_eq!(fly(Measurement { max_steps: 100, ..Measurement::FORMAL }, 4000).1, 100);
    }
}
