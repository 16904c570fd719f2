//! One benchmark of a frozen plan: what each side launches, and what must come back.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::machine::placement;
use crate::plan::{self, Either, Environment, Metric, Plan, PlanError, Sampling};
use crate::samples::{Format, RowId};
use crate::statistics::Schedule;
use crate::study::Side;
use crate::workload::{SpecError, THREAD_VARIABLES};

const SOLVERS: &str = "{stage}/solvers";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Configuration {
    pub name: String,
    pub format: Format,
    /// Both are present for the `wall` format only.
    pub metric: Option<Metric>,
    pub sampling: Option<Sampling>,
    /// The built-in workload's settings, as a record; `parts` says what runs.
    pub spec: Option<Value>,
    pub step: Option<Value>,
    /// The interpreter, where `spec` is run by `cgbench` and not by `solvers`.
    pub python: Option<String>,
    pub preset: Option<String>,
    pub preflight: bool,
    pub prepare: Option<Vec<String>>,
    /// One, except that `paired` gives each row of a built-in workload its own processes.
    pub parts: Vec<Part>,
    pub env: BTreeMap<Side, Environment>,
    pub inherit_env: Vec<String>,
    pub inherit_all_env: bool,
    pub cwd: Option<String>,
    pub threads: Option<u32>,
    pub placement: placement::Request,
    pub memory_limit_bytes: Option<u64>,
    pub host_inputs: Vec<String>,
    /// Single files that the workload reads. The one at index N is sent in the folder `{fileN}`.
    pub files: Vec<String>,
    /// The index in `payloads` of each of `files`.
    pub payloads: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub argv: BTreeMap<Side, Vec<String>>,
    /// Known for built-in workloads. A command's rows are fixed by its preflight.
    pub expected: Option<Expected>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    pub spec: Value,
    pub rows: Vec<RowId>,
}

impl Configuration {
    pub(super) fn freeze(plan: &Plan, source: &plan::Configuration, folder: &Path) -> Result<Self, PlanError> {
        let format = source.format(plan);
        let inherited = || plan.inherit_env.iter().chain(&source.inherit_env);
        let named = |inherit: &plan::Inherit| if let Either::List(names) = inherit { names.clone() } else { vec![] };
        let local = |path: &String| match plan::starts_with_placeholder(path) {
            true => path.clone(),
            false => absolute(folder, path),
        };
        let mut frozen = Self {
            name: source.name.clone(),
            format,
            metric: (format == Format::Wall).then(|| source.metric.unwrap_or_default()),
            sampling: (format == Format::Wall).then(|| source.sampling.unwrap_or_default()),
            spec: None,
            step: None,
            python: None,
            preset: source.preset.clone(),
            preflight: source.command.is_some() || source.python.is_some(),
            prepare: source.prepare.clone(),
            parts: Vec::new(),
            env: BTreeMap::new(),
            inherit_env: inherited().flat_map(named).collect(),
            inherit_all_env: inherited().any(|inherit| matches!(inherit, Either::Other(_))),
            cwd: source.cwd.as_ref().map(local),
            threads: source.threads,
            placement: source.placement(),
            memory_limit_bytes: source.memory_limit_bytes,
            host_inputs: [&plan.host_inputs[..], &source.host_inputs].concat(),
            files: Vec::new(),
            payloads: Vec::new(),
        };
        frozen.parts = frozen.freeze_workload(plan, source, folder)?;
        frozen.env = plan
            .sides()
            .iter()
            .map(|&side| Ok((side, frozen.environment(plan, source, side)?)))
            .collect::<Result<_, _>>()?;
        Ok(frozen)
    }

