//! Starting a campaign: freeze its plan into a folder, or check the one that is frozen there.

mod follow;
mod signals;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use quartet_campaign::frozen::{File, Frozen};
use quartet_campaign::study::{Status, first_difference};
use serde_json::json;

pub use self::follow::{Follower, verdict};
pub use self::signals::{Interrupt, Signals};
use crate::evidence::{Evidence, Lock};
use crate::exit::{self, Exit, Inconclusive, OrFailed};
use crate::fleet::drive::Start;
use crate::fleet::{self, Fleet};
use crate::freeze::{Freezer, Ready, Source};

/// The flags of every command that runs a campaign.
#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Args {
    /// Where the evidence goes [default: a new folder under quartet-results/]
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    #[command(flatten)]
    pub fleet: fleet::Args,
    /// Freeze the plan and stop. The same command without this flag then runs exactly that plan
    #[arg(long, conflicts_with = "detach")]
    pub plan_only: bool,
    /// Return once every host has the campaign; collect it with `controller attach`
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub follow: FollowArgs,
}

#[derive(clap::Args, Default)]
pub struct FollowArgs {
    /// What an inconclusive verdict does to the exit code
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    pub inconclusive: Inconclusive,
    /// How long to keep calling a host that has gone out of reach [default: 600]
    #[arg(long, value_name = "SECONDS")]
    pub reconnect_seconds: Option<u64>,
}

pub async fn submit(source: &Source, args: &Args) -> exit::Result {
    submit_to(Fleet::load(args.fleet.fleet.as_deref())?, source, args).await
}

/// For a fleet that has been used already, and may hold Slurm's nodes.
pub async fn submit_to(fleet: Fleet, source: &Source, args: &Args) -> exit::Result {
    let folder = args.output_dir.clone().unwrap_or_else(new_folder_name);
    let planned = pristine(&folder)?;
    let seed = planned.as_ref().map_or(uuid::Uuid::new_v4().as_fields().0, |planned| planned.plan.seed);
    let freezer = Freezer { source, fleet: &fleet, hosts: args.fleet.hosts.as_ref(), output: &folder, seed };
    let Ready { plan, hosts, spare_cpus } = freezer.freeze().await?;
    for (member, start) in &hosts {
        if args.detach && !member.route.is_service() {
            let name = &member.name;
            return Err(anyhow!(
                "cannot detach: the agent of {name} ends with this controller; only `agent serve` outlives it"
            )
            .into());
        }
        // What is frozen about a host comes from the host, so here it cannot be left out.
        if let (Start::Unreachable(reason), true) = (start, args.plan_only || planned.is_some()) {
            return Err(anyhow!("{}: {reason}", member.name)).or_failed();
        }
    }
    let signals = Signals::listen(Interrupt::Cancels)?;
    fs::create_dir_all(&folder)
        .with_context(|| format!("cannot make {}; choose another `--output-dir`", folder.display()))?;
    let lock = Lock::take(&folder)?;
    // Read again, now that no other controller can change it.
    let mut evidence = match pristine(&folder)? {
        Some(planned) => check_unchanged(planned, source, &plan)?,
        None => Evidence::create(&folder, plan, &source.text).or_failed()?,
    };
    if args.plan_only {
        let (slots, digest) = (evidence.plan.slots.len(), evidence.manifest.plan_sha256);
        let output = format!("Frozen: {slots} slots in {}, plan {digest}\n", folder.display());
        return Ok(Exit::new(Status::Planned, exit::PASS, output).with_evidence(&folder));
    }
    evidence.start(fleet.file.clone()).or_failed()?;
    // From here on, each of Slurm's nodes is released as soon as its own driver has finished.
    drop(fleet);
    let follower = Follower { hosts, signals, spare_cpus, detach: args.detach, args: &args.follow };
    follower.finish(evidence, lock).await
}

pub fn new_folder_name() -> PathBuf {
    let (time, salt) = (jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), uuid::Uuid::new_v4().as_fields().1);
    format!("quartet-results/{time}-{salt:04x}").into()
}

/// The frozen plan that a folder holds, if any. A folder with anything else in it is refused.
pub fn pristine(folder: &Path) -> anyhow::Result<Option<Evidence>> {
    let place = folder.display();
    if !Evidence::is_in(folder) {
        let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
        ensure!(
            entries.all(|entry| entry.file_name() == Lock::NAME),
            "{place} is not empty; choose a new `--output-dir`"
        );
        return Ok(None);
    }
    let evidence = Evidence::open(folder)?;
    match evidence.manifest.status {
        Status::Planned if !folder.join("hosts").exists() => Ok(Some(evidence)),
        Status::Planned | Status::Running => {
            bail!(
                "the campaign in {place} has started; follow it with `controller attach`, or choose a new `--output-dir`"
            )
        }
        status => bail!("{place} holds a {status} campaign, which is never overwritten; choose a new `--output-dir`"),
    }
}

fn check_unchanged(planned: Evidence, source: &Source, plan: &Frozen) -> anyhow::Result<Evidence> {
    let mut files = planned.plan.payloads.iter().zip(&plan.payloads).flat_map(|(old, new)| {
        let changed = move |file: &&File| old.file(&file.path) != new.file(&file.path);
        old.files.iter().chain(&new.files).filter(changed).map(|file| format!("{}/{}", new.root, file.path))
    });
    let change = match files.next() {
        _ if planned.source()? != source.text => "the plan file".to_owned(),
        Some(file) => file,
        None if planned.plan == *plan => return Ok(planned),
        None => first_difference(&json!(planned.plan), &json!(plan)).unwrap_or_default().0,
    };
    bail!(
        "{change} has changed since the plan in {} was frozen; freeze a new one in a new folder",
        planned.folder.display()
    )
}
