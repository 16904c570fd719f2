//! What can be found wrong with a plan without looking at a file or a host.

use std::collections::BTreeSet;

use super::{Configuration, Either, Environment, Inherit, Plan, PlanError, Stage};
use crate::names;
use crate::samples::Format;
use crate::selector::Selector;
use crate::statistics::Schedule;
use crate::study::{Mode, Side};

const MAX_CONFIGURATIONS: usize = 1000;
const MAX_LAUNCHES_A_BLOCK: u32 = 10_000;
/// Over all configurations. A schedule lists up to 128 times as many.
const MAX_LAUNCHES_A_ROUND: u64 = 100_000;
const MAX_SECONDS: f64 = 30.0 * 24.0 * 3600.0;

type Checked = Result<(), PlanError>;

fn require(holds: bool, path: impl Into<String>, message: impl std::fmt::Display) -> Checked {
    if holds { Ok(()) } else { Err(PlanError::new(path, message)) }
}

impl Plan {
    /// `local` is whether the campaign runs on the controller's own machine, with no fleet.
    pub fn validate(&self, local: bool) -> Checked {
        require(self.schema_version == 1, "schema_version", "this version of Quartet reads plans of version 1")?;
        self.validate_rule()?;
        self.validate_stages()?;
        validate_surroundings(
            "",
            &self.env,
            self.inherit_env.as_ref(),
            &self.host_inputs,
            self.hosts.as_deref(),
            local,
        )?;
        require(
            (1..=MAX_CONFIGURATIONS).contains(&self.configurations.len()),
            "configurations",
            format!("list between 1 and {MAX_CONFIGURATIONS} configurations"),
        )?;
        let a_block = |it: &Configuration| it.sampling.map_or(1, |it| u64::from(it.warmups) + u64::from(it.rounds));
        require(
            self.configurations.iter().map(a_block).sum::<u64>() <= MAX_LAUNCHES_A_ROUND,
            "configurations",
            format!("one block of each comes to more than {MAX_LAUNCHES_A_ROUND} launches; split the plan"),
        )?;
        let mut names = BTreeSet::new();
        for (index, configuration) in self.configurations.iter().enumerate() {
            let at = format!("configurations[{index}].");
            let Configuration { name, env, inherit_env, host_inputs, hosts, .. } = configuration;
            require(names::is_safe(name), format!("{at}name"), format!("{name:?} is unsafe; {}", names::NAME_RULE))?;
            require(names.insert(name.to_lowercase()), format!("{at}name"), format!("{name:?} is taken; rename one"))?;
            validate_surroundings(&at, env, inherit_env.as_ref(), host_inputs, hosts.as_deref(), local)?;
            configuration
                .validate(self, local)
                .map_err(|error| PlanError::new(format!("{at}{}", error.path), error.message))?;
        }
        Ok(())
    }

    fn validate_rule(&self) -> Checked {
        require(
            self.budget.is_none_or(|budget| budget > 0.0 && budget < 1.0),
            "budget",
            "write a fraction between 0 and 1, such as 0.05 for 5%",
        )?;
        require(
            self.window_pause_seconds.is_none_or(|seconds| (0.0..=MAX_SECONDS).contains(&seconds)),
            "window_pause_seconds",
            "write a number of seconds from 0 up to 30 days",
        )?;
        require(
            self.worker_timeout_seconds.is_none_or(|seconds| (0.001..=MAX_SECONDS).contains(&seconds)),
            "worker_timeout_seconds",
            "write a number of seconds from 0.001 up to 30 days",
        )?;
        let balanced = self.schedule == Schedule::Balanced;
        require(
            balanced || self.mode() != Mode::Qualification,
            "schedule",
            "a qualification runs each configuration once; remove `schedule`",
        )?;
        require(!(self.early_look && balanced), "early_look", "needs the `sequential` or the `paired` schedule")?;
        let Some(turns) = &self.turns else { return Ok(()) };
        require(self.schedule == Schedule::Paired, "turns", "needs \"schedule\": \"paired\"")?;
        require((1..=1000).contains(&turns.warmup_pairs), "turns.warmup_pairs", "write a number from 1 to 1000")?;
        require((1..=10_000).contains(&turns.pairs), "turns.pairs", "write a number from 1 to 10000")?;
        require(turns.target_ms > 0, "turns.target_ms", "write a positive number")?;
        require(turns.max_calls > 0, "turns.max_calls", "write a positive number")
    }