    fn freeze_workload(
        &mut self,
        plan: &Plan,
        source: &plan::Configuration,
        folder: &Path,
    ) -> Result<Vec<Part>, PlanError> {
        let under = |key| move |error: SpecError| PlanError::new(format!("{key}.{}", error.field), error.message);
        let split = plan.schedule == Schedule::Paired;
        if let Some(request) = &source.spec {
            let foreign = source.python.as_ref();
            let mut spec =
                foreign.map_or_else(|| request.resolve(), |_| request.resolve_foreign()).map_err(under("spec"))?;
            (self.spec, self.threads) = (Some(json!(spec)), Some(spec.threads));
            self.send(folder, [&mut spec.matrix, &mut spec.rhs]);
            if let Some(python) = foreign {
                // A virtualenv's interpreter is a symlink, and loses its packages if that is resolved.
                let python = if python.contains('/') { absolute(folder, python) } else { python.clone() };
                let expected = Expected::new(spec.reported(), spec.rows());
                let part = Part::same(plan, &[&python, "-m", "cgbench", "run"], spec.foreign_arguments(), expected);
                self.python = Some(python);
                return Ok(vec![part]);
            }
            let specs =
                if split { spec.rows().iter().map(|(case, name)| spec.only(case, name)).collect() } else { vec![spec] };
            Ok(specs.iter().map(|spec| Part::built_in(plan, spec.arguments(), spec.reported(), spec.rows())).collect())
        } else if let Some(request) = &source.step {
            let mut spec = request.resolve().map_err(under("step"))?;
            self.step = Some(json!(spec));
            self.send(folder, [&mut spec.pack]);
            let specs =
                if split { spec.rows().iter().map(|(case, name)| spec.only(case, name)).collect() } else { vec![spec] };
            Ok(specs.iter().map(|spec| Part::built_in(plan, spec.arguments(), spec.reported(), spec.rows())).collect())
        } else {
            let argv = plan.sides().iter().map(|&side| (side, source.argv(side).unwrap_or_default().to_vec()));
            Ok(vec![Part { argv: argv.collect(), expected: None }])
        }
    }

    /// Adds files to what is sent, and points their paths to where they arrive.
    fn send<const N: usize>(&mut self, folder: &Path, paths: [&mut Option<String>; N]) {
        for path in paths.into_iter().flatten() {
            let name = Path::new(path).file_name().unwrap_or_default().display();
            let arrived = format!("{{file{}}}/{name}", self.files.len());
            self.files.push(absolute(folder, path));
            *path = arrived;
        }
    }

    fn environment(&self, plan: &Plan, source: &plan::Configuration, side: Side) -> Result<Environment, PlanError> {
        let mut env = Environment::new();
        if source.python.is_some() {
            env.insert("PYTHONPATH".into(), "{stage}".into());
        }
        env.extend(plan.env.clone());
        env.extend(source.env.clone());
        env.extend(plan.stages.get(&side).map(|stage| stage.env.clone()).unwrap_or_default());
        let Some(threads) = self.threads.map(|threads| threads.to_string()) else { return Ok(env) };
        for name in THREAD_VARIABLES {
            if let Some(own) = env.insert(name.to_owned(), threads.clone()).filter(|own| *own != threads) {
                let message =
                    format!("the {side} side sets {name}={own}, which `threads` = {threads} would override; drop one");
                return Err(PlanError::new("env", message));
            }
        }
        Ok(env)
    }

    /// Keeps Python from reading stale bytecode or writing into the stage. A fresh cache recompiles dependencies
    /// too, which would dilute a `wall` ratio, so there each side keeps the one that its preflight fills.
    pub fn isolate_bytecode(&mut self) {
        let prefix = if self.format == Format::Wall { "{cache}/.pycache" } else { "{scratch}/.pycache" };
        for env in self.env.values_mut() {
            env.insert("PYTHONPYCACHEPREFIX".into(), prefix.into());
            env.insert("PYTHONDONTWRITEBYTECODE".into(), "1".into());
        }
    }

    /// The key under which the plan says what runs.
    pub fn workload_key(&self) -> &'static str {
        match (&self.spec, &self.step) {
            (Some(_), _) => "spec",
            (_, Some(_)) => "step",
            _ => "command",
        }
    }

    pub fn runs_solvers(&self) -> bool {
        self.python.is_none() && (self.spec.is_some() || self.step.is_some())
    }
}

impl Expected {
    fn new(spec: Value, rows: Vec<(String, String)>) -> Self {
        Self { spec, rows: rows.into_iter().map(|(case, candidate)| RowId { case, candidate }).collect() }
    }
}

impl Part {
    fn built_in(plan: &Plan, arguments: Vec<String>, spec: Value, rows: Vec<(String, String)>) -> Self {
        Self::same(plan, &[SOLVERS], arguments, Expected::new(spec, rows))
    }

    fn same(plan: &Plan, program: &[&str], arguments: Vec<String>, expected: Expected) -> Self {
        let owned = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>();
        let argv = [owned(program), arguments, owned(&["--output", "{output}"])].concat();
        Self { argv: plan.sides().iter().map(|&side| (side, argv.clone())).collect(), expected: Some(expected) }
    }
}

fn absolute(folder: &Path, path: &str) -> String {
    folder.join(path).components().collect::<std::path::PathBuf>().display().to_string()
}
