//! `doctor`: how fit each host is for measuring. It reads, runs a short probe, and changes nothing.

mod checks;
mod probe;

use std::collections::BTreeMap;

use quartet_campaign::machine::{Facts, id_list, placement};

use self::checks::Finding;
use self::probe::Probe;
use crate::campaign;
use crate::exit::{self, Exit};
use crate::fleet::{self, Fleet, Probed};
use crate::rehearsal::Rehearsal;
use crate::render::plain;

#[derive(clap::Args)]
#[group(id = "doctor")]
pub struct Args {
    #[command(flatten)]
    fleet: fleet::Args,
    /// Where the probe runs; on the first core by default
    #[command(flatten)]
    placement: placement::Request,
}

pub async fn run(args: Args) -> exit::Result {
    args.placement.validate()?;
    let (mut hosts, mut failures) = (BTreeMap::new(), Vec::new());
    let fleet = Fleet::load(args.fleet.fleet.as_deref())?;
    for Probed { member, answer } in fleet.probe(&Vec::from_iter(&args.fleet.hosts)).await? {
        match answer {
            Ok(answer) => {
                answer.link.close().await;
                hosts.insert(member.name, (answer.facts, answer.reply.queue.into_iter().next()));
            }
            Err(reason) => failures.push(format!("{}: {reason}", member.name)),
        }
    }

    // A probe would wait for the campaign that holds a host, perhaps for hours.
    let idle = Vec::from_iter(hosts.iter().filter(|(_, (_, holder))| holder.is_none()).map(|(name, _)| name.as_str()));
    let mut probes = BTreeMap::new();
    if !idle.is_empty() {
        let campaign = campaign::Args { fleet: args.fleet, ..Default::default() };
        match Rehearsal::run(&probe::plan(&idle, args.placement), |slot| slot.pair.is_some(), &fleet, &campaign).await {
            Ok(rehearsal) => {
                probes.extend(idle.iter().filter_map(|&name| Some((name, Probe::read(&rehearsal.evidence, name)?))));
                failures.extend(rehearsal.failures);
            }
            Err(exit) if exit.exit_code == exit::BAD_INPUT => return Err(exit),
            Err(exit) => failures.extend(exit.error),
        }
    }

    let sections = hosts.iter().map(|(name, (facts, holder))| section(name, facts, probes.get(&name[..]), holder));
    let text = plain(&Vec::from_iter(sections).join("\n"));
    if failures.is_empty() {
        return Ok(Exit::ok(text));
    }
    Ok(Exit { error: Some(failures.join("\n")), ..Exit::new("failed", exit::FAILED, text) })
}

fn section(name: &str, facts: &Facts, probe: Option<&Probe>, holder: &Option<String>) -> String {
    let (mut rows, mut fine, mut unknown, mut problems) = (Vec::new(), Vec::new(), Vec::new(), 0);
    rows.push((
        "probe",
        match (probe, holder) {
            (Some(Probe { noise, cpus, .. }), _) => {
                format!("{:.1}% noise between launches, on CPUs {}", noise * 100.0, id_list::format(cpus))
            }
            (None, Some(holder)) => format!("not run: the host is held by {holder}"),
            (None, None) => "failed".into(),
        },
    ));
    for (topic, finding) in checks::examine(facts, probe) {
        match finding {
            Finding::Fine => fine.push(topic),
            Finding::Unknown => unknown.push(topic),
            Finding::Problem { what, fix } => {
                problems += 1;
                rows.extend([(topic, what), ("", format!("fix: {fix}"))]);
            }
        }
    }
    let lists = [("fine", fine), ("unknown", unknown)].into_iter().filter(|(_, topics)| !topics.is_empty());
    rows.extend(lists.map(|(label, topics)| (label, topics.join(", "))));
    let headline = match problems {
        0 => "no problem found".into(),
        1 => "1 problem".into(),
        many => format!("{many} problems"),
    };
    let lines: String = rows.iter().map(|(label, text)| format!("  {label:<16} {text}\n")).collect();
    format!("{name}: {headline}\n{lines}")
}
