//! The shape of the project, as `docs/architecture.md` draws it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

const ARROWS: [(&str, &[&str]); 7] = [
    ("campaign", &[]),
    ("manual", &[]),
    ("host", &["campaign"]),
    ("proto", &["campaign"]),
    ("agent", &["campaign", "host", "manual", "proto"]),
    ("controller", &["campaign", "manual", "proto"]),
    ("solvers", &["campaign", "host", "manual"]),
];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files(folder: &str, extension: &'static str) -> impl Iterator<Item = (PathBuf, String)> {
    let paths = WalkDir::new(root().join(folder)).into_iter().map(|entry| entry.unwrap().into_path());
    let paths = paths.filter(move |path| path.extension().is_some_and(|it| it == extension));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

#[track_caller]
fn assert_never_uses(folder: &str, forbidden: &[&str]) {
    for (path, text) in files(folder, "rs") {
        let found = forbidden.iter().find(|word| text.contains(*word));
        assert_eq!(found, None, "in {}", path.display());
    }
}

#[test]
fn no_arrow_runs_back() {
    for (name, expected) in ARROWS {
        let manifest = fs::read_to_string(root().join(name).join("Cargo.toml")).unwrap();
        let used = manifest.lines().filter_map(|line| line.strip_prefix("quartet-")?.split(['.', ' ']).next());
        assert_eq!(BTreeSet::from_iter(used), BTreeSet::from_iter(expected.iter().copied()), "{name}");
    }
}

#[test]
fn the_core_does_no_input_or_output() {
    assert_never_uses("campaign/src", &["std::fs", "std::net", "std::process", "std::env::var", "async fn"]);
}

#[test]
fn the_agent_knows_no_workload_format_or_statistic() {
    assert_never_uses("agent/src", &["workload::", "samples::", "statistics::", "study::", "report::"]);
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    for (path, text) in files("docs", "md").chain(files("README.md", "md")) {
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{} links to {link}", path.display());
            let slug = |line: &str| {
                let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                heading.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
            };
            let has_anchor =
                || fs::read_to_string(&target).unwrap().lines().any(|it| it.starts_with('#') && slug(it) == anchor);
            assert!(anchor.is_empty() || has_anchor(), "{} links to {link}", path.display());
        }
    }
}
