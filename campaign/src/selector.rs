//! Choosing hosts by name or label.

use std::collections::BTreeMap;
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};

/// The label that every host has, and that only the host itself can tell.
pub const ARCH: &str = "arch";

/// Comma-separated terms: `NAME`, `KEY=VALUE` or `KEY!=VALUE`, with globs. Names are alternatives, as are the
/// values of one key; different keys must all match, and `!=` excludes.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    names: Vec<GlobMatcher>,
    wanted: BTreeMap<String, Vec<GlobMatcher>>,
    refused: Vec<(String, GlobMatcher)>,
}

impl Selector {
    /// A host whose architecture is unknown is kept, so that an unreachable host fails instead of dropping out.
    pub fn matches(&self, name: &str, labels: &BTreeMap<String, String>) -> bool {
        let any = |globs: &[GlobMatcher], text: &str| globs.iter().any(|glob| glob.is_match(text));
        (self.names.is_empty() || any(&self.names, name))
            && self.wanted.iter().all(|(key, globs)| labels.get(key).map_or(key == ARCH, |value| any(globs, value)))
            && !self.refused.iter().any(|(key, glob)| labels.get(key).is_some_and(|value| glob.is_match(value)))
    }

    /// The terms that fit none of `hosts`, but for those on `arch`. In a plan that serves many fleets they may be meant.
    pub fn idle_terms<'a>(
        &self,
        hosts: impl Iterator<Item = (&'a str, &'a BTreeMap<String, String>)> + Clone,
    ) -> Vec<String> {
        let wanted = self.wanted.iter().flat_map(|(key, globs)| globs.iter().map(move |glob| (key, "=", glob)));
        let terms = wanted.chain(self.refused.iter().map(|(key, glob)| (key, "!=", glob)));
        let fits = |key, glob: &GlobMatcher| {
            hosts.clone().any(|(_, labels)| labels.get(key).is_some_and(|it| glob.is_match(it)))
        };
        let idle = terms.filter(|(key, _, glob)| *key != ARCH && !fits(*key, glob));
        let name = self.unknown_name(hosts.clone().map(|(name, _)| name)).map(str::to_owned);
        idle.map(|(key, sign, glob)| format!("{key}{sign}{}", glob.glob())).chain(name).collect()
    }

    /// A name in the selector that fits none of `hosts`: a typo that would silently leave a host untested.
    pub fn unknown_name<'a>(&self, hosts: impl Iterator<Item = &'a str> + Clone) -> Option<&str> {
        let unknown = self.names.iter().find(|glob| !hosts.clone().any(|host| glob.is_match(host)));
        unknown.map(|glob| glob.glob().glob())
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let glob = |pattern: &str| match pattern.trim() {
            "" => Err(format!("`{text}` has an empty term; write terms such as `gpu-01`, `rack-*` or `gpu=h100`")),
            pattern => GlobBuilder::new(pattern)
                .case_insensitive(true)
                .build()
                .map(|glob| glob.compile_matcher())
                .map_err(|error| error.to_string()),
        };
        let mut selector = Self::default();
        for term in text.split(',') {
            if let Some((key, value)) = term.split_once("!=") {
                selector.refused.push((key.trim().to_owned(), glob(value)?));
            } else if let Some((key, value)) = term.split_once('=') {
                selector.wanted.entry(key.trim().to_owned()).or_default().push(glob(value)?);
            } else {
                selector.names.push(glob(term)?);
            }
        }
        Ok(selector)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selects(selector: &str, name: &str, labels: &[(&str, &str)]) -> bool {
        let labels = labels.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        selector.parse::<Selector>().unwrap().matches(name, &labels)
    }

    #[test]
    fn one_key_gives_alternatives_and_two_keys_narrow() {
        let labels = [("gpu", "h100"), ("rack", "b")];
        assert!(selects("gpu=a100, gpu=H100", "n1", &labels));
        assert!(!selects("gpu=h100,rack=a", "n1", &labels));
        assert!(selects("n0,n*,rack!=a", "n1", &labels));
        assert!(!selects("n*,rack!=b", "n1", &labels));
        assert!(!selects("ssd=*", "n1", &labels));
    }

    #[test]
    fn a_host_of_unknown_architecture_stays_selected() {
        assert!(selects("arch=aarch64", "n1", &[]));
        assert!(!selects("arch=aarch64", "n1", &[("arch", "x86_64")]));
    }
}
