//! One host's share of a frozen plan, in the protocol's terms.

use std::collections::BTreeMap;

use prost::Message;
use quartet_campaign::frozen::{Configuration, Frozen, Host, Launch, Payload, Role, Slot};
use quartet_campaign::process::TurnRule;
use quartet_campaign::study::Side;
use quartet_proto::{self as proto, Command, Job, Manifest};

/// A preflight only shows that the workers can take turns.
const PREFLIGHT_TURNS: TurnRule = TurnRule { warmup_pairs: 1, pairs: 1, target_ms: 1, max_calls: 1 };

/// The payloads that a host gets, as indices in the plan's: its stages, in the order of their sides, then the rest.
pub fn trees(plan: &Frozen, host: &Host) -> Vec<usize> {
    let mut trees: Vec<_> = host.stages.values().copied().collect();
    let files = host.configurations.iter().flat_map(|&index| &plan.configurations[index].payloads);
    for &payload in plan.inputs.iter().chain(files) {
        if !trees[host.stages.len()..].contains(&payload) {
            trees.push(payload);
        }
    }
    trees
}

pub fn stage_tree(host: &Host, side: Side) -> Option<usize> {
    host.stages.keys().position(|&staged| staged == side)
}

/// The caller adds the id and what only the running controller knows.
pub fn build(plan: &Frozen, host: &Host) -> Job {
    let trees = trees(plan, host);
    let mut job = Job { trees: trees.iter().map(|&index| manifest(&plan.payloads[index])).collect(), ..Job::default() };
    let mut commands = BTreeMap::new();
    let mut window = 0;
    for (index, slot) in plan.slots_of(host) {
        let number = |mut launch: Launch| {
            if launch.role == Role::Warmup {
                launch.role = Role::Measure;
            }
            *commands.entry((slot.group(), launch.side, launch.role)).or_insert_with(|| {
                job.commands.push(worker(plan, host, &trees, slot, launch));
                job.commands.len() as u32 - 1
            })
        };
        let launches = plan.launches(slot).map(number).collect();
        let pause_ms = if slot.window == window { 0 } else { (plan.window_pause_seconds * 1e3) as u64 };
        let turns = plan.turns.map(|rule| if slot.pair.is_some() { rule } else { PREFLIGHT_TURNS }.into());
        job.slots.push(proto::Slot { index: index as u32, group: slot.group(), pause_ms, launches, turns });
        window = slot.window;
    }
    job
}

/// What decides how a program is looked up.
pub fn command(configuration: &Configuration, side: Side, argv: Vec<String>) -> Command {
    Command {
        argv,
        env: configuration.env[&side].clone(),
        inherit_env: configuration.inherit_env.clone(),
        inherit_all_env: configuration.inherit_all_env,
        cwd: configuration.cwd.clone().unwrap_or_default(),
        ..Command::default()
    }
}

fn worker(plan: &Frozen, host: &Host, trees: &[usize], slot: &Slot, Launch { side, role }: Launch) -> Command {
    let configuration = &plan.configurations[slot.configuration];
    let argv = match &configuration.prepare {
        Some(prepare) if role == Role::Prepare => prepare,
        _ => &configuration.parts[slot.part].argv[&side],
    };
    let shared = |payload: &usize| trees.iter().rposition(|tree| tree == payload);
    let files = configuration.payloads.iter().enumerate().map(|(n, payload)| (format!("file{n}"), shared(payload)));
    let named =
        [("stage".to_owned(), stage_tree(host, side)), ("inputs".to_owned(), plan.inputs.as_ref().and_then(shared))];
    let mut command = Command {
        trees: files.chain(named).filter_map(|(name, tree)| Some((name, tree? as u32))).collect(),
        cache: 2 * slot.configuration as u32 + side as u32,
        placement: Some((&configuration.placement).into()),
        timeout_ms: (plan.worker_timeout_seconds * 1e3).ceil() as u64,
        memory_limit_bytes: configuration.memory_limit_bytes,
        prepares: role == Role::Prepare,
        whole_stdout: role != Role::Prepare && crate::formats::reads_stdout(configuration.format),
        trace_loads: role == Role::Preflight && host.stages.contains_key(&side),
        ..command(configuration, side, argv.clone())
    };
    if role == Role::Preflight {
        command.env.insert("QUARTET_PREFLIGHT".into(), "1".into());
    }
    command
}

fn manifest(payload: &Payload) -> prost::bytes::Bytes {
    let files = payload.files.iter().map(|file| proto::manifest::File {
        path: file.path.clone(),
        size: file.size,
        sha256: file.sha256.0.into(),
        executable: file.executable,
    });
    Manifest { files: files.collect() }.encode_to_vec().into()
}
