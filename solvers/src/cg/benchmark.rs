//! Runs a spec: each case is set up, gated, sampled and gated again.

use std::path::Path;

use anyhow::anyhow;
use quartet_campaign::workload::cg::{Case, Comparison, ExecutionMode, Fixture, Sampling, Spec, Storage};
use serde_json::{Value, json};

use super::artifact::{Artifact, CaseRecord, Files, SCHEMA_VERSION, Schedule, Standing};
use super::candidates::Problem;
use super::entrant::Entrant;
use super::machine::Machine;
use super::policy::{Policy, Status};
use super::system::{Matrix, System, norm};
use super::williams;
use crate::cuda::Cards;
use crate::environment::Environment;
use crate::failure::Failure;
use crate::memory;
use crate::turns::Turns;

pub struct Benchmark {
    pub spec: Spec,
    pub environment: Value,
    machine: Machine,
}

impl Benchmark {
    pub fn new(spec: Spec) -> Result<Self, Failure> {
        let generated = spec.cases.iter().filter(|_| spec.matrix.is_none());
        memory::require(
            generated.map(|case| (&case.name, Fixture::named(&case.name).map_or(0, Fixture::bytes_to_solve))),
        )?;
        let process = Environment::capture(spec.threads)?;
        let mut machine = Machine::claim(&spec, &process.affinity)?;
        let mut environment = json!(process);
        environment["instruction_set"] = json!(machine.instruction_set);
        environment["pinned_cpus"] = json!(machine.pinned_cpus);
        if let Some(id) = spec.cuda_device {
            let cards = Cards::find()?;
            machine.card = Some(cards.open(id)?);
            cards.describe(machine.card.as_slice(), &mut environment);
        }
        Ok(Self { spec, environment, machine })
    }

    pub fn load(&self, case: &Case) -> Result<System, Failure> {
        let Spec { matrix, rhs, seed, solver, .. } = &self.spec;
        let system = match matrix {
            Some(matrix) => System::read(matrix.as_ref(), rhs.as_deref().map(Path::new)),
            None => Fixture::named(&case.name).map(|named| System::generate(named, *seed)).map_err(anyhow::Error::msg),
        };
        let system = system.map_err(Failure::BadInput)?;
        let rhs_norm = norm(&system.rhs);
        if rhs_norm <= Policy::new(solver, system.rhs.len()).threshold(rhs_norm) {
            return Err(Failure::BadInput(anyhow!(
                "{}: ‖b‖ is {rhs_norm:.3e}, so x = 0 is already within tolerance and there is no solve to time; \
                 lower atol or rtol, or give another right-hand side",
                case.name
            )));
        }
        Ok(system)
    }

    pub fn problem<'a>(&'a self, system: &'a System) -> Problem<'a> {
        let Spec { solver, scope, .. } = &self.spec;
        Problem {
            system,
            machine: &self.machine,
            policy: Policy::new(solver, system.rhs.len()),
            preconditioner: solver.preconditioner,
            fused: solver.fused,
            scope: *scope,
            device_scalars: solver.execution_mode == Some(ExecutionMode::Device),
        }
    }

    /// Prepares and gates every candidate. A file that proves indefinite is bad input, not a wrong answer.
    pub fn admit<'a>(&'a self, system: &'a System) -> Result<Vec<Entrant<'a>>, Failure> {
        let admit = |name: &String| {
            let entrant = Entrant::admit(name, self.problem(system));
            match (&self.spec.matrix, entrant.record.check.map(|check| check.outcome.solver_status)) {
                (Some(path), Some(Status::NonPositiveCurvature)) => Err(Failure::BadInput(anyhow!(
                    "{path:?}: the matrix is not positive definite: {name} met negative curvature"
                ))),
                _ => Ok(entrant),
            }
        };
        self.spec.implementations.iter().map(admit).collect()
    }

    /// Samples the candidates in the rounds of a Williams design, or the only one as `turns` asks.
    pub fn measure(&self, case: &Case, system: &System, turns: Option<Turns>) -> Result<CaseRecord, Failure> {
        let mut entrants = self.admit(system)?;
        let mut sampling = self.spec.sampling;
        let mut running = Vec::from_iter(entrants.iter_mut().filter(|entrant| entrant.is_running()));
        // An entrant that fails from here on keeps the reason in its record.
        running.iter_mut().for_each(|entrant| drop(entrant.time(sampling.warmups.into())));
        let (schedule, cycle) = match turns {
            Some(_) => (Schedule::Turns, Vec::new()),
            None => (Schedule::Williams, williams::cycle(running.len())),
        };
        sampling.rounds = sampling.rounds.checked_next_multiple_of(cycle.len() as u32).unwrap_or(0);
        let orders = cycle.iter().cycle().take(sampling.rounds as usize);
        sample(&mut running, orders.clone().flatten(), sampling);
        let round_orders =
            orders.map(|order| order.iter().map(|&index| running[index].record.name.clone()).collect()).collect();
        if let (Some(turns), [entrant]) = (turns, &mut running[..]) {
            turns.serve(|calls| entrant.time(calls))?;
        }
        entrants.iter_mut().for_each(Entrant::gate);
        Ok(CaseRecord {
            case: described(case, system),
            dtype: "float64".into(),
            input_sha256: system.sha256(),
            sampling,
            schedule,
            cycle_rows: cycle.len(),
            round_orders,
            results: entrants.into_iter().map(|entrant| entrant.record).collect(),
        })
    }

    pub fn into_artifact(self, cases: Vec<CaseRecord>) -> Artifact {
        let absolute = |path: &Option<String>| Some(std::path::absolute(path.as_ref()?).ok()?.to_str()?.to_owned());
        let metric = match self.spec.comparison {
            Comparison::Implementations => "time_to_solution",
            Comparison::SparseSolvers => "sparse_solver_comparison",
        };
        Artifact {
            schema_version: SCHEMA_VERSION,
            metric: metric.into(),
            spec: self.spec.reported(),
            files: Files { matrix: absolute(&self.spec.matrix), rhs: absolute(&self.spec.rhs) },
            environment: self.environment,
            cases,
        }
    }
}

fn sample<'a>(entrants: &mut [&mut Entrant], order: impl Iterator<Item = &'a usize>, sampling: Sampling) {
    for &index in order {
        if let Ok(elapsed) = entrants[index].time(sampling.repetitions.into()) {
            entrants[index].record.round_elapsed_ns.push(elapsed.as_nanos() as u64);
        }
    }
}

/// A file's case learns its size and storage only when it is read.
pub fn described(case: &Case, system: &System) -> Case {
    let storage = matches!(system.matrix, Matrix::Sparse(_)).then_some(Storage::Csr);
    Case { size: Some(system.rhs.len() as u64), storage, ..case.clone() }
}

/// A run fails on any wrong answer, and when it has measured nothing.
pub fn judge(artifact: &Artifact) -> Result<(), Failure> {
    let rows = || artifact.cases.iter().flat_map(|case| case.results.iter().map(move |result| (case, result)));
    let measured = rows().any(|(_, result)| result.status == Standing::Measured);
    match rows().find(|(_, result)| result.status == Standing::Invalid).or(rows().find(|_| !measured)) {
        Some((case, result)) => {
            let reason = result.reason.as_deref().unwrap_or_default();
            Err(anyhow!("{}, {}: {reason}", case.case.name, result.name).into())
        }
        None => Ok(()),
    }
}
