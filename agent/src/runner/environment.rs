//! A worker's environment: a small fixed base, what its command inherits by name, and what it declares.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

use quartet_proto::Command;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub type Environment = BTreeMap<OsString, OsString>;

pub fn build(command: &Command, home: &Path, expand: impl Fn(&str) -> String) -> Environment {
    let base = [("PATH", Path::new(PATH)), ("LANG", Path::new("C.UTF-8")), ("HOME", home), ("TMPDIR", home)];
    let mut env = Environment::new();
    if !command.inherit_all_env {
        env.extend(base.map(|(name, value)| (name.into(), value.into())));
    }
    env.extend(inherited(command));
    env.extend(command.env.iter().map(|(name, value)| (name.into(), expand(value).into())));
    env
}

fn inherited(command: &Command) -> Vec<(OsString, OsString)> {
    if command.inherit_all_env {
        return std::env::vars_os().collect();
    }
    command.inherit_env.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))).collect()
}

pub fn inherited_names(commands: &[Command]) -> Vec<String> {
    let names: BTreeSet<_> = commands.iter().flat_map(inherited).map(|(name, _)| name.display().to_string()).collect();
    names.into_iter().collect()
}

pub fn search_path(command: &Command) -> OsString {
    build(command, Path::new(""), str::to_owned).remove(&OsString::from("PATH")).unwrap_or_else(|| PATH.into())
}

/// Replaces each `{name}` that `lookup` knows, in one pass, so that neither a value nor other braces are touched.
/// `${name}` belongs to a shell.
pub fn expand(text: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('{');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .split_once('}')
            .filter(|_| !expanded.ends_with('$'))
            .and_then(|(name, rest)| Some((lookup(name)?, rest)))
        {
            Some((value, rest)) => expanded.extend([&value, rest]),
            None => expanded.extend(["{", piece]),
        }
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_placeholders_expand_and_only_once() {
        let lookup = |name: &str| (name == "stage").then(|| "/a/{stage}".to_owned());
        assert_eq!(expand("{{stage}/x {print $1} ${stage} {stage", lookup), "{/a/{stage}/x {print $1} ${stage} {stage");
    }
}
