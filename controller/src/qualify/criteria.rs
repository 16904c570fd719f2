//! Freezes what a qualification's hosts are held to.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use quartet_campaign::frozen::Frozen;
use quartet_campaign::plan::PlanError;
use quartet_campaign::qualification::{Criteria, Reference};
use quartet_campaign::study::Mode;
use serde_json::json;

use crate::evidence::Evidence;
use crate::fleet::Probed;
use crate::freeze::Source;

/// `plan` has its hosts. Only a qualification has criteria.
pub fn freeze(source: &Source, plan: &Frozen, probed: &[Probed]) -> Result<Option<Criteria>, PlanError> {
    let request = match (plan.mode, &source.plan.qualification) {
        (Mode::Qualification, _) if source.plan.budget.is_some() => {
            return Err(PlanError::new("budget", "gates only comparisons; use `qualification.tolerance`"));
        }
        (Mode::Qualification, request) => request.clone().unwrap_or_default(),
        (_, Some(_)) => return Err(PlanError::new("qualification", "needs \"mode\": \"qualification\"")),
        (_, None) => return Ok(None),
    };
    let criteria = request.freeze(plan)?;
    let reference = request.reference.map(|folder| {
        reference(&source.folder.join(&folder), plan, probed)
            .map_err(|error| PlanError::new("qualification.reference", format!("{folder}: {error:#}")))
    });
    Ok(Some(Criteria { reference: reference.transpose()?, ..criteria }))
}

/// Verifies an earlier qualification, and takes its figures from its journals.
fn reference(folder: &Path, plan: &Frozen, probed: &[Probed]) -> Result<Reference> {
    ensure!(Evidence::is_in(folder), "it has no manifest.json; give the folder that a qualification wrote");
    let earlier = Evidence::open(folder)?;
    ensure!(earlier.has_ended(), "its campaign has not ended; collect it with `controller attach`");
    earlier.check_seal()?;
    let reference = Reference::new(plan, &earlier.plan, &earlier.study()?).map_err(|error| anyhow!(error))?;

    // One odd host is reported beside the rest. If all are odd, running would settle nothing.
    let answers = probed.iter().filter_map(|host| Some((&host.member.name, host.answer.as_ref().ok()?)));
    let unlike = answers.map(|(name, answer)| Some((name, reference.like(&json!(answer.facts.fingerprint)).err()?)));
    match unlike.collect::<Option<Vec<_>>>().unwrap_or_default().first() {
        Some((name, why)) => Err(anyhow!("it fits no host. For {name}, {why}; qualify a known good host of this kind")),
        None => Ok(reference),
    }
}
