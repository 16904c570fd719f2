//! Names and paths that are safe to join to a folder.

pub const NAME_RULE: &str = "use 1 to 100 ASCII letters, digits, `.`, `_` or `-`, starting with a letter or digit";

/// Whether a host or a configuration may be called this.
pub fn is_safe(name: &str) -> bool {
    name.len() <= 100
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
}

/// Whether `path`, joined to a folder, names something inside it.
pub fn stays_inside(path: &str) -> bool {
    !path.contains('\0') && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// The candidate that `word` was most likely meant to be.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(100).collect();
    let likeness = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Rewrites serde's complaint about an unknown key or value so that it leads with the nearest valid one.
pub fn with_suggestion(message: &str) -> String {
    let rewritten = || {
        let (kind, rest) = message.strip_prefix("unknown ")?.split_once(" `")?;
        let (word, expected) = rest.rsplit_once("`, expected ")?;
        let valid: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
        let kind = if kind == "field" { "key" } else { "value" };
        let best = nearest(word, valid.iter().copied())?;
        Some(format!("unknown {kind} `{word}`; did you mean `{best}`? Valid here: {}", valid.join(", ")))
    };
    rewritten().unwrap_or_else(|| message.to_owned())
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_accepted_path_has_only_plain_parts(path in "[a./]{0,8}") {
            if stays_inside(&path) {
                prop_assert!(Path::new(&path).components().all(|part| matches!(part, Component::Normal(_))));
                prop_assert!(!path.is_empty());
            }
        }
    }

    #[test]
    fn a_misspelt_key_gets_the_nearest_one() {
        let message = with_suggestion("unknown field `Afinity`, expected one of `name`, `affinity`, `cwd`");
        assert!(message.starts_with("unknown key `Afinity`; did you mean `affinity`?"), "{message}");
    }
}
