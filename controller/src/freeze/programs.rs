//! The programs that a host will run: staged ones are checked here, and the host identifies the others.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use quartet_campaign::digest::Digest;
use quartet_campaign::frozen::{Configuration, Frozen, Host, Payload};
use quartet_campaign::plan::stage_paths;
use quartet_campaign::selector::ARCH;
use quartet_campaign::study::{Mode, Side};
use quartet_campaign::{names, program};
use quartet_proto::{IdentifyRequest, Identity};
use tonic::{Code, Status};

use super::AtKey;
use crate::fleet::drive::Start;
use crate::fleet::{Link, Member, Probed, job};

/// Records each host's identities in the plan, and keeps its connection for the campaign.
pub async fn identify(plan: &mut Frozen, probed: Vec<Probed>) -> Result<Vec<(Member, Start)>> {
    let ask = async |Probed { member, answer }| {
        let mut link = match answer {
            Ok(answer) => answer.link,
            Err(reason) => return Ok((member, Start::Unreachable(reason))),
        };
        let start = match call(&mut link, request(plan, &plan.hosts[&member.name])?).await {
            Ok(identities) => Start::Fresh(Box::new(link), identities),
            Err(status) if status.code() == Code::NotFound => bail!("on {}: {}", member.name, status.message()),
            Err(status) => Start::Unreachable(link.explain(&status).await),
        };
        Ok((member, start))
    };
    let hosts = join_all(probed.into_iter().map(ask)).await.into_iter().collect::<Result<Vec<_>>>()?;
    for (member, start) in &hosts {
        if let (Some(host), Start::Fresh(_, identities)) = (plan.hosts.get_mut(&member.name), start) {
            host.identities = digests(identities);
        }
    }
    Ok(hosts)
}

/// For a controller that takes over before the host had its job.
pub async fn identify_again(plan: &Frozen, host: &Host, link: &mut Link) -> Result<Vec<Identity>, Status> {
    let request = request(plan, host).map_err(|error| Status::failed_precondition(format!("{error:#}")))?;
    let identities = call(link, request).await?;
    match digests(&identities) == host.identities {
        true => Ok(identities),
        false => Err(Status::failed_precondition("a program or a host input has changed since the plan was frozen")),
    }
}

async fn call(link: &mut Link, request: IdentifyRequest) -> Result<Vec<Identity>, Status> {
    if request == IdentifyRequest::default() {
        return Ok(Vec::new());
    }
    Ok(link.client.identify(request).await?.into_inner().identities)
}

fn digests(identities: &[Identity]) -> BTreeMap<String, Digest> {
    let digest = |identity: &Identity| Digest(identity.sha256[..].try_into().unwrap_or_default());
    identities.iter().map(|identity| (identity.path.clone(), digest(identity))).collect()
}

fn request(plan: &Frozen, host: &Host) -> Result<IdentifyRequest> {
    let mut request = IdentifyRequest::default();
    for &index in &host.configurations {
        let configuration = &plan.configurations[index];
        request.paths.extend(configuration.host_inputs.iter().cloned());
        let key = format!("configurations[{index}].{}", configuration.workload_key());
        for side in plan.sides() {
            check_stage_is_used(plan, host, configuration, side).at(&key)?;
            let argvs = configuration.parts.iter().map(|part| &part.argv[&side]).chain(&configuration.prepare);
            for name in BTreeSet::from_iter(argvs.filter_map(|argv| argv.first())) {
                let external = match staged(plan, host, configuration, side, name) {
                    Some((payload, path)) => check(payload, &path, host).at(&key)?,
                    None => vec![unshadowed(name, plan.stage_of(host, side)).at(&key)?],
                };
                request.commands.extend(external.into_iter().map(|name| job::command(configuration, side, vec![name])));
            }
        }
    }
    Ok(request)
}

