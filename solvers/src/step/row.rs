//! Measures one row of the matrix, once, and describes it as a schema-1 case.

use anyhow::{Result, ensure};
use quartet_campaign::workload::step::{Case, Shape, Spec};
use serde::Serialize;
use serde_json::{Value, json};

use super::model::Model;
use super::provider::Provider;
use super::real::Real;
use super::receipt::{self, Receipt};
use super::seat::{Boundary, Ownership};
use super::statistics::{Statistics, Tail};
use super::stepper::{Repeat, Stepper};
use super::team;
use crate::turns::Turns;

/// The tail check times as many steps as a repeat has, within these bounds.
const TAIL_STEPS: (u64, u64) = (1 << 10, 1 << 18);

/// What every row shares.
pub struct Bench<'a> {
    pub spec: &'a Spec,
    pub provider: Provider,
    pub boundary: &'a Boundary,
    pub pack: Option<&'a Model<f64>>,
}

pub struct Row {
    pub name: String,
    shape: Shape,
    dtype: u32,
    input_sha256: String,
    ir_steps: Option<u64>,
    pub tasks: Vec<Ownership>,
    pub correctness: Receipt,
    /// A wrong answer is not timed.
    pub timing: Option<Timing>,
}

#[derive(Serialize)]
pub struct Timing {
    pub measured_steps: u64,
    /// Before each repeat.
    actual_warmup_steps: u64,
    round_elapsed_ns: Vec<u64>,
    pub statistics: Statistics,
    pub tail: Option<Tail>,
}

impl Bench<'_> {
    pub fn measure(&self, case: Case, turns: Option<Turns>) -> Result<Row> {
        self.provider.single_threaded(|| match case.dtype {
            32 => self.measure_as::<f32>(case, turns),
            _ => self.measure_as::<f64>(case, turns),
        })
    }

    fn measure_as<T: Real>(&self, case: Case, turns: Option<Turns>) -> Result<Row> {
        let model = match (case.shape, self.pack) {
            (Some(shape), _) => Model::<T>::synthetic(shape),
            (None, pack) => pack.expect("only a pack's rows have no shape").rounded(),
        };
        let (np, build) = (model.shape.np, |rows| self.provider.engine(&model, rows));
        let ((correctness, timing), tasks) = team::run(np, &self.boundary.seats(np), &build, |team| {
            let mut stepper = Stepper::new(team, &model);
            let correctness = receipt::check(&mut stepper);
            let timing = match turns {
                _ if !correctness.passed => None,
                Some(turns) => Some(self.take_turns(&mut stepper, turns)?),
                None => {
                    let steps = stepper.pilot(&self.spec.measurement);
                    Some(self.time(&mut stepper, steps, self.spec.measurement.repeats)?)
                }
            };
            Ok((correctness, timing))
        })?;
        let (input_sha256, ir_steps) = (model.sha256(), model.horizon());
        Ok(Row {
            name: case.name(),
            shape: model.shape,
            dtype: case.dtype,
            input_sha256,
            ir_steps,
            tasks,
            correctness,
            timing,
        })
    }

    fn time<T: Real>(&self, stepper: &mut Stepper<T>, steps: u64, repeats: u64) -> Result<Timing> {
        let warmup_steps = self.spec.measurement.warmup_steps;
        let repeats = Vec::from_iter((0..repeats).map(|_| stepper.repeat(warmup_steps, steps)));
        let round_elapsed_ns = Vec::from_iter(repeats.iter().map(|repeat| repeat.elapsed.as_nanos() as u64));
        let warmed = |repeat: &Repeat| repeat.warmup_steps == warmup_steps;
        ensure!(
            repeats.iter().all(warmed),
            "a repeat did not get its {warmup_steps} warm-up steps; report this as a bug"
        );
        let tail = self.spec.step_deadline_ns.map(|deadline_ns| {
            stepper.warm_up(warmup_steps);
            Tail::of(&stepper.time_each(steps.clamp(TAIL_STEPS.0, TAIL_STEPS.1)), stepper.team.cycle(), deadline_ns)
        });
        Ok(Timing {
            measured_steps: steps,
            actual_warmup_steps: repeats[0].warmup_steps,
            statistics: Statistics::of(round_elapsed_ns.iter().map(|&elapsed| elapsed as f64 / steps as f64).collect()),
            round_elapsed_ns,
            tail,
        })
    }

    /// The replies are the samples. One short repeat afterwards leaves a complete row in the artifact.
    fn take_turns<T: Real>(&self, stepper: &mut Stepper<T>, turns: Turns) -> Result<Timing> {
        let contract = &self.spec.measurement;
        stepper.team.rest();
        turns.serve(|steps| {
            let repeat = stepper.repeat(contract.warmup_steps, steps);
            stepper.team.rest();
            Ok(repeat.elapsed)
        })?;
        self.time(stepper, contract.min_steps, 1)
    }
}

impl Row {
    /// The check that failed, and what to do about it.
    pub fn failure(&self) -> Option<String> {
        let Receipt { max_relative_error: error, tolerance, .. } = self.correctness;
        let Some(timing) = &self.timing else {
            return Some(format!(
                "the output is wrong (relative error {error:.1e}, limit {tolerance:.1e}); \
                 check the provider's installation and this host's hardware"
            ));
        };
        let Tail { p99_ns, worst_ns, deadline_ns, .. } = timing.tail.as_ref().filter(|tail| !tail.passed)?;
        Some(format!(
            "p99 is {p99_ns:.0} ns (the worst step {worst_ns:.0} ns), past the deadline of {deadline_ns} ns; \
             quieten the host, or raise --step-deadline-ns"
        ))
    }

    pub fn case(&self, spec: &Spec) -> Value {
        let failure = self.failure();
        let mut result = self.timing.as_ref().map_or_else(|| json!({}), |timing| json!(timing));
        result["name"] = json!(spec.provider);
        result["status"] = json!(if failure.is_some() { "failed" } else { "measured" });
        if let Some(reason) = failure {
            result["reason"] = json!(reason);
        }
        result["warmup_steps"] = json!(spec.measurement.warmup_steps);
        result["correctness"] = json!(self.correctness);
        result["threads"] = json!(self.tasks.len());
        result["tasks"] = json!(self.tasks);
        let Shape { np, nh } = self.shape;
        json!({
            "case": { "name": self.name, "np": np, "nh": nh, "dtype": self.dtype, "ir_steps": self.ir_steps },
            "dtype": format!("float{}", self.dtype),
            "input_sha256": self.input_sha256,
            "sampling": {
                "repetitions": self.timing.as_ref().map_or(1, |timing| timing.measured_steps),
                "rounds": self.timing.as_ref().map_or(0, |timing| timing.round_elapsed_ns.len()),
                "warmups": spec.measurement.warmup_steps,
            },
            "results": [result],
        })
    }
}