    fn validate_stages(&self) -> Checked {
        let mode = self.mode();
        require(
            self.stages.is_empty() || self.stages.keys().eq(self.sides()),
            "stages",
            match mode {
                Mode::Qualification => "a qualification has one stage, `current`",
                _ => "give both `baseline` and `current`",
            },
        )?;
        for (side, stage) in &self.stages {
            let at = format!("stages.{side}");
            validate_environment(&format!("{at}.env"), &stage.env)?;
            for selector in stage.variants.keys() {
                selector.parse::<Selector>().map_err(|error| PlanError::new(format!("{at}.variants"), error))?;
            }
            let chooses_files = stage.files.is_some() || !stage.include.is_empty() || !stage.exclude.is_empty();
            require(!chooses_files || stage.has_files(), at, "names files, so it needs a `package_root`")?;
        }
        require(
            mode != Mode::Calibration || self.stage_environments_agree(),
            "stages.current.env",
            "a calibration's two sides must be identical; give both the same `env`, or use \"mode\": \"comparison\"",
        )
    }

    fn stage_environments_agree(&self) -> bool {
        let env = |side| self.stages.get(&side).map(|stage| &stage.env);
        env(Side::Baseline) == env(Side::Current)
    }
}

impl Stage {
    pub fn has_files(&self) -> bool {
        self.package_root.is_some() || !self.variants.is_empty()
    }
}

impl Configuration {
    fn validate(&self, plan: &Plan, local: bool) -> Checked {
        let kinds = [self.command.is_some(), self.spec.is_some(), self.step.is_some()];
        require(
            kinds.iter().filter(|&&given| given).count() == 1,
            "command",
            "give one of `command`, `spec` and `step`",
        )?;
        require(self.python.is_none() || self.spec.is_some(), "python", "goes with `spec`; a `command` names its own")?;
        self.placement().validate().map_err(|error| PlanError::new(error.field, error.message))?;
        require(self.threads != Some(0), "threads", "write a positive number")?;
        require(self.memory_limit_bytes != Some(0), "memory_limit_bytes", "write a positive number")?;
        require(
            local || self.cwd.as_deref().is_none_or(starts_with_placeholder),
            "cwd",
            "only a local run may work in your own folder; start it with `{stage}` or `{inputs}`, or remove it",
        )?;
        for &side in plan.sides() {
            let staged = plan.stages.get(&side).is_some_and(Stage::has_files);
            let unstaged = format!("needs `stages.{side}.package_root`");
            require(staged || self.python.is_none(), "python", &unstaged)?;
            for (key, text) in self.texts(plan, side) {
                require(!text.contains('\0'), key, "holds a NUL character")?;
                require(
                    staged || stage_paths(text).next().is_none(),
                    key,
                    format!("uses `{{stage}}`, which {unstaged}"),
                )?;
                require(
                    plan.inputs.is_some() || !text.contains("{inputs}"),
                    key,
                    "uses `{inputs}`, which needs the plan's `inputs` folder",
                )?;
            }
        }
        if self.command.is_some() {
            return self.validate_command(plan);
        }
        let for_commands = [
            ("format", self.format.is_some()),
            ("sampling", self.sampling.is_some()),
            ("metric", self.metric.is_some()),
            ("prepare", self.prepare.is_some()),
            ("threads", self.threads.is_some()),
        ];
        require(
            plan.mode() != Mode::Comparison
                || plan.stages.values().any(Stage::has_files)
                || !plan.stage_environments_agree(),
            if self.spec.is_some() { "spec" } else { "step" },
            "both sides would run the installed `solvers`; give `stages`, or use \"mode\": \"calibration\"",
        )?;
        for (key, given) in for_commands {
            require(!given, key, "goes with `command`; a built-in workload is set up inside `spec` or `step`")?;
        }
        require(
            self.python.is_none() || plan.schedule != Schedule::Paired,
            "python",
            "`cgbench` cannot take turns; use \"schedule\": \"sequential\"",
        )
    }

