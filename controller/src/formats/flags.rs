//! Which of a harness's flags to add, given the user's own.

pub(super) struct Flag {
    /// The arguments to append, separated by spaces.
    words: &'static str,
    /// The user's flags that replace this one.
    unless: &'static [&'static str],
}

impl Flag {
    /// A flag that we cannot do without, for a harness that obeys the last of its kind.
    pub const fn always(words: &'static str) -> Self {
        Self { words, unless: &[] }
    }

    /// A default that gives way to any of the user's flags in `unless`, which are spelled without leading dashes.
    pub const fn unless(words: &'static str, unless: &'static [&'static str]) -> Self {
        Self { words, unless }
    }
}

pub(super) fn to_append(flags: &[Flag], user_argv: &[String]) -> Vec<String> {
    let given = |name: &&str| user_argv.iter().any(|argument| sets(argument, name));
    let wanted = flags.iter().filter(|flag| !flag.unless.iter().any(given));
    wanted.flat_map(|flag| flag.words.split(' ')).map(str::to_owned).collect()
}

/// Matches `--name`, `-name`, `--name=value` and `-n5`.
fn sets(argument: &str, name: &str) -> bool {
    let rest = argument.strip_prefix('-').and_then(|flag| flag.trim_start_matches('-').strip_prefix(name));
    rest.is_some_and(|rest| rest.chars().next().is_none_or(|next| next == '=' || next.is_ascii_digit()))
}
