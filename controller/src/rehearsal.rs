//! A campaign that a command runs for its own use, into a folder that is thrown away.

use anyhow::anyhow;
use quartet_campaign::frozen::Slot;
use serde_json::Value;
use tempfile::TempDir;

use crate::campaign::{self, Follower, Interrupt, Signals};
use crate::evidence::Evidence;
use crate::exit::{self, OrFailed};
use crate::fleet::Fleet;
use crate::freeze::{Freezer, Ready, Source};

pub struct Rehearsal {
    pub evidence: Evidence,
    /// The hosts that failed, each with the reason.
    pub failures: Vec<String>,
    _folder: TempDir,
}

impl Rehearsal {
    /// Runs the `wanted` slots of a plan. It is an error if every host fails, or if the user interrupts.
    pub async fn run(
        plan: &Value,
        wanted: fn(&Slot) -> bool,
        fleet: &Fleet,
        args: &campaign::Args,
    ) -> exit::Result<Self> {
        let source = Source::written(plan)?;
        let output = args.output_dir.clone().unwrap_or_else(campaign::new_folder_name);
        let freezer = Freezer { source: &source, fleet, hosts: args.fleet.hosts.as_ref(), output: &output, seed: 0 };
        let Ready { mut plan, hosts, spare_cpus } = freezer.freeze().await?;
        plan.slots.retain(wanted);
        let (signals, folder) = (Signals::listen(Interrupt::Cancels)?, tempfile::tempdir()?);
        // Those who queue behind it are told its folder's name.
        let named = folder.path().join("rehearsal");
        std::fs::create_dir(&named)?;
        let evidence = Evidence::create(&named, plan, &source.text)?;
        let cancelled = signals.cancelled();
        Follower { hosts, signals, spare_cpus, detach: false, args: &args.follow }
            .follow(&evidence)
            .await
            .or_failed()?;
        let failures = evidence.setbacks(&evidence.study().or_failed()?);
        if failures.len() == evidence.plan.hosts.len() || *cancelled.borrow() {
            return Err(anyhow!("{}", failures.join("\n"))).or_failed();
        }
        Ok(Self { evidence, failures, _folder: folder })
    }
}
