//! Which payloads each host gets.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use quartet_campaign::digest::Digest;
use quartet_campaign::frozen::{Frozen, Payload};
use quartet_campaign::plan::{PlanError, Stage};
use quartet_campaign::selector::Selector;
use quartet_campaign::study::Mode;

use super::payload::{self, Hasher};
use super::{AtKey, Freezer};
use crate::fleet::{self, Member, Probed};

pub fn freeze(freezer: &Freezer, frozen: &mut Frozen, probed: &[Probed]) -> Result<()> {
    let (plan, folder) = (&freezer.source.plan, &freezer.source.folder);
    let mut hasher = Hasher::new(freezer.output, &freezer.fleet.keys());
    let mut payloads = Vec::new();
    let unstaged = Stage::default();
    let runs_solvers = frozen.configurations.iter().any(|configuration| configuration.runs_solvers());
    for &side in plan.sides() {
        let (stage, key) = (plan.stages.get(&side).unwrap_or(&unstaged), format!("stages.{side}"));
        stage.variants.keys().filter_map(|it| it.parse().ok()).for_each(|it| freezer.fleet.mention_idle_terms(&it));
        let mut roots: BTreeMap<Option<&String>, Vec<&String>> = BTreeMap::new();
        for host in probed.iter().filter(|host| host.answer.is_ok()) {
            roots
                .entry(root_for(stage, &host.member).at(&format!("{key}.variants"))?)
                .or_default()
                .push(&host.member.name);
        }
        let mut staged = Vec::new();
        for (root, hosts) in roots {
            let payload = match root {
                Some(root) => hasher.folder(&folder.join(root), stage).at(&format!("{key}.package_root"))?,
                None if runs_solvers => hasher.file(&fleet::sibling("solvers")?)?,
                None => continue,
            };
            let index = intern(&mut payloads, payload);
            staged.push(index);
            for name in hosts {
                frozen.hosts.get_mut(name).context("a host was lost")?.stages.insert(side, index);
            }
        }
        if let Some(declared) = &stage.files {
            let staged = Vec::from_iter(staged.iter().map(|&index| &payloads[index]));
            let root = stage.package_root.as_ref().map(|root| folder.join(root));
            let provenance = check_declared(declared, root.as_deref(), folder, &staged).at(&format!("{key}.files"))?;
            frozen.stages.entry(side).or_default().provenance = provenance;
        }
    }
    let has_python = payloads.iter().any(Payload::has_python);
    if let Some(inputs) = &plan.inputs {
        frozen.inputs = Some(intern(
            &mut payloads,
            hasher
                .folder(&folder.join(inputs), &unstaged)
                .context("it is sent whole, with no `exclude` or `copy_links`")
                .at("inputs")?,
        ));
    }
    let has_python = has_python || frozen.inputs.is_some_and(|index| payloads[index].has_python());
    for (index, configuration) in frozen.configurations.iter_mut().enumerate() {
        let key = format!("configurations[{index}].{}", configuration.workload_key());
        for file in &configuration.files {
            configuration.payloads.push(intern(&mut payloads, hasher.file(Path::new(file)).at(&key)?));
        }
        if has_python {
            configuration.isolate_bytecode();
        }
    }
    frozen.payloads = payloads;
    if frozen.mode == Mode::Calibration {
        check_identical(frozen)?;
    }
    Ok(())
}

fn intern(payloads: &mut Vec<Payload>, payload: Payload) -> usize {
    let same = |known: &Payload| known.sha256 == payload.sha256 && known.root == payload.root;
    payloads.iter().position(same).unwrap_or_else(|| {
        payloads.push(payload);
        payloads.len() - 1
    })
}

fn root_for<'a>(stage: &'a Stage, host: &Member) -> Result<Option<&'a String>> {
    let fits = |selector: &String| selector.parse().is_ok_and(|it: Selector| it.matches(&host.name, &host.labels));
    match Vec::from_iter(stage.variants.iter().filter(|(selector, _)| fits(selector)))[..] {
        [(_, root)] => Ok(Some(root)),
        [(first, _), (second, _), ..] => {
            bail!("both `{first}` and `{second}` select {}; make them exclusive", host.name)
        }
        [] if stage.package_root.is_none() && stage.has_files() => {
            bail!("none selects {}; add one that does, or a `package_root`", host.name)
        }
        [] => Ok(stage.package_root.as_ref()),
    }
}

/// Holds declared digests to the files, and gives those that are not staged. A relative path is looked for in the
/// stage, then beside the plan.
fn check_declared(
    declared: &BTreeMap<String, Digest>,
    root: Option<&Path>,
    folder: &Path,
    staged: &[&Payload],
) -> Result<BTreeMap<String, Digest>> {
    let files = staged
        .iter()
        .flat_map(|payload| payload.files.iter().map(|file| (Path::new(&payload.root).join(&file.path), file.sha256)));
    let files: BTreeMap<_, _> = files.collect();
    let mut undeclared = files.clone();
    let mut provenance = BTreeMap::new();
    for (name, &digest) in declared {
        let path = root.map(|root| root.join(name)).filter(|path| path.exists()).unwrap_or_else(|| folder.join(name));
        let path = payload::real_place(&path)?;
        let found =
            files.get(&path).map_or_else(|| payload::hash(&path).map(|(digest, _)| digest), |&found| Ok(found))?;
        ensure!(
            found == digest,
            "{} has SHA-256 {found}, not the declared {digest}; rebuild it, or declare it anew",
            path.display()
        );
        undeclared.remove(&path);
        if !files.contains_key(&path) {
            provenance.insert(path.display().to_string(), digest);
        }
    }
    match undeclared.keys().next() {
        Some(path) => bail!("{} is staged but not declared; declare it, or `exclude` it", path.display()),
        None => Ok(provenance),
    }
}

fn check_identical(frozen: &Frozen) -> Result<()> {
    for host in frozen.hosts.values().filter(|host| !host.stages.is_empty() && !frozen.stages_are_identical(host)) {
        let sides = Vec::from_iter(host.stages.values().map(|&index| &frozen.payloads[index]));
        let mut files = sides.iter().flat_map(|payload| &payload.files);
        let differing =
            files.find(|file| sides.len() < 2 || sides.iter().any(|side| side.file(&file.path) != Some(file)));
        if let Some(file) = differing {
            let message = format!(
                "a calibration needs identical payloads, but they differ in {:?}; give both sides one `package_root`, \
                 or use \"mode\": \"comparison\"",
                file.path
            );
            return Err(PlanError::new("stages.current", message).into());
        }
    }
    Ok(())
}