/// Sides that are otherwise the same must each reach something that is really in their stage.
fn check_stage_is_used(plan: &Frozen, host: &Host, configuration: &Configuration, side: Side) -> Result<()> {
    let Some(stage) = plan.stage_of(host, side).filter(|_| plan.mode == Mode::Comparison) else { return Ok(()) };
    let differs = |other: Side| {
        configuration.env[&side] != configuration.env[&other]
            || configuration.parts.iter().any(|part| part.argv[&side] != part.argv[&other])
    };
    let argv =
        configuration.parts.iter().flat_map(|part| &part.argv[&side]).chain(configuration.prepare.iter().flatten());
    let texts = argv.chain(configuration.env[&side].values()).chain(&configuration.cwd);
    let is_staged = |rest: &str| {
        let path = rest.split(|letter| " :;,'\"*?$".contains(letter)).next().unwrap_or_default();
        let path = path.trim_start_matches(['/', '.']).trim_end_matches('/');
        stage.files.iter().any(|file| file.path.trim_start_matches('.').starts_with(path))
    };
    let is_program = |argv: &Vec<String>| argv.first().is_some_and(|program| program.starts_with("{stage}"));
    ensure!(
        plan.sides().any(differs)
            || configuration.parts.iter().any(|part| is_program(&part.argv[&side]))
            || texts.flat_map(|text| stage_paths(text)).any(is_staged),
        "no path after `{{stage}}` is among the files of {}, so both sides would run the same thing; correct the path",
        stage.root
    );
    Ok(())
}

/// Refuses a name that the host would find outside the stage although the stage has such a program.
fn unshadowed(name: &str, stage: Option<&Payload>) -> Result<String> {
    let own = [name.to_owned(), format!("bin/{name}")]
        .into_iter()
        .find_map(|path| stage?.file(&path).filter(|it| it.executable));
    match own.filter(|_| !name.contains('/')) {
        Some(file) => bail!(
            "`{name}` would be the host's copy, not the staged one; write `{{stage}}/{}`, or the host's full path",
            file.path
        ),
        None => Ok(name.to_owned()),
    }
}

/// The payload that a program comes from, and its path there.
fn staged<'a>(
    plan: &'a Frozen,
    host: &Host,
    configuration: &Configuration,
    side: Side,
    name: &str,
) -> Option<(&'a Payload, String)> {
    let within = |path: &str| {
        let (payload, rest) = match path.strip_prefix("{stage}") {
            Some(rest) => (plan.stage_of(host, side)?, rest),
            None => (&plan.payloads[plan.inputs?], path.strip_prefix("{inputs}")?),
        };
        let mut parts = Vec::new();
        for part in rest.split('/').filter(|part| !matches!(*part, "" | ".")) {
            if part != ".." || parts.pop().is_none() {
                parts.push(part);
            }
        }
        Some((payload, parts.join("/")))
    };
    if !name.contains('/') {
        let folders = configuration.env[&side].get("PATH")?.split(':');
        return folders
            .filter_map(|folder| within(&format!("{folder}/{name}")))
            .find(|(payload, path)| payload.file(path).is_some());
    }
    within(name)
        .or_else(|| within(&format!("{}/{name}", configuration.cwd.as_ref().filter(|_| !name.starts_with('/'))?)))
}

/// Refuses a staged program that cannot run on the host, and gives the interpreters that it needs there.
fn check(payload: &Payload, path: &str, host: &Host) -> Result<Vec<String>> {
    let place = Path::new(&payload.root).join(path);
    let file = payload.file(path).with_context(|| {
        let programs = payload.files.iter().filter(|file| file.executable).map(|file| file.path.as_str());
        let hint = match names::nearest(path, programs) {
            _ if path == "solvers" => "copy that build's `solvers` there".into(),
            Some(name) => format!("did you mean `{name}`?"),
            None => "build it first".into(),
        };
        format!("`{path}` is not among the files staged from {}; {hint}", payload.root)
    })?;
    ensure!(file.executable, "{} is not executable; run `chmod +x` on it", place.display());
    let mut start = Vec::new();
    File::open(&place)?.take(256).read_to_end(&mut start)?;
    if let (Some(built), Some(arch)) = (program::architecture(&start), host.labels.get(ARCH)) {
        ensure!(
            built == arch,
            "{} is built for {built}, but a host is {arch}; give the stage \"variants\": {{\"arch={arch}\": \"FOLDER\"}}",
            place.display()
        );
    }
    let interpreters = program::interpreters(&start);
    ensure!(
        !interpreters.iter().any(|name| name.ends_with('\r')),
        "{} has Windows line endings; convert it with `dos2unix`",
        place.display()
    );
    Ok(interpreters)
}