    fn validate_command(&self, plan: &Plan) -> Checked {
        let format = self.format(plan);
        let paired = plan.schedule == Schedule::Paired;
        require(
            !paired || format == Format::Artifact,
            "format",
            "this format cannot take turns; use \"schedule\": \"sequential\", or remove it if the worker takes turns",
        )?;
        for (key, given) in [("sampling", self.sampling.is_some()), ("metric", self.metric.is_some())] {
            require(
                !given || format == Format::Wall,
                key,
                "goes with the `wall` format; others sample for themselves",
            )?;
        }
        let sampling = self.sampling.unwrap_or_default();
        require(
            sampling.rounds > 0 && sampling.rounds.saturating_add(sampling.warmups) <= MAX_LAUNCHES_A_BLOCK,
            "sampling",
            format!("a block has at least one round, and at most {MAX_LAUNCHES_A_BLOCK} launches"),
        )?;
        let commands = plan.sides().iter().filter_map(|&side| Some(("command", self.argv(side)?)));
        for (key, argv) in commands.chain(self.prepare.as_deref().map(|argv| ("prepare", argv))) {
            let program = argv.first().filter(|program| !program.is_empty());
            let program = program.ok_or_else(|| PlanError::new(key, "is empty; list the program and its arguments"))?;
            let relative = program.contains('/') && !program.starts_with('/') && !starts_with_placeholder(program);
            require(
                !relative || self.cwd.is_some(),
                key,
                format!("a worker starts in an empty folder; write \"{{stage}}/{}\"", program.trim_start_matches("./")),
            )?;
        }
        let on_every_side = |placeholder: &str| {
            plan.sides().iter().all(|&side| self.texts(plan, side).any(|(_, text)| text.contains(placeholder)))
        };
        require(
            format != Format::Artifact || paired || on_every_side("{output"),
            "command",
            "the `artifact` format reads the file `{output}`; pass that to the worker",
        )?;
        let same_command = self.argv(Side::Baseline) == self.argv(Side::Current);
        match plan.mode() {
            Mode::Comparison => require(
                !same_command || !plan.stage_environments_agree() || on_every_side("{stage}"),
                "command",
                "both sides would run the same thing, so this could never find a regression; use `{stage}`, give \
                 each side its own command or `env`, or use \"mode\": \"calibration\"",
            ),
            Mode::Calibration | Mode::Qualification => {
                require(same_command, "command", "only a comparison has a command for each side; give one argv")
            }
        }
    }

    pub fn format(&self, plan: &Plan) -> Format {
        let takes_turns = plan.schedule == Schedule::Paired;
        self.format.unwrap_or(if self.command.is_none() || takes_turns { Format::Artifact } else { Format::Wall })
    }

    /// Every string of one side in which placeholders expand, with its key.
    fn texts<'a>(&'a self, plan: &'a Plan, side: Side) -> impl Iterator<Item = (&'static str, &'a String)> {
        let stage_env = plan.stages.get(&side).into_iter().flat_map(|stage| stage.env.values());
        let env = plan.env.values().chain(self.env.values()).chain(stage_env);
        (self.argv(side).unwrap_or_default().iter().map(|text| ("command", text)))
            .chain(self.prepare.iter().flatten().map(|text| ("prepare", text)))
            .chain(env.map(|text| ("env", text)))
            .chain(self.cwd.iter().map(|text| ("cwd", text)))
    }
}

/// What follows each `{stage}` that will be expanded.
pub fn stage_paths(text: &str) -> impl Iterator<Item = &str> {
    let expanded = text.match_indices("{stage}").filter(|(at, _)| !text[..*at].ends_with('$'));
    expanded.map(|(at, placeholder)| &text[at + placeholder.len()..])
}

pub fn starts_with_placeholder(path: &str) -> bool {
    path.starts_with("{stage}") || path.starts_with("{inputs}")
}

/// The keys that a plan and a configuration share.
fn validate_surroundings(
    at: &str,
    env: &Environment,
    inherit: Option<&Inherit>,
    host_inputs: &[String],
    hosts: Option<&str>,
    local: bool,
) -> Checked {
    validate_environment(&format!("{at}env"), env)?;
    require(
        local || !matches!(inherit, Some(Either::Other(_))),
        format!("{at}inherit_env"),
        "only a local run may inherit \"all\"; list the variables by name",
    )?;
    for (index, path) in host_inputs.iter().enumerate() {
        require(path.starts_with('/'), format!("{at}host_inputs[{index}]"), "write the absolute path on the hosts")?;
    }
    hosts.map(str::parse::<Selector>).transpose().map_err(|error| PlanError::new(format!("{at}hosts"), error))?;
    Ok(())
}

fn validate_environment(at: &str, env: &Environment) -> Checked {
    match env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        Some(name) => Err(PlanError::new(at, format!("{name:?} is not a variable's name; write \"NAME\": \"value\""))),
        None => Ok(()),
    }
}
