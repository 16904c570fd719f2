//! Qualification: one build on every host, held to frozen limits or to a reference, and set beside its peers.

mod judge;
mod peers;
mod reference;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use globset::{Glob, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::judge::judge;
pub use self::judge::{HostStanding, RowStanding};
pub use self::reference::Reference;
use crate::frozen::Frozen;
use crate::plan::PlanError;
use crate::samples::RowId;
use crate::selector::Selector;
use crate::workload::step::EvidenceClass;

const DEFAULT_TOLERANCE: f64 = 0.10;
const MAX_LIMITS: usize = 1000;

/// What a host must meet, besides passing every check. With nothing here, speed is not gated.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Qualification")]
pub struct Request {
    pub limits: Vec<Limit>,
    /// The evidence folder of an earlier qualification. A host is held to those in it that share its fingerprint.
    pub reference: Option<String>,
    /// How much worse than the reference a row may be, as a fraction: 0.1 by default.
    pub tolerance: Option<f64>,
}

/// A bound on every repeat of some rows, in their own unit: nanoseconds for a time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a limit, such as {\"row\": \"np8-*\", \"at_most\": 2500}")]
pub struct Limit {
    /// A glob for a case's name, or for `case/candidate`.
    pub row: String,
    /// Only in the configuration of this name.
    pub configuration: Option<String>,
    /// Only on these hosts, such as `rack=a`.
    pub hosts: Option<String>,
    pub at_most: Option<f64>,
    pub at_least: Option<f64>,
}

/// A [`Request`] as it was frozen. The reference's figures are copied in, so the evidence stands alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Criteria {
    /// Each limit with the hosts that it applies to.
    pub limits: Vec<(Limit, BTreeSet<String>)>,
    pub reference: Option<Reference>,
    /// Also how far a host must lie from its peers to stand out.
    pub tolerance: f64,
    /// Of the step benchmark, where that is run.
    pub evidence_class: Option<EvidenceClass>,
}

impl Default for Criteria {
    fn default() -> Self {
        Self { limits: Vec::new(), reference: None, tolerance: DEFAULT_TOLERANCE, evidence_class: None }
    }
}

impl Request {
    /// Freezes all but the reference, which the caller reads. `plan` has its hosts.
    pub fn freeze(&self, plan: &Frozen) -> Result<Criteria, PlanError> {
        let refuse = |key, message| Err(PlanError::new(format!("qualification.{key}"), message));
        match self.tolerance {
            Some(_) if self.reference.is_none() => {
                return refuse("tolerance", "needs a `reference` to be measured from");
            }
            Some(tolerance) if !(tolerance > 0.0 && tolerance < 1.0) => {
                return refuse("tolerance", "write a fraction between 0 and 1, such as 0.1 for 10%");
            }
            _ if self.limits.len() > MAX_LIMITS => {
                return refuse("limits", "list at most 1000; one glob covers many rows");
            }
            _ => {}
        }
        let limits = self.limits.iter().enumerate().map(|(index, limit)| {
            let place =
                |error: PlanError| PlanError { path: format!("qualification.limits[{index}].{}", error.path), ..error };
            Ok((limit.clone(), limit.check(plan).map_err(place)?))
        });
        let steps = plan.configurations.iter().filter_map(|configuration| configuration.step.as_ref());
        let formal = steps.map(|step| step["evidence_class"] == EvidenceClass::Formal.to_string()).min();
        Ok(Criteria {
            limits: limits.collect::<Result<_, _>>()?,
            reference: None,
            tolerance: self.tolerance.unwrap_or(DEFAULT_TOLERANCE),
            evidence_class: formal.map(|formal| if formal { EvidenceClass::Formal } else { EvidenceClass::Diagnostic }),
        })
    }
}

impl Limit {
    /// Refuses a limit that can gate nothing, and gives the hosts that it applies to.
    fn check(&self, plan: &Frozen) -> Result<BTreeSet<String>, PlanError> {
        let require = |holds, key, message| if holds { Ok(()) } else { Err(PlanError::new(key, message)) };
        require(self.at_most.or(self.at_least).is_some(), "at_most", "give `at_most`, or `at_least` for a rate")?;
        for (key, bound) in [("at_most", self.at_most), ("at_least", self.at_least)] {
            require(bound.is_none_or(|bound| bound > 0.0), key, "write a positive number; a time is in nanoseconds")?;
        }
        require(self.at_least <= self.at_most.or(self.at_least), "at_least", "is above `at_most`; lower it")?;

        let matcher = Glob::new(&self.row).map_err(|error| PlanError::new("row", error))?.compile_matcher();
        let configurations = Vec::from_iter(plan.configurations.iter().filter(|it| self.covers(&it.name)));
        require(!configurations.is_empty(), "configuration", "no configuration has this name")?;
        // A command's rows are not known until it runs.
        let known: Option<Vec<_>> =
            configurations.iter().flat_map(|it| &it.parts).map(|it| it.expected.as_ref()).collect();
        let rows = Vec::from_iter(known.into_iter().flatten().flat_map(|expected| &expected.rows));
        if let Some(example) = rows.first().filter(|_| !rows.iter().any(|row| names(&matcher, row))) {
            return Err(PlanError::new(
                "row",
                format!("{:?} matches no row; they are named like `{}`", self.row, example.case),
            ));
        }

        let selector = self.hosts.as_deref().map(str::parse::<Selector>).transpose();
        let selector = selector.map_err(|error| PlanError::new("hosts", error))?.unwrap_or_default();
        let hosts = plan.hosts.iter().filter(|(name, host)| selector.matches(name, &host.labels));
        let hosts = BTreeSet::from_iter(hosts.map(|(name, _)| name.clone()));
        require(
            !hosts.is_empty(),
            "hosts",
            "selects none of the campaign's hosts; `controller hosts` lists the labels",
        )?;
        Ok(hosts)
    }

    fn covers(&self, configuration: &str) -> bool {
        self.configuration.as_ref().is_none_or(|name| name == configuration)
    }
}

fn names(matcher: &GlobMatcher, row: &RowId) -> bool {
    matcher.is_match(&row.case) || matcher.is_match(format!("{}/{}", row.case, row.candidate))
}
